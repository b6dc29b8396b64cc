"""What a Python step knows about the task that it runs as."""

import atexit
from dataclasses import dataclass, field
from pathlib import Path

from steps.status import StatusWriter


def _throwaway_folder() -> Path:
    import tempfile

    folder = tempfile.TemporaryDirectory(prefix="wf-checkpoint-")
    atexit.register(folder.cleanup)
    return Path(folder.name)


@dataclass
class Task:
    """The running task, as a function with a parameter `task` is given it. A test can make its own: `Task()`."""

    name: str = "task"
    key: dict[str, str] = field(default_factory=dict)
    cpus: int = 1
    memory_mb: int | None = None
    attempt: int = 1
    checkpoint: Path = field(default_factory=_throwaway_folder)
    _status: StatusWriter = field(default_factory=StatusWriter, init=False, repr=False, compare=False)

    def progress(self, fraction: float) -> None:
        """Say how much is done, from 0 to 1."""
        self._status.set("progress", str(round(float(fraction), 3)))

    def count(self, name: str, n: float = 1) -> None:
        """Add to a counter, which is summed over the step's tasks. Cheap enough for every read."""
        self._status.add(name, float(n))

    def report(self, **values: object) -> None:
        """Show these values, as text, in place of earlier ones of the same names."""
        for name, value in values.items():
            self._status.set(name, str(value))
