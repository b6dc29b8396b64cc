"""The folders that a Python module puts on sys.path, as far as its syntax tree tells."""

import ast
import os
from collections import Counter
from collections.abc import Iterator

from workflow.yaml.python.imports import called

_PATH_MAKERS = {"str", "fspath", "Path", "join", "abspath", "realpath", "normpath"}
_CONSTANTS = {"sep": os.sep, "pardir": os.pardir, "curdir": os.curdir}


def added_folders(tree: ast.Module, file: str) -> Iterator[tuple[str | None, ast.expr]]:
    """Each with the code that names it. None unless that spells it out, from `__file__` or in full."""
    known: dict[str, str | None] = {"__file__": file}
    kinds = ast.Assign | ast.AnnAssign | ast.AugAssign | ast.Call
    lists, unsure = {"sys.path", *_aliases(tree)}, _set_in_several_ways(tree)
    for node in sorted((node for node in ast.walk(tree) if isinstance(node, kinds)), key=lambda n: n.lineno):
        added: list[ast.expr] = []
        match node:
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
                known[name] = None if name in unsure else _path(value, known)
            case ast.AugAssign(ast.Name(name) as target, operator, value) if name not in lists:
                known[name] = None if name in unsure else _path(ast.BinOp(target, operator, value), known)
            case ast.Assign([ast.Subscript(target, ast.Constant())], value) if _dotted(target) in lists:
                added = [value]
            case (
                ast.Assign([ast.Subscript(target) | target], value)
                | ast.AugAssign(target, _, value)
                | ast.Call(ast.Attribute(target, "extend"), [value])
            ) if _dotted(target) in lists:
                added = list(_items(value, lists))
            case ast.Call(ast.Attribute(target, "insert" | "append"), [*_, value]) if (
                _dotted(target) in lists
            ):
                added = [value]
            case ast.Call(function, [value, *_]) if called(function) == "addsitedir":
                added = [value]
        for value in added:
            path = _path(value, known) or ""
            yield os.path.normpath(path) if os.path.isabs(path) else None, value


def _set_in_several_ways(tree: ast.Module) -> set[str]:
    """Names that are set more than once, and not only by the module's own plain statements."""
    names = (node for node in ast.walk(tree) if isinstance(node, ast.Name))
    stores = Counter(node.id for node in names if isinstance(node.ctx, ast.Store))
    plain: Counter[str] = Counter()
    for statement in tree.body:
        match statement:
            case ast.Assign([ast.Name(name)]) | ast.AnnAssign(ast.Name(name)) | ast.AugAssign(ast.Name(name)):
                plain[name] += 1
    return {name for name, count in stores.items() if count > max(1, plain[name])}


def _aliases(tree: ast.Module) -> Iterator[str]:
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (f"{one.asname}.path" for one in names if one.name == "sys" and one.asname)
            case ast.ImportFrom("sys", names):
                yield from (one.asname or one.name for one in names if one.name == "path")


def _dotted(expression: ast.expr) -> str | None:
    match expression:
        case ast.Name(name):
            return name
        case ast.Attribute(inner, name):
            return f"{_dotted(inner)}.{name}".removeprefix("os.")
    return None


def _items(expression: ast.expr, lists: set[str]) -> Iterator[ast.expr]:
    """What a list of folders holds besides sys.path itself."""
    match expression:
        case ast.BinOp(left, ast.Add(), right):
            yield from (*_items(left, lists), *_items(right, lists))
        case ast.List(items) | ast.Tuple(items):
            for item in items:
                yield from _items(item.value, lists) if isinstance(item, ast.Starred) else [item]
        case _ if _dotted(expression) not in lists:
            yield expression


def _path(expression: ast.expr, known: dict[str, str | None]) -> str | None:
    def all_of(*parts: ast.expr) -> list[str] | None:
        paths = [path for part in parts if (path := _path(part, known)) is not None]
        return paths if len(paths) == len(parts) else None

    def joined(*parts: ast.expr) -> str | None:
        return os.path.join(*paths) if (paths := all_of(*parts)) else None

    def above(part: ast.expr, levels: int) -> str | None:
        path = joined(part)
        return path and os.path.normpath(os.path.join(path, *[".."] * levels))

    match expression:
        case ast.Constant(str(text)):
            return text
        case ast.Name(name):
            return known.get(name)
        case ast.Attribute(inner, name) if name in _CONSTANTS and _dotted(inner) in ("os", "path"):
            return _CONSTANTS[name]
        case ast.Attribute(inner, "parent"):
            return above(inner, 1)
        case ast.Subscript(ast.Attribute(inner, "parents"), ast.Constant(int(index))):
            return above(inner, index + 1)
        case ast.Subscript(ast.Call(split, [inner]), ast.Constant(0)) if _dotted(split) == "path.split":
            return above(inner, 1)
        case ast.BinOp(left, ast.Div(), right):
            return joined(left, right)
        case ast.BinOp(left, ast.Add(), right):
            return "".join(texts) if (texts := all_of(left, right)) else None
        case ast.JoinedStr(parts):
            return "".join(texts) if (texts := all_of(*parts)) else None
        case ast.FormattedValue(inner, -1, None):
            return joined(inner)
        case ast.Call(ast.Attribute(inner, "resolve" | "absolute" | "as_posix" | "joinpath"), rest):
            return joined(inner, *rest)
        case ast.Call(ast.Attribute(inner, "with_name"), [sibling]):
            return joined(ast.Attribute(inner, "parent"), sibling)
        case ast.Call(function, [inner]) if called(function) == "dirname":
            return above(inner, 1)
        case ast.Call(function, [first, *rest]) if called(function) in _PATH_MAKERS:
            return joined(first, *rest)
    return None
