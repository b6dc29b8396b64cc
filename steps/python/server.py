"""A handle on a warm Python process, which forks a child for each task."""

import contextlib
import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import IO, Any, cast

from msgspec.structs import replace

from steps.attempt import Attempt, PythonCall


class PythonServer:
    """Runs one task at a time: `spawn`, then `wait`. Both raise OSError if the server dies meanwhile."""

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
        """The task's exit code (negative for a signal), its CPU seconds and its ru_maxrss."""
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
