"""Joined tables, worked out only as far as they are asked about."""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from workflow.model import limits
from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Group, Node, Pending, Row, Task
from workflow.yaml.tables.table import Part, Table, grouped, picker, show_cells

# From the cells of some columns to the rows that have them.
Selector = Callable[[Row], Sequence[Row]]


class Relation(ABC):
    def __init__(self, tables: Sequence[Table], columns: Sequence[str]) -> None:
        self.tables, self.columns = tables, columns
        self.places = {column: place for place, column in enumerate(columns)}
        self._selectors: dict[tuple[str, ...], Selector] = {}

    def selector(self, columns: Sequence[str]) -> Selector:
        if (key := tuple(columns)) not in self._selectors:
            self._selectors[key] = self._make_selector(key)
        return self._selectors[key]

    def split(self, columns: Sequence[str]) -> tuple[Selector, Callable[[Row], Row]]:
        """A selector on those of the columns that it has, and the way to pick their cells."""
        ours = [place for place, column in enumerate(columns) if column in self.places]
        return self.selector([columns[place] for place in ours]), picker(ours)

    @abstractmethod
    def _make_selector(self, columns: tuple[str, ...]) -> Selector: ...


class Product(Relation):
    """Of nothing, it is one row with no cells."""

    def __init__(self, factors: Sequence[Relation]) -> None:
        tables = [table for factor in factors for table in factor.tables]
        super().__init__(tables, [column for factor in factors for column in factor.columns])
        self._factors = factors

    def _make_selector(self, columns: tuple[str, ...]) -> Selector:
        parts = [factor.split(columns) for factor in self._factors]

        def select(cells: Row) -> Sequence[Row]:
            selected = [select(pick(cells)) for select, pick in parts]
            if (size := math.prod(map(len, selected))) > limits.JOINED_ROWS:
                raise too_many_rows(self.tables, size)
            return [sum(rows, ()) for rows in itertools.product(*selected)]

        return select


class Join(Relation):
    """Each row of the parent, once for each of its partners in the table, or once with absent cells."""

    def __init__(self, parent: Relation, table: Table) -> None:
        self._parent, self._table = parent, table
        self._shared = [column for column in table.columns if column in parent.places]
        added = [column for column in table.columns if column not in parent.places]
        super().__init__([*parent.tables, table], [*parent.columns, *added, table.numbering])
        self._added = picker([*map(table.columns.index, added), len(table.columns)])
        self._padding = [(*[None] * len(added), 0)]
        self._shared_cells = picker([parent.places[column] for column in self._shared])
        self._gained_cells = picker([parent.places[column] for column in table.gained])
        self._partners: dict[Part, dict[Row, list[Row]]] = {}

    def _make_selector(self, columns: tuple[str, ...]) -> Selector:
        select_above, inherited_cells = self._parent.split(columns)
        own = [place for place, column in enumerate(columns) if column not in self._parent.places]
        own_cells, row_cells = picker(own), picker([self.places[columns[place]] for place in own])
        indexes: dict[Row, dict[Row, list[Row]]] = {}
        awaited: dict[Row, Group] = {}

        def select(cells: Row) -> Sequence[Row]:
            inherited = inherited_cells(cells)
            if (index := indexes.get(inherited)) is None:
                if (group := awaited.get(inherited)) and not all(
                    task.result for task in reversed(group.tasks)
                ):
                    raise Pending([group])
                try:
                    index = indexes[inherited] = grouped(self._extend(select_above(inherited)), row_cells)
                except Pending as pending:
                    if writers := [node for node in pending.nodes if isinstance(node, Task)]:
                        awaited[inherited] = group = Group(writers)
                        raise Pending([group]) from None
                    raise
            return index.get(own_cells(cells), ())

        return select

    def _extend(self, rows: Sequence[Row]) -> Sequence[Row]:
        if not self._parent.columns:
            part = self._table.part(())
            return part.rows or (self._padding if self._table.is_written else [])
        parts, awaited = {}, list[Node]()
        for gained in dict.fromkeys(map(self._gained_cells, rows)):
            try:
                parts[gained] = self._table.part(gained)
            except Pending as pending:
                awaited += pending.nodes
        if awaited:
            raise Pending(awaited)
        partners = [self._partners_of(row, parts[self._gained_cells(row)]) for row in rows]
        if (size := sum(map(len, partners))) > limits.JOINED_ROWS:
            raise too_many_rows(self.tables, size)
        return [row + partner for row, found in zip(rows, partners, strict=True) for partner in found]

    def _partners_of(self, row: Row, part: Part) -> list[Row]:
        table, cells = self._table, self._shared_cells(row)
        if part not in self._partners:
            groups = grouped(part.rows, table.cells(self._shared))
            self._partners[part] = {key: list(map(self._added, rows)) for key, rows in groups.items()}
        if None in cells:
            return self._padding
        found = self._partners[part].get(cells)
        if not found and part.rows and not table.partial:
            message = f'{show_cells(self._shared, cells)} has no row in table "{table.name}"'
            raise user_error(message, table.spec.position, "add the row, or give the table `partial: true`")
        return found or self._padding


def too_many_rows(tables: Sequence[Table], size: int) -> PipelineError:
    names = " and ".join(f'"{table.name}"' for table in tables)
    message = f"tables {names} together make {size:,} rows, over the limit of {limits.JOINED_ROWS:,}"
    return user_error(
        message, tables[-1].spec.position, "check that they share the column that should join them"
    )
