"""From the columns that a source has to those of its table: `rename`, `columns`, `paths` and `number`."""

import difflib
from collections import Counter
from collections.abc import Iterable, Sequence

from workflow.model.errors import Position, Problems, abbreviate, suggest, user_error
from workflow.model.task import Row
from workflow.yaml.sheets.header import fold
from workflow.yaml.syntax.declaration import TableSpec
from workflow.yaml.tables.table import picker


class Spellings:
    """The pipeline's names for columns, so that a header in another letter case still matches."""

    def __init__(self, mentioned: Iterable[str]) -> None:
        self.mentioned = dict.fromkeys(mentioned)
        self._by_fold = {fold(name): name for name in reversed(self.mentioned)}

    def ours(self, theirs: str) -> str:
        return theirs if theirs in self.mentioned else self._by_fold.setdefault(fold(theirs), theirs)


def declared_columns(spec: TableSpec) -> list[str]:
    return list(dict.fromkeys([*(spec.columns or ()), *spec.rename, *spec.paths, *spec.number]))


def shape(
    spec: TableSpec,
    header: Sequence[str],
    rows: Sequence[Row],
    at: Position,
    spellings: Spellings,
    problems: Problems,
    always: Sequence[str] = (),
) -> tuple[list[str], list[Row]]:
    """The table's columns, and its rows, each with its number at the end. `always` are kept in any case."""
    places = _renamed(spec, header, at, spellings)
    spare = [header[place] for name, place in places.items() if name not in spellings.mentioned]
    for name in dict.fromkeys([*(spec.columns or ()), *spec.paths]):
        if name not in places and name not in spec.number:
            message = f'table "{spec.name}" needs the column "{name}", which {at.file} lacks'
            close = difflib.get_close_matches(name, spare, n=1)
            hint = f"it has {abbreviate(header, 30)}. Mend the header, or add `rename: {{{name}: {(close or ['...'])[0]}}}`"
            if close or name in (spec.columns or ()) or not places.keys() & spec.paths:
                raise user_error(message, at, hint)
            problems.warn(f"{message}, so its cells are taken to be empty", at, hint)
    names = list(places) if spec.columns is None else [*always, *declared_columns(spec)]
    names = [
        name
        for name in dict.fromkeys([*names, *spec.paths])
        if spec.columns is None or name not in spec.number
    ]
    # One place past the header is always absent.
    pick = picker([places.get(name, len(header)) for name in names])
    shaped = [pick((*row, None)) for row in rows]
    for name, group in spec.number.items():
        if name in names:
            hint = "choose another name, or list the columns that you need in `columns`"
            raise user_error(
                f'`number` makes the column "{name}", but {at.file} has one', spec.position, hint
            )
        for column, position in group.items():
            if column not in names:
                raise user_error(
                    f'table "{spec.name}" has no column "{column}"', position, suggest(column, names)
                )
        cells, counts = picker([names.index(column) for column in group]), Counter[Row]()
        for number, row in enumerate(shaped):
            counts[cells(row)] += 1
            shaped[number] = (*row, str(counts[cells(row)]))
        names.append(name)
    return names, [(*row, number) for number, row in enumerate(shaped, 1)]


def _renamed(spec: TableSpec, header: Sequence[str], at: Position, spellings: Spellings) -> dict[str, int]:
    renamed = {}
    for ours, theirs in spec.rename.items():
        if (place := _place_of(theirs, header, at)) is None:
            raise user_error(
                f'there is no column "{theirs}" to rename as "{ours}"', at, suggest(theirs, header)
            )
        renamed[ours] = place
    kept = {}
    for place, theirs in enumerate(header):
        ours = spellings.ours(theirs)
        is_meant = ours not in spellings.mentioned or ours in renamed or _place_of(ours, header, at) == place
        if place not in renamed.values():
            kept[ours if is_meant and ours not in kept else theirs] = place
    return dict(sorted((kept | renamed).items(), key=lambda entry: entry[1]))


def _place_of(name: str, header: Sequence[str], at: Position) -> int | None:
    if name in header:
        return header.index(name)
    alike = [theirs for theirs in header if fold(theirs) == fold(name)]
    if len(alike) > 1:
        raise user_error(
            f'"{name}" could mean any of the columns {abbreviate(alike)}',
            at,
            "spell it exactly as one of them",
        )
    return header.index(alike[0]) if alike else None
