"""Options that several commands share."""

import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import click

from workflow.model.errors import describe, user_error

if TYPE_CHECKING:
    from workflow.model.frontend import Frontend
    from workflow.model.records import Invocation
    from workflow.state.layout import Layout
    from workflow.yaml.pipeline import Pipeline

Command = TypeVar("Command", bound=Callable[..., Any])

results_option = click.option(
    "-o", "--results", default="results", metavar="DIR", help="The results folder.  [results]"
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print one JSON object on standard output."
)


def site_options(command: Command) -> Command:
    command = click.option(
        "--profile", multiple=True, metavar="FILE", help="The site's settings. Later files win."
    )(command)
    return click.option(
        "--scheduler",
        metavar="NAME",
        help="Where standard steps run: local, slurm, drmaa, pbs, lsf or a plug-in.",
    )(command)


def pipeline_options(command: Command) -> Command:
    command = site_options(command)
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


def load_pipeline(
    path: str,
    settings: tuple[str, ...],
    params_file: Sequence[str],
    profile: Sequence[str],
    scheduler: str | None,
) -> "Pipeline":
    from workflow.model.records import Invocation
    from workflow.yaml.pipeline import Pipeline

    params: dict[str, str | list[str] | None] = {}
    for setting in settings:
        name, equals, value = setting.partition("=")
        if params.setdefault(name, value) != value:
            raise click.UsageError(f"--set gives {name} two values; for a list, write --set {name}='a b'")
        if not equals:
            raise click.UsageError(f'--set takes NAME=VALUE, not "{setting}"')
    pipeline = Pipeline(Invocation(path, os.getcwd(), params, list(params_file), list(profile), scheduler))
    for warning in pipeline.warnings:
        click.echo(describe(warning), err=True)
    return pipeline


def load_last_run(layout: "Layout") -> "Frontend":
    """Load the pipeline that last ran into a results folder, with the params that it had then."""
    from workflow.yaml.pipeline import load_again

    return load_again(recorded_invocation(layout), layout.results).frontend()


def recorded_invocation(layout: "Layout") -> "Invocation":
    from workflow.state.status import last_invocation

    if not (last := last_invocation(layout)):
        raise user_error("these results were not made from a pipeline file")
    return last


def print_json(value: object) -> None:
    import msgspec

    click.echo(msgspec.json.format(msgspec.json.encode(value)))
