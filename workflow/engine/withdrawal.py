"""Finding the results that no task of this run will ever ask about, and that must not look current."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from workflow.model.frontend import Frontend
from workflow.model.manifest import each_entry
from workflow.model.names import encode
from workflow.model.task import Later, State, Step
from workflow.state.journal import Journal


def of_another_each(frontend: Frontend, journal: Journal) -> list[str]:
    each = {name: each_entry(step).get("each") for name, step in frontend.steps.items()}
    return [
        task
        for task, result in journal.results.items()
        if (step := task.partition("/")[0]) in each and result.manifest.get("each") != each[step]
    ]


def under_blocked(prefixes: Iterable[Later], journal: Journal) -> Iterator[str]:
    """The results of tasks that a table would have named, had its writer succeeded."""
    blocked: defaultdict[Step, defaultdict[tuple[int, ...], set[tuple[str, ...]]]]
    blocked = defaultdict(lambda: defaultdict(set))
    for prefix in prefixes:
        places = tuple(map(prefix.step.each.index, prefix.cells))
        blocked[prefix.step][places].add(tuple(encode(cell or "") for cell in prefix.cells.values()))
    for step, by_places in blocked.items():
        settled = {task.name for task in step.tasks.values() if task.state is State.DONE}
        for task in [
            task for task in journal.results if task.partition("/")[0] == step.name and task not in settled
        ]:
            parts = task.split("/")[1:]
            if any(tuple(parts[place] for place in places) in cells for places, cells in by_places.items()):
                yield task
