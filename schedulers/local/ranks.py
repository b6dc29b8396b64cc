"""Placing the ranks of MPI tasks in the pool. Imported only when there is such a task."""

from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from steps.attempt import Attempt, Resources
from steps.mpi.layout import THIS_HOST, every_slot, is_same_host, lay_out, local_hosts
from steps.mpi.placement import MpiError
from steps.run.launch import Refused


def with_rank_count(granted: Resources, hostfile: str | None, cpus: int) -> Resources:
    """Return `granted`, with a rank for every slot if it names no number of ranks."""
    if not granted.span or granted.span.ranks:
        return granted
    try:
        ranks = every_slot(local_hosts(hostfile, cpus), granted)
    except MpiError:
        # Placing the ranks gives the same error, as that task's failure.
        return granted
    return replace(granted, span=replace(granted.span, ranks=ranks))


def placed_beside(attempt: Attempt, running: Iterable[Attempt], cpus: int) -> Attempt | None:
    """Return the attempt with its ranks on free slots, or None to wait. Raise Refused if it can never fit."""
    mpi = attempt.mpi
    assert mpi
    busy = Counter[str]()
    for other in running:
        if other.mpi and other.mpi.hostfile == mpi.hostfile:
            busy += _cpus_by_host(other)
    try:
        hosts = local_hosts(mpi.hostfile, cpus)
        placed = lay_out(hosts, attempt.resources, mpi)
    except MpiError as error:
        raise Refused(str(error)) from None
    if busy:
        try:
            placed = lay_out(hosts, attempt.resources, mpi, busy)
        except MpiError:
            return None
    return replace(attempt, mpi=replace(mpi, placed=tuple(map(tuple, placed))))


def taken_here(attempt: Attempt) -> tuple[int, int]:
    """Return the CPUs and megabytes that a placed task's ranks take on this host."""
    cpus = _cpus_by_host(attempt)
    here = sum(count for host, count in cpus.items() if is_same_host(host, THIS_HOST))
    return here, (attempt.resources.memory_mb or 0) * here // cpus.total()


def _cpus_by_host(attempt: Attempt) -> Counter[str]:
    assert attempt.mpi
    ranks = Counter(host for program in attempt.mpi.placed for host in program)
    return Counter({host: count * attempt.resources.cpus for host, count in ranks.items()})
