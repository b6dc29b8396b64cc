"""Each task's latest attempt, and what those of a step add up to."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from statistics import median

from steps.attempt import CANCELLED, Usage
from steps.live import LiveValues
from workflow.model.records import Failed, Grant, Result
from workflow.state.journal import Journal
from workflow.state.status import Report

_MEMORY_MARGIN, _TIME_MARGIN = 1.25, 1.5
# Using this much of one more CPU does not justify asking for it.
_SPARE_CPU = 0.25


@dataclass(slots=True)
class TaskRow:
    """A task's latest attempt, as the report shows it."""

    name: str
    # succeeded, frozen, outdated, failed, cancelled or unfinished.
    state: str
    attempt: str
    usage: Usage | None = None
    # What it was given, and when. None if it came from the store, or that was not recorded.
    grant: Grant | None = None
    live: LiveValues | None = None
    result: Result | None = None
    # Why it failed, is outdated or ran.
    note: str = ""


def task_rows(journal: Journal, status: Report, outdated: dict[str, str]) -> Iterator[TaskRow]:
    for name, line in (journal.results | journal.failed | journal.begun).items():
        if isinstance(line, Result):
            state = "outdated" if name in outdated else "frozen" if name in journal.frozen else "succeeded"
            note = outdated.get(name, "; ".join(line.reasons))
            # A result from the store has the times of the project that built it.
            grant = None if "/store-" in line.attempt else line.grant
            yield TaskRow(name, state, line.attempt, line.usage, grant, line.live, line, note)
        elif isinstance(line, Failed):
            state = "cancelled" if line.message == CANCELLED.message else "failed"
            yield TaskRow(name, state, line.attempt, line.usage, line.grant, note=line.message)
        else:
            note = "; ".join(line.reasons)
            yield TaskRow(name, "unfinished", line.attempt, live=status.live.get(name), note=note)


@dataclass
class ResourceUse:
    """The median and highest use of one resource, over the tasks of a step that succeeded."""

    typical: float
    most: float
    # The most that one was given, if there was a limit.
    given: float | None


@dataclass
class Cost:
    """The resources that a step's successful tasks used."""

    tasks: int
    cpu_seconds: float
    cpus: ResourceUse
    memory: ResourceUse | None
    time: ResourceUse
    # The `cpus`, `memory` and `time` that would suit the step.
    suggested: dict[str, str]
    # The most address space that a job was seen to reserve, at a site where `memory` limits that.
    reserved_mb: float | None = None


def cost_of(rows: Sequence[TaskRow], ran_out_of: Collection[str]) -> Cost | None:
    """Return a step's cost, or None if no task was measured. Nothing is suggested for what tasks `ran_out_of`."""
    measured = [(row.usage, row.grant) for row in rows if row.result and row.usage and row.grant]
    if not measured:
        return None
    usages, grants = [usage for usage, _ in measured], [grant for _, grant in measured]
    cpus = _use([u.cpu_seconds / max(u.wall_seconds, 0.001) for u in usages], [g.cpus for g in grants])
    peaks = [usage.peak_mb for usage in usages if usage.peak_mb]
    memory = _use(peaks, [grant.memory_mb for grant in grants]) if peaks else None
    time = _use([usage.wall_seconds for usage in usages], [grant.seconds for grant in grants])
    # The ratio of a task that lasts a few clock ticks is noise, so these are weighed by their times.
    cpu_seconds = sum(usage.cpu_seconds for usage in usages)
    busy = max(cpu_seconds / max(sum(usage.wall_seconds for usage in usages), 0.001), cpus.typical)
    suggested = {"cpus": str(max(1, math.ceil(busy - _SPARE_CPU)))}
    # A program can reserve far more than it uses, and too briefly to be seen. The first release did not look.
    reserved_mb = max((usage.reserved_mb or 0 for usage in usages), default=0) or None
    is_unknown = any(grant.lane == "cluster" and grant.input_bytes is None for grant in grants)
    if memory and "memory" not in ran_out_of and not (reserved_mb or is_unknown):
        megabytes = memory.most * _MEMORY_MARGIN
        hundreds = math.ceil(megabytes / 100)
        suggested["memory"] = f"{hundreds}00M" if hundreds < 20 else f"{math.ceil(megabytes / 1024)}G"
    if "time" not in ran_out_of:
        minutes = 5 * max(1, math.ceil(time.most * _TIME_MARGIN / 300))
        suggested["time"] = f"{minutes}m" if minutes < 120 else f"{math.ceil(minutes / 60)}h"
    return Cost(len(measured), cpu_seconds, cpus, memory, time, suggested, reserved_mb)


def _use(used: Sequence[float], given: Sequence[int | None]) -> ResourceUse:
    return ResourceUse(median(used), max(used), max(filter(None, given), default=None))


def counters_of(rows: Sequence[TaskRow]) -> dict[str, float]:
    sums: Counter[str] = Counter()
    for row in rows:
        if row.live:
            sums.update(row.live.counters)
    return dict(sums)
