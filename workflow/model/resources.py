"""What a task asks for."""

from collections.abc import Callable
from typing import Any

from steps.attempt import Resources
from workflow.model.errors import user_error
from workflow.model.mpi_request import span_of
from workflow.model.render import Rendering
from workflow.model.task import RuntimeValue, Task, leaves
from workflow.model.units import parse_count, parse_memory_mb, parse_seconds

_FIELDS: dict[str, tuple[str, Callable[[str], object]]] = {
    "cpus": ("cpus", parse_count),
    "memory": ("memory_mb", parse_memory_mb),
    "time": ("seconds", parse_seconds),
    "queue": ("queue", str),
    "hosts": ("hosts", str),
    "native": ("native", str),
}
_PLAIN = Resources()


def asked_resources(task: Task, number: int = 1) -> Resources:
    """For the attempt of this number."""
    step = task.step
    if not step.resources and not step.has_ranks:
        return _PLAIN
    rendering = Rendering(task, "", "", {"attempt": number, "name": task.name})
    found: dict[str, Any] = {} if not step.has_ranks else {"span": span_of(task, rendering)}
    for key, at in step.resources.items():
        value = rendering.field(key)
        for leaf in leaves([value]):
            if not (
                isinstance(leaf, str) or (isinstance(leaf, RuntimeValue) and leaf.name in ("attempt", "name"))
            ):
                raise user_error(f"`{key}` takes text, a column, a param or task.attempt", at)
        if words := rendering.words(value):
            name, parse = _FIELDS[key]
            try:
                found[name] = tuple(words) if key == "hosts" else parse(words[0])
            except ValueError as error:
                raise user_error(f'for {task}, `{key}` cannot be "{words[0]}"', at, str(error)) from None
    return Resources(**found)
