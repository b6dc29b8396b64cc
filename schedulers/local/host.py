"""How much of this host the process may use."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil


def usable_cpus() -> int:
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    quotas = [math.ceil(int(quota) / int(period)) for quota, period in _cgroup_limits("cpu.max")]
    return min([cpus, *quotas])


def usable_memory_mb() -> int:
    limits = [int(words[0]) for words in _cgroup_limits("memory.max")]
    return min([psutil.virtual_memory().total, *limits]) // 2**20


def _cgroup_limits(name: str) -> Iterator[list[str]]:
    """A container or a batch job is limited by its control group (version 2), or by one above it."""
    with suppress(OSError):
        group = Path(Path("/proc/self/cgroup").read_text().rpartition("::")[2].strip())
        for level in (group, *group.parents):
            with suppress(OSError):
                words = Path(f"/sys/fs/cgroup/{level}/{name}").read_text().split()
                if words[0] != "max":
                    yield words
