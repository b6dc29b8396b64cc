"""Checking a step's `in`, `with` and `out` against its function's parameters, before anything runs."""

import ast
import typing
from collections import abc
from collections.abc import Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from steps.python.conversion import ConversionError, convert
from workflow.model.errors import Position, Problem, suggest
from workflow.yaml.python.function import Function

_BUILT_IN = {kind.__name__: kind for kind in (int, float, bool, str, list, tuple, set, frozenset, dict)}
_IMPORTED: dict[str, Any] = {
    "pathlib.Path": Path,
    **{f"collections.abc.{name}": getattr(abc, name) for name in ("Sequence", "Iterable", "Mapping")},
    **{
        f"typing.{name}": getattr(typing, name)
        for name in ("Optional", "Union", "Literal", "List", "Tuple", "Set", "Dict", "Sequence", "Mapping")
    },
}


def check_arguments(
    function: Function, supplied: Mapping[str, Position], literals: Mapping[str, object], position: Position
) -> list[Problem]:
    """Return the problems with a call. `supplied` has every argument, and `literals` the values known at load."""
    problems = []
    if "task" in supplied:
        hint = "call this one something else"
        problems.append(Problem('the argument "task" is one that wf passes itself', supplied["task"], hint))
    if function.parameters is not None:
        ours_removed = {name: place for name, place in supplied.items() if name != "task"}
        for problem in _check_names(function.name, function.parameters, ours_removed, position):
            doubted = replace(
                problem, message=f"{problem.message}, unless its decorator sees to that", warning=True
            )
            problems.append(doubted if function.decorated else problem)
        for problem in _check_values(function, function.parameters, ours_removed, literals):
            problems.append(replace(problem, warning=function.decorated))
        problems += _check_unannotated(function.parameters, ours_removed)
    return problems


def _check_names(
    function: str, parameters: ast.arguments, supplied: Mapping[str, Position], position: Position
) -> Iterator[Problem]:
    positional = [*parameters.posonlyargs, *parameters.args]
    required = [each.arg for each in positional[: len(positional) - len(parameters.defaults)]]
    keywords = zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)
    required += [each.arg for each, default in keywords if default is None]
    unreachable = [each.arg for each in parameters.posonlyargs]
    named = [each.arg for each in (*parameters.args, *parameters.kwonlyargs)]
    for name in unreachable:
        if name in required or name in supplied or name == "task":
            message = f'{function}() takes "{name}" only by position, and a step passes arguments by name'
            yield Problem(message, supplied.get(name, position), 'take the "/" out of its parameters')
    unused = [name for name in named if name not in supplied and name != "task"]
    explained: set[str] = set()
    for name, place in supplied.items():
        if name not in named and name not in unreachable and parameters.kwarg is None:
            hint = suggest(name, unused) or f'add a parameter "{name}" to it'
            explained.update(each for each in unused if hint == suggest(each, [each]))
            yield Problem(f'{function}() has no parameter "{name}"', place, hint)
    for name in unused:
        if name in required and name not in explained:
            hint = "give it under `in`, `with` or `out`, or give the parameter a default"
            yield Problem(f'{function}() needs the argument "{name}"', position, hint)


def _check_values(
    function: Function,
    parameters: ast.arguments,
    supplied: Mapping[str, Position],
    literals: Mapping[str, object],
) -> Iterator[Problem]:
    named = {each.arg: each for each in (*parameters.args, *parameters.kwonlyargs)}
    for name, place in supplied.items():
        parameter = named.get(name, parameters.kwarg)
        if name in literals and parameter and parameter.annotation:
            try:
                convert(literals[name], _simple_type(parameter.annotation, function), {})
            except ConversionError as error:
                hint = f"{function.name}() declares {ast.unparse(parameter)}"
                yield Problem(error.about(name), place, hint)


def _check_unannotated(parameters: ast.arguments, supplied: Mapping[str, Position]) -> Iterator[Problem]:
    """Warn of a parameter such as `strict=False`: it would get the text "false", which is true."""
    positional = zip(reversed(parameters.args), reversed(parameters.defaults), strict=False)
    for parameter, default in (*positional, *zip(parameters.kwonlyargs, parameters.kw_defaults, strict=True)):
        name, plain = parameter.arg, default.operand if isinstance(default, ast.UnaryOp) else default
        if name in supplied and not parameter.annotation and isinstance(plain, ast.Constant):
            kind = type(plain.value).__name__
            if kind in ("bool", "int", "float"):
                message = f'the parameter "{name}" has no annotation, so it gets text'
                yield Problem(message, supplied[name], f"declare it as {name}: {kind}", warning=True)


def _simple_type(annotation: ast.expr, function: Function) -> Any:
    """Return the type that an annotation plainly means, with Any for the parts that only running could tell."""
    try:
        match annotation:
            case ast.Constant(str(quoted)):
                return _simple_type(ast.parse(quoted.strip(), mode="eval").body, function)
            case ast.Constant(value):
                return value
            case ast.BinOp(left, ast.BitOr(), right):
                return _simple_type(left, function) | _simple_type(right, function)
            case ast.Subscript(generic, inside):
                kind = _simple_type(generic, function)
                if kind is typing.Literal:
                    return kind[ast.literal_eval(inside)]
                parts = inside.elts if isinstance(inside, ast.Tuple) else [inside]
                types = tuple(_simple_type(part, function) for part in parts)
                return kind[types if len(types) > 1 else types[0]]
            case ast.Name(name) if name not in function.bindings and "*" not in function.bindings:
                return _BUILT_IN.get(name, Any)
    except (SyntaxError, TypeError, ValueError, IndexError):
        return Any
    return _IMPORTED.get(_imported_name(annotation, function), Any)


def _imported_name(expression: ast.expr, function: Function) -> str:
    """Return "typing.Optional" for `Optional` or `t.Optional`, and so on, or "" if no single import binds it."""
    if isinstance(expression, ast.Attribute):
        return f"{_imported_name(expression.value, function)}.{expression.attr}"
    if isinstance(expression, ast.Name):
        match function.bindings.get(expression.id):
            case [ast.Import(names)]:
                return next((each.name for each in names if each.asname == expression.id), expression.id)
            case [ast.ImportFrom(module, names, 0)]:
                return next(
                    f"{module}.{each.name}" for each in names if (each.asname or each.name) == expression.id
                )
    return ""
