"""A program that reads a workbook on standard input, and prints its worksheets' cells as text, in JSON.

It is a process of its own because calamine allocates the whole rectangle that a worksheet spans, and
aborts if it cannot: one stray cell far from the table in a 5 kB file can ask for gigabytes.
"""

import datetime
import io
import json
import re
import resource
import sys
from contextlib import suppress
from zipfile import ZipFile

from python_calamine import CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

MAX_MEMORY = 3 << 30
ERROR_CELL = re.compile(rb'(<(?:\w+:)?c\b[^<>]* t=)"e"')


def cell_text(value: object) -> str:
    """Return a cell's value as a spreadsheet shows it."""
    if isinstance(value, str):
        return value.strip()
    if isinstance(value, bool):
        return "TRUE" if value else "FALSE"
    if isinstance(value, float):
        # A spreadsheet shows 15 digits, which hides the error in 0.1 + 0.2.
        return str(int(value)) if value.is_integer() and abs(value) < 1e15 else f"{value:.15g}"
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return str(value.date())
    if isinstance(value, datetime.timedelta):
        minutes, seconds = divmod(round(value.total_seconds()), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
    return str(value)


def grid(worksheet: CalamineSheet) -> list[list[str]]:
    """Return a worksheet's rows as text, from row 1 and from the first column that is used."""
    top, left = worksheet.start or (0, 0)
    rows: list[list[str]] = [[] for _ in range(top)]
    rows += [[cell_text(value) for value in row] for row in worksheet.to_python()]
    # Cells merged down a column show one value for all of their rows.
    for (first, column), (last, last_column) in worksheet.merged_cell_ranges or ():
        if column == last_column and top <= first < len(rows) and 0 <= column - left < len(rows[first]):
            for row in rows[first + 1 : last + 1]:
                if any(row):
                    row[column - left] = rows[first][column - left]
    return rows if any(map(any, rows)) else []


def errors_as_text(content: bytes) -> bytes:
    """Return the workbook with its error cells as text. Calamine reads #N/A as empty, hiding a failed lookup."""
    if not content.startswith(b"PK"):
        return content
    copy = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as old, ZipFile(copy, "w") as new:
        for name in old.namelist():
            part = old.read(name)
            new.writestr(name, ERROR_CELL.sub(rb'\1"str"', part) if name.endswith(".xml") else part)
    return copy.getvalue()


def main(max_cells: int, wanted: str) -> None:
    with suppress(ValueError, OSError):  # A lower limit is already set.
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    workbook = CalamineWorkbook.from_filelike(io.BytesIO(errors_as_text(sys.stdin.buffer.read())))
    listed = [sheet for sheet in workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    named = [sheet for sheet in listed if sheet.name.strip().casefold() == wanted]
    grids = {}
    for sheet in named or [sheet for sheet in listed if sheet.visible == SheetVisibleEnum.Visible]:
        worksheet = workbook.get_sheet_by_name(sheet.name)
        if worksheet.height * worksheet.width > max_cells:
            raise MemoryError
        grids[sheet.name] = grid(worksheet)
    sys.stdout.write(json.dumps(grids))


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2])
