"""How one task runs. `Task` is what a Python step may ask for, and `Done` ends an `iterate` step."""

from steps.iterate import Done
from steps.task import Task

__all__ = ["Done", "Task"]
