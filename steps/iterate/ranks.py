"""Workers as MPI ranks. Rank 0 runs the loop and is a worker too. If one is lost, all are launched again."""

import contextlib
import json
import os
import pickle
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

from steps.attempt import HOSTFILE, WORK, Attempt
from steps.files import write_atomically
from steps.iterate.algorithm import Algorithm
from steps.iterate.checkpoint import Checkpoint
from steps.iterate.faults import Bug, Fault, Incidents, Loss
from steps.iterate.loop import Link, Loop, Message, Worker
from steps.iterate.parcel import Frames, decode
from steps.iterate.processes import how_it_ended
from steps.python.call import enter_project, task_of
from steps.python.iteration import command_for, settings_of

# The kinds of report: rank 0 has begun; a rank gave up, and why; a rank died; a fault after the last round.
_STARTED, _VERDICT, _DEATH, _WARNING = "started", "verdict", "death", "warning"
SAME_MPI = (
    "mpi4py and the launcher must be of the same MPI: "
    "set the profile's `launcher`, or name the library in MPI4PY_LIBMPI"
)
# MPI counts in a C int.
_LARGEST_MESSAGE = 1 << 30
_SPIN_SECONDS = 0.002
_LONGEST_SLEEP = 0.005


class Reports:
    """Files through which the ranks of one launch tell the process that launched them how they fared.

    A launcher's exit status cannot say it: each has its own rules, and the user's code may exit as it likes.
    """

    def __init__(self, folder: str) -> None:
        self.folder = folder

    def fault(self) -> Fault | None:
        """Return what ended the launch, if anything. A verdict outranks a death, since acting on it kills ranks."""
        return next(iter(self.read(_VERDICT) + self.read(_DEATH)), None)

    def write(self, kind: str, fault: Fault | None = None) -> None:
        os.makedirs(self.folder, exist_ok=True)
        write_atomically(f"{self.folder}/{kind}-{os.urandom(4).hex()}.pickle", pickle.dumps(fault))

    def read(self, kind: str) -> list[Fault]:
        found = []
        with contextlib.suppress(FileNotFoundError):
            for entry in sorted(os.scandir(self.folder), key=lambda entry: entry.stat().st_mtime_ns):
                if entry.name.startswith(kind) and entry.name.endswith(".pickle"):
                    with open(entry, "rb") as file:
                        found.append(pickle.load(file))
        return found


def launch_until_done(attempt: Attempt, loop: Loop, incidents: Incidents) -> None:
    """Launch the ranks, and again after each loss, until the checkpoint holds the result."""
    launcher = json.loads(os.environ["WF_LAUNCHER"])
    # Through `env`, so that they arrive whatever `pass_env` says.
    settings = ["env", *(f"{name}={value}" for name, value in settings_of(attempt).items())]
    with open(f"{attempt.folder}/{HOSTFILE}", "rb") as hosts:
        ranks = len(hosts.read().splitlines())
    while not loop.is_done:
        reports = Reports(f"{attempt.folder}/ranks-{os.urandom(4).hex()}")
        words = [*launcher, *settings, *command_for(attempt, "rank"), reports.folder, str(ranks)]
        code = subprocess.call(words, cwd=f"{attempt.folder}/{WORK}")
        fault = reports.fault()
        if isinstance(fault, Bug):
            raise fault
        if not reports.read(_STARTED):
            raise Bug(f"MPI did not start. {SAME_MPI}" if fault else "the ranks were not launched")
        loss = Loss(*fault.args) if fault else Loss(f"the ranks' launcher {how_it_ended(code)}")
        loop.resume()
        if not loop.is_done:
            incidents.recover_from(loss)
        else:
            for warning in reports.read(_WARNING) + ([loss] if fault or code else []):
                incidents.warn_of(warning)


def be_rank(attempt: Attempt, folder: str, expected: str) -> None:
    reports = Reports(folder)
    os.chdir(f"{attempt.folder}/{WORK}")
    tell = _fork_under_watch(reports)
    try:
        mpi = _initialized(int(expected))
    except Bug as bug:
        reports.write(_VERDICT, bug)
        sys.exit(1)
    # A communicator of our own, which no message of the user's code can stray into.
    world = mpi.COMM_WORLD.Dup()
    name = f"rank {world.rank} on {socket.gethostname()}"
    tell(name)
    project, task = enter_project(attempt), task_of(attempt, first=world.rank == 0)
    worker = Worker(lambda: Algorithm(attempt, project, task), name)
    if world.rank:
        worker.serve(_RankLink(mpi, world, 0))
    else:
        reports.write(_STARTED)
        try:
            loop = Loop(Algorithm(attempt, project, task), Checkpoint(str(task.checkpoint)), task)
            loop.resume()
            loop.run(_Ranks(mpi, world, worker, reports))
        except Fault as fault:
            reports.write(_VERDICT, fault)
            sys.exit(1)
    # Launchers can hang if one rank fails while others are inside Finalize.
    _wait_until(world.Ibarrier().Test)
    mpi.Finalize()
    tell("")


def _fork_under_watch(reports: Reports) -> Callable[[str], object]:
    """Fork, and return in the child a function that it calls with its name, and with "" once its work is done.

    The parent reports how the child died, and fails: srun would wait for ever if a rank exited early with 0.
    """
    told, telling = os.pipe()
    if (child := os.fork()) == 0:
        os.close(told)
        return lambda name: os.write(telling, f"{name}\n".encode())
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.write(telling, b"\0")
    name = ["a rank", *os.read(told, 4096).decode().split("\n")[:-1]][-1]
    if name:
        reports.write(_DEATH, Loss(f"{name} {how_it_ended(code)}"))
    os._exit(1 if name or code else 0)


def _initialized(expected: int) -> Any:
    try:
        import mpi4py

        # At exit, a rank that has failed would wait in Finalize for those that wait for it.
        mpi4py.rc.finalize = False
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        hint = "It needs `pip install 'wf-engine[mpi]'` and the library of the launcher's MPI"
        raise Bug(f"mpi4py cannot be loaded on {socket.gethostname()}. {hint}", f"{error}\n") from None
    if MPI.COMM_WORLD.size != expected:
        seen = f"{MPI.get_vendor()[0]} sees {MPI.COMM_WORLD.size}"
        raise Bug(f"{expected} ranks were launched, but {seen}. {SAME_MPI}")
    return MPI


def _wait_until(is_ready: Callable[[], bool]) -> None:
    """Poll until `is_ready`, with sleeps. A blocking MPI call would spin, and take the CPU from a busy rank."""
    began = time.monotonic()
    while not is_ready():
        if (waited := time.monotonic() - began) < _SPIN_SECONDS:
            os.sched_yield()
        else:
            time.sleep(min(waited / 20, _LONGEST_SLEEP))


class _RankLink:
    """A Link to another rank."""

    def __init__(self, mpi: Any, world: Any, other: int) -> None:
        self._world, self._other, self._status = world, other, mpi.Status()

    def send(self, frames: Frames) -> None:
        head = memoryview(frames[0])
        # Once a synchronous send ends, the other rank is ready for the arrays.
        start = self._world.Issend if frames[1:] else self._world.Isend
        for offset in range(0, len(head) + 1, _LARGEST_MESSAGE):
            _wait_until(start(head[offset : offset + _LARGEST_MESSAGE], self._other).Test)
        for frame in frames[1:]:
            for offset in range(0, len(frame), _LARGEST_MESSAGE):
                self._world.Send(frame[offset : offset + _LARGEST_MESSAGE], self._other)

    def receive(self) -> Message:
        head = part = self._next_part()
        while len(part) == _LARGEST_MESSAGE:
            head += (part := self._next_part())
        return decode(head, self._fill)

    def _next_part(self) -> bytearray:
        _wait_until(lambda: self._world.Iprobe(self._other, status=self._status))
        self._world.Recv(part := bytearray(self._status.count), self._other)
        return part

    def _fill(self, buffer: Any) -> None:
        for offset in range(0, len(buffer), _LARGEST_MESSAGE):
            self._world.Recv(buffer[offset : offset + _LARGEST_MESSAGE], self._other)


class _OwnLink:
    """A Link to rank 0's own worker, which works when its reply is asked for: after the others have their orders."""

    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._replies: Iterator[Message] = iter(())

    def send(self, frames: Frames) -> None:
        self._replies = self._answer(frames)

    def receive(self) -> Message:
        return next(self._replies)

    def _answer(self, frames: Frames) -> Iterator[Message]:
        arrays = iter(frames[1:])
        yield from self._worker.replies(*decode(frames[0], lambda buffer: _copy(next(arrays), buffer)))


def _copy(frame: Any, buffer: Any) -> None:
    buffer[:] = frame


class _Ranks:
    """The Team of MPI ranks, as rank 0 sees it."""

    def __init__(self, mpi: Any, world: Any, own: Worker, reports: Reports) -> None:
        self.size: int = world.size
        self._mpi, self._world, self._own, self._reports = mpi, world, own, reports

    def start(self, index: int) -> Link:
        return _RankLink(self._mpi, self._world, index) if index else _OwnLink(self._own)

    def replace(self, index: int, loss: Loss) -> Link:
        """Raise the loss. MPI cannot replace one rank, so all are launched again."""
        raise loss

    def warn_of(self, fault: Fault) -> None:
        self._reports.write(_WARNING, fault)
