"""All the tables: which one owns each column, and which a set of columns needs."""

import itertools
import sys
from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import replace

from workflow.model.errors import Position, Problem, Problems, abbreviate, suggest, user_error
from workflow.model.task import Row
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.tables.joins import JoinOrder, Relation
from workflow.yaml.tables.sources import TableReader
from workflow.yaml.tables.table import Part, StaticTable, Table, without_partner
from workflow.yaml.tables.written import WrittenTable


class Catalog:
    def __init__(self, declaration: Declaration, problems: Problems) -> None:
        self._is_whole = True
        self._owners: dict[str, Table] = {}
        self._relations: dict[tuple[Table, ...], Relation] = {}
        # Those that own a column come before the others that have it.
        self.tables: list[Table] = []
        self._place(self._read(declaration, problems), problems)
        self.written = [table for table in self.tables if isinstance(table, WrittenTable)]
        self._static = [table for table in self.tables if isinstance(table, StaticTable)]
        self._join_order = JoinOrder(self.tables, self._owners, self._relations, ())
        self._needs = {name: self._named_by(step) for name, step in declaration.steps.items()}
        self._refuse_unused(problems)
        for table, other in itertools.permutations(self._static, 2):
            if self._must_cover(other, table):
                problems.extend(without_partner(table, [table.whole], other, [other.whole]))

    def _read(self, declaration: Declaration, problems: Problems) -> list[Table]:
        reader, found = TableReader(declaration, problems), {}
        for name, spec in declaration.tables.items():
            try:
                with problems.collecting():
                    found[name] = reader.read(spec)
            except AlreadyReported:
                pass
        self._is_whole = len(found) == len(declaration.tables)
        for name, tables in found.items():
            others = {
                c
                for other in found
                if other != name
                for table in found[other]
                for c in table.columns
                if c not in table.gained
            }
            if len(tables) > 1 and sum(table.columns[0] in others for table in tables) > 1:
                with problems.collecting():
                    found[name] = [reader.multiplied(declaration.tables[name])]
        return [table for tables in found.values() for table in tables]

    def _place(self, tables: list[Table], problems: Problems) -> None:
        """A partial table comes after those that it annotates, and a written one after its writer's key."""
        remaining = sorted(tables, key=lambda table: table.is_written)
        while ready := [table for table in remaining if self._owners.keys() >= set(table.gained)]:
            promised = {c for t in remaining if not t.partial for c in t.columns if c not in t.gained}
            promised -= self._owners.keys()
            ready = [t for t in ready if not t.partial or promised.isdisjoint(t.columns)] or ready
            table = min(ready, key=self._precedence)
            remaining.remove(table)
            self.tables.append(table)
            for column in table.columns:
                self._owners.setdefault(column, table)
        for table in remaining:
            column = next(column for column in table.gained if column not in self._owners)
            assert isinstance(table, WrittenTable)
            if self._is_whole:
                message = f'step "{table.step.name}" has a task for each {column}, but no table before it has that column'
                problems.add(message, table.step.each[column], suggest(column, self._owners))
        self._is_whole &= not remaining

    def _precedence(self, table: Table) -> tuple[bool, bool, int]:
        """Among partial tables, the main one links to the others or is the longer; the rest are notes on it."""
        if not table.partial or not isinstance(table, StaticTable):
            return table.is_written, False, -sys.maxsize
        return False, self._owners.keys().isdisjoint(table.columns), -len(table.whole.rows)

    def _must_cover(self, table: Table, other: Table) -> bool:
        """Whether each row of `other` needs a partner in `table`. It does in the one that tasks come from."""
        return not table.partial or any(self._owners[column] is table for column in table.shared_with(other))

    @property
    def columns(self) -> list[str]:
        return list(self._owners)

    def has(self, column: str) -> bool:
        return column in self._owners

    def owner(self, column: str, position: Position | None = None, hint: str | None = None) -> Table:
        if column in self._owners:
            return self._owners[column]
        if not self._is_whole:
            raise AlreadyReported
        if table := next((table for table in self.tables if table.name == column), None):
            hint = f'"{column}" is a table; its columns are {abbreviate(table.columns, 30)}'
        hint = (
            hint or suggest(column, self._owners) or "columns come from `tables`, and this pipeline has none"
        )
        raise user_error(f'no table has a column "{column}"', position, hint)

    def view(self, columns: Iterable[str]) -> list[Relation]:
        """Independent relations, whose product has these columns."""
        return self._join_order.view([column for column in columns if self.owner(column)])

    def seen_by(self, step: DeclaredStep) -> "Catalog":
        below = {step.name}
        while self.written and (
            more := {name for name, needs in self._needs.items() if needs & below} - below
        ):
            below |= more
        seen = copy(self)
        unseen = [table for table in self.written if table.step.name in below]
        seen._join_order = JoinOrder(self.tables, self._owners, self._relations, unseen)
        return seen

    def _named_by(self, step: DeclaredStep) -> set[str]:
        owners = (self._owners.get(column) for column in step.columns())
        return {*step.upstream(), *(table.step.name for table in owners if isinstance(table, WrittenTable))}

    def _refuse_unused(self, problems: Problems) -> None:
        for table in self.written:
            if table not in self._owners.values() and table not in {
                t for f in self.view(table.columns) for t in f.tables
            }:
                message = f'table "{table.name}" has no column of its own, so no step would ever use it'
                problems.add(
                    message, table.spec.position, "give it one, such as `keep`, and filter with `when: keep`"
                )

    def joins(self) -> Iterator[str]:
        for table, other in itertools.combinations(self.tables, 2):
            shared = table.shared_with(other)
            if any(self._owners[column] is table for column in shared):
                how = " (partial)" if other.partial or table.partial else ""
                yield f"{table.name} and {other.name} are joined on {', '.join(shared)}{how}"
        factors = self.view(column for table in self._static for column in table.columns)
        names = [" + ".join(table.name for table in factor.tables) for factor in factors]
        if len({name.partition(".")[0] for name in names}) > 1:
            yield f"{' and '.join(names)} share no column, so they multiply"

    def are_joined(self, column: str, others: Iterable[str]) -> bool:
        return any(
            column in factor.places and factor.places.keys() & others
            for factor in self.view([column, *others])
        )

    def check_part(self, table: WrittenTable, key: Row, part: Part) -> Iterator[Problem]:
        others: dict[Table, Part | None] = {other: other.whole for other in self._static}
        others |= {other: other.parts.get(key) for other in self.written if other.gained == table.gained}
        for other, theirs in others.items() if part.rows else ():
            is_joined = other is not table and set(table.shared_with(other)) - set(table.gained)
            if is_joined and theirs and (theirs.rows or not other.is_written):
                if self._must_cover(other, table):
                    yield from without_partner(table, [part], other, [theirs])
                if other.gained == table.gained and self._must_cover(table, other):
                    yield from without_partner(other, [theirs], table, [part])

    def check_whole(self, complete: Sequence[WrittenTable]) -> Iterator[Problem]:
        """Rows whose lack of a partner shows only when every part has been written."""
        parts: dict[Table, list[Part]] = {table: [table.whole] for table in self._static}
        parts |= {table: list(table.parts.values()) for table in complete}
        for table, other in itertools.product(parts, complete):
            is_joined = table is not other and set(table.shared_with(other)) - {*table.gained, *other.gained}
            if is_joined and self._must_cover(other, table) and any(part.rows for part in parts[other]):
                ours = parts[table]
                if set(other.gained) <= set(table.columns):
                    # A task that wrote no rows leaves its parent's rows as they are.
                    key, keys = (
                        table.cells(other.gained),
                        {key for key, part in other.parts.items() if part.rows},
                    )
                    ours = [
                        replace(part, rows=[row for row in part.rows if key(row) in keys]) for part in ours
                    ]
                yield from without_partner(table, ours, other, parts[other])
