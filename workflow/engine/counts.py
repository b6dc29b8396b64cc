"""Where each task stands in this run, and the counts that follow from it."""

from collections import Counter, defaultdict
from enum import IntEnum, auto

from workflow.model.task import Task
from workflow.state.status import StepReport


class Standing(IntEnum):
    WANTED = auto()
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    REUSED = auto()
    BLOCKED = auto()


_ENDED = (Standing.SUCCEEDED, Standing.FAILED, Standing.CANCELLED)


class Tally:
    """By name, so that a task counts once however many attempts and passes it takes."""

    def __init__(self) -> None:
        self.standings: dict[str, Standing] = {}
        self._counts: defaultdict[str, Counter[Standing]] = defaultdict(Counter)

    def set(self, task: Task, standing: Standing) -> None:
        before, counts = self.standings.get(task.name), self._counts[task.step.name]
        if before:
            if standing is Standing.WANTED or (
                before in _ENDED and standing in (Standing.REUSED, Standing.BLOCKED)
            ):
                return
            counts[before] -= 1
        self.standings[task.name] = standing
        counts[standing] += 1

    def fill(self, step: str, report: StepReport) -> None:
        counts = self._counts[step]
        report.running, report.failed = counts[Standing.RUNNING], counts[Standing.FAILED]
        report.done = sum(counts[standing] for standing in _ENDED)
        report.submitted = counts[Standing.QUEUED] + report.running + report.done
        report.reused, report.blocked = counts[Standing.REUSED], counts[Standing.BLOCKED]
        report.cancelled, report.tasks = counts[Standing.CANCELLED], counts.total()
