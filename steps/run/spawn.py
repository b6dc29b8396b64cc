"""Starting a process with the C library's `posix_spawn`.

Python's own holds the interpreter's lock until the program has been loaded, and so stops every other thread.
"""

import ctypes
import os
import signal
import sys
from collections.abc import Mapping, Sequence
from functools import cache

# Python ignores these signals for itself, and a task must not inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)
# The same in glibc and musl.
_SETSIGDEF, _SETSID = 0x04, 0x80
# More than either library's opaque structures take.
_BYTES = 1024


class Spawner:
    """Starts processes that lead sessions of their own, and read from /dev/null."""

    def __init__(self) -> None:
        # A call through the second gives up the interpreter's lock.
        self._quick, self._spawn = ctypes.PyDLL(None), ctypes.CDLL(None).posix_spawn
        self._attributes, signals = ctypes.create_string_buffer(_BYTES), ctypes.create_string_buffer(_BYTES)
        for number in _IGNORED:
            self._quick.sigaddset(signals, int(number))
        _check(self._quick.posix_spawnattr_init(self._attributes))
        _check(self._quick.posix_spawnattr_setsigdefault(self._attributes, signals))
        _check(self._quick.posix_spawnattr_setflags(self._attributes, _SETSIGDEF | _SETSID))

    def spawn(self, words: Sequence[str], env: Mapping[bytes, bytes], descriptors: Mapping[int, int]) -> int:
        """Return the new process's id. `descriptors` has, for each that it is to have, one of this process's."""
        arguments, entries = [*map(os.fsencode, words)], [*map(b"=".join, env.items())]
        actions, pid = ctypes.create_string_buffer(_BYTES), ctypes.c_int()
        _check(self._quick.posix_spawn_file_actions_init(actions))
        try:
            _check(self._quick.posix_spawn_file_actions_addopen(actions, 0, b"/dev/null", os.O_RDONLY, 0))
            for theirs, ours in descriptors.items():
                _check(self._quick.posix_spawn_file_actions_adddup2(actions, ours, theirs))
            lists = _strings(arguments), _strings(entries)
            _check(self._spawn(ctypes.byref(pid), arguments[0], actions, self._attributes, *lists), words[0])
        finally:
            self._quick.posix_spawn_file_actions_destroy(actions)
        return pid.value


@cache
def spawner() -> Spawner | None:
    """Return None except on Linux, and for a glibc before 2.26, which cannot start a session."""
    try:
        return Spawner() if sys.platform == "linux" else None
    except OSError:
        return None


def _strings(texts: Sequence[bytes]) -> "ctypes.Array[ctypes.c_char_p]":
    return (ctypes.c_char_p * (len(texts) + 1))(*texts)


def _check(error: int, path: str | None = None) -> None:
    if error:
        raise OSError(error, os.strerror(error), path)
