"""The contract of a back end (`Backend`), and the values that it exchanges."""

import shlex
import shutil
from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, ClassVar

from msgspec import Struct

from schedulers.backends.commands import Answers, BackendError, classified, run_command
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Failure, RankRequest, Resources
from steps.processes import own_user


def users_of(batches: Mapping[str, "Batch"]) -> str:
    """Return this user and all who submitted these batches, with commas between them."""
    return ",".join(sorted({own_user(), *(batch.user for batch in batches.values() if batch.user)}))


class Batch(Struct):
    """One submission: a job, or an array of jobs numbered from 1. Its name is unique."""

    name: str
    backend: str
    folder: str
    size: int
    resources: Resources
    exclusive: bool = False  # Each job wants a node to itself.
    ids: list[str] = []  # What `Backend.submit` returned. Empty if it has not, though the jobs may exist.
    made_at: float | None = None  # In seconds since 1970.
    site: str = ""  # What the profile asked for every job, as `Profile.request` spells it.
    user: str = ""  # Who submitted it, who may be a colleague. Empty if that is not known.

    @property
    def is_anothers(self) -> bool:
        return self.user not in ("", own_user())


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

    QUEUED = auto()  # It waits, and will start with nobody's help.
    HELD = auto()  # It waits until a person does something, such as releasing it or opening its queue.
    RUNNING = auto()  # It is starting, running or being killed.
    SUSPENDED = auto()  # It has started, and is paused.
    UNREACHABLE = auto()  # Its node does not answer. It may still be running.
    STUCK = auto()  # It will stay in the queue and never run, so wf cancels it.
    ENDED = auto()  # It is over, but the batch system still remembers it.


@dataclass(frozen=True, slots=True)
class Listed:
    """One job in a listing. `id` cancels it."""

    id: str
    state: JobState = JobState.RUNNING
    reason: str = ""  # Why it is queued, held or suspended, in the batch system's words.
    ending: Ending | None = None  # Why it is stuck or has ended, if that is known.
    array: str | None = None  # The id that cancels the whole array that the job is part of.


@dataclass(frozen=True)
class Queue:
    """A site's queue, with the most that a job on one of its nodes may have. None is unknown, or no limit."""

    name: str
    is_default: bool = False
    is_open: bool = True
    cpus: int | None = None
    memory_mb: int | None = None
    seconds: int | None = None
    gpus: str = ""


@dataclass
class Survey:
    """What a site says of itself."""

    queues: list[Queue] = field(default_factory=list)
    max_jobs: int | None = None
    # Values for the back end's own section of a profile, and lines of advice to go beside them.
    settings: dict[str, str | bool] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class NoSettings:
    """The settings of a back end that has none."""


class Backend(ABC):
    """All that wf needs of a batch system. docs/development/back-ends.md builds one.

    Packing, retries, polling and adoption are in `schedulers.cluster`, and a task's success is read from
    its own record, so a back end only translates. One thread calls it, and each call should time out.
    """

    # A dataclass, whose fields are the keys of its section in a profile. `settings` says how to declare them.
    Settings: ClassVar[type[Any]] = NoSettings
    # The programs that must be on PATH, and what `run` makes of their errors.
    programs: ClassVar[tuple[str, ...]] = ()
    answers: ClassVar[Answers] = ()

    largest_array = 1  # The most jobs in one batch.
    index_variable = ""  # The environment variable that tells a job of an array its index, from 1.
    # Whether a job starts with no variables but those that the site set for it. They then beat the user's.
    starts_clean = False
    # Whether `memory` limits the address space that a job reserves, and not the memory that it uses.
    limits_address_space = False
    # Whether each job runs in an image: the step's, or else the `image` of the settings. It then gets only
    # the variables that its code names, and stays in the system until it is released.
    runs_images = False
    # For `list` to set: whether the user has any live job at all, be it wf's or not.
    user_has_jobs = False

    def __init__(self, profile: Profile, settings: Any, environment: Mapping[str, str]) -> None:
        """Raise SchedulerError, with the remedy, if the system cannot be used from this host."""
        self.profile, self.settings, self.environment = profile, settings, dict(environment)
        for program in self.programs:
            if not shutil.which(program, path=environment.get("PATH")):
                raise SchedulerError(
                    f"{program} is not on PATH: run wf on a host that can submit jobs, or load your site's "
                    "module for its scheduler"
                )

    @abstractmethod
    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        """Queue `batch.size` jobs named `batch.name`, and return their ids in order of index.

        Each job asks for `batch.resources`, and runs `script` (one line, no single quotes) in bash. The
        script opens its own log and restores the environment. Have the system send SIGTERM or SIGUSR2
        ahead of SIGKILL, so that traps run.

        Raise a plain BackendError to fail the tasks, or one of its subclasses to be tried again. It does
        no harm if the batch was accepted after all.
        """

    @abstractmethod
    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        """Return every job of `batches` (given by name) that the system still knows, in few queries.

        A job that is left out is taken to be gone, so raise BackendError rather than answer in part.
        Match by name if possible: a batch may be an earlier run's, with ids missing or since reused, and
        may be a colleague's (`users_of`). One that cannot be seen is followed through its files.
        """

    @abstractmethod
    def cancel(self, ids: Collection[str]) -> None:
        """Ask the system to end jobs, without waiting. Raise BackendError to be asked again.

        Each id is a `Listed.id` or `Listed.array` of the latest listing. Ignore one that has since ended.
        """

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        """Return, by index, why jobs are stuck or gone that the listing gave no `ending` for. Never raise.

        Leave out what is not known. wf asks again at each listing, and after `grace` calls the job lost.
        """
        return {}

    def release(self, batch: Batch) -> None:  # noqa: B027
        """Remove what the system keeps of a batch that has no work left. Raise BackendError to leave it for a later run."""

    def survey(self) -> Survey:
        """Return what the site says of its queues and limits, for `wf init --profile`."""
        return Survey()

    def close(self) -> None:  # noqa: B027
        """Release what the back end holds open. Jobs must go on."""

    @classmethod
    def refuses_ranks(
        cls, span: RankRequest, settings: Any, environment: Mapping[str, str]
    ) -> tuple[str, str] | None:
        """Return (problem, remedy) if the system cannot place an MPI task's ranks."""
        return "wf cannot run `mpi` steps on this scheduler", "it can on Slurm and Grid Engine"

    def run(self, *words: str, seconds: float = 60, given: str = "") -> str:
        """Run a program with `given` as its input, and return its output. `answers` picks the error if it fails."""
        try:
            return run_command([*words], self.environment, seconds, given)
        except BackendError as error:
            raise classified(error, self.answers) from None

    def native_options(self, asked: Resources, *before: str) -> Sequence[str]:
        """Return the words of `before`, then of the profile's `native`, and then of the step's."""
        words = []
        for native in filter(None, (*before, self.profile.native, asked.native)):
            try:
                words += shlex.split(native)
            except ValueError as error:
                raise BackendError(f"cannot read `native: {native}`: {error}") from error
        return words


def limit_ending(failure: Failure, resources: Resources, words: str) -> Ending:
    """Return the Ending of a job killed for time or memory. `words` are the batch system's own."""
    if failure is Failure.TIME:
        what, asked = "time", resources.seconds and f"{resources.seconds} s"
    else:
        what, asked = "memory", resources.memory_mb and f"{resources.memory_mb} MB"
    limit = f"the limit was {asked}" if asked else f"the step sets no `{what}`"
    return Ending(f"it ran out of {what}: {limit} ({words})", failure)
