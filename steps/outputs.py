"""Collecting a finished task's outputs: which files make up each, and their digests."""

import glob
import os
import shutil
from collections.abc import Iterator, Mapping

from steps.attempt import Attempt, Outcome, Promised
from steps.companions import companions_of, indexed_by
from steps.files import FileState, files_below, is_litter, is_text, listing_of, natural_key, read_state
from steps.inputs import inputs_by_inode
from steps.links import Links, results_of
from steps.values import read_value

# A tool that writes data and index together may close the data last, by up to this long.
_CLOSING_NS = 10 * 10**9


class OutputError(Exception):
    """The task did not write what it promised."""


def folder_prefix(path: str) -> str:
    """Return what the paths of the files in a folder output start with."""
    return "" if path == "./" else path


def collect_outputs(work: str, attempt: Attempt) -> Outcome:
    """Find and hash the outputs in a task's work folder. Raises OutputError if one is missing or unusable."""
    entries = dict(_entries(work))
    promises = {name: paths_of(work, promised) for name, promised in attempt.outputs.items()}
    declared = {path for paths in promises.values() for path in paths}
    if links := [path for path, entry in entries.items() if entry.is_symlink()]:
        Links(work, attempt, declared, links).settle()
        entries = dict(_entries(work))
    for path in entries:
        if not is_text(path):
            raise OutputError(f"it wrote a file whose name is not text: {path!a}")

    folders = tuple(folder_prefix(path) for path in declared if path.endswith("/"))
    own = [path for path in entries if path not in declared and _is_own_file(work, path, entries[path])]
    undeclared = [path for path in own if not path.startswith(folders)]
    companions, outcome, missing = companions_of(declared, undeclared), Outcome(exit_status=0), []
    for name, promised in attempt.outputs.items():
        found = {path: _members(work, path, entries) for path in promises[name]}
        lacking = [path for path, members in found.items() if members is None]
        if len(lacking) == len(found) and promised.optional:
            continue
        if lacking or not found:
            missing.append(f"{', '.join(lacking) or f'a file that matches {promised.path}'} (out.{name})")
        elif promised.type:
            outcome.outputs[name], outcome.values[name] = [promised.path], _value(work, name, promised)
        else:
            items = [[*(members or ()), *companions.get(path, ())] for path, members in found.items()]
            outcome.outputs[name] = sorted({member for members in items for member in members})
            if promised.files or promised.is_glob:
                outcome.lists[name] = items
    if missing:
        wrote = ", ".join(sorted(entries)[:10]) or "no file"
        if any("*" in one.path and not one.is_glob for one in attempt.outputs.values()):
            wrote += ". For a wildcard, declare the output as `{glob: PATTERN}`"
        raise OutputError(f"it exited 0 without writing {', '.join(missing)}; it wrote {wrote}")

    tracked = {path for members in outcome.outputs.values() for path in members}
    if attempt.track_all:
        tracked.update(own)
    _date_indexes(work, tracked)
    inputs = inputs_by_inode(attempt)
    outcome.files.update((path, _own_state(f"{work}/{path}", attempt, inputs)) for path in sorted(tracked))
    outcome.untracked.extend(sorted(path for path in entries if path not in tracked))
    return outcome


def paths_of(work: str, promised: Promised) -> list[str]:
    """Return the paths that an output stands for."""
    if not promised.is_glob:
        return list(promised.files) or [promised.path]
    matches = (path for path in glob.iglob(promised.path, root_dir=work) if not is_litter(path))
    return sorted((path for path in matches if not os.path.isdir(f"{work}/{path}")), key=natural_key)


def _value(work: str, name: str, promised: Promised) -> str | list[str]:
    try:
        return read_value(f"{work}/{promised.path}", promised.type)
    except ValueError as error:
        raise OutputError(f"its value out.{name} {error}") from None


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


def _own_state(path: str, attempt: Attempt, inputs: Mapping[int, str]) -> FileState:
    """Hash an output. If it is a hard link to a user's file, with which it would change, replace it with a copy."""
    state = read_state(path)
    source = inputs.get(state.inode)
    if source and os.stat(path).st_nlink > 1 and not source.startswith(results_of(attempt)):
        os.replace(shutil.copy2(path, f"{attempt.folder}/copy"), path)
        return read_state(path)
    return state
