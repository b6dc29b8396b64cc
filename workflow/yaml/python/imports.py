"""What a Python module imports, and from where, as far as its syntax tree tells."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Import:
    """A dotted name that may be a module or, if `any_ending`, the start of one."""

    name: str
    any_ending: bool = False


def imports_of(tree: ast.Module, package: str) -> Iterator[Import]:
    """Wherever they stand. `package` is what a relative import starts from."""
    for node in ast.walk(tree):
        match node:
            case ast.Import(names):
                yield from (Import(alias.name) for alias in names)
            case ast.ImportFrom(names=names):
                if origin := origin_of(node, package):
                    for alias in names:
                        # A package's __all__ may name any of its modules.
                        star = alias.name == "*"
                        yield Import(f"{origin}.{'' if star else alias.name}", any_ending=star)
            case ast.Call(function, [argument, *_]) if called(function) in ("import_module", "__import__"):
                start, whole = _known_start(argument, package)
                if whole or start.strip("."):
                    yield Import(_absolute(start, package), any_ending=not whole)
                else:
                    yield Import(f"{package}." if start else "", any_ending=True)


def origin_of(statement: ast.ImportFrom, package: str) -> str:
    return _absolute("." * statement.level + (statement.module or ""), package)


def _absolute(name: str, package: str) -> str:
    """Empty for a relative name that climbs out of its package."""
    rest = name.lstrip(".")
    level = len(name) - len(rest)
    parents = package.split(".") if package else []
    if level > len(parents):
        return ""
    return ".".join(filter(None, [*parents[: len(parents) - level + 1], rest])) if level else name


def called(function: ast.expr) -> str | None:
    match function:
        case ast.Name(id=name) | ast.Attribute(attr=name):
            return name
    return None


def _known_start(text: ast.expr, package: str) -> tuple[str, bool]:
    """How a piece of text begins, and whether that is all of it."""
    match text:
        case ast.Constant(str(value)):
            return value, True
        case ast.Name("__package__") | ast.FormattedValue(ast.Name("__package__")):
            return package, True
        case ast.JoinedStr([first, *_]) | ast.BinOp(first, ast.Add()):
            start = _known_start(first, package)[0]
            return (f"{start}." if start and start == package else start), False
    return "", False
