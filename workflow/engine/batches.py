"""Going through a pipeline step by step, before the task graph does so task by task. No I/O.

Where most tasks are as they were, or all are new, this settles them at a fraction of the graph's cost.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from workflow.model.graph import in_order
from workflow.model.targets import Targets
from workflow.model.task import Group, Node, State, Step, Task, tasks_in

_BATCH = 256


def ready_batches(
    steps: Mapping[str, Step], targets: Targets, rebind: Callable[[Task], None]
) -> Iterator[list[Task]]:
    """Yield, in batches of one step, the tasks that are surely wanted and whose needs the caller has marked as done.

    `rebind` is given a task whose values may have changed, and clears its `awaited` if they are final.
    """
    wanted, done = _surely_wanted(steps, targets), State.DONE
    incomplete: set[Node] = set()

    def is_complete(node: Node) -> bool:
        if isinstance(node, Group) and node not in incomplete:
            if all(task.state is done for task in node.tasks):
                node.state = done
            else:
                incomplete.add(node)
        return node.state is done

    for step in in_order(steps):
        tasks = wanted.get(step.name, ())
        for start in range(0, len(tasks), _BATCH):
            ready = []
            for task in tasks[start : start + _BATCH]:
                for need in task.needs:
                    if need.state is not done and not is_complete(need):
                        break
                else:
                    if task.awaited and task.must_rebind():
                        rebind(task)
                        if task.awaited or not all(
                            one.state is done or is_complete(one) for one in task.needs
                        ):
                            continue
                    if task.values is not None and not task.gate:
                        ready.append(task)
            if ready:
                yield ready


def _surely_wanted(steps: Mapping[str, Step], targets: Targets) -> dict[str, Sequence[Task]]:
    """Return, by step, the known tasks that are targets, and those that they need with no gate in the way."""
    whole = set() if targets else set(targets.wanted_steps(steps))
    some = {
        step.name: [*filter(targets.surely_covers, step.tasks.values())]
        for step in targets.wanted_steps(steps)
        if targets
    }
    wanted: dict[str, Sequence[Task]] = {}
    for step in reversed(in_order(steps)):
        if not step.awaits:
            tasks = [*(step.tasks.values() if step in whole else dict.fromkeys(some.get(step.name, ())))]
            wanted[step.name] = tasks
            if any(steps[name] not in whole for name in step.needs):
                for need in tasks_in({need: None for task in tasks if not task.gate for need in task.needs}):
                    some.setdefault(need.step.name, []).append(need)
    return wanted
