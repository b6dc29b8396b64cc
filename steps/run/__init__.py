"""Running one attempt, in the same way on this host and on a node. Start at `execute.py`."""
