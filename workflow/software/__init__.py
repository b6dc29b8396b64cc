"""Downloads and software, which tasks need and no step makes. Each is got only if a task must run. Start at `step.py`."""
