"""An attempt's tracked inputs. The files of a large folder are listed in an inventory that all its readers share."""

import os
from collections import ChainMap
from collections.abc import Mapping
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec

from steps.attempt import Attempt
from steps.files import FileState, restored, storable


class Inventory:
    """The files of a large input folder, of which `count` are not litter, and its companions."""

    def __init__(self, folder: str, count: int, states: dict[str, FileState]) -> None:
        self.folder, self.count = folder, count
        # Replaced, and never altered, when a file turns out to have been touched: running tasks hold the old one.
        self.states = states
        self.by_inode = {state.inode: path for path, state in states.items()}
        self.subfolders = {folder.rstrip("/")}
        for path in states:
            while (path := os.path.dirname(path)) not in self.subfolders and path != "/":
                self.subfolders.add(path)
        # In this process: when all of it was last found unchanged, how long that took, and the steps whose last
        # task was over in about that time.
        self.checked_at, self.check_seconds = float("-inf"), 0.0
        self.quick_steps: set[str] = set()

    @cached_property
    def real_folders(self) -> set[str]:
        """Where it and its subfolders lie, with links resolved."""
        top = os.path.normpath(self.folder)
        return {
            os.path.realpath(one)
            for one in self.subfolders
            if f"{os.path.normpath(one)}/".startswith(f"{top}/")
        }

    def encoded(self) -> bytes:
        states = {storable(path): state for path, state in self.states.items()}
        return msgspec.json.encode((storable(self.folder), self.count, states))


@lru_cache(maxsize=16)
def read_inventory(file: str) -> Inventory:
    folder, count, states = msgspec.json.decode(
        Path(file).read_bytes(), type=tuple[str, int, dict[str, FileState]]
    )
    return Inventory(restored(folder), count, {restored(path): state for path, state in states.items()})


def declared_inputs(attempt: Attempt) -> Mapping[str, FileState]:
    """Return the state of each of an attempt's tracked files, by its path."""
    return ChainMap(attempt.inputs, *(read_inventory(file).states for file in attempt.inventories))


def inputs_by_inode(attempt: Attempt) -> Mapping[int, str]:
    own = {state.inode: path for path, state in attempt.inputs.items()}
    return ChainMap(own, *(read_inventory(file).by_inode for file in attempt.inventories))
