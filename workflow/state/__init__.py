"""What is kept in a results folder: the journal, the lock, digests and the results. Start at journal.py."""
