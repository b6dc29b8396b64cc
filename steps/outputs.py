"""Collecting a finished task's outputs: which files make up each, and their digests."""

import os
import shutil
from collections.abc import Iterator
from typing import NamedTuple

from steps.attempt import Attempt
from steps.files import FileState, files_below, listing_of, read_state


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


def stem_of(path: str) -> str:
    """Return a path up to the first dot in its name, which is what x.bam shares with its companion x.bam.bai."""
    folder, slash, name = path.rstrip("/").rpartition("/")
    return folder + slash + name[:1] + name[1:].partition(".")[0]


def collect_outputs(work: str, attempt: Attempt) -> CollectedOutputs:
    """Find and hash the outputs in a task's work folder. Raises OutputError if one is missing or unusable."""
    entries = dict(_entries(work))
    if links := [path for path, entry in entries.items() if entry.is_symlink()]:
        for link in links:
            _settle_link(work, link, attempt)
        entries = dict(_entries(work))
    for path in entries:
        if not path.isascii() and not path.isprintable():
            raise OutputError(f"it wrote a file whose name is not text: {path!a}")

    declared = {promised.path for promised in attempt.outputs.values()}
    folders = tuple(folder_prefix(path) for path in declared if path.endswith("/"))
    undeclared = [path for path in entries if path not in declared and not path.startswith(folders)]
    outputs: dict[str, list[str]] = {}
    missing = []
    for name, promised in attempt.outputs.items():
        members = _members(work, promised.path, entries)
        if members is not None:
            stem = stem_of(promised.path)
            companions = [p for p in undeclared if stem_of(p) == stem and entries[p].is_file()]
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
        tracked.update(path for path in entries if entries[path].is_file())
    inputs = {state.inode for state in attempt.inputs.values()}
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


def _settle_link(work: str, link: str, attempt: Attempt) -> None:
    """Make a link survive the renaming of the folder, and make outputs independent of other files."""
    path, inside = f"{work}/{link}", os.path.realpath(work)
    target = os.path.realpath(path)
    if not os.path.exists(target):
        return
    os.unlink(path)
    paths = [promised.path for promised in attempt.outputs.values()]
    pointed = os.path.relpath(target, inside)
    is_inside = f"{target}/".startswith(f"{inside}/")
    ours = [output for output in paths if _holds(output, link)]
    if is_inside and ours and any(_belongs(pointed, other) for other in paths if other not in ours):
        # The other output may be temp, and deleted.
        if os.path.isdir(target):
            shutil.copytree(target, path, copy_function=os.link)
        else:
            os.link(target, path)
    elif is_inside:
        os.symlink(os.path.relpath(target, os.path.dirname(f"{inside}/{link}")), path)
    elif not attempt.track_all and not any(_belongs(link, output) for output in paths):
        # A link that only staged another task's file would dangle or change once that task reran.
        if not target.startswith(os.path.realpath(attempt.folder).partition("/.wf/")[0] + "/"):
            os.symlink(target, path)
    elif os.path.isdir(target):
        shutil.copytree(target, path)
    else:
        shutil.copy(target, path)


def _holds(output: str, path: str) -> bool:
    return output in (path, f"{path}/") or (output.endswith("/") and path.startswith(folder_prefix(output)))


def _belongs(link: str, output: str) -> bool:
    return _holds(output, link) or output.startswith(f"{link}/") or stem_of(link) == stem_of(output)


def _own_state(path: str, attempt: Attempt, inputs: set[int]) -> FileState:
    """Hash an output. If it is a hard link to an input, with which it would change, replace it with a copy."""
    state = read_state(path)
    if state.inode in inputs and os.stat(path).st_nlink > 1:
        os.replace(shutil.copy(path, f"{attempt.folder}/copy"), path)
        return read_state(path)
    return state
