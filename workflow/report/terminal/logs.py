"""`wf logs`: a task's latest attempt or, for a file, which task made it, from what, and whether it has changed."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import PurePath
from typing import BinaryIO

from steps.attempt import LOG, SCRIPT
from steps.files import read_state
from workflow.model.addresses import without_secrets
from workflow.model.errors import abbreviate, printable, suggest, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import is_url, is_within, spellings
from workflow.model.records import Begun, Failed, Result
from workflow.model.task import File
from workflow.model.units import show_memory, show_seconds
from workflow.report.provenance import Provenance, anchors_of_last_run, files_in, given
from workflow.report.terminal.progress import say
from workflow.report.usage import describe_use
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.lock import live_holder

_MOST_FILES = 200
# A line of the journal about one attempt.
_Line = Begun | Failed | Result


def show_logs(
    layout: Layout, target: str, follow: bool, out: BinaryIO, load: Callable[[Layout], Frontend]
) -> None:
    """Write a task's heading, script and log. For a file, `load` gives the pipeline of its results folder."""
    layout, line, about = _find(layout, target, load)
    if follow and layout.storage.url:
        raise user_error(
            "a log in S3 cannot be followed", hint="leave -f out: a pod sends its log every 15 s"
        )
    layout.storage.fetch_logs(line.attempt)
    folder = layout.attempt(line.attempt)
    heading = (*about, *_heading(line), *_use(layout, line))
    out.write(printable("".join(f"# {without_secrets(text)}\n" for text in heading)).encode())
    done = dict.fromkeys((SCRIPT, LOG), -1)
    pause, is_last = 0.1, not follow or not isinstance(line, Begun)
    while True:
        for name, offset in done.items():
            with suppress(FileNotFoundError), open(f"{folder}/{name}", "rb") as file:
                if offset < 0:
                    out.write(f"\n# {display_path(folder)}/{name}\n".encode())
                file.seek(max(0, offset))
                if name == SCRIPT:
                    out.writelines(os.fsencode(without_secrets(os.fsdecode(text))) for text in file)
                else:
                    shutil.copyfileobj(file, out)
                done[name] = file.tell()
        out.flush()
        if is_last:
            return
        time.sleep(pause)
        pause = min(2.0, pause * 1.2)
        is_last = Journal(layout).begun.get(line.task) != line or not live_holder(layout, say)


def _find(layout: Layout, target: str, load: Callable[[Layout], Frontend]) -> tuple[Layout, _Line, list[str]]:
    """Return the target's results folder, its latest journal line and, for a file, lines about its origin."""
    journal = Journal(layout)
    stale = {task: results[-1] for task, results in journal.stale.items()}
    latest: dict[str, _Line] = {**stale, **journal.results, **journal.failed, **journal.begun}
    names = spellings(target)
    found = [name for name in names if name in latest]
    found = found or [task for task in latest if any(is_within(task, name) for name in names)]
    if not found:
        if origin := find_origin(target) or find_origin(layout.current(target)):
            return origin.layout, origin.result, list(describe_origin(origin, load))
        if os.path.lexists(target):
            hint = "name a task, or a file in a task's folder of results"
            raise user_error(f"{target} is not the result of a task", hint=hint)
        similar = suggest(target, list(latest)[:10_000])
        hint = similar or "run this where you ran `wf run`, or name its folder with -o"
        raise user_error(f'no task "{target}" has run in {display_path(layout.results)}', hint=hint)
    if len(found) > 1:
        hint = f"name one: {abbreviate(sorted(found), 20)}"
        raise user_error(f'"{target}" has {len(found):,} tasks', hint=hint)
    return layout, latest[found[0]], []


def _use(layout: Layout, line: _Line) -> Iterator[str]:
    if isinstance(line, Result):
        yield from describe_use(Journal(layout), line, anchors_of_last_run(layout))


def _heading(line: _Line) -> Iterator[str]:
    if isinstance(line, Result):
        usage = line.usage
        peak = f", {show_memory(usage.peak_mb)} of memory at its peak" if usage.peak_mb else ""
        times = f"{show_seconds(usage.wall_seconds)}, with {show_seconds(usage.cpu_seconds)} of CPU time"
        yield f"{line.task} succeeded on {line.host} in {times}{peak}"
    elif isinstance(line, Failed):
        yield from f"{line.task} failed: {line.message}".splitlines()
    else:
        yield f"{line.task} has not finished"
    yield f"it ran because: {'; '.join(line.reasons) or 'it had no result yet'}"


@dataclass
class FileOrigin:
    """The result whose folder holds a path."""

    layout: Layout
    journal: Journal
    result: Result
    path: str
    # The path within the task's folder.
    inside: str


def find_origin(typed: str) -> FileOrigin | None:
    """Return the result that holds a path, or a link's target, in whichever results folder that is. Else None."""
    for path in map(PurePath, dict.fromkeys((os.path.abspath(typed), os.path.realpath(typed)))):
        for root in path.parents:
            if os.path.isfile((layout := Layout(root)).journal):
                journal = Journal(layout)
                stale = {layout.stale_folder(old): old for olds in journal.stale.values() for old in olds}
                below = path.relative_to(root)
                for folder in (below, *below.parents):
                    if result := journal.results.get(str(folder)) or stale.get(layout.current(str(folder))):
                        return FileOrigin(layout, journal, result, str(path), str(below.relative_to(folder)))
    return None


def describe_origin(origin: FileOrigin, load: Callable[[Layout], Frontend]) -> Iterator[str]:
    result = origin.result
    yield f"{display_path(origin.path)} {_describe_state(origin)}"
    provenance = Provenance(origin.layout, lambda: load(origin.layout))
    is_current = origin.journal.results.get(result.task) is result
    traced = provenance.trace(result.task, reads_large=True)
    found = [one for one in traced if one.result.attempt == result.attempt]
    confirmed = found[0].confirmed() if found else {}
    for label, name, text in given(result.manifest):
        if files := files_in(confirmed.get(label)):
            yield f"  {name}:"
            for file in files[:_MOST_FILES]:
                maker = "" if isinstance(file, File) else f", made by {file.task.name}"
                untracked = ", not tracked" if isinstance(file, File) and not file.tracked else ""
                path = provenance.path_of(file)
                yield f"    {without_secrets(path) if is_url(path) else display_path(path)}{maker}{untracked}"
            if len(files) > _MOST_FILES:
                yield f"    and {len(files) - _MOST_FILES:,} more"
        else:
            yield f"  {name} = {without_secrets(text)}"
    if not is_current:
        yield "this result is outdated, and has been set aside"
    elif provenance.obstacle:
        yield f"inputs are shown by name and digest, because the pipeline no longer loads: {provenance.obstacle}"
    elif not found:
        yield "inputs are shown by name and digest, because the pipeline no longer leads to this task"
    elif changes := found[0].changes:
        yield f"since then: {abbreviate(changes, separator='; ')}"


def _describe_state(origin: FileOrigin) -> str:
    result, path = origin.result, origin.path
    if state := result.files.get(origin.inside):
        if not os.path.isfile(path):
            return f"was made by {result.task}, and has since been deleted"
        if state.matches(os.stat(path)) or read_state(path).digest == state.digest:
            return f"was made by {result.task}"
        return f"has been CHANGED since {result.task} made it"
    if origin.inside in result.untracked:
        return f"was left by {result.task}. It is not an output, so changes to it are not tracked"
    names = (*result.files, *result.untracked, *result.paths.values())
    if origin.inside == "." or any(name.startswith(f"{origin.inside}/") for name in names):
        return f"is a folder that {result.task} made"
    hint = f"it made: {abbreviate(sorted(result.files)) or 'no file'}"
    raise user_error(f"{display_path(path)} was not made by {result.task}, whose folder this is", hint=hint)
