"""Reading the values that a task reports while it runs.

A status file has lines `name=value`, `name+=number` for counters, and `progress=fraction`.
"""

import contextlib
import math
import os
from collections.abc import Iterator

from msgspec import Struct

from steps.status import RANKS_SUFFIX, unescaped

# Anything longer is a program's output sent to the wrong file.
_LONGEST_LINE = 4096


class LiveValues(Struct, omit_defaults=True):
    """What a task has reported so far: the fraction done, its counters, and other named values."""

    progress: float | None = None
    counters: dict[str, int | float] = {}
    values: dict[str, str] = {}


class _Follower:
    """Reads a growing file, and yields each line once, when it has its newline."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._offset = 0
        self._last_line = b""

    def new_lines(self) -> Iterator[str]:
        with contextlib.suppress(OSError), open(self._path, "rb") as file:
            file.seek(self._offset - len(self._last_line))
            if file.read(len(self._last_line)) != self._last_line:
                # A script wrote with ">" and not ">>".
                self._offset, self._last_line = file.seek(0), b""
            for line in file:
                if not line.endswith(b"\n"):
                    break
                self._offset += len(line)
                self._last_line = line[-_LONGEST_LINE:]
                if len(line) <= _LONGEST_LINE:
                    yield line.decode(errors="replace")


class StatusReader:
    """Follows a task's status file, and those of its ranks."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = os.fspath(path)
        # By rank. The task's own file is -1.
        self._files = {-1: _Follower(self._path)}
        self._fractions: dict[int, float] = {}
        self._live = LiveValues()

    def read(self) -> LiveValues:
        """Return everything reported so far. Of values that are equally new, the lowest rank's is kept."""
        with contextlib.suppress(OSError):
            for name in os.listdir(folder := self._path + RANKS_SUFFIX):
                if name.isdecimal():
                    self._files.setdefault(int(name), _Follower(f"{folder}/{name}"))
        for rank in sorted(self._files, reverse=True):
            for line in self._files[rank].new_lines():
                with contextlib.suppress(ValueError, OverflowError):
                    self._take(line, rank)
        return LiveValues(self._live.progress, dict(self._live.counters), dict(self._live.values))

    def _take(self, line: str, rank: int) -> None:
        left, value = (side.strip() for side in line.split("=", 1))
        name = unescaped(left.removesuffix("+").rstrip())
        if not name or not name.isprintable():
            return
        if left.endswith("+"):
            self._live.counters[name] = _finite(self._live.counters.get(name, 0) + _number(value))
        elif name == "progress":
            self._live.progress = min(1.0, max(0.0, _finite(float(value))))
            if rank >= 0:
                self._fractions[rank] = self._live.progress
                self._live.progress = sum(self._fractions.values()) / len(self._fractions)
        else:
            self._live.values[name] = "".join(char if char.isprintable() else " " for char in value)


def _number(text: str) -> int | float:
    try:
        return int(text)
    except ValueError:
        return float(text)


def _finite(number: float) -> float:
    if not math.isfinite(number):
        raise ValueError(number)
    return number
