"""Converting between WDL's values and those of wf's tasks, in which a file stands for its content."""

import json
import re
from collections.abc import Callable
from typing import Any

from WDL import Type, Value

from steps.values import parse_integer, parse_number, parse_truth
from steps.wdl.library import Files, has_paths
from workflow.model import task as model
from workflow.model.errors import suggest

# An input that is given as null, as opposed to not given.
NULL = model.RuntimeValue("null")
# The one key of a value that stands for a file which a `write_` function made. It holds the file's text.
WRITTEN = "a file of"
_BETWEEN_PATHS = re.compile(r'([\t\n"])')
_PARSERS: dict[type, Callable[[str], Value.Base]] = {
    Type.String: Value.String,
    Type.Int: lambda text: Value.Int(parse_integer(text)),
    Type.Float: lambda text: Value.Float(float(parse_number(text))),
    Type.Boolean: lambda text: Value.Boolean(parse_truth(text)),
}


class Translator:
    """Turns WDL values into a task's. `leaf_of` gives what a path stands for, and `known` has those that it has given."""

    def __init__(
        self, files: Files, leaf_of: Callable[[str], model.Leaf], known: dict[str, model.Leaf]
    ) -> None:
        self._files, self._leaf_of, self._known = files, leaf_of, known
        # An array that many calls are given is one node, with one digest.
        self._lists: dict[int, tuple[Value.Base, model.ValueList]] = {}

    def value(self, value: Value.Base) -> model.Value:
        if isinstance(value, Value.File | Value.Directory):
            text = self._files.written.get(value.value)
            return self._leaf_of(value.value) if text is None else {WRITTEN: self._text(text)}
        if isinstance(value, Value.String):
            return self._text(value.value)
        if isinstance(value, Value.Array):
            if id(value) not in self._lists:
                self._lists[id(value)] = value, model.ValueList([*map(self.value, value.value)])
            return self._lists[id(value)][1]
        if isinstance(value, Value.Pair):
            return self._pair(value.value)
        if isinstance(value, Value.Map):
            if has_paths(value.type.item_type[0]):
                return model.ValueList([*map(self._pair, value.value)])
            return {
                key.value if isinstance(key.value, str) else json.dumps(key.value): self.value(one)
                for key, one in value.value
            }
        if isinstance(value, Value.Struct):
            return {name: self.value(one) for name, one in value.value.items()}
        return None if isinstance(value, Value.Null) else json.dumps(value.value)

    def _pair(self, pair: tuple[Value.Base, Value.Base]) -> model.Value:
        return {"left": self.value(pair[0]), "right": self.value(pair[1])}

    def _text(self, text: str) -> model.Value:
        """Return text with each whole line or cell that is a file's path standing for that file, so that it can move."""
        if "/" not in text:
            return text
        return model.join([self._known.get(part, part) for part in _BETWEEN_PATHS.split(text) if part])


def typed(argument: Any, kind: Type.Base, files: Files) -> Value.Base:
    """Return as a WDL value what `Rendering.argument` has made of a task's. Raises ValueError if it is not of the type."""
    form, content = argument if isinstance(argument, list) else ("text", argument)
    if content is None:
        if not kind.optional and not isinstance(kind, Type.Any):
            raise ValueError(f"it needs a value of the type {kind}")
        return Value.Null()
    if isinstance(kind, Type.Array):
        items = content if form == "list" else [argument]
        if kind.nonempty and not items:
            raise ValueError("its list cannot be empty")
        return Value.Array(kind.item_type, [typed(item, kind.item_type, files) for item in items])
    if isinstance(kind, Type.File | Type.Directory) and (
        form == "path" or (form == "map" and WRITTEN in content)
    ):
        path = content if form == "path" else files.keep(content[WRITTEN] or "")
        return Value.File(path) if isinstance(kind, Type.File) else Value.Directory(path)
    if type(kind) in _PARSERS and form in ("text", "path"):
        return _PARSERS[type(kind)](content)
    if isinstance(kind, Type.Pair) and form == "map" and content.keys() == {"left", "right"}:
        left, right = (
            typed(content["left"], kind.left_type, files),
            typed(content["right"], kind.right_type, files),
        )
        return Value.Pair(kind.left_type, kind.right_type, (left, right))
    if isinstance(kind, Type.Map) and form in ("map", "list"):
        pairs = (
            [["map", {"left": key, "right": one}] for key, one in content.items()]
            if form == "map"
            else content
        )
        return Value.Map(
            kind.item_type, [typed(pair, Type.Pair(*kind.item_type), files).value for pair in pairs]
        )
    if isinstance(kind, Type.StructInstance) and kind.members and form == "map":
        for name in content.keys() - kind.members.keys():
            raise ValueError(f'{kind.type_name} has no member "{name}"; {suggest(name, kind.members)}')
        return Value.Struct(
            kind, {name: typed(content.get(name), one, files) for name, one in kind.members.items()}
        )
    given = {"text": "text", "path": "a file"}.get(form, f"a {form}")
    raise ValueError(f"it is given {given}, but is of the type {kind}")
