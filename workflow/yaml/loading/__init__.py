"""Reading a pipeline file, its step files and a profile into a declaration."""
