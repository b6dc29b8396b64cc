"""Paths as records hold them: relative to the results, an input or the project, so that those can move.

`results:align/a/x.bai`, `project:lib/x.R` and `beside:ref.fa/ref.fa.fai` are such names. The last is in the
folder of the input ref.fa; `beside2:` would be in that of the second input with that name.
"""

import os
from collections.abc import Callable, Iterable
from functools import cached_property

from steps.files import restored, storable

RESULTS, PROJECT, BESIDE = "results:", "project:", "beside"


def stem(path: str) -> str:
    """Return what a file's name shares with its indexes: all up to the first dot."""
    name = os.path.basename(path)
    return name[:1] + name[1:].partition(".")[0]


class Anchors:
    """Converts between paths and their recorded names, for one task in one project."""

    def __init__(self, project: str, results: str, inputs: Callable[[], Iterable[str]] = tuple) -> None:
        """`inputs` gives the paths of a task's tracked inputs, in the order that its fingerprint fixes."""
        self.project, self.results, self._inputs = project, results, inputs

    @cached_property
    def _folders(self) -> dict[str, str]:
        """The folder of each input outside the results, by its anchor, such as `beside:ref.fa`."""
        folders: dict[str, str] = {}
        counts: dict[str, int] = {}
        for path in dict.fromkeys(self._inputs()):
            if not path.startswith(f"{self.results}/"):
                folder, name = os.path.split(os.path.normpath(path))
                counts[name] = count = counts.get(name, 0) + 1
                folders[f"{BESIDE}{count if count > 1 else ''}:{name}"] = folder
        return folders

    @cached_property
    def by_folder(self) -> dict[str, dict[str, str]]:
        """For each folder that holds an input, the anchor of each stem there."""
        found: dict[str, dict[str, str]] = {}
        for anchor, folder in self._folders.items():
            found.setdefault(folder, {}).setdefault(stem(anchor.partition(":")[2]), anchor)
        return found

    def is_companion(self, path: str) -> bool:
        """Return whether a path lies beside an input and shares its stem, as an index does."""
        folder, below = self._input_folder(path)
        return bool(folder) and stem(below.partition("/")[0]) in self.by_folder[folder]

    def _input_folder(self, path: str) -> tuple[str, str]:
        folder = path if self.by_folder else ""
        while folder and folder not in self.by_folder:
            folder = folder.rpartition("/")[0]
        return folder, path[len(folder) + 1 :]

    def name_of(self, path: str, follows_inputs: bool = True) -> str:
        """Return the name to record for a path. A companion follows its input; so does any near one, if `follows_inputs`."""
        if f"{path}/".startswith(f"{self.results}/"):
            return storable(RESULTS + path[len(self.results) + 1 :])
        folder, below = self._input_folder(path)
        in_project = f"{path}/".startswith(f"{self.project}/")
        if folder:
            anchors = self.by_folder[folder]
            anchor = anchors.get(stem(below.partition("/")[0]))
            is_nearer = not in_project or len(folder) >= len(self.project)
            if anchor or (follows_inputs and is_nearer):
                return storable(f"{anchor or next(iter(anchors.values()))}/{below}")
        return storable(PROJECT + path[len(self.project) + 1 :] if in_project else path)

    def path_of(self, name: str) -> str:
        """Return the path that a recorded name means now, or "" if the task no longer has the input that it names."""
        name = restored(name)
        if name.startswith(BESIDE):
            anchor, _, below = name.partition("/")
            return f"{self._folders[anchor]}/{below}".rstrip("/") if anchor in self._folders else ""
        for prefix, folder in ((RESULTS, self.results), (PROJECT, self.project)):
            if name.startswith(prefix):
                return f"{folder}/{name.removeprefix(prefix)}".rstrip("/")
        return name

    def shown(self, name: str) -> str:
        """Return a recorded name as a message gives it: a path, from the project's folder if it lies in that."""
        anchor, _, below = restored(name).partition("/")
        path = self.path_of(name) or f"{below or 'the folder'} beside {anchor.partition(':')[2]}"
        text = "the project's folder" if path == self.project else path.removeprefix(f"{self.project}/")
        return os.fsencode(text).decode(errors="backslashreplace").replace("\n", "\\n")
