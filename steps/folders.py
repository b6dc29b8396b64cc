"""Making tasks' scratch and checkpoint folders, and walking and removing trees."""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

_TO_PASS_THROUGH = os.O_DIRECTORY | getattr(os, "O_PATH", os.O_RDONLY)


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


class Entry(NamedTuple):
    """Something in a tree. `parent` is a descriptor of the folder that holds it, valid until the next entry."""

    parent: int
    name: str
    path: str
    status: os.stat_result


def walk(folder: str, *, unlock: bool = False) -> Iterator[Entry]:
    """Yield all that can be reached in a tree of any depth, each folder after its content. Links are not followed.

    With `unlock`, the user's own folders are first made readable and writable.
    """
    above, top = os.path.split(folder.rstrip("/"))
    with suppress(OSError):
        # Only one folder is open at a time, and no call takes a long path.
        here = os.open(above or ".", _TO_PASS_THROUGH)
        try:
            names, path = [top], above
            trail: list[tuple[list[str], str, os.stat_result, os.stat_result]] = []
            while names or trail:
                if not names:
                    names, name, status, parent = trail.pop()
                    here = _step(here, "..")
                    if not os.path.samestat(os.fstat(here), parent):
                        return
                    yield Entry(here, name, path, status)
                    path = os.path.dirname(path)
                    continue
                name = names.pop()
                try:
                    status = os.lstat(name, dir_fd=here)
                except OSError:
                    continue
                if stat.S_ISDIR(status.st_mode) and (inside := _names_in(here, name, status, unlock)):
                    trail.append((names, name, status, os.fstat(here)))
                    here, names, path = _step(here, name), inside, os.path.join(path, name)
                else:
                    yield Entry(here, name, os.path.join(path, name), status)
        finally:
            os.close(here)


def _step(here: int, name: str) -> int:
    there = os.open(name, _TO_PASS_THROUGH | os.O_NOFOLLOW, dir_fd=here)
    os.close(here)
    return there


def _names_in(parent: int, name: str, status: os.stat_result, unlock: bool) -> list[str]:
    """Return the names in a folder, or none if it may not be read or entered."""
    if unlock and status.st_mode & stat.S_IRWXU != stat.S_IRWXU:
        with suppress(OSError):
            os.chmod(name, status.st_mode | stat.S_IRWXU, dir_fd=parent)
    with suppress(OSError):
        descriptor = os.open(f"{name}/.", os.O_RDONLY | os.O_DIRECTORY, dir_fd=parent)
        try:
            return os.listdir(descriptor)
        finally:
            os.close(descriptor)
    return []


def make_writable(folder: str) -> None:
    """Make a tree's folders writable. Tools leave read-only ones behind, from which nothing can be deleted."""
    for _ in walk(folder, unlock=True):
        pass


def remove_tree(folder: str) -> OSError | None:
    """Delete as much of a folder as may be deleted, and return the first error. A link or a file is left alone."""
    if os.path.islink(folder) or not os.path.isdir(folder):
        return None
    first = None
    for entry in walk(folder, unlock=True):
        try:
            (os.rmdir if stat.S_ISDIR(entry.status.st_mode) else os.unlink)(entry.name, dir_fd=entry.parent)
        except FileNotFoundError:
            pass
        except OSError as error:
            first = first or OSError(error.errno, error.strerror, entry.path)
    return first


def remove_empty_folders(folder: str) -> None:
    """Delete the folders of a tree that hold no file."""
    for entry in walk(folder):
        if stat.S_ISDIR(entry.status.st_mode):
            with suppress(OSError):
                os.rmdir(entry.name, dir_fd=entry.parent)


def _remove(folder: str | None) -> None:
    if folder:
        with suppress(OSError):
            os.rmdir(folder)
