"""The record of every run and attempt, in .wf/runs/. Nothing compacts it, and no decision on reuse reads it.

These are stored: add fields with defaults, and never rename or remove one.
"""

import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from steps.attempt import Usage
from steps.files import digest_of, storable, write_atomically
from workflow.model.addresses import without_secrets
from workflow.model.records import Grant, Invocation
from workflow.state.layout import Layout, folders_in

_RECORD, _ATTEMPTS, _TEXTS = "run.json", "attempts.jsonl", "texts"


class Request(Struct, omit_defaults=True):
    """What a run was asked to do, apart from how its pipeline was loaded. `wf resume` asks for it again."""

    targets: list[str] = []
    where: str | None = None
    cpus: int | None = None
    memory_mb: int | None = None
    fail_fast: bool = False
    publish: str = "published"


class RunRecord(Struct):
    """One run. It is written as the run begins, and again as it ends."""

    number: int
    user: str
    host: str
    # In seconds since 1970.
    began: float
    # Empty for a run through the Python API.
    command: list[str]
    request: Request
    invocation: Invocation | None
    # Every param's value; and the digest of each file of the pipeline, under which its text is kept, and of each profile.
    params: dict[str, str]
    files: dict[str, str]
    version: str
    # The folder of its attempts, below .wf/attempts.
    attempts: str
    state: str = "running"
    seconds: float = 0.0
    totals: dict[str, int] = {}
    # Of all its attempts, whether or not they succeeded.
    cpu_seconds: float = 0.0

    @property
    def commits(self) -> dict[str, str]:
        """What each `REPOSITORY@REVISION` stood for."""
        return self.invocation.commits if self.invocation else {}


class AttemptRecord(Struct, array_like=True, gc=False):
    """One attempt that has ended."""

    task: str
    # Its folder, below .wf/attempts.
    attempt: str
    # "succeeded", or the kind of its failure.
    state: str
    key: dict[str, str]
    usage: Usage
    grant: Grant | None
    host: str = ""
    job: str = ""
    # The programs and packages that made its result, each with its version.
    versions: str = ""


class RunLog:
    """Writes one run's part of the history."""

    def __init__(self, layout: Layout, record: RunRecord) -> None:
        self.record, self._folder = record, f"{layout.runs}/{record.number}"
        self._unwritten: list[AttemptRecord] = []
        os.makedirs(self._folder)
        self._store()

    def add(self, attempt: AttemptRecord) -> None:
        self._unwritten.append(attempt)
        self.record.cpu_seconds += attempt.usage.cpu_seconds

    def flush(self) -> None:
        if self._unwritten:
            with open(f"{self._folder}/{_ATTEMPTS}", "ab") as file:
                file.write(msgspec.json.Encoder().encode_lines(self._unwritten))
            self._unwritten = []

    def close(self, state: str, seconds: float, totals: dict[str, int]) -> None:
        record = self.record
        record.state, record.seconds, record.totals = state, seconds, totals
        record.cpu_seconds = round(record.cpu_seconds, 3)
        self.flush()
        self._store()

    def _store(self) -> None:
        write_atomically(f"{self._folder}/{_RECORD}", msgspec.json.encode(self.record))


def run_numbers(layout: Layout) -> list[int]:
    return sorted(int(name) for name in folders_in(layout.runs) if name.isdecimal())


def read_run(layout: Layout, number: int) -> RunRecord | None:
    """Return a run's record, or None if it is missing or damaged."""
    with suppress(FileNotFoundError, msgspec.DecodeError):
        return msgspec.json.decode(Path(layout.runs, str(number), _RECORD).read_bytes(), type=RunRecord)
    return None


def last_run(layout: Layout) -> RunRecord | None:
    return next(filter(None, (read_run(layout, number) for number in reversed(run_numbers(layout)))), None)


def read_attempts(layout: Layout, number: int) -> Iterator[AttemptRecord]:
    """Yield a run's attempts. A line that a crash has torn is left out."""
    decoder = msgspec.json.Decoder(AttemptRecord)
    with suppress(FileNotFoundError), open(f"{layout.runs}/{number}/{_ATTEMPTS}", "rb") as file:
        for line in file:
            with suppress(msgspec.DecodeError):
                yield decoder.decode(line)


def keep_texts(layout: Layout, paths: Sequence[str], profiles: Sequence[str], project: str) -> dict[str, str]:
    """Keep a copy of each of `paths`, without the secrets in its addresses. Return digests, by path from the project.

    Of a profile, which may hold a hook's key, there is only the digest.
    """
    digests = {}
    os.makedirs(f"{layout.runs}/{_TEXTS}", exist_ok=True)
    # A pipe has been read already.
    for path in filter(os.path.isfile, [*paths, *profiles]):
        text = without_secrets(Path(path).read_text("utf-8", "replace")).encode()
        digests[storable(path.removeprefix(f"{project}/"))] = digest = digest_of(text)
        if path not in profiles and not os.path.exists(copy := f"{layout.runs}/{_TEXTS}/{digest}"):
            write_atomically(copy, text)
    return digests


def kept_text(layout: Layout, digest: str) -> str | None:
    with suppress(FileNotFoundError):
        return Path(layout.runs, _TEXTS, digest).read_text("utf-8")
    return None
