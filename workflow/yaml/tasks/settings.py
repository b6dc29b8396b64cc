"""What plans say of a step: notes on what is special about it, and its final settings with where each came from."""

import shlex
from collections.abc import Iterator, Sequence

from steps.attempt import Resources
from steps.values import parse_count
from workflow.model.addresses import without_secrets
from workflow.model.errors import Position
from workflow.model.frontend import Setting
from workflow.model.names import with_callers
from workflow.model.resources import asked_resources
from workflow.model.task import Step, Task, Value, ValueList
from workflow.model.units import AUTO, parse_memory_mb, parse_seconds
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, Tree, templates_in
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar

_DEFAULTS = {"kind": "standard", "cpus": "1"}
_CAPPED = {"cpus": parse_count, "memory": parse_memory_mb, "time": parse_seconds}


def notes_on(step: DeclaredStep, published: Sequence[str]) -> Iterator[str]:
    tested = [one.terms[0] for gate in step.gates for one in gate.operands]
    if names := [f"{term.scope}.{term.name}" for term in tested if term.scope]:
        yield f"when reads {', '.join(dict.fromkeys(names))}"
    if values := [f"{name} ({output.type})" for name, output in step.outputs.items() if output.type]:
        yield f"values: {', '.join(values)}"
    if lists := [name for name, output in step.outputs.items() if output.is_files]:
        yield f"lists of files: {', '.join(lists)}"
    if step.skips_failures:
        yield "on_failure: skip"
    if "gpus" in step.resources:
        yield f"gpus: {_text(step.keys.entries['gpus'])}"
    if step.labels:
        yield f"labels: {', '.join(step.labels)}"
    yield from (f"publishes {path}" for path in published)


def settings_of(step: DeclaredStep, declaration: Declaration, caps: Entries) -> dict[str, Setting]:
    """Return the keys of a step that can be set from outside. `caps` is the profile's `max`."""
    found = {key: Setting(text, "default") for key, text in _DEFAULTS.items()}
    calls = [declaration.calls[name].keys for name in with_callers(step.name)[:-1]]
    for key in (*keys.PLACEMENT, "pack", *keys.SOFTWARE, "on_failure"):
        layers = [step.keys, *(call for call in calls if key == "on_failure" and call.text(key) == "skip")]
        if (
            node := next((one.entries[key] for one in reversed(layers) if key in one.entries), None)
        ) and _text(node):
            found[key] = _setting(node)
    for key, parse in _CAPPED.items():
        if (cap := caps.scalar(key)) and key in step.resources:
            asked, is_fixed = found[key], step.keys.scalar(key) and "${{" not in step.keys.text(key)
            if not is_fixed or asked.value == AUTO:
                found[key] = Setting(
                    f"{asked.value}, at most {cap.text}", f"{asked.origin}; max at {_place(cap.position)}"
                )
            elif parse(asked.value) > parse(cap.text):
                found[key] = Setting(
                    cap.text, f"max at {_place(cap.position)}; {asked.value} at {asked.origin}"
                )
    for section in ("env", "with"):
        found |= {
            f"{section}.{name}": _setting(node) for name, node in step.keys.section(section).entries.items()
        }
    for term in (term for placeholder in step.placeholders() for term in placeholder.terms):
        if term.scope == "params" and (param := declaration.params.get(term.name)):
            tree = declaration.borrowed(term) if param.is_late else None
            value = " ".join(one.source for one in templates_in(tree)) if tree else shlex.join(param.words)
            found[f"params.{term.name.rpartition('.')[2]}"] = Setting(without_secrets(value), param.origin)
    return found


def fixed_request(declared: DeclaredStep, step: Step) -> Resources:
    """Return what every task of a step asks for, given that no placeholder stands in its resources."""

    def value(tree: Tree) -> Value:
        if isinstance(tree, dict):
            return {part: value(one) for part, one in tree.items()}
        return ValueList([one.source for one in templates_in(tree)])

    stand_in = Task(step, (), ())
    stand_in.values = [
        value(tree) if (tree := declared.resources.get(one.label)) else None for one in step.fields
    ]
    return asked_resources(stand_in)


def _setting(node: Node) -> Setting:
    return Setting(
        without_secrets(_text(node)), (isinstance(node, Scalar) and node.set_by) or _place(node.position)
    )


def _place(at: Position) -> str:
    return f"{at.file}:{at.line}" if at.line else at.file


def _text(node: Node) -> str:
    if isinstance(node, Scalar):
        return node.text.strip()
    if isinstance(node, Items):
        return f"[{', '.join(map(_text, node.items))}]"
    return "{" + ", ".join(f"{key}: {_text(one)}" for key, one in node.entries.items()) + "}"
