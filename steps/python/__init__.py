"""Running a Python function as a task. Start at `call.py`. What `guest.py` imports needs only the standard library."""
