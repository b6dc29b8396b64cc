"""Merging a step's keys with its `use`, the defaults, the profile and `--set`, and reading the outcome."""

import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from difflib import get_close_matches

from msgspec import Struct
from msgspec.structs import replace

from workflow.model.errors import Position, Problem, Problems, suggest, user_error
from workflow.yaml.loading.library import ACTIONS, Foreign, Library, expand_use, overlay
from workflow.yaml.loading.profile import SiteProfile
from workflow.yaml.loading.step import read_step
from workflow.yaml.loading.wrapper import Wrapper
from workflow.yaml.syntax import keys
from workflow.yaml.syntax.declaration import DeclaredStep
from workflow.yaml.syntax.document import Entries, Items, Node, Scalar
from workflow.yaml.syntax.params import Given, Param
from workflow.yaml.syntax.placeholders import parse_template


class StepReader(Struct):
    """Reads the steps of a pipeline and its sub-pipelines."""

    site: SiteProfile
    params: Mapping[str, Param]
    # What was set as STEP.NAME, and has yet to find its step.
    settings: Given
    library: Library
    # The keys of the profile's `steps` that have picked a step.
    selectors: set[str] = set()
    # What commands printed when asked about software, shared so that the steps ask only once.
    _answers: dict[str, list[str]] = {}

    def read(
        self, step: DeclaredStep, own: Entries, written: Node, defaults: Entries, problems: Problems
    ) -> DeclaredStep:
        """Return a whole step, given one with only its name, its place and its callers' labels. `written` is unchecked."""
        found = Problems()
        # Checked again, only to learn whether the errors already found include any of this step's.
        keys.STEP.check(written, step.name.rpartition(".")[2], found)
        settings = self.take_settings(step.name)
        with found.collecting():
            step = self._merged(step, own, written, defaults, settings, found)
        if found.errors:
            step.is_wrong, step.doubtful = True, _doubtful(step, written, found)
        problems.extend(found.errors + found.warnings)
        return step

    def unused_selectors(self, names: Sequence[str]) -> Iterator[Problem]:
        """Yield a warning for each key of the profile's `steps` that has picked no step. It may mean one of `names`."""
        for name, position in self.site.steps.key_positions.items():
            if name not in self.selectors:
                what = "that matches " if name.startswith("label:") or {*name} & {*"*?["} else ""
                yield Problem(
                    f'the pipeline has no step {what}"{name}"', position, suggest(name, names), warning=True
                )

    def take_settings(self, step: str) -> Given:
        return {
            name: self.settings.pop(name) for name in list(self.settings) if name.rpartition(".")[0] == step
        }

    def _merged(
        self,
        bare: DeclaredStep,
        own: Entries,
        written: Node,
        defaults: Entries,
        settings: Given,
        problems: Problems,
    ) -> DeclaredStep:
        expanded = expand_use(own, self.library, problems)
        merged = overlay(defaults, expanded)
        labels = list(dict.fromkeys([*bare.labels, *(label.text for label in merged.scalars("labels"))]))
        self.selectors.update(picked := self.site.selectors_of(bare.name, labels))
        layers = [self.site.steps.section(selector) for selector in picked]
        final = merged.overridden_by(self.site.every_step)
        for layer in layers:
            final = overlay(final, layer)
        for name, given in settings.items():
            with problems.collecting():
                self._set(final.section("with").entries, name, *given, bare.position)
        if isinstance(used := final.scalar("use"), Foreign) and isinstance(used.runner, Wrapper):
            used.runner.fit(final, self.params)
        step = read_step(bare.name, bare.position, final, problems)
        if not any(map(expanded.scalar, ACTIONS)) and not _may_hide_action(written, step.position, problems):
            hint = "give it `run`, `python`, `iterate`, `use` or `pipeline`"
            problems.add(f'step "{step.name}" does nothing', step.position, hint)
        step.is_generator, step.labels = merged.text("kind") == "generator", labels
        with problems.collecting():
            software = _software_keys(step, defaults, expanded, [own, *layers])
            final.entries = {key: node for key, node in final.entries.items() if key not in keys.SOFTWARE}
            final.entries |= software.entries
            if self.site.uses_host_software and (software.scalars("conda") or software.scalars("container")):
                step.recipe["software"] = "the host's"
                software = replace(
                    software,
                    entries={key: node for key, node in software.entries.items() if key == "modules"},
                )
            if software.entries:
                from workflow.yaml.loading.software import read_software

                step.software = read_software(step, software, self.site, self.params, self._answers, problems)
        return step

    def _set(
        self, values: dict[str, Node], setting: str, node: Node, at: Position | None, step: Position
    ) -> None:
        """Replace one of a step's `with` values with what a user gave, which is never a placeholder."""
        name, origin = setting.rpartition(".")[2], f"{at.file}:{at.line}" if at else "--set"
        if name not in values:
            hint = suggest(name, values) or "only a value under a step's `with` can be set"
            raise user_error(f'{setting} is set, but that step has no "{name}" under `with`', at, hint)
        if isinstance(node, Scalar) and node.is_empty:
            return
        given = [node] if isinstance(node, Scalar) else Entries({name: node}, step).scalars(name)
        texts = [one.text for one in given]
        if at and any("${{" in text for text in texts):
            raise user_error(f"{setting} cannot hold a placeholder", at)
        is_list = isinstance(node, Items) or self._is_list(values[name])
        try:
            "".join(texts).encode()
            texts = shlex.split(texts[0]) if is_list and isinstance(node, Scalar) else texts
        except ValueError as error:
            raise user_error(f'{setting} cannot be "{texts[0]}"', at, str(error)) from None
        items: list[Node] = [Scalar(text, step, set_by=origin) for text in texts]
        values[name] = Items(items, replace(step, file=origin, line=0)) if is_list else items[0]

    def _is_list(self, node: Node) -> bool:
        if not isinstance(node, Scalar):
            return isinstance(node, Items)
        sole = parse_template(node, Problems()).sole
        term = sole.terms[0] if sole and not sole.filters else None
        param = self.params.get(term.name) if term and term.scope == "params" else None
        return bool(term and (term.many or (param and param.type == "list")))


def _software_keys(step: DeclaredStep, defaults: Entries, expanded: Entries, above: list[Entries]) -> Entries:
    """Merge the software keys. `conda` and `container` are one choice, made by the last layer that has either."""
    if step.function and step.function.is_built_in:
        if named := [scalar for key in keys.SOFTWARE for scalar in expanded.scalars(key)]:
            raise user_error("a built-in step runs in wf's own Python", named[0].position, "remove this")
        return Entries({}, step.position)
    return Entries(chosen_software([defaults, expanded, *above]), step.position)


def chosen_software(layers: Sequence[Entries]) -> dict[str, Node]:
    chosen: dict[str, Node] = {}
    for layer in layers:
        if layer.scalars("conda") or layer.scalars("container"):
            chosen = {key: node for key, node in chosen.items() if key == "modules"}
        chosen |= {key: node for key, node in layer.entries.items() if key in keys.SOFTWARE}
    return chosen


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
