"""The two ways in which an iteration goes wrong, and what is said about those that it survives."""

import sys
from collections.abc import Callable
from typing import Any

from steps.attempt import WARNINGS
from steps.python.call import users_traceback
from steps.task import Task


class Fault(Exception):
    """Something that went wrong in an iteration: a one-line summary, and details such as a traceback."""

    def __init__(self, summary: str, details: str = "") -> None:
        super().__init__(summary, details)
        self.summary, self.details = summary, details

    def show(self, lead: str = "", tail: str = "") -> None:
        print(f"{self.details}wf: {lead}{self.summary}{tail}\n", end="", file=sys.__stderr__)


class Bug(Fault):
    """A fault that trying again would not cure, so the attempt fails."""


class Loss(Fault):
    """A worker has died or failed to load, and a new one may do better."""


def guarded(what: str, function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the user's code. Whatever it raises becomes a Bug."""
    try:
        return function(*arguments)
    except Fault:
        raise
    except SystemExit as error:
        raise Bug(f"{what} called sys.exit({error.code!r})") from None
    except BaseException as error:
        summary = f"{what} raised {type(error).__name__}"
        if isinstance(error, ModuleNotFoundError) and error.name in ("numpy", "mpi4py"):
            summary += f" (for {error.name}, run: pip install 'wf-engine[mpi]')"
        raise Bug(summary, users_traceback(error)) from None


class Incidents:
    """Counts the losses of an attempt against its `recoveries`."""

    def __init__(self, folder: str, task: Task, recoveries: int) -> None:
        self._folder, self._task, self._allowed = folder, task, recoveries
        self._used = 0

    def recover_from(self, loss: Loss) -> None:
        if self._used == self._allowed:
            raise Bug(f"{loss.summary}, and `recoveries` ({self._allowed}) allows no more", loss.details)
        self._used += 1
        self._task.count("recoveries")
        loss.show(tail=f"; recovering ({self._used} of {self._allowed})")

    def warn_of(self, fault: Fault) -> None:
        self.warn(f"{fault.summary}, after the last round", fault.details)

    def warn(self, summary: str, details: str = "") -> None:
        Fault(summary, details).show("warning: ")
        with open(f"{self._folder}/{WARNINGS}", "a", encoding="utf-8", errors="replace") as file:
            file.write(f"{' '.join(summary.splitlines())}\n")
