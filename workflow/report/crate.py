"""`wf report --crate`: the results, and how they were made, as a Workflow Run RO-Crate."""

import os
import shutil
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any
from urllib.parse import quote

from rocrate.model import ComputerLanguage, ContextEntity  # type: ignore[import-untyped]
from rocrate.rocrate import ROCrate  # type: ignore[import-untyped]

from workflow.engine.as_they_are import Traced
from workflow.model.addresses import without_secrets
from workflow.model.errors import abbreviate, plural, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import is_url
from workflow.model.records import Result, UsedKind
from workflow.model.task import AfterRef, File, OutputFileRef, OutputRef, Task, leaves
from workflow.model.units import show_memory
from workflow.report.provenance import Provenance, files_in, given, without_credentials
from workflow.report.usage import describe_acceptance, tools_of
from workflow.state.layout import display_path
from workflow.state.status import Report
from workflow.state.storage import at_hand

# These versions of the profiles are built on this version of RO-Crate.
_RO_CRATE = "1.1"
_PROFILES = (
    ("https://w3id.org/ro/wfrun/process", "0.5", "Process Run Crate"),
    ("https://w3id.org/ro/wfrun/workflow", "0.5", "Workflow Run Crate"),
    ("https://w3id.org/workflowhub/workflow-ro-crate", "1.0", "Workflow RO-Crate"),
)
_TYPES = {"int": "Integer", "float": "Float", "bool": "Boolean"}
_COMPLETED, _FAILED = (f"http://schema.org/{word}ActionStatus" for word in ("Completed", "Failed"))

# rocrate has no types.
Entity = Any


def write_crate(provenance: Provenance, status: Report, folder: str, notify: Callable[[str], None]) -> None:
    if os.path.lexists(folder) and (not os.path.isdir(folder) or os.listdir(folder)):
        hint = "give --crate a new or empty folder"
        raise user_error(f"{display_path(folder)} is there already", hint=hint)
    if status.state == "running":
        raise user_error("the run has not ended", hint="wait for it with `wf status --watch`")
    if not provenance.frontend or not provenance.frontend.files:
        message = f"a crate holds the pipeline, which no longer loads: {provenance.obstacle}"
        raise user_error(message, hint="put it back as it was; --html works without it")
    builder, kept, left_out = _CrateBuilder(provenance, provenance.frontend), set[Task](), []
    for traced in provenance.trace(reads_large=True):
        if reason := _objection(traced, kept):
            left_out.append(f"{traced.task.name} ({reason})")
        else:
            kept.add(traced.task)
            builder.add_task(traced)
    if not kept:
        hint = "run it first" + (f". Outdated: {abbreviate(left_out, 3)}" if left_out else "")
        raise user_error("there is no result that the pipeline, as it is now, has made", hint=hint)
    if left_out:
        notify(f"warning: left out {plural(len(left_out), 'outdated result')}: {abbreviate(left_out, 3)}")
    builder.add_run(status, len(left_out))
    notify(f"copying {show_memory(builder.size / 2**20)}: the results of {plural(len(kept), 'task')}")
    # Half a crate must not pass for one.
    folder = os.path.realpath(folder)
    partial = f"{folder}.{os.getpid()}.partial"
    try:
        builder.crate.write(partial)
        for name, written in builder.times.items():
            os.utime(f"{partial}/{name}", ns=(written, written))
        for source in Path(partial, "workflow").rglob("*"):
            _hide_secrets(source)
        os.rename(partial, folder)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


def _hide_secrets(source: Path) -> None:
    """Take the passwords and signatures out of the addresses in a copy of one of the pipeline's files."""
    text = os.fsdecode(source.read_bytes()) if source.is_file() else ""
    if (hidden := without_secrets(text)) != text:
        source.unlink()
        source.write_bytes(os.fsencode(hidden))


def _objection(traced: Traced, kept: set[Task]) -> str | None:
    """Return why the crate cannot say that this pipeline made this result, or None if it can."""
    task = traced.task
    if changes := traced.changes:
        return changes[0]
    for leaf in leaves(task.values or ()):
        if isinstance(leaf, OutputRef | OutputFileRef | AfterRef) and leaf.task not in kept:
            return f"it follows {leaf.task.name}"
    return None


class _CrateBuilder:
    """Builds the crate's metadata. Call `add_task` for each result, upstream first, and then `add_run`."""

    def __init__(self, provenance: Provenance, frontend: Frontend) -> None:
        self._provenance, self._frontend = provenance, frontend
        self.crate, self.size = ROCrate(version=_RO_CRATE), 0
        self._inputs: dict[str, Entity] = {}
        self._files: dict[tuple[str, str], Entity] = {}
        # When each result was written. Its copy keeps that, so that no index is older than its data.
        self.times: dict[str, int] = {}
        self._copied: list[Entity] = []
        self._steps: dict[str, Entity] = {}
        self._actions: list[Entity] = []
        self._results: list[Result] = []
        language = {"name": "wf", "version": version("wf-engine")}
        self._workflow = self.crate.add_workflow(
            frontend.files[0],
            f"workflow/{os.path.basename(frontend.files[0])}",
            main=True,
            lang=self.crate.add(ComputerLanguage(self.crate, "#wf", language)),
            properties={"name": frontend.name, "encodingFormat": "application/yaml"},
        )
        self._add_sources()

    def _add(self, identifier: str, kind: str, /, **properties: object) -> Entity:
        """Add and return an entity that is only described, and is not a file in the crate."""
        identifier = f"#{quote(os.fsencode(identifier))}"
        entity = self.crate.add(ContextEntity(self.crate, identifier, {"@type": kind}))
        for name, value in properties.items():
            if value not in (None, []):
                entity[name] = value
        return entity

    def _add_sources(self) -> None:
        """Add the project's files that the pipeline is written in."""
        for file in sorted(self._frontend.files[1:]):
            if file.startswith(f"{self._frontend.folder}/"):
                name = os.path.relpath(file, self._frontend.folder)
                properties = {"@type": ["File", "SoftwareSourceCode"], "name": name}
                part = self.crate.add_file(file, f"workflow/{name}", properties=properties)
                self._workflow.append_to("hasPart", part)

    def add_task(self, traced: Traced) -> None:
        task, result = traced.task, traced.result
        began = result.grant.began if result.grant else None
        self._results.append(result)
        accepted = (without_credentials(describe_acceptance(one)) for one in result.accepted)
        self._actions.append(
            self._add(
                f"task/{task.name}",
                "CreateAction",
                name=task.name,
                description="; ".join([f"{task}, on {result.host}", *accepted]),
                identifier=result.fingerprint,
                instrument=self._step(task),
                object=list({entity.id: entity for entity in self._objects(traced)}.values()),
                result=[self._output(result, path) for path in result.files],
                startTime=began and _moment(began),
                endTime=began and _moment(began + result.usage.wall_seconds),
                actionStatus=_COMPLETED,
            )
        )

    def _step(self, task: Task) -> Entity:
        step = task.step
        if step.name not in self._steps:
            self._steps[step.name] = self._add(
                f"step/{step.name}",
                "SoftwareApplication",
                name=step.name,
                description=step.description.strip() or None,
                isPartOf=self._workflow,
            )
        return self._steps[step.name]

    def _output(self, result: Result, path: str) -> Entity:
        state, name = result.files[path], f"results/{result.task}/{path}"
        about = {"name": path, "contentSize": str(state.size), "identifier": f"blake3:{state.digest}"}
        if os.path.exists(source := f"{self._provenance.layout.current(result.task)}/{path}"):
            self._copied.append(entity := self.crate.add_file(at_hand(source), name, properties=about))
            self.size += state.size
            self.times[name] = state.mtime_ns
        else:
            entity = self._add(name, "CreativeWork", description="A temporary file, since deleted", **about)
        self._files[result.task, path] = entity
        return entity

    def _objects(self, traced: Traced) -> Iterator[Entity]:
        confirmed = traced.confirmed()
        for label, name, text in given(traced.result.manifest):
            files = files_in(confirmed.get(label))
            for file in files:
                if isinstance(file, File):
                    yield self._input(file)
                elif made := file.task.result:
                    paths = made.outputs.get(file.output, []) if isinstance(file, OutputRef) else file.files
                    yield from (self._files[made.task, path] for path in paths if path in made.files)
            if not files and text != "none":
                value = confirmed[label] if isinstance(confirmed.get(label), str) else text
                shown = without_credentials(str(value))
                yield self._add(f"value/{traced.task.name}/{name}", "PropertyValue", name=name, value=shown)
        for used in self._provenance.journal.used_by(traced.result.seen):
            if used.kind is UsedKind.FILE and len(used.value) == 32:
                path = traced.anchors.shown(used.name)
                yield self._add(
                    f"undeclared/{used.value}/{path}",
                    "CreativeWork",
                    name=os.path.basename(path),
                    description=f"A file that was read without being declared: {path}",
                    identifier=f"blake3:{used.value}",
                )

    def _input(self, file: File) -> Entity:
        """Return an input's entity. It is not copied: inputs are large, and often not the lab's to give away."""
        if file.path not in self._inputs:
            path = without_credentials(file.path).removeprefix(f"{self._frontend.folder}/")
            hashed = self._provenance.journal.hashed.get(file.path) if file.tracked else None
            self._inputs[file.path] = self._add(
                f"input/{len(self._inputs) + 1}",
                "CreativeWork",
                name=os.path.basename(path),
                description=f"An input, which is not in the crate: {path}",
                url=path if is_url(path) else None,
                contentSize=hashed and str(hashed.state.size),
                identifier=hashed and f"blake3:{hashed.state.digest}",
            )
        return self._inputs[file.path]

    def add_run(self, status: Report, left_out: int) -> None:
        name, root = self._frontend.name, self.crate.root_dataset
        actions = {result.task: action for result, action in zip(self._results, self._actions, strict=True)}
        tools = tools_of(self._provenance.journal, self._results, self._provenance.anchors)
        for number, tool in enumerate(tools, 1):
            entity = self._add(
                f"tool/{number}",
                "SoftwareApplication",
                name=tool.name,
                softwareVersion=tool.version or None,
                description="; ".join(filter(None, [tool.path, tool.doubt])) or None,
            )
            for step, tasks in tool.tasks.items():
                self._steps[step].append_to("softwareRequirements", entity)
                if len(tasks) < sum(result.task.partition("/")[0] == step for result in self._results):
                    # The step's results were not all made with it.
                    entity.append_to("subjectOf", [actions[task] for task in tasks])
        omitted = f" {plural(left_out, 'outdated result')} left out." if left_out else ""
        failures = abbreviate([failure.task for failure in status.failures]) or status.state
        run = self._add(
            "run",
            "CreateAction",
            name=f"Run of {name}",
            description=f"{plural(len(self._actions), 'task')}, over one or more invocations of wf.{omitted}",
            instrument=self._workflow,
            object=[*self._params(), *self._inputs.values()],
            result=self._copied,
            startTime=min(filter(None, (action.get("startTime") for action in self._actions)), default=None),
            endTime=max(filter(None, (action.get("endTime") for action in self._actions)), default=None),
            actionStatus=_COMPLETED if status.state == "succeeded" else _FAILED,
            error=None if status.state == "succeeded" else f"The last run did not succeed: {failures}",
        )
        root["name"] = f"Results of {name}"
        root["description"] = self._frontend.description.strip() or f"A run of the wf pipeline {name}"
        # The profile requires one, and only the data's owner can grant one.
        root["license"] = "No licence is granted. Ask the authors."
        root["mentions"] = [run, *self._actions]
        for base, release, title in _PROFILES:
            about = {"@type": "CreativeWork", "name": title, "version": release}
            root.append_to(
                "conformsTo", self.crate.add(ContextEntity(self.crate, f"{base}/{release}", about))
            )

    def _params(self) -> Iterator[Entity]:
        for setting in self._provenance.settings():
            name, kind = setting.param.name, _TYPES.get(setting.param.type, "Text")
            about = {"name": name, "additionalType": kind, "description": setting.param.help or None}
            formal = self._add(f"param/{name}", "FormalParameter", **about)
            self._workflow.append_to("input", formal)
            if setting.param.value:
                value = self._add(
                    f"param/{name}/value",
                    "PropertyValue",
                    name=name,
                    value=setting.param.value,
                    description=f"From {setting.source}",
                    exampleOfWork=formal,
                )
                formal["workExample"] = value
                yield value


def _moment(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="milliseconds")
