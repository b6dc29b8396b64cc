"""Many sheets as one table, for `files`. Their columns are matched by name."""

import os

from msgspec.structs import replace

from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.yaml.syntax.declaration import TableSpec
from workflow.yaml.tables.rules import after_where
from workflow.yaml.tables.table import (
    Part,
    Spellings,
    StaticTable,
    numbered,
    picker,
    select_columns,
    sheet_of,
)


class Stack:
    """Collects the sheets of one table. `base` is the folder that its `base` names, if any."""

    def __init__(self, spec: TableSpec, spellings: Spellings, base: str | None, problems: Problems) -> None:
        self._spec, self._spellings, self._base, self._problems = spec, spellings, base, problems
        # Each sheet's columns and rows, and the line of its header.
        self.read: list[tuple[list[str], Part, int]] = []
        self._repeated: set[str] = set()

    def add(self, path: str, shown: str, captures: dict[str, str]) -> None:
        """Read a sheet, whose rows all gain the `captures` of its path."""
        spec = self._spec
        sheet = sheet_of(spec, path, shown, self._spellings.mentioned, self._problems)
        ours, added = [self._spellings.ours(name) for name in sheet.header], dict(captures)
        for column in captures.keys() & ours:
            for row, line in zip(sheet.rows, sheet.lines, strict=True):
                if row[ours.index(column)] != captures[column]:
                    message = f'{column} is "{row[ours.index(column)] or ""}" here, but "{captures[column]}" in the path'
                    raise user_error(message, Position(shown, line), "mend the cell, or rename the capture")
            del added[column]
        header, rows = [*added, *sheet.header], [(*added.values(), *row) for row in sheet.rows]
        at = Position(shown, sheet.header_line)
        names, rows = select_columns(spec, header, rows, at, self._spellings, self._problems, list(captures))
        self.read.append(
            (names, Part(rows, shown, sheet.lines, self._base or os.path.dirname(path)), at.line)
        )
        self._repeated |= sheet.repeated

    def table(self) -> StaticTable:
        spec = self._spec
        columns = list(dict.fromkeys(name for names, _, _ in self.read for name in names))
        whole = Part([], self.read[0][1].file, [], self.read[0][1].base)
        lines, origins = list[int](), list[tuple[str, str]]()
        for names, part, line in self.read:
            self._warn_of_missing(
                [one for one in columns if one not in names], names, Position(part.file, line)
            )
            pick = picker([names.index(name) if name in names else len(names) for name in columns])
            whole.rows += [pick((*row, None)) for row in part.rows]
            lines += part.lines
            origins += [(part.file, part.base)] * len(part.rows)
        columns, rows = numbered(spec, columns, whole.rows, spec.position)
        whole = after_where(spec, columns, replace(whole, rows=rows, lines=lines, origins=origins))
        table = StaticTable(spec, columns, spec.paths, whole)
        table.repeated = frozenset(self._repeated if spec.columns is None else ())
        return table

    def _warn_of_missing(self, missing: list[str], names: list[str], at: Position) -> None:
        mentioned = self._spellings.mentioned
        for column in (column for column in missing if column in mentioned):
            message = (
                f'other sheets of table "{self._spec.name}" have the column "{column}", and this one lacks it'
            )
            hint = suggest(column, [name for name in names if name not in mentioned])
            if hint and hint.endswith("?"):
                raise user_error(
                    message, at, f"mend the header: it has {hint.removeprefix('did you mean ')[:-1]}"
                )
            self._problems.warn(
                f"{message}, so its cells are absent", at, "to require it, list it in `columns`"
            )
