"""Where each task stands in this run, and the counts that follow from it."""

from collections import Counter, defaultdict
from enum import IntEnum, auto

from workflow.model.task import Task
from workflow.state.status import StepReport


class TaskStatus(IntEnum):
    """Where a task stands in this run."""

    WANTED = auto()  # Needed, and not yet submitted or reused.
    QUEUED = auto()  # Handed to a lane, and waiting there.
    RUNNING = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    CANCELLED = auto()  # Ended because the run was stopped.
    REUSED = auto()
    BLOCKED = auto()  # Never submitted, because something that it needs failed.


_ENDED = (TaskStatus.SUCCEEDED, TaskStatus.FAILED, TaskStatus.CANCELLED)


class TaskCounts:
    """Counts each step's tasks by status. It goes by name, so a task counts once in all attempts and passes."""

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
