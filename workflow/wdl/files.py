"""What the paths in a running workflow stand for: inputs, calls' outputs, and files that `write_` functions made."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from WDL import Error, Tree, Value

from steps.attempt import WDL_OUTPUTS
from steps.files import digest_of
from steps.wdl.library import MOST_READ_BYTES, Files, has_paths, scratch
from workflow.model.errors import Position
from workflow.model.names import is_watched
from workflow.model.records import Result
from workflow.model.task import File, Leaf, OutputFileRef, Task
from workflow.state.objects import Objects
from workflow.state.storage import at_hand
from workflow.wdl.inputs import find_path

# No file is there. It is where files that a workflow writes seem to be, until a task or the outputs get a copy.
WRITTEN_IN = "/wf-written"


class _Place(NamedTuple):
    """The `folder` in which a result belongs, and the one in which it was found, with the inode that that had."""

    folder: str
    found_in: str
    inode: int

    def now(self) -> str:
        """Return where the result is. A plan never moves it, and after a run has, another may be where it was found."""
        with suppress(OSError):
            if self.found_in != self.folder and os.lstat(self.found_in).st_ino == self.inode:
                return self.found_in
        return self.folder


class WorkflowFiles(Files):
    """The files of one pass through a workflow. `known` has what each path that has been met stands for."""

    def __init__(self, inputs: list[File]) -> None:
        super().__init__("", WRITTEN_IN)
        self.known: dict[str, Leaf] = {file.path: file for file in inputs}
        # By task and attempt. Then the tasks by their folders.
        self._places: dict[tuple[Task, str], _Place] = {}
        self._owners: dict[str, Task] = {}
        self._objects = Objects()
        self._outputs: dict[str, dict[str, object]] = {}

    def accept(self, task: Task, result: Result, folder: str, found_in: str) -> None:
        inode = 0 if found_in == folder else os.lstat(found_in).st_ino
        self._places[task, result.attempt], self._owners[folder] = _Place(folder, found_in, inode), task

    def resolve(self, path: str) -> str:
        return path if path.startswith("/") else find_path(path, self.base, None)

    def real(self, path: str) -> str:
        if is_watched(path):
            return self._stand_in(path)
        if (owner := self._owner_of(path)) and owner.result:
            place = self._places[owner, owner.result.attempt]
            return place.now() + path[len(place.folder) :]
        return super().real(path)

    def readable(self, path: str) -> str:
        if is_watched(path) and os.path.getsize(copy := self._stand_in(path)) <= MOST_READ_BYTES:
            self._objects.s3.download(path, copy, self._objects.members(path)[path].etag)
        return at_hand(self.real(path))

    def _stand_in(self, url: str) -> str:
        """Return an empty file of the size of what is at an address in S3."""
        if not (members := self._objects.members(url)):
            raise Error.InputError(f"{url} does not exist")
        with open(path := f"{scratch().name}/{digest_of(url.encode())}", "ab") as file:
            file.truncate(members[url].size if url in members else sum(one.size for one in members.values()))
        return path

    def _owner_of(self, path: str) -> Task | None:
        while path and path not in self._owners:
            path = path.rpartition("/")[0]
        return self._owners.get(path)

    def output(self, task: Task, decl: Tree.Decl) -> Value.Base:
        assert task.result
        folder = (place := self._places[task, attempt := task.result.attempt]).folder
        if attempt not in self._outputs:
            self._outputs[attempt] = json.loads(Path(at_hand(f"{place.now()}/{WDL_OUTPUTS}")).read_bytes())
        value = Value.from_json(decl.type, self._outputs[attempt].get(decl.name))

        def placed(one: Value.File | Value.Directory) -> str:
            self.leaf_of(path := os.path.normpath(f"{folder}/{one.value}"))
            return path

        return Value.rewrite_paths(value, placed) if has_paths(decl.type) else value

    def leaf_of(self, path: str, at: Position | None = None) -> Leaf:
        if path not in self.known:
            leaf: Leaf = File(path, at)
            if (owner := self._owner_of(path)) and (result := owner.result):
                inside = os.path.relpath(path, self._places[owner, result.attempt].folder)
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
