"""A WDL workflow's inputs, from --params files and --set."""

import json
import os
import re
import shlex
from collections.abc import Iterator
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import yaml
from WDL import Error, Tree, Type, Value

from steps.wdl.library import has_paths
from workflow.model import limits
from workflow.model.errors import Position, Problems, printable, suggest, user_error
from workflow.model.names import is_url, locate
from workflow.model.records import Invocation
from workflow.model.task import File
from workflow.software.sources import Sources
from workflow.wdl import document
from workflow.wdl.document import position_of
from workflow.wdl.task import RETURN_CODES, RUNTIME_KEYS

_YAML = (".yaml", ".yml")
_OVERRIDE = re.compile(r"(.+)\.(?:runtime|requirements|hints)\.(\w+)")
_RUNTIME = [name for names in RUNTIME_KEYS.values() for name in names]


class Inputs:
    """`values` by name, without the workflow's own; `overrides` of `runtime` by call; and the `files` that they name."""

    def __init__(
        self, workflow: Tree.Workflow, namespace: str, name: str, typed: Invocation, problems: Problems
    ) -> None:
        self.available = {
            one.name: one.value for one in workflow.available_inputs if "._" not in f".{one.name}"
        }
        self.values: dict[str, Value.Base] = {}
        self.overrides: dict[str, dict[str, Value.Base]] = {}
        self.files: list[File] = []
        # A lone task is run as the one call of a workflow, and its inputs too may be given without its name.
        self._prefix, self._short = namespace, "" if namespace else f"{name}."
        for path in typed.params_files:
            with problems.collecting():
                for key, value, at in _entries_of(path):
                    with problems.collecting():
                        self._set(
                            key, value, os.path.dirname(os.path.abspath(path)), at, path.endswith(_YAML)
                        )
        for key, words in typed.params.items():
            with problems.collecting():
                self._set(key, words, os.getcwd(), None, is_text=True)
        for one in workflow.required_inputs if not problems.errors else ():
            if one.name not in self.values:
                key = f"{namespace}.{one.name}".lstrip(".")
                hint = f'add "{key}" to a --params file, or give --set {one.name}=...'
                problems.add(f"the input {key} ({one.value.type}) has no value", position_of(one.value), hint)

    def _set(self, key: str, given: Any, base: str, at: Position | None, is_text: bool) -> None:
        names = [key.removeprefix(f"{self._prefix}."), key, f"{self._short}{key}"]
        if not (name := next((one for one in names if one in self.available), None)):
            if not (override := _OVERRIDE.fullmatch(names[0])):
                raise user_error(
                    f'there is no input "{key}"', at, suggest(names[0], self.available) or "remove it"
                )
            if override[2] in RETURN_CODES:
                raise user_error(f"{override[2]} cannot be overridden", at, "change it in the task")
            if override[2] not in _RUNTIME and (near := get_close_matches(override[2], _RUNTIME, 1, 0.8)):
                raise user_error(f'wf knows no runtime key "{override[2]}"', at, f'did you mean "{near[0]}"?')
            self.overrides.setdefault(override[1], {})[override[2]] = Value.from_json(Type.Any(), given)
            return
        decl = self.available[name]
        try:
            if given is None and (not at or not decl.type.optional):
                self.values.pop(name, None)
                return
            value = Value.from_json(decl.type, _from_text(given, decl.type) if is_text else given).coerce(
                decl.type
            )
        except (Error.RuntimeError, ValueError) as error:
            raise user_error(f"{key} must be of the type {decl.type}: {error}", at) from None
        for extra in _extra_members(value):
            raise user_error(
                f'{key} has "{extra}", which is no member of its struct',
                at,
                "remove it, or mend its spelling",
            )

        def located(one: Value.File | Value.Directory) -> str:
            self.files.append(File(path := find_path(one.value, base, at), at))
            if os.path.exists(path) and os.path.isdir(path) != isinstance(one, Value.Directory):
                raise user_error(f"{key} needs a {one.type}, which {path} is not", at)
            return path

        self.values[name] = Value.rewrite_paths(value, located) if has_paths(decl.type) else value


def describe_inputs(path: str, sources: Sources) -> str:
    """Return the help for the inputs of a file's workflow or task. Of its calls' inputs it has those that are required."""
    file, name = document.split_task(path)
    loaded = document.load(file, sources)
    runs = loaded.workflow or document.task_named(loaded, name, None)
    lines = [
        f"{runs.name}: {runs.meta.get('description', '')}".removesuffix(": "),
        "",
        "Inputs, for a --params file or --set NAME=VALUE:",
    ]
    for one in runs.available_inputs:
        decl = one.value
        state = f"default: {decl.expr}" if decl.expr else "optional" if decl.type.optional else "required"
        if not decl.name.startswith("_") and ("." not in one.name or state == "required"):
            lines.append(f"  {one.name}={decl.type}  [{state}]")
    return printable("\n".join(lines))


def find_path(text: str, base: str, at: Position | None) -> str:
    """Return a path from `base` or, as other engines take it, from the current folder if it is only there."""
    text = text.removeprefix("file://")
    near, here = locate(text, base), locate(text, os.getcwd())
    if near == here or is_url(text) or not os.path.exists(here):
        return near
    if os.path.exists(near) and not os.path.samefile(near, here):
        raise user_error(f"{text} could be {near} or {here}", at, "write its whole path")
    return near if os.path.exists(near) else here


def _extra_members(value: Value.Base) -> Iterator[str]:
    yield from getattr(value, "extra", ())
    for child in value.children:
        yield from _extra_members(child)


class _TextLoader(yaml.SafeLoader):
    """Reads every value but `null` as text, so that 007 keeps its zeros."""

    yaml_implicit_resolvers = {  # noqa: RUF012
        start: [(tag, form) for tag, form in resolvers if tag.endswith((":null", ":merge"))]
        for start, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _from_text(words: Any, kind: Type.Base) -> Any:
    """Return what was given with --set, or in YAML, as JSON would have it."""
    if isinstance(words, dict):
        kinds = getattr(kind, "members", None) or {}
        if isinstance(kind, Type.Pair):
            kinds = {"left": kind.left_type, "right": kind.right_type}
        other = kind.item_type[1] if isinstance(kind, Type.Map) else Type.String()
        return {str(name): _from_text(one, kinds.get(name, other)) for name, one in words.items()}
    if words is None:
        return None
    if isinstance(kind, Type.Array) and not (isinstance(words, str) and words.lstrip().startswith("[")):
        return [
            _from_text(word, kind.item_type)
            for word in (shlex.split(words) if isinstance(words, str) else words)
        ]
    if not isinstance(words, str) or isinstance(kind, Type.String | Type.File | Type.Directory):
        return words
    return json.loads(words.lower() if isinstance(kind, Type.Boolean) else words)


def _entries_of(path: str) -> Iterator[tuple[str, Any, Position]]:
    try:
        if os.path.getsize(path) > 16 * limits.YAML_BYTES:
            raise user_error(f"this file is over the limit of {limits.YAML_BYTES >> 16} MiB", Position(path))
        text = Path(path).read_text("utf-8-sig")
        given = (
            (yaml.load(text, _TextLoader) if path.endswith(_YAML) else json.loads(text))
            if text.strip()
            else {}
        )
    except OSError as error:
        raise user_error(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise user_error(
            f"this is not valid JSON: {error.msg}", Position(path, error.lineno, error.colno)
        ) from None
    except (ValueError, yaml.YAMLError, RecursionError) as error:
        raise user_error(
            f"this cannot be read: {error}", Position(path), "save it as JSON, in UTF-8"
        ) from None
    if not isinstance(given, dict):
        raise user_error("this must be a map from the names of inputs to their values", Position(path))
    for key, value in given.items():
        if not str(key).startswith("#"):
            start = max(0, text.find(f'"{key}"'), 0 if f'"{key}"' in text else text.find(f"{key}:"))
            line, column = text.count("\n", 0, start) + 1, start - text.rfind("\n", 0, start)
            yield str(key), value, Position(path, line, column, len(str(key)) + 2)
