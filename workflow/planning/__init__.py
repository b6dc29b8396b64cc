"""From tables to tasks, their values, fingerprints and reasons."""
