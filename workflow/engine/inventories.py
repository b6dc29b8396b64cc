"""Writing the inventory of each large input folder once, for all the attempts that read it."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

from msgspec import Struct

from steps.files import FileState, digest_of, write_atomically
from steps.inputs import Inventory

# A folder with fewer files is listed in each attempt.
MANY_FILES = 64


class Written(Struct, frozen=True, dict=True):
    """An inventory, with its file and the size of all that it lists."""

    inventory: Inventory
    file: str
    size: int

    @cached_property
    def linked(self) -> list[str]:
        """The files that lie elsewhere, behind links."""
        folder = self.inventory.folder
        real = os.path.realpath(folder)
        return [one for one in self.inventory.states if os.path.realpath(one) != real + one[len(folder) :]]


class Inventories:
    """The inventories of one run, in the folder of its attempts."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._written: dict[tuple[str, object], Written] = {}

    def of(
        self, folder: str, version: object, listed: Callable[[], tuple[int, dict[str, FileState]]]
    ) -> Written:
        """Return a folder's inventory. `listed` gives its count and files, and is called once for each `version`."""
        if (folder, version) not in self._written:
            content = (inventory := Inventory(folder, *listed())).encoded()
            write_atomically(file := f"{self._folder}/{digest_of(content)}.json", content)
            size = sum(state.size for state in inventory.states.values())
            self._written[folder, version] = Written(inventory, file, size)
        return self._written[folder, version]

    def remove(self) -> None:
        for one in self._written.values():
            with suppress(OSError):
                os.unlink(one.file)
