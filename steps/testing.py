"""Calling a Python step's function in a test, as a run would call it."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from steps.python.call import arguments_for
from steps.status import StatusWriter
from steps.task import Task


@dataclass
class Tried(StatusWriter):
    """What a function did: its outputs' paths, what it returned, and what it counted and reported through `task`."""

    out: dict[str, Path]
    returned: Any = None
    counters: dict[str, float] = field(default_factory=dict)
    reported: dict[str, str] = field(default_factory=dict)

    def set(self, name: str, value: str) -> None:
        self.reported[name] = value

    def add(self, name: str, amount: float) -> None:
        self.counters[name] = self.counters.get(name, 0) + amount


def try_step(
    function: Callable[..., Any],
    folder: str | os.PathLike[str],
    /,
    *,
    out: Mapping[str, str] | None = None,
    task: Task | None = None,
    **arguments: object,
) -> Tried:
    """Call a step's function in `folder`, and raise AssertionError unless it writes each path in `out`.

    `arguments` are its inputs, as paths, and the values under its `with`. Its annotations convert them as in a run.
    """
    work = Path(folder).absolute()
    tried, task = Tried({name: work / path for name, path in (out or {}).items()}), task or Task()
    task._status = tried
    work.mkdir(parents=True, exist_ok=True)
    for path in tried.out.values():
        path.parent.mkdir(parents=True, exist_ok=True)
    given = {name: _as_argument(value) for name, value in arguments.items()}
    given |= {name: ["path", path] for name, path in (out or {}).items()}
    call: Any = SimpleNamespace(function=getattr(function, "__name__", "step"), arguments=given)
    converted = arguments_for(function, call, vars(sys.modules.get(function.__module__, sys)), lambda: task)
    with contextlib.chdir(work):
        tried.returned = function(**converted)
    if missing := [name for name, path in tried.out.items() if not path.exists()]:
        raise AssertionError(f"{call.function}() did not write {', '.join(missing)}")
    return tried


def _as_argument(value: object) -> Any:
    """Return a value as `PythonCall.arguments` holds it."""
    if isinstance(value, os.PathLike):
        return ["path", os.path.abspath(value)]
    if isinstance(value, Mapping):
        return ["map", {name: _as_argument(item) for name, item in value.items()}]
    if isinstance(value, Iterable) and not isinstance(value, str):
        return ["list", [*map(_as_argument, value)]]
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
