"""Making and removing tasks' scratch and checkpoint folders."""

import os
import shutil
import stat
import tempfile
from contextlib import suppress


class FolderPool:
    """Reuses the scratch and checkpoint folders that tasks leave empty: removing one can cost a third of a tiny task."""

    def __init__(self, scratch_parent: str | None) -> None:
        self._scratch_parent = scratch_parent
        self._scratch: list[str] = []
        self._checkpoints: list[str] = []

    def take_scratch(self) -> str:
        try:
            return self._scratch.pop()
        except IndexError:
            return os.path.realpath(tempfile.mkdtemp(prefix="wf-", dir=self._scratch_parent))

    def clear_scratch(self, folder: str) -> None:
        with suppress(OSError):
            if os.listdir(folder):
                remove_tree(folder)
            else:
                self._scratch.append(folder)

    def open_checkpoint(self, folder: str) -> bool:
        """Make the checkpoint folder, and return whether it holds something. A rename never replaces one that does."""
        spare = None
        try:
            os.rename(spare := self._checkpoints.pop(), folder)
        except (IndexError, OSError):
            os.makedirs(folder, exist_ok=True)
            _remove(spare)
            return bool(os.listdir(folder))
        return False

    def clear_checkpoint(self, folder: str, attempt_folder: str) -> None:
        with suppress(OSError):
            if os.listdir(folder):
                remove_tree(folder)
            else:
                os.rename(folder, spare := f"{attempt_folder}/spare")
                self._checkpoints.append(spare)

    def close(self) -> None:
        for spares in (self._scratch, self._checkpoints):
            while spares:
                _remove(spares.pop())


def make_writable(folder: str) -> None:
    """Make a tree's folders writable. Tools leave read-only ones behind, from which nothing can be deleted."""
    with suppress(OSError):
        if stat.S_ISDIR(mode := os.lstat(folder).st_mode):
            os.chmod(folder, mode | stat.S_IRWXU)
            for name in os.listdir(folder):
                make_writable(f"{folder}/{name}")


def remove_tree(folder: str) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    if os.path.lexists(folder):
        make_writable(folder)
        shutil.rmtree(folder, ignore_errors=True)


def _remove(folder: str | None) -> None:
    if folder:
        with suppress(OSError):
            os.rmdir(folder)
