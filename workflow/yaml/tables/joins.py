"""Joins of tables. `JoinOrder` picks the tables, and `Join` and `Product` make the rows when they are asked for.

Tables are joined on all the columns that they share. With a table of `sample` that has the rows (a) and (b):

    inner join  sample, lane: (a, 1), (b, 2)       gives (a, 1), (b, 2); a missing b would be an error
    left join   sample, note: (a, x), `partial`    gives (a, x), (b, None)
    product     k: (21), (31)                      gives (a, 21), (a, 31), (b, 21), (b, 31)
"""

import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Sequence
from copy import copy

from workflow.model import limits
from workflow.model.errors import PipelineError, user_error
from workflow.model.task import Group, Node, Pending, Row, Task
from workflow.yaml.tables.table import Part, Picker, Table, grouped, picker, show_cells

# Takes the cells of some columns, and returns the rows that have them.
Selector = Callable[[Row], Sequence[Row]]


class Relation(ABC):
    """The rows of one or more joined tables, which are looked up by the cells of any of its columns."""

    def __init__(self, tables: Sequence[Table], columns: Sequence[str]) -> None:
        self.tables, self.columns = tables, columns
        self.places = {column: place for place, column in enumerate(columns)}
        self._selectors: dict[tuple[str, ...], Selector] = {}

    def selector(self, columns: Sequence[str]) -> tuple[Selector, Picker]:
        """Return a selector on those of `columns` that this relation has, and a picker of their cells."""
        places = [place for place, column in enumerate(columns) if column in self.places]
        ours = tuple(columns[place] for place in places)
        if ours not in self._selectors:
            self._selectors[ours] = self._make_selector(ours)
        return self._selectors[ours], picker(places)

    @abstractmethod
    def _make_selector(self, columns: tuple[str, ...]) -> Selector: ...


class Product(Relation):
    """The product of relations that share no column. The product of none is one row with no cells."""

    def __init__(self, factors: Sequence[Relation]) -> None:
        tables = [table for factor in factors for table in factor.tables]
        super().__init__(tables, [column for factor in factors for column in factor.columns])
        self._factors = factors

    def _make_selector(self, columns: tuple[str, ...]) -> Selector:
        parts = [factor.selector(columns) for factor in self._factors]

        def select(cells: Row) -> Sequence[Row]:
            selected = [select(pick(cells)) for select, pick in parts]
            if (size := math.prod(map(len, selected))) > limits.JOINED_ROWS:
                raise too_many_rows(self.tables, size)
            return [sum(rows, ()) for rows in itertools.product(*selected)]

        return select


class Join(Relation):
    """An inner join of `parent` with `table`, except that a row with no partner is an error and is not dropped.

    It is a left join, in which that row stays and gets absent cells, if the table is `partial` or its part is empty.
    """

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
        self._dropped: dict[Part, set[Row]] = {}

    def _make_selector(self, columns: tuple[str, ...]) -> Selector:
        select_above, inherited_cells = self._parent.selector(columns)
        own = [place for place, column in enumerate(columns) if column not in self._parent.places]
        own_cells, row_cells = picker(own), picker([self.places[columns[place]] for place in own])
        indexes: dict[Row, dict[Row, list[Row]]] = {}
        awaited: dict[Row, Group] = {}

        def select(cells: Row) -> Sequence[Row]:
            inherited = inherited_cells(cells)
            if (index := indexes.get(inherited)) is None:
                group = awaited.get(inherited)
                if group and not all(task.has_news for task in reversed(group.tasks)):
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
        """Join rows of the parent with the table. Raises Pending if a part has yet to be written."""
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
            self._dropped[part] = set(map(table.cells(self._shared), part.dropped))
        if None in cells:
            return self._padding
        found = self._partners[part].get(cells)
        if not found and cells in self._dropped[part]:
            return []
        if not found and part.rows and not table.partial:
            message = f'{show_cells(self._shared, cells)} has no row in table "{table.name}"'
            raise user_error(message, table.spec.position, "add the row, or give the table `partial: true`")
        return found or self._padding


def too_many_rows(tables: Sequence[Table], size: int) -> PipelineError:
    names = " and ".join(f'"{table.name}"' for table in tables)
    message = f"tables {names} together make {size:,} rows, over the limit of {limits.JOINED_ROWS:,}"
    hint = "check that they share the column that should join them"
    return user_error(message, tables[-1].spec.position, hint)


class JoinOrder:
    """Chooses the tables that some columns need, and the order in which they are joined."""

    def __init__(self, tables: Sequence[Table], owners: dict[str, Table]) -> None:
        self._tables, self._owners = tables, owners
        self._relations: dict[tuple[Table, ...], Relation] = {}
        # A partial table that owns a column is left joined, last. It never links others or limits their product.
        self._left_joined = {table for table in owners.values() if table.partial}
        self._links = [table for table in tables if table not in self._left_joined]

    def without_links(self, tables: Collection[Table]) -> "JoinOrder":
        """Return a copy that never joins through these tables. It shares the joins that have been made."""
        other = copy(self)
        other._links = [table for table in self._links if table not in tables]
        return other

    def join(self, columns: Iterable[str]) -> list[Relation]:
        """Join the tables that `columns` need. Return relations that share no column: the rows are their product."""
        remaining, factors = self._needed(columns), list[Relation]()
        written = [table for table in remaining if table.gained and not table.partial]
        looked_up = {column for table in written for column in table.own_columns}
        while remaining:
            present = {column for factor in factors for column in factor.columns}
            ready = [table for table in remaining if present >= set(table.gained)]
            table = min(ready, key=lambda one: self._precedence(one, present, looked_up))
            remaining.remove(table)
            touched = [factor for factor in factors if factor.places.keys() & table.columns]
            key = (*(joined for factor in touched for joined in factor.tables), table)
            if key not in self._relations:
                self._relations[key] = Join(touched[0] if len(touched) == 1 else Product(touched), table)
            factors = [factor for factor in factors if factor not in touched] + [self._relations[key]]
        return factors

    def _precedence(self, table: Table, present: set[str], looked_up: set[str]) -> tuple[bool, ...]:
        """Return a sort key: joins, then products, then tables that written rows look up, then left joins."""
        is_product = present.isdisjoint(table.columns)
        return table in self._left_joined, is_product, is_product and not looked_up.isdisjoint(table.columns)

    def _needed(self, columns: Iterable[str]) -> list[Table]:
        """Return the columns' owners and the tables that link them, using a written link only if no other will do."""
        required = self._with_keys(self._owners[column] for column in columns)
        kept = self._pruned(required, [table for table in self._links if not table.is_written])
        has_written_link = any(table.is_written and table not in required for table in self._links)
        if has_written_link and len(_components(kept)) > 1:
            linked = self._pruned(required, self._links)
            if len(_components(linked)) < len(_components(kept)):
                return self._pruned(self._with_keys(linked), linked)
        return kept

    def _with_keys(self, tables: Iterable[Table]) -> set[Table]:
        """Return the tables, and the owners of the key columns that the written ones gain."""
        found, waiting = set(), list(tables)
        while waiting:
            found.add(table := waiting.pop())
            waiting += (self._owners[column] for column in table.gained)
        return found

    def _pruned(self, required: set[Table], links: Sequence[Table]) -> list[Table]:
        kept = [table for table in self._tables if table in required or table in links]
        while spare := next((t for t in kept[::-1] if t not in required and _links_nothing(t, kept)), None):
            kept.remove(spare)
        return kept


def _links_nothing(table: Table, tables: Sequence[Table]) -> bool:
    """Return whether the other tables are joined just as well without this one."""
    others = [other for other in tables if other is not table]
    shared = {column for other in others for column in table.shared_with(other)}
    # The key that a written table gains is its writer's, and says nothing of how those columns relate.
    return shared <= set(table.gained) or any(shared.issubset(other.columns) for other in others)


def _components(tables: Iterable[Table]) -> list[set[str]]:
    """Return the columns of each group of tables that are connected by shared columns."""
    groups: list[set[str]] = []
    for table in tables:
        touched = [group for group in groups if not group.isdisjoint(table.columns)]
        groups = [group for group in groups if group not in touched]
        groups.append(set(table.columns).union(*touched))
    return groups
