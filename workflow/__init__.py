"""Load, plan and run pipelines. What `__all__` names is public; the rest of the package is not."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from workflow.api import (
        Pipeline,
        PipelineError,
        Preview,
        Report,
        Results,
        load,
        plan,
        results,
        run,
        status,
    )

__all__ = [
    "Pipeline",
    "PipelineError",
    "Preview",
    "Report",
    "Results",
    "load",
    "plan",
    "results",
    "run",
    "status",
]


def __getattr__(name: str) -> object:
    # On first use, so that `wf --help` need not import the engine.
    if name not in __all__:
        raise AttributeError(f"module 'workflow' has no attribute {name!r}")
    from workflow import api

    return getattr(api, name)
