"""What a task needs that no step makes: downloads and software. Each is got only if a task must run."""
