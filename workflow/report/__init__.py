"""What the user reads: progress, plans and failures."""
