"""What a Python step's code adds to its fingerprint: a digest of each module's syntax tree.

Only import statements are followed. A module that is loaded by `import_module`, or from a folder that
the code adds to `sys.path`, counts as a file that the task was seen to read.
"""

import ast
import contextlib
import re
from collections.abc import Iterator
from itertools import groupby

from steps.files import digest_of, read_state
from steps.python.importing import module_name
from workflow.model.errors import PipelineError
from workflow.model.task import PythonCode
from workflow.yaml.python.modules import Module, ModuleFinder

# With these, code can reach a function that it does not name: in its own module, or in any.
_REACHES_OWN = {"globals", "locals", "eval", "exec"}
_REACHES_ANY = {"modules", "__globals__", "f_globals", "f_locals", "getmodule", "__import__", "import_module"}
# pandas queries, model formulas and getattr name functions in text.
_NAMED_IN_TEXT = re.compile(r"^\w+$|\b\w+(?=\()|(?<=@)\w+")
# Calls and decorators of the standard library that keep no hold on a function and change nothing else.
_HARMLESS = {"Path", "float", "frozenset", "cache", "lru_cache", "contextmanager"}
_NO_EFFECT = {"ctx", "kind", "type_comment", "type_ignores"}


def fingerprinted(own: Module, function: str, finder: ModuleFinder) -> tuple[dict[str, str], dict[str, str]]:
    """Return the texts, by path, and the digests, by label, of a step's module and all that it imports."""
    tree = _without_unnamed_functions(own.tree, function)
    others, used_whole = _imported(own, tree, finder)
    if used_whole:
        tree = own.tree
        others, _ = _imported(own, tree, finder)
    sources = {module.path: module.text for module in (own, *others) if module.path.endswith(".py")}
    digests = {own.label: _own_digest(tree)} | {module.label: _digest(module) for module in others}
    return sources, dict(sorted(digests.items()))


def has_digest(code: PythonCode, label: str, digest: str) -> bool:
    """Return whether the module that a stored manifest calls `label` still has this digest.

    wf 0.1.0 also fingerprinted the modules that it guessed from `sys.path` and `import_module`, and all
    of the step's own file if one of those could reach into it. Its results have no record of what they read.
    """
    name = module_name(label)
    for path in ModuleFinder(code.root, code.module.partition(".")[0]).paths_of(label):
        module = Module(name, path, label)
        with contextlib.suppress(PipelineError, OSError):
            if digest == (_own_digest(module.tree) if name == code.module else _digest(module)):
                return True
    return False


def _own_digest(tree: ast.Module) -> str:
    """Digest the step's own module, marked as such: an imported one may have a function of the same name."""
    return digest_of(f"own {tree_digest(tree)}".encode())


def _digest(module: Module) -> str:
    return tree_digest(module.tree) if module.path.endswith(".py") else read_state(module.path).digest


def _imported(own: Module, own_tree: ast.Module, finder: ModuleFinder) -> tuple[list[Module], bool]:
    """Return the modules that `own` imports, directly or not, and whether they may use any function of it."""
    found: dict[str, Module] = {}
    used_whole = False
    trees = [(own, own_tree)]
    for importer, tree in trees:
        used_whole |= importer is not own and _reaches_other_modules(tree)
        for wanted in dict.fromkeys([importer.package if importer is own else "", *_imports(importer, tree)]):
            for name, is_certain in _modules_run_by(wanted, finder):
                if name == own.name and not _only_seems_to_import(wanted, own, importer):
                    used_whole = True
                for other in finder.find_all(name):
                    if other.path == own.path:
                        used_whole |= name != own.name
                    elif other.path not in found:
                        with contextlib.nullcontext() if is_certain else contextlib.suppress(PipelineError):
                            if other.path.endswith(".py"):
                                trees.append((other, other.tree))
                            found[other.path] = other
    return list(found.values()), used_whole


def _imports(module: Module, tree: ast.Module) -> Iterator[str]:
    """Yield what each import statement names, at any depth: "a.b" for `from a import b`, or "a.*"."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (origin := module.origin_of(node)):
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _modules_run_by(wanted: str, finder: ModuleFinder) -> Iterator[tuple[str, bool]]:
    """Yield the modules that importing `wanted` may run, each with whether it is sure to."""
    name = wanted.removesuffix(".*")
    parts = name.split(".") if name else []
    yield from ((".".join(parts[: index + 1]), True) for index in range(len(parts)))
    if name != wanted:
        # A package's __all__ may name any of its modules.
        yield from ((inner, False) for inner in finder.names_in(name))


def _only_seems_to_import(wanted: str, own: Module, importer: Module) -> bool:
    """Return whether an import leaves `own` unused, as `from steps import Task` does a user's steps.py."""
    if importer is own and wanted == own.package:
        return True
    return own.name == "steps" and (importer is own or wanted in ("steps.Task", "steps.Done"))


def tree_digest(tree: ast.Module) -> str:
    """Return a digest that ignores comments and layout. Changing it would rerun every user's Python steps.

    ast.dump differs between Python versions. Leaving out empty fields keeps this digest the same when
    a version adds a field.
    """
    words = []
    # Not recursive, since a long chain of `+` or `elif` is a deep tree.
    pending: list[object] = [tree]
    while pending:
        item = pending.pop()
        if isinstance(item, ast.AST):
            fields = _fields(item)
            words.append(f"{type(item).__name__}({','.join(fields)})")
            pending += reversed(fields.values())
        elif isinstance(item, list):
            words.append(f"[{len(item)}]")
            pending += reversed(item)
        else:
            words.append(hex(item) if type(item) is int else ascii(item))
    return digest_of("\n".join(words).encode())


def _fields(node: ast.AST) -> dict[str, object]:
    if isinstance(node, ast.JoinedStr):
        return {"values": list(_joined(node.values))}
    fields = {name: value for name, value in ast.iter_fields(node) if name not in _NO_EFFECT}
    if isinstance(node, ast.FormattedValue) and isinstance(node.format_spec, ast.Constant):
        fields["format_spec"] = ast.JoinedStr([node.format_spec])
    return {name: fields[name] for name in sorted(fields) if fields[name] or isinstance(node, ast.Constant)}


def _joined(parts: list[ast.expr]) -> Iterator[object]:
    """Yield an f-string's parts with adjacent texts joined, since versions of Python cut them differently."""
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            yield from run
        elif text := "".join(str(part.value) for part in run if isinstance(part, ast.Constant)):
            yield text


def _without_unnamed_functions(tree: ast.Module, function: str) -> ast.Module:
    """Drop the top-level functions that neither `function` nor the rest of the module can reach."""
    unnamed: dict[str, list[ast.stmt]] = {}
    reached = []
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef) and _only_defines(statement):
            unnamed.setdefault(statement.name, []).append(statement)
        else:
            reached.append(statement)
    reached += unnamed.pop(function, [])
    for statement in reached:
        if _reaches_other_modules(statement) or any(map(_reaches_own_module, ast.walk(statement))):
            return tree
        for name in _names(statement):
            reached += unnamed.pop(name, [])
    kept = set(reached)
    return ast.Module([statement for statement in tree.body if statement in kept], [])


def _reaches_other_modules(tree: ast.AST) -> bool:
    """Return whether the code can get at a module, or its globals, with no import statement."""
    for node in ast.walk(tree):
        match node:
            case ast.Attribute(attr=name) | ast.alias(name=name) if name in _REACHES_ANY:
                return True
            case ast.Name(id="__import__" | "import_module" | "getmodule"):
                return True
    return False


def _reaches_own_module(node: ast.AST) -> bool:
    match node:
        case ast.Call(func=ast.Name(id="vars"), args=[]):
            return True
        case ast.Name(id=name) | ast.alias(name=name) | ast.Attribute(ast.Name(id="builtins"), name):
            return name in _REACHES_OWN
    return False


def _only_defines(function: ast.FunctionDef | ast.AsyncFunctionDef) -> bool:
    """Return whether a function has no effect unless some code names it.

    A decorator or a call among the defaults runs at import, and Python itself calls `__getattr__`.
    """
    header = [*ast.walk(function.args), *(ast.walk(function.returns) if function.returns else ())]
    header += [node for decorator in function.decorator_list for node in ast.walk(decorator)]
    called = [node.func for node in header if isinstance(node, ast.Call)]
    called += [decorator for decorator in function.decorator_list if not isinstance(decorator, ast.Call)]
    return (
        all(ast.unparse(each).rpartition(".")[2] in _HARMLESS for each in called)
        and not any(isinstance(node, ast.NamedExpr) for node in header)
        and not function.name.startswith("__")
    )


def _names(statement: ast.stmt) -> Iterator[str]:
    """Yield the names that a statement uses, in code or in strings other than docstrings."""
    docstrings = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name):
                yield name
            case ast.Expr(value=ast.Constant() as docstring):
                docstrings.add(docstring)
            case ast.Constant(value=str(text)) if node not in docstrings:
                yield from _NAMED_IN_TEXT.findall(text)
