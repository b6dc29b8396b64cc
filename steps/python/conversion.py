"""Converting a step's arguments, which are text, files, lists and maps, by a function's annotations.

This also runs in a step's own software, which need not have msgspec.
"""

import ast
import builtins
import contextlib
import dataclasses
import datetime
import enum
import inspect
import linecache
import numbers
import os
import sys
import types
import typing
from collections import abc
from collections.abc import Callable, Mapping
from pathlib import Path, PurePath
from typing import Any

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
_SETS = (set, abc.Set, abc.MutableSet)
_MAPS = (dict, abc.Mapping, abc.MutableMapping)
_WANTED = {int: "a whole number", float: "a number", bool: "true, false, yes or no", str: "text"}

Scope = dict[str, Any]


class ConversionError(Exception):
    """A value does not fit its annotation. `place` leads from the argument to the wrong item, as in "[2]"."""

    def __init__(self, complaint: str, place: str = "") -> None:
        self.complaint, self.place = complaint, place

    def about(self, name: str) -> str:
        return f'argument "{name}{self.place}" {self.complaint}'


def decoded(argument: Any) -> Any:
    """Return one of PythonCall.arguments as None, text, a Path, a list or a dict."""
    match argument:
        case ["path", text]:
            return Path(text)
        case ["list", items]:
            return [decoded(item) for item in items]
        case ["map", entries]:
            return {name: decoded(item) for name, item in entries.items()}
    return argument


def convert(value: Any, annotation: Any, scope: Scope) -> Any:
    """Return the value as the annotation's type. `scope` has the names that an annotation in quotes may use."""
    if value is not None and annotation in (Path, str, int, float, bool):
        return _scalar(value, annotation)
    annotation = resolved(annotation, scope)
    if value is None or annotation in (Any, object, inspect.Parameter.empty):
        return value
    kind, parts = typing.get_origin(annotation) or annotation, typing.get_args(annotation)
    if kind is typing.Annotated:
        return _constrained(convert(value, parts[0], scope), annotation)
    if kind in (typing.Union, types.UnionType):
        return _first_that_fits(value, [resolved(part, scope) for part in parts], scope)
    if kind is typing.Literal:
        return _choice(value, [(part, part) for part in parts])
    if isinstance(kind, enum.EnumMeta):
        members: dict[str, Any] = dict(kind.__members__)
        return _choice(value, [*((member.value, member) for member in members.values()), *members.items()])
    if kind in (*_LISTS, *_SETS, frozenset, tuple):
        return _collection(value, kind, parts, scope)
    if kind in _MAPS:
        keys, values = parts or (Any, Any)
        entries = _expect(value, dict, "a map").items()
        return {_item(key, keys, scope, key): _item(item, values, scope, key) for key, item in entries}
    if _is_record(kind):
        return _record(_expect(value, dict, "a map"), kind)
    return _scalar(value, kind)


def _wrong(value: Any, wanted: str) -> ConversionError:
    found = "a list" if isinstance(value, list) else "a map" if isinstance(value, dict) else f'"{value}"'
    return ConversionError(f"must be {wanted}, not {' '.join(found.splitlines())}")


def _expect(value: Any, shape: Any, wanted: str) -> Any:
    if not isinstance(value, shape):
        raise _wrong(value, wanted)
    return value


def _item(value: Any, annotation: Any, scope: Scope, place: object) -> Any:
    try:
        return convert(value, annotation, scope)
    except ConversionError as error:
        raise ConversionError(error.complaint, f"[{place}]{error.place}") from None


def _is_path(kind: Any) -> bool:
    kind = typing.get_origin(kind) or kind
    return kind is os.PathLike or (isinstance(kind, type) and issubclass(kind, PurePath))


def _reads_text(kind: Any) -> bool:
    """Return whether `kind(text)` parses the text. `deque("abc")` or `numpy.bool_("false")` would be silently wrong."""
    return isinstance(kind, type) and issubclass(kind, str | numbers.Number)


def _scalar(value: Any, kind: Any) -> Any:
    wanted = "a path" if _is_path(kind) else _WANTED.get(kind, f"a {getattr(kind, '__name__', kind)}")
    text = str(_expect(value, str | Path, wanted))
    if _is_path(kind):
        return Path(text) if issubclass(Path, kind) else kind(text)
    try:
        if kind is int:
            return _whole_number(text)
        if kind is bool:
            return _BOOLEANS[text.strip().lower()]
        if _reads_text(kind):
            return kind(text)
        if kind in (datetime.date, datetime.datetime, datetime.time):
            return kind.fromisoformat(text)
        # msgspec would read text as base64.
        return text.encode() if kind is bytes else _by_msgspec(text, kind)
    except (KeyError, TypeError, ValueError, ArithmeticError):
        raise _wrong(value, wanted) from None


def _whole_number(text: str) -> int:
    if text.strip().lstrip("+-").replace("_", "").isdigit():
        return int(text)
    # Such as 1e6. Past 2**53 a float may have rounded it.
    if not (number := float(text)).is_integer() or abs(number) >= 2**53:
        raise ValueError(text)
    return int(number)


def _by_msgspec(text: str, kind: Any) -> Any:
    try:
        import msgspec
    except ImportError:
        raise ConversionError("has a type that needs msgspec, which the step's software lacks") from None
    try:
        return msgspec.convert(text, kind, strict=False)
    except msgspec.ValidationError:
        raise ValueError(text) from None


def _constrained(value: Any, annotation: Any) -> Any:
    if not (msgspec := sys.modules.get("msgspec")):
        return value
    limits = [part for part in annotation.__metadata__ if isinstance(part, msgspec.Meta)]
    try:
        for limit in limits:
            msgspec.convert(value, typing.Annotated[type(value), limit])
    except msgspec.ValidationError as error:
        raise ConversionError(f"is out of range: {error}") from None
    return value


def _first_that_fits(value: Any, options: list[Any], scope: Scope) -> Any:
    errors = []
    # A file stays a Path wherever that is allowed.
    for option in sorted(options, key=lambda option: isinstance(value, Path) != _is_path(option)):
        try:
            if option not in (None, types.NoneType):
                return convert(value, option, scope)
        except ConversionError as error:
            errors.append(error)
    raise max(errors, key=lambda error: len(error.place))


def _choice(value: Any, choices: list[tuple[Any, Any]]) -> Any:
    """Return the choice that the value spells, from pairs of (spelling, choice)."""
    for spelling, chosen in choices:
        try:
            if spelling is not None and convert(value, type(spelling), {}) == spelling:
                return chosen
        except ConversionError:
            continue
    raise _wrong(value, "one of " + ", ".join(dict.fromkeys(str(spelling) for spelling, _ in choices)))


def _collection(value: Any, kind: Any, parts: tuple[Any, ...], scope: Scope) -> Any:
    items = _expect(value, list, "a list")
    if kind is not tuple or not parts or parts[-1] is ...:
        parts = (parts[:1] or (Any,)) * len(items)
    if len(parts) != len(items):
        raise ConversionError(f"must have {len(parts)} items, not {len(items)}")
    build = list if kind in _LISTS else set if kind in _SETS else kind
    return build(_item(item, parts[index], scope, index) for index, item in enumerate(items))


def _is_record(kind: Any) -> bool:
    fields = ("__struct_fields__", "_fields", "__required_keys__")
    return dataclasses.is_dataclass(kind) or any(hasattr(kind, name) for name in fields)


def _record(entries: dict[str, Any], kind: Any) -> Any:
    """Build a dataclass, Struct, NamedTuple or TypedDict. A misspelt field is an error, and never takes a default."""
    if hasattr(kind, "__required_keys__"):
        fields, required = dict(kind.__annotations__), sorted(kind.__required_keys__)
    else:
        parameters = parameters_of(kind).values()
        fields = {each.name: each.annotation for each in parameters}
        required = [each.name for each in parameters if each.default is each.empty]
    if unknown := [name for name in entries if name not in fields]:
        raise ConversionError(f'has no field "{unknown[0]}"; {kind.__name__} has {", ".join(fields)}')
    if missing := [name for name in required if name not in entries]:
        raise ConversionError(f'needs the field "{missing[0]}"')
    scope = vars(sys.modules[kind.__module__])
    return kind(**{name: _item(item, fields[name], scope, name) for name, item in entries.items()})


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    else:
        return inspect.signature(function).parameters


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """Return the type that an annotation means, without quotes, aliases and wrappers, or Any if that is unknown."""
    if isinstance(annotation, typing.ForwardRef):
        # Python 3.14 keeps the parts that it could evaluate under names of its own.
        scope = {**scope, **(getattr(annotation, "__extra_names__", None) or {})}
        annotation = annotation.__forward_arg__
    if isinstance(annotation, str):
        try:
            return resolved(eval(annotation, scope, _TypeCheckingNames(scope)), scope)
        except Exception:
            return Any
    if isinstance(annotation, typing.NewType):
        return resolved(annotation.__supertype__, scope)
    if isinstance(annotation, typing.TypeVar):
        return resolved(annotation.__bound__ or Any, scope)
    if type(annotation).__name__ == "TypeAliasType":
        return resolved(annotation.__value__, scope)
    if typing.get_origin(annotation) in (typing.Required, typing.NotRequired):
        return resolved(typing.get_args(annotation)[0], scope)
    return annotation


class _TypeCheckingNames(dict[str, Any]):
    """Supplies a name that a module lacks, by running the line under `if TYPE_CHECKING:` that binds it."""

    def __init__(self, scope: dict[str, Any]) -> None:
        self._scope = scope

    def __missing__(self, name: str) -> Any:
        if name in self._scope or hasattr(builtins, name):
            raise KeyError(name)
        self[name] = Any
        for block in ast.parse("".join(linecache.getlines(self._scope.get("__file__", "")))).body:
            if isinstance(block, ast.If) and "TYPE_CHECKING" in ast.unparse(block.test):
                for statement in block.body:
                    if any(_binds(node, name) for node in ast.walk(statement)):
                        with contextlib.suppress(Exception):
                            exec(ast.unparse(statement), self._scope, self)
        return self[name]


def _binds(node: ast.AST, name: str) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name.partition(".")[0]) == name
    return isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store) and node.id == name
