"""The user's class, as each process of an iteration makes it."""

import copy
import inspect
from typing import Any

from steps.attempt import Attempt, PythonCall
from steps.iterate import METHODS, OPTIONAL, header_of
from steps.iterate.faults import Bug, guarded
from steps.iterate.reduction import Reducer
from steps.python.call import arguments_for
from steps.python.conversion import ConversionError, convert, decoded, parameters_of
from steps.python.importing import Project
from steps.task import Task


class Algorithm:
    """An instance of the user's class, with its partitions and its reducer."""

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
        self.instance = _construct(kind, call.function, arguments)
        for method in METHODS:
            _check_method(self.instance, call.function, method)
        self.partitions = _partitions(self.instance.load, self.iteration.partitions)
        # Any process may do a reduction, so none may see what `load` or `update` puts in `self`.
        as_made = guarded(f"copying a {call.function}", copy.copy, self.instance)
        self.reducer = Reducer(as_made.reduce, self.iteration.chunk_size)


def _construct(kind: Any, name: str, arguments: dict[str, Any]) -> Any:
    """Return an instance. Only a failed call is held against the signature, which a decorator may make untrue."""
    try:
        return guarded(f"{name}()", lambda: kind(**arguments))
    except Bug as bug:
        try:
            inspect.Signature(list(parameters_of(kind).values())).bind(**arguments)
        except TypeError as error:
            summary = f"{name}() does not take the step's `in`, `with` and `out`: {error}"
            raise Bug(summary, bug.details) from None
        raise


def _check_method(instance: Any, name: str, method: str) -> None:
    """Raise `Bug` unless the method, which may be inherited, can be called as the loop will call it."""
    function = getattr(instance, method, None)
    if not callable(function):
        if method in OPTIONAL:
            return
        from difflib import get_close_matches

        close = get_close_matches(method, set(dir(instance)) - METHODS.keys(), 1, 0.8)
        hint = f'did you mean to give "{close[0]}" that name?' if close else f"add {header_of(method)}"
        raise Bug(f"{name} has no method {method}(), which an `iterate` step needs; {hint}")
    # A decorator may supply arguments, and compiled code may have no signature.
    if hasattr(function, "__wrapped__") or not inspect.isfunction(getattr(function, "__func__", function)):
        return
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise Bug(f"{method}() is an async function, so calling it would run nothing")
    if inspect.isgeneratorfunction(function):
        raise Bug(f"{method}() is a generator, so calling it would run nothing")
    try:
        inspect.Signature(list(parameters_of(function).values())).bind(*METHODS[method])
    except (TypeError, ValueError):
        summary = f"{method}() does not take the arguments that it is called with"
        raise Bug(f"{summary}; write {header_of(method)}") from None


def _partitions(load: Any, partitions: list[Any]) -> list[Any]:
    if not partitions:
        raise Bug("`partitions` is empty, so there is nothing to map over")
    annotation = next((each.annotation for each in parameters_of(load).values()), Any)
    scope = getattr(inspect.unwrap(load), "__globals__", {})
    try:
        return [convert(decoded(partition), annotation, scope) for partition in partitions]
    except ConversionError as error:
        raise Bug(f"load(): {error.about('partition')}") from None
