"""The files that lie beside a pod's inputs and are not sent to it: they show, and opening one is noticed."""

import ctypes
import os
import struct
from collections.abc import Mapping
from contextlib import suppress

from steps.s3.transfer import put_placeholder

_IN_OPEN, _EVENT = 0x20, struct.Struct("iIII")


class Withheld:
    """Makes a placeholder for each path, given its size and time. One that inotify cannot watch stays unreadable."""

    def __init__(self, files: Mapping[str, tuple[int, int]]) -> None:
        libc = ctypes.CDLL(None)
        self._events, self._paths = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC) if files else -1, {}
        for path, (size, mtime_ns) in files.items():
            mode = put_placeholder(path, size, mtime_ns).st_mode
            # A program may pass over a file that it may not read, and nothing tells of that.
            os.chmod(path, 0o444)
            if (watch := libc.inotify_add_watch(self._events, os.fsencode(path), _IN_OPEN)) < 0:
                os.chmod(path, mode)
            self._paths[watch] = path

    def close(self) -> str:
        """Return the first that was opened, if any was."""
        if self._events < 0:
            return ""
        try:
            with suppress(BlockingIOError):
                for watch, kind, _, _ in _EVENT.iter_unpack(os.read(self._events, 4096 * _EVENT.size)):
                    if kind & _IN_OPEN:
                        return self._paths[watch]
            return ""
        finally:
            os.close(self._events)
