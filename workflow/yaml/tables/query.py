"""Selecting from joined tables, which is how every key, column and reference gets its rows."""

import itertools
import math
from collections.abc import Sequence

from workflow.model import limits
from workflow.model.task import Node, Pending, Row
from workflow.yaml.syntax.when import When
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tables.joins import too_many_rows
from workflow.yaml.tables.table import picker
from workflow.yaml.tables.written import WrittenTable


class Query:
    """SELECT DISTINCT `wanted` from the joined tables, among the rows that have the `given` cells and pass `when`.

    `exists` promises that there are such rows, so tables that cannot alter the answer are left out.
    """

    def __init__(
        self, catalog: Catalog, wanted: Sequence[str], given: Sequence[str], when: When | None, exists: bool
    ) -> None:
        tested = when.columns if when else ()
        real = [column for column in wanted if not column.startswith("\0")]
        factors = catalog.join([*real, *given, *tested])
        # In a product, the first column changes slowest.
        kept = list(dict.fromkeys(next(f for f in factors if column in f.places) for column in real))
        if exists and (set(tested) <= set(given) or not any(f.places.keys() & tested for f in kept)):
            when, tested = None, ()
        kept += [factor for factor in factors if factor not in kept and factor.places.keys() & tested]

        self.tables = [table for factor in kept for table in factor.tables]
        self.written = [table for table in self.tables if isinstance(table, WrittenTable)]
        relevant = [place for place, column in enumerate(given) if any(column in f.places for f in kept)]
        # Picks the given cells on which the answer depends. If that is not all, tasks can share answers.
        self.relevant_cells = picker(relevant)
        self.is_shared = len(relevant) < len(given)
        self._factors = []
        columns: list[str] = []
        for factor in kept:
            own = [column for column in dict.fromkeys([*wanted, *tested]) if column in factor.places]
            numbers = picker([factor.places[table.numbering] for table in factor.tables])
            self._factors.append((*factor.selector(given), picker([factor.places[c] for c in own]), numbers))
            columns += own
        self._when = when
        self._tested_cells = picker([columns.index(column) for column in tested])
        self._wanted_cells = picker([columns.index(column) for column in wanted])
        self._is_plain = len(kept) == 1 and not when and columns == list(wanted)

    def ranked(self, given: Row, most: int = limits.JOINED_ROWS) -> dict[Row, Row]:
        """Return the answers in order, each with its rank: the row numbers, in `tables`, that first give it."""
        selected, awaited = [], list[Node]()
        for select, given_cells, own_cells, numbers in self._factors:
            distinct: dict[Row, Row] = {}
            try:
                for row in select(given_cells(given)):
                    if (cells := own_cells(row)) not in distinct:
                        distinct[cells] = numbers(row)
            except Pending as pending:
                awaited += pending.nodes
            selected.append(distinct)
        if awaited:
            raise Pending(awaited)
        if self._is_plain:
            return selected[0]
        size = math.prod(map(len, selected))
        if size > (limits.JOINED_ROWS if self._when else most):
            raise TooManyAnswers(size) if most < limits.JOINED_ROWS else too_many_rows(self.tables, size)
        answers: dict[Row, Row] = {}
        for combination in itertools.product(*(distinct.items() for distinct in selected)):
            cells = sum([pair[0] for pair in combination], ())
            if not self._when or self._when.holds(self._tested_cells(cells)):
                answers.setdefault(self._wanted_cells(cells), sum([pair[1] for pair in combination], ()))
        return answers


class TooManyAnswers(Exception):
    """A query has more answers than its caller allows. The argument is their number."""
