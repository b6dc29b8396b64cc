"""The commands that look at a run, its results or a cluster."""

import contextlib
import os
import sys
import time
from importlib.util import find_spec
from typing import Any

import click

from workflow.cli.options import (
    json_option,
    load_last_run,
    load_pipeline,
    pipeline_options,
    print_json,
    results_option,
    typed_invocation,
)
from workflow.model.errors import Problems, printable, user_error


@click.command()
@results_option("state")
@click.option("--watch", is_flag=True, help="Keep showing it until the run ends.")
@json_option
def status(results: str, watch: bool, as_json: bool) -> None:
    """Show the counts and live values of the current or last run."""
    from workflow.report.terminal.progress import PlainProgress, describe_run, say
    from workflow.state.layout import Layout
    from workflow.state.status import read_status

    layout, progress = Layout(results), PlainProgress(counts_seconds=0)
    if watch and sys.stderr.isatty():
        from workflow.report.terminal.live import LiveProgress

        progress = LiveProgress()
    with contextlib.closing(progress):
        while (report := read_status(layout, say)).state == "running" and watch:
            progress.progress(report)
            time.sleep(0.5)
    if as_json:
        print_json(report)
    else:
        click.echo(printable(describe_run(report, report.errors)))


@click.command()
@click.argument("task", metavar="TASK|PATH")
@results_option("state")
@click.option("-f", "--follow", is_flag=True, help="Keep printing its output until it ends.")
def logs(task: str, results: str, follow: bool) -> None:
    """Show why a task ran, its script and its output.

    Given a result's PATH, say which task made it, and from what.
    """
    from workflow.report.terminal.logs import show_logs
    from workflow.state.layout import Layout

    show_logs(Layout(results), task, follow, sys.stdout.buffer, load_last_run)


@click.command()
@click.argument("pipeline", required=False)
@results_option("starts")
@pipeline_options
@click.option(
    "--wait", default=120, type=click.IntRange(1), metavar="SECONDS", help="How long jobs may take.  [120]"
)
def doctor(pipeline: str | None, results: str, wait: int, **typed: Any) -> int:
    """Try the cluster with one small job, and explain what is wrong.

    With PIPELINE, also try each kind of request that its steps will make.
    """
    from workflow.cli.site import findings_on, trials_for
    from workflow.model.site import Site
    from workflow.state.layout import Layout
    from workflow.yaml.loading.profile import or_default, read_site

    if not pipeline and (typed["settings"] or typed["params_file"]):
        raise click.UsageError("--set and --params need a PIPELINE")
    problems, layout = Problems(), Layout(results)
    frontend = load_pipeline(typed_invocation(pipeline, **typed), results).frontend() if pipeline else None
    site: Site = (
        frontend.site if frontend else read_site(or_default(typed["profile"]), typed["scheduler"], problems)
    )
    problems.raise_errors()
    trials, unknown = trials_for(frontend) if frontend and site.profile.has_cluster else ([], [])
    is_well = True
    for finding in findings_on(site.profile, layout, trials, wait):
        is_well &= finding.ok
        hint = f"\n      = {finding.hint}" if finding.hint else ""
        click.echo(f"{'ok' if finding.ok else 'FAIL':<5} {finding.text}{hint}")
    if unknown:
        click.echo(
            f"{'':<5} not tried, as they ask for what is known only during a run: {', '.join(unknown)}"
        )
    with contextlib.suppress(OSError):
        os.rmdir(layout.own)
        os.rmdir(layout.results)
    return 0 if is_well else 1


@click.command()
@results_option("reads")
@click.option("--html", metavar="FILE", help="Write one page.  [report.html, unless --crate is given]")
@click.option("--crate", metavar="DIR", help="Copy the results into a Workflow Run RO-Crate.")
def report(results: str, html: str | None, crate: str | None) -> None:
    """Write up the results: what ran, on what, and at what cost."""
    from workflow.report.provenance import Provenance
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout
    from workflow.state.status import read_status

    if crate and not find_spec("rocrate"):
        raise user_error("--crate needs the rocrate package", hint="in wf's folder: pip install '.[crate]'")
    layout = Layout(results)
    status = read_status(layout, say)
    if html or not crate:
        from workflow.report.html.page import check_destination, write_report

        check_destination(html := html or "report.html")
        write_report(Provenance(layout, lambda: load_last_run(layout)), status, html, say)
        say(f"wrote {html}")
    if crate:
        from workflow.report.crate import write_crate

        write_crate(Provenance(layout, lambda: load_last_run(layout)), status, os.path.abspath(crate), say)
        say(f"wrote {crate}")


@click.command()
@click.argument("task")
@results_option("reads")
@click.option("--run", "mode", flag_value="run", help="Run the task there, and open no shell.")
@click.option("--pdb", "mode", flag_value="pdb", help="Run a Python step, and stop where it raises.")
@click.option("--keep", is_flag=True, help="Do not delete the scratch folder.")
def debug(task: str, results: str, mode: str | None, keep: bool) -> int:
    """Open a shell in a scratch copy of a task, with its software, its variables and today's code."""
    import tempfile

    from steps.folders import remove_tree
    from workflow.engine import debugging
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout

    frontend = load_last_run(layout := Layout(results))
    folder = os.path.realpath(tempfile.mkdtemp(prefix="wf-debug-"))
    try:
        attempt = debugging.prepare(frontend, layout, task, folder, mode or "shell", say)
        say(f"{attempt.task} is set up in {folder}/work, which is {'kept' if keep else 'deleted afterwards'}")
        if not mode:
            say(f"`bash ../{debugging.TASK_SCRIPT}` runs it, and `exit` leaves")
        return debugging.enter(attempt, frontend, say)
    finally:
        if not keep:
            remove_tree(folder)


COMMANDS = (status, logs, debug, report, doctor)
