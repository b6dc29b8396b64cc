"""Turning a task's symbolic values into the words, files and arguments of one attempt."""

from collections.abc import Callable, Mapping
from pathlib import PurePath
from typing import Any

from steps.attempt import Staging
from workflow.model.names import download_path, is_url
from workflow.model.task import (
    File,
    Flagged,
    Joined,
    Lines,
    OutputFileRef,
    OutputRef,
    RuntimeValue,
    Task,
    Value,
    ValueList,
)


class Rendering:
    """Renders one task's values. `folder` is its attempt's, and `given` has the values of `RuntimeValue`s."""

    def __init__(self, task: Task, results: str, folder: str, given: Mapping[str, object]) -> None:
        self._task = task
        self._results, self.folder, self.given = results, folder, given
        # Set for a task whose inputs are staged: that, and the function from an input's path to the one that it is told.
        self.staging: Staging | None = None
        self.place: Callable[[str], str] = str
        # What `lines` needs written into the attempt's folder.
        self.lists: dict[str, list[str]] = {}

    def env(self) -> dict[str, str]:
        named = {name: self.words(self.field(f"env.{name}")) for name in self._task.step.env}
        return {name: words[0] for name, words in named.items() if words}

    def arguments(self) -> dict[str, Any]:
        """Return the arguments of a Python step's function, as `PythonCall.arguments` holds them."""
        given = {
            label.partition(".")[2]: self.argument(self.field(label)) for label in self._task.step.arguments
        }
        step = self._task.step
        for name, output in step.outputs.items():
            paths = [["path", str(PurePath(path))] for path in self.words(self.field(f"out.{name}"))]
            if not output.is_glob and (step.is_iterative or not output.type):
                given[name] = ["list", paths] if output.is_files else paths[0]
        return given

    def field(self, label: str) -> Value:
        return self._task.value(label)

    def words(self, value: Value) -> list[str]:
        """Return a value as a script gets it: one word for each item, with files as absolute paths."""
        if isinstance(value, str):
            return [value]
        if isinstance(value, OutputRef):
            assert value.task.result
            path = value.task.result.paths[value.output].removeprefix("./")
            return [self.place(f"{self._results}/{value.task.name}/{path}".removesuffix("/"))]
        if isinstance(value, File):
            return [
                self.place(
                    download_path(f"{self._results}/.wf", value.path) if is_url(value.path) else value.path
                )
            ]
        if isinstance(value, OutputFileRef):
            return [self.place(f"{self._results}/{value.task.name}/{value.path}")]
        if isinstance(value, ValueList):
            return [word for item in value.items for word in self.words(item)]
        if isinstance(value, RuntimeValue):
            return [] if self.given.get(value.name) is None else [str(self.given[value.name])]
        if isinstance(value, Joined):
            return [value.separator.join(self.words(value.parts))]
        if isinstance(value, Flagged):
            return [word for item in self.words(value.parts) for word in (value.flag, item)]
        if isinstance(value, Lines):
            name = f"list{len(self.lists) + 1}.txt"
            # Taken first, because the items may hold another such list.
            self.lists[name] = []
            self.lists[name] = self.words(value.parts)
            return [f"{self.folder}/{name}"]
        return (
            [word for item in value.values() for word in self.words(item)] if isinstance(value, dict) else []
        )

    def argument(self, value: Value) -> Any:
        if isinstance(value, dict):
            return ["map", {name: self.argument(item) for name, item in value.items()}]
        if isinstance(value, ValueList):
            return ["list", [self.argument(item) for item in value.items]]
        words = self.words(value)
        if isinstance(value, Flagged):
            return ["list", words]
        if isinstance(value, File | OutputRef | OutputFileRef | Lines):
            return ["path", words[0]]
        return words[0] if words else None
