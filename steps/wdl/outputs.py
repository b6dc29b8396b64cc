"""Working out a WDL task's output section once its command has ended, and taking stock of the files that it names."""

import glob
import io
import json
import os
import pickle
import re
from collections.abc import Mapping
from functools import lru_cache
from pathlib import Path
from typing import Any

from msgspec.structs import replace
from WDL import Error, Tree, Type, Value

from steps.attempt import WDL_OUTPUTS, WORK, Attempt, Outcome, Promised
from steps.outputs import OutputError, collect_outputs
from steps.wdl.library import Declarations, Files, coerced, evaluate, has_paths, paths_in

# In a task's result: the outputs that the command did not write in its own folder.
_ELSEWHERE = "wf-files"
_VALUE_TYPES = {Type.String: "text", Type.Int: "int", Type.Float: "float", Type.Boolean: "bool"}
_NOT_PACKED = ("parent", "referee", "_stdlib", "_struct_types", "_expr")


def kind_of(wdl: Type.Base) -> str:
    """Return what a WDL type is as a step's output: "file", "folder", "files", a type of value, or else ""."""
    if isinstance(wdl, Type.Array):
        item = "" if wdl.item_type.optional else kind_of(wdl.item_type)
        return "files" if item == "file" else "list" if item in _VALUE_TYPES.values() else ""
    return {Type.File: "file", Type.Directory: "folder", **_VALUE_TYPES}.get(type(wdl), "")


class _Packer(pickle.Pickler):
    """Pickles a part of a syntax tree without its links to the rest, so that a job need parse nothing."""

    def reducer_override(self, one: Any) -> Any:
        if not isinstance(one, Error.SourceNode | Value.Base):
            return NotImplemented
        return (
            object.__new__,
            (type(one),),
            {name: None if name in _NOT_PACKED else value for name, value in vars(one).items()},
        )


def packed(*parts: object) -> bytes:
    _Packer(content := io.BytesIO()).dump(parts)
    return content.getvalue()


@lru_cache(maxsize=64)
def _section(content: bytes) -> tuple[str, dict[str, Tree.Decl]]:
    version, decls = pickle.loads(content)
    return version, {decl.name: decl for decl in decls}


class _Written(Files):
    """The files of a task whose command has ended."""

    def __init__(self, folder: str, staged_in: str) -> None:
        super().__init__(f"{folder}/{WORK}", f"{folder}/{WORK}/{_ELSEWHERE}")
        self._folder, self._staged_in = folder, staged_in
        self._folders: dict[str, int] = {}

    def keep(self, text: str) -> str:
        path = Path(super().keep(text))
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(os.fsencode(self.written.pop(str(path))))
        return str(path)

    def real(self, path: str) -> str:
        if not f"{path}/".startswith((f"{self._folder}/", f"{self._staged_in}/")):
            raise Error.InputError(
                f"{path} is not an input of the task, nor in its folder: pass it as a File"
            )
        return path

    def stream(self, name: str) -> str:
        return f"{self._folder}/{name}"

    def glob(self, pattern: str) -> list[str]:
        if choices := re.search(r"\{([^{}]*,[^{}]*)\}", pattern):
            before, after = pattern[: choices.start()], pattern[choices.end() :]
            return [path for one in choices[1].split(",") for path in self.glob(f"{before}{one}{after}")]
        found = map(self.resolve, sorted(glob.glob(pattern.replace("[^", "[!"), root_dir=self.base)))
        return [
            path
            for path in found
            if os.path.isfile(path) and not path.startswith(f"{self.base}/{_ELSEWHERE}/")
        ]

    def inside(self, path: str) -> str:
        """Return a path from the task's folder. A file that lies elsewhere gets a link there, beside its neighbours'."""
        if f"{path}/".startswith(f"{self.base}/"):
            return os.path.relpath(path, self.base)
        folder, name = os.path.split(path)
        link = Path(self.base, _ELSEWHERE, str(self._folders.setdefault(folder, len(self._folders))), name)
        if not os.path.lexists(link):
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(path)
        return os.path.relpath(link, self.base)


def collect(attempt: Attempt, code: int) -> Outcome:
    """Return the outcome of an attempt whose command has succeeded. Raises OutputError if an output cannot be had."""
    assert attempt.staging and attempt.staging.wdl_outputs
    (version, decls), [given] = (
        _section(attempt.staging.wdl_outputs[0]),
        pickle.loads(attempt.staging.wdl_outputs[1]),
    )
    files = _Written(attempt.folder, attempt.staging.folder)

    def work_out(decl: Tree.Decl) -> Value.Base:
        assert decl.expr
        value = coerced(evaluate(decl.expr, names, version, files), decl)
        return _existing(value, decl.type, decl, files) if has_paths(decl.type) else value

    names = Declarations(decls, work_out)
    names.update(given)
    if task := given.get("task"):
        task.value["return_code"] = Value.Int(code)
    try:
        values = {name: names[name] for name in decls}
        for name in (name for name, decl in decls.items() if has_paths(decl.type)):
            values[name] = Value.rewrite_paths(values[name], lambda one: files.inside(one.value))
        Path(files.base, WDL_OUTPUTS).write_text(json.dumps({name: one.json for name, one in values.items()}))
    except Error.RuntimeError as error:
        at = getattr(error, "pos", None)
        raise OutputError(
            f"its outputs cannot be worked out{f' ({at.uri}:{at.line})' if at else ''}: {error}"
        ) from None
    return _stock_of(attempt, values, decls)


def _existing(value: Value.Base, kind: Type.Base, decl: Tree.Decl, files: Files) -> Value.Base:
    """Return an output with its paths resolved, and those that do not exist as null where its type allows that."""
    missing = []

    def found(one: Value.File | Value.Directory) -> str | None:
        path = files.resolve(one.value)
        if (os.path.isdir if isinstance(one, Value.Directory) else os.path.isfile)(path):
            return path
        missing.append(one.value)
        return None

    value = Value.rewrite_paths(value, found)
    if missing and not _allows_nulls(value, kind):
        raise Error.EvalError(decl, f"it did not write {', '.join(missing[:5])} for {decl.name}")
    return value


def _allows_nulls(value: Value.Base, kind: Type.Base) -> bool:
    if isinstance(value, Value.Null):
        return kind.optional
    if isinstance(kind, Type.StructInstance) and kind.members:
        return all(_allows_nulls(one, kind.members[name]) for name, one in value.value.items())
    kinds = list(kind.parameters)
    return all(_allows_nulls(child, kinds[place % len(kinds)]) for place, child in enumerate(value.children))


def _stock_of(attempt: Attempt, values: Mapping[str, Value.Base], decls: Mapping[str, Tree.Decl]) -> Outcome:
    """Track every file that the outputs name, and record the outputs that are simple as a step's would be."""
    promised = {WDL_OUTPUTS: Promised(WDL_OUTPUTS)}
    given = {
        name: (value, kind_of(decls[name].type))
        for name, value in values.items()
        if not isinstance(value, Value.Null)
    }
    for name, (value, kind) in given.items():
        paths = [one.value + "/" * isinstance(one, Value.Directory) for one in paths_in(value)]
        if kind in ("file", "folder"):
            promised[name] = Promised(paths[0])
        elif files := tuple(path for path in paths if not path.endswith("/")):
            promised[name] = Promised(name, files=files)
        if not kind:
            promised |= {f"{name} {path}": Promised(path) for path in paths if path.endswith("/")}
    outcome = collect_outputs(f"{attempt.folder}/{WORK}", replace(attempt, outputs=promised))
    outcome.paths.update((name, one.path) for name, one in promised.items())
    for name, (value, kind) in given.items():
        if kind and name not in promised:
            outcome.paths[name], outcome.outputs[name] = WDL_OUTPUTS, [] if kind == "files" else [WDL_OUTPUTS]
            if kind == "files":
                outcome.lists[name] = []
            else:
                outcome.values[name] = [*map(_text, value.value)] if kind == "list" else _text(value)
    return outcome


def _text(value: Value.Base) -> str:
    return value.value if isinstance(value.value, str) else json.dumps(value.value)
