"""What the engine and the front ends share. Start at task.py, and then frontend.py."""

# The release of wf. The build reads it from here.
VERSION = "0.1.0"
