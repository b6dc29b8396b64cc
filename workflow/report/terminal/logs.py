"""`wf logs`: a task's latest attempt, or the one that made a file."""

import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import BinaryIO

from steps.attempt import LOG, SCRIPT
from workflow.model.errors import abbreviate, printable, suggest, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import is_within, spellings
from workflow.model.records import Begun, Failed, Result
from workflow.model.units import show_memory, show_seconds
from workflow.report.provenance import anchors_of_last_run
from workflow.report.terminal.progress import say
from workflow.report.usage import describe_use
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.lock import live_holder


def show_logs(
    layout: Layout, target: str, follow: bool, out: BinaryIO, load: Callable[[Layout], Frontend]
) -> None:
    """Write a task's heading, script and log. For a file, `load` gives the pipeline of its results folder."""
    layout, line, about = _find(layout, target, load)
    folder = layout.attempt(line.attempt)
    out.write(
        printable("".join(f"# {text}\n" for text in (*about, *_heading(line), *_use(layout, line)))).encode()
    )
    done = dict.fromkeys((SCRIPT, LOG), -1)
    pause, is_last = 0.1, not follow or not isinstance(line, Begun)
    while True:
        for name, offset in done.items():
            with suppress(FileNotFoundError), open(f"{folder}/{name}", "rb") as file:
                if offset < 0:
                    out.write(f"\n# {display_path(folder)}/{name}\n".encode())
                file.seek(max(0, offset))
                shutil.copyfileobj(file, out)
                done[name] = file.tell()
        out.flush()
        if is_last:
            return
        time.sleep(pause)
        pause = min(2.0, pause * 1.2)
        is_last = Journal(layout).begun.get(line.task) != line or not live_holder(layout, say)


def _find(
    layout: Layout, target: str, load: Callable[[Layout], Frontend]
) -> tuple[Layout, Begun | Failed | Result, list[str]]:
    """With the results folder that it is in and, for a file, the lines that say where that came from."""
    journal = Journal(layout)
    stale = {task: results[-1] for task, results in journal.stale.items()}
    latest: dict[str, Begun | Failed | Result] = {
        **stale,
        **journal.results,
        **journal.failed,
        **journal.begun,
    }
    names = spellings(target)
    found = [name for name in names if name in latest]
    found = found or [task for task in latest if any(is_within(task, name) for name in names)]
    if not found:
        from workflow.report.terminal.origin import describe_origin, find_origin

        if origin := find_origin(target) or find_origin(layout.current(target)):
            return origin.layout, origin.result, list(describe_origin(origin, load))
        if os.path.lexists(target):
            hint = "name a task, or a file in a task's folder of results"
            raise user_error(f"{target} is not the result of a task", hint=hint)
        hint = (
            suggest(target, list(latest)[:10_000])
            or "run this where you ran `wf run`, or name its folder with -o"
        )
        raise user_error(f'no task "{target}" has run in {display_path(layout.results)}', hint=hint)
    if len(found) > 1:
        raise user_error(
            f'"{target}" has {len(found):,} tasks', hint=f"name one: {abbreviate(sorted(found), 20)}"
        )
    return layout, latest[found[0]], []


def _use(layout: Layout, line: Begun | Failed | Result) -> Iterator[str]:
    if isinstance(line, Result):
        yield from describe_use(Journal(layout), line, anchors_of_last_run(layout))


def _heading(line: Begun | Failed | Result) -> Iterator[str]:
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
