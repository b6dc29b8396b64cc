"""The graph of a run: tasks, groups of them, and the parts of steps whose tasks are not known yet."""

from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any

from workflow.model.records import Result

if TYPE_CHECKING:
    from workflow.model.values import Value
    from workflow.yaml.tasks.expansion import StepTasks

# Text, None if absent, or a row's number in a table's own numbering column.
Row = tuple[Any, ...]


class State(Enum):
    UNWANTED = auto()
    WAITING = auto()
    JUDGING = auto()
    SUBMITTED = auto()
    DONE = auto()
    FAILED = auto()
    BLOCKED = auto()


class Node:
    __slots__ = ("missing", "state", "waiters")

    def __init__(self) -> None:
        self.state = State.UNWANTED
        # How many nodes it still waits for, and those that wait for it.
        self.missing = 0
        self.waiters: list[Node] | None = None


class Task(Node):
    __slots__ = ("key", "name", "needs", "rank", "result", "step", "values")

    def __init__(self, step: "StepTasks", key: tuple[str, ...], name: str, rank: Row) -> None:
        super().__init__()
        self.step, self.key, self.name, self.rank = step, key, name, rank
        # One for each of its step's fields, once it is bound.
        self.values: list[Value] | None = None
        self.needs: Sequence[Node] = ()
        # None for a task that is done only in a dry run.
        self.result: Result | None = None

    def __str__(self) -> str:
        named = ", ".join(f"{column} {cell}" for column, cell in zip(self.step.each, self.key, strict=True))
        return named or f'step "{self.step.name}"'


class Group(Node):
    """Done when all its tasks are. Many can wait for it at the cost of one edge each."""

    __slots__ = ("tasks",)

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.tasks = tasks


class Prefix(Node):
    """Those of a step's tasks whose keys have these cells."""

    __slots__ = ("cells", "stage", "step")

    def __init__(self, step: "StepTasks", stage: int, cells: dict[str, str | None]) -> None:
        super().__init__()
        self.step, self.stage, self.cells = step, stage, cells


class Pending(Exception):
    """The answer depends on what these have yet to write."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes
