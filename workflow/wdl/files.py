"""What the paths in a running workflow stand for: inputs, calls' outputs, and files that `write_` functions made."""

import json
import os
from pathlib import Path

from WDL import Tree, Value

from steps.wdl.library import Files, has_paths
from steps.wdl.outputs import ALL_OUTPUTS
from workflow.model.errors import Position
from workflow.model.records import Result
from workflow.model.task import File, Leaf, OutputFileRef, Task
from workflow.wdl.inputs import find_path

# No file is there. It is where files that a workflow writes seem to be, until a task or the outputs get a copy.
WRITTEN_IN = "/wf-written"


class WorkflowFiles(Files):
    """The files of one pass through a workflow. `known` has what each path that has been met stands for."""

    def __init__(self, inputs: list[File]) -> None:
        super().__init__("", WRITTEN_IN)
        self.known: dict[str, Leaf] = {file.path: file for file in inputs}
        # By task and attempt: where its result belongs, and where it was found. Then the same by the first of those.
        self._places: dict[tuple[Task, str], tuple[str, str]] = {}
        self._owners: dict[str, Task] = {}
        self._outputs: dict[Task, dict[str, object]] = {}

    def accept(self, task: Task, result: Result, folder: str, found_in: str) -> None:
        self._places[task, result.attempt], self._owners[folder] = (folder, found_in), task

    def resolve(self, path: str) -> str:
        return path if path.startswith("/") else find_path(path, self.base, None)

    def real(self, path: str) -> str:
        # In a plan, an earlier result that would come back has not been moved.
        if (owner := self._owner_of(path)) and owner.result:
            folder, found_in = self._places[owner, owner.result.attempt]
            if found_in != folder and os.path.isdir(found_in) and not os.path.islink(found_in):
                return found_in + path[len(folder) :]
        return super().real(path)

    def _owner_of(self, path: str) -> Task | None:
        while path and path not in self._owners:
            path = path.rpartition("/")[0]
        return self._owners.get(path)

    def output(self, task: Task, decl: Tree.Decl) -> Value.Base:
        assert task.result
        folder = self._places[task, task.result.attempt][0]
        if task not in self._outputs:
            self._outputs[task] = json.loads(Path(self.real(f"{folder}/{ALL_OUTPUTS}")).read_bytes())
        value = Value.from_json(decl.type, self._outputs[task].get(decl.name))

        def placed(one: Value.File | Value.Directory) -> str:
            self.leaf_of(path := os.path.normpath(f"{folder}/{one.value}"))
            return path

        return Value.rewrite_paths(value, placed) if has_paths(decl.type) else value

    def leaf_of(self, path: str, at: Position | None = None) -> Leaf:
        if path not in self.known:
            leaf: Leaf = File(path, at)
            if (owner := self._owner_of(path)) and (result := owner.result):
                inside = os.path.relpath(path, self._places[owner, result.attempt][0])
                start = "" if inside == "." else f"{inside}/"
                files = (
                    [inside]
                    if inside in result.files
                    else [file for file in result.files if file.startswith(start)]
                )
                if files or f"{inside}/" in result.paths.values():
                    leaf = OutputFileRef(owner, inside, tuple(files), ())
            self.known[path] = leaf
        return self.known[path]
