"""What wf prints: a run's progress, its counts and failures, a plan, and logs."""
