"""Recognising the row of totals that a spreadsheet may have under its data."""

import math
import re
from collections.abc import Sequence
from enum import Enum, auto

from workflow.yaml.sheets.records import Row

_LABEL = re.compile(r"((grand|sub)[ -]?)?(totals?|sum|mean|average)\s*:?", re.IGNORECASE)


class Totals(Enum):
    """Whether a row is one of totals."""

    NO = auto()
    # It has the label and the gaps of one, but no number that proves it.
    PERHAPS = auto()
    YES = auto()


def totals_in(last: Row, above: Sequence[Row]) -> Totals:
    """Judge a sheet's last row. "total" is also the name of a sample, as of total RNA."""
    last = tuple(None if cell in ("-", "\N{EN DASH}", "\N{EM DASH}") else cell for cell in last)
    filled = [column for column, cell in enumerate(last) if cell]
    if not (above and filled) or not _LABEL.fullmatch(last[filled[0]] or ""):
        return Totals.NO
    if not all(_numbers(last[column]) for column in filled[1:]):
        return Totals.NO
    has_gap = any(not cell and all(row[column] for row in above) for column, cell in enumerate(last))
    sums = [_is_sum(last[column], [row[column] for row in above]) for column in filled[1:]]
    # Small numbers add up by chance, as do lanes 1, 2 and 3.
    is_large = any(abs(_numbers(last[column])[0]) > 20 for column in filled[1:])
    if sums and all(sums) and len(above) > 1 and (has_gap or is_large):
        return Totals.YES
    follows_totals = len(above) > 1 and totals_in(above[-1], above[:-1]) is not Totals.NO
    return Totals.PERHAPS if has_gap or any(sums) or follows_totals else Totals.NO


def _is_sum(total: str | None, cells: list[str | None]) -> bool:
    """Return whether a cell is the sum of others, with a comma read as a decimal mark or as one of thousands."""
    columns = [_numbers(cell) for cell in cells if cell]
    pairs = zip(_numbers(total), zip(*columns, strict=True), strict=False) if all(columns) else ()
    return any(math.isclose(value, math.fsum(column), rel_tol=1e-6) for value, column in pairs)


def _numbers(cell: str | None) -> list[float]:
    cell = re.sub(r"[\s%]", "", cell or "")
    if not re.fullmatch(r"-?\d+([.,]\d+)*([eE][+-]?\d{1,2})?", cell):
        return []
    readings = (cell.replace(",", ""), cell.replace(".", "").replace(",", "."))
    return [float(text) if text.count(".") < 2 else math.nan for text in readings]
