"""From a task that must run to the frozen description of one attempt."""

import os
from collections import defaultdict

import msgspec
from msgspec.structs import replace

from steps.attempt import HOSTFILE, LAUNCHER, Attempt, Observing, Promised, PythonCall, Resources
from steps.files import FileState, digest_of, write_atomically
from steps.outputs import folder_prefix
from workflow.model.records import Begun, Kind, Outset
from workflow.model.render import Rendering
from workflow.model.task import Task
from workflow.model.values import File, Made, Member, file_leaves, leaves
from workflow.reuse.recording import Recorder
from workflow.software.downloads import Download
from workflow.yaml.loading.profile import Site
from workflow.yaml.syntax.params import is_url
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.mpi_request import iteration_of, mpi_of

# Readers of temp outputs go before all else, which keeps few of those on disk at a time.
_FREES_DISK = 1e9


class AttemptMaker:
    def __init__(self, recorder: Recorder, site: Site, run: str) -> None:
        now = recorder.now
        self._layout, self._digests, self._run, self._recorder = now.layout, now.digests, run, recorder
        self._site, plan, journal = site, now.plan, now.journal
        self._observing: dict[StepTasks, Observing] = {}
        self._sources: dict[StepTasks, str] = {}
        self._seconds = {name: result.usage.wall_seconds for name, result in journal.results.items()}
        by_step = defaultdict(list)
        for name, seconds in self._seconds.items():
            by_step[name.partition("/")[0]].append(seconds)
        self._typical = dict.fromkeys(plan.steps, 1.0) | {
            name: sum(seconds) / len(seconds) for name, seconds in by_step.items()
        }
        self._remaining = plan.graph.remaining_seconds(self._typical)

    def input_paths(self, task: Task) -> list[str]:
        rendering = Rendering(task, self._layout.results, "", {})
        return [rendering.words(leaf)[0] for leaf in file_leaves(task)]

    def outset(self, task: Task) -> Outset:
        rendering = Rendering(task, self._layout.results, "", {})
        tracked = (leaf for leaf in file_leaves(task) if not isinstance(leaf, File) or leaf.tracked)
        return self._recorder.outset(task, [rendering.words(leaf)[0] for leaf in tracked])

    def make(self, task: Task, begun: Begun, number: int, resources: Resources, reads_temp: bool) -> Attempt:
        step, declared, folder = task.step, task.step.declared, self._layout.attempt(begun.attempt)
        given = {
            "cpus": resources.cpus,
            "memory_mb": resources.memory_mb,
            "name": task.name,
            "attempt": number,
        }
        if resources.span:
            given |= {"mpi": LAUNCHER, "ranks": resources.span.ranks, "hostfile": f"{folder}/{HOSTFILE}"}
        rendering = Rendering(task, self._layout.results, folder, given)
        command: str | PythonCall
        if function := declared.function:
            arguments = rendering.arguments()
            iteration = None if declared.iteration is None else iteration_of(task, rendering)
            command = PythonCall(
                function.module, function.name, function.root, self._frozen(step), arguments, iteration
            )
        else:
            command = rendering.script()
        mpi = None
        if declared.mpi is not None:
            mpi = replace(mpi_of(task, rendering), launcher=self._site.launcher, hostfile=self._site.hostfile)
        inputs, folders, untracked = self._inputs(task)
        paths, expected = step.binder.output_paths(task), self._seconds.get(task.name)
        priority = self._remaining[step.name] + (
            0.0 if expected is None else expected - self._typical[step.name]
        )
        made = Attempt(
            task.name,
            step.name,
            folder,
            command,
            key=dict(zip(step.each, task.key, strict=True)),
            number=number,
            kind=declared.kind,
            resources=resources,
            env=rendering.env(),
            secrets=tuple(declared.secrets),
            lists=rendering.lists,
            inputs=inputs,
            input_folders=folders,
            outputs={name: Promised(path, declared.outputs[name].optional) for name, path in paths.items()},
            track_all=any(table.spec.paths for table in step.writes),
            checkpoint=self._layout.checkpoint(task.name, begun.fingerprint),
            priority=_FREES_DISK - priority if reads_temp else priority,
            expected_seconds=expected,
            mpi=mpi,
            pack=1 if mpi else declared.pack,
            observing=self._observing_for(step, begun, untracked),
        )
        if not declared.software:
            return made
        reads = list(dict.fromkeys(self.input_paths(task)))
        return declared.software.wrap(made, self._recorder.now.places, reads)

    def _observing_for(self, step: StepTasks, begun: Begun, untracked: list[str]) -> Observing:
        if step not in self._observing:
            self._observing[step] = Observing(uses_checkpoint=self._recorder.mentions(step).uses_checkpoint)
        observing = self._observing[step]
        if untracked:
            # With no slash after them, since a database has its journal beside it.
            observing = replace(observing, ignored=(*untracked, *map(os.path.realpath, untracked)))
        if begun.outset and begun.outset.used:
            variables = [used.detail for used in begun.outset.used if used.kind is Kind.VARIABLE]
            observing = replace(observing, variables=digest_of(" ".join(variables).encode()))
        return observing

    def _frozen(self, step: StepTasks) -> str | None:
        """The step's Python files as they were fingerprinted, which is what its tasks import."""
        function = step.declared.function
        if function and function.sources and step not in self._sources:
            content = msgspec.json.encode(function.sources)
            self._sources[step] = path = f"{self._layout.attempt(self._run)}/{digest_of(content)}.json"
            if not os.path.exists(path):
                write_atomically(path, content)
        return self._sources.get(step)

    def _inputs(self, task: Task) -> tuple[dict[str, FileState], dict[str, int], list[str]]:
        """Its tracked files, how many files each of its folders has, and its untracked paths."""
        untracked: list[str] = []
        files: dict[str, FileState] = {}
        folders: dict[str, int] = {}
        for leaf in leaves(task.values or ()):
            if isinstance(leaf, File) and is_url(leaf.path):
                download = Download(self._layout.own, leaf.path)
                files[download.path] = download.state()
            elif isinstance(leaf, File) and leaf.tracked:
                names = self._digests.folders.get(leaf.path)
                paths = [leaf.path] if names is None else [f"{leaf.path}/{name}" for name in names]
                files.update((path, self._digests.inputs[path]) for path in paths)
                if names is not None:
                    folders[leaf.path] = len(names)
            elif isinstance(leaf, File):
                untracked.append(leaf.path)
            elif isinstance(leaf, Made | Member):
                result, folder = leaf.task.result, self._layout.current(leaf.task.name)
                assert result
                members = result.outputs[leaf.output] if isinstance(leaf, Made) else leaf.files
                for member in members:
                    files[f"{folder}/{member}"] = result.files[member]
                if isinstance(leaf, Made) and (path := result.paths[leaf.output]).endswith("/"):
                    folders[f"{folder}/{path}"] = sum(
                        member.startswith(folder_prefix(path)) for member in members
                    )
        return files, folders, untracked
