from clusters.fixtures import cluster, gridengine, slurm  # noqa: F401
