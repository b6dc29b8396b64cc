"""A report's counts, as lines of text."""

from collections.abc import Iterator

from msgspec.structs import asdict

from steps.live import LiveValues
from workflow.model.units import show_seconds
from workflow.state.status import Report, StepReport

COLUMNS = ("submitted", "running", "done", "failed", "reused", "blocked")
_MOST_LIVE = 10


def fraction_done(name: str, step: StepReport, report: Report) -> float:
    partly = sum(live.progress or 0.0 for task, live in report.live.items() if task.partition("/")[0] == name)
    return min(1.0, (step.done + step.reused + step.blocked + partly) / step.tasks) if step.tasks else 0.0


def count_table(report: Report) -> str:
    columns = [*COLUMNS, "cancelled"] if report.totals.get("cancelled") else COLUMNS
    rows = [["step", "lane", *columns]]
    rows += [
        [name, step.lane, *(str(getattr(step, c)) for c in columns)] for name, step in report.steps.items()
    ]
    rows.append(["total", "", *(str(report.totals.get(column, 0)) for column in columns)])
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [
        "  ".join(
            c.ljust(w) if n < 2 else c.rjust(w) for n, (c, w) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]
    notes = [
        "",
        *(
            "  (no tasks to run)" if not s.tasks and report.state == "succeeded" else ""
            for s in report.steps.values()
        ),
        "",
    ]
    return "\n".join(line + note for line, note in zip(lines, notes, strict=True))


def totals_line(report: Report) -> str:
    totals = report.totals
    numbers = {
        "ran": totals["done"] - totals["failed"] - totals["cancelled"],
        "running": totals["running"],
        "waiting": totals["submitted"] - totals["running"] - totals["done"],
        **{name: totals[name] for name in ("reused", "failed", "blocked", "cancelled")},
    }
    return ", ".join(f"{number:,} {name}" for name, number in numbers.items() if number or name == "ran")


def headline(report: Report) -> str:
    where = f"pid {report.pid} on {report.host}"
    if report.controller == "died":
        return (
            f"{report.pipeline}: interrupted. Its controller ({where}) is dead, and these are its last counts.\n"
            "The same `wf run` goes on from here and adopts its jobs; `wf cancel` ends them."
        )
    when = (
        f"for {show_seconds(report.seconds)} ({where})"
        if report.state == "running"
        else f"after {show_seconds(report.seconds)}"
    )
    return f"{report.pipeline}: {report.state} {when}: {totals_line(report)}{_doubtful_results(report)}"


def _doubtful_results(report: Report) -> str:
    counts = report.results
    if not counts or not (counts.outdated or counts.unchecked or counts.dropped):
        return ""
    return "; results: " + ", ".join(
        f"{number:,} {label}" for label, number in asdict(counts).items() if number
    )


def live_lines(report: Report) -> Iterator[str]:
    for name, step in report.steps.items():
        if step.counters:
            yield f"{name}, in all: {_values(LiveValues(counters=step.counters))}"
    yield from (f"{label}: {text}" for label, text in report.preparing.items())
    for task, live in list(report.live.items())[:_MOST_LIVE]:
        yield f"{task}: {_values(live)}"


def _values(live: LiveValues) -> str:
    progress = [] if live.progress is None else [f"{live.progress:.0%}"]
    return "  ".join(progress + [f"{name}={value}" for name, value in (live.counters | live.values).items()])
