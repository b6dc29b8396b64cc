"""Which generators are worth starting before a task is sure to need them. No I/O."""

from collections.abc import Iterator

from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.model.task import Group, Later, Node, State, Step, Task, tasks_in


class Foresight:
    """Finds the generators that waiting tasks are likely to need. `ahead` has the nodes that were wanted early."""

    def __init__(self, frontend: Frontend) -> None:
        self._frontend = frontend
        self.ahead: set[Node] = set()
        self._below_generators: set[str] = set()
        for step in in_order(frontend.steps):
            if any(
                name in self._below_generators or _is_worth_it(frontend.steps[name]) for name in step.needs
            ):
                self._below_generators.add(step.name)
        self._waiting: list[Node] = []
        self._looked_at: set[Node] = set()

    def note(self, node: Task | Later) -> None:
        """Note a node that must wait before it can say what it needs."""
        if node.step.name in self._below_generators:
            self._waiting.append(node)

    def generators(self) -> Iterator[Task]:
        """Yield the unwanted generator tasks above the nodes that have been noted and still wait. None comes twice."""
        nodes, self._waiting = [node for node in self._waiting if node.state is State.WAITING], []
        for node in nodes:
            if isinstance(node, Task) and node.state is State.UNWANTED and _is_worth_it(node.step):
                if self._needs_only_generators(node):
                    yield node
            elif isinstance(node, Group):
                nodes += filter(self._is_new, node.tasks)
            elif isinstance(node, Task | Later) and node.step.name in self._below_generators:
                nodes += filter(self._is_new, self._frontend.likely_needs(node))

    def _needs_only_generators(self, task: Task) -> bool:
        """Return whether starting a task would start nothing else that is unwanted, other than generators."""
        above = [task]
        for one in above:
            if not _is_worth_it(one.step):
                return False
            needs = tasks_in(self._frontend.likely_needs(one))
            above += [need for need in needs if need.state is State.UNWANTED and need not in above]
        return True

    def _is_new(self, node: Node) -> bool:
        is_new = node.state is State.UNWANTED and node not in self._looked_at
        self._looked_at.update([node] if is_new else ())
        return is_new

    def only_ahead(self, node: Node) -> list[Node]:
        """Return a node with all that wait for it, if they were all wanted only ahead of need. Otherwise, nothing."""
        found = [node]
        for one in found:
            if one not in self.ahead:
                return []
            found += [
                other for other in one.waiters or () if other.state is State.WAITING and other not in found
            ]
        return found


def _is_worth_it(step: Step) -> bool:
    return step.on_demand and step.is_generator and not step.always
