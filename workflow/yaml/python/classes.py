"""The class that an `iterate:` key names, checked by reading its source and running none of it."""

import ast
import contextlib
from collections.abc import Iterator
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import NamedTuple

from steps.iterate import METHODS, OPTIONAL
from workflow.model.errors import PipelineError, Position, Problems, user_error
from workflow.yaml.python.function import (
    FUNCTIONS,
    Function,
    bindings_of,
    certain,
    check_runs_when_called,
    definition_of,
    locate,
)
from workflow.yaml.python.modules import Library, Module

_BASES_WITHOUT_METHODS = {"object", "ABC", "Generic", "Protocol"}


class _Class(NamedTuple):
    tree: ast.ClassDef
    module: Module

    @property
    def is_dataclass(self) -> bool:
        return [_last_name(each) for each in self.tree.decorator_list] == ["dataclass"]

    @property
    def may_gain_methods(self) -> bool:
        return bool(self.tree.keywords or (self.tree.decorator_list and not self.is_dataclass))

    def position_of(self, node: ast.stmt) -> Position:
        return Position(self.module.path, node.lineno, node.col_offset + 1, len("def"))


def inspect_class(target: str, base: Path, position: Position, problems: Problems) -> Function:
    """Its `parameters` are those of `__init__`. What only running could tell is left to the task."""
    function, module, library = locate(target, base, position, "class")
    definition, module, bindings = definition_of(function.name, module, library, position, "class")
    if isinstance(definition, FUNCTIONS):
        hint = f"name a class with the methods {', '.join(_required())}, or use `python`"
        raise user_error(f'"{function.name}" is a function, and `iterate` takes a class', position, hint)
    if not isinstance(definition, ast.ClassDef):
        return replace(function, bindings=bindings)
    lineage = list(_lineage(_Class(definition, module), library, position, ()))
    known = [each for each in lineage if each]
    is_whole = all(each and not each.may_gain_methods for each in lineage)
    # With several bases, the order in which methods are looked for is not this simple one.
    is_chain = all(len(_bases(each.tree)) <= 1 for each in known)
    names = [name for each in known for name in bindings_of(each.tree)]
    for method in METHODS:
        owner = next((each for each in known if method in bindings_of(each.tree)), None)
        if owner and (is_chain or owner is known[0]):
            with problems.collecting():
                _check_method(method, owner)
        elif not owner and is_whole and method not in OPTIONAL and not _may_be_added(method, names, known):
            close = get_close_matches(method, [name for name in names if name not in METHODS], 1, 0.8)
            hint = f'did you mean to give "{close[0]}" that name?' if close else f"add {_header(method)}"
            problems.add(f"{function.name} has no method {method}(), which `iterate` needs", position, hint)
    parameters, owner = _constructor(known if is_chain else known[:1], is_whole and is_chain)
    return replace(function, parameters=parameters, bindings=bindings_of(owner.module.tree))


def _required() -> list[str]:
    return [method for method in METHODS if method not in OPTIONAL]


def _header(method: str) -> str:
    return f"def {method}({', '.join(('self', *METHODS[method]))})"


def _last_name(node: ast.expr) -> str:
    """ "dataclass" for `dataclasses.dataclass(slots=True)`, and "Generic" for `Generic[T]`."""
    return ast.unparse(node).partition("(")[0].partition("[")[0].rpartition(".")[2]


def _bases(tree: ast.ClassDef) -> list[ast.expr]:
    return [base for base in tree.bases if _last_name(base) not in _BASES_WITHOUT_METHODS]


def _lineage(
    start: _Class, library: Library, position: Position, below: tuple[tuple[str, int], ...]
) -> Iterator[_Class | None]:
    """A class and its ancestors, with None for one whose source is not at hand."""
    if (place := (start.module.path, start.tree.lineno)) in below:
        yield None
        return
    yield start
    for base in _bases(start.tree):
        definition = None
        if isinstance(base, ast.Name):
            with contextlib.suppress(PipelineError):
                definition, module, _ = definition_of(base.id, start.module, library, position, "class")
        if isinstance(definition, ast.ClassDef):
            yield from _lineage(_Class(definition, module), library, position, (*below, place))
        else:
            yield None


def _may_be_added(method: str, names: list[str], classes: list[_Class]) -> bool:
    """As by `self.reduce = operator.add`."""
    return "__getattr__" in names or any(
        isinstance(node, ast.Attribute) and node.attr == method and isinstance(node.ctx, ast.Store)
        for each in classes
        for node in ast.walk(each.module.tree)
    )


def _check_method(method: str, owner: _Class) -> None:
    definition = certain(bindings_of(owner.tree)[method], owner.tree)
    if not isinstance(definition, FUNCTIONS):
        return
    decorators = [_last_name(each) for each in definition.decorator_list]
    if decorators not in ([], ["staticmethod"], ["classmethod"]):
        return
    position, parameters = owner.position_of(definition), definition.args
    check_runs_when_called(definition, position)
    given = len(METHODS[method]) + (decorators != ["staticmethod"])
    most = len(parameters.posonlyargs) + len(parameters.args)
    too_few = given < most - len(parameters.defaults) or None in parameters.kw_defaults
    if too_few or (given > most and not parameters.vararg):
        message = f"{method}() does not take the arguments that it is called with"
        raise user_error(message, position, f"write {_header(method)}")


def _constructor(chain: list[_Class], is_whole: bool) -> tuple[ast.arguments | None, _Class]:
    for index, each in enumerate(chain):
        own = bindings_of(each.tree)
        if each.may_gain_methods or "__new__" in own:
            return None, each
        if "__init__" in own:
            definition = certain(own["__init__"], each.tree)
            is_plain = isinstance(definition, ast.FunctionDef) and not definition.decorator_list
            return (_without_self(definition.args) if is_plain else None), each  # type: ignore[union-attr]
        if each.is_dataclass:
            return (_fields(each.tree) if is_whole and index == len(chain) - 1 else None), each
    return (_keywords({}) if is_whole else None), chain[0]


def _without_self(parameters: ast.arguments) -> ast.arguments:
    only, either = parameters.posonlyargs[1:], parameters.args[0 if parameters.posonlyargs else 1 :]
    return ast.arguments(**{**vars(parameters), "posonlyargs": only, "args": either})


def _fields(tree: ast.ClassDef) -> ast.arguments | None:
    """The parameters of a dataclass, if its fields are all plain."""
    fields = {}
    for node in tree.body:
        if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name):
            is_special = any(
                word in ast.unparse(node.annotation) for word in ("ClassVar", "InitVar", "KW_ONLY")
            )
            if is_special or (node.value and _last_name(node.value) == "field"):
                return None
            fields[ast.arg(node.target.id, node.annotation)] = node.value
    return _keywords(fields)


def _keywords(defaults: dict[ast.arg, ast.expr | None]) -> ast.arguments:
    return ast.arguments([], [], None, list(defaults), list(defaults.values()), None, [])
