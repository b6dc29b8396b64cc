"""Reading a pipeline file, its step files and a profile into a `Declaration`. Start at `pipeline.py`."""
