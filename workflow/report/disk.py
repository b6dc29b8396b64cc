"""`wf du`: what takes the space in a results folder."""

import os
from collections.abc import Callable, Iterator

from msgspec import Struct

from steps.folders import walk
from workflow.model.records import Result
from workflow.state.journal import Journal
from workflow.state.layout import Layout


class Part(Struct):
    """Some of a results folder. `group` is a step or a column's cell, or is empty."""

    kind: str
    group: str
    bytes: int = 0
    files: int = 0


def parts_of(layout: Layout, journal: Journal, group_of: Callable[[Result], str]) -> list[Part]:
    """Measure a results folder, and return its parts, largest first. A file with several names counts once."""
    parts: dict[tuple[str, str], Part] = {}
    linked: set[tuple[int, int]] = set()
    places = dict(_places(layout, journal, group_of))
    for entry in walk(layout.results):
        status, folder = entry.status, entry.path
        if status.st_nlink > 1:
            if (status.st_dev, status.st_ino) in linked:
                continue
            linked.add((status.st_dev, status.st_ino))
        while folder not in places:
            folder = os.path.dirname(folder)
        is_folder = entry.status.st_mode & 0o170000 == 0o040000
        if not (is_folder and folder == layout.results):
            size = status.st_size if layout.storage.url and not is_folder else 512 * status.st_blocks
            part = parts.setdefault(places[folder], Part(*places[folder]))
            part.bytes, part.files = part.bytes + size, part.files + (not is_folder)
    return sorted((part for part in parts.values() if part.files), key=lambda part: -part.bytes)


def _places(
    layout: Layout, journal: Journal, group_of: Callable[[Result], str]
) -> Iterator[tuple[str, tuple[str, str]]]:
    """Yield folders, each with the kind and group of all in it that no deeper one claims."""
    yield layout.results, ("not wf's", "")
    yield layout.own, ("records", "")
    yield layout.attempts, ("failed", "")
    yield layout.stale, ("outdated", "")
    for kind in ("checkpoints", "edited", "software", "downloads"):
        yield f"{layout.own}/{kind}", (kind, "")
    for task, result in journal.results.items():
        yield layout.current(task), ("frozen" if task in journal.frozen else "results", group_of(result))
        yield layout.attempt(result.attempt), ("logs", "")
    for result in (old for olds in journal.stale.values() for old in olds):
        yield layout.stale_folder(result), ("outdated", group_of(result))
        yield layout.attempt(result.attempt), ("logs", "")
    for begun in journal.begun.values():
        yield layout.attempt(begun.attempt), ("unfinished", "")
