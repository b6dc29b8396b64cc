"""A pipeline file that has been loaded and checked, and the front end through which the engine runs it."""

import contextlib
import os
import shlex
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from steps.attempt import Resources
from workflow.model.errors import PipelineError, Problem, Problems, TaskProblems
from workflow.model.frontend import ConflictError, Frontend, ParamValue, Setting
from workflow.model.names import PRIVATE
from workflow.model.records import Invocation, Result
from workflow.model.render import Rendering
from workflow.model.targets import Targets
from workflow.model.task import File, Later, Node, Pending, State, Step, Task, Value
from workflow.software.sources import Sources
from workflow.yaml.loading.pipeline import load_declaration
from workflow.yaml.loading.profile import SiteProfile
from workflow.yaml.syntax.params import Param
from workflow.yaml.tables.query import Query
from workflow.yaml.tasks.checks import check_surroundings, files_named_by
from workflow.yaml.tasks.plan import Plan
from workflow.yaml.tasks.settings import fixed_request, settings_of

# Stands in a key for a cell that a task has yet to write. No table has it.
_UNWRITTEN = "\0"


class YamlPipeline:
    """A pipeline file that has been loaded and checked. `params` are the names that --set may give."""

    def __init__(
        self,
        path: str,
        typed: Invocation,
        site: SiteProfile,
        sources: Sources,
        archived: Collection[str],
        problems: Problems,
    ) -> None:
        self.site, self._archived = site, archived
        self._declaration = declaration = load_declaration(
            path, typed.params, typed.params_files, site, sources, problems
        )
        self._unused: Plan | None = Plan(declaration, problems, archived)
        if problems.errors and (
            absent := [
                path
                for path in self._unused.catalog.searches.found
                if path in archived and not os.path.exists(path)
            ]
        ):
            message = f"patterns still match the archived inputs of frozen results, such as {absent[0]}"
            problems.warn(
                message, hint="keep their samples in the sheets, or type `wf unfreeze TARGET --allow-missing`"
            )
        if problems.errors:
            problems.extend(check_surroundings(self._unused, Targets(()), site, None))
        self.name, self.steps = declaration.name, tuple(declaration.steps)
        values = (f"{step.name}.{name}" for step in declaration.steps.values() for name in step.values)
        self.params = {*declaration.params, *values}

    def frontend(self, typed: Invocation) -> "YamlFrontend":
        """Return the pipeline for one pass of the engine. The sheets are read again for each but the first."""
        plan, self._unused = self._unused, None
        if not plan:
            problems = Problems()
            plan = Plan(self._declaration, problems, self._archived)
            problems.raise_errors()
        return YamlFrontend(self, plan, typed)


class YamlFrontend(Frontend):
    """The `Frontend` for a pipeline that is written in YAML."""

    def __init__(self, pipeline: YamlPipeline, plan: Plan, invocation: Invocation) -> None:
        self._pipeline, self._plan, self._invocation = pipeline, plan, invocation
        self._still_true: dict[tuple[str, str, str], bool] = {}
        declaration = plan.declaration
        self.name, self.description, self.site = declaration.name, declaration.description, pipeline.site
        self.folder, self.steps = plan.folder, plan.specs
        self.params = [
            self._param_value(param) for param in declaration.params.values() if not param.position.call
        ]
        self.publishes, self.found = bool(declaration.publish), plan.catalog.searches.found
        self._queries: dict[tuple[Step, str], Query] = {}
        files = [declaration.file, *declaration.called]
        for step in declaration.steps.values():
            files += step.function.sources if step.function else ()
            files += step.runner.files if step.runner else ()
            templates = (step.script, *(output.paths[0] for output in step.outputs.values()))
            files += [template.position.file for template in templates if template]
        self.files = list(dict.fromkeys(map(os.path.abspath, dict.fromkeys(files))))

    def _param_value(self, param: Param) -> ParamValue:
        words = [word.removeprefix(f"{self.folder}/") for word in param.words]
        value = shlex.join(words) if param.type == "list" else "".join(words)
        return ParamValue(param.name, value, param.type, param.help)

    def expand(self, later: Later) -> Sequence[Task | Later]:
        return self._plan.steps[later.step.name].expand(later)

    def bind(self, task: Task) -> None:
        self._plan.binders[task.step.name].bind(task)

    def likely_needs(self, node: Task | Later) -> Iterable[Node]:
        if isinstance(node, Later):
            node = Task(
                node.step, tuple(node.cells.get(column) or _UNWRITTEN for column in node.step.each), ()
            )
        return node.needs or self._plan.binders[node.step.name].known_needs(node)

    def script(self, task: Task, rendering: Rendering) -> str:
        return self._plan.binders[task.step.name].script(task, rendering)

    def selector(self, where: str) -> Callable[[Task | Later], bool]:
        from workflow.yaml.tasks.selection import Selector

        return Selector(where, self._plan)

    def published(self) -> Iterable[tuple[str, Value]]:
        errors = TaskProblems()
        places = [(path, value) for path, value, _ in self._plan.publication.places(errors)]
        if problems := list(errors.grouped()):
            raise PipelineError(*problems)
        return places

    def settings(self, step: Step) -> Mapping[str, Setting]:
        declaration = self._plan.declaration
        return settings_of(declaration.steps[step.name], declaration, self._pipeline.site.caps)

    def vanished(self, earlier: Iterable[str]) -> list[str]:
        return self._plan.catalog.searches.vanished(earlier)

    def columns(self) -> Collection[str]:
        return self._plan.catalog.columns_of("")

    def cell(self, step: Step, key: Mapping[str, str], column: str) -> str:
        tasks = self._plan.steps[step.name]
        with contextlib.suppress(Pending, PipelineError, KeyError):
            if (step, column) not in self._queries:
                self._queries[step, column] = Query(
                    tasks.catalog, [column], tasks.each, tasks.declared.when, False
                )
            cells = self._queries[step, column].ranked(
                tuple(key[one.rpartition(PRIVATE)[2]] for one in tasks.each)
            )
            return next(iter(cells))[0] or "" if len(cells) == 1 else ""
        return ""

    def requests(self, step: Step) -> Iterable[Resources]:
        if self._plan.binders[step.name].has_varying_resources:
            return super().requests(step)
        return (
            [fixed_request(self._plan.declaration.steps[step.name], step)]
            if step.tasks or step.awaits
            else []
        )

    def again(self) -> Frontend:
        return self._pipeline.frontend(self._invocation)

    def accept(self, task: Task, result: Result, folder: str, found_in: str, problems: Problems) -> None:
        """Give the tables that the task writes their rows: all of them or, with an error, none."""
        parts = {}
        for table in self._plan.steps[task.step.name].writes:
            parts[table] = table.read(task, result, folder, found_in, problems)
            parts[table] = self._plan.catalog.without_dropped(table, parts[table])
            if unmatched := list(self._plan.catalog.check_part(table, task.key, parts[table])):
                raise ConflictError(*unmatched)
        for table, part in parts.items():
            table.parts[task.key] = part

    def is_still_true(self, step: Step, label: str, text: str) -> bool:
        if not (step.function and label.startswith("code ")):
            return False
        if (key := (step.name, label, text)) not in self._still_true:
            from workflow.yaml.python.fingerprint import has_digest

            self._still_true[key] = has_digest(step.function, label.removeprefix("code "), text.lstrip("#"))
        return self._still_true[key]

    def check(self, targets: Targets, cpus: int | None, results: str | None) -> Iterable[Problem]:
        return check_surroundings(self._plan, targets, self.site, cpus, results)

    def inputs(self) -> Iterable[File]:
        yield from super().inputs()
        for step in self._plan.steps.values():
            yield from files_named_by(step, self._plan, whole_columns=True)

    def final_problems(self) -> Iterable[Problem]:
        def is_complete(writer: str) -> bool:
            return all(task.state is State.DONE for task in self.steps[writer].tasks.values())

        catalog = self._plan.catalog
        return catalog.check_whole([table for table in catalog.written if is_complete(table.step.name)])

    def notes(self) -> Iterable[str]:
        return self._plan.catalog.describe_joins()

    def invocation(self, results: str) -> Invocation:
        return self._invocation.for_results(results)
