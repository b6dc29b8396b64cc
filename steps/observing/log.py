"""Reading the log that the native observer writes."""

import os
import stat
from collections.abc import Mapping
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

from steps.attempt import Access, How
from steps.files import FileState, status_of, storable


class Event(NamedTuple):
    """One record of the log. `native/log.h` explains the letters of `kind`."""

    kind: str
    size: int
    mtime_ns: int
    inode: int
    path: str


def parse(log: bytes) -> list[Event]:
    return [event for record in log.split(b"\0")[:-1] if (event := _event(record))]


@lru_cache(maxsize=1 << 12)
def _event(record: bytes) -> Event | None:
    """Parse one record. Return None if a full disk cut it short."""
    with suppress(ValueError):
        kind, size, mtime_ns, inode, spelt = os.fsdecode(record).split(" ", 4)
        if spelt.startswith("/"):
            # After a link, `..` does not undo the name before it.
            above, found, below = f"{spelt}/".rpartition("/../")
            path = f"{os.path.realpath(above + found)}/{below}" if found else spelt
            return Event(kind, int(size), int(mtime_ns), int(inode), os.path.normpath(f"/{path.lstrip('/')}"))
    return None


def plain_accesses(log: bytes, inputs: Mapping[str, FileState]) -> list[Access] | None:
    """Return the programs of a task that only ran system programs on its inputs, or else None. A fast path."""
    ran: dict[Access, None] = {}
    for record in log.split(b"\0")[:-1]:
        if record.startswith(b"X") and (access := _system_program(record)):
            ran[access] = None
            continue
        fields = record.split(b" ", 4)
        state = inputs.get(os.fsdecode(fields[-1])) if fields[0] in (b"R", b"S") else None
        if not state or fields[1:3] != [b"%d" % state.size, b"%d" % state.mtime_ns]:
            return None
    return list(ran) or None


@lru_cache(maxsize=1 << 8)
def _system_program(record: bytes) -> Access | None:
    event = _event(record)
    if event and event.path.startswith(("/usr/bin/", "/bin/")):
        return Access(How.RAN, storable(event.path), event.size, event.mtime_ns)
    return None


def has_changed(access: Access, path: str) -> bool:
    """Return whether a file's size or time differs from what the access found."""
    if not (now := status_of(path)):
        return access.how is not How.MISSED
    if stat.S_ISDIR(now.st_mode) and access.size < 0:
        return False
    return (now.st_size, now.st_mtime_ns) != (access.size, access.mtime_ns)
