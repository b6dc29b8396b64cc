"""From a step's checked keys to a DeclaredStep."""

import re
import shlex
from importlib.util import find_spec
from pathlib import Path

from msgspec.structs import replace

from steps.attempt import Kind
from steps.files import digest_of
from steps.values import parse_truth
from workflow.model.errors import Position, Problems, user_error
from workflow.model.manifest import TYPE_OF
from workflow.model.names import PRIVATE, qualified
from workflow.model.resources import ITERATION_KEYS
from workflow.model.units import AUTO
from workflow.yaml.loading.library import Foreign
from workflow.yaml.syntax.declaration import DeclaredOutput, DeclaredStep, Named, Tree, templates_in
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar, folder_of
from workflow.yaml.syntax.keys import VARIABLE, parse_pack
from workflow.yaml.syntax.placeholders import Template, parse_template

_RESOURCES = ("cpus", "memory", "time", "gpus", "gpu_type", "queue", "hosts", "native")
# Bash refuses to set these, and wf sets the others.
_RESERVED_VARIABLES = re.compile(
    r"E?UID|PPID|SHELLOPTS|BASHOPTS|BASH_VERSINFO|WF_(ATTEMPT|STATUS|CHECKPOINT|LAUNCHER)"
)


def names_in(keys: Entries, key: str, problems: Problems, mark: str = "") -> Named:
    """Return the names listed under `key`, each with its position, and report any that is repeated.

    `mark` is "." for steps and PRIVATE for columns, which in a sub-pipeline are named after its call.
    """
    named: Named = {}
    for scalar in keys.scalars(key):
        name = qualified(scalar.text, scalar.position.call, mark) if mark else scalar.text
        if name in named:
            problems.add(f'"{scalar.text}" is in `{key}` twice', scalar.position, "remove one")
        named[name] = scalar.position
    return named


def read_step(name: str, position: Position, keys: Entries, problems: Problems) -> DeclaredStep:
    """Return the step that `keys` declares, once `use`, the defaults and the profile are merged in.

    Its `when` is left until the other steps have been read.
    """
    step = DeclaredStep(
        name,
        position,
        each=names_in(keys, "each", problems, PRIVATE),
        skips_failures=keys.text("on_failure") == "skip",
        keys=keys,
        kind=Kind(keys.text("kind", "standard")),
        retries=int(keys.text("retries", "0")),
        pack=parse_pack(keys.text("pack", "auto")),
        after=names_in(keys, "after", problems, "."),
        always=parse_truth(keys.text("always", "false")),
        secrets=names_in(keys, "secrets", problems),
        tools=names_in(keys, "tools", problems),
        description=keys.text("description"),
    )
    step.inputs = _supplied(step, keys.section("in"), "in", problems)
    step.values = _supplied(step, keys.section("with"), "with", problems)
    _read_resources(step, keys, problems)
    for template in templates_in(step.inputs):
        if template.placeholders and not template.sole:
            hint = "put the paths in a `paths` column or a `glob` table, or build the text in `with`"
            problems.add("an input is a path or one placeholder, not a mix", template.position, hint)
    for output, node in keys.section("out").entries.items():
        with problems.collecting():
            step.outputs[output] = _output(output, node, problems)
    _read_environment(step, keys.section("env"), problems)
    for read in (_read_mpi, _read_iteration):
        with problems.collecting():
            read(step, keys, problems)
    with problems.collecting():
        if script := keys.scalar("run"):
            step.script = parse_template(script, problems)
            step.recipe = {"script": f"#{digest_of(step.script.source.rstrip(chr(10)).encode())}"}
        elif isinstance(used := keys.scalar("use"), Foreign) and used.runner:
            step.runner, step.recipe = used.runner, dict(used.runner.recipe)
            if step.mpi is not None:
                raise user_error(
                    "a wrapper or a WDL task cannot have `mpi`", keys.key_positions["mpi"], "remove it"
                )
        elif target := keys.scalar("python") or keys.scalar("iterate"):
            _read_function(step, target, keys, problems)
    for name, declared in step.outputs.items():
        if declared.type or declared.is_glob:
            step.recipe[f"{TYPE_OF}{name}"] = declared.type or "glob"
    return step


def _read_resources(step: DeclaredStep, keys: Entries, problems: Problems) -> None:
    for key in _RESOURCES:
        if keys.scalars(key):
            step.resources[key] = tree_of(keys.entries[key], problems)
        elif (parts := keys.section(key)).scalar(AUTO) and (parts.scalar("base") or parts.scalar("per_gb")):
            hint = "keep one: `auto` takes the size of the inputs into account by itself"
            problems.add(f"`{key}` cannot have `auto` beside `base` or `per_gb`", parts.position, hint)
        elif parts.entries and not (parts.scalar("base") or parts.scalar(AUTO)):
            problems.add(
                f"`{key}` needs a `base`", parts.position, "it is what a task with no input asks for"
            )
        elif parts.entries:
            step.resources[key] = {
                name: tree_of(one, problems) for name in parts.entries if (one := parts.scalar(name))
            }
    if keys.text("gpus", "0") != "0" and (
        own := keys.section("env").key_positions.get("CUDA_VISIBLE_DEVICES")
    ):
        problems.add("a step with `gpus` is given its devices", own, "remove this")


def _supplied(step: DeclaredStep, section: Entries, key: str, problems: Problems) -> dict[str, Tree]:
    """Read `in` or `with`, and report each entry that is empty, as a step file leaves those it requires."""
    for name, node in section.entries.items():
        if isinstance(node, Scalar) and node.is_empty:
            hint = f"add it to the step: `{key}: {{{name}: ...}}`"
            problems.add(f'step "{step.name}" needs a value for {key}.{name}', step.position, hint)
    return {name: tree_of(node, problems) for name, node in section.entries.items()}


def _output(name: str, node: Node, problems: Problems) -> DeclaredOutput:
    keys = node if isinstance(node, Entries) else Entries({"path": node}, node.position)
    kind, glob, is_list = keys.text("type"), keys.scalar("glob"), isinstance(keys.entries.get("path"), Items)
    optional, temp = (parse_truth(keys.text(flag, "false")) for flag in ("optional", "temp"))
    if glob and keys.scalars("path"):
        raise user_error(f'output "{name}" has both `path` and `glob`', node.position, "remove one")
    paths = [glob] if glob else keys.scalars("path") or ([Scalar(name, node.position)] if kind else [])
    if not paths or not all(path.text for path in paths):
        raise user_error(f'output "{name}" has no path', node.position, f"write, say, `{name}: {name}.txt`")
    if kind and (glob or is_list or temp or paths[0].text.endswith("/")):
        hint = "remove `type`, or leave only that and `optional`"
        raise user_error(
            f'output "{name}" is a value, which is one small file that is kept', node.position, hint
        )
    for path in paths if glob or is_list else ():
        if path.text.endswith("/") or (glob and "**" in path.text):
            hint = "for a folder with all that is in it, write an output of its own, whose path ends in /"
            raise user_error(
                f'output "{name}" is a list of files, and takes no folder or **', path.position, hint
            )
    templates = tuple(parse_template(path, problems) for path in paths)
    return DeclaredOutput(optional, temp, kind, bool(glob or is_list), bool(glob), paths=templates)


def _read_environment(step: DeclaredStep, env: Entries, problems: Problems) -> None:
    for name, node in env.entries.items():
        assert isinstance(node, Scalar)
        step.env[name] = parse_template(node, problems)
        if _RESERVED_VARIABLES.fullmatch(name):
            problems.add(f"a step cannot set {name}", env.key_positions[name], "choose another name")
        elif re.search(rf"\$\{{?{name}\b", node.text):
            hint = f'set it in the script instead: export {name}="..."'
            problems.add(
                f"values in `env` are plain text, so ${name} would not be expanded", node.position, hint
            )
    for name, position in step.secrets.items():
        if not re.fullmatch(VARIABLE, name):
            problems.add("`secrets` takes the names of variables, never their values", position)
        elif name in step.env:
            problems.add(f"{name} is in both `env` and `secrets`", position, "remove it from `env`")


def tree_of(node: Node, problems: Problems) -> Tree:
    """Return a YAML value with each text in it parsed for placeholders."""
    if isinstance(node, Scalar):
        return parse_template(node, problems)
    if isinstance(node, Items):
        return [tree_of(item, problems) for item in node.items]
    return {key: tree_of(value, problems) for key, value in node.entries.items()}


def _read_iteration(step: DeclaredStep, keys: Entries, problems: Problems) -> None:
    if not keys.scalar("iterate"):
        for key in keys.entries.keys() & {"partitions", *ITERATION_KEYS}:
            problems.add(f"`{key}` is only for an `iterate` step", keys.key_positions[key], "remove it")
        return
    step.iteration = {key: tree_of(node, problems) for key in ITERATION_KEYS if (node := keys.scalar(key))}
    if not keys.scalars("partitions"):
        hint = "as in `partitions: ${{ split.part[*] }}`"
        raise user_error("an `iterate` step needs `partitions`", step.position, hint)
    step.partitions = tree_of(keys.entries["partitions"], problems)


def _read_mpi(step: DeclaredStep, keys: Entries, problems: Problems) -> None:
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
        hint = "remove `programs`"
        problems.add("an `iterate` step is its own program", mpi.key_positions["programs"], hint)


def _with_words(section: Entries, key: str, problems: Problems) -> dict[str, Tree]:
    """Read `mpi` or one of its programs, with the command line under `key` split into words."""
    trees = {
        name: tree_of(node, problems)
        for name, node in section.entries.items()
        if name != "programs" and not (isinstance(node, Scalar) and node.is_empty)
    }
    if isinstance(line := trees.get(key), Template):
        trees[key] = _split(line)
    return trees


def _split(line: Template) -> list[Tree]:
    """Split a command line into words as a shell would, before any value is put in."""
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


def _read_function(step: DeclaredStep, target: Scalar, keys: Entries, problems: Problems) -> None:
    """Read `python` or `iterate`, and check the step's arguments against the code."""
    from workflow.yaml.python.classes import inspect_class
    from workflow.yaml.python.function import inspect_function
    from workflow.yaml.python.signature import check_arguments

    supplied: Named = {}
    for key in ("in", "with", "out"):
        section = keys.section(key)
        for name in section.entries:
            output = step.outputs.get(name) if key == "out" else None
            if output and (output.is_glob or (output.type and step.iteration is None)):
                continue
            if name in supplied:
                message = f'"{name}" is given twice, and the function has one argument of that name'
                problems.add(message, section.key_positions[name], "rename one")
            supplied[name] = section.key_positions[name]
    base = Path(folder_of(target.position))
    if keys.scalar("python"):
        function = inspect_function(target.text, base, target.position)
    else:
        function = inspect_class(target.text, base, target.position, problems)
    step.function = function
    step.recipe = {"function": function.name}
    step.recipe |= {f"code {label}": f"#{digest}" for label, digest in function.digests.items()}
    literals = {
        name: _plain(tree)
        for name, tree in step.values.items()
        if all(template.source and not template.placeholders for template in templates_in(tree))
    }
    problems.extend(check_arguments(function, supplied, literals, target.position))
    if keys.scalar("iterate") and "mpi" in keys.entries and not find_spec("mpi4py"):
        hint = "install it with: pip install 'wf-engine[mpi]'"
        problems.add("an `iterate` step with `mpi` needs mpi4py", keys.key_positions["mpi"], hint)


def _plain(tree: Tree) -> object:
    if isinstance(tree, Template):
        return tree.source
    if isinstance(tree, list):
        return [_plain(item) for item in tree]
    return {key: _plain(item) for key, item in tree.items()}
