"""Reads a sheet that is text, with its cells separated by tabs, commas or semicolons."""

import csv
import re
from collections.abc import Iterator, Sequence, Set
from itertools import chain, islice

from workflow.model.errors import Position, user_error
from workflow.yaml.sheets.records import (
    MAX_COLUMNS,
    SEARCHED,
    Record,
    Sheet,
    Wanted,
    check_size,
    find_header,
    known_names,
    with_header,
)
from workflow.yaml.sheets.rows import SheetBuilder, no_header
from workflow.yaml.sheets.sections import Section, choose_section

SEPARATORS = "\t,;"
SAVE_AS_UTF8 = 'save it as UTF-8 text: in Excel, choose "CSV UTF-8" in Save As'
# What a table is left wrapped in when it is copied from Markdown.
FENCE = re.compile(r"```\w*\s*")
# A quoted cell; or [a.fq,b.fq] typed into a CSV file with no quotes, which an interval such as [18,30) is not.
QUOTED_OR_LIST = re.compile(r'"(?:[^"]|"")*+"?|(?:^|(?<=,)) *(\[(?:[^][()"]|\([^][(),"]*\))*+\]) *(?=,|$)')


def read_text(content: bytes, shown: str, wanted: Wanted) -> Sheet:
    lines = _lines(content, shown)
    section = choose_section(lines, shown, wanted.section)
    if wanted.header:
        separator, top = _bare_layout(lines, section, len(wanted.header))
        top, at = with_header(top, wanted, shown), 0
    else:
        separator, top, at = _layout(lines, section, wanted.names, shown)
    builder = SheetBuilder(top, at, wanted, shown)
    width = len(builder.names)
    check_size(shown, section.end - section.start, width)
    is_design = section.name.casefold() == "columns" or builder.folded[:2] == ["samplenumber", "name"]
    if is_design and separator == "\t":
        builder.allow_runs_of_tabs()
    start = top[at + 1].line - 1 if at + 1 < len(top) else section.end
    builder.add(_records(lines, start, section.end, separator, width))
    return builder.sheet()


def _lines(content: bytes, shown: str) -> list[str]:
    if content.startswith(b"\x1f\x8b"):
        raise user_error("the sheet is compressed", Position(shown), "unpack it with gunzip")
    content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    try:
        text = content.decode().lstrip("\ufeff")
    except UnicodeDecodeError as error:
        position = Position(shown, content.count(b"\n", 0, error.start) + 1)
        raise user_error("the sheet is not UTF-8 text", position, SAVE_AS_UTF8) from None
    if "\0" in text:
        position = Position(shown, text.count("\n", 0, text.index("\0")) + 1)
        message = "the sheet holds NUL bytes: it is damaged, or not UTF-8 text"
        raise user_error(message, position, SAVE_AS_UTF8)
    check_size(shown, text.count("\n"), 1)
    lines = ["" if FENCE.fullmatch(line) else line for line in text.split("\n")]
    for line in lines[:SEARCHED]:
        check_size(shown, 1, max(map(line.count, SEPARATORS)) + 1)
    return lines


def _layout(
    lines: Sequence[str], section: Section, expected: Set[str], shown: str
) -> tuple[str, list[Record], int]:
    """Return the separator with which the sheet's top reads best, those records, and the header's index."""
    readings = []
    for separator in SEPARATORS:
        top = list(islice(_records(lines, section.start, section.end, separator), SEARCHED))
        at = find_header(top, expected)
        if at is None:
            continue
        header, rows = top[at], [record for record in top[at + 1 :] if not record.hashed]
        split = len(header.cells) > 1
        if split:
            fit = sum(len(row.cells) == len(header.cells) for row in rows) / len(rows) if rows else 1
        else:  # One column: a tab or comma in a row is an error to report, but a semicolon makes a list.
            fit = separator != ";" and any(len(row.cells) > 1 for row in rows)
        merit = len(known_names(header, expected)), split, not header.fault, fit, header.filled
        readings.append((merit, (separator, top, at)))
    if not readings or not any(line.strip(SEPARATORS + ' "') for line in lines[section.start : section.end]):
        raise no_header(shown, section)
    return max(readings, key=lambda reading: reading[0])[1]


def _bare_layout(lines: Sequence[str], section: Section, width: int) -> tuple[str, list[Record]]:
    """Return the separator and the first records of a sheet with no header. PLINK's files have spaces."""
    readings = []
    for separator in SEPARATORS + " " * (width > 1):
        top = list(islice(_records(lines, section.start, section.end, separator), SEARCHED))
        widths = [len(record.cells) for record in top if not record.hashed]
        is_split = bool(widths) and min(widths) >= max(width, 2) and (width > 1 or separator != ";")
        readings.append(((is_split, separator != " " and max(widths, default=0) >= width), separator, top))
    return max(readings, key=lambda reading: reading[0])[1:]


def _records(lines: Sequence[str], at: int, end: int, separator: str, width: int = 0) -> Iterator[Record]:
    while at < end:
        line = lines[at]
        hashed = line.lstrip(" ").startswith("#")
        used, fault = 1, ""
        if separator == "," and "[" in line:
            line = QUOTED_OR_LIST.sub(lambda found: f'"{found[1]}"' if found[1] else found[0], line)
        if line.count(separator) > MAX_COLUMNS:
            cells, fault = [line[:100]], f"this line has more than {MAX_COLUMNS:,} cells, which is the limit"
        elif '"' not in line:
            cells = line.split(None if separator == " " else separator) or [""]
        else:  # A quote in a comment must not reach into the next line.
            cells, used, fault = _quoted(line, lines, range(at + 1, at + 1 if hashed else end), separator)
            fault = "" if hashed else fault
        if width and used > 1 and all(part.count(separator) >= width - 1 for part in lines[at : at + used]):
            fault = (
                f"a quote opens here and closes on line {at + used}, making one cell of what look like rows"
            )
        cells = [cell.strip() for cell in cells]
        if any(cells):
            yield Record(at + 1, cells, hashed, fault)
        at += used


def _quoted(first: str, lines: Sequence[str], rest: range, separator: str) -> tuple[list[str], int, str]:
    """Return the cells of a record that has quotes, how many lines it takes, and what is wrong with it."""
    for padded in (False, True):
        source = (line + "\n" for line in chain([first], map(lines.__getitem__, rest)))
        if padded:  # The csv module allows spaces before a quoted cell, but not after it.
            source = (re.sub(rf'"[^\S\t\n]+(?=[{separator}\n])', '"', line) for line in source)
        reader = csv.reader(source, delimiter=separator, skipinitialspace=True, strict=True)
        try:
            return next(reader), reader.line_num, ""
        except csv.Error as error:
            closed = reader.line_num == 1 and "expected after" in str(error)
    fault = "a cell goes on after its closing quote" if closed else "a quote on this line is never closed"
    return first.split(separator), 1, fault
