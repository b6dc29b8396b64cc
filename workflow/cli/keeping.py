"""The commands that look after finished results: keeping them, checking them, and freeing the rest."""

import os
from typing import TYPE_CHECKING, Any

import click

from workflow.cli.options import (
    as_last_run,
    dry_run_option,
    json_option,
    load_last_run,
    parsed_by,
    pipeline_options,
    print_json,
    recorded_invocation,
    results_option,
    split_pipeline,
    where_option,
)
from workflow.model.errors import PipelineError, Problem, abbreviate, describe, plural, printable, user_error
from workflow.model.names import locate
from workflow.model.units import parse_seconds, show_memory

if TYPE_CHECKING:
    from workflow.pipeline import Archived
    from workflow.state.layout import Layout

_KINDS = ("failed", "outdated", "dropped", "checkpoints", "software", "downloads")
_targets = click.argument("targets", nargs=-1, metavar="[PIPELINE] [TARGET...]")


@click.command()
@_targets
@results_option("writes")
@pipeline_options
@where_option
@click.option(
    "--only", "kinds", multiple=True, type=click.Choice(_KINDS), help="Free this kind.  [the first four]"
)
@click.option("--all", "frees_all", is_flag=True, help="Also free unused software and downloads.")
@click.option(
    "--older-than",
    callback=parsed_by(parse_seconds),
    metavar="TIME",
    help="Spare what is newer, such as 30d.",
)
@dry_run_option
def clean(
    targets: tuple[str, ...],
    results: str,
    where: str | None,
    kinds: tuple[str, ...],
    frees_all: bool,
    older_than: int | None,
    dry_run: bool,
    **typed: Any,
) -> int:
    """Free failed attempts, and results that the pipeline no longer makes.

    With no PIPELINE, it is the last run's, with that run's params.
    """
    from workflow.engine import clean as cleaning
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout, display_path
    from workflow.state.remedies import remedy_for

    if kinds and frees_all:
        raise click.UsageError("give --only or --all, not both")
    layout, (pipeline, targets) = Layout(results), split_pipeline(targets)
    choice = cleaning.Choice(kinds or (_KINDS if frees_all else _KINDS[:4]), targets, where, older_than or 0)
    with as_last_run(layout, pipeline, typed, "its results could pass for waste") as loaded:
        found = cleaning.clean(loaded, layout, choice, dry_run, say)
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
@results_option("writes")
@pipeline_options
@dry_run_option
def accept(targets: tuple[str, ...], results: str, dry_run: bool, **typed: Any) -> int:
    """Keep results that would be made again, because you know that the change is harmless.

    With no PIPELINE, it is the last run's, with that run's params. Later changes count again.
    """
    from workflow.engine import accept as accepting
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout

    layout, (pipeline, targets) = Layout(results), split_pipeline(targets)
    if not targets:
        raise click.UsageError("name the steps or tasks whose results are to be kept, as in: wf accept align")
    with as_last_run(layout, pipeline, typed, "results could be accepted for other params") as loaded:
        found = accepting.accept(loaded, layout, targets, dry_run, say)
    for one in found.accepted:
        click.echo(printable(f"{one.result.task}: {'; '.join(one.result.accepted[-1].reasons)}"))
    for task, why in found.refused.items():
        say(f"{task} has no result that can be accepted: {why}")
    say(f"{'would accept' if dry_run else 'accepted'} {plural(len(found.accepted), 'result')}")
    return 1 if found.refused and not found.accepted else 0


@click.command()
@_targets
@results_option("writes")
@pipeline_options
@where_option
@dry_run_option
@json_option
def freeze(
    targets: tuple[str, ...], results: str, where: str | None, dry_run: bool, as_json: bool, **typed: Any
) -> int:
    """Make results final, and list the inputs that may then be archived.

    A frozen result still feeds later steps, and is never made again or cleaned.
    """
    from workflow.engine import freezing
    from workflow.engine.options import Options
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout, display_path

    layout, (pipeline, targets) = Layout(results), split_pipeline(targets)
    if not targets and where is None:
        raise click.UsageError("name steps or tasks, or give --where, as in: wf freeze align/liver")
    with as_last_run(
        layout, pipeline, typed, "other tasks could be chosen", _all_that_was_read(layout)
    ) as loaded:
        found = freezing.freeze(
            loaded, layout, Options(targets=targets, where=where).targets_in(loaded), dry_run, say
        )
    if found.refused:
        listed = abbreviate([f"{task}: {why}" for task, why in found.refused.items()], 10, "\n    ")
        raise user_error(
            f"nothing is frozen, because of these:\n    {listed}",
            hint="run them first, or name fewer targets",
        )
    for task, why in list(found.outdated.items())[:10]:
        say(f"warning: {task} is frozen as it is, although {'; '.join(why)}")
    listed = abbreviate(found.frozen) or "none is new"
    say(f"{'would freeze' if dry_run else 'froze'} {plural(len(found.frozen), 'result')}: {listed}")
    if found.still_needed:
        needed = [f"{display_path(path)} (by {task})" for path, task in found.still_needed.items()]
        say(f"still needed: {abbreviate(needed)}")
    if as_json:
        print_json(found)
    elif found.archivable:
        say("these inputs may be archived:")
        click.echo(os.fsencode("\n".join(map(display_path, found.archivable))))
    return 0


@click.command()
@_targets
@results_option("writes")
@pipeline_options
@where_option
@click.option("--allow-missing", is_flag=True, help="Even if their inputs are still archived.")
@dry_run_option
def unfreeze(
    targets: tuple[str, ...],
    results: str,
    where: str | None,
    allow_missing: bool,
    dry_run: bool,
    **typed: Any,
) -> None:
    """Undo `wf freeze`, so that results are judged like any other."""
    from workflow.engine import freezing
    from workflow.engine.options import Options
    from workflow.model.targets import Targets
    from workflow.report.terminal.progress import say
    from workflow.state.layout import Layout

    layout, (pipeline, targets) = Layout(results), split_pipeline(targets)
    if not targets and where is None:
        raise click.UsageError("name steps or tasks, or give --where, as in: wf unfreeze align/liver")
    loaded = None
    try:
        with as_last_run(
            layout, pipeline, typed, "other tasks could be chosen", _all_that_was_read(layout)
        ) as loaded:
            tasks = freezing.unfreeze(
                loaded,
                layout,
                Options(targets=targets, where=where).targets_in(loaded),
                dry_run,
                allow_missing,
                say,
            )
    except PipelineError:
        if loaded or pipeline or where is not None:
            raise
        tasks = freezing.unfreeze(None, layout, Targets(targets), dry_run, allow_missing, say)
    click.echo(printable("\n".join(tasks)))
    say(f"{'would unfreeze' if dry_run else 'unfroze'} {plural(len(tasks), 'result')}")


def _all_that_was_read(layout: "Layout") -> "Archived":
    """Return inputs to count as being there, so that results whose inputs have gone already still have their tasks."""
    from workflow.state.found import read_found
    from workflow.state.frozen import frozen_inputs
    from workflow.state.journal import Journal

    journal = Journal(layout)

    def archived(project: str) -> set[str]:
        read = {*journal.hashed, *(read_found(layout, project) or ())}
        return {path for path in read if not os.path.exists(path)}.union(
            frozen_inputs(journal.frozen, project)
        )

    return archived


@click.command()
@results_option("reads")
@click.option("--by", "column", metavar="COLUMN", help="Group results by a column.  [the step]")
@json_option
def du(results: str, column: str | None, as_json: bool) -> None:
    """Show what takes the space in the results folder."""
    from workflow.model.manifest import key_in
    from workflow.model.records import Result
    from workflow.report.disk import parts_of
    from workflow.report.history import Cells
    from workflow.report.terminal.tables import as_text
    from workflow.state.journal import Journal
    from workflow.state.layout import Layout

    recorded_invocation(layout := Layout(results))
    cells = Cells(layout, journal := Journal(layout), lambda: load_last_run(layout))

    def group_of(result: Result) -> str:
        is_by_step = not column or column == "step"
        return (
            result.task.partition("/")[0]
            if is_by_step
            else cells.of(result.task, key_in(result), column or "")
        )

    parts = parts_of(layout, journal, group_of)
    size, files = sum(part.bytes for part in parts), sum(part.files for part in parts)
    if as_json:
        print_json({"bytes": size, "files": files, "parts": parts})
        return
    rows = [*((part.kind, part.group, part.bytes, part.files) for part in parts), ("total", "", size, files)]
    heading = f"{column} " if column in ("kind", "size", "files") else column or "step"
    lines = [
        {"kind": kind, heading: group, "size": show_memory(size / 2**20), "files": files}
        for kind, group, size, files in rows
    ]
    click.echo(as_text(lines), nl=False)


@click.command()
@click.argument("targets", nargs=-1, metavar="[TARGET...]")
@results_option("reads")
@click.option("--publish", metavar="DIR", help="The published folder.  [the last run's]")
@json_option
def verify(targets: tuple[str, ...], results: str, publish: str | None, as_json: bool) -> int:
    """Read results and published files again, and check them against their digests."""
    from workflow.model.targets import Targets
    from workflow.report.terminal.progress import say
    from workflow.s3.opening import open_tree
    from workflow.state import verification
    from workflow.state.history import last_run
    from workflow.state.journal import Journal
    from workflow.state.layout import Layout, display_path

    typed_in = recorded_invocation(layout := Layout(results)).typed_in(layout.results)
    journal, wanted, last = Journal(layout), Targets(targets), last_run(layout)
    for target in targets:
        if not any(map(Targets([target]).covers_name, journal.results)):
            raise user_error(f'"{target}" has no result', hint="`wf du` lists the steps that have some")
    try:
        temp = {name: step.temp_outputs for name, step in load_last_run(layout).steps.items()}
    except (PipelineError, OSError):
        temp = {}
        say("warning: the pipeline no longer loads, so temp outputs that were deleted count as missing")
    chosen = [result for task, result in journal.results.items() if not wanted or wanted.covers_name(task)]
    tree = open_tree(publish or locate(last.request.publish if last else "published", typed_in), layout, "")
    if publish and not tree.sources:
        raise user_error(f"nothing was published to {publish} from {display_path(layout.results)}")
    found = verification.verify(layout, chosen, lambda task: temp.get(task.partition("/")[0], ()))
    verification.verify_published(tree, wanted, found)
    if as_json:
        print_json(found)
    for fault in () if as_json else found.faults:
        click.echo(printable(f"{fault.path}: {fault.problem}"))
    size = show_memory(found.bytes / 2**20)
    read = f"read {plural(found.files, 'file')} of results ({size}) and {found.published:,} published"
    if not found.faults:
        say(f"{read}: all are as they were made")
        return 0
    tasks = abbreviate([*dict.fromkeys(fault.task for fault in found.faults if fault.task)], 3)
    remedy = f"restore them from a backup, or unfreeze if need be and --force {tasks}"
    remedy += "; a run replaces a published file that you delete"
    say(f"{read}: {plural(len(found.faults), 'fault')}\n      = {remedy}")
    return 1


COMMANDS = (accept, freeze, unfreeze, verify, du, clean)
