"""Where each task stands in this run, and the counts that follow from it."""

from collections import Counter, defaultdict
from enum import IntEnum, auto

from workflow.model.task import Task
from workflow.state.status import StepReport


class TaskStatus(IntEnum):
    WANTED = auto()
    QUEUED = auto()
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()
    REUSED = auto()
    BLOCKED = auto()


_ENDED = (TaskStatus.SUCCEEDED, TaskStatus.FAILED, TaskStatus.CANCELLED)


class TaskCounts:
    """By name, so that a task counts once however many attempts and passes it takes."""

    def __init__(self) -> None:
        self.statuses: dict[str, TaskStatus] = {}
        self._counts: defaultdict[str, Counter[TaskStatus]] = defaultdict(Counter)

    def set(self, task: Task, status: TaskStatus) -> None:
        before, counts = self.statuses.get(task.name), self._counts[task.step.name]
        if before:
            if status is TaskStatus.WANTED or (
                before in _ENDED and status in (TaskStatus.REUSED, TaskStatus.BLOCKED)
            ):
                return
            counts[before] -= 1
        self.statuses[task.name] = status
        counts[status] += 1

    def fill(self, step: str, report: StepReport) -> None:
        counts = self._counts[step]
        report.running, report.failed = counts[TaskStatus.RUNNING], counts[TaskStatus.FAILED]
        report.done = sum(counts[status] for status in _ENDED)
        report.submitted = counts[TaskStatus.QUEUED] + report.running + report.done
        report.reused, report.blocked = counts[TaskStatus.REUSED], counts[TaskStatus.BLOCKED]
        report.cancelled, report.tasks = counts[TaskStatus.CANCELLED], counts.total()
