"""A pipeline that has been loaded and checked."""

import contextlib
import os
from collections.abc import Iterable, Mapping

from msgspec.structs import replace

from workflow.model.errors import Problem, Problems
from workflow.model.targets import Targets
from workflow.state.status import Invocation
from workflow.yaml.loading.pipeline import load_declaration
from workflow.yaml.loading.profile import read_site
from workflow.yaml.tasks.checks import check_surroundings
from workflow.yaml.tasks.plan import Plan


class Pipeline:
    """Made by `workflow.load`. Only `name`, `steps` and `warnings` are public."""

    def __init__(
        self,
        path: str,
        params: Mapping[str, str],
        params_file: str | None,
        profile: str | None,
        scheduler: str | None,
    ) -> None:
        problems = Problems()
        self.site = read_site(profile, scheduler, problems)
        with problems.collecting():
            self._declaration = load_declaration(path, params, params_file, self.site, problems)
            self._unused: Plan | None = Plan(self._declaration, problems)
            if problems.errors:
                problems.extend(check_surroundings(self._unused, Targets(()), self.site, None))
        problems.raise_errors()
        self.name: str = self._declaration.name
        self.steps: tuple[str, ...] = tuple(self._declaration.steps)
        self.warnings: list[Problem] = problems.warnings
        self._invocation = Invocation(path, os.getcwd(), dict(params), params_file, profile, scheduler)

    def as_now(self) -> "Pipeline":
        """The same pipeline, from its files as they are now."""
        typed = self._invocation
        file, params_file, profile = (
            path if not path or typed.folder == os.getcwd() else os.path.join(typed.folder, path)
            for path in (typed.pipeline, typed.params_file, typed.profile)
        )
        with contextlib.chdir(typed.folder) if typed.folder != os.getcwd() else contextlib.nullcontext():
            return Pipeline(file or "", typed.params, params_file, profile, typed.scheduler)

    def fresh_plan(self) -> Plan:
        plan, self._unused = self._unused, None
        if not plan:
            problems = Problems()
            plan = Plan(self._declaration, problems)
            problems.raise_errors()
        return plan

    def checked_plan(
        self,
        targets: Targets,
        forced: Iterable[str] = (),
        cpus: int | None = None,
        results: str | None = None,
    ) -> Plan:
        plan, problems = self.fresh_plan(), Problems()
        problems.extend([*targets.unknown(plan), *Targets(forced).unknown(plan)])
        problems.extend(check_surroundings(plan, targets, self.site, cpus, results))
        problems.raise_errors()
        return plan

    def invocation(self, results: str) -> Invocation:
        return replace(self._invocation, folder=os.path.relpath(self._invocation.folder, results))

    def options_left_out(self, earlier: Invocation) -> list[str]:
        """Those that set params for an earlier run, and that this pipeline was not given."""
        if self._invocation.params_file:
            return []
        names = self._declaration.params.keys() - self._invocation.params.keys()
        settings = [f"--set {name}={value}" for name, value in earlier.params.items() if name in names]
        return settings + ([f"--params {earlier.params_file}"] if earlier.params_file and names else [])
