"""A pipeline's tables: which one owns each column, and the checks that joined rows have partners."""

import itertools
import sys
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from copy import copy

from msgspec.structs import replace

from workflow.model.errors import Position, Problem, Problems, abbreviate, suggest, user_error
from workflow.model.task import Row
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.tables.globs import Searches
from workflow.yaml.tables.joins import JoinOrder, Relation
from workflow.yaml.tables.rules import after_dropping, broken_rules
from workflow.yaml.tables.sources import TableReader
from workflow.yaml.tables.table import Part, StaticTable, Table, unmatched_rows
from workflow.yaml.tables.written import WrittenTable


class Catalog:
    """All the tables of a pipeline. A column's owner is the first table that has it."""

    def __init__(self, declaration: Declaration, problems: Problems, archived: Collection[str] = ()) -> None:
        self.searches = Searches(archived)
        # Each key of some columns with its rank, by those columns and the tables that were joined for them.
        self.keys: dict[tuple[object, ...], dict[Row, Row]] = {}
        self._all_were_read = True
        self._owners: dict[str, Table] = {}
        # A column's owner comes before the other tables that have the column.
        self.tables: list[Table] = []
        self._place(self._read(declaration, problems), problems)
        self.written = [table for table in self.tables if isinstance(table, WrittenTable)]
        self._static = [table for table in self.tables if isinstance(table, StaticTable)]
        self._join_order = JoinOrder(self.tables, self._owners)
        self._needs = {name: self._named_by(step) for name, step in declaration.steps.items()}
        self._refuse_unused(problems)
        self._drop_joined_rows()
        for one in self._static:
            problems.extend(broken_rules(one, one.whole))
        for table, other in itertools.permutations(self._static, 2):
            for name in sorted(table.repeated.intersection(other.columns)):
                message = f'table "{table.name}" would be joined with "{other.name}" on "{name}", which it has twice'
                problems.add(message, table.spec.position, "list the columns that you need in `columns`")
            if self._must_cover(other, table):
                problems.extend(unmatched_rows(table, [table.whole], other, [other.whole]))

    def _drop_joined_rows(self) -> None:
        """Drop the rows that joined only to dropped ones, and so on."""
        changed = [table for table in self._static if table.whole.dropped]
        for other in changed:
            for table in self._static:
                if (kept := after_dropping(table, table.whole, other, other.whole)) is not table.whole:
                    table.whole = kept
                    changed.append(table)

    def without_dropped(self, table: WrittenTable, part: Part) -> Part:
        """Return a written part without the rows that join only to rows which other tables have dropped."""
        for other in self._static:
            part = after_dropping(table, part, other, other.whole)
        return part

    def _read(self, declaration: Declaration, problems: Problems) -> list[Table]:
        reader, found = TableReader(declaration, problems, self.searches), {}
        for name, spec in declaration.tables.items():
            with suppress(AlreadyReported), problems.collecting():
                found[name] = reader.read(spec)
        self._all_were_read = len(found) == len(declaration.tables)
        for name, tables in found.items():
            elsewhere = [table for other in found if other != name for table in found[other]]
            others = {column for table in elsewhere for column in table.own_columns}
            if len(tables) > 1 and sum(table.columns[0] in others for table in tables) > 1:
                with problems.collecting():
                    found[name] = [reader.multiplied(declaration.tables[name])]
        return [table for tables in found.values() for table in tables]

    def _place(self, tables: list[Table], problems: Problems) -> None:
        """Order the tables: a partial one after those that it is left joined to, a written one after its key's."""
        remaining = sorted(tables, key=lambda table: table.is_written)
        while ready := [table for table in remaining if self._owners.keys() >= set(table.gained)]:
            promised = {c for t in remaining if not t.partial for c in t.own_columns}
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
            if self._all_were_read:
                message = f'step "{table.step.name}" has a task for each {column}, but no table before it has that column'
                problems.add(message, table.step.each[column], suggest(column, self._owners))
        self._all_were_read &= not remaining

    def _precedence(self, table: Table) -> tuple[bool, bool, int]:
        """Return a sort key. Of partial tables, one that shares a column with those placed is first, then the longest."""
        if not table.partial or not isinstance(table, StaticTable):
            return table.is_written, False, -sys.maxsize
        return False, self._owners.keys().isdisjoint(table.columns), -len(table.whole.rows)

    def _must_cover(self, table: Table, other: Table) -> bool:
        """Return whether each row of `other` needs a partner in `table`: it is not partial, or owns a shared column."""
        return not table.partial or any(self._owners[column] is table for column in table.shared_with(other))

    def columns_of(self, call: str) -> list[str]:
        """Return the columns that a sub-pipeline can name or, with "", that the pipeline itself can."""
        return [column for column, table in self._owners.items() if table.spec.position.call == call]

    def has(self, column: str) -> bool:
        return column in self._owners

    def owner(self, column: str, position: Position | None = None, hint: str | None = None) -> Table:
        """Return the table that owns a column, or raise an error at `position`."""
        if column in self._owners:
            return self._owners[column]
        if not self._all_were_read:
            raise AlreadyReported
        if table := next((table for table in self.tables if table.name == column), None):
            hint = f'"{column}" is a table; its columns are {abbreviate(table.columns, 30)}'
        hint = hint or suggest(column, self.columns_of(position.call if position else ""))
        hint = hint or "columns come from `tables`, and this pipeline has none"
        raise user_error(f'no table has a column "{column}"', position, hint)

    def cells(self, column: str, with_dropped: bool = False) -> list[str]:
        """Return a column's distinct cells, or none if a step has yet to write its table."""
        if not isinstance(table := self._owners.get(column), StaticTable):
            return []
        place = table.columns.index(column)
        rows = itertools.chain(table.whole.rows, table.whole.dropped if with_dropped else ())
        return list(dict.fromkeys(row[place] for row in rows if row[place]))

    def join(self, columns: Iterable[str]) -> list[Relation]:
        """Join the tables that `columns` need. Return relations that share no column: the rows are their product."""
        return self._join_order.join([column for column in columns if self.owner(column)])

    def seen_by(self, step: DeclaredStep) -> "Catalog":
        """Return the catalog for one step, which never joins through a table written by it or downstream of it."""
        below = {step.name}
        while self.written:
            more = {name for name, needs in self._needs.items() if needs & below}
            if more <= below:
                break
            below |= more
        seen = copy(self)
        unseen = [table for table in self.written if table.step.name in below]
        seen._join_order = self._join_order.without_links(unseen)
        return seen

    def _named_by(self, step: DeclaredStep) -> set[str]:
        owners = (self._owners.get(column) for column in step.columns())
        return {*step.upstream(), *(table.step.name for table in owners if isinstance(table, WrittenTable))}

    def _refuse_unused(self, problems: Problems) -> None:
        for table in self.written:
            if table in self._owners.values():
                continue
            if not any(table in factor.tables for factor in self.join(table.columns)):
                message = f'table "{table.name}" has no column of its own, so no step would ever use it'
                hint = "give it one, such as `keep`, and filter with `when: keep`"
                problems.add(message, table.spec.position, hint)

    def describe_joins(self) -> Iterator[str]:
        """Yield a line for `wf plan` about each join, and one about the tables that form a product."""
        for table, other in itertools.combinations(self.tables, 2):
            shared = table.shared_with(other)
            if (
                any(self._owners[column] is table for column in shared)
                and table.spec.position.call == other.spec.position.call
            ):
                how = " (partial)" if other.partial or table.partial else ""
                yield f"{table.name} and {other.name} are joined on {', '.join(shared)}{how}"
        factors = self.join(
            column for table in self._static if not table.spec.position.call for column in table.columns
        )
        names = [" + ".join(table.name for table in factor.tables) for factor in factors]
        if len({name.partition(".")[0] for name in names}) > 1:
            yield f"{' and '.join(names)} share no column, so they multiply"

    def are_joined(self, column: str, others: Iterable[str]) -> bool:
        """Return whether a join, and not a mere product, relates `column` to any of `others`."""
        factors = self.join([column, *others])
        return any(column in factor.places and factor.places.keys() & others for factor in factors)

    def check_part(self, table: WrittenTable, key: Row, part: Part) -> Iterator[Problem]:
        """Yield the rows that lack a partner now that the task with this key has written `part`."""
        others: dict[Table, Part | None] = {other: other.whole for other in self._static}
        others |= {other: other.parts.get(key) for other in self.written if other.gained == table.gained}
        for other, theirs in others.items() if part.rows else ():
            is_joined = other is not table and set(table.shared_with(other)) - set(table.gained)
            if is_joined and theirs and (theirs.rows or not other.is_written):
                if self._must_cover(other, table):
                    yield from unmatched_rows(table, [part], other, [theirs])
                if other.gained == table.gained and self._must_cover(table, other):
                    yield from unmatched_rows(other, [theirs], table, [part])

    def check_whole(self, complete: Sequence[WrittenTable]) -> Iterator[Problem]:
        """Yield the rows whose lack of a partner shows only once every part of the `complete` tables is written."""
        parts: dict[Table, list[Part]] = {table: [table.whole] for table in self._static}
        parts |= {table: list(table.parts.values()) for table in complete}
        for table, other in itertools.product(parts, complete):
            is_joined = table is not other and set(table.shared_with(other)) - {*table.gained, *other.gained}
            if is_joined and self._must_cover(other, table) and any(part.rows for part in parts[other]):
                ours = parts[table]
                if set(other.gained) <= set(table.columns):
                    # A task that wrote no rows leaves its parent's rows as they are.
                    key = table.cells(other.gained)
                    keys = {key for key, part in other.parts.items() if part.rows}
                    ours = [replace(one, rows=[row for row in one.rows if key(row) in keys]) for one in ours]
                yield from unmatched_rows(table, ours, other, parts[other])
