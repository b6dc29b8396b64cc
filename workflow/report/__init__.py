"""All that wf prints or draws. Start at `terminal/progress.py` for a run, and at `provenance.py` for reports."""
