"""How each result that is in place stands, once a run or a dry run has gone through the pipeline."""

from collections.abc import Collection
from dataclasses import dataclass, field

from workflow.model.errors import PipelineError
from workflow.model.frontend import Frontend
from workflow.model.task import Later, Node, Pending, State, Step, Task
from workflow.state.journal import Journal


@dataclass
class Sweep:
    # It was reused or made.
    current: list[str] = field(default_factory=list)
    # A run would make it again.
    outdated: list[str] = field(default_factory=list)
    # Nothing wanted it, or its turn never came.
    unchecked: list[str] = field(default_factory=list)
    # The pipeline no longer has its task.
    dropped: list[str] = field(default_factory=list)


class KnownTasks:
    """Which tasks the pipeline has, as far as the tables that have been read can tell."""

    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self._tasks: dict[Step, dict[str, Task]] = {}
        self._open: dict[Step, list[Later]] = {}

    def task(self, name: str) -> Task | None:
        if not (step := self._frontend.steps.get(name.partition("/")[0])):
            return None
        if step not in self._tasks:
            self._tasks[step] = {task.name: task for task in step.tasks.values()}
        if name not in self._tasks[step] and step not in self._open:
            self._expand(step)
        return self._tasks[step].get(name)

    def may_have(self, name: str) -> bool:
        if self.task(name):
            return True
        first, *parts = name.split("/")
        step = self._frontend.steps.get(first)
        return bool(step and any(prefix.may_hold(parts) for prefix in self._open[step]))

    def is_open(self, step: Step) -> bool:
        """Whether it may have more tasks, once a table has been written."""
        if step not in self._open:
            self._tasks[step] = {}
            self._expand(step)
        return bool(self._open[step])

    def _expand(self, step: Step) -> None:
        """A run expands only what it wants."""
        self._open[step] = []
        nodes: list[Node] = [step.root]
        for node in nodes:
            if isinstance(node, Task):
                self._tasks[step][node.name] = node
            elif isinstance(node, Later):
                try:
                    nodes += self._frontend.expand(node)
                except (Pending, PipelineError):
                    self._open[step].append(node)


def sweep(frontend: Frontend, journal: Journal, outdated: Collection[str]) -> Sweep:
    """`outdated` are the tasks that were found so, and have not run since."""
    found, makers = Sweep(), KnownTasks(frontend)
    for name in journal.results:
        if name in outdated:
            found.outdated.append(name)
        elif (task := makers.task(name)) and task.state is State.DONE and task.result:
            found.current.append(name)
        else:
            (found.unchecked if makers.may_have(name) else found.dropped).append(name)
    return found
