"""Checking and fingerprinting the code of Python steps, without running it. Start at `function.py`."""
