"""The one question put to tables: which cells go with these?"""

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
    """The distinct cells of `wanted`, among the rows that have the `given` cells and pass `when`.

    With `exists`, such rows are known to be there, so tables that cannot alter the answer are left out.
    """

    def __init__(
        self, catalog: Catalog, wanted: Sequence[str], given: Sequence[str], when: When | None, exists: bool
    ) -> None:
        tested = when.columns if when else ()
        real = [column for column in wanted if not column.startswith("\0")]
        factors = catalog.view([*real, *given, *tested])
        # In a product, the first column changes slowest.
        kept = list(dict.fromkeys(next(f for f in factors if column in f.places) for column in real))
        if exists and (set(tested) <= set(given) or not any(f.places.keys() & tested for f in kept)):
            when, tested = None, ()
        kept += [factor for factor in factors if factor not in kept and factor.places.keys() & tested]

        self.tables = [table for factor in kept for table in factor.tables]
        self.written = [table for table in self.tables if isinstance(table, WrittenTable)]
        relevant = [place for place, column in enumerate(given) if any(column in f.places for f in kept)]
        # Answers for given cells that agree in these are the same.
        self.relevant_cells = picker(relevant)
        self.is_shared = len(relevant) < len(given)
        self._factors = []
        columns: list[str] = []
        for factor in kept:
            own = [column for column in dict.fromkeys([*wanted, *tested]) if column in factor.places]
            numbers = picker([factor.places[table.numbering] for table in factor.tables])
            self._factors.append((*factor.split(given), picker([factor.places[c] for c in own]), numbers))
            columns += own
        self._when = when
        self._tested_cells = picker([columns.index(column) for column in tested])
        self._wanted_cells = picker([columns.index(column) for column in wanted])
        self._is_plain = len(kept) == 1 and not when and columns == list(wanted)

    def ranked(self, given: Row, most: int = limits.JOINED_ROWS) -> dict[Row, Row]:
        """Each answer, in order, with the numbers in `tables` of the first row that gives it."""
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
        if (size := math.prod(map(len, selected))) > (limits.JOINED_ROWS if self._when else most):
            raise (
                TooMany(size)
                if size <= limits.JOINED_ROWS or most < limits.JOINED_ROWS
                else too_many_rows(self.tables, size)
            )
        answers: dict[Row, Row] = {}
        for combination in itertools.product(*(distinct.items() for distinct in selected)):
            cells = sum([pair[0] for pair in combination], ())
            if not self._when or self._when.holds(self._tested_cells(cells)):
                answers.setdefault(self._wanted_cells(cells), sum([pair[1] for pair in combination], ()))
        return answers


class TooMany(Exception):
    def __init__(self, size: int) -> None:
        self.size = size
