"""The commands that tell of earlier runs and their cost."""

from datetime import datetime
from typing import TYPE_CHECKING

import click

from workflow.cli.options import json_option, load_last_run, parsed_by, print_json, results_option
from workflow.model.errors import printable, suggest, user_error
from workflow.model.units import show_seconds

if TYPE_CHECKING:
    from workflow.state.history import RunRecord


@click.command()
@click.argument("numbers", nargs=-1, type=int, metavar="[RUN [RUN]]")
@results_option("state")
@click.option("--file", "path", metavar="NAME", help="Print a file of the pipeline as RUN had it.")
@json_option
def history(numbers: tuple[int, ...], results: str, path: str | None, as_json: bool) -> None:
    """List the runs, show one, or compare two."""
    from workflow.report.history import command_of, differences, runs_in
    from workflow.report.terminal.progress import say
    from workflow.report.terminal.tables import as_text
    from workflow.state.history import kept_text
    from workflow.state.layout import Layout
    from workflow.state.status import last_invocation

    if len(numbers) > 2 or (path and (len(numbers) != 1 or as_json)):
        raise click.UsageError("name one run to show it or its --file, or two to compare them")
    last_invocation(layout := Layout(results))
    runs = {run.number: run for run in runs_in(layout, say)}
    if unknown := [number for number in numbers if number not in runs]:
        raise user_error(f"there is no run {unknown[0]}", hint="`wf history` lists them")
    chosen = [runs[number] for number in numbers or runs]
    changes = list(differences(layout, *chosen)) if len(numbers) == 2 else []
    if as_json:
        print_json({"runs": chosen, "differences": changes})
    elif path:
        if (text := kept_text(layout, chosen[0].files.get(path, "none"))) is None:
            hint = (
                "a profile's text is not kept" if path in chosen[0].files else suggest(path, chosen[0].files)
            )
            raise user_error(f"run {numbers[0]} has kept no {path}", hint=hint)
        click.echo(text, nl=False)
    elif len(numbers) == 2:
        click.echo(printable("\n".join(changes) or "they had the same command, params and pipeline"))
    elif numbers:
        run = chosen[0]
        lines = [f"{name}: {value}" for name, value in _summary(run).items() if value is not None]
        lines += [f"host: {run.host}", f"wf: {run.version}", f"command: {command_of(run)}"]
        lines += [
            *(f"param {name}: {value}" for name, value in run.params.items()),
            *(f"commit: {commit} of {name}" for name, commit in run.commits.items()),
            *(f"file: {name}" for name in run.files),
        ]
        click.echo(printable("\n".join(lines)))
    elif chosen:
        click.echo(as_text([_summary(run) | {"command": command_of(run)} for run in chosen]), nl=False)
    else:
        say("an earlier version of wf made these results, and kept no history; `wf tasks` has their cost")


def _summary(run: "RunRecord") -> dict[str, object]:
    totals = run.totals
    return {
        "run": run.number,
        "began": f"{datetime.fromtimestamp(run.began):%Y-%m-%d %H:%M}",
        "user": run.user,
        "state": run.state,
        "ran": totals.get("done", 0) - totals.get("failed", 0) - totals.get("cancelled", 0),
        "failed": totals.get("failed"),
        "reused": totals.get("reused"),
        "time": None if run.state in ("running", "died") else show_seconds(run.seconds),
        "cpu": show_seconds(run.cpu_seconds),
    }


def _date(text: str) -> datetime:
    try:
        return datetime.fromisoformat(text).astimezone()
    except (ValueError, OverflowError):
        raise ValueError("write a date, such as 2026-03-01, with or without a time") from None


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET...]")
@results_option("reads")
@click.option("--by", multiple=True, metavar="COLUMN", help="Sum the cost for each cell of a column.")
@click.option(
    "--column", "columns", multiple=True, metavar="COLUMN", help="Add a column of the pipeline's tables."
)
@click.option(
    "--since", callback=parsed_by(_date), metavar="DATE", help="Only attempts that began then or later."
)
@click.option("--until", callback=parsed_by(_date), metavar="DATE", help="Only those that began before then.")
@click.option("--format", "form", type=click.Choice(["text", "tsv", "json"]), default="text", help="[text]")
@json_option
def tasks(
    targets: tuple[str, ...],
    results: str,
    by: tuple[str, ...],
    columns: tuple[str, ...],
    since: datetime | None,
    until: datetime | None,
    form: str,
    as_json: bool,
) -> None:
    """List every attempt of every run, with its job, times, memory and versions."""
    from workflow.report.history import attempt_table, summed_by
    from workflow.report.terminal.tables import as_text, as_tsv
    from workflow.state.layout import Layout
    from workflow.state.status import last_invocation

    last_invocation(layout := Layout(results))
    lines = attempt_table(layout, lambda: load_last_run(layout), targets, [*columns, *by], since, until)
    lines = summed_by(lines, by) if by else lines
    if as_json or form == "json":
        print_json(lines)
    else:
        click.echo((as_tsv if form == "tsv" else as_text)(lines), nl=False)


COMMANDS = (history, tasks)
