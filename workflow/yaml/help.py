"""Help texts that come from YAML files: a pipeline's params, and the steps that `use` can name."""

import shlex
from collections.abc import Iterator

from workflow.model.addresses import without_secrets
from workflow.model.errors import Problems, describe, printable
from workflow.yaml.loading.library import built_in_steps, expand_use, installed_steps, read_step_file
from workflow.yaml.loading.pipeline import read_root
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.keys import PIPELINE
from workflow.yaml.syntax.params import Param, declare_params


def describe_params(path: str) -> str:
    """Return the help for a pipeline's params. Its steps are not loaded, and its errors are ignored."""
    problems = Problems()
    root = read_root(path, problems)
    checked = PIPELINE.check(root, "a pipeline", problems)
    assert isinstance(checked, Entries)
    params = declare_params(checked.section("params"), problems)
    lines = [f"{root.text('name', path)}: {root.text('description')}".strip().removesuffix(":"), ""]
    lines.append("Params, for --set NAME=VALUE:" if params else "It has no params.")
    forms = {
        name: f"{name}={'|'.join(param.choices) or param.type.upper()}" for name, param in params.items()
    }
    width = max(map(len, forms.values()), default=0)
    lines += [
        f"  {forms[name]:<{width}}  {f'{param.help}  '.lstrip()}[{without_secrets(_default(param))}]"
        for name, param in params.items()
    ]
    return printable("\n".join(lines))


def _default(param: Param) -> str:
    if isinstance(param.default, Scalar):
        return f"default: {param.default.text}"
    if isinstance(param.default, Items):
        return f"default: {shlex.join(item.text for item in param.default.items if isinstance(item, Scalar))}"
    return "optional" if param.optional else "required"


def describe_library() -> Iterator[str]:
    """Yield the lines of `wf steps`: each built-in or installed step, with its `in`, `with` and `out`."""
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
