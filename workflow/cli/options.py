"""Options that several commands share."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from workflow.model.errors import describe, user_error
from workflow.model.names import git_address

if TYPE_CHECKING:
    from workflow.model.frontend import Frontend
    from workflow.model.records import Invocation
    from workflow.pipeline import Archived, Pipeline
    from workflow.s3.opening import Use
    from workflow.state.layout import Layout

Command = TypeVar("Command", bound=Callable[..., Any])


def results_option(use: "Use") -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Return the decorator for `-o`. The command gets a folder: for S3, a mirror that is open for this `use`."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(command)
        def with_results(results: str, **given: Any) -> Any:
            with opened_results(results, "reads" if given.get("dry_run") else use) as folder:
                return command(results=folder, **given)

        return plain_results_option(with_results)

    return decorate


def opened_results(results: str, use: "Use") -> contextlib.AbstractContextManager[str]:
    if ":/" not in results:
        return contextlib.nullcontext(results)
    from workflow.report.terminal.progress import say
    from workflow.s3.opening import opened

    return opened(results, use, say)


plain_results_option = click.option(
    "-o",
    "--results",
    default="results",
    metavar="DIR",
    help="The results folder, or s3://BUCKET/PREFIX.  [results]",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)


where_option = click.option("--where", metavar="TEST", help="Only the tasks all of whose rows pass.")
dry_run_option = click.option("-n", "--dry-run", is_flag=True, help="Only list them.")


def site_options(command: Command) -> Command:
    command = click.option(
        "--profile",
        multiple=True,
        metavar="FILE",
        help="The site's settings. Later files win.  [$WF_PROFILE]",
    )(command)
    return click.option(
        "--scheduler",
        metavar="NAME",
        help="Where standard steps run: local, slurm, drmaa, pbs, lsf, kubernetes or a plug-in.",
    )(command)


def pipeline_options(command: Command) -> Command:
    command = click.option(
        "--software",
        type=click.Choice(["declared", "host"]),
        help="host: the tools on PATH, with no conda or container.",
    )(site_options(command))
    command = click.option(
        "--params",
        "params_file",
        multiple=True,
        metavar="FILE",
        help="A YAML file of params. Later files win.",
    )(command)
    set_option = click.option(
        "--set",
        "settings",
        multiple=True,
        metavar="NAME=VALUE",
        help="Set a param, or STEP.NAME under a step's `with`.",
    )
    return set_option(command)


def parsed_by(
    parse: Callable[[str], object],
) -> Callable[[click.Context, click.Parameter, str | None], object]:
    """Return an option's callback, given a function that raises ValueError with the remedy."""

    def callback(context: click.Context, parameter: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return callback


def parse_settings(settings: Sequence[str]) -> dict[str, str | list[str] | None]:
    params: dict[str, str | list[str] | None] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if params.setdefault(name, value) != value:
            raise click.UsageError(f"--set gives {name} two values; for a list, write --set {name}='a b'")
        if not equals:
            raise click.UsageError(f'--set takes NAME=VALUE, not "{setting}"')
    return params


def typed_invocation(
    path: str,
    settings: Sequence[str],
    params_file: Sequence[str],
    profile: Sequence[str],
    scheduler: str | None,
    software: str | None,
) -> "Invocation":
    from workflow.model.records import Invocation
    from workflow.yaml.loading.profile import or_default

    return Invocation(
        path,
        os.getcwd(),
        parse_settings(settings),
        list(params_file),
        or_default(profile),
        scheduler,
        software=software,
    )


def load_pipeline(
    typed: "Invocation", results: str = "results", archived: "Archived | None" = None, updates: bool = False
) -> "Pipeline":
    """Load a pipeline, and print its warnings. By default, the inputs of the frozen `results` count as being there."""
    from workflow.pipeline import Pipeline
    from workflow.state.frozen import archived_in
    from workflow.state.layout import Layout

    pipeline = Pipeline(typed, archived or archived_in(Layout(results)), updates)
    for warning in pipeline.warnings:
        click.echo(describe(warning), err=True)
    return pipeline


def load_last_run(layout: "Layout") -> "Frontend":
    """Load the pipeline that last ran into a results folder, with the params that it had then."""
    from workflow.pipeline import load_again
    from workflow.state.frozen import archived_in

    return load_again(recorded_invocation(layout), layout.results, archived_in(layout)).frontend()


def split_pipeline(words: Sequence[str]) -> tuple[str | None, tuple[str, ...]]:
    """Return the pipeline, if the first word is one, and the targets."""
    is_file = words and (
        words[0].endswith((".yaml", ".yml", ".json", ".wdl"))
        or git_address(words[0])
        or os.path.isfile(words[0])
    )
    return (words[0], tuple(words[1:])) if is_file else (None, tuple(words))


@contextlib.contextmanager
def as_last_run(
    layout: "Layout",
    pipeline: str | None,
    typed: dict[str, Any],
    harm: str,
    archived: "Archived | None" = None,
) -> Iterator["Frontend"]:
    """Load the pipeline that is named, or else the last run's, and work in the folder where that was typed.

    `harm` is what leaving out the last run's params could do, which is then refused.
    """
    from workflow.pipeline import load_again
    from workflow.state.frozen import archived_in

    last, archived = recorded_invocation(layout), archived or archived_in(layout)
    if not pipeline and any(typed.values()):
        raise click.UsageError("these options need a PIPELINE")
    typed_in = "." if pipeline else last.typed_in(layout.results)
    if not os.path.isdir(typed_in):
        raise user_error(f"the last run was started in {typed_in}, which is gone", hint="name the PIPELINE")
    with contextlib.chdir(typed_in):
        if pipeline:
            loaded = load_pipeline(typed_invocation(pipeline, **typed), archived=archived)
        else:
            loaded = load_again(last, layout.results, archived)
        if left_out := loaded.options_left_out(last):
            message = f"the last run had {' '.join(left_out)}, without which {harm}"
            command = click.get_current_context().info_name
            hint = f"type `wf {command}` with no pipeline, or give those params again"
            raise user_error(message, hint=hint)
        yield loaded.frontend()


def recorded_invocation(layout: "Layout") -> "Invocation":
    from workflow.state.status import last_invocation

    if not (last := last_invocation(layout)):
        raise user_error("these results were not made from a pipeline file")
    return last


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))
