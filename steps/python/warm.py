"""The warm process behind a PythonServer: reads requests, forks for each, and says how the child ended.

It runs none of the user's code, so every child starts from the same clean state. After a fork, both
processes copy each page that they touch, and that is most of a small task's cost. So the server does
little but fork, and the child calls on few of the standard library's layers.
"""

import atexit
import gc
import io
import os
import pickle
import select
import signal
import sys
import time
import types
import weakref
from importlib.machinery import BuiltinImporter, ExtensionFileLoader

from steps.attempt import LOG, WORK, Attempt
from steps.python import call, importing

# Compiled modules that do nothing at exit. Others may: sqlite3 and HDF5 write as they close.
_INERT = {
    "_bisect", "_blake2", "_bz2", "_contextvars", "_csv", "_hashlib", "_heapq", "_json", "_locale", "_lzma",
    "_posixsubprocess", "_queue", "_random", "_sha2", "_sha512", "_statistics", "_string", "array",
    "binascii", "fcntl", "grp", "pwd", "resource", "unicodedata", "zlib",
}  # fmt: skip


class FastExit:
    """Ends a forked task without tearing down its interpreter, if nothing could tell the difference.

    Freeing the server's objects makes the child copy every page that holds one, which costs several times what a
    small task does. Python still joins threads and runs exit handlers, and ours is the last. Make it in the server.
    A child calls `begin` before any of the user's code, and `allow` on success.
    """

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
        all_kinds = set(map(type, objects))
        kinds = {kind for kind in all_kinds if hasattr(kind, "__del__") or issubclass(kind, weakref.ref)}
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


class _Server:
    """The other end of `steps.run.launch.PythonServer`, which it talks to on standard input and output."""

    def __init__(self) -> None:
        self._requests = os.fdopen(os.dup(0), "rb")
        self._replies = os.dup(1)
        nothing = os.open(os.devnull, os.O_RDWR)
        for standard in (0, 1, 2):
            os.dup2(nothing, standard)
        os.close(nothing)
        importing.unbuffer_output()
        _restore_signals()
        # A child's end wakes the same `select` that watches for the parent's.
        self._woken, self._waker = os.pipe()
        os.set_blocking(self._waker, False)
        signal.set_wakeup_fd(self._waker, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        # Python may have added to its environment as it started.
        os.environ.clear()
        os.environ.update(pickle.load(self._requests))

    def serve(self) -> tuple[Attempt, importing.Project | None]:
        """Fork for each request. Return only in a child, with the attempt that it is to run."""
        while True:
            root, sources, request = pickle.load(self._requests)
            project = importing.prepared(root, sources)
            # Collecting the server's objects would make the child copy every page that holds one.
            gc.freeze()
            try:
                pid = os.fork()
            except OSError as error:
                self._say(ascii(error))
                continue
            if pid == 0:
                try:
                    return self._become_task(*pickle.loads(request)), project
                except (OSError, ValueError) as error:
                    self._say(ascii(error))
                    os._exit(1)
            self._wait_for(pid)

    def _become_task(self, attempt: Attempt, changes: dict[str, str | None]) -> Attempt:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        for name, value in changes.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value
        if "TZ" in changes:
            time.tzset()
        log = os.open(f"{attempt.folder}/{LOG}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.chdir(f"{attempt.folder}/{WORK}")
        self._say(f"started {os.getpid()}")
        self._requests.close()
        for descriptor in (log, self._replies, self._woken, self._waker):
            os.close(descriptor)
        return attempt

    def _wait_for(self, pid: int) -> None:
        while True:
            if self._woken not in select.select([self._woken, self._requests.fileno()], [], [])[0]:
                raise EOFError
            os.read(self._woken, 4096)
            ended, status, usage = os.wait4(pid, os.WNOHANG)
            if ended:
                seconds = usage.ru_utime + usage.ru_stime
                self._say(f"ended {os.waitstatus_to_exitcode(status)} {seconds} {usage.ru_maxrss}")
                return

    def _say(self, reply: str) -> None:
        os.write(self._replies, f"\nwf: {reply}\n".encode())


def _restore_signals() -> None:
    """Undo inherited signal settings, such as nohup's. Python itself ignores SIGPIPE and SIGXFSZ."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    _fast_exit = FastExit()
    try:
        _attempt, _project = _Server().serve()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)
    _fast_exit.begin()
    if (_status := call.run(_attempt, _project)) == 0:
        _fast_exit.allow()
    sys.exit(_status)
