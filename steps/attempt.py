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
# In a WDL task's result: all its outputs, with paths that start from there.
WDL_OUTPUTS = "wf-outputs.json"
# Left by a container in which the kernel killed a process for memory.
OUT_OF_MEMORY = "out-of-memory"
# The one word, in a script's preamble or a list argument, that stands for `task.mpi` until ranks are placed.
LAUNCHER = "\0launcher"
# Left by a script in which a command failed where bash does not look. It holds a message.
UNSEEN_FAILURE = "unseen-failure"


class Kind(StrEnum):
    """A step's `kind`: where its tasks run, and beside which others."""

    STANDARD = "standard"  # On the cluster if there is one, and otherwise in this host's pool.
    GENERATOR = "generator"  # In this host's pool, even if there is a cluster. For indexes and the like.
    NON_PARALLEL = "non-parallel"  # On this host, one at a time, even across steps.
    EXCLUSIVE = "exclusive"  # With a machine to itself: a whole node, or all of this host's pool.


class RankRequest(Struct, frozen=True, omit_defaults=True):
    """The ranks that an MPI step asks for, each of which takes `cpus`. If `ranks` is None, it takes every slot."""

    ranks: int | None = None
    nodes: int | None = None
    per_node: int | None = None
    # The hosts that its programs name, and the most ranks that one of them has to take.
    hosts: tuple[str, ...] = ()
    per_host: int = 0
    # Whether every program names its hosts.
    only_those: bool = False


class Resources(Struct, frozen=True, omit_defaults=True):
    """What an attempt asks of the scheduler. `native` has options to pass on as they are."""

    cpus: int = 1
    memory_mb: int | None = None
    seconds: int | None = None
    queue: str | None = None
    hosts: tuple[str, ...] = ()
    native: str | None = None
    span: RankRequest | None = None
    gpus: int = 0
    gpu_type: str | None = None

    @property
    def all_cpus(self) -> int:
        return self.cpus * ((self.span and self.span.ranks) or 1)


class Program(Struct, frozen=True, omit_defaults=True):
    """One of the `programs` that an MPI step starts together."""

    command: tuple[str, ...]
    ranks: int | None = None
    hosts: tuple[str, ...] = ()
    env: dict[str, str] = {}
    # None means the step's `pass_env`.
    pass_env: Literal["all"] | tuple[str, ...] | None = None
    dir: str | None = None


class Mpi(Struct, frozen=True, omit_defaults=True):
    """How to place and launch the ranks of an MPI step."""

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
    """The settings of an `iterate` step."""

    # Each is a value, as in PythonCall.arguments.
    partitions: list[Any]
    max_rounds: int
    chunk_size: int | None
    recoveries: int


class Promised(Struct, frozen=True, omit_defaults=True):
    """A declared output: a path inside the task's folder, which ends in "/" for a folder."""

    path: str
    optional: bool = False
    # For a value: its type.
    type: str = ""
    # For a list of files: their paths, or else whether `path` is a pattern for them.
    files: tuple[str, ...] = ()
    is_glob: bool = False


class PythonCall(Struct, frozen=True, omit_defaults=True):
    """The function that a Python step calls, and its arguments."""

    module: str
    function: str
    # Put first on sys.path. None for an installed package.
    root: str | None = None
    # A JSON file of {path: source text}: the project's modules as they were fingerprinted.
    sources: str | None = None
    # A value is None, text, ["path", text], ["list", [values]] or ["map", {name: value}].
    arguments: dict[str, Any] = {}
    # If this is set, `function` names the class of an `iterate` step.
    iteration: Iteration | None = None
    # The values that the function returns, each with its path and type.
    returns: dict[str, tuple[str, str]] = {}


class Staging(Struct, omit_defaults=True):
    """How to run a task that was written for another engine: with its inputs as links, and that engine's endings."""

    # It is emptied, and then holds `links`, each with the path that it leads to, and `texts`.
    folder: str
    links: dict[str, str] = {}
    texts: dict[str, str] = {}
    # Each input's indexes are linked beside it too, and an output that is written there is taken from there.
    is_beside_inputs: bool = False
    # Files in the attempt's folder, which are added to its log when it ends.
    logs: tuple[str, ...] = ()
    # The exit statuses that count as success. None is any.
    succeeds_with: tuple[int, ...] | None = (0,)
    # For a WDL task: its output section and the values that this reads, as `steps.wdl.outputs` packs them.
    wdl_outputs: tuple[bytes, bytes] | None = None
    # The inputs are copied, since the command would tell a link from a file.
    copies: bool = False


class Observing(Struct, frozen=True, omit_defaults=True):
    """The settings with which a task's undeclared reads are told from the rest."""

    # Paths that start with one of these do not count.
    ignored: tuple[str, ...] = ()
    # Whether it runs in a container, and which of the host's folders are mounted there.
    is_contained: bool = False
    mounted: tuple[str, ...] = ()
    # Whether its code names its checkpoint. If so, the observer's log must survive a kill too.
    uses_checkpoint: bool = False
    # A digest of the inherited variables that its code names. A checkpoint made with others is dropped.
    variables: str = ""
    # Whether that container is the worker's own, so that the observer starts as it does on a host.
    is_in_workers_image: bool = False


class ObjectState(Struct, frozen=True, array_like=True):
    """What shows that an object in S3 has not been written again. It says nothing of the content."""

    size: int
    etag: str
    seconds: int

    @property
    def stamp(self) -> str:
        return f"{self.size} {self.etag} {self.seconds}"


class Fetched(Struct, frozen=True, array_like=True):
    """An object that is to become a file. `digest` is empty if nobody has read it yet."""

    url: str
    size: int
    mtime_ns: int
    etag: str
    digest: str = ""
    is_executable: bool = False


class Shipment(Struct, frozen=True, omit_defaults=True):
    """How an attempt that shares no folder with the controller gets its files, and where it leaves its own."""

    # Its name and the address of its outputs; and that of its receipt.
    place: tuple[str, str]
    receipt: str
    # By path: files to fetch, and to write; links to make; and the sizes and times of those that are not sent.
    files: dict[str, Fetched] = {}
    texts: dict[str, bytes] = {}
    links: dict[str, str] = {}
    withheld: dict[str, tuple[int, int]] = {}
    folders: list[str] = []


class Attempt(Struct, frozen=True, omit_defaults=True):
    """All that is needed to run a task once, on any host."""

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
    # Every tracked input file as it was fingerprinted, with no digest if it had not been read yet; and how many
    # files each input folder had.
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
    # The secret parts of addresses in its command, which are blanked out of its script and log when it ends.
    hidden: tuple[str, ...] = ()
    staging: Staging | None = None
    # For a back end that runs images: the step's own, if it has one.
    image: str = ""
    # For the same: the variables that it inherits, where that is known, and its untracked inputs that this host has.
    inherits: tuple[str, ...] | None = None
    untracked: tuple[str, ...] = ()
    # The address of each input that is an object in S3, by its path.
    objects: dict[str, str] = {}
    shipment: Shipment | None = None
    # For each large input folder, which `inputs` leaves out: the file of its inventory, and its size.
    inventories: dict[str, int] = {}

    @property
    def input_bytes(self) -> int:
        return sum(state.size for state in self.inputs.values()) + sum(self.inventories.values())


class Failure(StrEnum):
    """Why an attempt failed."""

    COMMAND = "command"  # The script or function exited with an error.
    OUTPUT = "output"  # It exited 0, but an output is missing or unusable.
    INPUT = "input"  # An input changed after it was fingerprinted.
    MEMORY = "memory"  # It went over its memory limit.
    TIME = "time"  # It went over its time limit.
    LOST = "lost"  # Its job ended, or vanished, and left no record.
    PREEMPTED = "preempted"  # The site ended or requeued its job to make way, through no fault of the task.
    REFUSED = "refused"  # It could not be started with the resources that it asks for.
    SYSTEM = "system"  # wf itself met an error, such as a full disk.
    CANCELLED = "cancelled"  # The user or the controller stopped it.


class Usage(Struct, frozen=True, array_like=True, omit_defaults=True):
    """The time and memory that an attempt used."""

    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    # None for a task that ended before it could be measured.
    peak_mb: float | None = None
    # The most address space that its job reserved. It is measured only where `memory` limits that.
    reserved_mb: float | None = None


class How(StrEnum):
    """The way in which a task used a path, strongest first."""

    RAN = "ran"  # A program that it ran.
    LOADED = "loaded"  # A library or other part of some installed software.
    IMPORTED = "imported"  # A file of an installed Python package.
    READ = "read"  # A file that it opened for reading.
    LISTED = "listed"  # A folder that it listed.
    PROBED = "probed"  # A path that it looked at and did not open.
    MISSED = "missed"  # A path that it looked for and did not find.
    BYPASSED = "bypassed"  # An absent path that comes, on a search path, before a file that it used.
    FOLLOWED = "followed"  # A link that it resolved, to use files beside its target.
    UNOBSERVED = "unobserved"  # A program whose reads could not be seen.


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
    """How an attempt ended, and what it made. `failure` is None if it succeeded."""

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
    # The undeclared paths that it used, or None if it could not be observed.
    accesses: list[Access] | None = None
    wrote_elsewhere: bool = False
    # What each value holds; and the files of each list, in order, each followed by its companions.
    values: dict[str, str | list[str]] = {}
    lists: dict[str, list[list[str]]] = {}
    # If it ran out of memory: how much its job had, which is the site's default if it asked for none.
    had_memory_mb: int | None = None
    # The id of its job, if it was in one. The controller fills this in.
    job: str = ""
    # The path of each output, where that was not known beforehand.
    paths: dict[str, str] = {}
    # The digest of each object in S3 that it was given, by its address.
    objects: dict[str, str] = {}


CANCELLED = Outcome(Failure.CANCELLED, "it was cancelled")
