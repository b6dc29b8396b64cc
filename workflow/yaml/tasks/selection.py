"""`--where`: choosing the tasks all of whose rows pass a test."""

from workflow.model.errors import PipelineError, Position, Problem, suggest
from workflow.model.task import Later, Pending, Task
from workflow.yaml.syntax.document import Scalar
from workflow.yaml.syntax.when import parse_when
from workflow.yaml.tables.query import Query
from workflow.yaml.tasks.plan import Plan


class Selector:
    """Tells whether a task is chosen, or tasks that are not known yet may be. Raises Pending if their rows are unwritten."""

    def __init__(self, where: str, plan: Plan) -> None:
        self._plan, at = plan, Position("--where")
        when, _ = parse_when(Scalar(where, at), plan.declaration.params)
        assert when
        self._when = when
        if unknown := [column for column in when.columns if not plan.catalog.has(column)]:
            hint = f"for text, write '{unknown[0]}'; for a column, {suggest(unknown[0], plan.catalog.columns_of(''))}"
            raise PipelineError(Problem(f'no table has a column "{unknown[0]}"', at, hint))
        self._queries: dict[tuple[str, tuple[str, ...]], Query] = {}

    def __call__(self, node: Task | Later) -> bool:
        if isinstance(node, Task):
            return all(self._passes(node.step.name, dict(zip(node.step.each, node.key, strict=True))))
        try:
            return not node.cells or any(self._passes(node.step.name, node.cells))
        except Pending:
            return True

    def _passes(self, name: str, cells: dict[str, str | None]) -> list[bool]:
        """Return whether `--where` holds, for each row of a step that has these cells and passes the step's own `when`."""
        if (key := (name, tuple(cells))) not in self._queries:
            step = self._plan.steps[name]
            self._queries[key] = Query(
                step.catalog, self._when.columns, key[1], step.declared.when, exists=True
            )
        return [self._when.holds(row) for row in self._queries[key].ranked(tuple(cells.values()))]
