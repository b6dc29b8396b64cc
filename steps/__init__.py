"""How one task runs. `Task` is what a Python step may ask for."""

from steps.task import Task

__all__ = ["Task"]
