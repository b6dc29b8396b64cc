"""The function that a `python:` key names, found by reading its source and running none of it."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from steps.python.importing import module_name
from workflow.language.python_imports import origin_of
from workflow.language.python_modules import OUR_STEPS, Library, Module, fingerprinted
from workflow.problems import Position, mistake, suggest

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Bindings = dict[str, list[ast.AST]]


@dataclass(frozen=True)
class Function:
    module: str
    name: str
    # Goes first on sys.path. None for an installed package.
    root: str | None
    # The text that was analysed, by absolute path.
    sources: dict[str, str] = field(repr=False)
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
    place, _, name = (part.strip() for part in target.rpartition(":"))
    if not place or not name.isidentifier():
        hint = "write file.py:function or package.module:function"
        raise mistake(f'"{target}" does not name a Python function', position, hint)
    find = _find_file if place.endswith(".py") or "/" in place else _find_module
    module, library = find(place, os.path.realpath(base), position)
    _check_relative_imports(module)
    sources: dict[str, str]
    if library.root is None and module.name.startswith("steps.builtin."):
        sources, digests = {}, {module.label: _version(module)}
    else:
        sources, digests = fingerprinted(module, name, library)
    definition, bindings = _definition(name, module, library, position)
    parameters, decorated = (
        (definition.args, bool(definition.decorator_list)) if definition else (None, False)
    )
    if definition and not decorated:
        _check_runs_when_called(definition, position)
    return Function(module.name, name, library.root, sources, digests, parameters, decorated, bindings)


def _find_file(place: str, base: str, position: Position) -> tuple[Module, Library]:
    folder, file = os.path.split(os.path.join(base, os.path.expanduser(place)))
    folder = os.path.realpath(folder)
    path = os.path.join(folder, file)
    if not file.endswith(".py") or not os.path.isfile(path):
        beside = [os.path.join(os.path.dirname(place), each.name) for each in Path(folder).glob("*.py")]
        hint = suggest(place, sorted(beside)) or f"it was looked for in {folder}"
        raise mistake(f'there is no Python file "{place}"', position, hint)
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
                raise mistake(f'the module "{name}" is compiled, and has no Python source', position, hint)
            return module, library
    packages = [".".join(parts[:length]) for length in range(len(parts))]
    known = [each for library in libraries for package in packages for each in library.names_in(package)]
    message = f'there is no Python module "{name}", in {base} or installed'
    raise mistake(message, position, suggest(name, known))


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """The nodes of a module or function, but not those inside its functions and classes."""
    nodes = list(ast.iter_child_nodes(scope))
    for node in nodes:
        yield node
        if not isinstance(node, (*_FUNCTIONS, ast.ClassDef, ast.Lambda)):
            nodes += ast.iter_child_nodes(node)


def _bindings(tree: ast.Module) -> Iterator[tuple[str, ast.AST]]:
    for node in _in_scope(tree):
        match node:
            case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
                yield name, node
            case ast.Name(name, ast.Store()):
                yield name, node
            case ast.Import(names) | ast.ImportFrom(names=names):
                yield from ((alias.asname or alias.name.partition(".")[0], node) for alias in names)


def _definition(
    name: str, module: Module, library: Library, position: Position, seen: tuple[str, ...] = ()
) -> tuple[ast.FunctionDef | ast.AsyncFunctionDef | None, Bindings]:
    """The `def` that a name stands for, here or where it is imported from, and its module's bindings."""
    bindings: Bindings = {}
    for bound, node in _bindings(module.tree):
        bindings.setdefault(bound, []).append(node)
    found = bindings.get(name, [])
    if not found and bindings.keys().isdisjoint({"*", "__getattr__"}):
        functions = [each for each, nodes in bindings.items() if isinstance(nodes[-1], _FUNCTIONS)]
        raise mistake(f'{module.label} has no function "{name}"', position, suggest(name, functions))
    # Of several bindings the last wins. Under an `if`, it takes running to tell.
    if not found or (len(found) > 1 and not all(node in module.tree.body for node in found)):
        return None, bindings
    match found[-1]:
        case ast.FunctionDef() | ast.AsyncFunctionDef() as definition:
            return definition, bindings
        case ast.ImportFrom(names=names) as statement if module.path not in seen:
            origin = library.find(origin_of(statement, module.package))
            if origin and origin.path.endswith(".py"):
                there = next(each.name for each in names if (each.asname or each.name) == name)
                return _definition(there, origin, library, position, (*seen, module.path))
    return None, bindings


def _check_runs_when_called(definition: ast.FunctionDef | ast.AsyncFunctionDef, position: Position) -> None:
    name = definition.name
    if isinstance(definition, ast.AsyncFunctionDef):
        hint = "name a plain function that calls it with asyncio.run"
        raise mistake(f'"{name}" is an async function, so calling it would run nothing', position, hint)
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in _in_scope(definition)):
        hint = "a step writes its results to the files of `out`; take away the yield"
        raise mistake(f'"{name}" is a generator, so calling it would run nothing', position, hint)


def _check_relative_imports(module: Module) -> None:
    for node in module.tree.body:
        if isinstance(node, ast.ImportFrom) and node.level and not module.package:
            raise mistake(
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
    raise mistake("a built-in step's module needs an integer VERSION", Position(module.path))
