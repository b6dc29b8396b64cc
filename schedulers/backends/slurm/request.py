"""What a Slurm job asks for and starts with, whether sbatch or a DRMAA library submits it."""

import resource
from collections.abc import Mapping
from math import ceil

from schedulers.backends.commands import BackendError
from schedulers.backends.spelling import NO_RANKS
from steps.attempt import Resources

GPUS = "--gres=gpu:{gpus}", "--gres=gpu:{gpu_type}:{gpus}"
_LIMITS = ("CPU", "FSIZE", "DATA", "STACK", "CORE", "RSS", "NPROC", "NOFILE", "MEMLOCK", "AS")


def exported(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the only variables that Slurm is given for a job.

    They carry this process's ulimits, of which the site's PropagateResourceLimits picks those that apply.
    """
    limits = {name: resource.getrlimit(getattr(resource, f"RLIMIT_{name}"))[0] for name in _LIMITS}
    variables = {
        name: environment[name] for name in ("PATH", "HOME", "USER", "LOGNAME") if name in environment
    }
    return variables | {f"SLURM_RLIMIT_{name}": str(limit % 2**64) for name, limit in limits.items()}


def rank_options(asked: Resources) -> list[str]:
    """Return the options for an MPI task's CPUs, memory and nodes."""
    span = asked.span
    if not (span and span.ranks):
        raise BackendError(": ".join(NO_RANKS))
    nodes, per_node, tasks = span.nodes, span.per_node, span.ranks
    options = [f"--cpus-per-task={asked.cpus}"]
    if span.hosts:
        options.append(f"--nodelist={','.join(span.hosts)}")
    if span.hosts and not (nodes or per_node or span.only_those):
        # Slurm may add nodes and share the tasks out as it likes, if each node has room for the named ones.
        tasks = max(tasks, span.per_host * len(span.hosts))
        options.append(f"--mincpus={span.per_host * asked.cpus}")
    elif span.hosts:
        # Slurm takes no count for each node, so every node gets as much as the fullest needs.
        per_node = per_node or max(span.per_host, ceil(span.ranks / (nodes or span.ranks)))
        needed = 0 if span.only_those else ceil(span.ranks / per_node)
        nodes = max(nodes or needed, len(span.hosts))
        tasks = nodes * per_node
    elif per_node or nodes:
        per_node = per_node or ceil(span.ranks / (nodes or 1))
        nodes = nodes or ceil(span.ranks / per_node)
    options.append(f"--ntasks={tasks}")
    if nodes:
        options += [f"--nodes={nodes}", f"--ntasks-per-node={per_node}"]
    if asked.memory_mb:
        options.append(f"--mem-per-cpu={ceil(asked.memory_mb / (span.ranks * asked.cpus))}")
    return options
