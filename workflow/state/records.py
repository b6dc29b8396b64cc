"""The lines of the journal. They are stored: add fields with defaults, and never rename or remove one."""

from msgspec import Struct

from steps.attempt import Usage
from steps.files import FileState
from steps.live import LiveValues

Manifest = dict[str, str]


class Line(Struct, tag_field="is", omit_defaults=True, gc=False):
    pass


class Grant(Struct, array_like=True, gc=False):
    """What an attempt had. `began` is by the controller's clock, and only for drawing."""

    lane: str
    began: float
    cpus: int
    memory_mb: int | None
    seconds: int | None


class Header(Line, tag="header"):
    format: int
    pipeline: str


class Begun(Line, tag="begun"):
    """Written before an attempt is handed to a lane, so that a later controller can finish or adopt it."""

    task: str
    # The attempt's folder, below .wf/attempts.
    attempt: str
    fingerprint: str
    manifest: Manifest
    # Each output's path.
    paths: dict[str, str]
    # Why it runs, unless it is for the first time.
    reasons: list[str] = []
    # If it writes a table of paths: those of its inputs, by which any that it passes on are known again.
    reads: list[str] | None = None
    # The same with their links resolved, if any has one.
    resolved_reads: list[str] = []


class Failed(Line, tag="failed"):
    task: str
    attempt: str
    message: str
    reasons: list[str] = []
    usage: Usage = Usage()
    grant: Grant | None = None


class Result(Line, tag="result"):
    """Written before the attempt's folder is renamed, so it is also the intent to do so."""

    task: str
    attempt: str
    fingerprint: str
    manifest: Manifest
    paths: dict[str, str]
    # The tracked files, and those that make up each output that was written.
    files: dict[str, FileState]
    outputs: dict[str, list[str]]
    # The other files that it wrote, with no digest.
    untracked: dict[str, FileState] = {}
    usage: Usage = Usage()
    host: str = ""
    reasons: list[str] = []
    live: LiveValues | None = None
    reads: list[str] | None = None
    resolved_reads: list[str] = []
    # The attempt that an `after` step is deemed to have followed, if this one only remade a temp output.
    stands_for: str = ""
    # None for a job that ended with nobody watching.
    grant: Grant | None = None


class Shelved(Line, tag="shelved"):
    """The task's result is outdated, and goes to .wf/stale."""

    task: str


class Dropped(Line, tag="dropped"):
    """The result of this attempt is no longer kept."""

    task: str
    attempt: str


class Hashed(Line, tag="hashed"):
    path: str
    state: FileState


class Needs(Line, tag="needs"):
    """What a task was found to need, for as long as it asks for what it did then."""

    task: str
    asked: tuple[int | None, int | None]
    memory_mb: int | None
    seconds: int | None


class Tools(Line, tag="tools"):
    """The path and modification time of each of a step's `tools`, when it last ran."""

    step: str
    files: dict[str, tuple[str, int]]


class Forced(Line, tag="forced"):
    """No earlier result of these may be reused; or, if they are not due, it may again."""

    tasks: list[str]
    is_due: bool = True


AnyLine = Forced | Tools | Header | Begun | Failed | Result | Shelved | Dropped | Hashed | Needs
