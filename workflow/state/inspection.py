"""Checking whether a result on disk is still as its task left it."""

import os
from collections.abc import Callable, Collection
from contextlib import suppress

from msgspec import Struct

from steps.companions import is_index
from steps.files import FileState, files_below, is_litter, read_state
from steps.outputs import entries_below, folder_prefix
from workflow.model.records import Result

# Gives a file's state, or None if it cannot yet.
Reader = Callable[[str, os.stat_result], FileState | None]


class Inspection(Struct):
    """How a result's files compare with its record."""

    # Files that were changed, or added to a folder output; files that are missing.
    edited: list[str] = []
    missing: list[str] = []
    # The temp outputs that are gone.
    gone: set[str] = set()
    # Some of them is left, because its deletion was cut short.
    has_remnants: bool = False
    # Files with the same content and other times, as in a copy.
    restamped: dict[str, FileState] = {}

    @property
    def is_intact(self) -> bool:
        return not self.edited and not self.missing


def read_now(path: str, found: os.stat_result) -> FileState:
    return read_state(path)


def is_untouched(result: Result, folder: str) -> bool:
    """Return whether a result has only files as outputs, all with their recorded `stat`. Raises if one is missing."""
    for path, state in result.files.items():
        if not state.matches(os.stat(f"{folder}/{path}")):
            return False
    for path in result.paths.values():
        if path[-1:] == "/":
            return False
    return bool(result.files)


def inspect(result: Result, folder: str, temp: Collection[str], read: Reader = read_now) -> Inspection:
    """Compare the files in `folder` with a result's record. A deleted output is no fault if it is in `temp`."""
    inspection = Inspection()
    for path, state in result.files.items():
        try:
            found = os.stat(f"{folder}/{path}")
        except (FileNotFoundError, NotADirectoryError):
            inspection.missing.append(path)
            continue
        if state.matches(found):
            continue
        if found.st_size != state.size:
            inspection.edited.append(path)
        elif now := read(f"{folder}/{path}", found):
            if now.digest == state.digest:
                inspection.restamped[path] = now
            else:
                inspection.edited.append(path)
    for name, members in result.outputs.items():
        if (path := result.paths[name]).endswith("/"):
            try:
                inspection.edited += sorted(
                    set(files_below(f"{folder}/{path}", folder_prefix(path))) - set(members)
                )
            except (FileNotFoundError, NotADirectoryError):
                if name in temp:
                    inspection.gone.add(name)
                else:
                    inspection.missing.append(path)
    if not result.files and not os.path.isdir(folder):
        inspection.missing.append("its folder")
    if temp and (missing := set(inspection.missing)):
        inspection.gone.update(
            name for name in temp if not missing.isdisjoint(_data_and_indexes(result, name))
        )
        disposable = {path for name in inspection.gone for path in disposable_files(result, name, temp)}
        folders = (f"{folder}/{result.paths[name]}" for name in inspection.gone if result.paths[name] != "./")
        inspection.has_remnants = bool(disposable - missing) or any(map(os.path.isdir, folders))
        # The first release deleted all of a temp output's companions.
        excused = {path for name in inspection.gone for path in result.outputs.get(name, ())} - _kept(
            result, temp
        )
        inspection.missing = [path for path in inspection.missing if path not in excused]
    return inspection


def disposable_files(result: Result, output: str, temp: Collection[str]) -> set[str]:
    """Return a temp output's files and indexes, less those that also belong to an output which is kept."""
    return _data_and_indexes(result, output) - _kept(result, temp)


def _kept(result: Result, temp: Collection[str]) -> set[str]:
    return {path for name, members in result.outputs.items() if name not in temp for path in members}


def _data_and_indexes(result: Result, output: str) -> set[str]:
    members, path = result.outputs.get(output, ()), result.paths.get(output, "")
    if path.endswith("/"):
        return {member for member in members if member.startswith(folder_prefix(path))}
    if output in result.lists:
        return {
            one
            for data, *rest in result.lists[output]
            for one in (data, *rest)
            if one == data or is_index(one, data)
        }
    return {member for member in members if member == path or is_index(member, path)}


def foreign_files(result: Result, folder: str) -> list[str]:
    """Return the files in a result's folder that its task did not write, or that are untracked and changed."""
    if os.path.islink(folder):
        return [os.path.basename(folder)]
    with suppress(FileNotFoundError, NotADirectoryError):
        others = sorted(
            path for path in entries_below(folder) if path not in result.files and not is_litter(path)
        )
        return [path for path in others if not _is_as_written(result.untracked.get(path), f"{folder}/{path}")]
    return []


def _is_as_written(state: FileState | None, path: str) -> bool:
    """Return whether an untracked file is unchanged. In a copy of the results, only its size can tell."""
    found = os.lstat(path)
    return bool(
        state
        and state.size == found.st_size
        and (state.inode != found.st_ino or state.mtime_ns == found.st_mtime_ns)
    )
