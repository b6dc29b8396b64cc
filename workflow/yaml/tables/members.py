"""What the paths in a written table stand for: the writer's own files, or inputs that it passes on."""

import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import takewhile

from msgspec.structs import replace

from steps.attempt import WORK
from steps.outputs import folder_prefix, stem_of
from workflow.model.names import is_url
from workflow.model.records import Result
from workflow.model.task import File, OutputFileRef, OutputRef, Task, file_leaves

# A task that wrote `$PWD/x` means its results, wherever they now are.
_PRIVATE = re.compile(rf".*/\.wf/attempts/[^/]+/[^/]+/{WORK}/")


class Members:
    """The files of one task's result."""

    def __init__(self, task: Task, result: Result) -> None:
        self._task, self._result = task, result
        self._paths = sorted(result.files)
        self._outputs = {name: set(members) for name, members in result.outputs.items()}
        self._named: set[str] = set()
        self._stems: Counter[str] = Counter()

    def set_named(self, paths: Iterable[str]) -> None:
        """Files that have a cell of their own are nobody's companions."""
        self._named = set(paths)
        self._stems = Counter(map(stem_of, self._named))

    def at(self, path: str) -> OutputFileRef:
        if path in self._result.files:
            # Of part.1.bam and part.2.bam, each has only its own index.
            start = stem_of(path) if self._stems[stem_of(path)] < 2 else os.path.splitext(path)[0]
            beside = (other for other in self._from(f"{start}.") if "/" not in other[len(start) :])
            files = (path, *(other for other in beside if other != path and other not in self._named))
        else:
            files = tuple(self._from(f"{path}/"))
        outputs = (name for name, members in self._outputs.items() if not members.isdisjoint(files))
        return OutputFileRef(self._task, path, files, tuple(outputs))

    def _from(self, start: str) -> Iterator[str]:
        following = (self._paths[at] for at in range(bisect_left(self._paths, start), len(self._paths)))
        return takewhile(lambda path: path.startswith(start), following)


class Writer:
    def __init__(self, task: Task, result: Result, folder: str) -> None:
        self._task, self._result, self._folder = task, result, folder
        self.own = Members(task, result)
        self._others: dict[Task, Members] = {}

    def inside(self, path: str) -> str | None:
        if private := _PRIVATE.match(path):
            return path[private.end() :]
        return path.removeprefix(f"{self._folder}/") if path.startswith(f"{self._folder}/") else None

    def vouches_for(self, paths: Iterable[str]) -> bool:
        """If it ran before it had a table of paths, only its outputs were tracked, and not what it passes on."""
        return self._result.reads is not None or all(map(self._is_in_output, paths))

    def _is_in_output(self, path: str) -> bool:
        result, inside = self._result, self.inside(path)
        if inside in result.files:
            return True
        folders = (folder_prefix(one) for one in result.paths.values() if one.endswith("/"))
        return inside is not None and f"{inside}/".startswith(tuple(folders))

    def resolve(self, path: str) -> File | OutputRef | OutputFileRef | None:
        """None for a path that has nothing to do with the task."""
        if (inside := self.inside(path)) is not None:
            return self.own.at(inside)
        above = path
        while above.strip("/"):
            if found := self._inputs.get(above):
                if above == path and not isinstance(found, Task):
                    return found
                below = path[len(above) + 1 :]
                if isinstance(found, File):
                    return replace(found, path=f"{found.path}/{below}")
                if isinstance(found, Task) and found.result:
                    if found not in self._others:
                        self._others[found] = Members(found, found.result)
                    return self._others[found].at(below)
            above = above.rpartition("/")[0]
        return None

    @cached_property
    def _inputs(self) -> dict[str, File | OutputRef | OutputFileRef | Task]:
        """Its inputs and their producers, by the paths that they had when it ran. The project may have moved."""
        found: dict[str, File | OutputRef | OutputFileRef | Task] = {}
        given = file_leaves(self._task)
        for path, leaf in zip(self._result.resolved_reads, given, strict=False):
            if isinstance(leaf, File) and not is_url(leaf.path):
                found[path] = replace(leaf, path=os.path.realpath(leaf.path))
        for path, leaf in zip(self._result.reads or [], given, strict=False):
            found[path] = leaf
            if not isinstance(leaf, File) and leaf.task.result:
                inside = leaf.path if isinstance(leaf, OutputFileRef) else leaf.task.result.paths[leaf.output]
                found.setdefault(path.removesuffix(f"/{inside.rstrip('/')}"), leaf.task)
        return found
