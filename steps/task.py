"""What a Python step knows about the task that it runs as."""

from dataclasses import dataclass, field
from pathlib import Path


@dataclass
class Task:
    """Given to a function that has a parameter `task`. A test can make its own: `Task()`."""

    name: str = "task"
    key: dict[str, str] = field(default_factory=dict)
    cpus: int = 1
    memory_mb: int | None = None
    attempt: int = 1
    checkpoint: Path = field(default_factory=Path)

    def progress(self, fraction: float) -> None:
        raise NotImplementedError

    def count(self, name: str, n: int = 1) -> None:
        raise NotImplementedError

    def report(self, **values: object) -> None:
        raise NotImplementedError
