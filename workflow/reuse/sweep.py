"""How each result that is in place stands, once a run or a dry run has gone through the pipeline."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from workflow.planning.expansion import StepTasks
from workflow.planning.nodes import Group, Node, Pending, Prefix, State, Task
from workflow.planning.plan import Plan
from workflow.problems import PipelineError, some
from workflow.state.journal import Journal
from workflow.state.layout import Layout, folders_in, shown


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


class Makers:
    """Which tasks the pipeline has, as far as the tables that have been read can tell."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self._tasks: dict[StepTasks, dict[str, Task]] = {}
        self._open: dict[StepTasks, list[Prefix]] = {}

    def task(self, name: str) -> Task | None:
        if not (step := self._plan.steps.get(name.partition("/")[0])):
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
        step = self._plan.steps.get(first)
        return bool(step and any(step.may_hold(prefix, parts) for prefix in self._open[step]))

    def is_open(self, step: StepTasks) -> bool:
        """Whether it may have more tasks, once a table has been written."""
        if step not in self._open:
            self._tasks[step] = {}
            self._expand(step)
        return bool(self._open[step])

    def _expand(self, step: StepTasks) -> None:
        """A run expands only what it wants."""
        self._open[step] = []
        nodes: list[Node] = [step.root]
        for node in nodes:
            if isinstance(node, Task):
                self._tasks[step][node.name] = node
            elif isinstance(node, Prefix):
                try:
                    nodes += step.expand(node)
                except (Pending, PipelineError):
                    self._open[step].append(node)


def sweep(plan: Plan, journal: Journal, outdated: Collection[str], shaken: Collection[Task] = ()) -> Sweep:
    """`outdated` are the tasks that were found so, and have not run since.

    `shaken` are those that may no longer be what they were when others were judged.
    """
    found, makers, doubted = Sweep(), Makers(plan), _below(plan, shaken)
    for name in journal.results:
        if name in outdated:
            found.outdated.append(name)
        elif (task := makers.task(name)) and task.state is State.DONE and task.result and task not in doubted:
            found.current.append(name)
        else:
            (found.unchecked if makers.may_have(name) else found.dropped).append(name)
    return found


def _below(plan: Plan, shaken: Collection[Task]) -> set[Task]:
    found: set[Task] = set()
    groups: dict[Group, bool] = {}

    def is_doubted(node: Node) -> bool:
        if isinstance(node, Group):
            if node not in groups:
                groups[node] = any(map(is_doubted, node.tasks))
            return groups[node]
        return node in found or node in shaken

    for step in map(plan.steps.__getitem__, plan.graph.order if shaken else ()):
        writers = (task for table in step.binder.written for task in table.writer.tasks.values())
        has_doubted_rows = any(map(is_doubted, writers))
        found.update(
            [task for task in step.tasks.values() if has_doubted_rows or any(map(is_doubted, task.needs))]
        )
    return found


def warning_of_lost_records(layout: Layout, journal: Journal) -> str | None:
    """A damaged line may have been a result's record. Once the journal is compacted, nothing would tell."""
    if not journal.damaged:
        return None

    def unrecorded(name: str) -> Iterator[str]:
        if name not in journal.results and not os.path.islink(folder := layout.current(name)):
            below = folders_in(folder)
            if below and len(below) == len(os.listdir(folder)):
                for one in below:
                    yield from unrecorded(f"{name}/{one}")
            else:
                yield shown(folder)

    lost = [one for name in folders_in(layout.results) if name[0] != "." for one in unrecorded(name)]
    if not lost:
        return None
    return f"warning: the journal has no record of {some(lost)}, which may be outdated"
