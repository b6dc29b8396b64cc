"""A WDL workflow as steps and tasks. Each call of a task is a step, whose keys are the indexes of the scatters around it."""

import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial

from WDL import Error, Tree, Value

from steps.wdl.library import Files
from workflow.model import task as model
from workflow.model.errors import (
    PipelineError,
    Position,
    Problem,
    Problems,
    TaskProblems,
    suggest,
    user_error,
)
from workflow.model.frontend import Frontend, ParamValue, Setting
from workflow.model.graph import in_order
from workflow.model.names import is_watched
from workflow.model.records import Invocation, Result
from workflow.model.render import Rendering
from workflow.model.settings import Configure, StepSettings
from workflow.model.site import Site
from workflow.model.targets import Targets
from workflow.model.task import AfterRef, Field, File, Later, Pending, Step, Task, ValueList
from workflow.software.inputs import input_problems
from workflow.software.sources import Sources
from workflow.state.storage import at_hand
from workflow.wdl import document
from workflow.wdl.calls import CallOfTask, Place, exports
from workflow.wdl.document import explained, position_of
from workflow.wdl.files import WRITTEN_IN, WorkflowFiles
from workflow.wdl.inputs import Inputs
from workflow.wdl.scopes import Known, Scope, Varies, all_of, sources_of
from workflow.wdl.task import WdlTask
from workflow.wdl.values import NULL, Translator

_RESOURCES = ("cpus", "memory", "time", "gpus")
_ONE_TASK = "wf_runs_one_task"


class WdlPipeline:
    """A WDL file that has been loaded and checked, with its inputs. A file with no workflow runs one task."""

    def __init__(
        self,
        path: str,
        typed: Invocation,
        site: Site,
        sources: Sources,
        configure: Configure,
        problems: Problems,
    ) -> None:
        file, name = document.split_task(path)
        self.document = loaded = document.load(file, sources)
        self.namespace = self.name = loaded.workflow.name if loaded.workflow else ""
        if name or not loaded.workflow:
            self.namespace, self.name = "", document.task_named(loaded, name, Position(file)).name
            if loaded.workflow:
                raise user_error(
                    f"{file} has a workflow, so wf runs that",
                    hint=f"leave #{name} out, or `use` the task in a YAML step",
                )
            self.document = loaded = document.load(
                file, sources, added=f"\nworkflow {_ONE_TASK} {{ call {self.name} }}"
            )
        assert loaded.workflow
        self.site, self.configure, self.place = site, configure, Place(loaded.workflow)
        self.calls = {call.name: call for call in self.place.calls(loaded.workflow.body)}
        self.inputs, self.task_for = (
            Inputs(loaded.workflow, self.namespace, self.name, typed, problems),
            cache(WdlTask),
        )
        self.steps, self.params = tuple(self.calls), set(self.inputs.available)
        for call in self.inputs.overrides.keys() - self.calls.keys():
            problems.add(
                f'the inputs set the runtime of "{call}", which is no call of a task',
                hint=suggest(call, self.calls),
            )
        problems.raise_errors()
        self._unused: WdlFrontend | None = WdlFrontend(self, typed, problems)
        problems.extend(configure.unused(self.steps))

    def frontend(self, typed: Invocation) -> "WdlFrontend":
        """Return the workflow for one pass of the engine."""
        found, self._unused = self._unused, None
        if not found:
            found = WdlFrontend(self, typed, problems := Problems())
            problems.raise_errors()
        found.typed = typed
        return found


@dataclass
class _Call:
    """A step, with all that is needed to give its tasks their values."""

    where: CallOfTask
    task: WdlTask
    settings: StepSettings
    overrides: Mapping[str, Value.Base]
    # The resources that `runtime` works out for each task.
    requests: list[str]
    # Why its image could not be worked out, which is an error only if it has a task.
    fault: PipelineError | None


class WdlFrontend(Frontend):
    """The `Frontend` for a WDL workflow, and the `World` of its scopes."""

    summary_file = "outputs.json"

    def __init__(self, pipeline: WdlPipeline, typed: Invocation, problems: Problems) -> None:
        self._pipeline, self.typed, workflow = pipeline, typed, pipeline.place.workflow
        self.name, self.site, self.folder = (
            pipeline.name,
            pipeline.site,
            os.path.dirname(workflow.pos.abspath),
        )
        self.description = str(workflow.meta.get("description", ""))
        self.files = list(dict.fromkeys(_files_of(pipeline.document)))
        self.given, self.paths = pipeline.inputs.values, WorkflowFiles(pipeline.inputs.files)
        self.params = [_as_param(name, value, self.folder) for name, value in self.given.items()]
        self._translator = Translator(self.paths, self.paths.leaf_of, self.paths.known)
        self._root = Scope(self, pipeline.place, workflow)
        self._scopes: dict[Task, Scope] = {}
        self._laters: dict[tuple[Step, tuple[str, ...]], Later] = {}
        self._calls: dict[str, _Call] = {}
        self.steps: dict[str, Step] = {name: Step(name, {}) for name in pipeline.calls}
        for name, where in pipeline.calls.items():
            with problems.collecting():
                self._calls[name] = self._configured(where, problems)
        problems.raise_errors()
        followed = {name for where in pipeline.calls.values() for name in where.followed()}
        self._root = Scope(self, pipeline.place, workflow)
        self.steps = {name: self._step(call, name in followed) for name, call in self._calls.items()}
        self.steps = {step.name: step for step in in_order(self.steps)}
        self._find_known_tasks(problems)

    def _configured(self, where: CallOfTask, problems: Problems) -> _Call:
        """Work out what must be the same for all of a call's tasks, and lay the profile over it."""
        assert isinstance(where.call.callee, Tree.Task)
        task, overrides, scope = (
            self._pipeline.task_for(where.call.callee),
            self._pipeline.inputs.overrides.get(where.name, {}),
            self._root,
        )
        for _, node in where.way:
            scope = scope.any_below(node)

        def given(name: str) -> Value.Base | None:
            try:
                known = scope.given(where.call, task.inputs[name]) if name in task.inputs else None
            except (Pending, Varies):
                raise _Differs from None
            return known.value if known else None

        keys: dict[str, str] = {}
        fault = None
        at = position_of(task.tree.runtime.get("container") or task.tree.runtime.get("docker") or where.call)
        assert at
        for key in ("retries", "container"):
            try:
                with explained(f"{where.name}: ", where.call):
                    try:
                        keys |= task.requests([key], given, self.paths, overrides)
                    except Error.EvalError as error:
                        raise (
                            error.__cause__
                            if isinstance(error.__cause__, _Differs | PipelineError)
                            else error
                        ) from None
            except PipelineError as error:
                fault = error
            except _Differs:
                if not (key == "container" and self._pipeline.configure.chooses_software(where.name)):
                    hint = f"work it out from the workflow's inputs alone, or set `{key}` for {where.name} in a profile"
                    if key == "container":
                        problems.add(
                            f"the image of {where.name} depends on a scatter's item or on a call's output",
                            at,
                            hint,
                        )
        settings = self._pipeline.configure(where.name, at, keys, problems)
        requests = [
            key for key in _RESOURCES if key not in settings.resources and task.asks_for(key, overrides)
        ]
        return _Call(where, task, settings, overrides, requests, fault)

    def _step(self, call: _Call, is_followed: bool) -> Step:
        where, task, settings, at = call.where, call.task, call.settings, position_of(call.where.call)
        assert at
        resources = [*call.requests, *settings.resources]
        return Step(
            where.name,
            task.recipe | settings.recipe,
            [
                *(Field(f"in.{name}", name in task.working) for name in task.inputs),
                *(Field(f"env.{name}") for name in settings.env),
                *(Field(key, is_fingerprinted=False) for key in resources),
                *([Field("after calls")] if where.followed() else []),
            ],
            each=where.each(),
            is_positional=True,
            needs=dict.fromkeys(sorted(where.needs()), at),
            awaits={f"the outputs of {name}": name for name in sorted(where.awaited())},
            takes_values_from=frozenset(where.needs()),
            gives_tasks=True,
            acts_elsewhere=is_followed,
            code=task.code,
            resources=dict.fromkeys(resources, at),
            env=tuple(settings.env),
            own_path=settings.env.get("PATH"),
            kind=settings.kind,
            always=str(task.tree.meta.get("volatile")).lower() == "true",
            retries=settings.retries,
            pack=settings.pack,
            software=settings.software,
            description=str(task.tree.meta.get("description", "")),
            position=at,
        )

    def _find_known_tasks(self, problems: Problems) -> None:
        """Make the tasks that no call's outputs are needed for, and report what is wrong with them before anything runs."""
        found = TaskProblems()
        for step in self.steps.values():
            nodes: list[Task | Later] = [step.root]
            for node in nodes:
                try:
                    if isinstance(node, Later):
                        nodes += self.expand(node)
                    elif not step.takes_values_from:
                        self.bind(node)
                except Pending:
                    pass
                except PipelineError as error:
                    found.add(node, error)
        problems.extend(found.grouped())

    def task_of(self, scope: Scope, call: Tree.Call) -> Task:
        assert scope.key is not None
        task = self.steps[f"{scope.place.prefix}{call.name}"].task(scope.key, tuple(map(int, scope.key)))
        self._scopes[task] = scope
        return task

    def output(self, task: Task, name: str) -> Value.Base:
        return self.paths.output(
            task, next(decl for decl in self._calls[task.step.name].task.tree.outputs if decl.name == name)
        )

    def expand(self, later: Later) -> Sequence[Task | Later]:
        where, start = self._calls[later.step.name].where, tuple(map(str, later.cells.values()))

        def below(scope: Scope, depth: int) -> Iterator[Task | Later]:
            assert scope.key is not None
            if depth == len(where.way):
                yield self.task_of(scope, where.call)
                return
            try:
                passes = scope.below(node := where.way[depth][1])
            except (Pending, PipelineError):
                if len(scope.key) <= len(start):
                    raise
                cells: dict[str, str | None] = dict(zip(later.step.each, scope.key, strict=False))
                yield self._laters.setdefault((later.step, scope.key), Later(later.step, cells))
                return
            is_chosen = isinstance(node, Tree.Scatter) and len(scope.key) < len(start)
            for inner in [passes[int(start[len(scope.key)])]] if is_chosen else passes:
                yield from below(inner, depth + 1)

        return list(below(self._root, 0))

    def bind(self, task: Task) -> None:
        call, scope = self._calls[task.step.name], self._scopes[task]
        if call.fault:
            raise call.fault
        given: dict[str, Known] = {}

        def find(name: str, decl: Tree.Decl) -> Known:
            if not (known := scope.given(call.where.call, decl)) and name in call.task.own_files:
                known = Known(Value.String(call.task.own_files[name]).coerce(decl.type))
            given.update({name: known} if known else {})
            return known or Known(Value.Null())

        sources = sources_of(all_of(partial(find, name, decl) for name, decl in call.task.inputs.items()))
        with explained(f"{task.name}: ", call.where.call):
            requests = call.task.requests(
                call.requests,
                lambda name: given[name].value if name in given else None,
                _Sizes(self.paths),
                call.overrides,
            )
        values: list[model.Value] = []
        for name, decl in call.task.inputs.items():
            value = self._translator.value(given[name].value) if name in given else None
            values.append(
                NULL if value is None and name in given and decl.expr and decl.type.optional else value
            )
        values += [
            *call.settings.env.values(),
            *map(requests.get, call.requests),
            *call.settings.resources.values(),
        ]
        if len(values) < len(task.step.fields):
            values.append(followed := ValueList([*map(AfterRef, scope.followed(call.where.call))]))
            sources += (followed,)
        task.give(values, (*scope.sources, *sources))

    def script(self, task: Task, rendering: Rendering) -> str:
        values = {
            field.label: value for field, value in zip(task.step.fields, task.values or (), strict=True)
        }
        return self._calls[task.step.name].task.script(task, values, rendering)

    def accept(self, task: Task, result: Result, folder: str, found_in: str, problems: Problems) -> None:
        self.paths.accept(task, result, folder, found_in)

    def summary(self, results: str) -> Mapping[str, bytes]:
        found, files = exports(self._pipeline.place.workflow), {}

        def placed(one: Value.File | Value.Directory) -> str:
            if one.value not in self.paths.written:
                return str(one.value)
            files[name := f".wf/written{one.value.removeprefix(WRITTEN_IN)}"] = os.fsencode(
                self.paths.written[one.value]
            )
            return f"{results}/{name}"

        known = all_of(partial(self._root.value_of, node, name) for name, node in found.items())
        with explained("the outputs: "):
            values = [Value.rewrite_paths(one.value, placed).json for one in known]
        names = (f"{self._pipeline.namespace}.{name}".lstrip(".") for name in found)
        return files | {
            self.summary_file: json.dumps(dict(zip(names, values, strict=True)), indent=2).encode() + b"\n"
        }

    def final_problems(self) -> Iterable[Problem]:
        """Return the errors in declarations that nothing reads, such as one that is there to check the inputs."""
        problems = Problems()
        for node in self._pipeline.place.workflow.body:
            with suppress(Pending), problems.collecting():
                if isinstance(node, Tree.Decl):
                    self._root.value_of(node, node.name)
        return problems.errors

    def inputs(self) -> Iterable[File]:
        return [*self._pipeline.inputs.files, *super().inputs()]

    def check(self, targets: Targets, cpus: int | None, results: str | None) -> Iterable[Problem]:
        yield from self.final_problems()
        yield from input_problems(list({file.path: file for file in self.inputs()}.values()), (), (), results)
        tasks, open_steps = targets.reachable(self.steps)
        for step in {task.step for task in tasks} | open_steps:
            yield from step.software.problems(os.environ) if step.software else ()

    def settings(self, step: Step) -> Mapping[str, Setting]:
        call = self._calls[step.name]
        origin = f"{at.file}:{at.line}" if (at := call.task.position) else ""
        return {
            **call.settings.shown,
            **{key: Setting("as its runtime section says", origin) for key in call.requests},
        }

    def again(self) -> Frontend:
        return self._pipeline.frontend(self.typed)

    def invocation(self, results: str) -> Invocation:
        return self.typed.for_results(results)


class _Differs(Exception):
    """A value is not the same for all of a step's tasks, or is not known before the run."""


class _Sizes(Files):
    """A workflow's files as `runtime` sees them. One that has yet to be downloaded, or is missing, counts as empty."""

    def __init__(self, files: WorkflowFiles) -> None:
        super().__init__(files.base, WRITTEN_IN)
        self._files = files

    def real(self, path: str) -> str:
        found = (
            os.devnull
            if "://" in path and not is_watched(path)
            else super().real(path)
            if path in self.written
            else self._files.real(path)
        )
        return found if os.path.exists(found) else os.devnull

    def readable(self, path: str) -> str:
        return self._files.readable(path) if is_watched(path) else at_hand(self.real(path))


def _files_of(loaded: Tree.Document) -> Iterator[str]:
    yield loaded.pos.abspath
    for one in loaded.imports:
        yield from _files_of(one.doc) if one.doc else ()


def _as_param(name: str, value: Value.Base, project: str) -> ParamValue:
    text = value.value if isinstance(value, Value.String) else json.dumps(value.json, ensure_ascii=False)
    return ParamValue(name, text.replace(f"{project}/", ""))
