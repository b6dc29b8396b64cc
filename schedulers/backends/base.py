"""The contract of a back end (`Backend`), the values that it exchanges, and helpers for writing one."""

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
    exclusive: bool = False  # Each job wants a node to itself.
    ids: list[str] = []  # What `Backend.submit` returned. Empty if it has not, though the jobs may exist.


# A job is known by its batch's name and its index, because batch systems reuse their ids.
JobKey = tuple[str, int]


@dataclass(frozen=True, slots=True)
class Ending:
    """Why a job ended or cannot start: a `reason` for the user, and the failure that its task gets."""

    reason: str
    failure: Failure = Failure.LOST
    # False if the worker exited by itself, and so may have left a record that does not show yet.
    killed: bool = True


class JobState(Enum):
    """What a listing says of a job."""

    LIVE = auto()  # Queued, held, running, suspended or being killed.
    UNREACHABLE = auto()  # Its node does not answer. It may still be running.
    STUCK = auto()  # It will stay in the queue and never run, so wf cancels it.
    ENDED = auto()  # It is over, but the batch system still remembers it.


@dataclass(frozen=True, slots=True)
class Listed:
    """One job in a listing. `id` cancels it, and `ending` says why it is stuck or ended, if that is known."""

    id: str
    state: JobState = JobState.LIVE
    ending: Ending | None = None
    array: str | None = None  # The id that cancels the whole array that the job is part of.


class BackendError(Exception):
    """An error in the batch system's own words. Unless it is of a subclass, trying again will not help."""


class Unavailable(BackendError):
    """The scheduler does not answer."""


class Full(BackendError):
    """The site takes no more jobs for now, or no array that large."""


class Backend(Protocol):
    """All that wf needs of a batch system. `slurm.Slurm` is the example to copy.

    Packing, retries, polling and adoption are in `schedulers.cluster`, and a task's success is read from
    its own record, so a back end only translates. One thread calls it, and each call should time out.

    To add one, take `(profile, environment)` in the constructor, raise SchedulerError there if the system
    is not installed, name it in `open_backend` and in the YAML front end's `SCHEDULERS`, and add it
    to the `scheduler` fixture of tests/schedulers/test_contract.py.
    """

    largest_array: int  # The most jobs in one batch: 1 if the system has no arrays.
    index_variable: str  # The environment variable that tells a job of an array its index, from 1.

    def submit(self, batch: Batch, script: str) -> list[str]:
        """Queue `batch.size` jobs named `batch.name`, and return their ids in order of index.

        Each job asks for `batch.resources`, and runs `script` (one line, no single quotes) in bash. The
        script opens its own log and restores the environment. Turn off the system's own reruns, and
        have it send SIGTERM or SIGUSR2 ahead of SIGKILL, so that traps run.

        Raise Full or Unavailable to be tried again later, or BackendError to fail the tasks. After any
        error wf lists the jobs first, so it does no harm if the batch was accepted after all.
        """

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        """Return every job of `batches` (given by name) that the system still knows, in one query.

        A job that is left out is taken to be gone, so raise BackendError rather than answer in part.
        Match by name if possible: a batch may be an earlier run's, with ids missing or since reused.
        """

    def cancel(self, ids: Collection[str]) -> None:
        """Ask the system to end jobs, without waiting. Raise BackendError to be asked again.

        Each id is a `Listed.id` or `Listed.array` of the latest listing. Ignore one that has since ended.
        """

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Return, by index, why jobs are stuck or gone that the listing gave no `ending` for. Never raise.

        Leave out what is not known. wf asks again at each listing, and after `grace` calls the job lost.
        """

    def close(self) -> None:
        """Release what the back end holds open. Jobs must go on."""


def limit_ending(failure: Failure, resources: Resources, words: str) -> Ending:
    """Return the Ending of a job killed for time or memory. `words` are the batch system's own."""
    if failure is Failure.TIME:
        what, asked = "time", resources.seconds and f"{resources.seconds} s"
    else:
        what, asked = "memory", resources.memory_mb and f"{resources.memory_mb} MB"
    limit = f"the limit was {asked}" if asked else f"the step sets no `{what}`"
    return Ending(f"it ran out of {what}: {limit} ({words})", failure)


def run_command(words: list[str], environment: Mapping[str, str], seconds: float = 60) -> str:
    """Run a batch system's program and return its output, or raise a BackendError with what it said."""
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
