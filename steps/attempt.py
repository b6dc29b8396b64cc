"""The frozen description of one attempt at a task, and the record of how it ended.

A job gets nothing else. These are stored, and a later version of wf may adopt the job: add fields
with defaults, and never rename or remove one.
"""

from enum import StrEnum
from typing import Any, Literal

from msgspec import Struct

from steps.files import FileState
from steps.live import LiveValues

# What an attempt's folder holds.
WORK = "work"
SCRIPT = "script.sh"
LOG = "log"
STATUS = "status"
RECORD = "record.json"
WARNINGS = "warnings"
HOSTFILE = "hostfile"
# The one word, in a script's preamble or a list argument, that stands for `task.mpi` until ranks are placed.
LAUNCHER = "\0launcher"


class Kind(StrEnum):
    STANDARD = "standard"
    GENERATOR = "generator"
    NON_PARALLEL = "non-parallel"
    EXCLUSIVE = "exclusive"


class RankRequest(Struct, frozen=True, omit_defaults=True):
    """The ranks of an MPI step, each of which takes `cpus`. No `ranks` is every slot."""

    ranks: int | None = None
    nodes: int | None = None
    per_node: int | None = None
    # The hosts that its programs name, and the most ranks that one of them has to take.
    hosts: tuple[str, ...] = ()
    per_host: int = 0
    # Whether every program names its hosts.
    only_those: bool = False


class Resources(Struct, frozen=True, omit_defaults=True):
    cpus: int = 1
    memory_mb: int | None = None
    seconds: int | None = None
    queue: str | None = None
    hosts: tuple[str, ...] = ()
    native: str | None = None
    span: RankRequest | None = None


class Program(Struct, frozen=True, omit_defaults=True):
    command: tuple[str, ...]
    ranks: int | None = None
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # None: as the step has it.
    pass_env: Literal["all"] | tuple[str, ...] | None = None
    dir: str | None = None


class Mpi(Struct, frozen=True, omit_defaults=True):
    options: tuple[str, ...] = ()
    map_by: str = "slot"
    oversubscribe: bool = False
    pass_env: Literal["all"] | tuple[str, ...] = "all"
    programs: tuple[Program, ...] = ()
    start_timeout: int | None = None
    # From the profile. With no launcher, one is looked for.
    launcher: tuple[str, ...] = ()
    hostfile: str | None = None
    # For each program, the host of each rank, if the lane has chosen them.
    placed: tuple[tuple[str, ...], ...] = ()


class Iteration(Struct, frozen=True):
    # Each is a value, as in PythonCall.arguments.
    partitions: list[Any]
    max_rounds: int
    chunk_size: int | None
    recoveries: int


class Promised(Struct, frozen=True, omit_defaults=True):
    """An output: a path inside the task's folder, which ends in "/" for a folder."""

    path: str
    optional: bool = False


class PythonCall(Struct, frozen=True, omit_defaults=True):
    module: str
    function: str
    # Put first on sys.path. None for an installed package.
    root: str | None = None
    # A JSON file of {path: source text}: the project's modules as they were fingerprinted.
    sources: str | None = None
    # A value is None, text, ["path", text], ["list", [values]] or ["map", {name: value}].
    arguments: dict[str, Any] = {}
    # With this, `function` names the class of an `iterate` step.
    iteration: Iteration | None = None


class Observing(Struct, frozen=True, omit_defaults=True):
    """What it takes to tell the undeclared reads of a task from the rest."""

    # Paths that start with one of these do not count.
    ignored: tuple[str, ...] = ()
    # In a container, these are the host's.
    is_contained: bool = False
    mounted: tuple[str, ...] = ()
    # Its code names its checkpoint, so its log must survive a kill too.
    uses_checkpoint: bool = False
    # A digest of the inherited variables that it names. A checkpoint is only for the same.
    variables: str = ""


class Attempt(Struct, frozen=True, omit_defaults=True):
    task: str
    step: str
    # Absolute, and unique to this attempt. Whoever creates it has claimed the attempt.
    folder: str
    # A bash script, or a function.
    command: str | PythonCall
    key: dict[str, str] = {}
    number: int = 1
    kind: Kind = Kind.STANDARD
    resources: Resources = Resources()
    env: dict[str, str] = {}
    # Names only: the values come from the environment of the process that runs the attempt.
    secrets: tuple[str, ...] = ()
    # Files to write into the attempt's folder first, one item a line.
    lists: dict[str, list[str]] = {}
    # Every tracked input file as it was fingerprinted, and how many files each input folder had.
    inputs: dict[str, FileState] = {}
    input_folders: dict[str, int] = {}
    outputs: dict[str, Promised] = {}
    # Track undeclared files too, because a table that the task writes may name them.
    track_all: bool = False
    checkpoint: str | None = None
    mpi: Mpi | None = None
    # Hints for the lane. A higher priority starts first; `pack` of None means "auto".
    priority: float = 0.0
    expected_seconds: float | None = None
    pack: int | None = None
    observing: Observing | None = None


class Failure(StrEnum):
    COMMAND = "command"
    OUTPUT = "output"
    INPUT = "input"
    MEMORY = "memory"
    TIME = "time"
    LOST = "lost"
    REFUSED = "refused"
    SYSTEM = "system"
    CANCELLED = "cancelled"


class Usage(Struct, frozen=True, array_like=True):
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    # None for a task that ended before it could be measured.
    peak_mb: float | None = None


class How(StrEnum):
    RAN = "ran"
    # A part of some installed software, and a file of an installed Python package.
    LOADED = "loaded"
    IMPORTED = "imported"
    READ = "read"
    LISTED = "listed"
    # It was looked at and not opened; it was looked for and not found.
    PROBED = "probed"
    MISSED = "missed"
    # Something that it used would have been found here first.
    BYPASSED = "bypassed"
    # A link that it resolved, to use files beside its target.
    FOLLOWED = "followed"
    # A program whose reads could not be seen.
    UNOBSERVED = "unobserved"


class Access(Struct, frozen=True, array_like=True, gc=False):
    """A task's use of a path that it did not declare, with the size and time that it found there."""

    how: How
    # As `steps.files.storable` gives it.
    path: str
    # Negative for a folder.
    size: int = 0
    mtime_ns: int = 0
    # What a listed folder held and, if only the shell's globs listed it, their patterns.
    names: tuple[str, ...] = ()
    patterns: tuple[str, ...] = ()


class Outcome(Struct, frozen=True, omit_defaults=True):
    failure: Failure | None = None
    message: str = ""
    exit_status: int | None = None
    # The tracked files, by path inside the task's folder, and those that make up each output.
    # An optional output that was not written is left out.
    files: dict[str, FileState] = {}
    outputs: dict[str, list[str]] = {}
    untracked: list[str] = []
    changed_inputs: list[str] = []
    warnings: list[str] = []
    usage: Usage = Usage()
    host: str = ""
    # What the task had reported when it ended.
    live: LiveValues | None = None
    # None if it could not be observed.
    accesses: list[Access] | None = None
    wrote_elsewhere: bool = False


CANCELLED = Outcome(Failure.CANCELLED, "it was cancelled")
