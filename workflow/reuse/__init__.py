"""Whether a result may be reused. decision.py decides; judge.py gathers the facts; recording.py notes what a task used."""
