"""`wf report --html`: one page, which needs nothing else."""

import gzip
import os
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from urllib.parse import quote

import msgspec
from markupsafe import Markup

from steps.files import write_atomically
from steps.run.logs import log_tail
from workflow.model import VERSION
from workflow.model.errors import abbreviate, plural, user_error
from workflow.model.graph import in_order
from workflow.report.graph import Box, as_svg
from workflow.report.history import attempts_in
from workflow.report.html import timeline as report_timeline
from workflow.report.html.tasks import Cost, TaskRow, cost_of, counters_of, task_rows
from workflow.report.provenance import Provenance, given, without_credentials
from workflow.report.templates import render
from workflow.report.usage import describe_acceptance, tools_of
from workflow.state.layout import Layout
from workflow.state.status import Report, StepReport

# How many are shown in full. The table of tasks has all the others.
_MOST_FAILURES, _MOST_FILES = 20, 6
_MOST_NOTED, _MOST_PLAIN_BYTES = 1000, 2**20
_SIGNATURE = b'<meta name="generator" content="wf">'


@dataclass
class FailureGroup:
    """The tasks of one step that failed with the same message."""

    step: str
    message: str
    tasks: list[str]
    attempt: str  # The first task's.
    tail: list[str]  # The end of that attempt's log.


@dataclass
class StepSummary:
    """All that the page says about one step."""

    name: str
    counts: StepReport
    cost: Cost | None
    counters: dict[str, float]
    # The values that all its results were made with.
    settings: dict[str, str]
    files: list[tuple[str, int | None]]
    results: int
    outdated: list[TaskRow] = field(default_factory=list)
    # The tasks whose results a user accepted, by what is said of that.
    accepted: dict[str, list[str]] = field(default_factory=dict)
    description: str = ""
    notes: list[str] = field(default_factory=list)


def check_destination(file: str) -> None:
    """Raise unless the report can be written to this file without overwriting anything but a report."""
    if os.path.isdir(file):
        raise user_error(f"{file} is a folder", hint="name a file, as in --html report.html")
    if not os.path.isdir(folder := os.path.dirname(file) or "."):
        raise user_error(f"there is no folder {folder}", hint="make it first")
    if os.path.exists(file):
        if not os.path.isfile(file):
            raise user_error(f"{file} is not a file", hint="name a file, as in --html report.html")
        with open(file, "rb") as there:
            if (start := there.read(512)) and _SIGNATURE not in start:
                hint = "give --html another name"
                raise user_error(f"{file} is there already, and is not a report of wf", hint=hint)


def write_report(provenance: Provenance, status: Report, file: str, notify: Callable[[str], None]) -> None:
    layout, frontend = provenance.layout, provenance.frontend
    if not frontend:
        notify(f"warning: the report has less, because the pipeline no longer loads: {provenance.obstacle}")
    known = frontend.steps if frontend else {}
    names = [*(step.name for step in in_order(known)), *status.steps]
    by_step: dict[str, list[TaskRow]] = {name: [] for name in names}
    rows = list(task_rows(provenance.journal, status, provenance.outdated()))
    planned = (sorted(step.tasks.values(), key=attrgetter("rank")) for step in known.values())
    places = {task.name: place for tasks in planned for place, task in enumerate(tasks)}
    rows.sort(key=lambda row: places.get(row.name, len(places)))
    for row in rows:
        by_step.setdefault(row.name.partition("/")[0], []).append(row)
    steps = [_summary(name, tasks, provenance, status) for name, tasks in by_step.items()]
    failures = _failures(rows, status)
    page = render(
        "report.html",
        status=status,
        description=frontend.description if frontend else "",
        obstacle=provenance.obstacle,
        made=time.strftime("%Y-%m-%d %H:%M %Z"),
        version=VERSION,
        cpu_seconds=sum(one.usage.cpu_seconds for _, one in attempts_in(layout, provenance.journal)),
        root=quote(os.fsencode(os.path.relpath(layout.results, os.path.realpath(os.path.dirname(file))))),
        graph=Markup(as_svg(status.pipeline, [_box(step, provenance) for step in steps])),
        steps=steps,
        colours={name: number % 10 for number, name in enumerate(by_step)},
        failures=[_with_tail(group, layout) for group in failures[:_MOST_FAILURES]],
        skipped=status.skipped_by_cause(),
        frozen=len(provenance.journal.frozen),
        more_failures=sum(len(group.tasks) for group in failures[_MOST_FAILURES:]),
        timeline=report_timeline.timeline_of(rows),
        chart=report_timeline,
        made_by={step.name: step.results for step in steps},
        settings=provenance.settings(),
        tools=tools_of(provenance.journal, provenance.journal.results.values(), provenance.anchors),
        tasks=_as_script([_cells(row) for tasks in by_step.values() for row in tasks]),
    )
    try:
        write_atomically(file, page.encode())
    except OSError as error:
        raise OSError(error.errno, error.strerror, file) from None


def _summary(name: str, rows: Sequence[TaskRow], provenance: Provenance, status: Report) -> StepSummary:
    kinds = {failure.kind for failure in status.failures if failure.task.partition("/")[0] == name}
    results = [row.result for row in rows if row.result]
    settings = {
        shown: without_credentials(text)
        for label, shown, text in (given(results[0].manifest) if results else ())
        if " #" not in text and text != "none" and all(one.manifest.get(label) == text for one in results)
    }
    summary = StepSummary(
        name,
        status.steps.get(name) or StepReport(""),
        cost_of(rows, kinds),
        counters_of(rows),
        settings,
        list(islice(_files(rows, provenance.layout), _MOST_FILES)),
        len(results),
        [row for row in rows if row.state == "outdated"],
    )
    for result in results:
        for acceptance in result.accepted:
            said = without_credentials(describe_acceptance(acceptance))
            summary.accepted.setdefault(said, []).append(result.task)
    if step := provenance.frontend and provenance.frontend.steps.get(name):
        summary.description, summary.notes = step.description.strip(), step.notes
        if summary.cost and step.has_ranks:
            # What was measured is the whole job's, and the keys are for one rank.
            summary.cost.suggested.clear()
    return summary


def _files(rows: Sequence[TaskRow], layout: Layout) -> Iterator[tuple[str, int | None]]:
    """Yield the outputs that are still there, with their sizes."""
    for row in rows[: 4 * _MOST_FILES]:
        for output in row.result.outputs if row.result else ():
            assert row.result
            for path in row.result.paths_of(output):
                if os.path.exists(f"{layout.current(row.name)}/{path}"):
                    state = row.result.files.get(path)
                    yield f"{row.name}/{path.removeprefix('./')}", state.size if state else None


def _box(step: StepSummary, provenance: Provenance) -> Box:
    counts, frontend = step.counts, provenance.frontend
    states = Counter(
        ran=counts.done - counts.failed - counts.cancelled,
        reused=counts.reused,
        running=counts.running,
        failed=counts.failed,
        blocked=counts.blocked,
        cancelled=counts.cancelled,
        skipped=counts.skipped,
        removed=counts.removed,
    )
    states["to do"] = counts.tasks - states.total()
    said = [f"{count:,} {state}" for state, count in (+states).items()]
    notes = [", ".join(said[at : at + 2]) for at in range(0, len(said), 2)]
    idle = plural(step.results, "earlier result") if step.results else "no tasks"
    needs = frontend.steps[step.name].needs if frontend and step.name in frontend.steps else {}
    return Box(step.name, needs, notes or [idle], step.description, dict(+states))


def _failures(rows: Sequence[TaskRow], status: Report) -> list[FailureGroup]:
    """Group the tasks that failed alike. A task whose download or environment failed has no attempt."""
    failed = {failure.task: (failure.message, "") for failure in status.failures}
    failed |= {row.name: (row.note, row.attempt) for row in rows if row.state == "failed"}
    groups: dict[tuple[str, str], FailureGroup] = {}
    for task, (message, attempt) in failed.items():
        step, message = task.partition("/")[0], without_credentials(message)
        groups.setdefault((step, message), FailureGroup(step, message, [], attempt, [])).tasks.append(task)
    return list(groups.values())


def _with_tail(group: FailureGroup, layout: Layout) -> FailureGroup:
    if group.attempt:
        layout.storage.fetch_logs(group.attempt)
        group.tail = [line[-300:] for line in log_tail(layout.attempt(group.attempt))]
    return group


def _cells(row: TaskRow) -> tuple[object, ...]:
    """Return a row of the table of tasks, in the order in which report.js names the columns."""
    usage, live = row.usage, row.live
    values = {} if not live or live.progress is None or row.result else {"progress": f"{live.progress:.0%}"}
    reported: dict[str, object] = {**values, **live.counters, **live.values} if live else {}
    for name, value in row.result.values.items() if row.result else ():
        reported[name] = without_credentials(value if isinstance(value, str) else abbreviate(value))[:200]
    return (
        row.name,
        row.state,
        row.grant.lane if row.grant else "",
        row.result.host if row.result else "",
        round(row.grant.began) if row.grant else None,
        round(usage.wall_seconds, 3) if usage else None,
        round(usage.cpu_seconds, 3) if usage else None,
        round(usage.peak_mb, 1) if usage and usage.peak_mb else None,
        ", ".join(f"{name}={value}" for name, value in reported.items()),
        without_credentials(row.note)[:_MOST_NOTED],
        row.attempt,
    )


def _as_script(value: object) -> Markup:
    """Return JSON that cannot end the <script> element that it is in. If it is large, it is one text, of gzip in base64."""
    if len(content := msgspec.json.encode(value)) > _MOST_PLAIN_BYTES:
        content = msgspec.json.encode(gzip.compress(content, 6))
    return Markup(content.replace(b"<", rb"\u003c").decode())
