"""A run as plain lines, for a log file."""

import sys
import time
from collections import Counter
from contextlib import suppress

from steps.attempt import Outcome
from workflow.engine.options import Observer
from workflow.model.errors import Problem, describe, printable
from workflow.model.units import show_seconds
from workflow.report.terminal.counts import count_table, headline, live_lines, totals_line
from workflow.report.terminal.failures import describe_failures
from workflow.state.status import Report

# For each step and kind of line. Past this the counts tell the story.
_MOST_LINES = 20


def say(text: str) -> None:
    # The terminal may be gone, and the run must still end in good order.
    with suppress(OSError, ValueError):
        print(printable(text), file=sys.stderr, flush=True)


class PlainProgress(Observer):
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
            counts = "\n".join([totals_line(report), *live_lines(report)])
            if counts != self._counts:
                self.notice(counts)
            self._counted_at, self._counts = time.monotonic(), counts

    def close(self) -> None: ...

    def conclude(self, report: Report) -> None:
        self.close()
        parts = [count_table(report), "\n".join(live_lines(report)), *describe_failures(report.failures)]
        say("\n\n".join([*filter(None, parts), headline(report)]))
