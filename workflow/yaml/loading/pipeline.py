"""From a pipeline file to its Declaration. None of the pipeline's code runs."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from pathlib import Path

from workflow.model import limits
from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.model.units import parse_truth
from workflow.yaml.loading.library import ACTIONS, expand_use, overlay
from workflow.yaml.loading.profile import SiteProfile
from workflow.yaml.loading.step import names_in, read_step
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, TableSpec
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar, read_document
from workflow.yaml.syntax.params import Param, Typed, declare_params, given_values, set_params
from workflow.yaml.syntax.placeholders import SCOPES
from workflow.yaml.syntax.shapes import read_layers


def read_root(path: str, problems: Problems) -> Entries:
    """Return a pipeline file's top-level keys, unchecked."""
    root = read_document(path, problems)
    if not isinstance(root, Entries):
        hint = "`wf init` writes an example"
        raise user_error("this is not a pipeline: it has no `steps`", root.position, hint)
    return root


def load_declaration(
    path: str, typed: Typed, params_files: Sequence[str], site: SiteProfile, problems: Problems
) -> Declaration:
    """Read and check a pipeline file. `typed` holds the params that were given with --set."""
    written = read_root(path, problems)
    root = keys.PIPELINE.check(written, "a pipeline", problems)
    assert isinstance(root, Entries)

    params = declare_params(root.section("params"), problems)
    files = read_layers(params_files, keys.PARAMS_FILE, "--params", problems)
    set_params(params, given_values(files, typed), problems)

    section = root.section("tables")
    tables = {name: _table(name, section, problems) for name in section.entries}
    section = root.section("steps")
    if not section.entries:
        problems.add("the pipeline has no steps", root.position, "add `steps`; `wf init` writes an example")
    defaults = root.section("defaults")
    for action in ACTIONS:
        if defaults.entries.pop(action, None):
            hint = "move it to a step"
            problems.add(f"`{action}` cannot be a default", defaults.key_positions[action], hint)
    steps, size = {}, _Size()
    # What commands printed when asked about software, shared so that the steps ask only once.
    answers: dict[str, list[str]] = {}
    for name in section.entries:
        own = Problems()
        # Checked again, only to learn whether the errors already found include any of this step's.
        keys.STEP.check(node := written.section("steps").entries[name], name, own)
        steps[name] = _step(
            name,
            section.key_positions[name],
            section.section(name),
            node,
            defaults,
            site,
            params,
            answers,
            own,
        )
        if own.errors:
            steps[name].is_wrong = True
            steps[name].doubtful = _doubtful(steps[name], node, own)
        if not size.admits(steps[name]):
            limit = f"{limits.YAML_NODES:,} values or {limits.YAML_EXPANDED_BYTES >> 20} MiB"
            message = f"with `use` and `defaults` put in, the steps expand to more than the limit of {limit}"
            raise user_error(message, steps[name].position, "let one step with `each` stand for many")
        problems.extend(own.errors + own.warnings)
    for name, position in site.steps.key_positions.items():
        if name not in steps:
            problems.warn(f'the pipeline has no step "{name}"', position, suggest(name, steps))
    return Declaration(
        path, root.text("name", Path(path).stem), root.text("description"), params, tables, steps
    )


@dataclass
class _Size:
    """The values and bytes in the steps that have been read so far."""

    values: int = 0
    text: int = 0

    def admits(self, step: DeclaredStep) -> bool:
        """Add a step, and return whether the whole is still within the limits."""
        for template in step.templates():
            self.values += max(1, len(template.placeholders))
            self.text += len(template.source)
        return self.values <= limits.YAML_NODES and self.text <= limits.YAML_EXPANDED_BYTES


def _may_hide_action(
    written: Node, at: Position, problems: Problems, actions: Sequence[str] = ACTIONS
) -> bool:
    """Return whether an error in a step, or in a file that it uses, may be about one of these keys."""
    if not isinstance(written, Entries):
        return bool(problems.errors)
    return any(one.position and one.position.file != at.file for one in problems.errors) or any(
        not isinstance(node, Scalar)
        if key in actions
        else key not in keys.STEP.keys and get_close_matches(key, actions)
        for key, node in written.entries.items()
    )


def _doubtful(step: DeclaredStep, written: Node, problems: Problems) -> frozenset[str]:
    """Return the sections of a wrong step that may lack names which its author meant them to have."""
    read: dict[str, Collection[str]] = {"in": step.inputs, "with": step.values, "out": step.outputs}
    read["each"] = step.each
    is_unread = not step.recipe and not any([step.inputs, step.values, step.outputs])
    if (
        not isinstance(written, Entries)
        or is_unread
        or _may_hide_action(written, step.position, problems, ["use"])
    ):
        return frozenset(read)
    strays = [node for key, node in written.entries.items() if key not in keys.STEP.keys]
    doubtful = set()
    for key, names in read.items():
        node = written.entries.get(key)
        if node is None:
            # A key that is not known may be this one, misspelt.
            is_whole = not any(isinstance(stray, Entries) != (key == "each") for stray in strays)
        elif key == "each":
            is_whole = len(names) == (len(node.items) if isinstance(node, Items) else 1)
        else:
            is_whole = isinstance(node, Entries) and all(name in names for name in node.entries)
        if not is_whole:
            doubtful.add(key)
    return frozenset(doubtful)


def _step(
    name: str,
    position: Position,
    own: Entries,
    written: Node,
    defaults: Entries,
    site: SiteProfile,
    params: Mapping[str, Param],
    answers: dict[str, list[str]],
    problems: Problems,
) -> DeclaredStep:
    """Merge a step's keys with its `use`, the defaults and the profile, and read them. On error, return a stub."""
    if name in SCOPES:
        problems.add(f'a step cannot be called "{name}", which placeholders use', position, "rename it")
    with problems.collecting():
        expanded = expand_use(own, problems)
        merged = overlay(defaults, expanded)
        at_site = merged.overridden_by(site.every_step).overridden_by(site.steps.section(name))
        step = read_step(name, position, at_site, params, problems)
        if not any(map(expanded.scalar, ACTIONS)) and not _may_hide_action(written, position, problems):
            hint = "give it `run`, `python`, `iterate` or `use`"
            problems.add(f'step "{name}" does nothing', position, hint)
        step.is_generator = merged.text("kind") == "generator"
        with problems.collecting():
            if (software := _software_keys(step, defaults, expanded, own)).entries:
                from workflow.yaml.loading.software import read_software

                step.software = read_software(step, software, site, params, answers, problems)
        return step
    return DeclaredStep(name, position)


def _software_keys(step: DeclaredStep, defaults: Entries, expanded: Entries, own: Entries) -> Entries:
    """Merge the software keys. `conda` and `container` are one choice, made by the layer nearest the step."""
    if step.function and step.function.is_built_in:
        if named := [scalar for key in keys.SOFTWARE for scalar in expanded.scalars(key)]:
            raise user_error("a built-in step runs in wf's own Python", named[0].position, "remove this")
        return Entries({}, own.position)
    chosen: dict[str, Node] = {}
    for layer in (defaults, expanded, own):
        if layer.scalars("conda") or layer.scalars("container"):
            chosen = {key: node for key, node in chosen.items() if key == "modules"}
        chosen |= {key: node for key, node in layer.entries.items() if key in keys.SOFTWARE}
    return Entries(chosen, own.position)


def _table(name: str, section: Entries, problems: Problems) -> TableSpec:
    table = section.section(name)
    numbers, renames = table.section("number"), table.section("rename")
    return TableSpec(
        name,
        section.key_positions[name],
        table,
        paths=names_in(table, "paths", problems),
        columns=names_in(table, "columns", problems) if "columns" in table.entries else None,
        number={column: names_in(numbers, column, problems) for column in numbers.entries},
        rename={ours: renames.text(ours) for ours in renames.entries},
        section=table.text("section") or None,
        partial=parse_truth(table.text("partial", "false")),
        has_header=parse_truth(table.text("header", "true")),
    )
