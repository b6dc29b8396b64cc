"""Importing the project's modules from the text that was fingerprinted, whatever they are called.

A project's file may have the name of a standard module or of one of wf's. It is then loaded under
an alias, and only the project's own imports lead to it. Names that it lacks come from the module
that it hides, which is how `from steps import Task` works beside a `steps.py`.
"""

import builtins
import contextlib
import functools
import importlib
import io
import json
import linecache
import os
import sys
from collections.abc import Mapping, Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import CodeType, ModuleType
from typing import Any

_ALIAS = "_project_"

# Run first in a process that multiprocessing spawns, whose path already starts with the project.
_BOOTSTRAP = """\
import sys
inherited, sys.path = sys.path, {path!r}
from steps.python.importing import Project, unbuffer_output
unbuffer_output()
Project({root!r}, {sources!r}, {taken!r}).install(spawned=True)
sys.path = inherited
"""


def unbuffer_output() -> None:
    """Unbuffer stdout and stderr, so that prints stay in order with subprocesses' and survive a kill."""
    for descriptor, name in ((1, "stdout"), (2, "stderr")):
        raw = io.FileIO(descriptor, "w", closefd=False)
        stream = io.TextIOWrapper(raw, "utf-8", "backslashreplace", write_through=True)
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def module_name(relative_path: str) -> str:
    """Return the name under which a file below the project's root is imported."""
    stem = relative_path.removesuffix(".py").removesuffix("/__init__")
    return stem.replace(".", "-").replace("/", ".")


def _read_sources(file: str | None) -> dict[str, str]:
    if file is None:
        return {}
    with open(file, "rb") as opened:
        return dict(json.load(opened))


@functools.lru_cache(maxsize=4096)
def _compiled(path: str, text: str) -> CodeType:
    return compile(text, path, "exec", dont_inherit=True)


@functools.lru_cache(maxsize=256)
def prepared(root: str | None, sources: str | None) -> "Project | None":
    """Read and compile a project once, for all forked children. On an error return None: each child will report it."""
    with contextlib.suppress(OSError, SyntaxError, ValueError):
        project = Project(root, sources)
        for path, text in project.sources.items():
            _compiled(path, text)
        return project
    return None


class Project:
    """The project's modules as they were fingerprinted, as a finder for sys.meta_path."""

    def __init__(self, root: str | None, sources: str | None, taken: Sequence[str] | None = None) -> None:
        self._root, self._sources_file = root, sources
        self.sources = _read_sources(sources)
        # Each module's file, or the folder of a namespace package.
        self._places: dict[str, str] = {}
        below = os.path.join(root, "") if root else None
        for path in self.sources:
            if below and path.startswith(below):
                relative = path.removeprefix(below)
                self._places[module_name(relative)] = path
                while relative := os.path.dirname(relative):
                    self._places.setdefault(module_name(relative), below + relative)
        if taken is None:
            taken = [name for name in self._places if name in sys.modules or name in sys.stdlib_module_names]
        self._taken = sorted(name for name in taken if "." not in name)
        self._path = list(sys.path)
        self._bootstrap: str | None = None

    def install(self, *, spawned: bool = False) -> None:
        sys.meta_path.insert(sys.meta_path.index(PathFinder), self)
        if self._root:
            sys.path.insert(0, self._root)
        if not spawned:
            # multiprocessing asks for the main module's file only if it spawns.
            sys.modules["__main__"] = main = ModuleType("__main__")
            main.__dict__["__getattr__"] = self._main_attribute

    def remove_bootstrap(self) -> None:
        if self._bootstrap:
            with contextlib.suppress(OSError):
                os.unlink(self._bootstrap)

    def load(self, name: str) -> ModuleType:
        return importlib.import_module(_ALIAS + name if self._needs_alias(name) else name)

    def edited(self) -> list[str]:
        """Return the files that no longer hold the fingerprinted text."""
        from importlib.util import decode_source

        edited = dict(self.sources)
        for path, text in self.sources.items():
            with contextlib.suppress(OSError, SyntaxError, ValueError), open(path, "rb") as file:
                if decode_source(file.read()) == text:
                    del edited[path]
        return list(edited)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        plain = name.removeprefix(_ALIAS)
        if name != plain and self._needs_alias(plain):
            return self._spec(name, self._places[plain])
        if name in sys.stdlib_module_names:
            # Another step's select.py must not break `import subprocess`.
            return PathFinder.find_spec(name, [entry for entry in sys.path if entry != self._root])
        if name in self._places and self._is_first_found(name):
            return self._spec(name, self._places[name])
        later = sys.meta_path[sys.meta_path.index(self) + 1 :]
        specs = (finder.find_spec(name, path, target) for finder in later if hasattr(finder, "find_spec"))
        spec = next(filter(None, specs), None)
        origin = os.path.normpath(spec.origin) if spec and spec.origin else ""
        # The project may have put another of its folders first on sys.path.
        if origin in self.sources:
            return self._spec(name, origin)
        if name in self._places and not self._needs_alias(name) and not (spec and self._is_shadowed(name)):
            return self._spec(name, self._places[name])
        return spec

    def _is_shadowed(self, name: str) -> bool:
        """Return whether a folder that the code put ahead of the project on sys.path has this module."""
        ahead = sys.path[: sys.path.index(self._root)] if self._root in sys.path else sys.path
        spec = PathFinder.find_spec(name.partition(".")[0], ahead)
        return bool(spec and spec.origin)

    def _is_first_found(self, name: str) -> bool:
        """Return whether an import would surely find this module here. That saves listing the project's folder."""
        is_plain = "." not in name and name not in self._taken and self._places[name] in self.sources
        return is_plain and sys.path[:1] == [self._root]

    def _spec(self, name: str, place: str) -> ModuleSpec:
        spec = ModuleSpec(name, _FrozenLoader(name, place, self), origin=place)
        spec.has_location = place in self.sources
        if not spec.has_location or (place.endswith("/__init__.py") and name != "__init__"):
            spec.submodule_search_locations = [place.removesuffix("/__init__.py")]
        return spec

    def _needs_alias(self, name: str) -> bool:
        return name in self._places and name.partition(".")[0] in self._taken

    def prepare(self, module: ModuleType) -> None:
        if self._taken:
            module.__dict__["__builtins__"] = {**builtins.__dict__, "__import__": self._import}
        if (hidden := module.__name__.removeprefix(_ALIAS)) in self._taken:
            module.__dict__["__getattr__"] = functools.partial(_hidden_attribute, hidden)

    def _import(
        self,
        name: str,
        globals: Mapping[str, Any] | None = None,
        locals: Mapping[str, Any] | None = None,
        fromlist: Sequence[str] | None = (),
        level: int = 0,
    ) -> ModuleType:
        # C code that imports on the project's behalf passes a list, and expects the real module.
        if level == 0 and not isinstance(fromlist, list) and self._needs_alias(name):
            importer = globals or {}
            if importer.get("__name__") != _ALIAS + name or "__path__" in importer:
                name = _ALIAS + name
        return builtins.__import__(name, globals, locals, fromlist or (), level)

    def _main_attribute(self, name: str) -> str:
        if name != "__file__":
            raise AttributeError(name)
        import tempfile

        descriptor, path = tempfile.mkstemp(prefix="wf-spawn-", suffix=".py")
        with open(descriptor, "w", encoding="utf-8") as file:
            project = {"root": self._root, "sources": self._sources_file, "taken": self._taken}
            file.write(_BOOTSTRAP.format(path=self._path, **project))
        sys.modules["__main__"].__file__ = self._bootstrap = path
        return path


def _hidden_attribute(module: str, name: str) -> Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return getattr(importlib.import_module(module), name)


class _FrozenLoader(SourceFileLoader):
    def __init__(self, name: str, path: str, project: Project) -> None:
        super().__init__(name, path)
        self._project = project

    def get_source(self, fullname: str) -> str:
        return self._project.sources.get(self.path, "")

    def get_code(self, fullname: str) -> CodeType:
        return _compiled(self.path, self.get_source(fullname))

    def exec_module(self, module: ModuleType) -> None:
        self._project.prepare(module)
        if text := self.get_source(self.name):
            # With no time, tracebacks and `inspect` never go back to the file.
            linecache.cache[self.path] = len(text), None, io.StringIO(text).readlines(), self.path
            exec(self.get_code(self.name), module.__dict__)
