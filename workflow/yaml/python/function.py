"""The function that a `python:` key names, found by reading its source and running none of it."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from steps.python.importing import module_name
from workflow.model.errors import Position, suggest, user_error
from workflow.model.task import PythonCode
from workflow.yaml.python.imports import origin_of
from workflow.yaml.python.modules import OUR_STEPS, Library, Module, fingerprinted

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Bindings = dict[str, list[ast.AST]]


@dataclass(frozen=True)
class Function(PythonCode):
    # What goes into the fingerprint, by path relative to the root.
    digests: dict[str, str]
    # None where it takes running to tell, as after `f = partial(g)`.
    parameters: ast.arguments | None = field(repr=False, compare=False)
    # A decorator may supply or take arguments, so `parameters` is then only likely.
    decorated: bool = field(repr=False, compare=False)
    # Every statement or clause that binds each name at the top level of the module that defines it.
    bindings: Bindings = field(repr=False, compare=False)


def inspect_function(target: str, base: Path, position: Position) -> Function:
    """`target` is `file.py:function`, relative to `base`, or `package.module:function`."""
    function, module, library = locate(target, base, position, "function")
    definition, _, bindings = definition_of(function.name, module, library, position)
    if not isinstance(definition, FUNCTIONS):
        return replace(function, bindings=bindings)
    if not definition.decorator_list:
        check_runs_when_called(definition, position)
    decorated = bool(definition.decorator_list)
    return replace(function, parameters=definition.args, decorated=decorated, bindings=bindings)


def locate(target: str, base: Path, position: Position, kind: str) -> tuple[Function, Module, Library]:
    """The code behind a function or class, with nothing yet known of its parameters."""
    place, _, name = (part.strip() for part in target.rpartition(":"))
    if not place or not name.isidentifier():
        example = "Class" if kind == "class" else kind
        hint = f"write file.py:{example} or package.module:{example}"
        raise user_error(f'"{target}" does not name a Python {kind}', position, hint)
    find = _find_file if place.endswith(".py") or "/" in place else _find_module
    module, library = find(place, os.path.realpath(base), position)
    _check_relative_imports(module)
    sources: dict[str, str]
    if library.root is None and module.name.startswith("steps.builtin."):
        sources, digests = {}, {module.label: _version(module)}
    else:
        sources, digests = fingerprinted(module, name, library)
    return Function(module.name, name, library.root, sources, digests, None, False, {}), module, library


def _find_file(place: str, base: str, position: Position) -> tuple[Module, Library]:
    folder, file = os.path.split(os.path.join(base, os.path.expanduser(place)))
    folder = os.path.realpath(folder)
    path = os.path.join(folder, file)
    if not file.endswith(".py") or not os.path.isfile(path):
        beside = [os.path.join(os.path.dirname(place), each.name) for each in Path(folder).glob("*.py")]
        hint = suggest(place, sorted(beside)) or f"it was looked for in {folder}"
        raise user_error(f'there is no Python file "{place}"', position, hint)
    if path.startswith(f"{OUR_STEPS}/builtin/"):
        return _find_module(module_name(os.path.relpath(path, os.path.dirname(OUR_STEPS))), base, position)
    return Module(module_name(file), path, file), Library(folder)


def _find_module(name: str, base: str, position: Position) -> tuple[Module, Library]:
    parts = name.split(".")
    libraries = [Library(base), Library(None, parts[0])] if all(parts) else []
    for library in libraries:
        if module := library.find(name):
            if not module.path.endswith(".py"):
                hint = "call it from a function in a Python file"
                raise user_error(f'the module "{name}" is compiled, and has no Python source', position, hint)
            return module, library
    packages = [".".join(parts[:length]) for length in range(len(parts))]
    known = [each for library in libraries for package in packages for each in library.names_in(package)]
    message = f'there is no Python module "{name}", in {base} or installed'
    raise user_error(message, position, suggest(name, known))


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module or function, but not those inside its functions and classes."""
    nodes = list(ast.iter_child_nodes(scope))
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda)):
            nodes += ast.iter_child_nodes(node)


def bindings_of(scope: ast.Module | ast.ClassDef) -> Bindings:
    bindings: Bindings = {}
    for node in _in_scope(scope):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                bindings.setdefault(name, []).append(node)
            case ast.Name(name, ast.Store()):
                bindings.setdefault(name, []).append(node)
            case ast.Import(names) | ast.ImportFrom(names=names):
                for alias in names:
                    bindings.setdefault(alias.asname or alias.name.partition(".")[0], []).append(node)
    return bindings


def certain(found: list[ast.AST], scope: ast.Module | ast.ClassDef) -> ast.AST | None:
    """Of several bindings the last wins. Under an `if`, it takes running to tell."""
    return found[-1] if len(found) == 1 or (found and all(node in scope.body for node in found)) else None


def definition_of(
    name: str,
    module: Module,
    library: Library,
    position: Position,
    kind: str = "function",
    seen: tuple[str, ...] = (),
) -> tuple[ast.AST | None, Module, Bindings]:
    """What binds a name, here or where it is imported from, with that module and its bindings."""
    bindings = bindings_of(module.tree)
    if name not in bindings and bindings.keys().isdisjoint({"*", "__getattr__"}):
        wanted = ast.ClassDef if kind == "class" else FUNCTIONS
        others = [each for each, nodes in bindings.items() if isinstance(nodes[-1], wanted)]
        raise user_error(f'{module.label} has no {kind} "{name}"', position, suggest(name, others))
    node = certain(bindings.get(name, []), module.tree)
    if isinstance(node, ast.ImportFrom) and module.path not in seen:
        origin = library.find(origin_of(node, module.package))
        if origin and origin.path.endswith(".py"):
            there = next(each.name for each in node.names if (each.asname or each.name) == name)
            return definition_of(there, origin, library, position, kind, (*seen, module.path))
    return node, module, bindings


def check_runs_when_called(definition: ast.FunctionDef | ast.AsyncFunctionDef, position: Position) -> None:
    name = definition.name
    if isinstance(definition, ast.AsyncFunctionDef):
        hint = "name a plain function that calls it with asyncio.run"
        raise user_error(f'"{name}" is an async function, so calling it would run nothing', position, hint)
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _in_scope(definition)):
        hint = "a step writes its results to the files of `out`; take away the yield"
        raise user_error(f'"{name}" is a generator, so calling it would run nothing', position, hint)


def _check_relative_imports(module: Module) -> None:
    for node in module.tree.body:
        if isinstance(node, ast.ImportFrom) and node.level and not module.package:
            raise user_error(
                "a relative import needs a package, and this file is run by itself",
                Position(module.path, node.lineno, node.col_offset + 1, len("from")),
                "import the file beside it by its plain name, or name the step as package.module:function",
            )


def _version(module: Module) -> str:
    """Stands in for a built-in step's tree, so that upgrading wf reruns only steps that now differ."""
    for node in module.tree.body:
        match node:
            case ast.Assign([ast.Name("VERSION")], ast.Constant(int(version))):
                return f"version {version}"
    raise user_error("a built-in step's module needs an integer VERSION", Position(module.path))
