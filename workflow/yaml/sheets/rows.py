"""Turns the records under a header into rows, and refuses what it could only guess at."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from workflow.model.errors import PipelineError, Position, Problems, plural, user_error
from workflow.yaml.sheets.records import Record, Row, Sheet, Wanted, as_seen, check_header, column_names, fold
from workflow.yaml.sheets.sections import Section
from workflow.yaml.sheets.totals import Totals, totals_in

MOST_PROBLEMS = 50
# "# note", "## note", "#-----" and QIIME's "#q2:types", but not "#3" or "# 3", which may be ids.
COMMENT = re.compile(r"#(?!\s*\d+$)(?:\s|#|[-=*]{2}|q2:)")
ROW_NAMES_HINT = "if the first cells are row names, as R writes them, add `rename: {NAME: ''}` to the table"
QUOTE_HINT = 'put the whole cell in double quotes, and write a quote that is inside it as ""'


def no_header(shown: str, section: Section) -> PipelineError:
    what = f"section [{section.name}]" if section.name else "the sheet"
    hint = "its first line must name the columns, even if there are no rows"
    return user_error(f"{what} is empty: it has no header", Position(shown, max(section.start, 1)), hint)


class SheetBuilder:
    """Collects and checks the rows under the header `top[at]`. Call `add` with the records, and then `sheet`."""

    def __init__(self, top: Sequence[Record], at: int, wanted: Wanted, shown: str) -> None:
        self.shown, self.header_line, self.wanted = shown, top[at].line, wanted
        self.problems, self.refused = Problems(), 0
        self.rows: list[Row] = []
        self.lines: list[int] = []
        for record in top[: at + 1]:
            if record.fault and (record is top[at] or record.filled > 1):
                self.refuse(record.line, record.fault, QUOTE_HINT)
        check_header(top, at, wanted.names, shown, self.problems)
        self.names = list(top[at].cells) if wanted.header else column_names(top[at], wanted.names)
        self._top = top[at], [record for record in top[at + 1 :] if not record.hashed]
        self.folded = [fold(name) for name in self.names]
        self.aligned = self.gaps = False

    def _allow_for_row_names(self, header: Record, rows: list[Record]) -> None:
        """R's `write.table` gives row names no cell in the header, so every row has one cell more."""
        firsts = {row.cells[0] for row in rows} - {""}
        if not rows or len(firsts) < len(rows) or {len(row.cells) for row in rows} != {len(header.cells) + 1}:
            return
        if "" in self.wanted.names and self.names[0]:
            self.names, self.folded = ["", *self.names], ["", *self.folded]
        elif not self.wanted.has_paths and not any(row.cells[-1] for row in rows):
            self.problems.add(
                f"every row has one cell more than the header on line {header.line}, so its columns may be shifted",
                Position(self.shown, rows[0].line),
                f"{ROW_NAMES_HINT}. Otherwise end no row with a separator",
            )
            self.problems.raise_errors()

    def allow_runs_of_tabs(self) -> None:
        """Take several tabs for one separator, as an Eoulsan design does."""
        self.aligned, self.gaps = True, "" in self.names
        self.names = [name for name in self.names if name]
        self.folded = [fold(name) for name in self.names]

    def refuse(self, line: int, message: str, hint: str) -> None:
        """Report an error on a line. After too many, raise them all."""
        self.refused += 1
        if self.refused > MOST_PROBLEMS:
            self.problems.add("more mistakes follow from here on", Position(self.shown, line))
            self.problems.raise_errors()
        self.problems.add(message, Position(self.shown, line), hint)

    def add(self, records: Iterable[Record]) -> None:
        if not self.wanted.header and not self.aligned:
            self._allow_for_row_names(*self._top)
        width = len(self.names)
        for record in records:
            line, cells, hashed, fault = record
            if fault:
                self.refuse(line, fault, QUOTE_HINT)
                continue
            if (hashed or cells[0].startswith("#")) and self._is_comment(record):
                continue
            if len(cells) != width or self.gaps:
                cells = self._fitted(record)
            if cells:
                self.rows.append(tuple([cell or None for cell in cells]))
                self.lines.append(line)

    def _is_comment(self, record: Record) -> bool:
        first = record.cells[0]
        if not record.hashed:  # A spreadsheet puts quotes round a comment that has a comma.
            return record.filled == 1 < len(self.names) and bool(COMMENT.match(first))
        if COMMENT.match(first) or (record.filled == 1 and first == "#"):
            return True
        # Lacking the cells of a row is not enough, since a row may be short: it must also read as prose.
        if record.filled == 1 < len(self.names) and re.match(r"#[^\W\d]+(\W* \S|$)", first):
            return True
        self.refuse(
            record.line,
            f'cannot tell whether this is a comment or a row that starts with "{_brief(first)}"',
            'start a comment with "# " and a word; to keep the row, put another column first '
            "or, in a text file, put the cell in double quotes",
        )
        return True

    def _fitted(self, record: Record) -> list[str]:
        """Return the record's cells, one for each column. If they do not fit, report that and return none."""
        width = len(self.names)
        cells = [cell for cell in record.cells if cell] if self.aligned else record.cells[: record.extent]
        if self.wanted.header and (len(cells) > width or len(record.cells) < width):
            hint = "with `header: false`, all rows have the same cells, which `columns` names in order"
            self.refuse(
                record.line, f"this row has {plural(len(record.cells), 'cell')}, and not {width}", hint
            )
            return []
        if len(cells) > width:
            hint = self._too_many_hint()
        elif len(cells) < width and self.aligned:
            hint = "fill every cell: in an Eoulsan design a run of tabs is one separator"
        elif len(record.cells) == 1 and _has_other_separator(cells[0], width):
            hint = "separate its cells as the header's are; if it is one cell, end it with a separator"
        else:
            return cells + [""] * (width - len(cells))
        sizes = f"this row has {plural(len(cells), 'cell')}, but the header on line {self.header_line} has"
        self.refuse(record.line, f"{sizes} {plural(width, 'column')}", hint)
        return []

    def _too_many_hint(self) -> str:
        hint = "name every column, and put double quotes round a cell that holds the separator"
        spaced = [_brief(name) for name in self.names if " " in name]
        if len(spaced) == 1:
            return f'if "{spaced[0]}" is two columns, a space took the separator\'s place; else {hint}'
        return f"{hint}; or, {ROW_NAMES_HINT}"

    def sheet(self) -> Sheet:
        self._check_repeats()
        if "" in self.names:
            self._drop_unnamed_columns()
        self._drop_totals()
        repeated = frozenset(name for name, count in Counter(self.names).items() if count > 1)
        self._keep([at for at, name in enumerate(self.names) if name not in repeated and name[:1] != "\0"])
        for column in range(len(self.names)):
            self._check_lookalikes(column)
        self.problems.raise_errors()
        return Sheet(self.names, self.header_line, self.rows, self.lines, repeated, self.problems.warnings)

    def _keep(self, columns: list[int]) -> None:
        if len(columns) < len(self.names):
            self.names = [self.names[column] for column in columns]
            self.rows = [tuple([row[column] for column in columns]) for row in self.rows]

    def _drop_totals(self) -> None:
        totals = totals_in(self.rows[-1], self.rows[:-1]) if self.rows and any(self.rows[-1]) else Totals.NO
        if totals is Totals.YES:
            self.rows.pop()
            self.problems.warn("this row of totals is left out", Position(self.shown, self.lines.pop()))
        elif totals is Totals.PERHAPS:
            hint = 'remove it, or start it with "# "; if it is a real row, move it up'
            self.refuse(self.lines[-1], "this looks like a row of totals", hint)

    def _check_repeats(self) -> None:
        if len(set(self.rows)) < len(self.rows):
            seen: dict[Row, int] = {}
            for row, line in zip(self.rows, self.lines, strict=True):
                if (first := seen.setdefault(row, line)) != line:
                    message = f"this row is there twice, on lines {first} and {line}"
                    self.refuse(line, message, "remove one, or add a column that tells them apart")
        last = self.folded[-1]
        for row, line in zip(self.rows, self.lines, strict=True):
            cell = row[-1]
            if cell and cell.casefold() == last and [fold(cell or "") for cell in row] == self.folded:
                message = f"the header is there twice, on lines {self.header_line} and {line}"
                self.refuse(line, message, "remove the second")

    def _check_lookalikes(self, column: int) -> None:
        """Refuse cells that differ but look the same: they would make two samples, and nobody could see why."""
        cells = [row[column] or "" for row in self.rows]
        if all(map(str.isascii, cells)):
            return
        firsts: dict[str, tuple[str, int]] = {}
        for cell, line in zip(cells, self.lines, strict=True):
            first, first_line = firsts.setdefault(as_seen(cell), (cell, line))
            if cell != first:
                self.refuse(
                    line,
                    f'"{self.names[column]}" looks the same on lines {first_line} and {line}, '
                    f"but its characters differ: {_brief(first)!a} and {_brief(cell)!a}",
                    "type the cell again",
                )

    def _drop_unnamed_columns(self) -> None:
        has_row_names = "" in self.wanted.names
        for column, name in enumerate(self.names):
            if name or (column == 0 and (has_row_names or self._numbers_rows())):
                continue
            filled = (line for row, line in zip(self.rows, self.lines, strict=True) if row[column])
            for line in islice(filled, 1):
                message = f"column {column + 1} has a value here, but no name on line {self.header_line}"
                hint = "name the column, or remove it"
                self.refuse(line, message, hint if column else f"{hint}; or, {ROW_NAMES_HINT}")
        if not any(self.names):
            raise no_header(self.shown, Section("", 0, 0))
        self._keep(
            [column for column, name in enumerate(self.names) if name or (has_row_names and not column)]
        )
        if self.rows and not self.problems.errors:
            self.folded = [fold(name) for name in self.names]
            self._check_repeats()

    def _numbers_rows(self) -> bool:
        """Return whether the first column holds row numbers, which R and pandas write under no name."""
        return all((row[0] or "").isdecimal() and any(row[1:]) for row in self.rows)


def _has_other_separator(cell: str, width: int) -> bool:
    parts = [cell.split(separator) for separator in (",", ";", "\t", None)]
    return any(len(cells) == width for cells in parts) or (width > 1 and "\t" in cell)


def _brief(text: str) -> str:
    return text if len(text) <= 40 else text[:37] + "..."
