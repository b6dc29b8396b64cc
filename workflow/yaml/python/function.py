"""The function that a `python:` key names, found by reading its source and running none of it."""

import ast
import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from steps.python.importing import module_name
from workflow.model.errors import Position, suggest, user_error
from workflow.model.task import PythonCode
from workflow.yaml.python.fingerprint import fingerprinted
from workflow.yaml.python.modules import OUR_STEPS, Module, ModuleFinder

FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)

Bindings = dict[str, list[ast.AST]]


@dataclass(frozen=True)
class Function(PythonCode):
    """A step's function or class, with what its source tells about how to call it."""

    # The digest of each module, by its label. These go into the fingerprint.
    digests: dict[str, str]
    # The top-level names of the module that defines it, which its annotations may use.
    bindings: Bindings = field(repr=False, compare=False)
    # None where it takes running to tell, as after `f = partial(g)`.
    parameters: ast.arguments | None = field(default=None, repr=False, compare=False)
    # A decorator may supply or take arguments, so `parameters` is then only likely.
    decorated: bool = field(default=False, repr=False, compare=False)


def inspect_function(target: str, base: Path, position: Position) -> Function:
    """Return the function that `file.py:function`, relative to `base`, or `package.module:function` names."""
    function, definition, _ = find_target(target, base, position, "function")
    if not isinstance(definition, FUNCTIONS):
        return function
    if not definition.decorator_list:
        check_runs_when_called(definition, position)
    return replace(function, parameters=definition.args, decorated=bool(definition.decorator_list))


def find_target(
    target: str, base: Path, position: Position, kind: str
) -> tuple[Function, ast.AST | None, Module]:
    """Return a function or class without its `parameters`, the node that defines it, and that node's module."""
    place, _, name = (part.strip() for part in target.rpartition(":"))
    if not place or not name.isidentifier():
        example = "Class" if kind == "class" else kind
        hint = f"write file.py:{example} or package.module:{example}"
        raise user_error(f'"{target}" does not name a Python {kind}', position, hint)
    find = _find_file if place.endswith(".py") or "/" in place else _find_module
    module, finder = find(place, os.path.realpath(base), position)
    _check_relative_imports(module)
    sources: dict[str, str]
    if finder.root is None and module.name.startswith("steps.builtin."):
        sources, digests = {}, {module.label: _version(module)}
    else:
        sources, digests = fingerprinted(module, name, finder)
    definition, home = _definition_of(name, module, finder, position, kind)
    return (
        Function(module.name, name, finder.root, sources, digests, bindings_of(home.tree)),
        definition,
        home,
    )


def _find_file(place: str, base: str, position: Position) -> tuple[Module, ModuleFinder]:
    folder, file = os.path.split(os.path.join(base, os.path.expanduser(place)))
    folder = os.path.realpath(folder)
    path = os.path.join(folder, file)
    if not file.endswith(".py") or not os.path.isfile(path):
        beside = [os.path.join(os.path.dirname(place), each.name) for each in Path(folder).glob("*.py")]
        hint = suggest(place, sorted(beside)) or f"it was looked for in {folder}"
        raise user_error(f'there is no Python file "{place}"', position, hint)
    if path.startswith(f"{OUR_STEPS}/builtin/"):
        return _find_module(module_name(os.path.relpath(path, os.path.dirname(OUR_STEPS))), base, position)
    return Module(module_name(file), path, file), ModuleFinder(folder)


def _find_module(name: str, base: str, position: Position) -> tuple[Module, ModuleFinder]:
    parts = name.split(".")
    finders = [ModuleFinder(base), ModuleFinder(None, parts[0])] if all(parts) else []
    for finder in finders:
        if module := finder.find(name):
            if not module.path.endswith(".py"):
                hint = "call it from a function in a Python file"
                raise user_error(f'the module "{name}" is compiled, and has no Python source', position, hint)
            return module, finder
    packages = [".".join(parts[:length]) for length in range(len(parts))]
    known = [each for finder in finders for package in packages for each in finder.names_in(package)]
    message = f'there is no Python module "{name}", in {base} or installed'
    raise user_error(message, position, suggest(name, known))


def _in_scope(scope: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes of a module, class or function, but not those inside its own functions and classes."""
    nodes = list(ast.iter_child_nodes(scope))
    for node in nodes:
        yield node
        if not isinstance(node, (*FUNCTIONS, ast.ClassDef, ast.Lambda)):
            nodes += ast.iter_child_nodes(node)


def bindings_of(scope: ast.Module | ast.ClassDef) -> Bindings:
    """Return each name that a module or class binds, with every node that binds it."""
    bindings: Bindings = {}
    for node in _in_scope(scope):
        match node:
            case (
                ast.FunctionDef(name)
                | ast.AsyncFunctionDef(name)
                | ast.ClassDef(name)
                | ast.Name(name, ast.Store())
            ):
                bindings.setdefault(name, []).append(node)
            case ast.Import(names) | ast.ImportFrom(names=names):
                for alias in names:
                    bindings.setdefault(alias.asname or alias.name.partition(".")[0], []).append(node)
    return bindings


def final_binding(found: list[ast.AST], scope: ast.Module | ast.ClassDef) -> ast.AST | None:
    """Return the last of a name's bindings, or None if it takes running to tell, as under an `if`."""
    return found[-1] if len(found) == 1 or (found and all(node in scope.body for node in found)) else None


def _definition_of(
    name: str, module: Module, finder: ModuleFinder, position: Position, kind: str, seen: tuple[str, ...] = ()
) -> tuple[ast.AST | None, Module]:
    """Return the node that binds a name, and its module, following `from ... import` where possible."""
    bindings = bindings_of(module.tree)
    if name not in bindings and bindings.keys().isdisjoint({"*", "__getattr__"}):
        wanted = ast.ClassDef if kind == "class" else FUNCTIONS
        others = [each for each, nodes in bindings.items() if isinstance(nodes[-1], wanted)]
        raise user_error(f'{module.label} has no {kind} "{name}"', position, suggest(name, others))
    node = final_binding(bindings.get(name, []), module.tree)
    if isinstance(node, ast.ImportFrom) and module.path not in seen:
        origin = finder.find(module.origin_of(node))
        if origin and origin.path.endswith(".py"):
            there = next(each.name for each in node.names if (each.asname or each.name) == name)
            return _definition_of(there, origin, finder, position, kind, (*seen, module.path))
    return node, module


def check_runs_when_called(definition: ast.FunctionDef | ast.AsyncFunctionDef, position: Position) -> None:
    """Raise `PipelineError` for a generator or an async function, whose body a call does not run."""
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
    """Return a built-in step's VERSION, its stand-in for a digest, so that an upgrade reruns only what differs."""
    for node in module.tree.body:
        match node:
            case ast.Assign([ast.Name("VERSION")], ast.Constant(int(version))):
                return f"version {version}"
    raise user_error("a built-in step's module needs an integer VERSION", Position(module.path))
