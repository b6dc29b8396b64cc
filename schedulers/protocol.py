"""What every scheduler does, and the events that it posts."""

import threading
from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from copy import copy
from dataclasses import dataclass
from typing import Literal, Self

from schedulers.counts import Counts, StepStatus
from steps.attempt import Attempt, Failure, Outcome


@dataclass(frozen=True, slots=True)
class Started:
    attempt: Attempt


@dataclass(frozen=True, slots=True)
class Ended:
    attempt: Attempt
    outcome: Outcome


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the user should hear, such as a scheduler that does not answer."""

    text: str


Event = Started | Ended | Notice
# Called from the lanes' threads, so it should do no more than put the event on a queue.
Listener = Callable[[Event], None]


class LifeCycleError(RuntimeError):
    """A scheduler goes new, started, stopped, and was used out of that order."""


class SchedulerError(Exception):
    """A scheduler cannot be used here. The message says what to install or set."""


class Scheduler(ABC):
    """A subclass moves attempts along, and tells `_post` when each starts and ends."""

    def __init__(self, listener: Listener | None = None) -> None:
        self.listener = listener
        self._phase: Literal["new", "started", "stopped"] = "new"
        self._changed = threading.Condition(threading.Lock())
        self._counts: defaultdict[str, Counts] = defaultdict(Counts)
        self._outcomes: defaultdict[str, dict[str, Outcome]] = defaultdict(dict)
        self._is_running: dict[str, bool] = {}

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
        with self._changed:
            was_started, self._phase = self._phase == "started", "stopped"
        if was_started:
            self._close(detach)
        with self._changed:
            self._changed.notify_all()

    def submit(self, attempts: Attempt | Iterable[Attempt]) -> None:
        batch = [attempts] if isinstance(attempts, Attempt) else list(attempts)
        with self._changed:
            self._require("started", "submit to")
            names = {attempt.task for attempt in batch}
            if len(names) < len(batch) or any(name in self._is_running for name in names):
                raise ValueError("a task was submitted again before it had ended")
            for attempt in batch:
                self._is_running[attempt.task] = False
                if earlier := self._outcomes[attempt.step].pop(attempt.task, None):
                    self._count_end(attempt.step, earlier, -1)
                else:
                    self._counts[attempt.step].submitted += 1
        self._enqueue(batch)

    def cancel(self, tasks: Collection[str] | None = None) -> None:
        self._require("started", "cancel in")
        self._cancel(tasks)

    def wait(self, step: str, timeout: float | None = None) -> StepStatus:
        with self._changed:
            self._require("started", "wait for")
            counts = self._counts[step]
            if not self._changed.wait_for(
                lambda: counts.done == counts.submitted or self._phase == "stopped", timeout
            ):
                raise TimeoutError(f"step {step} has not ended after {timeout} s")
            return counts.status

    def counts(self, step: str) -> Counts:
        with self._changed:
            return copy(self._counts[step])

    def totals(self) -> Counts:
        with self._changed:
            return Counts.total(self._counts.values())

    def status(self, step: str) -> StepStatus:
        return self.counts(step).status

    def result(self, step: str) -> dict[str, Outcome]:
        with self._changed:
            return dict(self._outcomes[step])

    def _post(self, event: Event) -> None:
        with self._changed:
            if isinstance(event, Started):
                self._is_running[event.attempt.task] = True
                self._counts[event.attempt.step].running += 1
            elif isinstance(event, Ended):
                step, task = event.attempt.step, event.attempt.task
                self._counts[step].running -= self._is_running.pop(task)
                self._outcomes[step][task] = event.outcome
                self._count_end(step, event.outcome, 1)
            # Under the lock, so that whoever `wait` wakes has already been told.
            if self.listener:
                self.listener(event)
            self._changed.notify_all()

    def _count_end(self, step: str, outcome: Outcome, change: int) -> None:
        counts = self._counts[step]
        counts.done += change
        if outcome.failure is Failure.CANCELLED:
            counts.cancelled += change
        elif outcome.failure:
            counts.failed += change

    def _require(self, phase: str, action: str) -> None:
        if self._phase != phase:
            raise LifeCycleError(f"cannot {action} a scheduler that is {self._phase}")
