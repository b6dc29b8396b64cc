"""How many of a step's tasks are where."""

from collections.abc import Iterable
from enum import StrEnum
from typing import Self

from msgspec import Struct, structs


class StepStatus(StrEnum):
    IDLE = "idle"
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Counts(Struct):
    """A task is submitted once, however many attempts it takes. `done` includes failed and cancelled."""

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

    @classmethod
    def total(cls, parts: Iterable[Self]) -> Self:
        return cls(*map(sum, zip(*map(structs.astuple, parts), strict=True)))
