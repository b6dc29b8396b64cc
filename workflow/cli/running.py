"""The commands that start and stop a run, or say what it would do."""

import contextlib
import gc
import os
import sys
from typing import TYPE_CHECKING, Any

import click

from workflow.cli.options import (
    json_option,
    load_pipeline,
    opened_results,
    parse_settings,
    parsed_by,
    pipeline_options,
    plain_results_option,
    print_json,
    results_option,
    typed_invocation,
)
from workflow.model.errors import PipelineError, Problems, printable, user_error
from workflow.model.units import parse_memory_mb

if TYPE_CHECKING:
    from workflow.engine.options import Options
    from workflow.model.records import Invocation
    from workflow.state.status import Report


@click.command(add_help_option=False)
@click.argument("pipeline", required=False)
@click.argument("targets", nargs=-1)
@plain_results_option
@click.option("-j", "--cpus", type=click.IntRange(1), metavar="N", help="CPUs for this host's pool.  [all]")
@click.option(
    "--memory",
    "memory_mb",
    callback=parsed_by(parse_memory_mb),
    metavar="SIZE",
    help="Memory for the pool.  [all]",
)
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
@click.option("--allow-missing", is_flag=True, help="Go on without files that a table's pattern has lost.")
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
    software: str | None,
    dry_run: bool,
    as_json: bool,
    wants_help: bool,
    shows_settings: bool = False,
    **chosen: Any,
) -> int:
    if wants_help:
        click.echo(click.get_current_context().get_help())
        if pipeline:
            from workflow.pipeline import describe_params

            click.echo(f"\n{describe_params(pipeline)}")
        return 0
    if not pipeline:
        raise click.UsageError("name the pipeline's file, as in: wf run pipeline.yaml")
    # All that is loaded lives to the end, and the collector would only keep walking it.
    gc.disable()
    from workflow.engine.options import Options

    typed = typed_invocation(pipeline, settings, params_file, profile, scheduler, software)
    with opened_results(chosen.pop("results"), "reads" if dry_run else "starts") as results:
        options = Options(results, **chosen, command=("wf", *sys.argv[1:]))
        return _plan(typed, options, as_json, shows_settings) if dry_run else _start(typed, options, as_json)


_NOT_FOR_RESUME = (
    "pipeline",
    "targets",
    "force",
    "where",
    "publish",
    "unforce",
    "fail_fast",
    "allow_missing",
    "wants_help",
)


@click.command(params=[one for one in run.params if one.name not in _NOT_FOR_RESUME])
def resume(results: str, **given: Any) -> int:
    """Repeat the last run, whoever started it, with its params, profile and targets.

    --set and --params add to that run's. The other options replace its own.
    """
    with opened_results(results, "reads" if given["dry_run"] else "writes") as folder:
        return _resume(folder, **given)


def _resume(
    results: str,
    settings: tuple[str, ...],
    params_file: tuple[str, ...],
    profile: tuple[str, ...],
    scheduler: str | None,
    software: str | None,
    cpus: int | None,
    memory_mb: int | None,
    dry_run: bool,
    as_json: bool,
) -> int:
    from msgspec.structs import replace

    from workflow.engine.options import Options
    from workflow.report.history import command_of
    from workflow.report.terminal.progress import say
    from workflow.state.history import last_run
    from workflow.state.layout import Layout, display_path
    from workflow.yaml.syntax.shapes import Anything, MapOf, read_layers

    layout, params = Layout(results), parse_settings(settings)
    if not (last := last_run(layout)) or not last.invocation:
        hint = "type its `wf run` once more, or name its results folder with -o"
        raise user_error(f"the history of {display_path(layout.results)} has no run to repeat", hint=hint)
    earlier, asked, folder = last.invocation, last.request, last.invocation.typed_in(layout.results)
    if hidden := [name for name in earlier.hidden if name not in params]:
        message = f'param "{hidden[0]}" had a password or a signature, which is not stored'
        raise user_error(message, hint=f"give it again: wf resume --set {hidden[0]}=...")
    if not os.path.isdir(folder):
        raise user_error(f"the last run was started in {folder}, which is gone", hint="use `wf run`")
    in_files = read_layers(params_file, MapOf(Anything()), "--params", Problems()).entries
    typed = replace(
        earlier,
        folder=folder,
        params={name: value for name, value in earlier.params.items() if name not in in_files} | params,
        params_file=[*earlier.params_files, *map(os.path.abspath, params_file)],
        profile=[*map(os.path.abspath, profile)] or earlier.profiles,
        software=software or earlier.software,
        scheduler=scheduler or (None if profile else earlier.scheduler),
    )
    options = Options(
        layout.results,
        tuple(asked.targets),
        cpus=cpus or asked.cpus,
        memory_mb=memory_mb or asked.memory_mb,
        fail_fast=asked.fail_fast,
        where=asked.where,
        publish=asked.publish,
        command=("wf", *sys.argv[1:]),
    )
    say(f"repeating run {last.number}, by {last.user}: {command_of(last)}")
    with contextlib.chdir(folder):
        for path in typed.profiles:
            if not os.access(path, os.R_OK):
                raise user_error(
                    f"that run's profile, {path}, is gone or closed to you",
                    hint="give one of your own with --profile",
                )
        return (
            _plan(typed, options, as_json, False) if dry_run else _start(typed, options, as_json, last.params)
        )


def _plan(typed: "Invocation", options: "Options", as_json: bool, shows_settings: bool) -> int:
    from workflow.engine.plan import Previewer
    from workflow.report.terminal.plan import describe_preview

    frontend = load_pipeline(typed, options.results).frontend()
    preview = Previewer(frontend, options).preview()
    for name, step in preview.steps.items() if shows_settings else ():
        step.settings = dict(frontend.settings(frontend.steps[name]))
    if as_json:
        print_json(preview)
    else:
        click.echo(printable("\n".join(describe_preview(preview))))
    return 0


def _start(
    typed: "Invocation", options: "Options", as_json: bool, earlier: dict[str, str] | None = None
) -> int:
    """Run a pipeline, and tell of the params that differ from those of an `earlier` run that it repeats."""
    from workflow.engine.run import Run
    from workflow.model.addresses import without_secrets
    from workflow.report.terminal.progress import PlainProgress
    from workflow.state.status import report_of_error
    from workflow.yaml.loading.profile import read_site

    try:
        loaded, progress = load_pipeline(typed, options.results), PlainProgress()
        if sys.stderr.isatty() and os.environ.get("TERM") != "dumb":
            from workflow.report.terminal.live import LiveProgress

            progress = LiveProgress()
        with contextlib.closing(progress):
            frontend = loaded.frontend()
            for param in frontend.params if earlier else ():
                if earlier and (before := earlier.get(param.name, "unset")) != (
                    now := without_secrets(param.value)
                ):
                    progress.notice(
                        f"param {param.name} was {before:.100} in that run, and is {now:.100} now"
                    )
            run = Run(frontend, options, progress)
            gc.freeze()
            gc.enable()
            report = run.run()
    except BaseException as error:
        with contextlib.suppress(PipelineError, OSError):
            _tell(read_site(typed.profiles, None, Problems()).on_end, report_of_error(error), options)
        raise
    progress.conclude(report)
    if as_json:
        print_json(report)
    _tell(loaded.site.on_end, report, options)
    return report.exit_status


def _tell(on_end: str | None, report: "Report", options: "Options") -> None:
    if on_end:
        from workflow.report.hook import run_hook
        from workflow.report.terminal.progress import say
        from workflow.state.layout import Layout

        # The command may use the results.
        (storage := Layout(options.results).storage).close()
        run_hook(on_end, report, storage.url or options.results, say)


@click.command()
@results_option("cancels")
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


COMMANDS = (run, plan, resume, cancel)
