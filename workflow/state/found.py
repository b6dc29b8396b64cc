"""The files that tables' patterns have found, each with the tasks that read it, so that their loss is noticed."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from steps.files import restored, storable, write_atomically
from workflow.state.layout import Layout


class _Stored(Struct):
    project: str
    readers: dict[str, list[str]]


def stored_path(path: str, project: str) -> str:
    """Return a path as it is stored: from the project's folder."""
    return (
        path
        if "://" in path
        else storable(
            path[len(project) + 1 :] if path.startswith(f"{project}/") else os.path.relpath(path, project)
        )
    )


def meanings_of(stored: str, projects: Iterable[str]) -> list[str]:
    """Return where a stored path leads from each place of the project. It may have moved with the project, or stayed."""
    if "://" in stored:
        return [stored]
    return [os.path.normpath(os.path.join(project, restored(stored))) for project in dict.fromkeys(projects)]


def read_found(layout: Layout, project: str) -> dict[str, list[str]] | None:
    """Return the readers of each path that a found file may have now, or None if no run has noted any."""
    with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        stored = msgspec.json.decode(Path(layout.found).read_bytes(), type=_Stored)
        projects = restored(stored.project), project
        return {path: tasks for name, tasks in stored.readers.items() for path in meanings_of(name, projects)}
    return None


def write_found(layout: Layout, project: str, readers: Mapping[str, list[str]]) -> None:
    content = msgspec.json.encode(
        _Stored(storable(project), {stored_path(path, project): tasks for path, tasks in readers.items()})
    )
    write_atomically(layout.found, content)
