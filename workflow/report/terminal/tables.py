"""Tables for a person, with their columns lined up, and for a program, as TSV."""

import csv
import io
import re
from collections.abc import Mapping, Sequence
from typing import Any

from workflow.model.errors import printable

_FORMULA = re.compile(r"\s*([=+@]|-(?![\d.]+$))")


def as_text(lines: Sequence[Mapping[str, Any]]) -> str:
    """Return the lines under their columns' names, with numbers to the right and "-" for no value."""
    columns = []
    for name in lines[0] if lines else ():
        values = [line[name] for line in lines]
        cells = [
            name,
            *("-" if one is None else printable(re.sub(r"[\t\n]", " ", _plain(one))) for one in values),
        ]
        pad = str.rjust if any(isinstance(one, int | float) for one in values) else str.ljust
        width = max(map(len, cells))
        columns.append([pad(cell, width) for cell in cells])
    return "".join("  ".join(cells).rstrip() + "\n" for cells in zip(*columns, strict=True))


def as_tsv(lines: Sequence[Mapping[str, Any]]) -> str:
    """Return the lines under a header. An apostrophe keeps a spreadsheet from taking text for a formula."""
    writer = csv.writer(text := io.StringIO(), delimiter="\t", lineterminator="\n")
    writer.writerows([line.keys() for line in lines[:1]])
    for line in lines:
        writer.writerow(
            f"'{one}" if isinstance(one, str) and _FORMULA.match(one) else _plain(one)
            for one in line.values()
        )
    return text.getvalue()


def _plain(value: object) -> str:
    if isinstance(value, float):
        return f"{value:f}".rstrip("0").rstrip(".")
    return "" if value is None else str(value)
