"""The steps that `use` can name, as text."""

from collections.abc import Iterator

from workflow.model.describe import describe
from workflow.model.errors import Problems
from workflow.yaml.loading.library import built_in_steps, expand_use, installed_steps, read_step_file
from workflow.yaml.syntax.document import Entries, Node, Scalar


def describe_library() -> Iterator[str]:
    for name, file in (built_in_steps() | installed_steps()).items():
        problems = Problems()
        with problems.collecting():
            keys = expand_use(read_step_file(str(file), problems), problems)
            yield f"{name}: {keys.text('description')}".removesuffix(": ")
            for key in ("in", "with", "out"):
                if entries := keys.section(key).entries:
                    yield f"  {key + ':':<5} {', '.join(name + _detail(node) for name, node in entries.items())}"
        yield from map(describe, problems.errors)


def _detail(node: Node) -> str:
    if isinstance(node, Entries):
        return f" ({node.text('path')})" if node.scalar("path") else ""
    if not isinstance(node, Scalar):
        return ""
    return " (required)" if node.is_empty else " (optional)" if "none?" in node.text else f" ({node.text})"
