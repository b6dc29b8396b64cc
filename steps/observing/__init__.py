"""Observing which files and programs a task really uses. Start at `watch.py`; the C code is in `native/`."""
