"""The tables as one step sees them: only those that its columns need, joined in a safe order."""

from collections.abc import Collection, Iterable, Sequence

from workflow.yaml.tables.relations import Join, Product, Relation
from workflow.yaml.tables.table import Table


class JoinOrder:
    def __init__(
        self,
        tables: Sequence[Table],
        owners: dict[str, Table],
        relations: dict[tuple[Table, ...], Relation],
        unseen: Collection[Table],
    ) -> None:
        """`unseen` are written by the step itself or downstream of it, so they cannot link its columns."""
        self._tables, self._owners, self._relations = tables, owners, relations
        # A partial table with columns of its own annotates rows. It neither links tables nor limits their product.
        self._notes = {table for table in owners.values() if table.partial}
        self._links = [table for table in tables if table not in self._notes and table not in unseen]

    def view(self, columns: Iterable[str]) -> list[Relation]:
        """Independent relations, whose product has these columns."""
        remaining, factors = self._needed(columns), list[Relation]()
        written = [table for table in remaining if table.gained and not table.partial]
        looked_up = {column for table in written for column in table.columns[len(table.gained) :]}
        while remaining:
            present = {column for factor in factors for column in factor.columns}
            ready = [table for table in remaining if present >= set(table.gained)]
            table = min(
                ready,
                key=lambda one: (
                    one in self._notes,
                    present.isdisjoint(one.columns),
                    present.isdisjoint(one.columns) and not looked_up.isdisjoint(one.columns),
                ),
            )
            remaining.remove(table)
            touched = [factor for factor in factors if factor.places.keys() & table.columns]
            key = (*(joined for factor in touched for joined in factor.tables), table)
            if key not in self._relations:
                self._relations[key] = Join(touched[0] if len(touched) == 1 else Product(touched), table)
            factors = [factor for factor in factors if factor not in touched] + [self._relations[key]]
        return factors

    def _needed(self, columns: Iterable[str]) -> list[Table]:
        """The columns' owners, and the tables that link them. A written one only if nothing else does."""
        required = self._with_keys(self._owners[column] for column in columns)
        kept = self._pruned(required, [table for table in self._links if not table.is_written])
        if (
            any(table.is_written and table not in required for table in self._links)
            and len(_islands(kept)) > 1
        ):
            linked = self._pruned(required, self._links)
            if len(_islands(linked)) < len(_islands(kept)):
                return self._pruned(self._with_keys(linked), linked)
        return kept

    def _with_keys(self, tables: Iterable[Table]) -> set[Table]:
        found, waiting = set(), list(tables)
        while waiting:
            found.add(table := waiting.pop())
            waiting += (self._owners[column] for column in table.gained)
        return found

    def _pruned(self, required: set[Table], links: Sequence[Table]) -> list[Table]:
        kept = [table for table in self._tables if table in required or table in links]
        while spare := next(
            (t for t in reversed(kept) if t not in required and _links_nothing(t, kept)), None
        ):
            kept.remove(spare)
        return kept


def _links_nothing(table: Table, tables: Sequence[Table]) -> bool:
    others = [other for other in tables if other is not table]
    shared = {column for other in others for column in table.shared_with(other)}
    # The key that a written table gains is its writer's, and says nothing of how those columns relate.
    return shared <= set(table.gained) or any(shared.issubset(other.columns) for other in others)


def _islands(tables: Iterable[Table]) -> list[set[str]]:
    islands: list[set[str]] = []
    for table in tables:
        touched = [island for island in islands if not island.isdisjoint(table.columns)]
        islands = [island for island in islands if island not in touched] + [
            set(table.columns).union(*touched)
        ]
    return islands
