"""Publishing at the end of a run: which files of which results go where. `workflow.state.published` puts them there."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from posixpath import basename

from msgspec.structs import replace

from steps.companions import base_of, is_index
from steps.files import status_of
from steps.outputs import folder_prefix
from workflow.engine.options import Options
from workflow.engine.services import Services
from workflow.model.errors import PipelineError, Problem, abbreviate, plural, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import SUMS, is_s3, is_url
from workflow.model.records import Result
from workflow.model.task import (
    OutputFileRef,
    OutputRef,
    State,
    Task,
    Value,
    ValueList,
    leaves,
    needs_of,
    tasks_in,
)
from workflow.reuse.sweep import KnownTasks
from workflow.s3.opening import open_tree
from workflow.state.layout import Layout, display_path
from workflow.state.objects import require_s3
from workflow.state.published import Source
from workflow.state.remedies import remedy_for


def check_destination(frontend: Frontend, options: Options) -> None:
    """Raise unless the pipeline's results, if it publishes any, can go where they are to."""
    if not frontend.publishes:
        return
    tree, hint = os.path.realpath(options.publish), "name another folder with --publish"
    if is_url(place := options.publish.rstrip("/")) or place.startswith("s3:/"):
        if not is_s3(place) or f"{place}/".startswith(f"{Layout(options.results).storage.url}/"):
            raise user_error(
                f"nothing can be published to {place}, which is not in S3 or is among the results", hint=hint
            )
        require_s3()
        return
    if f"{tree}/".startswith(f"{os.path.realpath(options.results)}/"):
        raise user_error(
            f"{display_path(tree)} is among the results, so nothing can be published there", hint=hint
        )
    while not os.path.lexists(tree):
        tree = os.path.dirname(tree)
    if not os.path.isdir(tree):
        raise user_error(f"cannot publish: {display_path(tree)} is a file, not a folder", hint=hint)
    if not os.access(tree, os.W_OK):
        raise user_error(f"cannot publish: you may not write in {display_path(tree)}", hint=hint)


class Publisher:
    """Brings the published tree up to date with the tasks that a run has judged."""

    def __init__(self, services: Services, frontend: Frontend, outdated: Collection[str]) -> None:
        self._services, self._frontend, self._outdated = services, frontend, outdated
        self._layout, self._journal = services.layout, services.journal
        self._tree = open_tree(services.options.publish, self._layout, frontend.site.publish_mode)
        # What the paths of each task's files start with.
        self._places: defaultdict[Task, list[str]] = defaultdict(list)

    def publish(self, is_told_to_stop: Callable[[], bool]) -> list[Problem]:
        """Update the tree, and return the errors that kept files out of it."""
        try:
            wanted = self._wanted()
        except PipelineError as error:
            self.warn_if_outdated()
            return list(error.problems)
        if not (wanted or self._tree.sources):
            return []
        known_tasks = KnownTasks(self._frontend)

        def is_unjudged(path: str, source: Source) -> bool:
            """Return whether a file is one that the run did not look at, and that still has that path."""
            if source.task in self._journal.frozen and self._is_in_place(source):
                return True
            if task := known_tasks.task(source.task):
                is_open = task.state is State.UNWANTED and f"./{path}".startswith(tuple(self._places[task]))
            else:
                is_open = self._frontend.publishes and known_tasks.may_have(source.task)
            return is_open and self._is_in_place(source)

        kept = {path for path, source in self._tree.sources.items() if is_unjudged(path, source)}
        frozen = {
            path: source
            for path, source in self._tree.sources.items()
            if path in kept and source.task in self._journal.frozen
        }
        if taken := [
            path for path, source in frozen.items() if path in wanted and wanted[path].digest != source.digest
        ]:
            message = (
                f"nothing is published, since it would replace files of frozen results: {abbreviate(taken)}"
            )
            return [
                Problem(
                    message, hint=f"publish under other paths, or type `wf unfreeze {frozen[taken[0]].task}`"
                )
            ]
        try:
            with self._restamping():
                counts = self._tree.update(wanted, kept, is_told_to_stop)
        except OSError as error:
            message = f"cannot publish {display_path(os.fsdecode(error.filename or self._tree.folder))}: {error.strerror}"
            remedies = filter(
                None, [remedy_for(error), "the results are kept, and the same command publishes them"]
            )
            return [Problem(message, hint="; ".join(remedies))]
        self._services.reporter.report.published = counts
        if edited := self._tree.abandoned:
            self._services.observer.notice(
                f"warning: {abbreviate(edited)} in {counts.folder} is no longer current, but was edited, so it stays"
            )
        if not (in_the_way := self._tree.in_the_way):
            return []
        message = (
            f"{plural(len(in_the_way), 'file')} cannot be published in {counts.folder}, because what is there "
            f"was edited, or does not come from these results: {abbreviate(in_the_way, 20)}"
        )
        return [Problem(message, hint="move that away and run again, or name another folder with --publish")]

    def warn_if_outdated(self) -> None:
        """Say so if the tree, which is left as it was, holds files that the results no longer do."""
        known_tasks = KnownTasks(self._frontend)
        try:
            wanted = self._wanted()
        except PipelineError:
            wanted = {}
        held = self._tree.sources
        outdated = [
            path
            for path, source in held.items()
            if not (
                self._is_in_place(source)
                and (source.task in self._journal.frozen or known_tasks.may_have(source.task))
            )
        ]
        outdated += [
            path
            for path, source in wanted.items()
            if held and path not in outdated and (path not in held or held[path].digest != source.digest)
        ]
        if outdated:
            self._services.observer.notice(
                f"warning: {display_path(self._tree.folder)} was left as it was, and is now outdated: "
                f"{abbreviate(outdated, 3)}"
            )

    def _is_in_place(self, source: Source) -> bool:
        result = self._journal.results.get(source.task)
        return bool(result and (state := result.files.get(source.file)) and state.digest == source.digest)

    def _wanted(self) -> dict[str, Source]:
        wanted: dict[str, Source] = {}
        for place, value in self._frontend.published():
            for task in tasks_in(needs_of([value])):
                start = f"./{place}".removesuffix("./")
                self._places[task] += (
                    [start] if place.endswith("/") else [f"{start}/", f"./{base_of(place)}.", start]
                )
            for path, result, file in self._files(place, value):
                source = Source(result.task, file, result.files[file].digest)
                if path == SUMS or (other := wanted.setdefault(path, source)) != source:
                    first = "wf's checksums" if path == SUMS else f"{other.task}/{other.file}"
                    message = f"{first} and {source.task}/{file} would both be published as {path}"
                    raise user_error(message, hint="put the columns that tell them apart in the path")
        for path in wanted:
            parent = path
            while parent := os.path.dirname(parent):
                if parent in wanted:
                    raise user_error(
                        f"{parent} would be published both as a file and as the folder of {path}"
                    )
        return wanted

    def _files(self, place: str, value: Value) -> Iterator[tuple[str, Result, str]]:
        """Yield the path, result and file of all that an output brings to its place in the tree."""
        for leaf in leaves([value]):
            if not isinstance(leaf, OutputRef | OutputFileRef):
                continue
            if (
                leaf.task.state is not State.DONE
                or not (result := leaf.task.result)
                or result.task in self._outdated
            ):
                continue
            if isinstance(leaf, OutputFileRef):
                own, files = leaf.path if leaf.path in leaf.files else f"{leaf.path}/", list(leaf.files)
            else:
                own, files = result.paths[leaf.output], result.outputs[leaf.output].copy()
                others = (name for name in result.outputs if name not in leaf.task.step.temp_outputs)
                files += [result.paths[name] for name in others if is_index(result.paths[name], own)]
            inside, own = folder_prefix(own) if own.endswith("/") else None, own.rstrip("/")
            is_item = isinstance(value, ValueList) or (inside is None and place.endswith("/"))
            new = os.path.normpath(f"{place}/{basename(own)}" if is_item else place)
            for file in files:
                if inside is not None and file.startswith(inside):
                    path = os.path.normpath(f"{new}/{file.removeprefix(inside)}")
                else:
                    path = (
                        new + file[len(own) :]
                        if f"{file}.".startswith(f"{own}.")
                        else base_of(new) + file[len(base_of(own)) :]
                    )
                yield path, result, file

    @contextmanager
    def _restamping(self) -> Iterator[None]:
        """Record the new `ctime` of results that gain or lose a hard link, or the next run would read them again."""
        touched: dict[str, set[str]] = {}

        def before_change(source: Source) -> None:
            if self._is_in_place(source):
                found = status_of(f"{self._layout.current(source.task)}/{source.file}")
                if found and self._journal.results[source.task].files[source.file].matches(found):
                    touched.setdefault(source.task, set()).add(source.file)

        self._tree.before_change = before_change
        yield
        for task, files in touched.items():
            result, changed = self._journal.results[task], {}
            for file in files:
                if found := status_of(f"{self._layout.current(task)}/{file}"):
                    state = replace(result.files[file], ctime_ns=found.st_ctime_ns)
                    if state != result.files[file] and state.matches(found):
                        changed[file] = state
            if changed and task not in self._journal.begun:
                self._journal.record(replace(result, files=result.files | changed))
