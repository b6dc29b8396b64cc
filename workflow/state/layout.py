"""Where things are in a results folder."""

import os
from collections.abc import Iterator

from steps.files import digest_of
from workflow.model.records import Result
from workflow.state.storage import FOLDER, MIRRORS


class Layout:
    """The paths of everything in one results folder."""

    def __init__(self, results: str | os.PathLike[str]) -> None:
        self.results = os.path.realpath(results)
        self.storage = MIRRORS.get(self.results, FOLDER)
        self.own = f"{self.results}/.wf"
        self.journal = f"{self.own}/journal.jsonl"
        self.status = f"{self.own}/status.json"
        self.frozen = f"{self.own}/frozen.json"
        self.found = f"{self.own}/found.json"
        self.runs = f"{self.own}/runs"
        self.lock = f"{self.own}/lock"
        self.attempts = f"{self.own}/attempts"
        self.checkpoints = f"{self.own}/checkpoints"
        self.jobs = f"{self.own}/jobs"
        self.stale = f"{self.own}/stale"
        # What wf did not write, and so never removes.
        self.edited = f"{self.own}/edited"

    def ignores_case(self) -> bool:
        """Return whether the file system takes names that differ only in case for one, as macOS and SMB shares do."""
        return os.path.exists(f"{self.results}/.WF")

    def current(self, task: str) -> str:
        """Return the folder of a task's result."""
        return f"{self.results}/{task}"

    def attempt(self, attempt: str) -> str:
        return f"{self.attempts}/{attempt}"

    def checkpoint(self, task: str, fingerprint: str) -> str:
        return f"{self.checkpoints}/{digest_of(task.encode())[:16]}-{fingerprint}"

    def saved_checkpoints(self) -> Iterator[tuple[str, str]]:
        """Yield each checkpoint's folder, with the start of its path that all of its task's checkpoints share."""
        for name in folders_in(self.checkpoints):
            folder = f"{self.checkpoints}/{name}"
            yield folder, f"{folder.rpartition('-')[0]}-"

    def stale_folder(self, result: Result) -> str:
        """Return where a result is kept once it is outdated."""
        return f"{self.stale}/{result.task}~{result.attempt.replace('/', '-')}"


def folders_in(parent: str) -> list[str]:
    """Return the names of the folders in `parent`, sorted; none if it does not exist."""
    return (
        sorted(entry.name for entry in os.scandir(parent) if entry.is_dir()) if os.path.isdir(parent) else []
    )


def display_path(path: str) -> str:
    """Return a path for a message: relative to the current folder, if it lies in that."""
    for folder, storage in [*MIRRORS.items()]:
        if f"{path}/".startswith(f"{folder}/"):
            return storage.url + path[len(folder) :].replace("/.wf/stale/", "/", 1)
    return path.removeprefix(f"{os.getcwd()}/")
