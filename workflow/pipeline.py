"""Loading a pipeline with its profile, from a file or from git, in YAML or in WDL."""

import contextlib
import os
from collections.abc import Callable, Collection
from typing import Protocol

from msgspec.structs import replace

from workflow.model.errors import Problem, Problems
from workflow.model.frontend import Frontend
from workflow.model.names import is_wdl
from workflow.model.records import Invocation
from workflow.software.sources import Sources
from workflow.yaml.loading.profile import or_default, read_site

# Given the project's folder, returns the inputs that count as being there though they may have left the disk.
Archived = Callable[[str], Collection[str]]


class _Loaded(Protocol):
    name: str
    steps: tuple[str, ...]
    params: set[str]

    def frontend(self, typed: Invocation) -> Frontend: ...


class Pipeline:
    """A loaded and checked pipeline, as `workflow.load` returns it. Only `name`, `steps` and `warnings` are public."""

    def __init__(self, typed: Invocation, archived: Archived = lambda _: (), updates: bool = False) -> None:
        """Load it. The current folder must be the one in which it was `typed`. With `updates`, code is fetched again."""
        problems = Problems()
        self.site = site = read_site(typed.profiles, typed.scheduler, problems, typed.software)
        sources = Sources(site.store, typed.commits, updates)
        self._loaded: _Loaded
        with problems.collecting():
            path = sources.locate(typed.pipeline, None, "pipeline.yaml") or typed.pipeline
            if is_wdl(path):
                from workflow.yaml.calls_of_wdl import CallSettings
                from workflow.yaml.loading.library import require_wdl

                require_wdl(None)
                from workflow.wdl.frontend import WdlPipeline

                self._loaded = WdlPipeline(path, typed, site, sources, CallSettings(site, sources), problems)
            else:
                from workflow.yaml.pipeline import YamlPipeline

                inputs = archived(os.path.dirname(os.path.abspath(path)))
                self._loaded = YamlPipeline(path, typed, site, sources, inputs, problems)
        problems.raise_errors()
        self._invocation = replace(typed, commits=sources.commits)
        self.name: str = self._loaded.name
        self.steps: tuple[str, ...] = self._loaded.steps
        self.warnings: list[Problem] = problems.warnings

    def as_now(self, archived: Archived) -> "Pipeline":
        """Return the same pipeline, loaded again from its files as they are now."""
        typed = self._invocation
        if typed.folder == os.getcwd():
            return Pipeline(typed, archived)
        with contextlib.chdir(typed.folder):
            return Pipeline(typed.from_anywhere(typed.folder), archived)

    def frontend(self) -> Frontend:
        """Return the pipeline for one pass of the engine."""
        return self._loaded.frontend(self._invocation)

    def options_left_out(self, earlier: Invocation) -> list[str]:
        """Return the --set, --params and --software options that an earlier run had and this pipeline was not given."""
        software = (
            [f"--software {earlier.software}"] if earlier.software and not self._invocation.software else []
        )
        if self._invocation.params_files:
            return software
        names = self._loaded.params - self._invocation.params.keys()
        settings = [f"--set {name}={value}" for name, value in earlier.params.items() if name in names]
        return software + settings + [f"--params {path}" for path in earlier.params_files if names]


def describe_params(named: str) -> str:
    """Return the help for a pipeline's params, or a WDL workflow's inputs."""
    from workflow.yaml import help as yaml_help
    from workflow.yaml.loading.library import require_wdl

    sources = Sources(read_site(or_default(()), None, Problems()).store)
    if not is_wdl(path := sources.locate(named, None, "pipeline.yaml") or named):
        return yaml_help.describe_params(path)
    require_wdl(None)
    from workflow.wdl.inputs import describe_inputs

    return describe_inputs(path, sources)


def load_again(last: Invocation, results: str, archived: Archived) -> Pipeline:
    """Load the pipeline of the last run into `results` as that run did, wherever the current folder is."""
    typed = last.from_anywhere(last.typed_in(results))
    with contextlib.chdir(typed.folder):
        # A site's profile may not have come along with a copy of the project.
        return Pipeline(
            replace(typed, profile=list(filter(os.path.exists, typed.profiles)), scheduler=None), archived
        )
