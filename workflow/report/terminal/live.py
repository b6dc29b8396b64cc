"""A run as a live table, for a terminal."""

from contextlib import suppress
from itertools import islice

from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from steps.attempt import Outcome
from workflow.model.errors import printable
from workflow.report.terminal.progress import (
    COLUMNS,
    PlainProgress,
    fraction_done,
    headline,
    live_lines,
    waiting_lines,
)
from workflow.state.status import Report

_MOST_WAITING = 5
_STYLES = {"running": "cyan", "failed": "bold red", "blocked": "yellow"}


class LiveProgress(PlainProgress):
    """Redraws a table of a run's counts. Above it go only failures, and tasks that run again for a reason."""

    def __init__(self) -> None:
        super().__init__()
        self._console = Console(stderr=True, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._console.print(Text(printable(text)), soft_wrap=True)

    def submitted(self, task: str, lane: str, reasons: list[str]) -> None:
        if reasons:
            super().submitted(task, lane, reasons)

    def ended(self, task: str, outcome: Outcome) -> None:
        if outcome.failure:
            super().ended(task, outcome)

    def progress(self, report: Report) -> None:
        with suppress(OSError):
            self._live.start()
            self._live.update(self._picture(report), refresh=True)

    def _picture(self, report: Report) -> Group:
        table = Table("step", "lane", box=None, pad_edge=False, padding=(0, 1, 0, 0))
        for column in COLUMNS:
            table.add_column(column, justify="right")
        table.add_column("progress")
        lines = (*live_lines(report), *islice(waiting_lines(report), _MOST_WAITING), headline(report))
        footer = [Text(printable(line), no_wrap=True) for line in lines]
        room = max(1, self._console.height - len(footer) - 3)
        # With more steps than lines, those that are busy or have failed are the ones to see.
        steps = report.steps
        shown = set(sorted(steps, key=lambda name: not (steps[name].running or steps[name].failed))[:room])
        for name, step in steps.items():
            if name in shown:
                numbers = {column: getattr(step, column) for column in COLUMNS}
                counts = [Text(str(n), _STYLES.get(c, "") if n else "dim") for c, n in numbers.items()]
                bar = ProgressBar(1.0, fraction_done(name, step, report), 12)
                table.add_row(name, step.lane, *counts, bar)
        return Group(table, *footer)

    def close(self) -> None:
        with suppress(OSError):
            self._live.stop()
