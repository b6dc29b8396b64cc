"""Help texts that come from YAML files: a pipeline's params, and the steps that `use` can name."""

import os
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress

from steps.files import read_start
from workflow.model.addresses import without_secrets
from workflow.model.errors import PipelineError, Problems, describe, printable
from workflow.software.sources import Sources
from workflow.yaml.loading.library import (
    WRAPPER_SCRIPTS,
    Library,
    built_in_steps,
    expand_use,
    installed_steps,
    read_step_file,
    wrappers_in,
)
from workflow.yaml.loading.pipeline import read_root
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar, read_document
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


def describe_wrappers(pipeline: str, sources: Sources, word: str) -> Iterator[str]:
    """Yield lines on what each wrapper takes, for those of a pipeline's `wrappers` whose name or description has a word."""
    library, root = Library(sources), read_root(pipeline, Problems())
    library.wrappers[""] = root.section("wrappers")
    for name in wrappers_in(top := library.wrappers_folder(root.position)):
        about: Node = Entries({}, root.position)
        with suppress(PipelineError):
            about = read_document(f"{top}/{name}/meta.yaml", Problems())
        about = about if isinstance(about, Entries) else Entries({}, root.position)
        description = " ".join(about.text("description").split())
        if word.casefold() not in f"{name} {description}".casefold():
            continue
        yield f"wrapper:{name}: {description}".removesuffix(": ")
        code = "".join(read_start(f"{top}/{name}/{script}") for script in WRAPPER_SCRIPTS)
        for key, theirs in (("in", "input"), ("with", "params"), ("out", "output")):
            found = re.findall(
                rf"""snakemake[.@]{theirs}(?:\.get\(\s*["']|\[+["']|[.$](?!get\b|keys\b|items\b)|\[+(?=\d))(\w+)""",
                code,
            )
            # R counts from 1, and Python from 0.
            first = int(os.path.exists(f"{top}/{name}/wrapper.py"))
            if names := [
                f"item {int(one) + first}" if one.isdigit() else one for one in dict.fromkeys(found)
            ]:
                yield f"  {key + ':':<5} {', '.join(names)}"
            yield from (f"        # {line}" for line in _lines_of(about.entries.get(theirs)))


def _lines_of(node: Node | None, name: str = "") -> Iterator[str]:
    if isinstance(node, Scalar):
        yield name + " ".join(node.text.split())
    elif isinstance(node, Items):
        yield from (line for item in node.items for line in _lines_of(item, name))
    elif node:
        yield from (line for key, one in node.entries.items() for line in _lines_of(one, f"{key}: "))


def describe_library(word: str = "") -> Iterator[str]:
    """Yield the lines of `wf steps`: each built-in or installed step that has a word, with its `in`, `with` and `out`."""
    steps = (built_in_steps() | installed_steps()).items()
    for name, file in (
        one for one in steps if word.casefold() in f"{one[0]} {read_start(str(one[1]))}".casefold()
    ):
        problems = Problems()
        with problems.collecting():
            keys = expand_use(read_step_file(str(file), problems), Library(Sources(None)), problems)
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
