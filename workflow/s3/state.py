"""The state of results in S3: the files of .wf as a chain of changes, and the one object that commits them.

`.wf/head` names the changes, and holds the lock and the status. It is only ever replaced on condition that it is the
one that the writer last saw. So a run that another has taken over from can commit nothing more.
"""

import errno
import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steps.files import write_atomically
from steps.job import INBOX
from steps.s3.client import S3
from steps.s3.transfer import in_parallel
from workflow.state.lock import Holder

_Kind = TypeVar("_Kind")
FORMAT = 1
_STATUS, _JOURNAL = "status.json", "journal.jsonl"
_FOLDERS = ("runs", "published", "jobs")
# These hold secrets, are half written, or mean something only on one host.
_NOT_SAVED = (".env", ".partial", ".gone", ".cancel", ".log", ".sh", INBOX)
_MOST_SEGMENTS, _END_BYTES = 16, 64


class Head(Struct):
    """The content of `.wf/head`. It is stored: only add fields, with defaults."""

    format: int = FORMAT
    # Counts the holders of the lock.
    number: int = 0
    holder: Holder | None = None
    # The holder's mirror, where the paths in jobs' orders lead.
    folder: str = ""
    segments: list[str] = []
    status: bytes = b""


class Change(Struct, array_like=True):
    """A file's content from `start` on, or with none, its removal. A segment is a list of these."""

    path: str
    start: int
    content: bytes | None


class _Saved(NamedTuple):
    stamp: tuple[int, int]
    size: int
    end: bytes


class State:
    """Keeps the state files of a mirror's own folder in S3. One thread at a time may use it."""

    def __init__(self, s3: S3, url: str) -> None:
        self._s3, self._url = s3, url
        self.head, self._etag = Head(), ""
        self._saved: dict[str, _Saved] = {}
        self._segments: list[list[Change]] = []
        self._own = ""

    def read_head(self) -> Head:
        with suppress(FileNotFoundError):
            content, self._etag = self._s3.read(f"{self._url}/head")
            self.head = _decoded(content, Head, f"{self._url}/head")
        if self.head.format > FORMAT:
            raise OSError(errno.EINVAL, "a later version of wf wrote it: upgrade wf")
        return self.head

    def commit(self, head: Head) -> None:
        """Replace the head that was last read or written. Raises `Conflict` if another process has done so."""
        self._etag = self._s3.write(f"{self._url}/head", msgspec.json.encode(head), self._etag)
        self.head = head

    def restore(self, own: str, moved: tuple[str, str]) -> None:
        """Write the state's files into an empty folder. In jobs' files, the first `moved` path becomes the second."""
        self._own, files = own, dict[str, bytearray]()
        while True:
            names = self.head.segments
            try:
                self._segments = in_parallel(self._segment, names)
                break
            except FileNotFoundError as error:
                if self.read_head().segments == names:
                    raise OSError(
                        errno.EIO, f"{error.filename}, a part of its state, is gone: restore it"
                    ) from None
        for change in (change for segment in self._segments for change in segment):
            if change.content is None:
                files.pop(change.path, None)
            else:
                files.setdefault(change.path, bytearray())[change.start :] = change.content
        old, new = (msgspec.json.encode(path)[1:-1] for path in moved)
        for name, content in files.items():
            if not (path := os.path.normpath(f"{own}/{name}")).startswith(f"{own}/"):
                raise OSError(errno.EIO, f"its state names {name}, which is outside it")
            os.makedirs(os.path.dirname(path), exist_ok=True)
            is_moved = name.startswith("jobs/") and old not in (b"", new)
            Path(path).write_bytes(content.replace(old, new) if is_moved else content)
            self._saved[name] = _Saved(
                (0, 0) if is_moved else _stamp(os.stat(path)), len(content), bytes(content[-_END_BYTES:])
            )
        self.restore_status()

    def restore_status(self) -> None:
        if self.head.status:
            write_atomically(f"{self._own}/{_STATUS}", self.head.status)

    def _segment(self, name: str) -> list[Change]:
        url = f"{self._url}/state/{name}"
        return _decoded(self._s3.read(url)[0], list[Change], url)

    def save(self, holder: Holder, is_whole: bool = False) -> None:
        """Commit all that has changed. With `is_whole`, nothing is left of what the files once held."""
        segments, names = self._segments, self.head.segments
        later = sum(map(_size, segments[1:]))
        is_whole |= len(segments) >= _MOST_SEGMENTS and later > _size(segments[0])
        # Only jobs' files are ever deleted. A cleaner of temporary folders must not cost the state.
        for name in (name for name in self._saved if not name.startswith("jobs/")):
            if not os.path.exists(f"{self._own}/{name}"):
                raise OSError(
                    errno.ENOENT, f"its working copy of {name} was deleted, so no more is saved", self._url
                )
        saved = {} if is_whole else dict(self._saved)
        changes = list(self._changes(saved))
        if changes or is_whole:
            kept = 0 if is_whole else 1 if len(segments) >= _MOST_SEGMENTS else len(segments)
            merged = (
                changes if is_whole else [*(change for one in segments[kept:] for change in one), *changes]
            )
            name = f"{self.head.number}-{os.urandom(6).hex()}"
            self._s3.write(f"{self._url}/state/{name}", msgspec.json.encode(merged))
            segments, names = [*segments[:kept], merged], [*names[:kept], name]
        status, before = self.head.status, self.head.segments
        with suppress(FileNotFoundError):
            status = Path(self._own, _STATUS).read_bytes()
        self.commit(replace(self.head, holder=holder, segments=names, status=status))
        self._saved, self._segments = saved, segments
        self._s3.delete(f"{self._url}/state/{name}" for name in before if name not in names)

    def _changes(self, saved: dict[str, _Saved]) -> Iterator[Change]:
        """Yield what differs from `saved`, and bring that up to date. The journal comes first, as it refers to the rest."""
        present = set()
        for name in self._files():
            with suppress(FileNotFoundError), open(f"{self._own}/{name}", "rb") as file:
                present.add(name)
                stamp, old, start = _stamp(found := os.fstat(file.fileno())), saved.get(name), 0
                if old and (old.stamp, old.size) == (stamp, found.st_size):
                    continue
                if old and name.endswith(".jsonl") and old.stamp[0] == stamp[0] and found.st_size > old.size:
                    start = old.size * (
                        os.pread(file.fileno(), len(old.end), old.size - len(old.end)) == old.end
                    )
                file.seek(start)
                content = file.read()
                content = content[: content.rfind(b"\n") + 1] if name.endswith(".jsonl") else content
                end = ((old.end if old and start else b"") + content)[-_END_BYTES:]
                saved[name] = _Saved(stamp, start + len(content), end)
                yield Change(name, start, content)
        for name in saved.keys() - present:
            del saved[name]
            yield Change(name, 0, None)

    def _files(self) -> Iterable[str]:
        yield _JOURNAL
        yield from (
            name
            for name in os.listdir(self._own)
            if name.endswith((".json", ".jsonl")) and name not in (_JOURNAL, _STATUS)
        )
        for top, folders, files in (entry for name in _FOLDERS for entry in os.walk(f"{self._own}/{name}")):
            folders[:] = [name for name in folders if not name.endswith(_NOT_SAVED)]
            yield from (
                f"{top[len(self._own) + 1 :]}/{name}" for name in files if not name.endswith(_NOT_SAVED)
            )


def _decoded(content: bytes, kind: type[_Kind], url: str) -> _Kind:
    try:
        return msgspec.json.decode(content, type=kind)
    except msgspec.DecodeError:
        raise OSError(errno.EIO, f"{url} is damaged: restore it") from None


def _size(segment: list[Change]) -> int:
    return sum(len(change.content or b"") for change in segment)


def _stamp(found: os.stat_result) -> tuple[int, int]:
    return found.st_ino, found.st_mtime_ns
