"""Targets: a step, a task, the tasks whose names start alike, or those whose rows pass a test."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from operator import attrgetter

from workflow.model.errors import Problem, suggest
from workflow.model.graph import in_order
from workflow.model.names import is_within, spellings, with_callers
from workflow.model.task import Group, Later, Node, Pending, Step, Task


class Targets:
    """The steps and tasks that a command names. It is false if it names none, which means all."""

    def __init__(self, typed: Iterable[str], selector: Callable[[Task | Later], bool] | None = None) -> None:
        """`qc` also names the steps `qc.trim` and so on. `selector` narrows the choice, and may raise `Pending`."""
        self._spellings, self._selector = {target: spellings(target) for target in typed}, selector
        self._names = {name for names in self._spellings.values() for name in names}
        self._steps = {name.partition("/")[0] for name in self._names}

    def __bool__(self) -> bool:
        return bool(self._names or self._selector)

    @property
    def selects(self) -> bool:
        """Whether it has a test on rows, so that a task's name alone does not tell."""
        return self._selector is not None

    def names_step(self, step: str) -> bool:
        return not self._steps.isdisjoint(with_callers(step))

    def covers_name(self, task: str) -> bool:
        step = task.partition("/")[0]
        return any(
            one in self._names or any(is_within(one + task[len(step) :], name) for name in self._names)
            for one in with_callers(step)
            if one in self._steps
        )

    def covers(self, node: Task | Later) -> bool:
        """Return whether a task is a target, or tasks that are not known yet may include one. May raise `Pending`."""
        if not self._names:
            return bool(self._selector and self._selector(node))
        if isinstance(node, Task):
            is_named = self.covers_name(node.name)
        else:
            parts, steps = (name.split("/") for name in self._names), with_callers(node.step.name)
            is_named = any(step in steps and node.may_hold(cells) for step, *cells in parts)
        return is_named and (not self._selector or self._selector(node))

    def surely_covers(self, task: Task) -> bool:
        with suppress(Pending):
            return self.covers(task)
        return False

    def unknown(
        self, steps: Mapping[str, Step], params: Sequence[str], has_run: bool = False
    ) -> Iterator[Problem]:
        """Yield a problem for each target that names nothing. Before a run, tasks that may yet appear pass."""
        for target, names in self._spellings.items():
            name = target.partition("/")[0]
            if not (named := [step for step in steps.values() if name in with_callers(step.name)]):
                yield Problem(f'the pipeline has no step "{name}"', hint=_meant(target, steps, params))
            elif name not in names and (has_run or not any(step.awaits for step in named)):
                tasks = [task.name for step in named for task in step.tasks.values()]
                if not any(map(Targets([target]).covers_name, tasks)):
                    yield Problem(f'there is no task "{target}"', hint=suggest(target, tasks[:10_000]))
        if self._selector and (roots := self.wanted_steps(steps)):
            with suppress(Pending):
                nodes: list[Task | Later] = [step.root for step in roots if step.awaits and not has_run]
                if not any(
                    map(self.covers, [*nodes, *(task for step in roots for task in step.tasks.values())])
                ):
                    hint = "a task is chosen if all its rows pass, and text is compared exactly"
                    yield Problem("--where chooses no task", hint=hint)

    def wanted_steps(self, steps: Mapping[str, Step]) -> list[Step]:
        """Return the steps that the targets name or, with no targets, all that do not run on demand."""
        return [
            step
            for step in steps.values()
            if (self.names_step(step.name) if self._names else not step.on_demand)
        ]

    def reachable(self, steps: Mapping[str, Step]) -> tuple[list[Task], set[Step]]:
        """Return the known tasks that the targets need, and the steps whose tasks or values are not all known."""
        roots = self.wanted_steps(steps)
        open_steps = {step for step in roots if step.awaits}
        if not self and len(roots) == len(steps):
            tasks = [task for step in roots for task in step.tasks.values()]
            if not open_steps and None not in map(attrgetter("values"), tasks):
                return tasks, open_steps
        stack: list[Node] = [
            task for step in roots for task in step.tasks.values() if not self or self.surely_covers(task)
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
