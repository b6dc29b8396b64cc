"""The warm process behind a PythonServer: reads requests, forks for each, and says how the child ended.

It runs none of the user's code, so every child starts from the same clean state.
"""

import contextlib
import gc
import os
import pickle
import select
import signal
import sys
import time

from steps.attempt import LOG, WORK, Attempt, PythonCall
from steps.python import call, importing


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
        self._environment = dict(os.environ)

    def serve(self) -> Attempt:
        """Returns only in a child, with the attempt that it is to run."""
        while True:
            attempt, env = pickle.load(self._requests)
            with contextlib.ExitStack() as opened:
                try:
                    log = os.open(f"{attempt.folder}/{LOG}", os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
                    opened.callback(os.close, log)
                    work = os.open(f"{attempt.folder}/{WORK}", os.O_RDONLY | os.O_DIRECTORY)
                    opened.callback(os.close, work)
                    self._prepare(attempt.command, env)
                    pid = os.fork()
                except (OSError, ValueError) as error:
                    self._say(ascii(error))
                    continue
                if pid == 0:
                    self._become_task(log, work)
                    return attempt  # type: ignore[no-any-return]
            self._wait_for(pid)

    def _prepare(self, command: PythonCall, env: dict[str, str]) -> None:
        """What is cheaper before the fork, since the next task will want much the same."""
        importing.precompile(command.sources)
        for name in self._environment.keys() - env.keys():
            del os.environ[name], self._environment[name]
        for name, value in env.items() - self._environment.items():
            os.environ[name] = self._environment[name] = value
        time.tzset()
        # Collecting the server's objects would make the child copy every page that holds one.
        gc.freeze()

    def _become_task(self, log: int, work: int) -> None:
        os.setsid()
        signal.set_wakeup_fd(-1)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        os.dup2(log, 1)
        os.dup2(log, 2)
        os.fchdir(work)
        self._say(f"started {os.getpid()}")
        self._requests.close()
        for descriptor in (self._replies, self._woken, self._waker):
            os.close(descriptor)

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
    try:
        _attempt = _Server().serve()
    except (EOFError, BrokenPipeError, pickle.UnpicklingError):
        os._exit(0)
    sys.exit(call.run(_attempt))
