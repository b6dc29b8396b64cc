"""What text files and workbooks are both read into, and the limits on its size."""

from dataclasses import dataclass
from typing import NamedTuple

from workflow.model.errors import PipelineError, Position, user_error

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000

Row = tuple[str | None, ...]


@dataclass(frozen=True, slots=True)
class Sheet:
    header: list[str]
    header_line: int
    rows: list[Row]
    lines: list[int]


class Record(NamedTuple):
    """A row that is not blank, before it is known to be a title, a comment, the header or data."""

    line: int
    cells: list[str]  # Stripped.
    hashed: bool  # It starts with a # that no quotes protect.
    fault: str = ""  # What is wrong with its quotes.

    @property
    def filled(self) -> int:
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """The number of cells up to the last that is filled."""
        return next((number for number in range(len(self.cells), 0, -1) if self.cells[number - 1]), 0)


def past_limit(shown: str, limit: int, unit: str) -> PipelineError:
    return user_error(
        f"the sheet has more than {limit:,} {unit}, which is the limit",
        Position(shown),
        "check that this is the right file; if it is, split it, or remove what the pipeline does not use",
    )


def check_size(shown: str, rows: int, columns: int) -> None:
    for size, limit, unit in (
        (rows, MAX_ROWS, "lines"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if size > limit:
            raise past_limit(shown, limit, unit)
