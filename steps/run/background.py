"""Judging the processes that a script leaves behind: at work on its outputs, mere helpers, or stuck."""

import os
from enum import Enum, auto

import psutil

from steps import processes
from steps.attempt import WORK, Attempt
from steps.companions import is_companion
from steps.files import status_of
from steps.inputs import declared_inputs
from steps.outputs import paths_of

ROUND_SECONDS = 10.0
_DOUBTFUL_ROUNDS = 6
# In one round, less than these is the work of a monitor or an idle server.
_BUSY_CPU_SECONDS, _BUSY_BYTES = 0.5, 100_000


class Verdict(Enum):
    """What to do about a task's background processes."""

    WAIT = auto()
    # They are idle, and the outputs do not depend on them. End them, and keep the result.
    HELPERS = auto()
    # They may never end, and the outputs may not be whole without them. End them, and fail the task.
    STUCK = auto()


class Background:
    """Watches the processes that outlive one script. Call `verdict` after each round."""

    def __init__(self, attempt: Attempt, scratch: str, first: list[psutil.Process]) -> None:
        self._attempt, self._scratch = attempt, f"{scratch}/"
        self._work = os.path.realpath(f"{attempt.folder}/{WORK}")
        self._cpu_seconds, self._doubtful = processes.cpu_seconds(first), 0
        self._sizes = self._being_written(processes.open_files(first))

    def verdict(self, others: list[psutil.Process]) -> Verdict:
        files = processes.open_files(others)
        sizes, seconds = self._being_written(files), processes.cpu_seconds(others)
        grown = sum(size - self._sizes.get(path, 0) for path, size in sizes.items())
        is_busy = abs(seconds - self._cpu_seconds) >= _BUSY_CPU_SECONDS or grown >= _BUSY_BYTES
        self._sizes, self._cpu_seconds = sizes, seconds
        required = (paths_of(self._work, one) for one in self._attempt.outputs.values() if not one.optional)
        is_written = all(
            paths and all(os.path.exists(f"{self._work}/{path}") for path in paths) for paths in required
        )
        is_unfinished = bool(sizes) or not is_written
        if not is_busy and not is_unfinished:
            return Verdict.HELPERS
        is_at_work = is_busy and (is_unfinished or any(map(self._is_data, files)))
        self._doubtful = 0 if is_at_work else self._doubtful + 1
        return Verdict.STUCK if self._doubtful >= _DOUBTFUL_ROUNDS else Verdict.WAIT

    def _being_written(self, files: dict[str, bool]) -> dict[str, int]:
        """Return the size of each file of an output that is open for writing."""
        written = (path for path, is_written in files.items() if is_written and self._is_output(path))
        return {path: found.st_size for path in written if (found := status_of(path))}

    def _is_output(self, path: str) -> bool:
        if not path.startswith(f"{self._work}/"):
            return False
        inside = path.removeprefix(f"{self._work}/")
        return any(
            one in (inside, "./")
            or (one.endswith("/") and inside.startswith(one))
            or is_companion(inside, one)
            for output in self._attempt.outputs.values()
            for one in paths_of(self._work, output)
        )

    def _is_data(self, path: str) -> bool:
        inputs = map(os.path.realpath, declared_inputs(self._attempt))
        return self._is_output(path) or path.startswith(self._scratch) or path in inputs
