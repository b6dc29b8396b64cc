"""From a step's `each` and `when` to its tasks, as the tables that they need become known."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from workflow.model import limits
from workflow.model.errors import PipelineError, suggest, user_error
from workflow.model.task import Later, Row, Step, Task
from workflow.yaml.syntax.declaration import DeclaredStep, templates_in
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tables.query import Query, TooMany
from workflow.yaml.tables.table import Picker, StaticTable, Table, picker, show_cells
from workflow.yaml.tables.written import WrittenTable


@dataclass
class Budget:
    """Tasks that the pipeline may still have."""

    left: int = limits.TASKS


class StepTasks:
    """Works out the keys of one step. `spec` is the step as the engine sees it, and holds its tasks."""

    def __init__(self, step: DeclaredStep, catalog: Catalog, budget: Budget) -> None:
        self.declared, self.name, self.each = step, step.name, tuple(step.each)
        self.catalog = catalog = catalog.seen_by(step)
        self._budget = budget
        for column, position in step.each.items():
            catalog.owner(column, position, f"write `each: [{column}]`" if "," in column else None)
        if step.when:
            for column in step.when.columns:
                catalog.owner(
                    column,
                    step.when.position,
                    None if catalog.has(column) else _meant_in_when(column, catalog),
                )
        self.writes = [table for table in catalog.written if table.step is step]
        self._by_key = Query(catalog, self.each, self.each, step.when, exists=False)
        self.awaits = self._by_key.written
        self._stages = list(self._plan_stages())
        self.spec = self._spec_of(step)
        self.tasks, self.root = self.spec.tasks, self.spec.root
        self._static: list[Task | Later] | None = None

    def _spec_of(self, step: DeclaredStep) -> Step:
        """Describe the step for the engine. `Plan` adds what depends on other steps, and the fields."""
        function, path = step.function, step.env.get("PATH")
        code = (
            "_".join(step.script.texts)
            if step.script
            else "\n".join(function.sources.values() if function else ())
        )
        terms = {(term.scope, term.name) for placeholder in step.placeholders() for term in placeholder.terms}
        return Step(
            step.name,
            step.recipe,
            outputs=step.outputs,
            each=self.each,
            awaits={table.name: table.step.name for table in self.awaits},
            gives_tasks=bool(self.writes),
            gives_paths=any(table.spec.paths for table in self.writes),
            code=code,
            uses_name=("task", "name") in terms or bool(function and re.search(r"\btask\b", code)),
            function=function,
            arguments=(*(f"in.{name}" for name in step.inputs), *(f"with.{name}" for name in step.values)),
            is_iterative=step.iteration is not None,
            has_ranks=step.mpi is not None,
            resources={key: next(templates_in(tree)).position for key, tree in step.resources.items()},
            env=tuple(step.env),
            own_path=None if path is None else "" if path.placeholders else path.source,
            kind=step.kind,
            is_generator=step.is_generator,
            always=step.always,
            retries=step.retries,
            pack=step.pack,
            secrets=tuple(step.secrets),
            tools=tuple(step.tools),
            software=step.software,
            description=step.description,
            position=step.position,
        )

    def _plan_stages(self) -> Iterator[tuple[tuple[str, ...], Query]]:
        """Key columns are settled one written table at a time, so that each writer's rows start at once."""
        when, known = self.declared.when, tuple[str, ...]()
        for count in range(len(self.awaits)):
            ready = self.awaits[:count]
            columns = tuple(column for column in self.each if self._needs_only(ready, column))
            if len(columns) > len(known):
                early = when if when and self._needs_only(ready, *when.columns) else None
                yield columns, Query(self.catalog, columns, known, early, exists=False)
                known = columns
        yield self.each, Query(self.catalog, self.each, known, when, exists=False)

    def _needs_only(self, written: list[WrittenTable], *columns: str) -> bool:
        tables = (table for factor in self.catalog.view(columns) for table in factor.tables)
        return all(table in written for table in tables if table.is_written)

    def expand(self, prefix: Later) -> list[Task | Later]:
        """Its tasks, or longer prefixes. Raises Pending if a table has yet to be written."""
        if self._static is not None:
            return self._static
        # Each stage settles more columns than the one before it, but for the last.
        stage = 1 + max(
            (at for at, one in enumerate(self._stages[:-1]) if len(one[0]) <= len(prefix.cells)), default=-1
        )
        columns, query = self._stages[stage]
        try:
            found = query.ranked(tuple(prefix.cells.values()), self._budget.left)
        except TooMany as error:
            raise self._too_many(error.size) from None
        if len(found) > self._budget.left + len(self.tasks):
            raise self._too_many(len(found))
        if stage < len(self._stages) - 1:
            return [Later(self.spec, dict(zip(columns, cells, strict=True))) for cells in found]
        tasks: list[Task | Later] = [
            task for key, rank in found.items() if (task := self._task(key, rank, query))
        ]
        if not self.awaits:
            self._static = tasks
        return tasks

    def find(self, key: Row) -> Task | None:
        """The task with this key, unless `when` dropped its rows."""
        if (task := self.tasks.get(key)) or None in key:
            return task
        if not self.awaits:
            self.expand(self.root)
            return self.tasks.get(key)
        rank = self._by_key.ranked(key).get(key)
        return None if rank is None else self._task(key, rank, self._by_key)

    def _task(self, key: Row, rank: Row, query: Query) -> Task | None:
        if None in key:
            self._refuse_absent(key, dict(zip(query.tables, rank, strict=True)))
            return None
        if key not in self.tasks:
            self._budget.left -= 1
        return self.spec.task(key, rank)

    def _refuse_absent(self, key: Row, numbers: dict[Table, int]) -> None:
        """Unless the cell is absent because a task wrote no rows, which makes no task."""
        absent = [column for column, cell in zip(self.each, key, strict=True) if cell is None]
        owners = [self.catalog.owner(column) for column in absent]
        empty = [
            table
            for table, number in numbers.items()
            if table.is_written and not table.partial and not number
        ]
        if any(column in table.columns[len(table.gained) :] for table in empty for column in absent):
            return
        table, position = owners[0], self.declared.each[absent[0]]
        if isinstance(table, StaticTable) and numbers[table]:
            position = table.whole.position(numbers[table])
        message = (
            f'step "{self.name}" has a task for each {absent[0]}, but a row has {show_cells(self.each, key)}'
        )
        raise user_error(message, position, f"fill the cell, or drop such rows with `when: {absent[0]}`")

    def _too_many(self, size: int) -> PipelineError:
        message = f'step "{self.name}" would have {size:,} tasks, over the limit of {limits.TASKS:,} in all'
        hint = "tables that share no column multiply: check `each`, or run the data in batches"
        return user_error(message, self.declared.position, hint)

    def key_cells(self, columns: list[str]) -> Picker:
        return picker([self.each.index(column) for column in columns])


def _meant_in_when(name: str, catalog: Catalog) -> str:
    if "." in name:
        return "`when` reads columns, not outputs: have that step write a table, and test its column"
    return f"for text, write '{name}'; for a column, {suggest(name, catalog.columns) or 'add a table'}"
