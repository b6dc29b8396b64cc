"""Reading a back end's `Settings`: a dataclass whose fields have defaults, and may be `Annotated` with a line of help.

A field is a str, int, bool or Path, or a Literal of texts, and may also be None.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin, get_type_hints

from schedulers.protocol import SchedulerError
from steps.values import parse_count, parse_truth

_PARSERS: dict[object, Callable[[str], Any]] = {
    str: str,
    Path: Path,
    int: lambda text: parse_count(text, least=0),
    bool: parse_truth,
}


@dataclass(frozen=True)
class Setting:
    """One key of a back end's section. `parse` raises ValueError with the remedy."""

    parse: Callable[[str], Any]
    choices: tuple[str, ...]
    help: str


def settings_of(declared: type) -> dict[str, Setting]:
    found = {}
    for name, hint in get_type_hints(declared, include_extras=True).items():
        kind, text = get_args(hint)[:2] if get_origin(hint) is Annotated else (hint, "")
        if get_origin(kind) in (Union, UnionType):
            kind = next(one for one in get_args(kind) if one is not NoneType)
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        if not (choices or kind in _PARSERS) or not hasattr(declared, name):
            where = f"{declared.__module__}.{declared.__qualname__}.{name}"
            raise SchedulerError(f"{where} must have a default, and be a str, int, bool, Path or Literal")
        found[name] = Setting(_PARSERS.get(kind, str), choices, text)
    return found
