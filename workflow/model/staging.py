"""Choosing where each of a task's inputs is staged, for tasks that were written for another engine."""

import os
from collections.abc import Callable, Collection, Mapping
from pathlib import PurePath
from typing import Protocol

from steps.attempt import Staging
from workflow.model.records import Manifest
from workflow.model.render import Rendering
from workflow.model.task import Task, Value

# The start of the label of a field that repeats a cell or a value that stands under `with`; its end, if it stands alone.
PASTED, ALONE = "pasted ", " alone"


class Stager:
    """Gives each input a path in the staging folder. Files that lie together stay together, and others apart."""

    def __init__(
        self, staging: Staging, shown: str, folders: Collection[str] = (), rename: Callable[[str], str] = str
    ) -> None:
        """`shown` is how the task is told of the staging folder. What lies in one of the input `folders` stays in it."""
        self._staging, self._shown, self._folders, self._rename = staging, shown, folders, rename
        self._numbers: dict[str, int] = {}
        # The input that each path stands for.
        self.sources: dict[str, str] = {}

    def place(self, path: str) -> str:
        above = map(str, reversed(PurePath(path).parents)) if self._folders else ()
        top = next((folder for folder in above if folder in self._folders), path)
        folder, name = os.path.split(top)
        while True:
            link = f"{self._numbers.setdefault(folder, len(self._numbers))}/{self._rename(name)}"
            if self._staging.links.setdefault(link, top) == top:
                break
            folder += "\0"
        self.sources[staged := f"{self._shown}/{link}{path[len(top) :]}"] = path
        return staged


class Runner(Protocol):
    """What runs a step in place of a script: a WDL task, or a Snakemake wrapper."""

    # Its entries in the fingerprint, the text that is searched for variables and paths, and the files that it is in.
    recipe: Manifest
    code: str
    files: list[str]

    def script(self, task: Task, values: Mapping[str, Value], rendering: Rendering) -> str:
        """Return a task's bash, and set `rendering.staging`. `values` are the task's, by label."""
