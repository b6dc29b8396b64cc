"""A task's values as the words, files and arguments of one attempt."""

from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

from workflow.model.task import Task
from workflow.model.values import File, Flagged, Given, Joined, Lines, Made, Many, Member, Value
from workflow.software.downloads import download_path
from workflow.yaml.bash import assignment
from workflow.yaml.syntax.params import is_url
from workflow.yaml.tasks.slots import decimal


class Rendering:
    def __init__(self, task: Task, results: str, folder: str, given: Mapping[str, object]) -> None:
        assert task.values is not None
        self._task, self._values, self._binder = task, task.values, task.step.binder
        self._results, self._folder, self._given = results, folder, given
        # What `lines` needs written into the attempt's folder.
        self.lists: dict[str, list[str]] = {}

    def script(self) -> str:
        lines = []
        for index, (place, slot, _) in enumerate(self._binder.slots):
            words = self.words(self._values[place])
            lines.append(
                assignment(index, [decimal(word) or "0" for word in words] if slot.arithmetic else words)
            )
        return "\n".join([*lines, self._binder.body])

    def env(self) -> dict[str, str]:
        named = {name: self.words(self.field(f"env.{name}")) for name in self._task.step.declared.env}
        return {name: words[0] for name, words in named.items() if words}

    def arguments(self) -> dict[str, Any]:
        declared = self._task.step.declared
        inputs = {name: self.argument(self.field(f"in.{name}")) for name in declared.inputs}
        values = {name: self.argument(self.field(f"with.{name}")) for name in declared.values}
        outputs = {
            name: ["path", str(PurePath(path))]
            for name, path in self._binder.output_paths(self._task).items()
        }
        return inputs | values | outputs

    def field(self, label: str) -> Value:
        return self._values[self._binder.places[label]]

    def words(self, value: Value) -> list[str]:
        if isinstance(value, str):
            return [value]
        if isinstance(value, Made):
            assert value.task.result
            path = value.task.result.paths[value.output].removeprefix("./")
            return [f"{self._results}/{value.task.name}/{path}".removesuffix("/")]
        if isinstance(value, File):
            return [download_path(f"{self._results}/.wf", value.path) if is_url(value.path) else value.path]
        if isinstance(value, Member):
            return [f"{self._results}/{value.task.name}/{value.path}"]
        if isinstance(value, Many):
            return [word for item in value.items for word in self.words(item)]
        if isinstance(value, Given):
            return [] if self._given.get(value.name) is None else [str(self._given[value.name])]
        if isinstance(value, Joined):
            return [value.separator.join(self.words(value.parts))]
        if isinstance(value, Flagged):
            return [word for item in self.words(value.parts) for word in (value.flag, item)]
        if isinstance(value, Lines):
            name = f"list{len(self.lists) + 1}.txt"
            # Taken first, because the items may hold another such list.
            self.lists[name] = []
            self.lists[name] = self.words(value.parts)
            return [f"{self._folder}/{name}"]
        return (
            [word for item in value.values() for word in self.words(item)] if isinstance(value, dict) else []
        )

    def argument(self, value: Value) -> Any:
        if isinstance(value, dict):
            return ["map", {name: self.argument(item) for name, item in value.items()}]
        if isinstance(value, Many):
            return ["list", [self.argument(item) for item in value.items]]
        words = self.words(value)
        if isinstance(value, Flagged):
            return ["list", words]
        if isinstance(value, File | Made | Member | Lines):
            return ["path", words[0]]
        return words[0] if words else None
