"""The warm process behind a PythonServer: reads requests, forks for each, and says how the child ended.

It runs none of the user's code, so every child starts from the same clean state. After a fork, both
processes copy each page that they touch, and that is most of a small task's cost. So the server does
little but fork, and the child calls on few of the standard library's layers.
"""

import gc
import os
import pickle
import select
import signal
import sys
import time

from steps.attempt import LOG, WORK, Attempt
from steps.python import call, importing
from steps.python.ending import Shortcut


class _Server:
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
        """Returns only in a child, with the attempt that it is to run."""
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
    """Undo what was inherited, such as from nohup. Python itself ignores SIGPIPE and SIGXFSZ."""
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}:
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, signal.SIG_DFL)
    signal.signal(signal.SIGINT, signal.default_int_handler)


if __name__ == "__main__":
    _shortcut = Shortcut()
    try:
        _attempt, _project = _Server().serve()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)
    _shortcut.begin()
    if (_status := call.run(_attempt, _project)) == 0:
        _shortcut.allow()
    sys.exit(_status)
