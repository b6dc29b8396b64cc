"""What every scheduler does, and the events that it posts."""

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from typing import Protocol

from schedulers.counts import Counts, StepStatus
from steps.attempt import Attempt, Outcome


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


class Scheduler(Protocol):
    def start(self) -> None: ...

    def stop(self, *, detach: bool = False) -> None:
        """Cancel what has not ended, and wait for it. With `detach`, cluster jobs go on."""

    def submit(self, attempts: Attempt | Iterable[Attempt]) -> None:
        """Each attempt gets one `Ended`. A task that has ended may be submitted again, as a retry."""

    def cancel(self, tasks: Collection[str] | None = None) -> None:
        """End these tasks, or all. Returns at once."""

    def wait(self, step: str, timeout: float | None = None) -> StepStatus:
        """Block until every task submitted for the step has ended, or raise TimeoutError."""

    def counts(self, step: str) -> Counts: ...

    def totals(self) -> Counts: ...

    def status(self, step: str) -> StepStatus: ...

    def result(self, step: str) -> dict[str, Outcome]:
        """The outcome of each of the step's tasks that has ended, by name."""
