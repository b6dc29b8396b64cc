"""The thread pool, and how much of this host it may use."""

import os
from collections.abc import Mapping, Sequence

import psutil
from msgspec.structs import replace

from schedulers.local.lane import LocalLane
from schedulers.protocol import Listener
from steps.allocation import allocated_cpus, allocated_memory_mb
from steps.attempt import Attempt, Kind, Resources


class ThreadPool(LocalLane):
    """The lane that runs as many tasks at once as `cpus` and `memory_mb` admit: by default, this host's or job's."""

    def __init__(
        self,
        cpus: int | None = None,
        memory_mb: int | None = None,
        *,
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        listener: Listener | None = None,
        hostfile: str | None = None,
        gpus: Sequence[str] = (),
    ) -> None:
        super().__init__(environment=environment, secrets=secrets, listener=listener, gpus=gpus)
        self.cpus = cpus or usable_cpus()
        self.memory_mb = memory_mb or usable_memory_mb()
        self._hostfile = hostfile

    def grant(self, kind: Kind, asked: Resources) -> Resources:
        """Return what a task gets here: no more than the pool has, and every CPU if it is exclusive."""
        return self._grant(kind, asked, self._hostfile)

    def with_rank_count(self, asked: Resources) -> Resources:
        """Return `asked`, with a rank for every slot if it is for an MPI task that names no number."""
        return self._with_rank_count(asked, self._hostfile)

    def _grant(self, kind: Kind, asked: Resources, hostfile: str | None) -> Resources:
        if not (asked.span and hostfile):
            cpus = self.cpus if kind is Kind.EXCLUSIVE and not asked.span else min(asked.cpus, self.cpus)
            asked = replace(
                asked, cpus=cpus, memory_mb=asked.memory_mb and min(asked.memory_mb, self.memory_mb)
            )
        return self._with_rank_count(asked, hostfile)

    def _with_rank_count(self, asked: Resources, hostfile: str | None) -> Resources:
        if not asked.span:
            return asked
        from schedulers.local.ranks import with_rank_count

        return with_rank_count(asked, hostfile, self.cpus)

    def _enqueue(self, attempts: list[Attempt]) -> None:
        super()._enqueue([self._granted(attempt) for attempt in attempts])

    def _granted(self, attempt: Attempt) -> Attempt:
        hostfile = attempt.mpi.hostfile if attempt.mpi else None
        return replace(attempt, resources=self._grant(attempt.kind, attempt.resources, hostfile))

    def _with_ranks_placed(self, attempt: Attempt, running: list[Attempt]) -> Attempt | None:
        from schedulers.local.ranks import placed_beside

        return placed_beside(attempt, running, self.cpus)

    def _has_room(self, attempt: Attempt, running: list[Attempt]) -> bool:
        together = [attempt, *running]
        cpus, memory_mb = map(sum, zip(*map(self._taken, together), strict=True))
        is_shared = all(one.kind is not Kind.EXCLUSIVE for one in together)
        return is_shared and cpus <= self.cpus and memory_mb <= self.memory_mb

    def _taken(self, attempt: Attempt) -> tuple[int, int]:
        """Return the CPUs and megabytes that an attempt takes on this host."""
        if not (attempt.mpi and attempt.mpi.placed):
            return attempt.resources.cpus, attempt.resources.memory_mb or 0
        from schedulers.local.ranks import taken_here

        return taken_here(attempt)


def usable_cpus() -> int:
    process = psutil.Process()
    cpus = len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
    return min(cpus, allocated_cpus(os.environ) or cpus)


def usable_memory_mb() -> int:
    total = psutil.virtual_memory().total // 2**20
    return min(total, allocated_memory_mb(os.environ) or total)
