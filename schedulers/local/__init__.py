"""Running tasks on this host: the thread pool and the single thread."""
