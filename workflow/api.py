"""The public functions, which `workflow` exports."""

import os
from collections.abc import Iterable, Mapping, Set
from numbers import Number

from workflow.engine.options import Observer, Options
from workflow.engine.plan import Preview, Previewer
from workflow.engine.run import Run
from workflow.model.errors import PipelineError, user_error
from workflow.model.records import Invocation
from workflow.state.status import Report
from workflow.yaml.pipeline import Pipeline

__all__ = ["Pipeline", "PipelineError", "Preview", "Report", "load", "plan", "run"]

_Path = str | os.PathLike[str]


def load(
    path: _Path,
    params: Mapping[str, object] | None = None,
    *,
    params_file: _Path | Iterable[_Path] | None = None,
    profile: _Path | Iterable[_Path] | None = None,
    scheduler: str | None = None,
) -> Pipeline:
    """Read a pipeline and its sheets. Raises PipelineError.

    A value in `params` is text as after `--set`, a number, a bool, a path, a list of those, or None to unset it.
    """
    typed = {name: _typed(name, value) for name, value in (params or {}).items()}
    return Pipeline(
        Invocation(os.fspath(path), os.getcwd(), typed, _paths(params_file), _paths(profile), scheduler)
    )


def plan(
    pipeline: Pipeline,
    targets: Iterable[str] = (),
    *,
    results: _Path = "results",
    force: Iterable[str] = (),
    where: str | None = None,
) -> Preview:
    """Return what `run` would do, and why. Writes nothing."""
    options = Options(os.fspath(results), _names(targets), _names(force), where=where)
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
    where: str | None = None,
    publish: _Path = "published",
) -> Report:
    """Run what is needed, by the files as they are now. PipelineError means that nothing ran."""
    options = Options(
        os.fspath(results),
        _names(targets),
        _names(force),
        cpus,
        memory_mb,
        fail_fast,
        False,
        where,
        os.fspath(publish),
    )
    return Run(pipeline.as_now().frontend(), options, Observer()).run()


def _typed(name: str, value: object) -> str | list[str] | None:
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set):
        return [_word(name, item) for item in value if item is not None]
    return None if value is None else _word(name, value)


def _word(name: str, value: object) -> str:
    if not isinstance(value, str | Number | os.PathLike):
        hint = "give text, a number, a path, or a list of those"
        raise user_error(f'param "{name}" cannot hold a {type(value).__name__}', hint=hint)
    return os.fspath(value) if isinstance(value, os.PathLike) else str(value)


def _paths(paths: _Path | Iterable[_Path] | None) -> list[str]:
    return (
        [os.fspath(paths)]
        if isinstance(paths, str | os.PathLike)
        else [os.fspath(path) for path in paths or ()]
    )


def _names(names: Iterable[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
