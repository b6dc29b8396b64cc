"""The public functions, which `workflow` exports."""

import atexit
import copy
import os
import warnings
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import ExitStack
from dataclasses import replace
from numbers import Number

from workflow.engine.options import Observer, Options
from workflow.engine.plan import Preview, Previewer
from workflow.engine.run import Run
from workflow.model.errors import PipelineError, user_error
from workflow.model.frontend import Frontend
from workflow.model.records import Invocation
from workflow.pipeline import Pipeline, load_again
from workflow.report.hook import run_hook
from workflow.report.results import Results
from workflow.s3.opening import opened
from workflow.state.frozen import archived_in
from workflow.state.layout import Layout
from workflow.state.status import Report, last_invocation, read_status, report_of_error
from workflow.yaml.loading.profile import or_default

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

_Path = str | os.PathLike[str]


def load(
    path: _Path,
    params: Mapping[str, object] | None = None,
    *,
    params_file: _Path | Iterable[_Path] | None = None,
    profile: _Path | Iterable[_Path] | None = None,
    scheduler: str | None = None,
    software: str | None = None,
    results: _Path = "results",
) -> Pipeline:
    """Read a pipeline and its sheets. Raises PipelineError.

    A value in `params` is text as after `--set`, a number, a bool, a path, a list of those, or None to unset it.
    Inputs that the frozen results in `results` were made from may be absent.
    """
    typed = {name: _typed(name, value) for name, value in (params or {}).items()}
    return Pipeline(
        Invocation(
            os.fspath(path),
            os.getcwd(),
            typed,
            _paths(params_file),
            or_default(_paths(profile)),
            scheduler,
            software=software,
        ),
        archived_in(Layout(results)),
    )


def plan(
    pipeline: Pipeline,
    targets: Iterable[str] = (),
    *,
    results: _Path = "results",
    force: Iterable[str] = (),
    where: str | None = None,
    allow_missing: bool = False,
) -> Preview:
    """Return what `run` would do, and why. Writes nothing."""
    with opened(results, "reads", _quiet) as folder:
        options = Options(folder, _names(targets), _names(force), where=where, allow_missing=allow_missing)
        return Previewer(pipeline.as_now(archived_in(Layout(folder))).frontend(), options).preview()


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
    allow_missing: bool = False,
    progress: Callable[[Report], object] | None = None,
) -> Report:
    """Run what is needed, by the files as they are now. PipelineError means that nothing ran.

    `progress` is given the report so far, about twice a second and at the end.
    """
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
        allow_missing,
    )
    try:
        with opened(results, "starts", _quiet) as folder:
            pipeline = pipeline.as_now(archived_in(Layout(folder)))
            report = Run(pipeline.frontend(), replace(options, results=folder), _Progress(progress)).run()
    except PipelineError as error:
        _tell(pipeline, report_of_error(error), options)
        raise
    _tell(pipeline, report, options)
    return report


def status(results: _Path = "results") -> Report:
    """Return the report of the run that is using a results folder, or else of the last one."""
    with opened(results, "state", _quiet) as folder:
        return read_status(Layout(folder), _quiet)


def results(folder: _Path = "results") -> Results:
    """Return the results in a folder, as they are now."""
    # The paths that it gives out must last, and so must a mirror.
    atexit.register((kept := ExitStack()).close)
    layout = Layout(kept.enter_context(opened(folder, "reads", _quiet)))

    def load_last() -> Frontend:
        if not (last := last_invocation(layout)):
            raise user_error("these results were not made from a pipeline file")
        return load_again(last, layout.results, archived_in(layout)).frontend()

    return Results(layout, load_last)


class _Progress(Observer):
    """Hands copies of the report to a user's function. One that raises is not called again, and the run goes on."""

    def __init__(self, function: Callable[[Report], object] | None) -> None:
        self._function = function

    def progress(self, report: Report) -> None:
        try:
            if self._function:
                self._function(copy.deepcopy(report))
        except Exception as error:
            self._function = None
            warnings.warn(f"`progress` raised {error!r}, and is not called again", stacklevel=1)


def _quiet(notice: str) -> None:
    """The API prints nothing."""


def _tell(pipeline: Pipeline, report: Report, options: Options) -> None:
    if pipeline.site.on_end:
        run_hook(pipeline.site.on_end, report, options.results, warnings.warn)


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
