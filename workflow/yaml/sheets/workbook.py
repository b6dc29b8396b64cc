"""Reads a sheet from a worksheet of an Excel or OpenDocument workbook."""

import json
import subprocess
import sys
from collections.abc import Set
from itertools import chain, islice
from pathlib import Path

from workflow.model.errors import Position, user_error
from workflow.yaml.sheets.records import (
    MAX_CELLS,
    SEARCHED,
    Record,
    Sheet,
    Wanted,
    check_size,
    find_header,
    fold,
    past_limit,
    with_header,
)
from workflow.yaml.sheets.rows import SheetBuilder, no_header
from workflow.yaml.sheets.sections import choose_section, find_sections, no_such_section, section_key

Grid = list[list[str]]


def read_workbook(content: bytes, shown: str, wanted: Wanted) -> Sheet:
    grids = _worksheets(content, shown, wanted.section)
    grid, name = _choose_worksheet(grids, shown, wanted.names - {""}, wanted.section)
    section = choose_section(_lines(grid), shown, name)
    records = (
        Record(line, cells, cells[0].startswith("#"))
        for line, cells in enumerate(grid[section.start : section.end], section.start + 1)
        if any(cells)
    )
    top = list(islice(records, SEARCHED))
    top, at = (with_header(top, wanted, shown), 0) if wanted.header else (top, find_header(top, wanted.names))
    if at is None:
        raise no_header(shown, section)
    builder = SheetBuilder(top, at, wanted, shown)
    check_size(shown, len(grid), len(builder.names))
    builder.add(chain(top[at + 1 :], records))
    return builder.sheet()


def _worksheets(content: bytes, shown: str, wanted: str | None) -> dict[str, Grid]:
    program = Path(__file__).with_name("workbook_cells.py")
    command = [sys.executable, "-P", str(program), str(MAX_CELLS), section_key(wanted or "")]
    reader = subprocess.run(command, input=content, capture_output=True)
    if reader.returncode == 0:
        grids: dict[str, Grid] = json.loads(reader.stdout)
        return grids
    complaint = reader.stderr.decode(errors="replace").strip()
    if any(sign in complaint for sign in ("MemoryError", "memory allocation", "Cell limit exceeded")):
        raise past_limit(shown, MAX_CELLS, "cells between its first and its last")
    cause = complaint.rpartition("\n")[2].split(": ", 1)[-1]
    hint = "open it in a spreadsheet and save it again, as .xlsx or CSV and with no password"
    raise user_error(f"cannot read the workbook: {cause[:200]}", Position(shown), hint)


def _choose_worksheet(
    grids: dict[str, Grid], shown: str, expected: Set[str], wanted: str | None
) -> tuple[Grid, str | None]:
    """Return the worksheet that holds the table, and the [Section] that is still to be found in it."""
    for name, grid in grids.items():
        if wanted is not None and section_key(name) == section_key(wanted):
            return grid, None
    filled = [name for name, grid in grids.items() if grid]
    if wanted is None and len(filled) <= 1:
        return grids[filled[0]] if filled else [], None
    if wanted is None:  # Beside the table there may be worksheets of notes.
        tables = [name for name in filled if _names_a_column(grids[name], expected)]
        if len(tables) == 1:
            return grids[tables[0]], None
    if len(filled) == 1 and find_sections(_lines(grids[filled[0]]), wanted):
        return grids[filled[0]], wanted
    raise no_such_section(shown, wanted, "worksheet", filled if wanted is None else list(grids))


def _names_a_column(grid: Grid, expected: Set[str]) -> bool:
    return any(fold(cell.removeprefix("#")) in expected for cells in grid[:SEARCHED] for cell in cells)


def _lines(grid: Grid) -> list[str]:
    return ["\t".join(cells) for cells in grid]
