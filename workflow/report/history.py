"""What `wf history` and `wf tasks` tell: the runs into a results folder, how two differ, and every attempt."""

import difflib
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import Any

from workflow.engine.as_they_are import AsTheyAre
from workflow.engine.chronicle import success_of, versions_in
from workflow.model.errors import suggest, user_error
from workflow.model.frontend import Frontend
from workflow.model.targets import Targets
from workflow.state.history import AttemptRecord, RunRecord, kept_text, read_attempts, read_run, run_numbers
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.lock import live_holder

# A line of a table, by column.
Line = dict[str, Any]
_MEASURES = (
    "state",
    "run_number",
    "user",
    "began",
    "wall_seconds",
    "cpu_seconds",
    "peak_mb",
    "cpus",
    "memory_mb",
    "host",
    "job_id",
    "versions",
)
_OWN_COLUMNS = ("task", "step", *_MEASURES)


def runs_in(layout: Layout, notify: Callable[[str], None]) -> list[RunRecord]:
    """Return every run, oldest first. One that never wrote its end has the state "died", and its cost so far."""
    runs = [run for number in run_numbers(layout) if (run := read_run(layout, number))]
    for run in runs:
        if run.state == "running":
            attempts = list(read_attempts(layout, run.number))
            run.cpu_seconds = round(sum(one.usage.cpu_seconds for one in attempts), 3)
            run.totals = {"done": len(attempts), "failed": sum(one.state != "succeeded" for one in attempts)}
            run.state = "running" if run is runs[-1] and live_holder(layout, notify) else "died"
    return runs


def moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds).astimezone().isoformat(timespec="seconds")


def command_of(run: RunRecord) -> str:
    return shlex.join(run.command) or "(the Python API)"


def differences(layout: Layout, old: RunRecord, new: RunRecord) -> Iterator[str]:
    """Yield a line for each thing in which two runs differ, with a unified diff for each file of the pipeline."""
    for label, before, after in (
        ("command", command_of(old), command_of(new)),
        ("wf", old.version, new.version),
        *((name, old.commits.get(name), new.commits.get(name)) for name in old.commits | new.commits),
        *((f"param {name}", old.params.get(name), new.params.get(name)) for name in old.params | new.params),
    ):
        if before != after:
            yield f"{label}: {'(none)' if before is None else before} -> {'(none)' if after is None else after}"
    for path in old.files | new.files:
        if (digests := (old.files.get(path), new.files.get(path)))[0] == digests[1]:
            continue
        first, second = (kept_text(layout, digest) if digest else "" for digest in digests)
        if first is None or second is None:
            yield f"{path}: {'changed' if all(digests) else 'added' if digests[1] else 'no longer used'}"
        else:
            names = f"{path} in run {old.number}", f"{path} in run {new.number}"
            yield from difflib.unified_diff(first.splitlines(), second.splitlines(), *names, lineterm="")


def attempts_in(layout: Layout, journal: Journal) -> list[tuple[RunRecord | None, AttemptRecord]]:
    """Return every attempt that has ended, once, with its run. One that only the journal knows has no run."""
    found: dict[str, tuple[RunRecord | None, AttemptRecord]] = {}
    runs = {number: read_run(layout, number) for number in run_numbers(layout)}
    # A job that a later run adopted is still that of the run which submitted it.
    by_folder = {run.attempts: run for run in runs.values() if run}
    for number, run in runs.items():
        for one in read_attempts(layout, number):
            found.setdefault(one.attempt, (by_folder.get(one.attempt.partition("/")[0], run), one))
    kept = (*(old for olds in journal.stale.values() for old in olds), *journal.results.values())
    # A result from the store was paid for by the project that made it.
    older = [result for result in kept if result.attempt not in found and "/store-" not in result.attempt]
    return [
        *((None, success_of(one, ", ".join(versions_in(journal, one.seen or ())))) for one in older),
        *found.values(),
    ]


class Cells:
    """Looks up tasks' cells in columns that are not part of their keys, in the pipeline's tables as they are today."""

    def __init__(self, layout: Layout, journal: Journal, load: Callable[[], Frontend]) -> None:
        self._layout, self._journal, self._load = layout, journal, load
        self._frontend: Frontend | None = None

    def of(self, task: str, key: dict[str, str], column: str) -> str:
        """Return the cell that all a task's rows share, or else ""."""
        if column in key:
            return key[column]
        if not self._frontend:
            self._frontend = self._load()
            if any(step.gives_tasks for step in self._frontend.steps.values()):
                AsTheyAre(self._frontend, self._layout, self._journal).settle()
        if column not in (columns := self._frontend.columns()):
            raise user_error(
                f'there is no column "{column}"', hint=suggest(column, [*columns, "step", "user"])
            )
        step = self._frontend.steps.get(task.partition("/")[0])
        return self._frontend.cell(step, key, column) if step else ""


def attempt_table(
    layout: Layout,
    load: Callable[[], Frontend],
    targets: Sequence[str] = (),
    columns: Sequence[str] = (),
    since: datetime | None = None,
    until: datetime | None = None,
) -> list[Line]:
    """Return a line for each attempt at the targets. `columns` are more of the pipeline's, beside those of the keys."""
    journal, wanted = Journal(layout), Targets(targets)
    cells, attempts = Cells(layout, journal, load), attempts_in(layout, journal)
    for target in targets:
        if not any(map(Targets([target]).covers_name, tasks := [one.task for _, one in attempts])):
            raise user_error(
                f'no task "{target}" has run', hint=suggest(target, [*dict.fromkeys(tasks)][:10_000])
            )
    attempts = [(run, one) for run, one in attempts if not wanted or wanted.covers_name(one.task)]
    keys = dict.fromkeys(column for _, one in attempts for column in one.key)
    asked = [
        column
        for column in columns
        if column not in _OWN_COLUMNS and column.removeprefix("key_") not in _OWN_COLUMNS
    ]
    lines = []
    for run, one in attempts:
        grant, usage = one.grant, one.usage
        began = grant.began if grant else run.began if run else None
        if (since and (began or 0) < since.timestamp()) or (until and (began or 0) >= until.timestamp()):
            continue
        line: Line = {"task": one.task, "step": one.task.partition("/")[0]}
        line |= {
            f"key_{column}" if column in _OWN_COLUMNS else column: one.key.get(column) for column in keys
        }
        line |= {
            column: cells.of(one.task, one.key, column) or None
            for column in asked
            if one.key or column not in keys
        }
        measures = (
            *(one.state, run and run.number, run and run.user, began and moment(began)),
            *(
                usage.wall_seconds,
                usage.cpu_seconds,
                usage.peak_mb,
                grant and grant.cpus,
                grant and grant.memory_mb,
            ),
            *(one.host or None, one.job or None, one.versions or None),
        )
        lines.append(line | dict(zip(_MEASURES, measures, strict=True)))
    return lines


def summed_by(lines: Iterable[Line], columns: Sequence[str]) -> list[Line]:
    """Return a line of sums for each combination of these columns' cells."""
    groups: defaultdict[tuple[Any, ...], list[Line]] = defaultdict(list)
    for line in lines:
        groups[tuple(line.get(column) for column in columns)].append(line)
    return [
        dict(zip(columns, cells, strict=True))
        | {
            "attempts": len(group),
            "failed": sum(one["state"] != "succeeded" for one in group),
            "cpu_hours": round(sum(one["cpu_seconds"] for one in group) / 3600, 6),
            "reserved_cpu_hours": round(
                sum(one["wall_seconds"] * (one["cpus"] or 1) for one in group) / 3600, 6
            ),
            "peak_mb": max(one["peak_mb"] or 0 for one in group) or None,
        }
        for cells, group in groups.items()
    ]
