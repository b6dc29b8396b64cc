"""What to ask of a cluster so that an MPI task's ranks fit in its job."""

from math import ceil

from steps.attempt import RankRequest, Resources


def refusal(span: RankRequest, system: str | None) -> tuple[str, str] | None:
    """Return (problem, remedy) if `system` cannot place these ranks. `system` is a dialect, or None for any."""
    if not span.ranks:
        return "on a cluster `mpi` needs `ranks`", "add it, as in `mpi: {ranks: 4}`"
    if system not in (None, "slurm", "gridengine"):
        return f"wf cannot run `mpi` steps on {system}", "it can on Slurm and Grid Engine"
    if system == "gridengine" and (span.per_node or (span.nodes or 1) > 1):
        return (
            f"Grid Engine cannot be asked for `{'per_node' if span.per_node else 'nodes'}`",
            "remove it: the allocation rule of the profile's drmaa.mpi_environment spreads the ranks",
        )
    return None


def slurm_options(asked: Resources) -> list[str]:
    """Return the sbatch options for an MPI task's CPUs, memory and nodes."""
    span = asked.span
    assert span and span.ranks
    nodes, per_node, tasks = span.nodes, span.per_node, span.ranks
    options = [f"--cpus-per-task={asked.cpus}"]
    if span.hosts:
        # Slurm takes no count for each node, so every node gets as much as the fullest needs.
        per_node = per_node or max(span.per_host, ceil(span.ranks / (nodes or span.ranks)))
        needed = 0 if span.only_those else ceil(span.ranks / per_node)
        nodes = max(nodes or needed, len(span.hosts))
        tasks = nodes * per_node
        options.append(f"--nodelist={','.join(span.hosts)}")
    elif per_node or nodes:
        per_node = per_node or ceil(span.ranks / (nodes or 1))
        nodes = nodes or ceil(span.ranks / per_node)
    options.append(f"--ntasks={tasks}")
    if nodes:
        options += [f"--nodes={nodes}", f"--ntasks-per-node={per_node}"]
    if asked.memory_mb:
        options.append(f"--mem-per-cpu={ceil(asked.memory_mb / (span.ranks * asked.cpus))}")
    return options
