"""Finding the type that an annotation means, even if it is in quotes or known only to type checkers."""

import ast
import builtins
import contextlib
import inspect
import linecache
import sys
import typing
from collections.abc import Callable, Mapping
from typing import Any


def parameters_of(function: Callable[..., Any]) -> Mapping[str, inspect.Parameter]:
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF).parameters
    else:
        return inspect.signature(function).parameters


def resolved(annotation: Any, scope: dict[str, Any]) -> Any:
    """Take off quotes, aliases and wrappers. What cannot be worked out is Any."""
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
