"""From a step's `each` and `when` to its tasks, as the tables that they need become known."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import chain

from msgspec import Struct

from workflow.model import limits
from workflow.model.addresses import secrets_in
from workflow.model.errors import PipelineError, Problems, suggest, user_error
from workflow.model.names import PRIVATE
from workflow.model.task import Later, Pending, Row, Step, Task
from workflow.yaml.syntax.declaration import DeclaredStep, templates_in
from workflow.yaml.syntax.when import When, conjoined
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tables.query import Query, TooManyAnswers
from workflow.yaml.tables.table import Picker, StaticTable, Table, picker, show_cells
from workflow.yaml.tables.written import WrittenTable


class Budget(Struct):
    """How many more tasks, and bytes of values, the pipeline may have. All its steps share one."""

    left: int = limits.TASKS
    room: int = limits.BUILT_BYTES


class StepTasks:
    """Works out the keys of one step's tasks. `spec` is the step as the engine sees it, and holds the tasks."""

    def __init__(self, step: DeclaredStep, catalog: Catalog, budget: Budget) -> None:
        self.declared, self.name, self.each = step, step.name, tuple(step.each)
        self.catalog = catalog = catalog.seen_by(step)
        self.budget = budget
        _check_columns(step, catalog)
        _join_filtered_tables(step, catalog)
        self.writes = [table for table in catalog.written if table.step is step]
        self._by_key = Query(catalog, self.each, self.each, step.when, exists=False)
        self.awaits = self._by_key.written
        self._stages = list(self._plan_stages())
        self.spec = self._spec_of(step)
        self.tasks, self.root = self.spec.tasks, self.spec.root
        self._static: list[Task | Later] | None = None
        # Set by the step's `Binder`: whether its gates fail for a key, with no task's value needed to tell.
        self.is_ruled_out: Callable[[Task], bool] | None = None

    def _spec_of(self, step: DeclaredStep) -> Step:
        """Describe the step for the engine. `Plan` adds what depends on other steps, and the fields."""
        function, path = step.function, step.env.get("PATH")
        sources = function.sources.values() if function else ()
        code = (
            "_".join(step.script.texts)
            if step.script
            else step.runner.code
            if step.runner
            else "\n".join(sources)
        )
        terms = {
            (term.scope, term.name)
            for placeholder in (*step.placeholders(), *step.borrowed)
            for term in placeholder.terms
        }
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
            uses_memory=("task", "memory_mb") in terms or "memory_mb" in code or bool(step.runner),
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
            skips_failures=step.skips_failures,
            pack=step.pack,
            secrets=tuple(step.secrets),
            tools=tuple(step.tools),
            software=step.software,
            description=step.description,
            position=step.position,
        )

    def _plan_stages(self) -> Iterator[tuple[tuple[str, ...], Query]]:
        """Yield the key columns known after each written table, with their query, so that rows start at once."""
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
        tables = (table for factor in self.catalog.join(columns) for table in factor.tables)
        return all(table in written for table in tables if table.is_written)

    def expand(self, later: Later) -> list[Task | Later]:
        """Return the tasks that `later` stands for, or narrower `Later`s. Raises Pending if a table is unwritten."""
        if self._static is not None:
            return self._static
        # Each stage settles more columns than the one before it, but for the last.
        stage = sum(len(columns) <= len(later.cells) for columns, _ in self._stages[:-1])
        columns, query = self._stages[stage]
        try:
            found = self._keys(query, later)
        except TooManyAnswers as error:
            raise self._too_many(error.args[0]) from None
        if len(found) > self.budget.left + len(self.tasks):
            raise self._too_many(len(found))
        if stage < len(self._stages) - 1:
            return [Later(self.spec, dict(zip(columns, cells, strict=True))) for cells in found]
        cells = list(chain.from_iterable(found))
        if self.awaits or self.tasks or self.is_ruled_out or None in cells or "://" in "".join(cells):
            made = (self._task(key, rank, query) for key, rank in found.items())
            tasks: list[Task | Later] = [task for task in made if task]
        else:
            self.budget.left -= len(found)
            tasks = [*self.spec.add_tasks(found)]
        if not self.awaits:
            self._static = tasks
        return tasks

    def _keys(self, query: Query, later: Later) -> dict[Row, Row]:
        """Return the keys that a query finds, with their ranks. Steps with one `each` and no `when` share them."""
        if self.awaits or self.declared.when:
            return query.ranked(tuple(later.cells.values()), self.budget.left)
        if (asked := (self.each, *query.tables)) not in self.catalog.keys:
            self.catalog.keys[asked] = query.ranked((), self.budget.left)
        return self.catalog.keys[asked]

    def known_tasks(self) -> Iterator[Task]:
        """Yield the tasks that the tables which have been written so far give."""
        nodes: list[Task | Later] = [self.root]
        for node in nodes:
            if isinstance(node, Task):
                yield node
            else:
                with suppress(Pending):
                    nodes += self.expand(node)

    def find(self, key: Row) -> Task | None:
        """Return the task with this key, or None if `when` dropped its rows."""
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
            if self.is_ruled_out and self.is_ruled_out(Task(self.spec, key, rank)):
                return None
            self.budget.left -= 1
            for column, cell in zip(self.each, key, strict=True) if "://" in "".join(key) else ():
                if secrets_in(cell):
                    message = (
                        f"{column} holds a password or a signature, which would be in the name of a task"
                    )
                    raise user_error(
                        message, self.declared.each[column], "use another column, such as a `number`"
                    )
        return self.spec.task(key, rank)

    def _refuse_absent(self, key: Row, numbers: dict[Table, int]) -> None:
        """Raise an error for a key with an absent cell, unless that is because a task wrote no rows."""
        absent = [column for column, cell in zip(self.each, key, strict=True) if cell is None]
        for table, number in numbers.items():
            if table.is_written and not table.partial and not number and set(table.own_columns) & set(absent):
                return
        column = absent[0]
        table, position = self.catalog.owner(column), self.declared.each[column]
        if isinstance(table, StaticTable) and numbers[table]:
            position = table.whole.position(numbers[table])
        message = (
            f'step "{self.name}" has a task for each {column}, but a row has {show_cells(self.each, key)}'
        )
        raise user_error(message, position, f"fill the cell, or drop such rows with `when: {column}`")

    def _too_many(self, size: int) -> PipelineError:
        message = f'step "{self.name}" would have {size:,} tasks, over the limit of {limits.TASKS:,} in all'
        hint = "tables that share no column multiply: check `each`, or run the data in batches"
        return user_error(message, self.declared.position, hint)

    def key_cells(self, columns: list[str]) -> Picker:
        """Return a function that takes the cells of these columns from a task's key."""
        return picker([self.each.index(column) for column in columns])


def _check_columns(step: DeclaredStep, catalog: Catalog) -> None:
    """Raise an error that names each unknown column of `each` and `when`."""
    problems = Problems()
    for column, position in step.each.items():
        with problems.collecting():
            catalog.owner(column, position, f"write `each: [{column}]`" if "," in column else None)
    tests = step.when.parts if step.when else ()
    for when in tests:
        for column in (column for column in when.columns if not catalog.has(column)):
            with problems.collecting():
                catalog.owner(column, when.position, _meant_in_when(column, catalog, when.position.call))
    for operand in (operand for gate in step.gates for operand in gate.operands):
        if (term := operand.terms[0]).is_column and not catalog.has(term.name):
            with problems.collecting():
                catalog.owner(
                    term.name, operand.position, _meant_in_when(term.name, catalog, operand.position.call)
                )
    problems.raise_errors()
    for when in tests:
        for pair in when.ordered:
            # Columns with the same cells are being paired all against all, for which any order will do.
            ours, theirs = (set(catalog.cells(column)) for column in pair)
            when.paired.update([pair] if ours and ours == theirs else ())


def _join_filtered_tables(step: DeclaredStep, catalog: Catalog) -> None:
    """Make a step's keys depend on each written table with a `where` whose cells it needs one by one."""
    terms = (term for one in step.placeholders() for term in one.terms if term.is_column and not term.many)
    for column in (term.name for term in terms if catalog.has(term.name)):
        table = catalog.owner(column)
        if table.is_written and table.spec.where and not (step.when and column in step.when.columns):
            step.when = conjoined([When((column,), lambda _: True, step.position, (), (), set()), step.when])


def _meant_in_when(name: str, catalog: Catalog, call: str) -> str:
    if "." in name.rpartition(PRIVATE)[2]:
        return "to test what a step found, give one of its outputs a `type`, and write STEP.OUTPUT"
    return (
        f"for text, write '{name}'; for a column, {suggest(name, catalog.columns_of(call)) or 'add a table'}"
    )
