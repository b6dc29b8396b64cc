"""Running tasks on this host. Start with `lane.LocalLane`, on which the thread pool builds."""
