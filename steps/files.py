"""Hashing, listing and writing files."""

import errno
import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress

from blake3 import blake3
from msgspec import Struct

_BLOCK = 1 << 20
DIGEST_BYTES = 16
# What Python, file browsers, editors and NFS leave in folders, and that is no part of anyone's data.
_LITTER = re.compile(
    r"(^|/)(__pycache__|\.ipynb_checkpoints|\.DS_Store|\._[^/]+|Thumbs\.db|desktop\.ini|\.nfs[0-9a-f]{8,}"
    r"|\.[^/]+\.sw[op]|\.~lock\.[^/]+#|~\$[^/]+)(/|$)"
)


class FileState(Struct, frozen=True, array_like=True, gc=False):
    """A file's digest, with the `stat` fields that show, without reading it again, that it is unchanged."""

    digest: str
    size: int
    mtime_ns: int
    ctime_ns: int
    inode: int

    def matches(self, found: os.stat_result) -> bool:
        return (
            self.ctime_ns == found.st_ctime_ns
            and self.mtime_ns == found.st_mtime_ns
            and self.size == found.st_size
            and self.inode == found.st_ino
        )


def digest_of(content: bytes) -> str:
    return blake3(content).hexdigest(DIGEST_BYTES)


def is_litter(path: str) -> bool:
    """Return whether a relative path is, or lies in, something like `__pycache__` or `.DS_Store`."""
    return _LITTER.search(path) is not None


def natural_key(name: str) -> tuple[list[str | int], str]:
    """Return a sort key that reads digits as numbers, so that chr2 comes before chr10."""
    return [int(part) if place % 2 else part for place, part in enumerate(re.split("([0-9]+)", name))], name


def is_text(path: str) -> bool:
    """Return whether all the bytes of a path are UTF-8, so that JSON can hold it as it is."""
    return storable(path) == path


def storable(path: str) -> str:
    """Return a path as JSON can hold it: a byte that is not text becomes a NUL and two hex digits."""
    if path.isascii():
        return path
    return re.sub("[\udc80-\udcff]", lambda byte: f"\0{ord(byte[0]) & 0xFF:02x}", path)


def restored(stored: str) -> str:
    """Return the path that `storable` encoded."""
    return re.sub("\0(..)", lambda byte: chr(0xDC00 + int(byte[1], 16)), stored) if "\0" in stored else stored


def status_of(path: str) -> os.stat_result | None:
    """Return a path's `stat`, or None if it cannot be had."""
    try:
        return os.stat(path)
    except OSError:
        return None


def read_start(path: str, size: int = 1 << 20) -> str:
    """Return the start of a file as text, or nothing if it cannot be read."""
    try:
        with open(path, "rb") as file:
            return os.fsdecode(file.read(size))
    except OSError:
        return ""


def read_state(path: str) -> FileState:
    """Hash a file. Its times are taken first, so that a write during the reading shows later."""
    # Without O_NONBLOCK, opening a named pipe would never return.
    descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        found = os.fstat(descriptor)
        hasher = blake3()
        if stat.S_ISREG(found.st_mode):
            size = min(_BLOCK, found.st_size + 4096)
            while block := os.read(descriptor, size):
                hasher.update(block)
                # More was asked for, so this is all of a small file, and a call is saved.
                if len(block) == found.st_size < size:
                    break
    finally:
        os.close(descriptor)
    digest = hasher.hexdigest(DIGEST_BYTES)
    return FileState(digest, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)


def files_below(folder: str, prefix: str = "", with_litter: bool = False) -> Iterator[str]:
    """Yield the paths of all files below a folder, relative to it. Links are followed, and broken ones left out."""
    trail = [(listing_of(folder), prefix, tuple[str, ...]())]
    while trail:
        entries, prefix, links = trail[-1]
        for entry in entries:
            if not with_litter and is_litter(entry.name):
                continue
            if entry.is_dir():
                if entry.is_symlink():
                    if (target := os.path.realpath(entry.path)) in links:
                        raise OSError(errno.ELOOP, "a link leads back to its own folder", entry.path)
                    links = (*links, target)
                trail.append((listing_of(entry.path), f"{prefix}{entry.name}/", links))
                break
            if entry.is_file():
                yield prefix + entry.name
        else:
            trail.pop()


def listing_of(folder: str) -> Iterator[os.DirEntry[str]]:
    """Return a folder's entries, without keeping it open."""
    with os.scandir(folder) as listing:
        return iter(list(listing))


def write_atomically(path: str, content: bytes | Iterable[bytes], *, durable: bool = False) -> None:
    partial = f"{path}.{os.getpid()}.partial"
    try:
        with open(partial, "wb") as file:
            file.writelines([content] if isinstance(content, bytes) else content)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        os.replace(partial, path)
    except OSError as error:
        with suppress(OSError):
            os.unlink(partial)
        raise OSError(error.errno, error.strerror, path) from None
