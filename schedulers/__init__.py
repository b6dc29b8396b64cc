"""Where a task runs: the single thread, the thread pool or a cluster."""
