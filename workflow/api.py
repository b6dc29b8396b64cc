"""The public functions, which `workflow` exports."""

import os
from collections.abc import Iterable, Mapping

from workflow.engine.options import Observer, Options
from workflow.engine.plan import Preview, Previewer
from workflow.engine.run import Run
from workflow.model.errors import PipelineError
from workflow.state.status import Report
from workflow.yaml.pipeline import Pipeline

__all__ = ["Pipeline", "PipelineError", "Preview", "Report", "load", "plan", "run"]

_Path = str | os.PathLike[str]


def load(
    path: _Path,
    params: Mapping[str, str] | None = None,
    *,
    params_file: _Path | None = None,
    profile: _Path | None = None,
    scheduler: str | None = None,
) -> Pipeline:
    """Read a pipeline and its sheets. `params` are text, as after `--set`. Raises PipelineError."""
    typed = {name: str(value) for name, value in (params or {}).items()}
    return Pipeline(os.fspath(path), typed, _optional(params_file), _optional(profile), scheduler)


def plan(
    pipeline: Pipeline, targets: Iterable[str] = (), *, results: _Path = "results", force: Iterable[str] = ()
) -> Preview:
    """Return what `run` would do, and why. Writes nothing."""
    options = Options(os.fspath(results), _names(targets), _names(force))
    return Previewer(pipeline.as_now().frontend(), options).preview()


def run(
    pipeline: Pipeline,
    targets: Iterable[str] = (),
    *,
    results: _Path = "results",
    force: Iterable[str] = (),
    cpus: int | None = None,
    memory_mb: int | None = None,
    fail_fast: bool = False,
) -> Report:
    """Run what is needed, by the files as they are now. PipelineError means that nothing ran."""
    options = Options(os.fspath(results), _names(targets), _names(force), cpus, memory_mb, fail_fast)
    return Run(pipeline.as_now().frontend(), options, Observer()).run()


def _optional(path: _Path | None) -> str | None:
    return None if path is None else os.fspath(path)


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
