"""Writing a Python task's live values to its status file, from any of its threads and processes.

The task's first process buffers, and a thread of it writes once a second. Other processes cannot
buffer, because leaving `with Pool()` kills them. They count in memory-mapped tallies, which
outlive them and which the first process adds up.
"""

import atexit
import contextlib
import functools
import mmap
import os
import threading
from typing import Any

# In an attempt's folder. Not taken from `steps.attempt`, which needs msgspec.
STATUS = "status"
# Beside a status file, the folder with one for each rank: appends from two hosts overwrite each other on NFS.
RANKS_SUFFIX = ".ranks"
# Tells the children of a rank's first process that they are not the first.
_TAKEN = "WF_STATUS_TAKEN"
_FLUSH_SECONDS = 1.0
# A tally is this many doubles, followed by their names, one a line.
_SLOTS = 512
_NAMES_START = _SLOTS * 8


def escaped(name: object) -> str:
    return " ".join(str(name).splitlines()).replace("=", "%3D").replace("+", "%2B")


def unescaped(name: str) -> str:
    return name.replace("%3D", "=").replace("%2B", "+")


class StatusWriter:
    """The interface for reporting live values. This base discards them, which suits a `Task()` in a test."""

    def set(self, name: str, value: str) -> None:
        pass

    def add(self, name: str, amount: float) -> None:
        pass


class _FileWriter(StatusWriter):
    """Writes one process's live values. Pickled or forked, it becomes the new process's own writer."""

    def __init__(self, of_task: str, path: str) -> None:
        self._of_task, self._path = of_task, path
        self._tallies = f"{path}.tallies"
        self._become_child()
        os.register_at_fork(after_in_child=self._become_child)

    def __reduce__(self) -> tuple[Any, ...]:
        return writer_for, (self._of_task,)

    def _become_child(self) -> None:
        # Reentrant, because a signal handler may report.
        self._lock = threading.RLock()
        self._first = False
        self._values: dict[str, str] = {}
        self._counts: dict[str, float] = {}
        self._cells: dict[str, tuple[memoryview[float], int]] = {}

    def set(self, name: str, value: str) -> None:
        with self._lock:
            if not self._first and self._values.get(name) != value:
                self._append({name: value}, {})
            self._values[name] = value

    def add(self, name: str, amount: float) -> None:
        with self._lock:
            if self._first:
                self._counts[name] = self._counts.get(name, 0.0) + amount
                return
            try:
                numbers, slot = self._cells.get(name) or self._new_cell(name)
            except OSError:
                self._append({}, {name: amount})
            else:
                numbers[slot] += amount

    def _new_cell(self, name: str) -> tuple["memoryview[float]", int]:
        slot = len(self._cells) % _SLOTS
        if slot == 0:
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._tallies)
            self._tally = f"{self._tallies}/{os.getpid()}-{os.urandom(4).hex()}"
            with open(self._tally, "w+b", buffering=0) as file:
                file.write(bytes(_NAMES_START))
                self._numbers = memoryview(mmap.mmap(file.fileno(), _NAMES_START)).cast("d")
        with open(self._tally, "ab") as names:
            names.write(f"{escaped(name)}\n".encode(errors="replace"))
        self._cells[name] = self._numbers, slot
        return self._cells[name]

    def _append(self, values: dict[str, str], counts: dict[str, float]) -> None:
        lines = [f"{escaped(name)}={' '.join(value.splitlines())}\n" for name, value in values.items()]
        lines += [f"{escaped(name)}+={int(n) if n.is_integer() else n}\n" for name, n in counts.items()]
        if lines:
            # Live values are never worth failing a task for.
            with contextlib.suppress(OSError), open(self._path, "ab", buffering=0) as file:
                file.write("".join(lines).encode(errors="replace"))

    def start(self) -> None:
        """Make this the task's first process."""
        if self._first:
            return
        self._first = True
        self._collected: dict[tuple[str, int], float] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._flush_regularly, name="wf-status", daemon=True).start()

    def close(self) -> None:
        """Write what is left, once the other processes have ended."""
        if self._first:
            self._closed.set()
            with self._lock:
                self._flush(last=True)
                self._first = False

    def _flush_regularly(self) -> None:
        while not self._closed.wait(_FLUSH_SECONDS):
            with self._lock:
                if self._first:
                    self._flush(last=False)

    def _flush(self, *, last: bool) -> None:
        with contextlib.suppress(OSError):
            for tally in os.listdir(self._tallies):
                # NFS keeps a deleted file that is still open under a name of its own.
                if (pid := tally.partition("-")[0]).isdigit():
                    self._collect(tally, finished=last or not _alive(int(pid)))
            if last:
                os.rmdir(self._tallies)
        values, counts = self._values, self._counts
        self._values, self._counts = {}, {}
        self._append(values, counts)

    def _collect(self, tally: str, *, finished: bool) -> None:
        with open(f"{self._tallies}/{tally}", "rb") as file:
            content = file.read()
        for slot, name in enumerate(content[_NAMES_START:].split(b"\n")[:-1]):
            total = memoryview(content)[:_NAMES_START].cast("d")[slot]
            before = self._collected.get((tally, slot))
            if total != before:
                self.add(unescaped(name.decode()), total - (before or 0.0))
                self._collected[tally, slot] = total
        if finished:
            os.unlink(file.name)


def _alive(pid: int) -> bool:
    try:
        os.kill(pid, 0)
    except OSError:
        return False
    return True


@functools.cache
def writer_for(path: str) -> _FileWriter:
    """Return this process's writer for a task's status file. In an MPI rank, it writes to the rank's own file."""
    own = os.environ.get("WF_STATUS", "")
    if os.path.dirname(own) != path + RANKS_SUFFIX:
        return _FileWriter(path, path)
    writer = _FileWriter(path, own)
    if os.environ.get(_TAKEN) != own:
        os.environ[_TAKEN] = own
        writer.start()
        atexit.register(writer.close)
    return writer
