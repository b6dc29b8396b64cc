"""Finding and parsing the modules that a Python step is made of, without importing any."""

import ast
import os
import pkgutil
import warnings
from collections.abc import Iterator
from functools import cached_property
from importlib.machinery import EXTENSION_SUFFIXES
from importlib.util import decode_source, find_spec

from msgspec import Struct

import steps
from workflow.model.errors import Position, user_error

OUR_STEPS = os.path.dirname(os.path.realpath(steps.__file__))


class Module(Struct, frozen=True, dict=True):
    """A Python file. Reading `text` or `tree` raises `PipelineError` if the file is not valid Python."""

    name: str
    path: str
    # Its path from the root, such as "lab/qc.py". This names it in a manifest, wherever the project lies.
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

    def origin_of(self, statement: ast.ImportFrom) -> str:
        """Return the full name of X in this module's `from X import ...`, or "" if X climbs out of the package."""
        if not statement.level:
            return statement.module or ""
        parents = self.package.split(".") if self.package else []
        if statement.level > len(parents):
            return ""
        return ".".join(filter(None, [*parents[: len(parents) - statement.level + 1], statement.module]))


class ModuleFinder:
    """Finds modules below the folder `root` or, if that is None, in the top-level package `installed`."""

    def __init__(self, root: str | None, installed: str = "") -> None:
        self.root, self._installed = root, installed
        self._installed_stems = [] if root else _installed_stems(installed)

    def find(self, name: str) -> Module | None:
        return next(self.find_all(name), None)

    def find_all(self, name: str) -> Iterator[Module]:
        """Yield each module of this name. An installed namespace package may have one in several folders."""
        label = name.replace(".", "/")
        for stem in self.paths_of(label):
            for suffix in ("/__init__.py", *EXTENSION_SUFFIXES, ".py"):
                if os.path.isfile(path := stem + suffix):
                    if not (self.root and os.path.realpath(path).startswith(OUR_STEPS + "/")):
                        yield Module(name, path, label + suffix)
                    break

    def names_in(self, package: str) -> list[str]:
        """Return the full names of the modules in a package, or at the top level if `package` is ""."""
        folders = self.paths_of(package.replace(".", "/"))
        return [f"{package}.{each.name}".lstrip(".") for each in pkgutil.iter_modules(folders)]

    def paths_of(self, label: str) -> list[str]:
        """Return where a path such as "lab/qc.py" or "lab/qc" may lie on disk."""
        if self.root:
            return [os.path.join(self.root, label)]
        top, *rest = label.split("/")
        return [os.path.join(stem, *rest) for stem in self._installed_stems if top == self._installed]


def _installed_stems(name: str) -> list[str]:
    """Return the folders of an installed package, or the file of a top-level module without its suffix."""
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
