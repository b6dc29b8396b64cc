"""What a task may have used, where its reads could not be seen: by rules that need no observer."""

import os
import stat
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress

from steps.attempt import Access, How
from steps.files import files_below, status_of, storable
from workflow.model.records import Outset
from workflow.reuse.anchors import stem


def companions(inputs: Iterable[str]) -> Iterator[str]:
    """Yield the files beside each input that share its stem, and those in folders that do."""
    stems: dict[str, set[str]] = {}
    for path in inputs:
        stems.setdefault(os.path.dirname(path), set()).add(stem(path))
    for folder, wanted in stems.items():
        with suppress(OSError):
            for name in os.listdir(folder):
                if stem(name) in wanted:
                    yield from files_at(f"{folder}/{name}")


def files_at(path: str) -> list[str]:
    with suppress(OSError):
        return list(files_below(path, f"{path}/")) if os.path.isdir(path) else [path]
    return []


def guessed_reads(outset: Outset, typed: Iterable[str], folders: Iterable[str]) -> Iterator[Access]:
    """Yield as read the inputs' companions, every file in `folders`, and the `typed` paths that predate the task."""
    declared = {file for path in outset.inputs for file in files_at(path)}
    near = [*companions(outset.inputs), *(file for folder in folders for file in files_at(folder))]
    for path, is_typed in {**dict.fromkeys(typed, True), **dict.fromkeys(near, False)}.items():
        found = status_of(path)
        is_file = found and stat.S_ISREG(found.st_mode) and path not in declared
        if found and is_file and not (is_typed and found.st_mtime > outset.at):
            yield Access(How.READ, storable(path), found.st_size, found.st_mtime_ns)


def guessed_programs(words: Iterable[str], which: Callable[[str], str | None]) -> Iterator[Access]:
    """Yield as run each of the words that is a command on the PATH."""
    for word in sorted(words):
        if (path := which(word)) and (found := status_of(path)):
            yield Access(How.RAN, storable(path), found.st_size, found.st_mtime_ns)
