"""Targets: a step, a task, or the tasks whose names start alike."""

from collections.abc import Iterable, Iterator

from workflow.model.errors import Problem, suggest
from workflow.model.names import is_within, spellings
from workflow.model.task import Node, Prefix, Task
from workflow.yaml.tasks.plan import Plan


class Targets:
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
        if isinstance(node, Task):
            return self.covers_name(node.name)
        assert isinstance(node, Prefix)
        parts = (name.split("/") for name in self._names)
        return any(step == node.step.name and node.step.may_hold(node, cells) for step, *cells in parts)

    def unknown(self, plan: Plan, has_run: bool = False) -> Iterator[Problem]:
        """Before a run, a task that a written table may yet make is given the benefit of the doubt."""
        for target, names in self._spellings.items():
            name = target.partition("/")[0]
            if name not in plan.declaration.steps:
                yield Problem(f'the pipeline has no step "{name}"', hint=_meant(target, plan))
            elif name not in names and (step := plan.steps.get(name)) and (has_run or not step.awaits):
                tasks = [task.name for task in step.tasks.values()]
                if not any(is_within(task, spelling) for task in tasks for spelling in names):
                    yield Problem(f'there is no task "{target}"', hint=suggest(target, tasks[:10_000]))


def _meant(target: str, plan: Plan) -> str | None:
    steps = plan.declaration.steps
    if target.partition("=")[0] in plan.declaration.params:
        return f"to set the param, write --set {target}"
    if step := next((part for part in target.split("/") if part in steps), None):
        return f"a target is a step or a task, such as {step}, not a file"
    return suggest(target.partition("/")[0], steps)
