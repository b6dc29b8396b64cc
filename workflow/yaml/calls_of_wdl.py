"""A profile's settings for the calls of a WDL workflow."""

from collections.abc import Iterable, Mapping, Sequence

from workflow.model.errors import Position, Problem, Problems
from workflow.model.settings import StepSettings
from workflow.model.task import Value, ValueList
from workflow.software.sources import Sources
from workflow.yaml.loading.library import Library
from workflow.yaml.loading.merging import StepReader
from workflow.yaml.loading.profile import SiteProfile
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep, Tree, templates_in
from workflow.yaml.syntax.document import Entries, Node, Scalar
from workflow.yaml.tasks.settings import settings_of


class CallSettings:
    """The `Configure` for a profile."""

    def __init__(self, site: SiteProfile, sources: Sources) -> None:
        self._site, self._reader = site, StepReader(site, {}, {}, Library(sources))

    def __call__(self, step: str, at: Position, keys: Mapping[str, str], problems: Problems) -> StepSettings:
        entries: dict[str, Node] = {
            key: Scalar(text, at, set_by=f"{at.file}:{at.line}") for key, text in {"run": ":", **keys}.items()
        }
        own = Entries(entries, at, dict.fromkeys(entries, at))
        read = self._reader.read(DeclaredStep(step, at), own, own, Entries({}, at), problems)
        for placeholder in read.placeholders():
            problems.add(f"{step} is a WDL call, whose settings take no placeholder", placeholder.position)
        calls = dict.fromkeys((step.rsplit(".", cut)[0] for cut in range(1, step.count(".") + 1)), read)
        return StepSettings(
            {key: _literal(tree) for key, tree in read.resources.items()},
            {name: template.source for name, template in read.env.items()},
            read.kind,
            read.retries,
            read.pack,
            read.software,
            {label: text for label, text in read.recipe.items() if label != "script"},
            settings_of(read, Declaration("", "", "", calls=calls), self._site.caps),
        )

    def chooses_software(self, step: str) -> bool:
        layers = map(self._site.steps.section, self._site.selectors_of(step, ()))
        return self._site.uses_host_software or any(
            layer.entries.keys() & {"conda", "container"} for layer in layers
        )

    def unused(self, steps: Sequence[str]) -> Iterable[Problem]:
        return self._reader.unused_selectors(steps)


def _literal(tree: Tree) -> Value:
    if isinstance(tree, dict):
        return {part: _literal(one) for part, one in tree.items()}
    return ValueList([one.source for one in templates_in(tree)])
