"""The lines of the journal. They are stored: add fields with defaults, and never rename or remove one."""

import os
from enum import StrEnum

from msgspec import Struct
from msgspec.structs import replace

from steps.attempt import Usage
from steps.files import FileState
from steps.live import LiveValues
from workflow.model.names import git_address, is_mirror

Manifest = dict[str, str]


class Line(Struct, tag_field="is", omit_defaults=True, gc=False):
    """One line of the journal: a JSON object whose key "is" gives its kind."""


class Grant(Struct, array_like=True, gc=False):
    """The lane and resources that an attempt had. `began` is by the controller's clock, and only for drawing."""

    lane: str
    began: float
    cpus: int
    memory_mb: int | None
    seconds: int | None
    # The size of its tracked inputs. The first release did not note it.
    input_bytes: int | None = None


class Header(Line, tag="header"):
    """The journal's first line: its format, and the name of the pipeline that owns the results."""

    format: int
    pipeline: str


class UsedKind(StrEnum):
    """The kinds of thing that a task can use without declaring it, each with what a `Used` then holds."""

    # A path, and its content's digest. `detail` is its size.
    FILE = "file"
    # The same for a part of some installed software, which may be absent from another machine.
    SOFTWARE = "software"
    # The same for a project's file whose path was spelt out in full, so that a copy would read it too.
    ORIGINAL = "original"
    # A path that was looked for, and what was there.
    PRESENCE = "presence"
    # A folder, and a digest of the names in it that match the patterns in `detail`.
    LISTING = "listing"
    # An input that is a link, and the path that it leads to.
    TARGET = "target"
    # An input folder, and a digest of which files may be executed, or of where its links lead.
    MODES = "modes"
    LINKS = "links"
    # An inherited variable, and its value's digest. `detail` is the same for a project that has moved.
    VARIABLE = "variable"
    # A name on the PATH, or a path, and the digest of its file. `detail` is that file.
    PROGRAM = "program"
    # A Python distribution, and the digest of its list of files. `detail` is where it was installed.
    PACKAGE = "package"
    # The step's conda environment, and the digest of its packages' names.
    ENVIRONMENT = "environment"
    # An input in S3, and its content's digest; `detail` is the stamp that it had. With a final "/", a digest of
    # the names below it.
    OBJECT = "object"
    # The profile's image, for a step with none of its own that ran in a pod.
    IMAGE = "image"
    # These have no value, and never rerun a task: what is only recorded, with its version; and a program
    # whose reads could not be seen, or with no name, the whole task.
    NOTED = "noted"
    UNOBSERVED = "unobserved"


class Used(Struct, frozen=True, array_like=True, gc=False):
    """One thing that a task used and did not declare. Paths are as `workflow.reuse.anchors` writes them."""

    kind: UsedKind
    name: str
    value: str = ""
    detail: str = ""
    version: str = ""


class Seen(Line, tag="seen"):
    """A set of things that were used, which many results may share. Its id is a digest of the set."""

    id: str
    used: list[Used]


class Outset(Struct, omit_defaults=True, gc=False):
    """What was known of an attempt when it was submitted, and is needed later to record what it used."""

    at: float
    # The paths of its inputs, and the absolute paths in its other values.
    inputs: list[str] = []
    typed: list[str] = []
    used: list[Used] = []


class Acceptance(Struct, gc=False):
    """A record of `wf accept`: who accepted a result despite what, and the state that it now stands for."""

    user: str
    at: float
    reasons: list[str]
    fingerprint: str
    manifest: Manifest
    seen: list[str] | None


class Begun(Line, tag="begun"):
    """An attempt was submitted. With this a later run can adopt its job, or commit what the job left.

    A local attempt cannot outlive its run, so its line has only the task, the attempt and the reasons.
    """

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
    # The number of the latest --force when it began.
    forces: int = 0
    outset: Outset | None = None
    # Its manifest has stamps in place of the digests of large inputs, which had not been read yet.
    is_provisional: bool = False

    @property
    def is_job(self) -> bool:
        return bool(self.fingerprint)


class Failed(Line, tag="failed"):
    """An attempt ended without a result."""

    task: str
    attempt: str
    message: str
    reasons: list[str] = []
    usage: Usage = Usage()
    grant: Grant | None = None


class Result(Line, tag="result"):
    """A task's result: what it was made from, and its files. The line is written before the folder is moved in."""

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
    forces: int = 0
    # The ids of `Seen` lines. None for a result of a version that did not record them.
    seen: list[str] | None = None
    # A later attempt has run, and may have undone what this one did outside its folder.
    is_overtaken: bool = False
    accepted: list[Acceptance] = []
    # What each value holds; and the files of each list, in order, each followed by its companions.
    values: dict[str, str | list[str]] = {}
    lists: dict[str, list[list[str]]] = {}
    # As in `Begun`.
    is_provisional: bool = False

    def paths_of(self, output: str) -> list[str]:
        """Return the path of an output or, if it is a list, of each of its files."""
        return [item[0] for item in self.lists[output]] if output in self.lists else [self.paths[output]]

    def share_with(self, other: "Result") -> None:
        """Save memory by taking the other's objects for the fields that are equal, as most are within a step."""
        for name in (
            "paths",
            "outputs",
            "untracked",
            "host",
            "reasons",
            "resolved_reads",
            "seen",
            "values",
            "lists",
        ):
            if getattr(self, name) == (theirs := getattr(other, name)):
                setattr(self, name, theirs)

    @property
    def terms(self) -> "tuple[Acceptance | Result, ...]":
        """The states that the result stands for: those that were accepted, latest first, and its own."""
        return (*reversed(self.accepted), self) if self.accepted else (self,)


class Shelved(Line, tag="shelved"):
    """A task's result is outdated, and has been moved to .wf/stale."""

    task: str


class Dropped(Line, tag="dropped"):
    """An attempt, or its result, is no longer kept."""

    task: str
    attempt: str
    never_started: bool = False


class Hashed(Line, tag="hashed"):
    """The digest of a file outside the results, with the `stat` by which to know that it still holds."""

    path: str
    state: FileState
    # What has stood for this content in provisional manifests. It stays when the file is only touched.
    stamp: str = ""


class Needs(Line, tag="needs"):
    """The memory and time that a task was found to need by running out. They hold while it asks for `asked`."""

    task: str
    asked: tuple[int | None, int | None]
    memory_mb: int | None
    seconds: int | None
    # For a step that has `auto`: the digest of the code that ran out.
    code: str = ""


class Tools(Line, tag="tools"):
    """For results with no `seen`: the path and modification time of each of a step's `tools`."""

    step: str
    files: dict[str, tuple[str, int]]


class Forced(Line, tag="forced"):
    """These tasks were forced: no attempt that began earlier may be reused. Unless `is_due`, that is undone."""

    tasks: list[str]
    is_due: bool = True
    # Forces are numbered from 1. One with no number lasts only until its task has a result.
    number: int = 0
    # Each task has had a result since, so --unforce no longer applies.
    is_done: bool = False


AnyLine = Forced | Tools | Header | Begun | Failed | Result | Shelved | Dropped | Hashed | Needs | Seen


class Invocation(Struct):
    """How a run's pipeline was named on the command line, so that later commands can load it again.

    `folder`, where the command was typed, is relative to the results, so that both can move.
    """

    pipeline: str
    folder: str
    params: dict[str, str | list[str] | None]
    # The first release stored one path, or None.
    params_file: list[str] | str | None
    profile: list[str] | str | None
    scheduler: str | None
    # The params that are stored without the password or signature that they were given with.
    hidden: list[str] = []
    software: str | None = None
    # The commit that each `REPOSITORY@REVISION` stood for.
    commits: dict[str, str] = {}

    @property
    def params_files(self) -> list[str]:
        return [self.params_file] if isinstance(self.params_file, str) else self.params_file or []

    @property
    def profiles(self) -> list[str]:
        return [self.profile] if isinstance(self.profile, str) else self.profile or []

    def for_results(self, results: str) -> "Invocation":
        """Return it as it is stored there: with its folder from the results, which it moves with unless they are in S3."""
        return self if is_mirror(results) else replace(self, folder=os.path.relpath(self.folder, results))

    def typed_in(self, results: str) -> str:
        return os.path.normpath(os.path.join(results, self.folder))

    def from_anywhere(self, folder: str) -> "Invocation":
        """Return it with the paths of its files made absolute, given the `folder` where it was typed."""
        files, profiles = (
            [os.path.join(folder, path) for path in one] for one in (self.params_files, self.profiles)
        )
        pipeline = self.pipeline if git_address(self.pipeline) else os.path.join(folder, self.pipeline)
        return replace(self, pipeline=pipeline, folder=folder, params_file=files, profile=profiles)
