"""Running a Python function as a task."""
