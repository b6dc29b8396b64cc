"""From a table's checked keys to its TableSpec."""

from msgspec.structs import replace

from steps.values import parse_truth
from workflow.model.errors import Position, Problems
from workflow.model.names import PRIVATE, qualified
from workflow.yaml.loading.step import names_in
from workflow.yaml.syntax.declaration import TableSpec
from workflow.yaml.syntax.document import Entries, Items, Node
from workflow.yaml.syntax.params import Params
from workflow.yaml.syntax.when import parse_when


def read_table(name: str, position: Position, keys: Entries, params: Params, problems: Problems) -> TableSpec:
    if position.call:
        named = keys.entries.keys() & {"values", "glob", "number", "rename", "choices"}
        keys = replace(
            keys, entries=keys.entries | {key: _private(keys.entries[key], position.call) for key in named}
        )
    numbers, renames, choices = map(keys.section, ("number", "rename", "choices"))
    spec = TableSpec(
        name,
        position,
        keys,
        paths=names_in(keys, "paths", problems, PRIVATE),
        columns=names_in(keys, "columns", problems, PRIVATE) if "columns" in keys.entries else None,
        number={column: names_in(numbers, column, problems, PRIVATE) for column in numbers.entries},
        rename={},
        section=keys.text("section") or None,
        partial=parse_truth(keys.text("partial", "false")),
        has_header=parse_truth(keys.text("header", "true")),
        optional=names_in(keys, "optional", problems, PRIVATE),
        choices={column: names_in(choices, column, problems) for column in choices.entries},
    )
    spec.rename = {ours: spec.column(renames.text(ours)) for ours in renames.entries}
    if unique := keys.entries.get("unique"):
        items = unique.items if isinstance(unique, Items) else [unique]
        groups = (names_in(Entries({"unique": one}, position), "unique", problems, PRIVATE) for one in items)
        spec.unique = [group for group in groups if group]
    if where := keys.scalar("where"):
        with problems.collecting():
            spec.where, late = parse_when(where, params)
            if late:
                hint = "give it text, or a param, in the call's `with`"
                problems.add("`where` needs a param that is known before the run", where.position, hint)
    return spec


def _private(node: Node, call: str) -> Node:
    """Return a map, or a list of maps, whose keys are columns, with their names in a sub-pipeline."""
    if isinstance(node, Items):
        return Items([_private(item, call) for item in node.items], node.position)
    if not isinstance(node, Entries):
        return node
    names = {typed: qualified(typed, call, PRIVATE) for typed in node.entries}
    positions = {name: node.key_positions[typed] for typed, name in names.items()}
    return Entries({name: node.entries[typed] for typed, name in names.items()}, node.position, positions)
