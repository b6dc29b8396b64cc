"""How one task runs. Start at `attempt.py`, which describes it, and `run/execute.py`, which runs it.

A pipeline's own code imports `Task`, which a Python step may ask for, and `Done`, which ends an `iterate` step.
"""

from steps.iterate import Done
from steps.task import Task

__all__ = ["Done", "Task"]
