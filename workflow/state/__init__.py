"""What is kept on disk: the journal, the lock, digests and results."""
