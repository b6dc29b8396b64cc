"""A table: its rows, how its columns come from its source's, and which rows lack a partner in another."""

import difflib
import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from operator import itemgetter

from msgspec import Struct
from msgspec.structs import replace

from workflow.model.errors import Position, Problem, Problems, abbreviate, plural, suggest, user_error
from workflow.model.names import PRIVATE, locate, qualified
from workflow.model.task import File, Row, Value, ValueList
from workflow.yaml.sheets import Sheet, read_sheet, split_list
from workflow.yaml.sheets.records import fold
from workflow.yaml.syntax.declaration import Named, TableSpec
from workflow.yaml.tables.in_s3 import local_copy

Picker = Callable[[Row], Row]


def picker(places: Sequence[int]) -> Picker:
    """Return a function that takes the cells at these indexes from a row, always as a tuple."""
    if len(places) > 1:
        return itemgetter(*places)
    return itemgetter(slice(places[0], places[0] + 1) if places else slice(0))


def grouped(rows: Iterable[Row], cells: Picker) -> dict[Row, list[Row]]:
    groups: dict[Row, list[Row]] = {}
    for row in rows:
        groups.setdefault(cells(row), []).append(row)
    return groups


class Part(Struct, eq=False):
    """The rows of a table that come from one file or one task. A row's last cell is its number, from 1."""

    rows: list[Row]
    file: str
    lines: Sequence[int]
    # The folder that its relative paths start from.
    base: str
    # For rows from many sheets: each one's file and folder, in place of the two above.
    origins: Sequence[tuple[str, str]] = ()
    # The rows that a `where` took out of `rows`, its own or another table's.
    dropped: Sequence[Row] = ()

    @property
    def files(self) -> list[str]:
        return list(dict.fromkeys(file for file, _ in self.origins)) or [self.file]

    def position(self, number: int) -> Position:
        return Position(self.origins[number - 1][0] if self.origins else self.file, self.lines[number - 1])

    def base_of(self, number: int) -> str:
        return self.origins[number - 1][1] if self.origins else self.base

    def keeping(self, is_kept: Callable[[Row], bool]) -> "Part":
        """Return the part with the rows that fail a test dropped."""
        groups = grouped(self.rows, lambda row: (is_kept(row),))
        if (False,) not in groups:
            return self
        return replace(self, rows=groups.get((True,), []), dropped=[*self.dropped, *groups[False,]])


class Table(ABC):
    """Named columns, and rows that come in parts. `paths` are the columns that hold files."""

    # For a written table: its writer's `each`. These columns come first, and hold the writing task's key.
    gained: tuple[str, ...] = ()
    is_written = False
    # The names that several columns of its sheet have, and that it therefore lacks.
    repeated: frozenset[str] = frozenset()

    def __init__(self, spec: TableSpec, columns: Sequence[str], paths: Collection[str]) -> None:
        self.spec, self.name, self.partial = spec, spec.name, spec.partial
        self.columns, self.paths = tuple(columns), frozenset(paths)
        self.own_columns = self.columns[len(self.gained) :]
        # The name of the hidden column of row numbers. No sheet's column can start with NUL.
        self.numbering = f"\0{spec.name}"

    def cells(self, columns: Iterable[str]) -> Picker:
        """Return a function that takes the cells of these columns from a row."""
        return picker([self.columns.index(column) for column in columns])

    def shared_with(self, other: "Table") -> list[str]:
        """Return the columns that both tables have, on which they are joined."""
        return [column for column in self.columns if column in other.columns]

    @abstractmethod
    def part(self, gained: Row) -> Part:
        """Return the rows for a writer's key. Raises Pending if they have yet to be written."""

    def files(self, cell: str, number: int, gained: Row) -> Value:
        """Return the file, or the list of files, that a cell of row `number` names."""
        part = self.part(gained)
        paths, base = split_list(cell), part.base_of(number)
        if paths is None or os.path.exists(locate(cell, base)):
            return self._file(locate(cell, base), part.position(number), gained)
        files = [self._file(locate(path, base), part.position(number), gained) for path in paths]
        return files[0] if len(files) == 1 else ValueList(files)

    def _file(self, path: str, position: Position, gained: Row) -> Value:
        return File(path, position)


class StaticTable(Table):
    """A table whose rows are known before the run, all in one part."""

    def __init__(self, spec: TableSpec, columns: Sequence[str], paths: Collection[str], whole: Part) -> None:
        super().__init__(spec, columns, paths)
        self.whole = whole

    def part(self, gained: Row) -> Part:
        return self.whole


def unmatched_rows(table: Table, parts: list[Part], other: Table, others: list[Part]) -> Iterator[Problem]:
    """Yield one error for the rows of `table` that an inner join with `other` would drop."""
    if not (shared := table.shared_with(other)):
        return
    ours, theirs = table.cells(shared), other.cells(shared)
    known = {key for part in others for key in map(theirs, (*part.rows, *part.dropped)) if None not in key}
    lone = [(part, row) for part in parts for row in part.rows if ours(row) not in known]
    if lone:
        rest = [f"{'/'.join(map(str, ours(row)))} (line {one.lines[row[-1] - 1]})" for one, row in lone[1:20]]
        part, row = lone[0]
        cells = show_cells(shared, ours(row))
        message = f'{cells} of table "{table.name}" has no row in table "{other.name}"'
        if rest:
            message += f"; {plural(len(lone) - 1, 'more row')} likewise: {abbreviate(rest, 19)}"
        hint = f'they are joined on {", ".join(shared)}. Add the row, or give "{other.name}" `partial: true`'
        if other.partial:
            hint = "add the row, or mend the cell"
        elif "glob" in table.spec.keys.entries and "path" in shared:
            hint = "both call their file `path`: name each, as in `glob: {query_file: PATTERN}`"
        elif len(shared) > 1:
            hint += "; if they share a column by accident, leave it out with `columns`, or `rename` it"
        near = len(shared) == 1 and len(known) < 10_000 and suggest(ours(row)[0] or "", [c[0] for c in known])
        if near and "?" in near:
            hint = f"{near} If not: {hint}"
        yield Problem(message, part.position(row[-1]), hint)


def show_cells(columns: Sequence[str], cells: Row) -> str:
    """Return cells as words for a message, such as `sample "a", an empty lane`."""
    pairs = zip(columns, cells, strict=True)
    return ", ".join(f"an empty {column}" if cell is None else f'{column} "{cell}"' for column, cell in pairs)


class Spellings:
    """The pipeline's names for columns, so that a header in another letter case still matches."""

    def __init__(self, mentioned: Iterable[str]) -> None:
        self.mentioned = dict.fromkeys(mentioned)
        self._by_fold = {fold(name): name for name in reversed(self.mentioned)}

    def ours(self, theirs: str) -> str:
        """Return the pipeline's spelling of a name in a header."""
        return theirs if theirs in self.mentioned else self._by_fold.setdefault(fold(theirs), theirs)


def declared_columns(spec: TableSpec) -> list[str]:
    """Return the columns that a table's `columns`, `optional`, `rename`, `paths` and `number` name."""
    return list(
        dict.fromkeys([*(spec.columns or ()), *spec.optional, *spec.rename, *spec.paths, *spec.number])
    )


def tested_columns(spec: TableSpec) -> Named:
    """Return the columns that a table's `where`, `unique` and `choices` name."""
    found = dict.fromkeys(spec.where.columns, spec.where.position) if spec.where else {}
    choices = spec.keys.section("choices").key_positions
    return (
        found
        | {column: at for group in spec.unique for column, at in group.items()}
        | {one: choices[one] for one in spec.choices}
    )


def sheet_of(spec: TableSpec, path: str, shown: str, used: Iterable[str], problems: Problems) -> Sheet:
    """Read a table's sheet. `used` are the names that the pipeline has for columns."""
    start = qualified("", spec.position.call, PRIVATE)
    header = () if spec.has_header else tuple(name.removeprefix(start) for name in spec.columns or ())
    expected = [name.removeprefix(start) for name in (*used, *spec.rename.values()) if name.startswith(start)]
    with local_copy(path, spec.position) as local:
        sheet = read_sheet(local, shown, expected, spec.section, header, bool(spec.paths))
    problems.extend(sheet.warnings)
    return replace(
        sheet,
        header=list(map(spec.column, sheet.header)),
        repeated=frozenset(map(spec.column, sheet.repeated)),
    )


def select_columns(
    spec: TableSpec,
    header: Sequence[str],
    rows: Sequence[Row],
    at: Position,
    spellings: Spellings,
    problems: Problems,
    always: Sequence[str] = (),
) -> tuple[list[str], list[Row]]:
    """Apply `rename`, `columns` and `paths`, keeping `always`. Return the names and the rows."""
    places = _renamed(spec, header, at, spellings)
    spare = [header[place] for name, place in places.items() if name not in spellings.mentioned]
    for name in dict.fromkeys([*(spec.columns or ()), *spec.paths, *spec.optional]):
        if name not in places and name not in spec.number:
            message = f'table "{spec.name}" needs the column "{name}", which {at.file} lacks'
            close = difflib.get_close_matches(name, spare, n=1)
            hint = f"it has {abbreviate(header, 30)}. Mend the header, or add `rename: {{{name}: {(close or ['...'])[0]}}}`"
            if name in spec.optional:
                if close := difflib.get_close_matches(name, spare, n=1, cutoff=0.8):
                    message = f'{at.file} lacks the optional column "{name}", but has "{close[0]}"'
                    raise user_error(
                        message, at, "mend the header or, if that is another column, call it something else"
                    )
                continue
            if close or name in (spec.columns or ()) or not places.keys() & spec.paths:
                raise user_error(message, at, hint)
            problems.warn(f"{message}, so its cells are taken to be empty", at, hint)
    names = list(dict.fromkeys([*places, *spec.paths, *spec.optional]))
    if spec.columns is not None:
        tested = [name for name in tested_columns(spec) if name in places]
        names = [
            one
            for one in dict.fromkeys([*always, *declared_columns(spec), *tested])
            if one not in spec.number
        ]
    # One place past the header is always absent.
    pick = picker([places.get(name, len(header)) for name in names])
    return names, [pick((*row, None)) for row in rows]


def numbered(
    spec: TableSpec, columns: Sequence[str], rows: Sequence[Row], at: Position
) -> tuple[list[str], list[Row]]:
    """Add the columns that `number` makes, and end each row with its own number."""
    names, shaped = list(columns), list(rows)
    for name, group in spec.number.items():
        if name in names:
            hint = "choose another name, or list the columns that you need in `columns`"
            message = f'`number` makes the column "{name}", but {at.file} has one'
            raise user_error(message, spec.position, hint)
        for column, position in group.items():
            if column not in names:
                message = f'table "{spec.name}" has no column "{column}"'
                raise user_error(message, position, suggest(column, names))
        cells, counts = picker([names.index(column) for column in group]), Counter[Row]()
        for number, row in enumerate(shaped):
            counts[cells(row)] += 1
            shaped[number] = (*row, str(counts[cells(row)]))
        names.append(name)
    return names, [(*row, number) for number, row in enumerate(shaped, 1)]


def _renamed(spec: TableSpec, header: Sequence[str], at: Position, spellings: Spellings) -> dict[str, int]:
    """Return the index in the header of each column, by the name that the pipeline uses for it."""
    renamed = {}
    for ours, theirs in spec.rename.items():
        if (place := _place_of(theirs, header, at)) is None:
            hint = suggest(theirs, header) if theirs else "'' stands for a first column that has no name"
            raise user_error(f'there is no column "{theirs}" to rename as "{ours}"', at, hint)
        renamed[ours] = place
    kept = {}
    for place, theirs in enumerate(header):
        ours = spellings.ours(theirs)
        is_meant = ours not in spellings.mentioned or ours in renamed or _place_of(ours, header, at) == place
        if theirs and place not in renamed.values():
            kept[ours if is_meant and ours not in kept else theirs] = place
    return dict(sorted((kept | renamed).items(), key=lambda entry: entry[1]))


def _place_of(name: str, header: Sequence[str], at: Position) -> int | None:
    if name in header:
        return header.index(name)
    alike = [theirs for theirs in header if fold(theirs) == fold(name)]
    if len(alike) > 1:
        hint = "spell it exactly as one of them"
        raise user_error(f'"{name}" could mean any of the columns {abbreviate(alike)}', at, hint)
    return header.index(alike[0]) if alike else None
