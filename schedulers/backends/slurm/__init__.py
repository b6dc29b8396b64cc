"""The back end that runs Slurm's own commands. Start with `backend.Slurm`."""
