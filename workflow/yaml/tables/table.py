"""Tables: ordered rows of cells, and whether the rows of two of them have partners."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from operator import itemgetter

from workflow.model.errors import Position, Problem, abbreviate, plural, suggest
from workflow.model.names import locate
from workflow.model.task import File, Row, Value, ValueList
from workflow.yaml.sheets import split_list
from workflow.yaml.syntax.declaration import TableSpec

Picker = Callable[[Row], Row]


def picker(places: Sequence[int]) -> Picker:
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def grouped(rows: Iterable[Row], cells: Picker) -> dict[Row, list[Row]]:
    groups: dict[Row, list[Row]] = {}
    for row in rows:
        groups.setdefault(cells(row), []).append(row)
    return groups


@dataclass(eq=False)
class Part:
    """Rows from one source. Each ends with its number, counted from 1."""

    rows: list[Row]
    file: str
    lines: Sequence[int]
    # What relative paths in it are relative to.
    base: str

    def position(self, number: int) -> Position:
        return Position(self.file, self.lines[number - 1])


class Table(ABC):
    # The key columns that rows gain from the task that wrote them. They come first.
    gained: tuple[str, ...] = ()
    is_written = False

    def __init__(self, spec: TableSpec, columns: Sequence[str], paths: Collection[str]) -> None:
        self.spec, self.name, self.partial = spec, spec.name, spec.partial
        self.columns, self.paths = tuple(columns), frozenset(paths)
        # The name of the last cell of each row, which no sheet's column can have.
        self.numbering = f"\0{spec.name}"

    def cells(self, columns: Iterable[str]) -> Picker:
        return picker([self.columns.index(column) for column in columns])

    def shared_with(self, other: "Table") -> list[str]:
        return [column for column in self.columns if column in other.columns]

    @abstractmethod
    def part(self, gained: Row) -> Part: ...

    def files(self, cell: str, number: int, gained: Row) -> Value:
        """What a cell names, as a file or a list of them."""
        part = self.part(gained)
        paths = split_list(cell)
        if paths is None or os.path.exists(locate(cell, part.base)):
            paths = [cell]
        files = [self._file(locate(path, part.base), part.position(number), gained) for path in paths]
        return files[0] if len(files) == 1 else ValueList(files)

    def _file(self, path: str, position: Position, gained: Row) -> Value:
        return File(path, position)


class StaticTable(Table):
    def __init__(self, spec: TableSpec, columns: Sequence[str], paths: Collection[str], whole: Part) -> None:
        super().__init__(spec, columns, paths)
        self.whole = whole

    def part(self, gained: Row) -> Part:
        return self.whole


def without_partner(
    table: Table, parts: Iterable[Part], other: Table, others: Iterable[Part]
) -> Iterator[Problem]:
    if not (shared := table.shared_with(other)):
        return
    ours, theirs = table.cells(shared), other.cells(shared)
    known = {cells for part in others for row in part.rows if None not in (cells := theirs(row))}
    lone = [(part, row) for part in parts for row in part.rows if ours(row) not in known]
    if lone:
        part, row = lone[0]
        message = (
            f'{show_cells(shared, ours(row))} of table "{table.name}" has no row in table "{other.name}"'
        )
        if rest := [
            f"{'/'.join(map(str, ours(row)))} (line {part.lines[row[-1] - 1]})" for part, row in lone[1:20]
        ]:
            message += f"; {plural(len(lone) - 1, 'more row')} likewise: {abbreviate(rest, 19)}"
        hint = f'they are joined on {", ".join(shared)}. Add the row, or give "{other.name}" `partial: true`'
        if other.partial:
            hint = "add the row, or mend the cell"
        elif "glob" in table.spec.keys.entries and "path" in shared:
            hint = "both call their file `path`: name each, as in `glob: {query_file: PATTERN}`"
        elif len(shared) > 1:
            hint += "; if they share a column by accident, leave it out with `columns`, or `rename` it"
        near = len(shared) == 1 and len(known) < 10_000 and suggest(ours(row)[0] or "", [c[0] for c in known])
        yield Problem(
            message, part.position(row[-1]), f"{near} If not: {hint}" if near and "?" in near else hint
        )


def show_cells(columns: Sequence[str], cells: Row) -> str:
    pairs = zip(columns, cells, strict=True)
    return ", ".join(f"an empty {column}" if cell is None else f'{column} "{cell}"' for column, cell in pairs)
