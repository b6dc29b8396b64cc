"""Ending a forked task without taking its interpreter apart, if nothing could tell the difference.

Freeing the server's objects makes the child copy every page that holds one, which costs several times
what a small task does. Python still joins threads and runs exit handlers itself, and ours is the last.
"""

import atexit
import gc
import io
import os
import sys
import types
import weakref
from importlib.machinery import BuiltinImporter, ExtensionFileLoader

# Compiled modules that do nothing at exit. Others may: sqlite3 and HDF5 write as they close.
_INERT = {
    "_bisect", "_blake2", "_bz2", "_contextvars", "_csv", "_hashlib", "_heapq", "_json", "_locale", "_lzma",
    "_posixsubprocess", "_queue", "_random", "_sha2", "_sha512", "_statistics", "_string", "array",
    "binascii", "fcntl", "grp", "pwd", "resource", "unicodedata", "zlib",
}  # fmt: skip


class Shortcut:
    """Made in the server. A child calls `begin` before any of the user's code, and `allow` on success."""

    def __init__(self) -> None:
        self._last_module = next(reversed(sys.modules))
        self._is_allowed = False
        # A handler that is already there, such as a coverage tool's, would run after ours.
        if not atexit._ncallbacks():
            atexit.register(self._take)

    def begin(self) -> None:
        # The server's objects are frozen, so the collector lists only the task's: unless it froze them too.
        self._witness: list[object] = []

    def allow(self) -> None:
        self._is_allowed = True

    def _take(self) -> None:
        try:
            if self._is_allowed and not self._has_compiled_code() and not self._has_finalizers():
                for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
                    if stream:
                        stream.flush()
                os._exit(0)
        except Exception:
            # Python's own ending deals with whatever this was.
            return

    def _has_compiled_code(self) -> bool:
        for name in reversed(sys.modules):
            if name == self._last_module:
                return False
            # Asking a lazy module for an attribute would load it.
            loader = object.__getattribute__(sys.modules[name], "__dict__").get("__loader__")
            if name not in _INERT and (loader is BuiltinImporter or isinstance(loader, ExtensionFileLoader)):
                break
        return True

    def _has_finalizers(self) -> bool:
        objects = gc.get_objects()
        if not any(each is self._witness for each in objects):
            return True
        kinds = {
            kind
            for kind in set(map(type, objects))
            if hasattr(kind, "__del__") or issubclass(kind, weakref.ref)
        }
        return any(_acts_when_freed(each) for each in objects if type(each) in kinds)


def _acts_when_freed(thing: object) -> bool:
    if isinstance(thing, weakref.ref) and not hasattr(thing, "__del__"):
        callback = thing.__callback__
        is_bookkeeping = getattr(callback, "__module__", None) in ("weakref", "_weakrefset")
        return not (callback is None or is_bookkeeping or getattr(callback, "__name__", "") == "_destroy")
    if isinstance(thing, types.GeneratorType):
        return thing.gi_frame is not None
    is_file = isinstance(thing, io.IOBase) and type(thing).__module__ == "_io"
    return not (is_file and getattr(thing, "closed", False))
