"""Workers as processes on this host, each on a socket pair.

Each is a new interpreter: a fork, taken after the user's code has started threads, could hang.
"""

import contextlib
import os
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from typing import Any

from steps.iterate.faults import Fault, Incidents, Loss
from steps.iterate.loop import Link, Message
from steps.iterate.parcel import Frames, decode

_BUFFER_BYTES = 1 << 22
# How long a worker that has hung up may take to end, which tells how it died.
_ENDING_SECONDS = 10.0
# After a failure, enough for a closed worker to flush its files. One that is still mapping is killed.
_FAILING_SECONDS = 2.0


def how_it_ended(code: int) -> str:
    return f"was killed by signal {-code} ({signal.strsignal(-code)})" if code < 0 else f"exited with {code}"


class SocketLink:
    """A Link over one end of a socket pair."""

    def __init__(self, end: socket.socket) -> None:
        self._socket = end
        with contextlib.suppress(OSError):
            end.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, _BUFFER_BYTES)
        # The user's code may set a default timeout, but this is only a descriptor.
        end.setblocking(True)
        self._reader = open(end.fileno(), "rb", closefd=False)  # noqa: SIM115
        # A child that held the socket open would hide this process's death.
        end.set_inheritable(False)
        os.register_at_fork(after_in_child=end.close)

    def send(self, frames: Frames) -> None:
        try:
            self._socket.sendall(len(frames[0]).to_bytes(8) + frames[0])
            for frame in frames[1:]:
                self._socket.sendall(frame)
        except OSError:
            raise self._loss() from None

    def receive(self) -> Message:
        try:
            length = int.from_bytes(self._reader.read(8))
            if not length or len(head := self._reader.read(length)) < length:
                raise self._loss()
            return decode(head, self._fill)
        except OSError:
            raise self._loss() from None

    def _fill(self, buffer: Any) -> None:
        if self._reader.readinto(buffer) < len(buffer):
            raise self._loss()

    def _loss(self) -> Loss:
        return Loss("the task's first process has gone")


class _Process(SocketLink):
    """A worker process, and the link to it."""

    def __init__(self, command: Sequence[str], index: int, folder: str) -> None:
        self._name = f"worker {index}"
        ours, theirs = socket.socketpair()
        with theirs:
            words = [*command, str(index), str(theirs.fileno())]
            self._process = subprocess.Popen(words, cwd=folder, pass_fds=[theirs.fileno()])
        super().__init__(ours)

    def end(self, patience: float | None) -> int:
        self._socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.wait(patience)
        self._process.kill()
        return self._process.wait()

    def _loss(self) -> Loss:
        return Loss(f"{self._name} {how_it_ended(self.end(_ENDING_SECONDS))}")


class Processes:
    """The Team of worker processes on this host. Leaving its `with` block ends them."""

    def __init__(self, command: Sequence[str], folder: str, size: int, incidents: Incidents) -> None:
        self.size = size
        self._command, self._folder, self._incidents = command, folder, incidents
        self._workers: dict[int, _Process] = {}

    def start(self, index: int) -> Link:
        self._workers[index] = _Process(self._command, index, self._folder)
        return self._workers[index]

    def replace(self, index: int, loss: Loss) -> Link:
        self._workers[index].end(0)
        self._incidents.recover_from(loss)
        return self.start(index)

    def warn_of(self, fault: Fault) -> None:
        self._incidents.warn_of(fault)

    def __enter__(self) -> "Processes":
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        deadline = time.monotonic() + _FAILING_SECONDS
        for worker in self._workers.values():
            worker.end(max(0.0, deadline - time.monotonic()) if failure else None)
