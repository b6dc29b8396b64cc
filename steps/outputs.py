"""Collecting a finished task's outputs: which files make up each, and their digests."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from steps.attempt import Attempt
from steps.companions import indexed_by, is_companion
from steps.files import FileState, files_below, is_litter, is_text, listing_of, read_state
from steps.links import Links, results_of

# A tool that writes data and index together may close the data last, by up to this long.
_CLOSING_NS = 10 * 10**9


class OutputError(Exception):
    """The task did not write what it promised."""


class CollectedOutputs(NamedTuple):
    """The tracked files with their states, the files of each output, and the files that belong to none."""

    files: dict[str, FileState]
    outputs: dict[str, list[str]]
    untracked: list[str]


def folder_prefix(path: str) -> str:
    """Return what the paths of the files in a folder output start with."""
    return "" if path == "./" else path


def collect_outputs(work: str, attempt: Attempt) -> CollectedOutputs:
    """Find and hash the outputs in a task's work folder. Raises OutputError if one is missing or unusable."""
    entries = dict(_entries(work))
    if links := [path for path, entry in entries.items() if entry.is_symlink()]:
        Links(work, attempt, links).settle()
        entries = dict(_entries(work))
    for path in entries:
        if not is_text(path):
            raise OutputError(f"it wrote a file whose name is not text: {path!a}")

    declared = {promised.path for promised in attempt.outputs.values()}
    folders = tuple(folder_prefix(path) for path in declared if path.endswith("/"))
    own = [path for path in entries if path not in declared and _is_own_file(work, path, entries[path])]
    undeclared = [path for path in own if not path.startswith(folders)]
    outputs: dict[str, list[str]] = {}
    missing = []
    for name, promised in attempt.outputs.items():
        members = _members(work, promised.path, entries)
        if members is not None:
            companions = [path for path in undeclared if is_companion(path, promised.path)]
            outputs[name] = sorted(members + companions)
        elif not promised.optional:
            missing.append(f"{promised.path} (out.{name})")
    if missing:
        wrote = ", ".join(sorted(entries)[:10]) or "no file"
        if any("*" in path for path in missing):
            wrote += ". An output takes no wildcard: declare a folder, and read it with a `glob` table"
        raise OutputError(f"it exited 0 without writing {', '.join(missing)}; it wrote {wrote}")

    tracked = {path for members in outputs.values() for path in members}
    if attempt.track_all:
        tracked.update(own)
    _date_indexes(work, tracked)
    inputs = {state.inode: path for path, state in attempt.inputs.items()}
    files = {path: _own_state(f"{work}/{path}", attempt, inputs) for path in sorted(tracked)}
    return CollectedOutputs(files, outputs, sorted(path for path in entries if path not in tracked))


def entries_below(folder: str) -> list[str]:
    """Return the relative paths of the files and links below a folder. Links are not followed."""
    return [path for path, _ in _entries(folder)]


def _entries(folder: str, prefix: str = "") -> Iterator[tuple[str, os.DirEntry[str]]]:
    trail = [(listing_of(folder), prefix)]
    while trail:
        entries, prefix = trail[-1]
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                trail.append((listing_of(entry.path), f"{prefix}{entry.name}/"))
                break
            yield prefix + entry.name, entry
        else:
            trail.pop()


def _members(work: str, path: str, entries: dict[str, os.DirEntry[str]]) -> list[str] | None:
    full = f"{work}/{path}"
    if path.endswith("/"):
        return list(files_below(full, folder_prefix(path))) if os.path.isdir(full) else None
    is_file = entries[path].is_file() if path in entries else os.path.isfile(full)
    if is_file:
        return [path]
    if os.path.isdir(full):
        raise OutputError(f'{path} is a folder: declare it as "{path}/"')
    if path in entries:
        raise OutputError(f"{path} is a broken link, a pipe or a device, not a file")
    return None


def _is_own_file(work: str, path: str, entry: os.DirEntry[str]) -> bool:
    """Return whether an entry is a file of the task's: not litter, and not a link that staged an input."""
    is_staged = entry.is_symlink() and os.path.isabs(os.readlink(f"{work}/{path}"))
    return entry.is_file() and not is_staged and not is_litter(path)


def _date_indexes(work: str, tracked: set[str]) -> None:
    """Give an index that was closed just before its data the data's time, as tools distrust an older one."""
    for index in tracked if len(tracked) > 1 else ():
        for data in tracked.intersection(indexed_by(index)):
            ours, theirs = os.stat(f"{work}/{index}"), os.stat(f"{work}/{data}")
            if 0 < theirs.st_mtime_ns - ours.st_mtime_ns < _CLOSING_NS and ours.st_nlink == 1:
                os.utime(f"{work}/{index}", ns=(ours.st_atime_ns, theirs.st_mtime_ns))


def _own_state(path: str, attempt: Attempt, inputs: dict[int, str]) -> FileState:
    """Hash an output. If it is a hard link to a user's file, with which it would change, replace it with a copy."""
    state = read_state(path)
    source = inputs.get(state.inode)
    if source and os.stat(path).st_nlink > 1 and not source.startswith(results_of(attempt)):
        os.replace(shutil.copy2(path, f"{attempt.folder}/copy"), path)
        return read_state(path)
    return state
