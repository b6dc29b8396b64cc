"""The grammar of a pipeline file. Start at `keys.py` for what may be written, and `declaration.py` for the result."""
