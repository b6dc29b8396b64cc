"""The `use` key: taking a step's keys from a file, from wf itself or from an installed package."""

import os
from functools import cache
from pathlib import Path

import steps
from workflow.model import limits
from workflow.model.errors import Problems, suggest, user_error
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.document import Entries, Scalar, read_document

ENTRY_POINTS = "wf.steps"
ACTIONS = ("run", "python", "iterate", "use", "pipeline")
_PLACES = ("path", "glob")
_MERGED = ("in", "with", "out", "env")


@cache
def built_in_steps() -> dict[str, Path]:
    return {file.stem: file for file in sorted((Path(steps.__file__).parent / "builtin").glob("*.yaml"))}


@cache
def installed_steps() -> dict[str, Path]:
    """Return the steps of packages. An entry point `lab = "package.folder"` makes folder/NAME.yaml `lab.NAME`."""
    from importlib.metadata import entry_points
    from importlib.util import find_spec

    found = {}
    for entry in entry_points(group=ENTRY_POINTS):
        # Finding only the top package imports nothing.
        top, *below = entry.module.split(".")
        spec = find_spec(top)
        for location in (spec and spec.submodule_search_locations) or ():
            for file in sorted(Path(location, *below).glob("*.yaml")):
                found[f"{entry.name}.{file.stem}"] = file
    return found


def overlay(below: Entries, above: Entries) -> Entries:
    """Return the keys of `below` overridden by `above`. `in`, `with`, `out` and `env` merge entry by entry."""
    merged = below.overridden_by(above)
    for key in _MERGED:
        merged.entries[key] = below.section(key).overridden_by(above.section(key))
    outputs = merged.section("out").entries
    for name, node in above.section("out").entries.items():
        # So that `{temp: true}` need not repeat the path.
        if isinstance(node, Entries) and (under := below.section("out").entries.get(name)):
            under = under if isinstance(under, Entries) else Entries({"path": under}, under.position)
            kept = {
                key: one
                for key, one in under.entries.items()
                if key not in _PLACES or node.entries.keys().isdisjoint(_PLACES)
            }
            outputs[name] = Entries(kept, under.position, under.key_positions).overridden_by(node)
    return merged


def read_step_file(path: str, problems: Problems, named_by: Scalar | None = None) -> Entries:
    node = read_document(path, problems, named_by.position if named_by else None)
    if named_by and isinstance(node, Entries) and "steps" in node.entries:
        raise user_error(
            f"{named_by.text} is a pipeline", named_by.position, "call it with `pipeline`, not `use`"
        )
    checked = keys.STEP.check(node, "a step file", problems)
    if not isinstance(checked, Entries):
        raise user_error("a step file holds the keys of one step, such as `run` and `out`", node.position)
    if checked.scalar("pipeline"):
        hint = "put `pipeline` in the step itself"
        raise user_error("a step file cannot call a pipeline", checked.key_positions["pipeline"], hint)
    return checked


def expand_use(step: Entries, problems: Problems, depth: int = 0) -> Entries:
    """Return a step's keys laid over those of the step file that it uses, if any."""
    actions = [action for action in ACTIONS if step.scalar(action)]
    if len(actions) > 1:
        message = (
            f"a step has one of run, python, iterate, use and pipeline, but this has {' and '.join(actions)}"
        )
        raise user_error(message, step.key_positions[actions[1]], "split it into two steps")
    use = step.scalar("use")
    if not use:
        return step
    if depth > limits.NESTING:
        raise user_error("these step files use each other in a circle", use.position)
    expanded = overlay(expand_use(read_step_file(_find(use), problems, use), problems, depth + 1), step)
    del expanded.entries["use"]
    return expanded


def _find(use: Scalar) -> str:
    if use.text.endswith((".yaml", ".yml")):
        return os.path.join(os.path.dirname(use.position.file), use.text)
    if file := built_in_steps().get(use.text) or installed_steps().get(use.text):
        return str(file)
    hint = suggest(use.text, built_in_steps() | installed_steps())
    hint = f"{hint} (a step file ends in .yaml)"
    raise user_error(f'there is no step "{use.text}" to use', use.position, hint)
