"""The `publish` key: the path that each task's output gets, and the clashes that show before a run."""

import posixpath
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

from msgspec import Struct
from msgspec.structs import replace

from workflow.model.errors import PipelineError, Position, Problems, TaskProblems, user_error
from workflow.model.names import PUBLISHING, SUMS
from workflow.model.task import (
    Awaited,
    LeftOut,
    OutputFileRef,
    OutputRef,
    Pending,
    Row,
    Task,
    Value,
    ValueList,
    is_absent,
    leaves,
)
from workflow.yaml.syntax.declaration import DeclaredStep
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.syntax.placeholders import Placeholder, Template
from workflow.yaml.tasks.expansion import Budget, StepTasks
from workflow.yaml.tasks.formulas import Compiler, Names
from workflow.yaml.tasks.terms import Formula, Scope
from workflow.yaml.tasks.words import filled_path, inner_path


class _Entry(Struct):
    """An entry of `publish`, compiled for the keys of one step."""

    path: Template
    keys: StepTasks
    parts: list[Formula]
    source: Formula

    def place(self, task: Task) -> tuple[str, Value] | None:
        """Return the path and the output for one key, or None if it has nothing to publish."""
        value = self.source.evaluate(Scope(task, wants_files=True))
        if is_absent(value):
            return None
        if not all(isinstance(leaf, OutputRef | OutputFileRef | Awaited) for leaf in leaves([value])):
            hint = "have a step copy it, and publish that step's output"
            raise user_error(f"for {task}, this is not an output of a step", self.path.position, hint)
        return _within_tree(
            filled_path(self.path, [part.evaluate(Scope(task)) for part in self.parts]), self.path
        ), value


class Publication:
    """What a pipeline publishes."""

    def __init__(self, names: Names, problems: Problems) -> None:
        self._names = names
        # The alternatives of an `or` make a list of entries, one for each step's keys.
        self._entries: list[list[_Entry]] = []
        self.paths_by_step: dict[str, list[str]] = {}
        for path, source in names.declaration.publish:
            with suppress(AlreadyReported), problems.collecting():
                self._entries.append(self._compiled(path, source))

    def _compiled(self, path: Template, source: Placeholder) -> list[_Entry]:
        _within_tree("x".join(path.texts), path)
        for one in path.placeholders:
            if wrong := [term for term in one.terms if term.step or term.scope not in ("", "params")]:
                raise user_error(
                    f"{wrong[0]} cannot be in a published path", one.position, "use columns and params"
                )
        source = replace(source, terms=(*source.terms[:-1], replace(source.terms[-1], optional=True)))
        entries = []
        for keys in self._keys_for(path, source):
            compiler = Compiler(keys, self._names)
            entries.append(_Entry(path, keys, [], compiler.placeholder(source)))
            for step, output in compiler.outputs:
                if step.declared.outputs[output].temp:
                    message = f"{step.name}.{output} is temp, and so cannot be published"
                    raise user_error(message, source.position, "remove its `temp`")
                if path.source not in self.paths_by_step.setdefault(step.name, []):
                    self.paths_by_step[step.name].append(path.source)
            entries[-1].parts = [compiler.placeholder(one) for one in path.placeholders]
        return entries

    def _keys_for(self, path: Template, source: Placeholder) -> list[StepTasks]:
        """Return the steps for whose tasks an entry is worked out. With `[*]`, the path's columns are the key."""
        whole = self._names.steps[""]
        assert whole
        targets = [Compiler(whole, self._names).target(term.scope, source.position) for term in source.terms]
        if any(term.many for term in source.terms):
            each = {
                term.name: one.position for one in path.placeholders for term in one.terms if term.is_column
            }
            return [StepTasks(DeclaredStep("publish", source.position, each=each), whole.catalog, Budget())]
        if len({target.each for target in targets}) > 1:
            hint = "give each an entry of its own"
            raise user_error(
                "the steps on both sides of `or` must have the same `each` here", source.position, hint
            )
        return list(dict.fromkeys(targets))

    def places(self, errors: TaskProblems) -> Iterator[tuple[str, Value, Position]]:
        """Yield each path with its output and its entry's position, as far as the tasks are known."""
        for alternatives in self._entries:
            seen: set[Row] = set()
            for entry in alternatives:
                for task in entry.keys.known_tasks():
                    if task.key not in seen:
                        seen.add(task.key)
                        try:
                            if found := entry.place(task):
                                yield *found, entry.path.position
                        except (Pending, LeftOut):
                            pass
                        except PipelineError as error:
                            errors.add(task, error)

    def check(self, problems: Problems) -> None:
        """Report two outputs that would have one path."""
        errors, taken = TaskProblems(), dict[str, OutputRef | OutputFileRef | Awaited]()
        files, places = set[str](), dict[str, Position]()
        for place, value, at in self.places(errors):
            outputs = [one for one in leaves([value]) if isinstance(one, OutputRef | OutputFileRef | Awaited)]
            for output in outputs:
                for path in _paths_for(place, output, isinstance(value, ValueList), len(outputs) > 1):
                    places[path] = at
                    if isinstance(output, OutputRef) and not output.task.output_paths()[
                        output.output
                    ].endswith("/"):
                        files.add(path)
                    if (other := taken.setdefault(path, output)) != output:
                        message = (
                            f"{other.task.name} and {output.task.name} would both be published as {path}"
                        )
                        hint = "put the columns that tell them apart in the path"
                        errors.add(output.task, user_error(message, at, hint))
        for path, at in places.items():
            for parent in files.intersection(map(str, PurePosixPath(path).parents)):
                message = f"{parent} would be published both as a file and as the folder of {path}"
                errors.add(path, user_error(message, at, "rename one"))
        problems.extend(errors.grouped())


def _paths_for(
    place: str, output: OutputRef | OutputFileRef | Awaited, is_item: bool, is_gathered: bool
) -> list[str]:
    """Return the paths that an output will take up, as far as its task's declared paths tell."""
    if isinstance(output, OutputFileRef) or output.task.values is None:
        return []
    declared = output.task.step.outputs[output.output]
    if declared.is_glob:
        return [] if is_gathered else [posixpath.normpath(place)]
    own = [str(path) for path in leaves([output.task.value(f"out.{output.output}")])]
    if not is_item and (own[0].endswith("/") or not place.endswith("/")):
        return [posixpath.normpath(place)]
    return [posixpath.normpath(f"{place}/{posixpath.basename(path.rstrip('/'))}") for path in own]


def _within_tree(path: str, template: Template) -> str:
    if (normal := inner_path(path)) is None:
        hint = "write a relative path with no .. in it; --publish names the folder"
        raise user_error(f'the path "{template.source}" leaves the published folder', template.position, hint)
    if normal.partition("/")[0] in (SUMS, PUBLISHING):
        raise user_error(
            f"wf itself writes {normal.partition('/')[0]} there", template.position, "choose another name"
        )
    return normal
