"""What wf prints: a run's progress and summary (start at `progress.py`), a plan, and logs."""
