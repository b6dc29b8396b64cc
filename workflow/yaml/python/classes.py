"""Checks on the source of an `iterate` step's class. `steps.iterate` checks what it inherits, in the task."""

import ast
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path

from steps.iterate import METHODS, OPTIONAL, header_of
from workflow.model.errors import Position, Problems, user_error
from workflow.yaml.python.function import (
    FUNCTIONS,
    Function,
    bindings_of,
    check_runs_when_called,
    final_binding,
    find_target,
)

_BASES_WITHOUT_METHODS = {"object", "ABC", "Generic", "Protocol"}
_REQUIRED = [method for method in METHODS if method not in OPTIONAL]


def inspect_class(target: str, base: Path, position: Position, problems: Problems) -> Function:
    """Return the class that `target` names, with its constructor's `parameters`, and check its methods."""
    function, tree, module = find_target(target, base, position, "class")
    if isinstance(tree, FUNCTIONS):
        hint = f"name a class with the methods {', '.join(_REQUIRED)}, or use `python`"
        raise user_error(f'"{function.name}" is a function, and `iterate` takes a class', position, hint)
    if not isinstance(tree, ast.ClassDef):
        return function
    members = {name: final_binding(nodes, tree) for name, nodes in bindings_of(tree).items()}
    is_altered = bool(tree.keywords) or _last_names(tree.decorator_list) not in ([], ["dataclass"])
    inherits = not _BASES_WITHOUT_METHODS.issuperset(_last_names(tree.bases))
    may_have_more = is_altered or inherits or "__getattr__" in members
    for method in METHODS:
        if isinstance(definition := members.get(method), FUNCTIONS):
            with problems.collecting():
                _check_method(definition, module.path)
        elif method in _REQUIRED and not (
            method in members or may_have_more or _assigns(module.tree, method)
        ):
            close = get_close_matches(method, members.keys() - METHODS.keys(), 1, 0.8)
            hint = f'did you mean to give "{close[0]}" that name?' if close else f"add {header_of(method)}"
            problems.add(f"{function.name} has no method {method}(), which `iterate` needs", position, hint)
    if is_altered or "__new__" in members:
        return function
    if "__init__" in members:
        return replace(function, parameters=_without_self(members["__init__"]))
    return function if inherits else replace(function, parameters=_fields(tree))


def _last_names(nodes: list[ast.expr]) -> list[str]:
    """Return "dataclass" for `dataclasses.dataclass(slots=True)`, "Generic" for `Generic[T]`, and so on."""
    return [ast.unparse(node).partition("(")[0].partition("[")[0].rpartition(".")[2] for node in nodes]


def _assigns(tree: ast.Module, method: str) -> bool:
    """Return whether the code sets an attribute of this name, as in `self.reduce = operator.add`."""
    attributes = (node for node in ast.walk(tree) if isinstance(node, ast.Attribute))
    return any(node.attr == method and isinstance(node.ctx, ast.Store) for node in attributes)


def _check_method(method: ast.FunctionDef | ast.AsyncFunctionDef, file: str) -> None:
    decorators, parameters = _last_names(method.decorator_list), method.args
    if decorators not in ([], ["staticmethod"], ["classmethod"]):
        return
    position = Position(file, method.lineno, method.col_offset + 1, len("def"))
    check_runs_when_called(method, position)
    given = len(METHODS[method.name]) + (decorators != ["staticmethod"])
    most = len(parameters.posonlyargs) + len(parameters.args)
    too_few = given < most - len(parameters.defaults) or None in parameters.kw_defaults
    if too_few or (given > most and not parameters.vararg):
        message = f"{method.name}() does not take the arguments that it is called with"
        raise user_error(message, position, f"write {header_of(method.name)}")


def _without_self(method: ast.AST | None) -> ast.arguments | None:
    """Return a method's parameters after `self`, or None unless it is a plain, undecorated `def`."""
    if not isinstance(method, ast.FunctionDef) or method.decorator_list:
        return None
    parameters = method.args
    only, either = parameters.posonlyargs[1:], parameters.args[0 if parameters.posonlyargs else 1 :]
    return ast.arguments(**{**vars(parameters), "posonlyargs": only, "args": either})


def _fields(tree: ast.ClassDef) -> ast.arguments | None:
    """Return the parameters of a class with no `__init__`: a dataclass's fields, or None if one is special."""
    fields = {}
    for node in tree.body if tree.decorator_list else ():
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            annotation = ast.unparse(node.annotation)
            is_special = any(word in annotation for word in ("ClassVar", "InitVar", "KW_ONLY"))
            if is_special or (node.value and _last_names([node.value]) == ["field"]):
                return None
            fields[ast.arg(node.target.id, node.annotation)] = node.value
    return ast.arguments([], [], None, list(fields), list(fields.values()), None, [])
