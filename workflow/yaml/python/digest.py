"""The part of a Python module that can affect a step, and its digest."""

import ast
import re
from collections.abc import Iterator
from itertools import groupby

from steps.files import digest_of

# With these, code can reach a function that it does not name: in its own module, or in any.
_REACHES_OWN = {"globals", "locals", "eval", "exec"}
_REACHES_ANY = {"modules", "__globals__", "f_globals", "f_locals", "getmodule", "__import__", "import_module"}
# pandas queries, model formulas and getattr name functions in text.
_NAMED_IN_TEXT = re.compile(r"^\w+$|\b\w+(?=\()|(?<=@)\w+")
# Calls and decorators of the standard library that keep no hold on a function and change nothing else.
_HARMLESS = {"Path", "float", "frozenset", "cache", "lru_cache", "contextmanager"}
_NO_EFFECT = {"ctx", "kind", "type_comment", "type_ignores"}


def tree_digest(tree: ast.Module) -> str:
    """A stored format: a change here reruns every user's Python steps.

    ast.dump differs between Python versions. Leaving out empty fields keeps this one the same when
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
    """Versions differ in how they cut up the text of an f-string."""
    for is_text, run in groupby(parts, key=lambda part: isinstance(part, ast.Constant)):
        if not is_text:
            yield from run
        elif text := "".join(str(part.value) for part in run if isinstance(part, ast.Constant)):
            yield text


def without_unnamed_functions(tree: ast.Module, function: str) -> ast.Module:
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
        if reaches_other_modules(statement) or any(map(_reaches_own_module, ast.walk(statement))):
            return tree
        for name in _names(statement):
            reached += unnamed.pop(name, [])
    kept = set(reached)
    return ast.Module([statement for statement in tree.body if statement in kept], [])


def reaches_other_modules(tree: ast.AST) -> bool:
    """Whether this code can get at a module, or its globals, with no import statement."""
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
    """A decorator or a call among the defaults runs at import, and Python itself calls `__getattr__`."""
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
    docstrings = set()
    for node in ast.walk(statement):
        match node:
            case ast.Name(id=name):
                yield name
            case ast.Expr(value=ast.Constant() as docstring):
                docstrings.add(docstring)
            case ast.Constant(value=str(text)) if node not in docstrings:
                yield from _NAMED_IN_TEXT.findall(text)
