"""Labelling each result that is in place, once a run or a dry run has gone through the pipeline."""

import os
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

from workflow.model.errors import PipelineError, abbreviate
from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.model.task import Group, Later, Node, Pending, State, Step, Task
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path, folders_in


@dataclass
class Sweep:
    """The tasks that have a result in place, by how that result stands."""

    # It was reused or made.
    current: list[str] = field(default_factory=list)
    # A run would make it again.
    outdated: list[str] = field(default_factory=list)
    # Nothing wanted it, or its turn never came.
    unchecked: list[str] = field(default_factory=list)
    # The pipeline no longer has its task.
    dropped: list[str] = field(default_factory=list)
    # It is final, whichever of the above it would be.
    frozen: list[str] = field(default_factory=list)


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
        """Return whether the pipeline has a task of this name, or may have once a table has been written."""
        if self.task(name):
            return True
        first, *parts = name.split("/")
        step = self._frontend.steps.get(first)
        return bool(step and any(later.may_hold(parts) for later in self._open[step]))

    def is_open(self, step: Step) -> bool:
        """Return whether a step may have more tasks once a table has been written."""
        if step not in self._open:
            self._tasks[step] = {}
            self._expand(step)
        return bool(self._open[step])

    def _expand(self, step: Step) -> None:
        """Find all of a step's tasks that can be known. A run expands only those that it wants."""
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


def sweep(
    frontend: Frontend, journal: Journal, outdated: Collection[str], unsettled: Collection[Task] = ()
) -> Sweep:
    """Label every result in place. `outdated` are the tasks that were found so, and have not run since.

    Results that follow one of the `unsettled` tasks are unchecked, since that changed after they were judged.
    """
    found, known_tasks, doubted = Sweep(), KnownTasks(frontend), _below(frontend, unsettled)
    for name in journal.results:
        if name in journal.frozen:
            found.frozen.append(name)
        elif name in outdated:
            found.outdated.append(name)
        elif (
            (task := known_tasks.task(name))
            and task.state is State.DONE
            and task.result
            and task not in doubted
        ):
            found.current.append(name)
        else:
            (found.unchecked if known_tasks.may_have(name) else found.dropped).append(name)
    return found


def _below(frontend: Frontend, unsettled: Collection[Task]) -> set[Task]:
    """Return the tasks that follow any of these, directly or not."""
    found: set[Task] = set()
    groups: dict[Group, bool] = {}

    def is_doubted(node: Node) -> bool:
        if isinstance(node, Group):
            if node not in groups:
                groups[node] = any(map(is_doubted, node.tasks))
            return groups[node]
        return node in found or node in unsettled

    for step in in_order(frontend.steps) if unsettled else ():
        writers = (task for name in step.takes_values_from for task in frontend.steps[name].tasks.values())
        has_doubted_rows = any(map(is_doubted, writers))
        found.update(
            [task for task in step.tasks.values() if has_doubted_rows or any(map(is_doubted, task.needs))]
        )
    return found


def warning_of_lost_records(layout: Layout, journal: Journal) -> str | None:
    """Return a warning of any folders in the results whose records were on damaged lines of the journal."""
    if not journal.damaged:
        return None

    def unrecorded(name: str) -> Iterator[str]:
        if name not in journal.results and not os.path.islink(folder := layout.current(name)):
            below = folders_in(folder)
            if below and len(below) == len(os.listdir(folder)):
                for one in below:
                    yield from unrecorded(f"{name}/{one}")
            else:
                yield display_path(folder)

    lost = [one for name in folders_in(layout.results) if name[0] != "." for one in unrecorded(name)]
    if not lost:
        return None
    return f"warning: the journal has no record of {abbreviate(lost)}, which may be outdated"
