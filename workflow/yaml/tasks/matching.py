"""What a task's key selects: the cells of a column in its rows, and the tasks of another step."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from operator import attrgetter

from msgspec import Struct

from workflow.model.errors import Position, abbreviate, suggest, user_error
from workflow.model.task import Node, Pending, Row, Task, Value
from workflow.yaml.syntax.params import Param, fixed_param
from workflow.yaml.syntax.placeholders import Condition, Term
from workflow.yaml.tables.query import Query
from workflow.yaml.tables.table import Picker, StaticTable, show_cells
from workflow.yaml.tasks.expansion import StepTasks


class Cell(Struct, frozen=True):
    """A cell of a table, and where it is."""

    text: str | None
    # Its row's number (0 if a left join found no row), and the key of the task that wrote that row.
    number: int
    gained: Row


class ColumnReader:
    """Reads one column for the tasks of one step."""

    def __init__(self, step: StepTasks, column: str, at: Position, hint: str = "") -> None:
        self.table = table = step.catalog.owner(column, at)
        if step.each and not step.catalog.are_joined(column, step.each):
            hint = f'table "{table.name}" shares no column with the step\'s `each`: join them with `rename`'
        self._step, self._column, self._at = step, column, at
        self._hint = hint or f"to take them all, write ${{{{ {column}[*] }}}}; or add a column to `each`"
        self._place = step.each.index(column) if column in step.each else None
        wanted = [column, table.numbering, *table.gained]
        self.query = Query(step.catalog, wanted, step.each, step.declared.when, exists=True)

    def cells(self, task: Task) -> list[Cell]:
        """Return a cell for each of the task's rows in the table that owns the column."""
        cells = [Cell(row[0], row[1], row[2:]) for row in self.query.ranked(task.key)]
        if not self.table.is_written:
            return sorted(cells, key=lambda cell: cell.number) if len(cells) > 1 else cells
        return [cell for cell in cells if cell.number or self.table.partial]

    def sole(self, task: Task, as_files: bool) -> Cell | None:
        """Return the task's one cell, or None if it has no row. Raise an error if its rows disagree."""
        cells = self.cells(task)
        if len(cells) > 1:
            distinct = {(cell.text, cell.gained if as_files and cell.text else ()): cell for cell in cells}
            if len(distinct) > 1:
                shown = abbreviate([f'"{text}"' if text else "an empty cell" for text, _ in distinct])
                each = f"one task for each {', '.join(self._step.each)}" if self._step.each else "one task"
                whose = task if self._step.each else "it"
                message = f'step "{self._step.name}" has {each}, but {whose} has {len(distinct)} values of {self._column}'
                raise user_error(f"{message}: {shown}", self._at, self._hint)
        return cells[0] if cells else None

    def text(self, task: Task) -> str | None:
        """Return the text of the task's one cell, or None if it is absent."""
        if self._place is not None:
            return task.key[self._place]
        cell = self.sole(task, as_files=False)
        return cell.text if cell else None

    def of_all(self, tasks: Sequence[Task], as_files: bool) -> list[Value] | None:
        """Return each task's cell, or its files, if the table has one row for each key and the cell is filled."""
        table, each = self.table, self._step.each
        if self._place is not None and not as_files:
            return [task.key[self._place] for task in tasks]
        if not (
            isinstance(table, StaticTable)
            and self.query.tables == [table]
            and set(each) <= set(table.columns)
        ):
            return None
        by_key = dict(zip(map(table.cells(each), table.whole.rows), table.whole.rows, strict=True))
        if len(by_key) < len(table.whole.rows):
            return None
        rows, place = [by_key[task.key] for task in tasks], table.columns.index(self._column)
        if not all(cells := [row[place] for row in rows]):
            return None
        return [table.files(row[place], row[-1], ()) for row in rows] if as_files else cells

    def files(self, cell: Cell | None) -> Value:
        """Return the file or the list of files that a cell names, or None if it is absent."""
        return self.table.files(cell.text, cell.number, cell.gained) if cell and cell.text else None


class Match(Struct, frozen=True):
    """The tasks that a reference finds."""

    tasks: Sequence[Task]
    # How many more there would be but for the target's `when`.
    dropped: int = 0


class Matcher:
    """Finds the tasks of `target` whose keys agree with a task's rows, as for `${{ align.bam }}`."""

    def __init__(self, step: StepTasks, target: StepTasks) -> None:
        self._step, self.target = step, target
        self._query = Query(step.catalog, target.each, step.each, step.declared.when, exists=True)
        self._own_key = step.key_cells(list(target.each)) if set(target.each) <= set(step.each) else None
        self.written = [] if self._own_key else self._query.written
        self.is_shared = self._query.is_shared

    def cache_key(self, task: Task) -> Row:
        """Return the cells on which the task's match depends."""
        return self._query.relevant_cells(task.key)

    def match(self, task: Task) -> Match:
        if self._own_key:
            found = self.target.find(self._own_key(task.key))
            return Match([found]) if found else Match([], 1)
        return _find_all(self.target, list(self._query.ranked(task.key)))

    def sole_of_all(self, tasks: Sequence[Task]) -> list[Task] | None:
        """Return each task's one match, if their own keys name tasks that are all known."""
        with suppress(KeyError):
            if own_key := self._own_key:
                known = self.target.tasks
                return [known[own_key(task.key)] for task in tasks]
        return None

    def likely(self, task: Task) -> Sequence[Task]:
        """Return the one task that matches by the cells that no task writes, if there is just one. May raise Pending."""
        query, cells = self._by_static_cells
        keys = query.ranked(cells(task.key))
        return _find_all(self.target, list(keys)).tasks if len(keys) == 1 else ()

    @cached_property
    def _by_static_cells(self) -> tuple[Query, Picker]:
        step = self._step
        columns = [column for column in step.each if not step.catalog.owner(column).is_written]
        return Query(step.catalog, self.target.each, columns, None, exists=True), step.key_cells(columns)

    def check_none(self, task: Task) -> None:
        """Raise an error if the task's having no match is a fault that `?` and `or` must not excuse."""

    def why_none(self, task: Task) -> str:
        """Return the reason, for an error message, that the task has no match."""
        reason = (
            "`when` removed it"
            if self.target.declared.when or self.target.declared.gates
            else "its table has no rows there"
        )
        return f'{task} has no "{self.target.name}" task: {reason}'


class ConditionMatcher(Matcher):
    """Finds the tasks of `target` with a row that agrees with a task's key and with conditions: `[status='0']`."""

    def __init__(
        self, step: StepTasks, target: StepTasks, term: Term, params: Mapping[str, Param], at: Position
    ) -> None:
        catalog, conditions = step.catalog, term.conditions
        self._catalog, self._step, self.target, self._at = catalog, step, target, at
        self.written, self._own_key = [], None
        for condition in conditions:
            catalog.owner(condition.column, at)
        self._conditions = [one for one in conditions if one.name or one.text is not None]
        for one in conditions:
            if one not in self._conditions and one.column not in step.each:
                message = f"{one} releases a key column, but {one.column} is not in this step's `each`"
                raise user_error(message, at, "remove it")
        self._values = [self._value_of(condition, params) for condition in self._conditions]
        self._kept = [column for column in step.each if all(column != one.column for one in conditions)]
        self._kept_cells = step.key_cells(self._kept)
        self._given = [*self._kept, *(one.column for one in self._conditions)]
        self._query = Query(catalog, target.each, self._given, target.declared.when, exists=False)
        self._unfiltered = Query(catalog, target.each, self._given, None, exists=False)
        self.written += self._query.written
        self.is_shared = True
        for condition in self._conditions:
            if catalog.owner(condition.column) not in self._query.tables:
                message = f'the tasks of step "{target.name}" have no {condition.column}, so {condition} cannot choose'
                hint = f"that step has one task for each {', '.join(target.each) or 'run'}"
                raise user_error(message, at, hint)
        self._column_cells: dict[str, dict[Row, Row]] = {}
        self._is_determined: dict[str, bool] = {}

    def _value_of(self, condition: Condition, params: Mapping[str, Param]) -> Callable[[Task], str | None]:
        if not condition.name:
            return lambda _: condition.text or None
        if condition.name.startswith("params."):
            param = fixed_param(params, condition.name.removeprefix("params."), self._at)
            if param.type == "list":
                raise user_error(f"a condition takes one value, and {condition.name} is a list", self._at)
            return lambda _: param.words[0] if param.words else None
        hint = f"for text, write {condition.column}='{condition.name}'"
        self._catalog.owner(condition.name, self._at, hint)
        reader = ColumnReader(self._step, condition.name, self._at)
        self.written += reader.query.written
        return reader.text

    def _cells(self, task: Task) -> Row:
        return (*self._kept_cells(task.key), *(value(task) for value in self._values))

    def cache_key(self, task: Task) -> Row:
        return self._query.relevant_cells(self._cells(task))

    def match(self, task: Task) -> Match:
        cells = self._cells(task)
        if None in cells:
            return Match([])
        keys = list(self._query.ranked(cells))
        dropped = len(self._unfiltered.ranked(cells)) - len(keys) if self.target.declared.when else 0
        return Match(_find_all(self.target, keys).tasks, dropped)

    def likely(self, task: Task) -> Sequence[Task]:
        return ()

    def check_none(self, task: Task) -> None:
        values = self._cells(task)[len(self._kept) :]
        for condition, value in zip(self._conditions, values, strict=True):
            if value is None:
                return
            column, known = condition.column, self._all_of(condition.column)
            if condition.name and (value,) not in known:
                message = f'{task} has {condition.name} "{value}", but there is no such {column}'
                raise user_error(message, self._at, suggest(value, [cell for (cell,) in known if cell]))
            if condition.name and (ruling := self._key_that_rules_out(task)):
                message = f'{task} has {condition.name} "{value}", but that {column} has another {ruling}'
                hint = f"to look among the others, add {ruling}=* to the conditions"
                raise user_error(message, self._at, hint)
            is_pinned = set(self.target.each) <= set(self._kept)
            own = self._fixed_by_key(task, column) if is_pinned or (value,) in known else None
            if own and own not in ((None,), (value,)):
                fixing = next((key for key in self._kept[::-1] if key in self.target.each), self._kept[-1])
                message = (
                    f"{task} itself has {show_cells([column], own)}, so {condition} can never hold for it"
                )
                hint = f"to look among the others, add {fixing}=* to the conditions"
                raise user_error(message, self._at, hint)

    def _key_that_rules_out(self, task: Task) -> str | None:
        """Return the key column in which the task differs from the partner that its cell names, if any."""
        if not any(one.name and not one.name.startswith("params.") for one in self._conditions):
            return None
        columns, values = self._given[len(self._kept) :], self._cells(task)[len(self._kept) :]
        for column, cell in zip(self._kept, self._kept_cells(task.key), strict=True):
            found = Query(self._catalog, [column], columns, None, exists=False).ranked(values)
            if found and (cell,) not in found:
                return column
        return None

    def _all_of(self, column: str) -> dict[Row, Row]:
        if column not in self._column_cells:
            self._column_cells[column] = Query(self._catalog, [column], [], None, exists=False).ranked(())
        return self._column_cells[column]

    def _fixed_by_key(self, task: Task, column: str) -> Row | None:
        """Return the task's own cell in a column, if the key determines that column in all the rows."""
        if self._catalog.owner(column).is_written:
            return None
        query = Query(self._catalog, [column], self._kept, None, exists=False)
        relevant = query.relevant_cells(tuple(self._kept))
        if column not in self._is_determined:
            rows = Query(self._catalog, [*relevant, column], [], None, exists=False).ranked(())
            self._is_determined[column] = bool(relevant) and len({row[:-1] for row in rows}) == len(rows)
        if not self._is_determined[column]:
            return None
        return next(iter(query.ranked(self._kept_cells(task.key))), None)

    def why_none(self, task: Task) -> str:
        cells = self._cells(task)
        for condition, value in zip(self._conditions, cells[len(self._kept) :], strict=True):
            if value is None:
                return f"{task} has no {condition.name or condition.column}"
        return f'{task} finds no "{self.target.name}" task with {show_cells(self._given, cells)}'


def _find_all(target: StepTasks, keys: Sequence[Row]) -> Match:
    """Return the target's tasks with these keys, in order. Raises Pending if any of them is not known yet."""
    with suppress(KeyError):
        return Match(sorted([target.tasks[key] for key in keys], key=attrgetter("rank")))
    tasks, awaited, dropped = [], list[Node](), 0
    for key in keys:
        try:
            if task := target.find(key):
                tasks.append(task)
            elif None not in key or target.declared.when:
                dropped += 1
        except Pending as pending:
            awaited += pending.nodes
    if awaited:
        raise Pending(list(dict.fromkeys(awaited)))
    return Match(sorted(tasks, key=attrgetter("rank")), dropped)
