"""The commands that change a results folder, or say what would."""

import contextlib
import os
import sys
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import click

from workflow.cli.options import (
    json_option,
    load_pipeline,
    pipeline_options,
    print_json,
    recorded_invocation,
    results_option,
)
from workflow.model.errors import Problem, Problems, describe, plural, printable, user_error

if TYPE_CHECKING:
    from workflow.model.frontend import Frontend
    from workflow.state.layout import Layout

_STATUSES = {"succeeded": 0, "failed": 1, "partial": 3, "interrupted": 130}


def _memory(context: click.Context, parameter: click.Parameter, text: str | None) -> int | None:
    from workflow.model.units import parse_memory_mb

    try:
        return None if text is None else parse_memory_mb(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


@click.command(add_help_option=False)
@click.argument("pipeline", required=False)
@click.argument("targets", nargs=-1)
@results_option
@click.option("-j", "--cpus", type=click.IntRange(1), metavar="N", help="CPUs for this host's pool.  [all]")
@click.option("--memory", "memory_mb", callback=_memory, metavar="SIZE", help="Memory for the pool.  [all]")
@pipeline_options
@click.option(
    "--force", multiple=True, metavar="TARGET", help="Run this step or task even if it is up to date."
)
@click.option(
    "--where", metavar="TEST", help="Run only the tasks all of whose rows pass, and what they need."
)
@click.option(
    "--publish", default="published", metavar="DIR", help="Where `publish` puts files.  [published]"
)
@click.option("--unforce", is_flag=True, help="Drop what is left of an earlier --force.")
@click.option("--fail-fast", is_flag=True, help="Stop everything at the first failure.")
@click.option("-n", "--dry-run", is_flag=True, help="Say what would run and why.")
@json_option
@click.option("-h", "--help", "wants_help", is_flag=True, help="Show this and, after PIPELINE, its params.")
def run(**arguments: Any) -> int:
    """Run what is needed for the targets: steps, or tasks such as align/892. By default, all."""
    return _run(**arguments)


@click.command(params=[one for one in run.params if one.name != "dry_run"], add_help_option=False)
@click.option(
    "--settings", "shows_settings", is_flag=True, help="Show each step's settings, and where they came from."
)
def plan(**arguments: Any) -> int:
    """Say what would run and why. Writes nothing."""
    return _run(dry_run=True, **arguments)


def _run(
    pipeline: str | None,
    settings: tuple[str, ...],
    params_file: tuple[str, ...],
    profile: tuple[str, ...],
    scheduler: str | None,
    dry_run: bool,
    as_json: bool,
    wants_help: bool,
    shows_settings: bool = False,
    **chosen: Any,
) -> int:
    if wants_help:
        click.echo(click.get_current_context().get_help())
        if pipeline:
            from workflow.yaml.help import describe_params

            click.echo(f"\n{describe_params(pipeline)}")
        return 0
    if not pipeline:
        raise click.UsageError("name the pipeline's file, as in: wf run pipeline.yaml")
    from workflow.engine.options import Options

    loaded, options = load_pipeline(pipeline, settings, params_file, profile, scheduler), Options(**chosen)
    if dry_run:
        from workflow.engine.plan import Previewer
        from workflow.report.terminal.plan import describe_preview

        preview = Previewer(frontend := loaded.frontend(), options).preview()
        for name, step in preview.steps.items() if shows_settings else ():
            step.settings = dict(frontend.settings(frontend.steps[name]))
        if as_json:
            print_json(preview)
        else:
            click.echo(printable("\n".join(describe_preview(preview))))
        return 0
    from workflow.engine.run import Run
    from workflow.report.terminal.progress import PlainProgress

    progress = PlainProgress()
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
        from workflow.report.terminal.live import LiveProgress

        progress = LiveProgress()
    with contextlib.closing(progress):
        report = Run(loaded.frontend(), options, progress).run()
    progress.conclude(report)
    if as_json:
        print_json(report)
    is_refused = (
        report.state == "failed"
        and not report.failures
        and not (report.totals["submitted"] or report.published)
    )
    return 2 if is_refused else _STATUSES[report.state]


@click.command()
@results_option
def cancel(results: str) -> None:
    """Cancel the run and its jobs, whether or not its controller lives."""
    from workflow.engine import lanes
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout
    from workflow.state.status import last_invocation
    from workflow.yaml.loading.profile import read_site

    layout = Layout(results)
    last = last_invocation(layout)
    profiles = last.from_anywhere(last.typed_in(layout.results)).profiles if last else []
    site = read_site(profiles, last.scheduler if last else None, Problems())
    say(lanes.cancel(layout, site.profile, say))


@click.command()
@click.argument("pipeline", required=False)
@results_option
@pipeline_options
@click.option("-n", "--dry-run", is_flag=True, help="Only list them.")
def clean(pipeline: str | None, results: str, dry_run: bool, **typed: Any) -> int:
    """Free failed attempts, and results that the pipeline no longer makes.

    With no PIPELINE, it is the last run's, with that run's params.
    """
    from workflow.engine import clean as cleaning
    from workflow.model.units import show_memory
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout, display_path
    from workflow.state.remedies import remedy_for

    layout = Layout(results)
    with _as_last_run(layout, pipeline, typed, "its results could pass for waste") as loaded:
        found = cleaning.clean(loaded, layout, dry_run, say)
    for waste in found:
        if error := waste.obstacle:
            message = f"cannot delete {display_path(waste.path)}: {error.strerror}"
            click.echo(describe(Problem(message, hint=remedy_for(error))), err=True)
        else:
            click.echo(f"{display_path(waste.path)}: {waste.reason}")
    freed = [waste for waste in found if not waste.obstacle]
    size = show_memory(sum(waste.size for waste in freed) / 2**20)
    say(f"{'would free' if dry_run else 'freed'} {size} in {plural(len(freed), 'folder')}")
    return 0 if dry_run or len(freed) == len(found) else 1


@click.command()
@click.argument("targets", nargs=-1, required=True, metavar="[PIPELINE] TARGET...")
@results_option
@pipeline_options
@click.option("-n", "--dry-run", is_flag=True, help="Only list them.")
def accept(targets: tuple[str, ...], results: str, dry_run: bool, **typed: Any) -> int:
    """Keep results that would be made again, because you know that the change is harmless.

    With no PIPELINE, it is the last run's, with that run's params. Later changes count again.
    """
    from workflow.engine import accept as accepting
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout

    layout, pipeline = Layout(results), None
    if os.path.isfile(targets[0]) and targets[0].endswith((".yaml", ".yml", ".json")):
        pipeline, targets = targets[0], targets[1:]
    if not targets:
        raise click.UsageError("name the steps or tasks whose results are to be kept, as in: wf accept align")
    with _as_last_run(layout, pipeline, typed, "results could be accepted for other params") as loaded:
        found = accepting.accept(loaded, layout, targets, dry_run, say)
    for one in found.accepted:
        click.echo(printable(f"{one.result.task}: {'; '.join(one.result.accepted[-1].reasons)}"))
    for task, why in found.refused.items():
        say(f"{task} has no result that can be accepted: {why}")
    say(f"{'would accept' if dry_run else 'accepted'} {plural(len(found.accepted), 'result')}")
    return 1 if found.refused and not found.accepted else 0


@contextlib.contextmanager
def _as_last_run(
    layout: "Layout", pipeline: str | None, typed: dict[str, Any], harm: str
) -> Iterator["Frontend"]:
    """Load the pipeline that is named, or else the last run's, and work in the folder where that was typed.

    `harm` is what leaving out the last run's params could do, which is then refused.
    """
    from workflow.yaml.pipeline import load_again

    last = recorded_invocation(layout)
    if not pipeline and any(typed.values()):
        raise click.UsageError("these options need a PIPELINE")
    typed_in = "." if pipeline else last.typed_in(layout.results)
    if not os.path.isdir(typed_in):
        raise user_error(f"the last run was started in {typed_in}, which is gone", hint="name the PIPELINE")
    with contextlib.chdir(typed_in):
        loaded = load_pipeline(pipeline, **typed) if pipeline else load_again(last, layout.results)
        if left_out := loaded.options_left_out(last):
            message = f"the last run had {' '.join(left_out)}, without which {harm}"
            command = click.get_current_context().info_name
            hint = f"type `wf {command}` with no pipeline, or give those params again"
            raise user_error(message, hint=hint)
        yield loaded.frontend()


COMMANDS = (run, plan, cancel, clean, accept)
