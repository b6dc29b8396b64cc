"""A run as plain text: its events, its counts and its failures."""

import os
import shlex
import sys
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from textwrap import indent

from msgspec.structs import asdict

from schedulers.protocol import Waiting
from steps.attempt import LOG, Failure, Outcome
from steps.live import LiveValues
from steps.run.logs import log_tail
from workflow.engine.options import Observer
from workflow.model.errors import Problem, abbreviate, describe, plural, printable
from workflow.model.units import show_seconds
from workflow.state.layout import display_path
from workflow.state.status import Report, StepReport, TaskFailure

# How many lines of one kind are printed for a step. Its later tasks are only counted.
_MOST_LINES = 20
COLUMNS = ("submitted", "running", "done", "failed", "reused", "blocked")
_MOST_LIVE, _MOST_REMOVED = 10, 200
_HINTS = {
    "memory": "raise its `memory`, or give it `retries`: each one doubles it, up to any `max` of the profile",
    "time": "raise its `time`, or give it `retries`: each one doubles it, up to any `max` of the profile",
    "input": "a step must not write to its inputs: copy the file first. If you changed it, run again",
}


def say(text: str) -> None:
    """Print a line on standard error."""
    # The terminal may be gone, and the run must still end in good order.
    with suppress(OSError, ValueError):
        print(printable(text), file=sys.stderr, flush=True)


class PlainProgress(Observer):
    """Prints a line for each event of a run, and its counts every `counts_seconds`. It suits a log file."""

    def __init__(self, counts_seconds: float = 30.0) -> None:
        self._counts_seconds = counts_seconds
        self._lines: Counter[tuple[str, str]] = Counter()
        self._counted_at, self._counts = time.monotonic(), ""

    def write(self, text: str) -> None:
        say(text)

    def notice(self, text: str) -> None:
        self.write(f"{time.strftime('%H:%M:%S')} {text}")

    def problem(self, problem: Problem) -> None:
        self.write(describe(problem))

    def _about(self, task: str, kind: str, text: str) -> None:
        step = task.partition("/")[0]
        self._lines[step, kind] += 1
        if self._lines[step, kind] <= _MOST_LINES:
            self.notice(f"{kind:<6} {task}{text}")
        elif self._lines[step, kind] == _MOST_LINES + 1:
            self.notice(f"{kind:<6} {step}/... (more are only counted; `wf logs TASK` tells of each)")

    def submitted(self, task: str, lane: str, reasons: list[str]) -> None:
        self._about(task, "submit", f" ({lane})" + (f": {'; '.join(reasons)}" if reasons else ""))

    def ended(self, task: str, outcome: Outcome) -> None:
        if outcome.failure:
            self._about(task, "failed", "")
        else:
            self._about(task, "done", f" in {show_seconds(outcome.usage.wall_seconds)}")

    def progress(self, report: Report) -> None:
        if report.state == "running" and time.monotonic() > self._counted_at + self._counts_seconds:
            counts = "\n".join(
                [totals_line(report), *live_lines(report), *waiting_lines(report, with_ages=False)]
            )
            if counts != self._counts:
                self.notice(counts)
            self._counted_at, self._counts = time.monotonic(), counts

    def close(self) -> None: ...

    def conclude(self, report: Report) -> None:
        self.close()
        say(describe_run(report))


def describe_run(report: Report, errors: Sequence[str] = ()) -> str:
    """Return a run's summary: its counts, live values, `errors`, failures and headline."""
    parts = [
        count_table(report),
        "\n".join([*live_lines(report), *waiting_lines(report)]),
        *errors,
        *describe_failures(report.failures),
    ]
    parts += ["\n".join(_left_out_lines(report)), _published_line(report)]
    return "\n\n".join([*filter(None, parts), headline(report)])


def _left_out_lines(report: Report) -> Iterator[str]:
    for cause, tasks in report.skipped_by_cause().items():
        yield f"left out: {cause}, which failed" + (f", and so {', '.join(tasks)}" if tasks else "")
    if report.removed:
        more = "; --json lists all" if len(report.removed) > _MOST_REMOVED else ""
        yield f"removed by `when`: {abbreviate(report.removed, _MOST_REMOVED)}{more}"


def _published_line(report: Report) -> str:
    if not (counts := report.published):
        return ""
    changes = f"{counts.placed:,} new or changed, {counts.removed:,} removed"
    return f"{counts.folder} holds {plural(counts.files, 'file')}: {changes}"


def fraction_done(name: str, step: StepReport, report: Report) -> float:
    partly = sum(live.progress or 0.0 for task, live in report.live.items() if task.partition("/")[0] == name)
    ended = step.done + step.reused + step.blocked + step.skipped + step.removed
    return min(1.0, (ended + partly) / step.tasks) if step.tasks else 0.0


def count_table(report: Report) -> str:
    columns = [*COLUMNS, *filter(report.totals.get, ("cancelled", "skipped", "removed"))]
    rows = [["step", "lane", *columns]]
    for name, step in report.steps.items():
        rows.append([name, step.lane, *(str(getattr(step, column)) for column in columns)])
    rows.append(["total", "", *(str(report.totals.get(column, 0)) for column in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    aligns = [str.ljust] * 2 + [str.rjust] * len(columns)
    lines = ["  ".join(pad(c, w) for pad, c, w in zip(aligns, row, widths, strict=True)) for row in rows]
    for number, step in enumerate(report.steps.values(), 1):
        if not step.tasks and report.state in ("succeeded", "partial"):
            lines[number] += "  (no tasks to run)"
    return "\n".join(lines)


def totals_line(report: Report) -> str:
    totals = report.totals
    numbers = {
        "ran": totals["done"] - totals["failed"] - totals["cancelled"],
        "running": totals["running"],
        "waiting": totals["submitted"] - totals["running"] - totals["done"],
        **{
            name: totals.get(name, 0)
            for name in ("reused", "failed", "blocked", "cancelled", "skipped", "removed")
        },
    }
    return ", ".join(f"{number:,} {name}" for name, number in numbers.items() if number or name == "ran")


def headline(report: Report) -> str:
    where = f"pid {report.pid} on {report.host}"
    if report.controller == "died":
        return (
            f"{report.pipeline}: interrupted. Its controller ({where}) is dead, and these are its last counts.\n"
            "`wf resume`, or the same `wf run`, goes on from here and adopts its jobs; `wf cancel` ends them."
        )
    time_taken = show_seconds(report.seconds)
    when = f"for {time_taken} ({where})" if report.state == "running" else f"after {time_taken}"
    return f"{report.pipeline}: {report.state} {when}: {totals_line(report)}{_doubtful_results(report)}"


def _doubtful_results(report: Report) -> str:
    counts = report.results
    if not counts or not (counts.outdated or counts.unchecked or counts.dropped):
        return ""
    said = (f"{number:,} {label}" for label, number in asdict(counts).items() if number)
    return f"; results: {', '.join(said)}"


def live_lines(report: Report) -> Iterator[str]:
    """Yield each step's counters, the downloads and builds under way, and running tasks' live values."""
    for name, step in report.steps.items():
        if step.counters:
            yield f"{name}, in all: {_values(LiveValues(counters=step.counters))}"
    yield from (f"{label}: {text}" for label, text in report.preparing.items())
    for task, live in list(report.live.items())[:_MOST_LIVE]:
        yield f"{task}: {_values(live)}"


def waiting_lines(report: Report, with_ages: bool = True) -> Iterator[str]:
    """Yield a line for each step and reason for which jobs wait. Those that need a person come first."""
    groups: dict[tuple[bool, str, str, bool], list[Waiting]] = {}
    for one in sorted(report.waiting, key=lambda one: not one.needs_a_person):
        groups.setdefault((one.needs_a_person, one.step, one.reason, bool(one.job)), []).append(one)
    for (needs_a_person, step, reason, are_jobs), group in groups.items():
        tasks, ids = sum(one.tasks for one in group), [one.job for one in group]
        who = group[0].task if tasks == 1 else f"{tasks:,} tasks of {step}"
        where = (
            f"in job{'s' * (len(ids) > 1)} {abbreviate(ids, _MOST_LIVE)}" if are_jobs else "not yet submitted"
        )
        age = f", for {'up to ' * (len(group) > 1)}{show_seconds(max(one.seconds for one in group))}"
        yield f"waiting: {who}, {where}{age * with_ages}: {reason}{'. This needs a person' * needs_a_person}"


def _values(live: LiveValues) -> str:
    progress = [] if live.progress is None else [f"{live.progress:.0%}"]
    return "  ".join(progress + [f"{name}={value}" for name, value in (live.counters | live.values).items()])


def describe_failures(failures: Sequence[TaskFailure]) -> Iterator[str]:
    """Yield a paragraph for each group of tasks that failed alike, with the end of the first one's log."""
    groups: dict[tuple[str, str, int | None], list[TaskFailure]] = {}
    for failure in failures:
        alike = failure.task.partition("/")[0], failure.kind, failure.exit_status
        groups.setdefault(alike, []).append(failure)
    for (step, kind, _), group in groups.items():
        first, folder = group[0], display_path(group[0].folder)
        lines = [f"{first.task} failed: {first.message}"]
        if len(group) > 1:
            keys = abbreviate([failure.task.partition("/")[2] for failure in group], 20)
            heading = f"{plural(len(group), 'task')} of step {step} failed: {keys}"
            lines = [heading, f"  {first.task}: {first.message}"]
        if folder and (tail := log_tail(first.folder)):
            lines.append(indent("\n".join(line[-300:] for line in tail), "    | ", lambda _: True))
        if "://" in folder:
            lines.append(
                f"  log: {shlex.join(['wf', 'logs', first.task, '-o', folder.rpartition('/.wf/')[0]])}"
            )
        elif folder and os.path.exists(f"{folder}/{LOG}"):
            lines.append(f"  log: {folder}/{LOG}")
        if kind in (Failure.COMMAND, Failure.OUTPUT):
            results = display_path(first.folder.rpartition("/.wf/")[0])
            words = ["wf", "debug", first.task, *(["-o", results] if results != "results" else [])]
            lines.append(f"  to try it by hand: {shlex.join(words)}")
        if kind in _HINTS:
            lines.append(f"  = {_HINTS[kind]}")
        yield "\n".join(lines)
