"""What the ranks of one launch tell the process that launched them, through the shared file system.

A launcher's exit status cannot say it: each has its own rules, and the user's code may exit as it likes.
"""

import contextlib
import os
import pickle

from steps.files import write_atomically
from steps.iterate.faults import Fault

_STARTED, _VERDICT, _DEATH, _WARNING = "started", "verdict", "death", "warning"


class Reports:
    def __init__(self, folder: str) -> None:
        self.folder = folder

    def started(self) -> None:
        self._write(_STARTED, None)

    def ended_by(self, fault: Fault) -> None:
        self._write(_VERDICT, fault)

    def died(self, fault: Fault) -> None:
        self._write(_DEATH, fault)

    def warn_of(self, fault: Fault) -> None:
        self._write(_WARNING, fault)

    def has_started(self) -> bool:
        return bool(self._read(_STARTED))

    def fault(self) -> Fault | None:
        """A verdict comes first, since acting on it kills ranks."""
        return next(iter(self._read(_VERDICT) + self._read(_DEATH)), None)

    def warnings(self) -> list[Fault]:
        return self._read(_WARNING)

    def _write(self, kind: str, fault: Fault | None) -> None:
        os.makedirs(self.folder, exist_ok=True)
        write_atomically(f"{self.folder}/{kind}-{os.urandom(4).hex()}.pickle", pickle.dumps(fault))

    def _read(self, kind: str) -> list[Fault]:
        found = []
        with contextlib.suppress(FileNotFoundError):
            for entry in sorted(os.scandir(self.folder), key=lambda entry: entry.stat().st_mtime_ns):
                if entry.name.startswith(kind) and entry.name.endswith(".pickle"):
                    with open(entry, "rb") as file:
                        found.append(pickle.load(file))
        return found
