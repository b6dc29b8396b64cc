"""A column's cells among a task's rows."""

from msgspec import Struct

from workflow.model.errors import Position, abbreviate, user_error
from workflow.model.task import Row, Task, Value
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tables.query import Query
from workflow.yaml.tasks.expansion import StepTasks


class Cell(Struct, frozen=True):
    text: str | None
    # Its row's number, 0 if a partial table has none, and the key of the task that wrote it.
    number: int
    gained: Row


class ColumnReader:
    def __init__(self, catalog: Catalog, step: StepTasks, column: str, at: Position, hint: str = "") -> None:
        self.table = table = catalog.owner(column, at)
        self._step, self._column, self._at = step, column, at
        self._hint = hint or f"to take them all, write ${{{{ {column}[*] }}}}; or add a column to `each`"
        if step.each and not catalog.are_joined(column, step.each):
            self._hint = (
                f'table "{table.name}" shares no column with the step\'s `each`: join them with `rename`'
            )
        self._place = step.each.index(column) if column in step.each else None
        self.query = Query(
            catalog, [column, table.numbering, *table.gained], step.each, step.declared.when, True
        )
        self.written = self.query.written

    def cells(self, task: Task) -> list[Cell]:
        """One for each of the task's rows in the table that has the column."""
        cells = [Cell(row[0], row[1], row[2:]) for row in self.query.ranked(task.key)]
        if not self.table.is_written:
            return sorted(cells, key=lambda cell: cell.number) if len(cells) > 1 else cells
        return [cell for cell in cells if cell.number or self.table.partial]

    def sole(self, task: Task, as_files: bool) -> Cell | None:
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
        if self._place is not None:
            return task.key[self._place]
        cell = self.sole(task, as_files=False)
        return cell.text if cell else None

    def files(self, cell: Cell | None) -> Value:
        return self.table.files(cell.text, cell.number, cell.gained) if cell and cell.text else None
