"""The user's class, as each process of an iteration makes it."""

import copy
import inspect
from typing import Any

from steps.attempt import Attempt, PythonCall
from steps.iterate import METHODS, OPTIONAL
from steps.iterate.faults import Bug, guarded
from steps.iterate.reduction import Reducer
from steps.python.call import arguments_for
from steps.python.conversion import ConversionError, convert, decoded, parameters_of
from steps.python.importing import Project
from steps.task import Task


class Algorithm:
    def __init__(self, attempt: Attempt, project: Project, task: Task) -> None:
        call = attempt.command
        assert isinstance(call, PythonCall) and call.iteration
        self.iteration = call.iteration
        module = guarded(f"importing {call.module}", project.load, call.module)
        kind = guarded(f"finding {call.function}", getattr, module, call.function)
        try:
            arguments = arguments_for(kind, call, vars(module), lambda: task)
        except ConversionError as error:
            raise Bug(error.complaint) from None
        self.instance = guarded(f"{call.function}()", lambda: kind(**arguments))
        for method in METHODS:
            if method not in OPTIONAL and not callable(getattr(self.instance, method, None)):
                raise Bug(f"{call.function} has no method {method}(), which an `iterate` step needs")
        self.partitions = _partitions(self.instance.load, self.iteration.partitions)
        # Any process may do a reduction, so none may see what `load` or `update` puts in `self`.
        as_made = guarded(f"copying a {call.function}", copy.copy, self.instance)
        self.reducer = Reducer(as_made.reduce, self.iteration.chunk_size)


def _partitions(load: Any, partitions: list[Any]) -> list[Any]:
    if not partitions:
        raise Bug("`partitions` is empty, so there is nothing to map over")
    annotation = next((each.annotation for each in parameters_of(load).values()), Any)
    scope = getattr(inspect.unwrap(load), "__globals__", {})
    try:
        return [convert(decoded(partition), annotation, scope) for partition in partitions]
    except ConversionError as error:
        raise Bug(f"load(): {error.about('partition')}") from None
