"""From a pipeline file, and those that it calls, to its Declaration. None of the pipeline's code runs."""

import os
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from workflow.model import limits
from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.model.names import PRIVATE, is_wdl, qualified
from workflow.software.sources import Sources
from workflow.yaml.loading.arguments import pass_arguments
from workflow.yaml.loading.calls import fit_to_calls
from workflow.yaml.loading.library import ACTIONS, Library, overlay
from workflow.yaml.loading.merging import StepReader, chosen_software
from workflow.yaml.loading.profile import SiteProfile
from workflow.yaml.loading.step import names_in, tree_of
from workflow.yaml.loading.table import read_table
from workflow.yaml.loading.wrapper import Wrapper
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, templates_in
from workflow.yaml.syntax.document import Entries, Scalar, read_document
from workflow.yaml.syntax.params import Given, Typed, declare_params, given_values, set_params
from workflow.yaml.syntax.placeholders import SCOPES, Term, parse_template
from workflow.yaml.syntax.shapes import read_layers
from workflow.yaml.syntax.when import parse_when

_CALL_KEYS = ("pipeline", "with", "each", "when", "after", "labels", "on_failure", "description")
# The defaults that say how steps run, and so hold in sub-pipelines too.
_INHERITED = (*keys.PLACEMENT, *keys.SOFTWARE, "env", "secrets")


def read_root(path: str, problems: Problems, named_at: Position | None = None) -> Entries:
    """Return a pipeline file's top-level keys, unchecked."""
    root = read_document(path, problems, named_at)
    if not isinstance(root, Entries):
        hint = "`wf init` writes an example"
        raise user_error("this is not a pipeline: it has no `steps`", root.position, hint)
    return root


def load_declaration(
    path: str,
    typed: Typed,
    params_files: Sequence[str],
    site: SiteProfile,
    sources: Sources,
    problems: Problems,
) -> Declaration:
    """Read and check a pipeline file. `typed` holds the params that were given with --set."""
    written = read_root(path, problems)
    root = _checked(written, problems)
    given = given_values(read_layers(params_files, keys.PARAMS_FILE, "--params", problems), typed)
    declaration = Declaration(path, root.text("name", Path(path).stem), root.text("description"))
    declaration.params = declare_params(root.section("params"), problems)
    settings: Given = {name: given.pop(name) for name in list(given) if "." in name}
    set_params(declaration.params, given, problems)
    reader = StepReader(site, declaration.params, settings, Library(sources))
    whole = declaration.calls[""] = DeclaredStep("", root.position)
    _Loader(declaration, reader, problems).read(whole, root, written, Entries({}, root.position), [path])
    if declaration.called:
        fit_to_calls(declaration)
    _read_publish(declaration, root.section("publish"), problems)
    names = [*declaration.steps, *filter(None, declaration.calls)]
    for setting, (_, at) in settings.items():
        step = setting.rpartition(".")[0]
        problems.add(f'{setting} is set, but the pipeline has no step "{step}"', at, suggest(step, names))
    labels = [f"label:{label}" for step in declaration.steps.values() for label in step.labels]
    problems.extend(reader.unused_selectors([*names, *labels]))
    for one in declaration.steps.values():
        if one.runner and not isinstance(one.runner, Wrapper):
            from workflow.yaml.loading.wdl_step import problems_of

            problems.extend(found := list(problems_of(one, declaration)))
            one.is_wrong |= any(not problem.warning for problem in found)
    return declaration


def _checked(written: Entries, problems: Problems) -> Entries:
    root = keys.PIPELINE.check(written, "a pipeline", problems)
    assert isinstance(root, Entries)
    return root


def _read_publish(declaration: Declaration, section: Entries, problems: Problems) -> None:
    for typed, node in section.entries.items():
        assert isinstance(node, Scalar)
        found, at = Problems(), section.key_positions[typed]
        path, source = parse_template(Scalar(typed, at), found), parse_template(node, found).sole
        if source and not source.filters and all(term.step for term in source.terms):
            declaration.publish += [] if found.errors else [(path, source)]
        elif not found.errors:
            hint = "write one output, as in `bams/${{ sample }}.bam: ${{ align.bam }}`"
            found.add("only the outputs of steps can be published", node.position, hint)
        problems.extend(found.errors)


class _Loader:
    """Adds the tables and steps of a pipeline file, and of those that it calls, to a declaration."""

    def __init__(self, declaration: Declaration, reader: StepReader, problems: Problems) -> None:
        self._declaration, self._reader, self._problems = declaration, reader, problems
        # The values and bytes in the steps that have been read so far.
        self._values = self._bytes = 0

    def read(
        self, call: DeclaredStep, root: Entries, written: Entries, inherited: Entries, files: list[str]
    ) -> None:
        """Read a file whose params have been set. `written` is its `root` unchecked, and `files` lead to it."""
        declaration, problems = self._declaration, self._problems
        tables, section = root.section("tables"), root.section("steps")
        self._reader.library.wrappers.update(
            {call.name: root.section("wrappers")} if "wrappers" in root.entries else {}
        )
        for typed, at in tables.key_positions.items():
            if typed in tables.entries:
                name = qualified(typed, call.name)
                declaration.tables[name] = read_table(
                    name, at, tables.section(typed), declaration.params, problems
                )
        if not section.entries:
            problems.add(
                "the pipeline has no steps", root.position, "add `steps`; `wf init` writes an example"
            )
        defaults, members = self._defaults(root.section("defaults"), inherited), []
        for typed in section.entries:
            step = DeclaredStep(qualified(typed, call.name), section.key_positions[typed], labels=call.labels)
            if (own := section.section(typed)).scalar("pipeline"):
                self._call(step, own, defaults, files)
            else:
                step = self._reader.read(
                    step, own, written.section("steps").entries[typed], defaults, problems
                )
                declaration.steps[step.name] = step
            if typed in SCOPES:
                problems.add(
                    f'a step cannot be called "{typed}", which placeholders use', step.position, "rename it"
                )
                step.is_wrong = True
            self._measure(step)
            members.append(step)
        for name, node in root.section("outputs").entries.items():
            call.values[name] = tree = tree_of(node, problems)
            if not any(template.placeholders for template in templates_in(tree)):
                problems.add(
                    f'output "{name}" holds no placeholder', node.position, "write, say, ${{ trim.fq }}"
                )
        for step in members:
            self._read_when(step)

    def _defaults(self, own: Entries, inherited: Entries) -> Entries:
        for action in ACTIONS:
            if own.entries.pop(action, None):
                self._problems.add(
                    f"`{action}` cannot be a default", own.key_positions[action], "move it to a step"
                )
        merged = overlay(inherited, own)
        others = {key: node for key, node in merged.entries.items() if key not in keys.SOFTWARE}
        return replace(merged, entries=others | chosen_software([inherited, own]))

    def _call(self, call: DeclaredStep, own: Entries, defaults: Entries, files: list[str]) -> None:
        declaration, problems = self._declaration, self._problems
        for key in (key for key in own.entries if key not in _CALL_KEYS):
            hint = (
                "pass files and values alike under `with`"
                if key == "in"
                else f"set it in a profile, under `{call.name}`"
            )
            hint = hint if key == "in" or key in _INHERITED else "remove it"
            problems.add(f"a step that calls a pipeline has no `{key}`", own.key_positions[key], hint)
        call.keys = merged = defaults.overridden_by(own)
        call.each, call.after = (
            names_in(merged, "each", problems, PRIVATE),
            names_in(merged, "after", problems, "."),
        )
        call.labels = [*call.labels, *(label.text for label in merged.scalars("labels"))]
        call.skips_failures, call.description = (
            merged.text("on_failure") == "skip",
            merged.text("description"),
        )
        declaration.calls[call.name], settings = call, self._reader.take_settings(call.name)
        named = own.scalars("pipeline")[0]
        path = os.path.normpath(
            self._reader.library.sources.locate(named.text, named.position, "pipeline.yaml")
            or self._reader.library.path_of(named)
        )
        if is_wdl(path):
            raise user_error(
                "a step cannot call a WDL workflow",
                named.position,
                "`use` its tasks, or run it with `wf run`",
            )
        if len(declaration.calls) > limits.CALLS + 1 or len(files) > limits.NESTING:
            limit = f"{limits.CALLS:,} calls, {limits.NESTING} deep"
            raise user_error(
                f"the pipeline is over the limit of {limit}", named.position, "let `each` repeat a call"
            )
        found, written = Problems(), None
        with found.collecting():
            if os.path.realpath(path) in map(os.path.realpath, files):
                raise user_error(
                    f"these pipelines call each other: {' → '.join([*files, path])}", named.position
                )
            if not os.path.isfile(path):
                hint = "a path is relative to the file that it is written in, and takes no placeholder"
                raise user_error(f"there is no pipeline {path}", named.position, hint)
            written = read_root(path, found, replace(named.position, call=call.name, caller=named.position))
        problems.extend(found.errors)
        declaration.called.append(path)
        if not written:
            call.is_wrong, call.doubtful = True, frozenset(["out"])
            return
        root = _checked(written, problems)
        params = declare_params(root.section("params"), problems)
        pass_arguments(declaration, call.name, params, own.section("with"), settings, problems)
        declaration.params.update(params)
        inherited = replace(
            defaults, entries={key: one for key, one in defaults.entries.items() if key in _INHERITED}
        )
        self.read(call, root, written, inherited, [*files, path])

    def _read_when(self, step: DeclaredStep) -> None:
        found = Problems()
        if when := step.keys.scalar("when"):
            with found.collecting():
                step.when, step.gates = parse_when(when, self._declaration.params, self._type_of)
        step.is_wrong |= bool(found.errors)
        self._problems.extend(found.errors)

    def _type_of(self, term: Term) -> str | None:
        """Return the type of a step's or a call's output: "" for a file, and None if there is no such output."""
        declaration = self._declaration
        origin = declaration.followed(term)
        if (step := declaration.steps.get(origin.scope)) and origin.name in step.outputs:
            return step.outputs[origin.name].type
        if declaration.borrowed(term) is None:
            return None
        param = declaration.params.get(origin.name) if origin.scope == "params" else None
        return param.type if param else "list" if isinstance(declaration.borrowed(origin), list) else "text"

    def _measure(self, step: DeclaredStep) -> None:
        for template in step.templates():
            self._values += max(1, len(template.placeholders))
            self._bytes += len(template.source)
        if self._values > limits.YAML_NODES or self._bytes > limits.YAML_EXPANDED_BYTES:
            limit = f"{limits.YAML_NODES:,} values or {limits.YAML_EXPANDED_BYTES >> 20} MiB"
            message = f"with `use` and `defaults` put in, the steps expand to more than the limit of {limit}"
            raise user_error(message, step.position, "let one step with `each` stand for many")
