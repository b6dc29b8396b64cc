"""A YAML file as a tree of text, in which every node knows its place."""

import os
from collections.abc import Iterator

import yaml
from msgspec import Struct

from workflow.model import limits
from workflow.model.errors import PipelineError, Position, Problems, user_error
from workflow.model.source import read_source


class Scalar(Struct, eq=False):
    """A YAML scalar, always as text: `010` and `no` stay as they were typed."""

    text: str
    position: Position
    # Nothing was typed, not even "".
    is_empty: bool = False
    # The lines of the file that it covers, for finding the placeholders in it.
    lines: list[str] = []
    # For a value that was set from outside the pipeline, and so has no placeholders: where.
    set_by: str = ""
    is_quoted: bool = False


class Items(Struct, eq=False):
    """A YAML list."""

    items: list["Node"]
    position: Position


class Entries(Struct, eq=False):
    """A YAML map. Its getters are for a checked tree, and treat a value of the wrong shape as missing."""

    entries: dict[str, "Node"]
    position: Position
    key_positions: dict[str, Position] = {}

    def overridden_by(self, other: "Entries") -> "Entries":
        return Entries(self.entries | other.entries, other.position, self.key_positions | other.key_positions)

    def layered_under(self, other: "Entries") -> "Entries":
        """Return these entries overridden by `other`, key by key at every depth."""
        merged = self.overridden_by(other)
        for key, node in other.entries.items():
            if isinstance(node, Entries):
                merged.entries[key] = self.section(key).layered_under(node)
        return merged

    def scalar(self, key: str) -> Scalar | None:
        node = self.entries.get(key)
        return node if isinstance(node, Scalar) and not node.is_empty else None

    def text(self, key: str, default: str = "") -> str:
        node = self.scalar(key)
        return node.text if node else default

    def scalars(self, key: str) -> list[Scalar]:
        """Return a key's scalars that are not empty, whether it has one or a list."""
        node = self.entries.get(key)
        nodes = node.items if isinstance(node, Items) else [node]
        return [item for item in nodes if isinstance(item, Scalar) and not item.is_empty]

    def section(self, key: str) -> "Entries":
        """Return the map under a key, or an empty one."""
        node = self.entries.get(key)
        return node if isinstance(node, Entries) else Entries({}, self.position)


Node = Scalar | Items | Entries


def folder_of(position: Position) -> str:
    """Return the folder from which a relative path written at this place starts."""
    return os.path.dirname(os.path.abspath(position.file))


def read_document(
    path: str, problems: Problems, named_at: Position | None = None, nulls: bool = False
) -> Node:
    """Read a YAML file into a tree. `named_at` is the place to blame if the file cannot be opened.

    The file is part of the same call as that place.
    With `nulls`, a `null` or `~` that has no quotes is read as if nothing was typed.
    """
    text = read_source(path, named_at, "keep long tables in a sheet, and name it with `file`")
    whole = Position(path, call=named_at.call, caller=named_at.caller) if named_at else Position(path)
    builder = _Builder(whole, text, problems, ("", "~", "null", "Null", "NULL") if nulls else ("",))
    try:
        return builder.document()
    except yaml.MarkedYAMLError as error:
        raise builder.explain(error) from None
    except yaml.reader.ReaderError as error:
        line = text.encode()[: error.position].count(b"\n") + 1
        raise user_error("this line holds a control character", Position(path, line), "remove it") from None


class _Builder:
    """Builds the tree from the parser's events, because PyYAML's composer overflows the stack on deep nesting."""

    def __init__(self, file: Position, text: str, problems: Problems, nothing: tuple[str, ...]) -> None:
        self._file, self._problems, self._nothing = file, problems, nothing
        self._lines = text.split("\n")
        self._events: Iterator[yaml.Event] = yaml.parse(
            text, Loader=getattr(yaml, "CSafeLoader", yaml.SafeLoader)
        )
        # With each node, how many nodes and bytes it expands to, and how deep it goes.
        self._anchors: dict[str, tuple[Node, int, int, int]] = {}
        self._nodes = self._bytes = self._deepest = 0

    def document(self) -> Node:
        next(self._events)
        if isinstance(next(self._events), yaml.StreamEndEvent):
            return Scalar("", self._file.at(1, 1), is_empty=True)
        root = self._node(next(self._events), 0)
        next(self._events)
        if not isinstance(event := next(self._events), yaml.StreamEndEvent):
            raise user_error("a second YAML document starts here", self._position(event), "remove this `---`")
        return root

    def explain(self, error: yaml.MarkedYAMLError) -> PipelineError:
        mark = error.problem_mark or error.context_mark
        assert mark is not None
        line = "".join(self._lines[mark.line : mark.line + 1])
        hint = None
        for number in range(max(0, mark.line - 1), min(mark.line + 1, len(self._lines))):
            if (column := self._lines[number].find("\xa0")) >= 0:
                at = self._file.at(number + 1, column + 1)
                hint = "type a plain space"
                return user_error("this is a no-break space, as pasted from a web page", at, hint)
        if "\t" in line[: mark.column + 1]:
            hint = "indent with spaces, not tabs"
        elif "${{" in line and "flow" in (error.context or ""):
            hint = 'inside {...} or [...], put a placeholder in quotes: "${{ sample }}.bam"'
        elif "mapping values" in (error.problem or ""):
            hint = 'check the indentation; text that holds ": " needs quotes, or a block that starts with |'
        elif error.context and error.context_mark:
            hint = f"this was {error.context} that starts on line {error.context_mark.line + 1}"
        position = self._file.at(mark.line + 1, mark.column + 1)
        return user_error(f"this is not valid YAML: {error.problem}", position, hint)

    def _position(self, event: yaml.Event) -> Position:
        start, end = event.start_mark, event.end_mark
        assert start is not None and end is not None
        length = end.column - start.column if start.line == end.line else 1
        return self._file.at(start.line + 1, start.column + 1, max(length, 1))

    def _node(self, event: yaml.Event, depth: int) -> Node:
        assert isinstance(event, yaml.NodeEvent)
        position = self._position(event)
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                hint = "or put it in quotes"
                raise user_error(f'no anchor "&{event.anchor}" comes before this', position, hint)
            node, nodes, size, height = self._anchors[event.anchor]
            self._grow(nodes, size, depth + height, position)
            return node
        if tag := getattr(event, "tag", None):
            hint = "remove it, or put the text in quotes"
            self._problems.add(f'"{tag}" is read as a YAML tag', position, hint)
        nodes, size, deepest, self._deepest = self._nodes, self._bytes, self._deepest, 0
        self._grow(1, len(getattr(event, "value", "")), depth, position)
        if isinstance(event, yaml.ScalarEvent):
            assert event.end_mark is not None
            if "\0" in event.value:
                raise user_error("this text holds a NUL character", position, "remove it")
            lines = self._lines[position.line - 1 : event.end_mark.line + 1]
            is_empty = event.value in self._nothing and not event.style
            node = Scalar(
                "" if is_empty else event.value, position, is_empty, lines, is_quoted=bool(event.style)
            )
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Items(list(self._children(depth)), position)
        else:
            node = self._entries(list(self._children(depth)), position)
        if event.anchor:
            self._anchors[event.anchor] = node, self._nodes - nodes, self._bytes - size, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return node

    def _grow(self, nodes: int, size: int, depth: int, position: Position) -> None:
        self._nodes += nodes
        self._bytes += size
        self._deepest = max(self._deepest, depth)
        if depth > limits.YAML_DEPTH:
            raise user_error(f"this is nested deeper than the limit of {limits.YAML_DEPTH} levels", position)
        if self._nodes > limits.YAML_NODES or self._bytes > limits.YAML_EXPANDED_BYTES:
            most = f"{limits.YAML_NODES:,} values or {limits.YAML_EXPANDED_BYTES // 2**20} MiB"
            hint = "keep long tables in a sheet, and name it with `file`"
            message = f"with its aliases expanded, this file is over the limit of {most}"
            raise user_error(message, position, hint)

    def _children(self, depth: int) -> Iterator[Node]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield self._node(event, depth + 1)

    def _entries(self, children: list[Node], position: Position) -> Entries:
        own, merged = Entries({}, position), Entries({}, position)
        for key, value in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key, Scalar):
                hint = "a placeholder is written ${{ name }}; other text that starts with { needs quotes"
                self._problems.add("a key must be text", key.position, hint)
            elif key.text == "<<":
                for source in value.items if isinstance(value, Items) else [value]:
                    if isinstance(source, Entries):
                        merged = source.overridden_by(merged)
                    else:
                        self._problems.add("`<<` merges maps, as in `<<: *anchor`", key.position)
            elif key.text in own.entries:
                first = own.key_positions[key.text].line
                self._problems.add(f'"{key.text}" is already set on line {first}', key.position, "remove one")
            else:
                own.entries[key.text], own.key_positions[key.text] = value, key.position
        return merged.overridden_by(own)
