"""What the cluster lane needs of a batch system: submit, list, cancel, explain."""

import subprocess
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import Protocol

from msgspec import Struct

from steps.attempt import Failure, Resources


class Batch(Struct):
    """One submission: a job, or an array of jobs numbered from 1. Its name is unique."""

    name: str
    backend: str
    folder: str
    size: int
    resources: Resources
    exclusive: bool = False
    # Empty until the scheduler is known to have accepted it.
    ids: list[str] = []


# A batch's name and an index. Ids are reused, so they identify nothing.
JobKey = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Ending:
    reason: str
    failure: Failure = Failure.LOST
    # False if the worker exited by itself, and so may have left a record that does not show yet.
    killed: bool = True


class JobState(Enum):
    LIVE = auto()
    # Its node does not answer. It may still be running.
    UNREACHABLE = auto()
    # It will stay in the queue and never run.
    STUCK = auto()
    ENDED = auto()


@dataclass(frozen=True, slots=True)
class Listed:
    id: str
    state: JobState = JobState.LIVE
    ending: Ending | None = None
    # The id of the array that it is part of.
    array: str | None = None


class BackendError(Exception):
    """The message is the scheduler's own. By itself, this class is a refusal that will not change."""


class Unavailable(BackendError):
    """The scheduler does not answer."""


class Full(BackendError):
    """The site takes no more jobs for now, or no array that large."""


class Backend(Protocol):
    largest_array: int
    # The variable that tells a job of an array its index.
    index_variable: str

    def submit(self, batch: Batch, script: str) -> list[str]:
        """Have each job run one line of bash, and return their ids."""

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        """The jobs of these batches that the scheduler knows. It raises rather than leave one out."""

    def cancel(self, ids: Collection[str]) -> None:
        """The ids come from the latest listing, and are those of jobs or of whole arrays."""

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Why these jobs are stuck or have ended, for those where the scheduler can tell."""

    def close(self) -> None: ...


def limit_ending(failure: Failure, resources: Resources, words: str) -> Ending:
    if failure is Failure.TIME:
        what, asked = "time", resources.seconds and f"{resources.seconds} s"
    else:
        what, asked = "memory", resources.memory_mb and f"{resources.memory_mb} MB"
    limit = f"the limit was {asked}" if asked else f"the step sets no `{what}`"
    return Ending(f"it ran out of {what}: {limit} ({words})", failure)


def run_command(words: list[str], environment: Mapping[str, str], seconds: float = 60) -> str:
    """What the program printed. If it fails, a BackendError holds its words."""
    deadline = time.monotonic() + seconds
    try:
        # In a session of its own, so that Ctrl-C cannot cut a submission in half.
        process = subprocess.Popen(
            words,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"{words[0]}: {error.strerror}") from error
    with process:
        while True:
            try:
                out, err = process.communicate(timeout=0.25)
                break
            except subprocess.TimeoutExpired as waiting:
                # With a full queue, sbatch would hold up the lane for two minutes.
                if b"sleeping and retrying" in (waiting.stderr or b""):
                    process.kill()
                    raise Full(_one_line(waiting.stderr or b"")) from None
                if time.monotonic() > deadline:
                    process.kill()
                    raise Unavailable(f"{words[0]} gave no answer in {seconds:.0f} s") from None
    if process.returncode:
        raise BackendError(_one_line(err or out) or f"{words[0]} exited with {process.returncode}")
    return out.decode(errors="replace")


def _one_line(said: bytes) -> str:
    return "; ".join(dict.fromkeys(said.decode(errors="replace").strip().splitlines()))
