"""Targets: a step, a task, or the tasks whose names start alike."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from workflow.model.errors import Problem, suggest
from workflow.model.graph import in_order
from workflow.model.names import is_within, spellings
from workflow.model.task import Group, Later, Node, Step, Task


class Targets:
    """The steps and tasks that a command names. It is false if it names none, which means all."""

    def __init__(self, typed: Iterable[str]) -> None:
        self._spellings = {target: spellings(target) for target in typed}
        self._names = {name for names in self._spellings.values() for name in names}
        self.steps = {name.partition("/")[0] for name in self._names}

    def __bool__(self) -> bool:
        return bool(self._names)

    def covers_name(self, task: str) -> bool:
        step = task.partition("/")[0]
        return step in self._names or (step in self.steps and any(is_within(task, n) for n in self._names))

    def covers(self, node: Node) -> bool:
        """Return whether a task is a target, or tasks that are not known yet may include one."""
        if isinstance(node, Task):
            return self.covers_name(node.name)
        assert isinstance(node, Later)
        parts = (name.split("/") for name in self._names)
        return any(step == node.step.name and node.may_hold(cells) for step, *cells in parts)

    def unknown(
        self, steps: Mapping[str, Step], params: Sequence[str], has_run: bool = False
    ) -> Iterator[Problem]:
        """Yield a problem for each target that names nothing. Before a run, tasks that may yet appear pass."""
        for target, names in self._spellings.items():
            name = target.partition("/")[0]
            if name not in steps:
                yield Problem(f'the pipeline has no step "{name}"', hint=_meant(target, steps, params))
            elif name not in names and (has_run or not steps[name].awaits):
                tasks = [task.name for task in steps[name].tasks.values()]
                if not any(is_within(task, spelling) for task in tasks for spelling in names):
                    yield Problem(f'there is no task "{target}"', hint=suggest(target, tasks[:10_000]))

    def wanted_steps(self, steps: Mapping[str, Step]) -> list[Step]:
        """Return the steps that the targets name or, with no targets, all that do not run on demand."""
        return [step for name, step in steps.items() if (name in self.steps if self else not step.on_demand)]

    def reachable(self, steps: Mapping[str, Step]) -> tuple[list[Task], set[Step]]:
        """Return the known tasks that the targets need, and the steps whose tasks or values are not all known."""
        roots = self.wanted_steps(steps)
        open_steps = {step for step in roots if step.awaits}
        stack: list[Node] = [
            task for step in roots for task in step.tasks.values() if not self or self.covers(task)
        ]
        stack.reverse()
        found: dict[Node, None] = {}
        while stack:
            if (node := stack.pop()) not in found:
                found[node] = None
                if isinstance(node, Task) and node.values is None:
                    open_steps.add(node.step)
                stack += (
                    node.needs if isinstance(node, Task) else node.tasks if isinstance(node, Group) else ()
                )
        for step in reversed(in_order(steps)):
            if step in open_steps:
                above = (steps[needed] for needed in step.needs)
                open_steps.update(other for other in above if other.tasks or other.awaits)
        tasks = [node for node in found if isinstance(node, Task)]
        if not self:
            tasks += [task for step in steps.values() if step in open_steps for task in step.tasks.values()]
        return tasks, open_steps


def _meant(target: str, steps: Mapping[str, Step], params: Sequence[str]) -> str | None:
    if target.partition("=")[0] in params:
        return f"to set the param, write --set {target}"
    if step := next((part for part in target.split("/") if part in steps), None):
        return f"a target is a step or a task, such as {step}, not a file"
    return suggest(target.partition("/")[0], steps)
