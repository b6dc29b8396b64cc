"""The shapes that YAML may have. One declaration both checks a file and gives its JSON Schema."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from workflow.model.errors import Position, Problems, suggest
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar, read_document

Schema = dict[str, Any]
_SCALAR_TYPES = ["string", "number", "boolean", "null"]
_FORMS = {Scalar: "one value", Items: "a list", Entries: "a map"}


class Shape(ABC):
    """What a YAML value may be. `forms` are the kinds of node that it accepts."""

    forms: tuple[type[Node], ...]

    def check(self, node: Node, name: str, problems: Problems) -> Node | None:
        """Report what is wrong in a node and return the rest, so that checking can go on."""
        if isinstance(node, self.forms):
            return self.check_content(node, name, problems)
        if not (isinstance(node, Scalar) and node.is_empty):
            wanted = " or ".join(_FORMS[form] for form in self.forms)
            hint = "text that starts with [ or { needs quotes" if self.forms == (Scalar,) else None
            problems.add(f"`{name}` must be {wanted}, not {_FORMS[type(node)]}", node.position, hint)
        return None

    @abstractmethod
    def check_content(self, node: Any, name: str, problems: Problems) -> Node | None:
        """Do the work of `check`, for a node that is known to have one of the shape's forms."""

    @abstractmethod
    def schema(self) -> Schema: ...


def read_layers(paths: Iterable[str], shape: Shape, name: str, problems: Problems) -> Entries:
    """Read and check files of settings. Later ones win, key by key, and `null` unsets."""
    merged = Entries({}, Position(""))
    for path in paths:
        with problems.collecting():
            checked = shape.check(read_document(path, problems, nulls=True), name, problems)
            if isinstance(checked, Entries):
                merged = merged.layered_under(checked)
    return merged


@dataclass
class Text(Shape):
    """A scalar that is one of `choices`, if there are any, and on which `parse` raises no ValueError."""

    parse: Callable[[str], object] | None = None
    choices: tuple[str, ...] = ()
    # Text with a placeholder in it is parsed later, for each task.
    templated: bool = False
    forms = (Scalar,)

    def check_content(self, node: Scalar, name: str, problems: Problems) -> Node | None:
        if node.is_empty or (self.templated and "${{" in node.text):
            return node
        try:
            if self.choices and node.text not in self.choices:
                raise ValueError(suggest(node.text, self.choices))
            if self.parse:
                self.parse(node.text)
        except ValueError as error:
            problems.add(f'`{name}` cannot be "{node.text}"', node.position, str(error))
            return None
        return node

    def schema(self) -> Schema:
        return {"enum": list(self.choices)} if self.choices else {"type": _SCALAR_TYPES}


@dataclass
class ListOf(Shape):
    """A list whose items have one shape."""

    item: Shape
    forms = (Items,)

    def check_content(self, node: Items, name: str, problems: Problems) -> Node:
        checked = (self.item.check(item, name, problems) for item in node.items)
        return Items([item for item in checked if item], node.position)

    def schema(self) -> Schema:
        return {"type": ["array", "null"], "items": self.item.schema()}


@dataclass
class MapOf(Shape):
    """A map whose keys the user chooses, to match the pattern `names`, and whose values have one shape."""

    value: Shape
    names: str = ".+"
    names_hint: str = "give it a name"
    forms = (Entries,)

    def check_content(self, node: Entries, name: str, problems: Problems) -> Node:
        kept = {}
        for key, value in node.entries.items():
            if not re.fullmatch(self.names, key):
                hint = self.names_hint
                problems.add(f'"{key}" cannot be a name in `{name}`', node.key_positions[key], hint)
            else:
                # A name with a wrong value is kept, or each use of it would be reported too.
                empty = Scalar("", value.position, is_empty=True)
                kept[key] = self.value.check(value, key, problems) or empty
        return Entries(kept, node.position, node.key_positions)

    def schema(self) -> Schema:
        names, values = {"pattern": f"^(?:{self.names})$"}, self.value.schema()
        return {"type": ["object", "null"], "propertyNames": names, "additionalProperties": values}


@dataclass
class KeyedMap(Shape):
    """A map with fixed keys, each with its shape and a line of help."""

    keys: Mapping[str, tuple[Shape, str]]
    # Keys that are refused with advice of their own.
    refused: Mapping[str, str] = field(default_factory=dict)
    forms = (Entries,)

    def check_content(self, node: Entries, name: str, problems: Problems) -> Node:
        kept = {}
        for key, value in node.entries.items():
            if key not in self.keys:
                hint = self.refused.get(key) or suggest(key, self.keys)
                problems.add(f'"{key}" is not a key of `{name}`', node.key_positions[key], hint)
            elif checked := self.keys[key][0].check(value, key, problems):
                kept[key] = checked
        return Entries(kept, node.position, node.key_positions)

    def schema(self) -> Schema:
        keys = {key: shape.schema() | {"description": text} for key, (shape, text) in self.keys.items()}
        return {"type": "object", "properties": keys, "additionalProperties": False}


class Either(Shape):
    """One of several shapes, which is picked by whether the node is a scalar, a list or a map."""

    def __init__(self, *shapes: Shape) -> None:
        self._shapes = shapes
        self.forms = tuple(dict.fromkeys(form for shape in shapes for form in shape.forms))

    def check_content(self, node: Node, name: str, problems: Problems) -> Node | None:
        shape = next(shape for shape in self._shapes if isinstance(node, shape.forms))
        return shape.check_content(node, name, problems)

    def schema(self) -> Schema:
        return {"anyOf": [shape.schema() for shape in self._shapes]}


class Anything(Shape):
    """Any YAML value."""

    forms = (Scalar, Items, Entries)

    def check_content(self, node: Node, name: str, problems: Problems) -> Node:
        return node

    def schema(self) -> Schema:
        return {}
