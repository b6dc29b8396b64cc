"""Reading a step's `mpi` and `iterate` keys."""

import shlex
from dataclasses import replace

from workflow.model.errors import Problems, user_error
from workflow.model.resources import ITERATION_KEYS
from workflow.yaml.syntax.declaration import DeclaredStep, Tree
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.placeholders import Template, parse_template


def tree_of(node: Node, problems: Problems) -> Tree:
    if isinstance(node, Scalar):
        return parse_template(node, problems)
    if isinstance(node, Items):
        return [tree_of(item, problems) for item in node.items]
    return {key: tree_of(value, problems) for key, value in node.entries.items()}


def read_iteration(step: DeclaredStep, keys: Entries, problems: Problems) -> None:
    if not keys.scalar("iterate"):
        for key in keys.entries.keys() & {"partitions", *ITERATION_KEYS}:
            problems.add(f"`{key}` is only for an `iterate` step", keys.key_positions[key], "remove it")
        return
    step.iteration = {key: tree_of(node, problems) for key in ITERATION_KEYS if (node := keys.scalar(key))}
    if not keys.scalars("partitions"):
        raise user_error(
            "an `iterate` step needs `partitions`", step.position, "as in `partitions: ${{ split.part[*] }}`"
        )
    step.partitions = tree_of(keys.entries["partitions"], problems)


def read_mpi(step: DeclaredStep, keys: Entries, problems: Problems) -> None:
    if "mpi" not in keys.entries:
        return
    mpi = keys.section("mpi")
    step.mpi = _with_words(mpi, "options", problems)
    listed = mpi.entries.get("programs")
    programs = [one for one in listed.items if isinstance(one, Entries)] if isinstance(listed, Items) else []
    step.mpi["programs"] = [_with_words(program, "command", problems) for program in programs]
    for program in programs:
        if not program.scalars("command"):
            problems.add("a program needs a `command`", program.position)
        if len(programs) > 1 and not program.scalar("ranks"):
            problems.add("with several programs, each needs `ranks`", program.position)
    if programs and keys.scalar("iterate"):
        problems.add(
            "an `iterate` step is its own program", mpi.key_positions["programs"], "remove `programs`"
        )


def _with_words(section: Entries, key: str, problems: Problems) -> dict[str, Tree]:
    trees = {
        name: tree_of(node, problems)
        for name, node in section.entries.items()
        if name != "programs" and not (isinstance(node, Scalar) and node.is_empty)
    }
    if isinstance(line := trees.get(key), Template):
        trees[key] = _split(line)
    return trees


def _split(line: Template) -> list[Tree]:
    """Into words as a shell would, before any value is put in."""
    try:
        words = shlex.split("\0".join(line.texts))
    except ValueError as error:
        raise user_error(f"this cannot be split into words: {error}", line.position) from None
    placeholders = iter(line.placeholders)
    split = [tuple(word.split("\0")) for word in words]
    return [
        replace(line, texts=texts, placeholders=tuple(next(placeholders) for _ in texts[1:]))
        for texts in split
    ]
