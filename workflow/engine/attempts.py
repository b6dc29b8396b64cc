"""Making the `Attempt` for a task that must run: a frozen description, which is all that a lane or a job sees."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import msgspec
from msgspec.structs import replace

from schedulers.combined import is_in_pod
from steps.attempt import HOSTFILE, LAUNCHER, Attempt, Observing, Promised, PythonCall, Resources
from steps.files import FileState, digest_of, is_litter, write_atomically
from steps.observing.watch import OBSERVER_INSIDE
from steps.outputs import folder_prefix
from workflow.engine.inventories import MANY_FILES, Inventories, Written
from workflow.model.addresses import secrets_in
from workflow.model.frontend import Frontend
from workflow.model.graph import remaining_seconds
from workflow.model.names import PRIVATE, is_url
from workflow.model.records import Begun, Outset, Result, UsedKind
from workflow.model.render import Rendering
from workflow.model.resources import iteration_of, mpi_of
from workflow.model.software import Provision
from workflow.model.task import File, Output, OutputFileRef, OutputRef, Step, Task, file_leaves, leaves
from workflow.reuse.recording import Recorder
from workflow.software.downloads import Download, ObjectDownload, download_of

if TYPE_CHECKING:
    from workflow.engine.shipping import Shipper

# Readers of temp outputs go before all else, which keeps few of those on disk at a time.
_FREES_DISK = 1e9

# A folder's number of files, and their states by path.
_Listed = tuple[int, dict[str, FileState]]


class _Inputs(NamedTuple):
    """A task's tracked files, the number of files in each of its folders, its large folders and its untracked paths."""

    files: dict[str, FileState]
    folders: dict[str, int]
    large: list[Written]
    untracked: list[str]


class AttemptMaker:
    """Makes the attempts of one pass. Those on the longest remaining path get the highest priority."""

    def __init__(
        self, recorder: Recorder, run: str, inventories: Inventories, shipper: "Shipper | None"
    ) -> None:
        now, self._inventories, self.shipper = recorder.now, inventories, shipper
        self._layout, self._digests, self._run, self._recorder = now.layout, now.digests, run, recorder
        frontend, journal = now.frontend, now.journal
        self._observing: dict[Step, Observing] = {}
        self._sources: dict[Step, str] = {}
        self._seconds = {name: result.usage.wall_seconds for name, result in journal.results.items()}
        by_step = defaultdict(list)
        for name, seconds in self._seconds.items():
            by_step[name.partition("/")[0]].append(seconds)
        self._typical = dict.fromkeys(frontend.steps, 1.0) | {
            name: sum(seconds) / len(seconds) for name, seconds in by_step.items()
        }
        self._remaining = remaining_seconds(frontend.steps, self._typical)

    def input_paths(self, task: Task) -> list[str]:
        rendering = Rendering(task, self._layout.results, "", {})
        return [rendering.words(leaf)[0] for leaf in file_leaves(task)]

    def _downloads(self, task: Task) -> list[Download | ObjectDownload]:
        urls = (
            leaf.path for leaf in leaves(task.values or ()) if isinstance(leaf, File) and is_url(leaf.path)
        )
        return [download_of(self._layout.own, url, self._digests.objects) for url in urls]

    def files_to_get(self, task: Task) -> Iterable[Provision]:
        return self.shipper.needs(task, self._downloads(task)) if self.shipper else self._downloads(task)

    def input_bytes(self, task: Task) -> int:
        inputs = self._inputs(task, not self.shipper)
        return sum(state.size for state in inputs.files.values()) + sum(one.size for one in inputs.large)

    def outset(self, task: Task) -> Outset:
        """Return what must be noted before a task starts, so that what it uses can be recorded when it ends."""
        rendering = Rendering(task, self._layout.results, "", {})
        tracked = (leaf for leaf in file_leaves(task) if not isinstance(leaf, File) or leaf.tracked)
        return self._recorder.outset(task, [rendering.words(leaf)[0] for leaf in tracked])

    def make(self, task: Task, begun: Begun, number: int, resources: Resources, reads_temp: bool) -> Attempt:
        step, frontend, folder = task.step, self._recorder.now.frontend, self._layout.attempt(begun.attempt)
        checkpoint = self._layout.checkpoint(task.name, begun.fingerprint)
        bare = bare_attempt(
            task, frontend, self._layout.results, folder, checkpoint, number, resources, self._frozen(step)
        )
        in_pod = is_in_pod(step.kind, frontend.site.profile)
        # Each of these lays out all its input files anyway.
        inputs, folders, large, untracked = self._inputs(task, not (self.shipper or in_pod or bare.staging))
        expected = self._seconds.get(task.name)
        priority = self._remaining[step.name] + (
            0.0 if expected is None else expected - self._typical[step.name]
        )
        made = replace(
            bare,
            inputs=inputs,
            input_folders=folders,
            inventories={one.file: one.size for one in large},
            priority=_FREES_DISK - priority if reads_temp else priority,
            expected_seconds=expected,
            observing=self._observing_for(step, begun, untracked),
        )
        if watched := [one for one in self._downloads(task) if isinstance(one, ObjectDownload)]:
            made = replace(
                made, objects={path: source.url for one in watched for path, source in one.sources().items()}
            )
        if self.shipper:
            made = self.shipper.with_shipment(task, begun.attempt, made)
        if in_pod and made.observing:
            mounted = tuple({self._layout.results, *map(os.path.dirname, made.inputs)})
            ignored = (*made.observing.ignored, f"{OBSERVER_INSIDE}/")
            contained = replace(made.observing, is_contained=True, is_in_workers_image=not step.software)
            made = replace(
                made,
                observing=replace(contained, mounted=mounted, ignored=ignored),
                inherits=tuple(
                    one.name
                    for one in (begun.outset.used if begun.outset else ())
                    if one.kind is UsedKind.VARIABLE
                ),
                untracked=tuple(filter(os.path.exists, untracked)),
            )
        if not step.software:
            return made
        outside = (one for one in large if not one.inventory.folder.startswith(f"{self._layout.results}/"))
        reads = list(
            dict.fromkeys([*self.input_paths(task), *(path for one in outside for path in one.linked)])
        )
        return step.software.wrap(made, self._recorder.now.places, reads)

    def _observing_for(self, step: Step, begun: Begun, untracked: list[str]) -> Observing:
        if step not in self._observing:
            self._observing[step] = Observing(uses_checkpoint=self._recorder.mentions(step).uses_checkpoint)
        observing = self._observing[step]
        if untracked:
            # With no slash after them, since a database has its journal beside it.
            observing = replace(observing, ignored=(*untracked, *map(os.path.realpath, untracked)))
        if begun.outset and begun.outset.used:
            variables = [used.detail for used in begun.outset.used if used.kind is UsedKind.VARIABLE]
            observing = replace(observing, variables=digest_of(" ".join(variables).encode()))
        return observing

    def _frozen(self, step: Step) -> str | None:
        """Return the path of a file that holds a step's Python modules as they were fingerprinted."""
        function = step.function
        if function and function.sources and step not in self._sources:
            content = msgspec.json.encode(function.sources)
            self._sources[step] = path = f"{self._layout.attempt(self._run)}/{digest_of(content)}.json"
            if not os.path.exists(path):
                write_atomically(path, content)
        return self._sources.get(step)

    def _inputs(self, task: Task, takes_inventories: bool) -> _Inputs:
        found = _Inputs({}, {}, [], [])

        def add_folder(path: str, size: int, version: object, listed: Callable[[], _Listed]) -> None:
            if takes_inventories and size >= MANY_FILES:
                found.large.append(self._inventories.of(path, version, listed))
            else:
                found.folders[path], states = listed()
                found.files.update(states)

        for leaf in leaves(task.values or ()):
            if isinstance(leaf, File) and is_url(leaf.path):
                found.files.update(self._downloaded(task, leaf.path))
            elif isinstance(leaf, File) and not leaf.tracked:
                found.untracked.append(leaf.path)
            elif isinstance(leaf, File) and (names := self._digests.folders.get(leaf.path)) is not None:
                add_folder(
                    leaf.path,
                    len(names),
                    self._digests.is_read(leaf.path),
                    partial(self._of_folder, leaf.path),
                )
            elif isinstance(leaf, File):
                found.files[leaf.path] = self._digests.state_of_input(leaf.path)
            elif isinstance(leaf, OutputRef | OutputFileRef):
                result, folder = leaf.task.result, self._layout.current(leaf.task.name)
                assert result
                members = result.outputs[leaf.output] if isinstance(leaf, OutputRef) else leaf.files
                if isinstance(leaf, OutputRef) and (path := result.paths[leaf.output]).endswith("/"):
                    listed = partial(_of_output, result, leaf.output, folder)
                    add_folder(f"{folder}/{path}", len(members), result.attempt, listed)
                else:
                    found.files.update((f"{folder}/{member}", result.files[member]) for member in members)
        return found

    def _downloaded(self, task: Task, url: str) -> Mapping[str, FileState]:
        download = download_of(self._layout.own, url, self._digests.objects)
        if isinstance(download, ObjectDownload) and self.shipper and self.shipper.ships(task):
            # Its pod reads it first.
            return {path: FileState("", one.size, 0, 0, 0) for path, one in download.sources().items()}
        return download.states()

    def _of_folder(self, folder: str) -> _Listed:
        paths = [f"{folder}/{name}" for name in self._digests.folders[folder]]
        return len(paths), {path: self._digests.state_of_input(path) for path in paths}


def _of_output(result: Result, output: str, folder: str) -> _Listed:
    members, prefix = result.outputs[output], folder_prefix(result.paths[output])
    count = sum(member.startswith(prefix) and not is_litter(member[len(prefix) :]) for member in members)
    return count, {f"{folder}/{member}": result.files[member] for member in members}


def bare_attempt(
    task: Task,
    frontend: Frontend,
    results: str,
    folder: str,
    checkpoint: str,
    number: int,
    resources: Resources,
    sources: str | None,
) -> Attempt:
    """Return an attempt that has only what the task itself says. `sources` is as in `PythonCall`."""
    step = task.step
    given = {
        "cpus": resources.cpus,
        "memory_mb": resources.memory_mb,
        "name": task.name,
        "attempt": number,
        "checkpoint": checkpoint,
    }
    if resources.span:
        given |= {"mpi": LAUNCHER, "ranks": resources.span.ranks, "hostfile": f"{folder}/{HOSTFILE}"}
    rendering = Rendering(task, results, folder, given)
    outputs = {
        name: _promised(step.outputs[name], path, rendering, name)
        for name, path in task.output_paths().items()
    }
    command: str | PythonCall
    if function := step.function:
        arguments = rendering.arguments()
        iteration = iteration_of(task, rendering) if step.is_iterative else None
        returns = {name: (one.path, one.type) for name, one in outputs.items() if one.type}
        command = PythonCall(
            function.module, function.name, function.root, sources, arguments, iteration, returns
        )
    else:
        command = frontend.script(task, rendering)
    mpi = None
    if step.has_ranks:
        mpi = replace(
            mpi_of(task, rendering), launcher=frontend.site.launcher, hostfile=frontend.site.hostfile
        )
    # In a sub-pipeline, a column has the name that it has there.
    columns = [column.rpartition(PRIVATE)[2] for column in step.each] if "." in step.name else step.each
    return Attempt(
        task.name,
        step.name,
        folder,
        command,
        key=dict(zip(columns, task.key, strict=True)),
        number=number,
        kind=step.kind,
        resources=resources,
        env=rendering.env(),
        secrets=tuple(step.secrets),
        lists=rendering.lists,
        outputs=outputs,
        track_all=step.gives_paths,
        checkpoint=checkpoint,
        staging=rendering.staging,
        mpi=mpi,
        pack=1 if mpi else step.pack,
        hidden=_hidden(task),
    )


def _promised(output: Output, path: str, rendering: Rendering, name: str) -> Promised:
    files = rendering.words(rendering.field(f"out.{name}")) if output.is_files and not output.is_glob else ()
    return Promised(path, output.optional, output.type, tuple(files), output.is_glob)


def _hidden(task: Task) -> tuple[str, ...]:
    texts = (
        one for one in (task.step.code, *leaves(task.values or ())) if isinstance(one, str) and "://" in one
    )
    return tuple(dict.fromkeys(secret for text in texts for secret in secrets_in(text)))
