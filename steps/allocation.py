"""The CPUs and memory that this process was given on this host, by a batch system or a control group."""

import math
import resource
import socket
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from steps.files import read_start

_ROOT = Path("/")


def allocated_cpus(environment: Mapping[str, str], root: Path = _ROOT) -> int | None:
    """Return the most CPUs that this process's job and control groups allow, or None if they set no limit."""
    quotas = [
        *_cgroup_values(root, "", "cpu.max"),
        *_cgroup_values(root, "cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us"),
    ]
    limits = [math.ceil(quota / period) for quota, period in quotas]
    return min(filter(None, [_cpus_of_job(environment), *limits]), default=None)


def allocated_memory_mb(environment: Mapping[str, str], root: Path = _ROOT) -> int | None:
    """Return the most memory that this process's job and control groups allow, or None if they set no limit."""
    sizes = [
        *_cgroup_values(root, "", "memory.max"),
        *_cgroup_values(root, "memory", "memory.limit_in_bytes"),
    ]
    # Version 1 writes "no limit" as a number near 2**63.
    limits = [size // 2**20 for [size] in sizes if size < 2**60]
    return min(filter(None, [_memory_of_job(environment), *limits]), default=None)


def _number(text: str | None) -> int:
    return int(text) if text and text.isdecimal() else 0


def _cpus_of_job(environment: Mapping[str, str]) -> int:
    # salloc sets most of Slurm's variables on the login node too, but not this one.
    if on_node := _number(environment.get("SLURM_CPUS_ON_NODE")):
        return on_node
    if "JOB_ID" in environment and "NSLOTS" in environment:
        lines = map(str.split, read_start(environment.get("PE_HOSTFILE", "")).splitlines())
        return _on_this_host([line[:2] for line in lines]) or _number(environment["NSLOTS"])
    if words := environment.get("LSB_MCPU_HOSTS", "").split():
        return _on_this_host([words[n : n + 2] for n in range(0, len(words), 2)])
    if "PBS_JOBID" in environment:
        return _number(environment.get("PBS_NUM_PPN") or environment.get("NCPUS"))
    return 0


def _on_this_host(counts: list[list[str]]) -> int:
    here = socket.gethostname().partition(".")[0]
    return sum(_number(pair[1]) for pair in counts if len(pair) == 2 and pair[0].partition(".")[0] == here)


def _memory_of_job(environment: Mapping[str, str]) -> int:
    if cpus := _number(environment.get("SLURM_CPUS_ON_NODE")):
        return _number(environment.get("SLURM_MEM_PER_NODE")) or cpus * _number(
            environment.get("SLURM_MEM_PER_CPU")
        )
    # Grid Engine limits each process to the whole job's h_vmem. Elsewhere this limit says nothing of a total.
    if "JOB_ID" in environment and "NSLOTS" in environment:
        return max(0, resource.getrlimit(resource.RLIMIT_AS)[0]) // 2**20
    return 0


def cgroup_folder(controller: str, root: Path = _ROOT) -> Path | None:
    """Return this process's control group for a controller of version 1, or for "", that of version 2."""
    for line in read_start(str(root / "proc/self/cgroup")).splitlines():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            return root / "sys/fs/cgroup" / controller / group.lstrip("/")
    return None


def _cgroup_values(root: Path, controller: str, *names: str) -> Iterator[list[int]]:
    """Yield the numbers in these files, for this process's control group and each above it that sets a limit."""
    folder = cgroup_folder(controller, root)
    for level in (folder, *folder.parents) if folder else ():
        with suppress(OSError, ValueError):
            numbers = [int(word) for name in names for word in (level / name).read_text().split()]
            if numbers and numbers[0] > 0:
                yield numbers
