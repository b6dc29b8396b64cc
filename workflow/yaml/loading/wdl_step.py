"""`use: file.wdl#Task`: the keys that a WDL task gives a step, and checking the step against the task's types."""

from collections.abc import Iterator
from typing import Any

from WDL import Error, Type, Value

from steps.wdl.library import Files, has_paths
from steps.wdl.outputs import kind_of
from workflow.model.errors import Position, Problem, suggest
from workflow.software.sources import Sources
from workflow.wdl import document
from workflow.wdl.task import RUNTIME_KEYS, WdlTask
from workflow.wdl.values import typed
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, Tree, templates_in
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.placeholders import Template


def read_task(path: str, sources: Sources, at: Position) -> WdlTask:
    file, name = document.split_task(path)
    return WdlTask(document.task_named(document.load(file, sources, at), name, at))


def keys_of(task: WdlTask, step: Entries, at: Position) -> Entries:
    """Return the task's outputs, and what its `runtime` comes to with the step's plain values, as a step's keys."""

    def text(value: str) -> Scalar:
        return Scalar(value, at, set_by=task.files[0])

    def entries(keys: dict[str, Node]) -> Entries:
        return Entries(keys, at, dict.fromkeys(keys, at))

    keys: dict[str, Node] = {"description": text(str(task.tree.meta.get("description", "")))}
    for key in RUNTIME_KEYS:
        keys |= {name: text(value) for name, value in (_request(task, key, step) or {}).items()}
    outputs: dict[str, Node] = {}
    for decl in (decl for decl in task.tree.outputs if kind_of(decl.type)):
        kind = kind_of(decl.type)
        path = text(decl.name + "/" * (kind == "folder"))
        shape: dict[str, Node] = {
            "path": Items([path], at) if kind == "files" else path,
            "optional": text(str(decl.type.optional)),
        }
        outputs[decl.name] = entries(
            shape | ({} if kind in ("file", "folder", "files") else {"type": text(kind)})
        )
    own = {
        name: text(path) for name, path in task.own_files.items() if name not in step.section("with").entries
    }
    return entries(keys | {"out": entries(outputs), "in": entries(dict(own))})


def _plain(node: Node | None) -> Any:
    if isinstance(node, Items):
        return ["list", [*map(_plain, node.items)]]
    if isinstance(node, Entries):
        return ["map", {name: _plain(one) for name, one in node.entries.items()}]
    return node.text if node and not node.is_empty else None


def problems_of(step: DeclaredStep, declaration: Declaration) -> Iterator[Problem]:
    """Yield an error for each of the step's inputs, values and outputs that the task's declarations do not allow."""
    task = step.runner
    assert isinstance(task, WdlTask)
    name, given = task.tree.name, step.inputs | step.values
    for key, trees in (("in", step.inputs), ("with", step.values)):
        for one, tree in trees.items():
            at = step.keys.section(key).key_positions.get(one, step.position)
            if one not in task.inputs:
                yield Problem(f'the task {name} has no input "{one}"', at, suggest(one, task.inputs))
            elif key == "with" and one in step.inputs:
                yield Problem(f'"{one}" is under both `in` and `with`', at, "remove one")
            elif key == "in" and not has_paths(task.inputs[one].type):
                yield Problem(
                    f"{one} is of the type {task.inputs[one].type}, and takes no file",
                    at,
                    "move it to `with`",
                )
            elif why := _mismatch(tree, task.inputs[one].type, key == "in", declaration):
                hint = (
                    "move it to `in`"
                    if key == "with" and kind_of(task.inputs[one].type) in ("file", "folder", "files")
                    else None
                )
                yield Problem(f"the input {one} is wrong: {why}", at, hint)
    for one, decl in task.inputs.items():
        if one not in given and not (decl.expr or decl.type.optional):
            key = "in" if kind_of(decl.type) in ("file", "folder", "files") else "with"
            yield Problem(
                f'step "{step.name}" needs a value for {one} ({decl.type})',
                step.position,
                f"add it under `{key}`",
            )
    declared = {decl.name: kind_of(decl.type) for decl in task.tree.outputs}
    for one, output in step.outputs.items():
        if not declared.get(one) or output.is_glob or output.paths[0].source.rstrip("/") != one:
            hint = "the task says where its outputs are: under `out`, only add `temp` to one of them"
            yield Problem(
                f'"{one}" is no output of the task {name}, or is given a path', output.paths[0].position, hint
            )
    for key in ("cpus", "memory", "time", "gpus"):
        if key not in step.keys.entries and _request(task, key, step.keys) is None:
            message = f"the `runtime` of {name} takes its {key} from a placeholder or a file, so the step asks for none"
            yield Problem(message, step.position, f"give the step `{key}`", warning=True)
    if (
        not step.keys.entries.keys() & {"conda", "container"}
        and _request(task, "container", step.keys) is None
    ):
        message = f"the image of {name} depends on a placeholder or a file"
        yield Problem(message, step.position, "give the step a `container`")


def _request(task: WdlTask, key: str, step: Entries) -> dict[str, str] | None:
    """Return what `runtime` sets a key to, or None if the step's plain values do not settle that."""

    def given(name: str) -> Value.Base | None:
        argument = _plain(step.section("with").entries.get(name))
        if name in step.section("in").entries or "${{" in str(argument):
            raise Error.InputError("it is known only for a task")
        return None if argument is None else typed(argument, task.inputs[name].type, Files("", ""))

    try:
        return task.requests([key], given, task.files_beside(), {})
    except Error.RuntimeError:
        return None


def _mismatch(tree: Tree, kind: Type.Base, is_file: bool, declaration: Declaration) -> str:
    """Return why a value cannot be of a type, as far as that shows before any task is made."""
    if isinstance(tree, Template) and tree.placeholders:
        term = (
            tree.sole.terms[0] if tree.sole and not tree.sole.filters and len(tree.sole.terms) == 1 else None
        )
        param = declaration.params.get(term.name) if term and term.scope == "params" else None
        if term and term.many and not isinstance(kind, Type.Array):
            return f"it is given a list, but is of the type {kind}"
        if not param or param.is_late or len(param.words) != 1 or has_paths(kind):
            return ""
        argument: Any = param.words[0]
    elif any(one.placeholders for one in templates_in(tree)):
        fits = isinstance(
            kind, Type.Array if isinstance(tree, list) else Type.Map | Type.StructInstance | Type.Pair
        )
        return (
            ""
            if fits
            else f"it is given a {'list' if isinstance(tree, list) else 'map'}, but is of the type {kind}"
        )
    else:
        argument = _literal(tree, is_file)
    try:
        typed(argument, kind, Files("", ""))
    except ValueError as error:
        return str(error)
    return ""


def _literal(tree: Tree, is_file: bool) -> Any:
    if isinstance(tree, Template):
        return ["path", tree.source.rstrip("/")] if is_file else tree.source
    if isinstance(tree, list):
        return ["list", [_literal(item, is_file) for item in tree]]
    return ["map", {name: _literal(item, is_file) for name, item in tree.items()}]
