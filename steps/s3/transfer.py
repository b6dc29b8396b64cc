"""Moving a task's files between a folder and S3. Its records are stored: only add fields, with defaults."""

import errno
import os
import stat
from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steps.attempt import WDL_OUTPUTS, Fetched, Outcome
from steps.files import FileState, listing_of
from steps.s3.client import S3

_Item = TypeVar("_Item")
_Done = TypeVar("_Done")
_AT_ONCE = 4
# The end of a file in an attempt's folder that goes in its receipt. A longer one is also an object of its own.
_MOST_TEXT_BYTES = 1 << 17


class StoredFile(Struct, frozen=True, array_like=True):
    """One file of a result. `content` is given for one that the controller reads in every run."""

    size: int
    mtime_ns: int
    etag: str
    digest: str
    sha256: str
    is_executable: bool = False
    content: bytes = b""

    def at(self, url: str) -> Fetched:
        return Fetched(url, self.size, self.mtime_ns, self.etag, self.digest, self.is_executable)


class Stored(Struct, omit_defaults=True):
    """What an attempt wrote, as objects below `url`. No other attempt writes there, and they never move."""

    attempt: str
    url: str
    files: dict[str, StoredFile]
    empty_folders: list[str] = []
    # Somebody has changed one of them, so wf deletes none.
    is_edited: bool = False


class Receipt(Struct, omit_defaults=True):
    """An attempt's folder, less its work. It is written after the outputs, and has no `outcome` while the task runs."""

    folder: str
    texts: dict[str, bytes]
    long_texts: list[str]
    outcome: Outcome | None = None
    stored: Stored | None = None


# Gives the object that a placeholder stands for, or None for a file that is really there.
Placeholders = Callable[[str], tuple[str, StoredFile] | None]


def in_parallel(work: Callable[[_Item], _Done], items: Iterable[_Item]) -> list[_Done]:
    if len(chosen := list(items)) < 2:
        return [*map(work, chosen)]
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        return list(pool.map(work, chosen))
    finally:
        pool.shutdown(cancel_futures=True)


def fetch_file(
    s3: S3, source: Fetched, path: str, watch: Callable[[int], None] = lambda _: None
) -> FileState:
    """Download a file, check it, and give it its time. One with a digest is known by that, and any other by its ETag."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    digest = s3.download(source.url, path, "" if source.digest else source.etag, watch).digest
    if source.digest not in ("", digest):
        os.unlink(path)
        raise OSError(errno.ESTALE, "it has been changed since wf stored it", source.url)
    if source.is_executable:
        os.chmod(path, os.stat(path).st_mode | 0o111)
    os.utime(path, ns=(source.mtime_ns, source.mtime_ns))
    found = os.stat(path)
    return FileState(digest, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def put_placeholder(path: str, size: int, mtime_ns: int) -> os.stat_result:
    """Make a file that has a size and a time, takes no space, and may not be read."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        os.ftruncate(descriptor, size)
        os.utime(descriptor, ns=(mtime_ns, mtime_ns))
        os.fchmod(descriptor, stat.S_ISVTX)
        return os.fstat(descriptor)
    finally:
        os.close(descriptor)


def is_placeholder(found: os.stat_result) -> bool:
    return found.st_mode == stat.S_IFREG | stat.S_ISVTX


def store_files(
    s3: S3,
    work: str,
    place: tuple[str, str],
    tracked: dict[str, FileState],
    untracked: Collection[str],
    placeholders: Placeholders = lambda _: None,
) -> Stored:
    """Upload a result's files, given its attempt and its address. A link to a tracked file becomes a copy."""
    attempt, url = place

    def store(name: str) -> tuple[str, StoredFile]:
        if known := placeholders(path := f"{work}/{name}"):
            return name, replace(known[1], etag=s3.copy(known[1].at(known[0]), f"{url}/{name}"))
        if is_placeholder(found := os.stat(path)):
            raise OSError(
                errno.ESTALE, "it is a link to a file that was not declared, and so not fetched", name
            )
        etag, hashes = s3.upload(path, f"{url}/{name}")
        if name in tracked and hashes.digest != tracked[name].digest:
            raise OSError(errno.ESTALE, "it changed after its task had ended", path)
        content = Path(path).read_bytes() if name == WDL_OUTPUTS else b""
        return name, StoredFile(
            found.st_size, found.st_mtime_ns, etag, *hashes, bool(found.st_mode & stat.S_IXUSR), content
        )

    others = [
        name for name in untracked if os.path.isfile(path := f"{work}/{name}") and not os.path.islink(path)
    ]
    filled = {os.path.dirname(name) or "." for name in (*tracked, *others)}
    empty = [
        name
        for top, folders, _ in os.walk(work)
        if not folders and (name := os.path.relpath(top, work)) not in filled
    ]
    return Stored(attempt, url, dict(in_parallel(store, [*tracked, *others])), empty)


def send_receipt(
    s3: S3, url: str, folder: str, outcome: Outcome | None, stored: Stored | None = None
) -> None:
    receipt = Receipt(folder, {}, [], outcome, stored)
    for entry in listing_of(folder) if os.path.isdir(folder) else ():
        with suppress(FileNotFoundError):
            if entry.is_file(follow_symlinks=False):
                with open(entry.path, "rb") as file:
                    start = file.seek(max(0, entry.stat().st_size - _MOST_TEXT_BYTES))
                    receipt.texts[entry.name] = file.read(_MOST_TEXT_BYTES)
                if start and outcome:
                    s3.upload(entry.path, f"{url}.{entry.name}")
                    receipt.long_texts.append(entry.name)
    s3.write(url, msgspec.json.encode(receipt))
