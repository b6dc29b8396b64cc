"""Starting an attempt's first process: bash, or a fork of a warm Python."""

import contextlib
import fcntl
import os
import pickle
import select
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import lru_cache
from typing import IO, Any, Protocol, cast

import msgspec
from msgspec.structs import replace

from steps.attempt import LOG, SCRIPT, STATUS, WORK, Attempt, Kind, PythonCall
from steps.processes import MARKER
from steps.threads import thread_settings

# posix_spawn, which is cheaper than Popen, cannot change folder.
_STRICT = (
    "set -euo pipefail\n"
    'shopt -s inherit_errexit || { echo "wf needs bash 4.4 or later, first on PATH; this is $BASH_VERSION" >&2; exit 1; }\n'
    f'cd "${{0%/*}}/{WORK}"\n'
)
# The descriptor of the pipe that all of a task's processes inherit. It is above those that scripts use.
_LIFELINE = 63
# Python ignores these signals for itself, and a task must not inherit that.
_IGNORED = (signal.SIGPIPE, signal.SIGXFSZ)
_CALL = "call.json"
# A fork cannot honour variables that Python or the linker reads only at start-up.
_READ_AT_START = ("PYTHON", "LD_", "DYLD_", "MALLOC_", "LC_", "LANG")


class Child(Protocol):
    """An attempt's first process, which leads a session of its own."""

    pid: int

    def wait(self) -> tuple[int, float, int]:
        """Wait for the end. Return the exit code (negative for a signal), CPU seconds and ru_maxrss."""

    def may_have_left_others(self) -> bool: ...


class Refused(Exception):
    """The attempt cannot run with what it was given."""


class Launcher:
    """Starts attempts, and keeps idle Python servers for the next ones."""

    def __init__(
        self,
        environment: Mapping[str, str],
        secrets: Mapping[str, str],
        in_job: bool,
        preload: Callable[[], Mapping[str, str]],
    ) -> None:
        # `preload` returns the variables that load the observer into a warm Python.
        self._in_job, self._preload = in_job, preload
        self._environment = dict(environment)
        # bash would look at these two folders as it starts, and sets both when the script changes folder.
        inherited = {name: text for name, text in environment.items() if name not in ("PWD", "OLDPWD")}
        self._encoded = _encoded(inherited)
        self._secrets = secrets
        self._bash = shutil.which("bash", path=environment.get("PATH")) or "bash"
        self._idle_servers: list[PythonServer] = []
        # In a pod: starts the script in an attempt's folder in the step's image, with these variables.
        self.in_image: Callable[[str, Mapping[str, str]], Child] | None = None

    def launch(self, attempt: Attempt, scratch: str, observing: Mapping[str, str]) -> Child:
        """Write the attempt's script and start it. The variables in `observing` are left out of the script."""
        attempt, exported = self.write_script(attempt)
        own = {"TMPDIR": scratch, MARKER: attempt.folder, **self.secrets_of(attempt), **observing}
        if attempt.image and self.in_image:
            return self.in_image(attempt.folder, own)
        if isinstance(attempt.command, str) or any(name.startswith(_READ_AT_START) for name in attempt.env):
            return _Shell(self._bash, attempt.folder, self._encoded | _encoded(own))
        try:
            server = self._idle_servers.pop()
        except IndexError:
            server = PythonServer({**self._environment, **self._preload()})
        env = {**self._environment, **own, **exported, "PWD": f"{attempt.folder}/{WORK}"}
        return _Fork(server, server.spawn(attempt, env), self._idle_servers)

    def write_script(
        self, attempt: Attempt, around: Callable[[str], str] = str
    ) -> tuple[Attempt, dict[str, str]]:
        """Write an attempt's script, with `around` applied to its body. Return it with ranks placed, and its variables."""
        if attempt.mpi:
            attempt = self._with_ranks(attempt)
        exported = {MARKER: attempt.folder, "WF_STATUS": f"{attempt.folder}/{STATUS}", **attempt.env}
        # An exclusive job has its whole node, whatever `cpus` says.
        has_node = self._in_job and attempt.kind is Kind.EXCLUSIVE and not attempt.mpi
        script = attempt.command if isinstance(attempt.command, str) else ""
        exported |= thread_settings(attempt.env, None if has_node else attempt.resources.cpus, script)
        if attempt.checkpoint:
            exported["WF_CHECKPOINT"] = attempt.checkpoint
        for name, items in attempt.lists.items():
            _write(f"{attempt.folder}/{name}", "".join(f"{item}\n" for item in items))
        if isinstance(attempt.command, str):
            body = attempt.command
        else:
            _write(f"{attempt.folder}/{_CALL}", msgspec.json.encode(attempt).decode())
            words = [sys.executable, "-P", "-m", "steps.python.call", f"{attempt.folder}/{_CALL}"]
            body = f"# {attempt.command.module}:{attempt.command.function}\nexec {shlex.join(words)}\n"
        exports = " ".join(map(_assignment, exported, exported.values()))
        _write(
            f"{attempt.folder}/{SCRIPT}",
            f'{_STRICT}export TMPDIR="${{TMPDIR:-/tmp}}" {exports}\n{around(body)}',
        )
        return attempt, exported

    def _with_ranks(self, attempt: Attempt) -> Attempt:
        from steps.mpi.placement import MpiError
        from steps.mpi.prepare import prepare

        try:
            return prepare(attempt, self._environment, self._in_job)
        except MpiError as error:
            raise Refused(str(error)) from None

    def secrets_of(self, attempt: Attempt) -> dict[str, str]:
        return {name: self._secrets[name] for name in attempt.secrets if name in self._secrets}

    def close(self) -> None:
        while self._idle_servers:
            self._idle_servers.pop().close()


class _Shell:
    """A bash process that runs the attempt's script."""

    def __init__(self, bash: str, folder: str, env: Mapping[bytes, bytes]) -> None:
        log = os.open(f"{folder}/{LOG}", os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
        # Descendants inherit the pipe, so it stays open while one lives, whatever its process group.
        self._lifeline, held = os.pipe()
        self._process: subprocess.Popen[bytes] | None = None
        try:
            self.pid = self._spawn([bash, f"{folder}/{SCRIPT}"], env, log, held)
        except BaseException:
            os.close(self._lifeline)
            raise
        finally:
            os.close(held)
            os.close(log)

    def _spawn(self, words: list[str], env: Mapping[bytes, bytes], log: int, held: int) -> int:
        actions = [
            (os.POSIX_SPAWN_OPEN, 0, os.devnull, os.O_RDONLY, 0),
            (os.POSIX_SPAWN_DUP2, log, 1),
            (os.POSIX_SPAWN_DUP2, log, 2),
            (os.POSIX_SPAWN_DUP2, held, _LIFELINE),
        ]
        with suppress(NotImplementedError):
            return os.posix_spawn(words[0], words, env, file_actions=actions, setsid=True, setsigdef=_IGNORED)
        # A Python that was built for an old glibc, as conda-forge's is, has no `setsid` there.
        high = fcntl.fcntl(held, fcntl.F_DUPFD_CLOEXEC, _LIFELINE)
        try:
            self._process = subprocess.Popen(
                words,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[high],
                start_new_session=True,
            )
        finally:
            os.close(high)
        return self._process.pid

    def wait(self) -> tuple[int, float, int]:
        _, status, usage = os.wait4(self.pid, 0)
        code = os.waitstatus_to_exitcode(status)
        if self._process:
            self._process.returncode = code
        return code, usage.ru_utime + usage.ru_stime, usage.ru_maxrss

    def may_have_left_others(self) -> bool:
        try:
            # Another task that is just starting holds the pipe for a moment too.
            watch = select.poll()
            watch.register(self._lifeline)
            return not watch.poll(50) or _group_exists(self.pid)
        finally:
            os.close(self._lifeline)


class PythonServer:
    """A handle on a `steps.python.warm` process, which forks a child for each task.

    It runs one task at a time: `spawn`, then `wait`. Both raise OSError if the server dies meanwhile.
    """

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._environment = environment
        self._start()

    def _start(self) -> None:
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "steps.python.warm"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=self._environment,
            start_new_session=True,
        )
        self._requests = cast(IO[bytes], self._process.stdin)
        self._replies = cast(IO[bytes], self._process.stdout)
        self._send(dict(self._environment))

    def spawn(self, attempt: Attempt, env: Mapping[str, str]) -> int:
        """Start the attempt's function. Returns the pid of its process, which leads a new session."""
        if self._process.poll() is not None:
            # Login nodes end idle processes, and that is no fault of this task.
            self.close()
            self._start()
        call = attempt.command
        assert isinstance(call, PythonCall)
        changes: dict[str, str | None] = dict.fromkeys(self._environment.keys() - env.keys())
        changes |= {name: value for name, value in env.items() if self._environment.get(name) != value}
        self._send((call.root, call.sources, pickle.dumps((replace(attempt, inputs={}, lists={}), changes))))
        return int(self._reply(b"started")[0])

    def wait(self) -> tuple[int, float, int]:
        """Wait for the task. Return its exit code (negative for a signal), CPU seconds and ru_maxrss."""
        code, seconds, peak = self._reply(b"ended")
        return int(code), float(seconds), int(peak)

    def close(self) -> None:
        """End the server. A task that is still running is left to the caller."""
        self._process.kill()
        self._process.wait()
        self._replies.close()
        with contextlib.suppress(OSError):
            self._requests.close()

    def _send(self, message: object) -> None:
        # If the server has died, its last words say more than a broken pipe.
        with contextlib.suppress(BrokenPipeError):
            self._requests.write(pickle.dumps(message))
            self._requests.flush()

    def _reply(self, expected: bytes) -> list[Any]:
        said = b""
        # Other lines are whatever Python printed as it started.
        for line in self._replies:
            match line.split():
                case [b"wf:", word, *words] if word == expected:
                    return words
                case [b"wf:", *words]:
                    raise OSError(f"the Python task did not start: {b' '.join(words).decode()}")
            said = line.strip() or said
        raise OSError(f"the Python server has died {said.decode(errors='replace')}".strip())


class _Fork:
    """A child of a warm Python server, which calls the attempt's function."""

    def __init__(self, server: PythonServer, pid: int, idle_servers: list[PythonServer]) -> None:
        self._server, self.pid, self._idle_servers = server, pid, idle_servers

    def wait(self) -> tuple[int, float, int]:
        ending = self._server.wait()
        self._idle_servers.append(self._server)
        return ending

    def may_have_left_others(self) -> bool:
        return _group_exists(self.pid)


@lru_cache
def _assignment(name: str, value: str) -> str:
    return f"{name}={shlex.quote(value)}"


def _group_exists(group: int) -> bool:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, 0)
        return True
    return False


def _write(path: str, text: str) -> None:
    descriptor, data = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o666), os.fsencode(text)
    try:
        while data:
            data = data[os.write(descriptor, data) :]
    finally:
        os.close(descriptor)


def _encoded(variables: Mapping[str, str]) -> dict[bytes, bytes]:
    return {os.fsencode(name): os.fsencode(value) for name, value in variables.items()}
