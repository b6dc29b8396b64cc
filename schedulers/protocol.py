"""The interface that every scheduler has, and the events that it posts."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Literal, Self

from msgspec import Struct

from schedulers.counts import Counts, StepStatus, TaskCounter, TaskStatus
from steps.attempt import Attempt, Failure, Outcome


@dataclass(frozen=True, slots=True)
class Started:
    """The event that an attempt has begun to run. One that is cancelled in the queue gets none."""

    attempt: Attempt


@dataclass(frozen=True, slots=True)
class Ended:
    """The event that an attempt is over. Every submitted attempt gets exactly one."""

    attempt: Attempt
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Notice:
    """The event that the user should hear something, such as that a cluster does not answer."""

    text: str


class Waiting(Struct):
    """Tasks of one step that wait for one reason: those of a job, or those that are in no job yet."""

    step: str
    # The job's id, or "" if there is none yet.
    job: str
    tasks: int
    # The first of them.
    task: str
    reason: str
    # Whether the wait lasts until somebody does something.
    needs_a_person: bool
    seconds: float


Event = Started | Ended | Notice
# Called from the lanes' threads, so it should do no more than put the event on a queue.
Listener = Callable[[Event], None]

_LIVE = (TaskStatus.QUEUED, TaskStatus.RUNNING)
_STATUS_AFTER = {None: TaskStatus.SUCCEEDED, Failure.CANCELLED: TaskStatus.CANCELLED}


class LifeCycleError(RuntimeError):
    """A scheduler was used out of the order new, started, stopped."""


class SchedulerError(Exception):
    """A scheduler cannot be used here. The message says what to install or set."""


class Scheduler(ABC):
    """Runs attempts, counts them by step, and tells `listener` when each starts and ends.

    A subclass implements the four abstract methods, and passes each event to `_post`.
    """

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener = listener
        self._phase: Literal["new", "started", "stopped"] = "new"
        self._changed = threading.Condition(threading.Lock())
        self._tasks = TaskCounter()
        self._outcomes: defaultdict[str, dict[str, Outcome]] = defaultdict(dict)

    @abstractmethod
    def _open(self) -> None: ...

    @abstractmethod
    def _close(self, detach: bool) -> None: ...

    @abstractmethod
    def _enqueue(self, attempts: list[Attempt]) -> None: ...

    @abstractmethod
    def _cancel(self, tasks: Collection[str] | None) -> None: ...

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()

    def start(self) -> None:
        self._require("new", "start")
        self._open()
        self._phase = "started"

    def stop(self, *, detach: bool = False) -> None:
        """Cancel what has not ended, and wait for it. With `detach`, cluster jobs go on."""
        with self._changed:
            was_started, self._phase = self._phase == "started", "stopped"
        if was_started:
            self._close(detach)
        with self._changed:
            self._changed.notify_all()

    def submit(self, attempts: Attempt | Iterable[Attempt]) -> None:
        """Queue attempts. A task that has ended may be submitted again, as a retry."""
        batch = [attempts] if isinstance(attempts, Attempt) else list(attempts)
        with self._changed:
            self._require("started", "submit to")
            names = {attempt.task for attempt in batch}
            if len(names) < len(batch) or any(self._tasks.statuses.get(name) in _LIVE for name in names):
                raise ValueError("a task was submitted again before it had ended")
            for attempt in batch:
                self._tasks.record(attempt.step, attempt.task, TaskStatus.QUEUED)
                self._outcomes[attempt.step].pop(attempt.task, None)
        self._enqueue(batch)

    def cancel(self, tasks: Collection[str] | None = None) -> None:
        """Begin to end these tasks, or all, and return at once."""
        self._require("started", "cancel in")
        self._cancel(tasks)

    def wait(self, step: str, timeout: float | None = None) -> StepStatus:
        """Block until every task submitted for the step has ended, or raise TimeoutError."""
        with self._changed:
            self._require("started", "wait for")
            tasks = self._tasks.by_step[step]
            if not self._changed.wait_for(
                lambda: self._phase == "stopped" or not any(map(tasks.get, _LIVE)), timeout
            ):
                raise TimeoutError(f"step {step} has not ended after {timeout} s")
            return self._tasks.counts(step).status

    def counts(self, step: str) -> Counts:
        with self._changed:
            return self._tasks.counts(step)

    def totals(self) -> Counts:
        with self._changed:
            return self._tasks.counts()

    def status(self, step: str) -> StepStatus:
        return self.counts(step).status

    def result(self, step: str) -> dict[str, Outcome]:
        """Return the outcome of each of the step's tasks that has ended, by name."""
        with self._changed:
            return dict(self._outcomes[step])

    def _post(self, event: Event) -> None:
        with self._changed:
            if isinstance(event, Started):
                self._tasks.record(event.attempt.step, event.attempt.task, TaskStatus.RUNNING)
            elif isinstance(event, Ended):
                step, task = event.attempt.step, event.attempt.task
                self._tasks.record(step, task, _STATUS_AFTER.get(event.outcome.failure, TaskStatus.FAILED))
                self._outcomes[step][task] = event.outcome
            # Under the lock, so that whoever `wait` wakes has already been told.
            if self.listener:
                self.listener(event)
            self._changed.notify_all()

    def _require(self, phase: str, action: str) -> None:
        if self._phase != phase:
            raise LifeCycleError(f"cannot {action} a scheduler that is {self._phase}")
