"""Getting past an NFS client's caches, which can hide another host's changes for a minute.

Opening a file makes the client ask the server about it, and opening a folder does so for the names in it.
On other file systems these functions cost nothing more than the plain calls.
"""

import os
import re
from contextlib import suppress
from functools import cache, lru_cache

from steps.files import read_start

# Twice the longest that a client trusts its cache, with the default mount options.
CACHED_SECONDS = 120


@cache
def _devices() -> frozenset[int]:
    mounts = re.findall(r"^\d+ \d+ (\d+):(\d+) .* - nfs4? ", read_start("/proc/self/mountinfo"), re.MULTILINE)
    return frozenset(os.makedev(int(major), int(minor)) for major, minor in mounts)


def _open(path: str) -> None:
    with suppress(OSError):
        os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK))


@lru_cache(maxsize=1 << 16)
def _open_from_top(folder: str) -> None:
    if (parent := os.path.dirname(folder)) != folder:
        _open_from_top(parent)
        _open(folder)


def forget() -> None:
    """Make `stat` ask about each folder again. Call it when a run begins."""
    _open_from_top.cache_clear()


def stat(path: str, follow_links: bool = True) -> os.stat_result:
    """Return a file's `stat` as the server has it. The folders above it are asked about once."""
    try:
        if (found := os.stat(path, follow_symlinks=follow_links)).st_dev not in _devices():
            return found
    except OSError:
        if not _devices():
            raise
    _open_from_top(os.path.dirname(path))
    # Opening a pipe or a device can change what others read from it.
    if os.path.isfile(path) or os.path.isdir(path):
        _open(path)
    return os.stat(path, follow_symlinks=follow_links)


def status_of(path: str) -> os.stat_result | None:
    """Return what `stat` does, or None if it cannot be had."""
    try:
        return stat(path)
    except OSError:
        return None


def has_appeared(path: str) -> bool:
    """Return whether a file exists, even if this host has just looked for it and found none."""
    if _devices():
        _open(os.path.dirname(path))
    return os.path.exists(path)


def refresh_folders(top: str) -> None:
    """Ask the server about a folder and all those below it."""
    if os.stat(top).st_dev in _devices():
        for _ in os.walk(top):
            pass
