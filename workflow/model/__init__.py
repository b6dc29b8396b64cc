"""What the engine and the front ends share. Start at task.py, and then frontend.py."""
