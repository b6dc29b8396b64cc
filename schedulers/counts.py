"""Counting each step's tasks by status. A task counts once, however many attempts it takes."""

from collections import Counter, defaultdict
from collections.abc import Collection
from enum import IntEnum, StrEnum, auto

from msgspec import Struct


class TaskStatus(IntEnum):
    """Where one task stands. WANTED, and those from REUSED on, are for the engine: no scheduler sees such tasks."""

    WANTED = auto()  # The run needs it, and has not submitted it.
    QUEUED = auto()  # Submitted, and waiting to start.
    RUNNING = auto()  # Its latest attempt has started.
    SUCCEEDED = auto()  # Its latest attempt succeeded.
    FAILED = auto()  # Its latest attempt failed.
    CANCELLED = auto()  # Its latest attempt was cancelled.
    REUSED = auto()  # An earlier result is still valid.
    BLOCKED = auto()  # A task that it needs has failed.
    SKIPPED = auto()  # The same, but that failure is tolerated.
    REMOVED = auto()  # Its `when` turned out not to hold.


class StepStatus(StrEnum):
    """Where the submitted tasks of a step stand as a whole."""

    IDLE = "idle"  # No task has been submitted.
    WAITING = "waiting"  # None runs, and some are queued.
    RUNNING = "running"  # At least one runs.
    SUCCEEDED = "succeeded"  # All have ended, and succeeded.
    FAILED = "failed"  # All have ended, and at least one failed.
    CANCELLED = "cancelled"  # All have ended, none failed, and at least one was cancelled.


class Counts(Struct):
    """How many tasks were submitted, run now and have ended. `done` includes failed and cancelled."""

    submitted: int = 0
    running: int = 0
    done: int = 0
    failed: int = 0
    cancelled: int = 0

    @property
    def waiting(self) -> int:
        return self.submitted - self.running - self.done

    @property
    def status(self) -> StepStatus:
        if self.running:
            return StepStatus.RUNNING
        if self.waiting:
            return StepStatus.WAITING
        if self.failed:
            return StepStatus.FAILED
        if self.cancelled:
            return StepStatus.CANCELLED
        return StepStatus.SUCCEEDED if self.done else StepStatus.IDLE


class TaskCounter:
    """The status of each task by name, and how many of each step's tasks have each status."""

    def __init__(self) -> None:
        self.statuses: dict[str, TaskStatus] = {}
        self.by_step: defaultdict[str, Counter[TaskStatus]] = defaultdict(Counter)

    def record(self, step: str, task: str, status: TaskStatus) -> None:
        if before := self.statuses.get(task):
            self.by_step[step][before] -= 1
        self.statuses[task] = status
        self.by_step[step][status] += 1

    def record_new(self, step: str, tasks: Collection[str], status: TaskStatus) -> None:
        """Give a status to many tasks that have none yet."""
        self.statuses.update(dict.fromkeys(tasks, status))
        self.by_step[step][status] += len(tasks)

    def forget(self, step: str, task: str) -> None:
        self.by_step[step][self.statuses.pop(task)] -= 1

    def counts(self, step: str | None = None) -> Counts:
        """Return the counts of one step, or of all steps together."""
        tasks = sum(self.by_step.values(), Counter[TaskStatus]()) if step is None else self.by_step[step]
        running, failed = tasks[TaskStatus.RUNNING], tasks[TaskStatus.FAILED]
        done = tasks[TaskStatus.SUCCEEDED] + failed + tasks[TaskStatus.CANCELLED]
        return Counts(
            tasks[TaskStatus.QUEUED] + running + done, running, done, failed, tasks[TaskStatus.CANCELLED]
        )
