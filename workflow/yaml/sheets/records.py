"""The records that text files and workbooks are read into, their limits, and how the header is found among them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence, Set
from typing import NamedTuple

from msgspec import Struct

from workflow.model.errors import PipelineError, Position, Problem, Problems, user_error

MAX_BYTES = 500_000_000
MAX_ROWS = 5_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 50_000_000

Row = tuple[str | None, ...]
# How many rows from the top are searched.
SEARCHED = 1000
# Copying from a web page or a document brings these: no-break spaces, and characters with no width.
UNSEEN = re.compile("([\xa0\u202f])|[\xad\u200b\u200e\u200f\u2060\ufeff]")


class Sheet(Struct, frozen=True):
    """A sheet that has been read. An empty cell is None, and `lines` has each row's line in the file."""

    header: list[str]
    header_line: int
    rows: list[Row]
    lines: list[int]
    # Names that several columns have. The pipeline uses none of them, and they are left out of `header`.
    repeated: frozenset[str] = frozenset()
    warnings: Sequence[Problem] = ()


class Wanted(Struct, frozen=True):
    """What a pipeline says of a sheet."""

    # The column names that it uses, folded. "" stands for a first column with no name.
    names: Set[str] = frozenset()
    section: str | None = None
    # For a sheet with no header: the names of its first columns.
    header: Sequence[str] = ()
    # Whether a column holds files, so that cells in the wrong columns could not go unnoticed.
    has_paths: bool = False


class Record(NamedTuple):
    """A row that is not blank, before it is known to be a title, a comment, the header or data."""

    line: int
    cells: list[str]  # Stripped.
    hashed: bool  # Whether the line starts with a # that no quotes protect.
    fault: str = ""  # What is wrong with its quotes.

    @property
    def filled(self) -> int:
        """Return the number of cells that are not empty."""
        return len(self.cells) - self.cells.count("")

    @property
    def extent(self) -> int:
        """Return the number of cells up to the last that is filled."""
        return next((number for number in range(len(self.cells), 0, -1) if self.cells[number - 1]), 0)


def past_limit(shown: str, limit: int, unit: str) -> PipelineError:
    """Return the error for a sheet that is too big."""
    hint = "check that this is the right file; if it is, split it, or remove what the pipeline does not use"
    return user_error(f"the sheet has more than {limit:,} {unit}, which is the limit", Position(shown), hint)


def check_size(shown: str, rows: int, columns: int) -> None:
    for size, limit, unit in (
        (rows, MAX_ROWS, "lines"),
        (columns, MAX_COLUMNS, "columns"),
        (rows * columns, MAX_CELLS, "cells"),
    ):
        if size > limit:
            raise past_limit(shown, limit, unit)


def as_seen(text: str) -> str:
    """Return text as it looks: with no invisible characters, and with accents joined, which macOS keeps apart."""
    if text.isascii() and text.isprintable():
        return text.strip()
    return unicodedata.normalize("NFC", UNSEEN.sub(lambda found: " " if found[1] else "", text)).strip()


def fold(name: str) -> str:
    """Return a column's name in a form that ignores letter case and invisible characters."""
    return as_seen(name).casefold()


def column_names(record: Record, expected: Set[str]) -> list[str]:
    """Return a record's cells read as a header, without a leading # unless the pipeline expects one."""
    names = [as_seen(cell) for cell in record.cells[: record.extent]]
    if names[0].startswith("#") and fold(names[0]) not in expected:
        names[0] = names[0][1:].strip() or "#"
    return names


def known_names(record: Record, expected: Set[str]) -> set[str]:
    """Return the expected names that a record has, in folded form."""
    return {name for name in map(str.casefold, column_names(record, expected)) if name and name in expected}


def find_header(top: Sequence[Record], expected: Set[str]) -> int | None:
    """Return the index of the header among a sheet's first records, or None if there are only comments."""
    known = [known_names(record, expected) if expected else set() for record in top]
    plain = [number for number, record in enumerate(top) if not record.hashed]
    named = next((number for number in plain if known[number]), None)
    if named is not None:
        for number in plain:
            if known[number] > known[named] and _is_label(top[named], top[number]):
                named = number
    above = range(len(top) if named is None else named)
    hashed = [at for at in above if top[at].hashed and known[at] and _spans_next_row(top, at)]
    if hashed:
        best = max(reversed(hashed), key=lambda number: len(known[number]))
        # A comment may describe the columns, and a row under #SampleID may hold the word "control".
        if named is None or not (known[named] & known[best] or len(known[named]) > len(known[best])):
            is_next = named is not None and named == next(number for number in plain if number > best)
            if not (is_next and top[best].cells[0].startswith("# ")):
                return best
    return _by_shape(top, plain) if named is None else named


def with_header(top: list[Record], wanted: Wanted, shown: str) -> list[Record]:
    """Return the first records of a sheet that has no header, under one that is made from the pipeline's `columns`."""
    names = list(wanted.header)
    rows = [record for record in top if not record.hashed]
    if rows and len(known_names(rows[0], set(map(fold, names)))) >= min(2, len(names)):
        hint = "remove `header: false` from the pipeline's table"
        raise user_error("this line is a header, not a row", Position(shown, rows[0].line), hint)
    # Columns beyond those that are named are dropped, as they are under a header.
    names += [f"\0{number}" for number in range(len(names), max((row.extent for row in rows), default=0))]
    return [Record(0, names, False), *top]


def _is_label(record: Record, header: Record) -> bool:
    """Return whether a record is a line of a title block, such as "Sample,blood", and not an earlier header."""
    shared = set(map(fold, record.cells)) & set(map(fold, header.cells)) - {""}
    return record.filled <= 2 and record.filled < header.filled and len(shared) == 1


def _spans_next_row(top: Sequence[Record], number: int) -> bool:
    following = next((top[at] for at in range(number + 1, len(top)) if not top[at].hashed), None)
    return following is None or top[number].extent >= min(following.extent, 2)


def _by_shape(top: Sequence[Record], plain: Sequence[int]) -> int | None:
    """Return the index of the header, judged by its width, in a sheet that has none of the expected names."""
    wide = [number for number in plain if top[number].filled > 1]
    for number in reversed(range(wide[0] if wide else len(top))):
        record = top[number]
        if record.filled > 1 and re.match(r"#(?!q2:)[^\s#]", record.cells[0]):
            if not wide or record.extent >= top[wide[0]].extent:
                return number
            break
    if len(wide) > 1 and all(len(top[number].cells) > 1 for number in plain if number > wide[0]):
        return wide[0]
    return plain[0] if plain else None


def check_header(top: Sequence[Record], at: int, expected: Set[str], shown: str, problems: Problems) -> None:
    """Report repeated names that are used, a wrong separator, and a row of data above the header, which is never skipped."""
    header = top[at]
    names = column_names(header, expected)
    position = Position(shown, header.line)
    columns: dict[str, int] = {}
    has_others = 1 in Counter(filter(None, names)).values()
    for number, name in enumerate(names, 1):
        is_needed = fold(name) in expected or not has_others
        if name and (first := columns.setdefault(name, number)) != number and is_needed:
            hint = "rename or remove one"
            problems.add(f'columns {first} and {number} are both called "{name}"', position, hint)
    words = [fold(word) for word in re.split(r"[\s|]+", names[0]) if word]
    if len(names) == 1 and fold(names[0]) not in expected and len(expected & set(words)) > 1:
        hint = "separate the columns with commas, tabs or semicolons"
        problems.add("the header's names are separated by spaces or bars", position, hint)
    if stray := _row_above(top, at):
        problems.add(
            f"this line is above the header, which is on line {header.line}, but looks like a row of data",
            Position(shown, stray.line),
            'move it below the header; if it is a title, start it with "# " or leave a blank line under it',
        )


def _row_above(top: Sequence[Record], at: int) -> Record | None:
    header = top[at]
    rows = [record for record in top[at + 1 :] if not record.hashed]
    fewest = max(min(record.filled for record in [header, *rows]), min(header.filled, 2))
    # In a sheet of one column, only its spaces tell a title from an id.
    spaces_tell = header.filled == 1 and not any(" " in cell for row in rows for cell in row.cells)
    for distance, record in enumerate(reversed(top[:at]), 1):
        if record.line != header.line - distance:
            break
        prose = record.cells[0].startswith(("#", "sep=")) or (spaces_tell and " " in "".join(record.cells))
        if record.filled >= fewest and not prose:
            return record
    return None
