"""What the engine and the front ends share: steps, tasks, values, fingerprints, records and errors."""
