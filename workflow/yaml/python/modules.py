"""Finding and parsing the modules that a Python step is made of, without importing any."""

import ast
import contextlib
import os
import pkgutil
import warnings
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import decode_source, find_spec

import steps
from steps.files import digest_of, read_state
from workflow.model.errors import PipelineError, Position, user_error
from workflow.yaml.python.digest import reaches_other_modules, tree_digest, without_unnamed_functions
from workflow.yaml.python.imports import Import, imports_of
from workflow.yaml.python.paths import added_folders

OUR_STEPS = os.path.dirname(os.path.realpath(steps.__file__))


@dataclass(frozen=True)
class Module:
    name: str
    path: str
    # What its digest is filed under, wherever the project lies.
    label: str

    @property
    def package(self) -> str:
        is_package = self.path.endswith("/__init__.py") and self.name != "__init__"
        return self.name if is_package else self.name.rpartition(".")[0]

    @cached_property
    def text(self) -> str:
        try:
            with open(self.path, "rb") as file:
                return decode_source(file.read())
        except OSError as error:
            raise user_error(f"cannot read this file: {error.strerror}", Position(self.path)) from None
        except (SyntaxError, UnicodeDecodeError):
            raise user_error("this file is not UTF-8 text", Position(self.path), "save it as UTF-8") from None

    @cached_property
    def tree(self) -> ast.Module:
        try:
            with warnings.catch_warnings(action="ignore"):
                # Some errors, such as a stray `return`, show only when compiling.
                compile(self.text, self.path, "exec", dont_inherit=True)
                return ast.parse(self.text, self.path)
        except SyntaxError as error:
            line, column = error.lineno or 0, max(error.offset or 0, 0)
            length = (error.end_offset or 0) - column if error.end_lineno == line else 1
            position = Position(self.path, line, column, max(length, 1))
            raise user_error(f"Python syntax error: {error.msg}", position) from None
        except (ValueError, RecursionError) as error:
            raise user_error(f"Python cannot read this file: {error}", Position(self.path)) from None


class Library:
    """Where modules are looked for: the project's folders, or one installed package."""

    def __init__(self, root: str | None, installed: str | None = None) -> None:
        self.root = root
        # Each folder, with what the labels of its modules start with.
        self.folders = {root: ""} if root else {}
        # The file of an installed top-level module, or the folders of a package, less any suffix.
        self._installed = {installed: _installed_stems(installed)} if installed else {}

    def add_folders_of(self, module: Module, tree: ast.Module) -> None:
        """Follow what it puts on sys.path. A folder spelt in full stays put when the project moves."""
        if self.root and (added := list(added_folders(tree, module.path))):
            in_full = {folder for folder, _ in added_folders(tree, "")}
            for folder, _ in added:
                if folder:
                    label = folder if folder in in_full else os.path.relpath(folder, self.root)
                    self.folders.setdefault(folder, label)

    def find(self, name: str) -> Module | None:
        return next(self.find_all(name), None)

    def find_all(self, name: str) -> Iterator[Module]:
        """One for each folder that has it, since only running tells the order of sys.path."""
        for stem, label in self._stems(name).items():
            for suffix in ("/__init__.py", *EXTENSION_SUFFIXES, ".py"):
                if os.path.isfile(path := stem + suffix):
                    if not (self.root and os.path.realpath(path).startswith(OUR_STEPS + "/")):
                        yield Module(name, path, label + suffix)
                    break

    def names_in(self, package: str) -> list[str]:
        folders = self._stems(package) if package else self.folders
        return [f"{package}.{each.name}".lstrip(".") for each in pkgutil.iter_modules(list(folders))]

    def _stems(self, name: str) -> dict[str, str]:
        """Where the module may lie and its label there, both less any suffix."""
        top, *rest = name.split(".")
        tops = dict.fromkeys(self._installed.get(top, ()), top) or {
            os.path.join(folder, top): os.path.join(label, top) for folder, label in self.folders.items()
        }
        return {os.path.join(stem, *rest): os.path.join(label, *rest) for stem, label in tops.items()}


def _installed_stems(name: str) -> list[str]:
    try:
        # For a name without dots, this imports nothing.
        spec = find_spec(name)
    except (ImportError, ValueError):
        return []
    if spec is None:
        return []
    if spec.submodule_search_locations:
        return list(spec.submodule_search_locations)
    return [os.path.join(os.path.dirname(spec.origin), name)] if spec.has_location and spec.origin else []


def fingerprinted(own: Module, function: str, library: Library) -> tuple[dict[str, str], dict[str, str]]:
    """The texts, by path, and the digests, by label, of a step's module and all that it imports."""
    tree = without_unnamed_functions(own.tree, function)
    others, used_whole = _imported(own, tree, library)
    if used_whole:
        tree = own.tree
        others, _ = _imported(own, tree, library)
    # Marked, since two modules that import each other may both have a function of this name.
    sources, digests = {own.path: own.text}, {own.label: digest_of(f"own {tree_digest(tree)}".encode())}
    for module in others:
        if module.path.endswith(".py"):
            sources[module.path] = module.text
            digests[module.label] = tree_digest(module.tree)
        else:
            digests[module.label] = read_state(module.path).digest
    return sources, dict(sorted(digests.items()))


def _imported(own: Module, own_tree: ast.Module, library: Library) -> tuple[list[Module], bool]:
    """The other modules, and whether any code may use functions of `own` that its tree leaves out."""
    found: dict[str, Module] = {}
    # Each import, with the module that has it.
    wanted = [(Import(own.package), own)]
    trees = [(own, own_tree)]
    used_whole = False
    for module, tree in trees:
        wanted += [(each, module) for each in imports_of(tree, module.package)]
        used_whole |= module is not own and reaches_other_modules(tree)
        library.add_folders_of(module, tree)
        if module is not trees[-1][0]:
            continue
        # Every tree so far has been read, so every folder that they add to sys.path is known.
        for each, importer in dict.fromkeys(wanted):
            for name, certain in _candidates(each, library):
                if name == own.name:
                    used_whole |= not _means_the_hidden_module(each, own, importer)
                for other in library.find_all(name):
                    if other.path != own.path and other.path not in found:
                        with contextlib.nullcontext() if certain else contextlib.suppress(PipelineError):
                            if other.path.endswith(".py"):
                                trees.append((other, other.tree))
                            found[other.path] = other
                    elif other.path == own.path and name != own.name:
                        used_whole = True
    return list(found.values()), used_whole


def _candidates(wanted: Import, library: Library) -> Iterator[tuple[str, bool]]:
    """The modules that an import may run, each with whether it is sure to be one of them."""
    parts = wanted.name.split(".")
    for length in range(1, len(parts) + (not wanted.any_ending)):
        if parts[length - 1]:
            yield ".".join(parts[:length]), True
    if wanted.any_ending:
        names = library.names_in(".".join(parts[:-1]))
        yield from ((name, False) for name in names if name.startswith(wanted.name))


def _means_the_hidden_module(wanted: Import, own: Module, importer: Module) -> bool:
    """`from steps import Task` does not use a step's file that is called steps.py."""
    if importer is own and wanted.name == own.package:
        return True
    return own.name == "steps" and (importer is own or wanted.name in ("steps.Task", "steps.Done"))
