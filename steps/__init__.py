"""How one task runs. Start at `attempt.py`, which describes it, and `run/execute.py`, which runs it.

A pipeline's own code imports `Task`, which a Python step may ask for, and `Done`, which ends an `iterate` step.
Its tests import `try_step`.
"""

from typing import TYPE_CHECKING

from steps.iterate import Done
from steps.task import Task

if TYPE_CHECKING:
    from steps.testing import try_step

__all__ = ["Done", "Task", "try_step"]


def __getattr__(name: str) -> object:
    # On first use, since every job imports this package.
    if name != "try_step":
        raise AttributeError(f"module 'steps' has no attribute {name!r}")
    from steps.testing import try_step

    return try_step
