"""Which temp outputs are still needed. No I/O."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.model.task import Later, Node, State, Step, Task, outputs_used


class TempOutputs:
    """Counts the tasks that still need each temp output. `gone` has those that have been deleted, by producer."""

    def __init__(self, frontend: Frontend) -> None:
        self.gone: dict[Task, set[str]] = {}
        self._producers = [step for step in frontend.steps.values() if step.temp_outputs]
        self._consumers = {producer: _consumers_of(producer, frontend) for producer in self._producers}
        # Consumers that have not succeeded, for each output.
        self._readers: Counter[tuple[Task, str]] = Counter()
        self._reading: dict[Task, list[tuple[Task, str]]] = {}
        # A step's tasks that are not known or not bound yet, which might read anything.
        self._unknown: defaultdict[Step, set[Node]] = defaultdict(set)
        self._watched = {step for steps in self._consumers.values() for step in steps}
        for step in self._watched:
            self._unknown[step].update([step.root] if step.awaits else ())
            for task in step.tasks.values():
                if task.values is not None:
                    self.hold(task)
                else:
                    self._unknown[step].add(task)

    def may_read_any(self, task: Task) -> bool:
        return task.step in self._watched

    def hold(self, task: Task) -> None:
        """Keep the temp outputs that a task reads, until it is released."""
        if task.step in self._watched and task not in self._reading:
            self._reading[task] = [
                use for use in set(outputs_used(task)) if use[1] in use[0].step.temp_outputs
            ]
            self._readers.update(self._reading[task])

    def keep_for(self, later: Later) -> None:
        """Keep all that tasks might read which a later run will have, and this one will not."""
        self._unknown[later.step].add(later)

    def is_reader(self, task: Task) -> bool:
        return bool(self._reading.get(task))

    def resolve(self, node: Task | Later, children: Sequence[Node] = ()) -> Iterable[Task]:
        """Note that a task got its values, or a `Later` its tasks. Return the producers that may now delete something."""
        unknown = self._unknown[node.step]
        if node not in unknown:
            return ()
        unknown.remove(node)
        for child in children:
            if isinstance(child, Task) and child.values is not None and child.state is not State.DONE:
                self.hold(child)
        unknown.update(child for child in children if not isinstance(child, Task) or child.values is None)
        steps = [] if unknown else [step for step in self._producers if node.step in self._consumers[step]]
        return [task for step in steps for task in step.tasks.values()]

    def release(self, task: Task) -> Iterable[Task]:
        """Stop keeping what a task reads. Return the producers that may now delete something."""
        if not self._producers:
            return ()
        used = self._reading.pop(task, [])
        self._readers.subtract(used)
        return {task, *(producer for producer, _ in used)}

    def take_unneeded(self, task: Task) -> Iterator[str]:
        """Yield a task's temp outputs that nothing needs, and count them as gone."""
        if not (task.step.temp_outputs and task.state is State.DONE and task.result):
            return
        if not any(self._unknown[step] for step in self._consumers[task.step]):
            gone = self.gone.setdefault(task, set())
            for output in sorted(task.step.temp_outputs & task.result.outputs.keys() - gone):
                if not self._readers[task, output]:
                    gone.add(output)
                    yield output

    def all_producers(self) -> Iterator[Task]:
        return (task for step in self._producers for task in step.tasks.values())


def _consumers_of(producer: Step, frontend: Frontend) -> list[Step]:
    """Return the steps that may read a step's outputs, directly or through a table of paths that passes them on."""
    sources, found = {producer.name}, []
    for step in in_order(frontend.steps):
        if not sources.isdisjoint(step.needs):
            found.append(step)
            sources.update([step.name] if step.gives_paths else ())
    return found
