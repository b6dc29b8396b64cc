"""Reads a sample sheet, however it was saved, into a header and rows of text.

Start at `read_sheet`. `text.py` or `workbook.py` makes records, `records.py` finds the header, `rows.py` the rows.
"""

import os
import re
from collections.abc import Collection, Sequence

from workflow.model.errors import Position, user_error
from workflow.yaml.sheets.records import MAX_BYTES, Sheet, Wanted, fold, past_limit
from workflow.yaml.sheets.text import read_text

__all__ = ["Sheet", "fold", "read_sheet", "split_list"]

# How a zip (xlsx, xlsb, ods) and an xls file begin.
WORKBOOK_SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")


def read_sheet(
    path: str,
    shown: str,
    expected: Collection[str] = (),
    section: str | None = None,
    header: Sequence[str] = (),
    has_paths: bool = False,
) -> Sheet:
    """Read a sheet. `shown` is its name in messages, and the other arguments are as in `Wanted`."""
    content = _content(path, shown)
    wanted = Wanted({fold(name) for name in expected}, section, header, has_paths)
    if content.startswith(WORKBOOK_SIGNATURES):
        from workflow.yaml.sheets.workbook import read_workbook

        return read_workbook(content, shown, wanted)
    return read_text(content, shown, wanted)


def _content(path: str, shown: str) -> bytes:
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size  # A pipe or a device has none.
            content = file.read(size or MAX_BYTES + 1) if size <= MAX_BYTES else b""
    except OSError as error:
        raise user_error(f"cannot read the sheet: {error.strerror}", Position(shown)) from None
    if max(size, len(content)) > MAX_BYTES:
        raise past_limit(shown, MAX_BYTES, "bytes")
    return content


def split_list(cell: str) -> list[str] | None:
    """Return the paths in `[a.fq,b.fq]` or `a.fq;b.fq`, or None if the cell is one path."""
    if cell.startswith("[") and cell.endswith("]"):
        items = [re.sub(r"""^(['"])(.*)\1$""", r"\2", item.strip()) for item in re.split("[,;]", cell[1:-1])]
    elif ";" in cell:
        items = [item.strip() for item in cell.split(";")]
    else:
        return None
    return [item for item in items if item]
