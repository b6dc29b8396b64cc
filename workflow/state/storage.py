"""Where a results folder's files really are. For a folder on a disk, that is where they seem to be."""

import shutil
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from steps.files import read_state
from workflow.model.records import Result

if TYPE_CHECKING:
    from steps.s3.transfer import StoredFile


class Storage:
    """The storage of a folder on a disk, which has nothing to do. `workflow.s3.mirror` has that of results in S3.

    Their folder is a mirror, in which a result's file is a placeholder, with its size and time, until it is fetched.
    """

    url = ""
    # Whether opening it has ended a run.
    has_cancelled = False

    def holder(self) -> tuple[int, bytes] | None:
        """Return the lock's number and content, if another process's lock would not show in the folder."""
        return None

    def confirm(self, at_once: bool = False) -> None:
        """Raise OSError if another run has taken the results over. With `at_once`, save the state and make sure."""

    def refresh_status(self) -> None:
        """Get the latest status of another process's run."""

    def restamp(self, results: Iterable[tuple[Result, str]]) -> None:
        """Give the records of results, each with its folder, the inodes that their files have here."""

    def fetch(self, paths: Iterable[str]) -> None:
        """Make these files, and all in these folders, readable."""

    def fetch_logs(self, attempt: str) -> None:
        """Get the script and the log of an attempt."""

    def object_at(self, path: str) -> "tuple[str, StoredFile] | None":
        """Return the address and the record of the object that a placeholder stands for."""
        return None

    def copy(self, path: str, to: str) -> None:
        shutil.copy2(path, to)

    def digest_of(self, path: str) -> str:
        """Read a file, and keep no copy of it."""
        return read_state(path).digest

    def keep(self, result: Result, work: str) -> None:
        """Store the files of a result that was made on this host, before it is committed."""

    def delete(self, attempt: str, files: Collection[str] | None = None) -> None:
        """Delete some of an attempt's files, or all, once the journal's lines so far are safe."""

    def leftovers(self, kept: Collection[str], has_jobs: bool) -> dict[str, int]:
        """Return the sizes, by address, of what runs have stored that no folder shows and no `kept` attempt needs."""
        return {}

    def discard(self, urls: Iterable[str]) -> None:
        """Delete some of those."""

    def hurry(self) -> None:
        """Stop what would keep an interrupted run waiting."""

    def close(self) -> None:
        """Save all, and free the lock."""

    def write_summary(self, name: str, content: bytes | None) -> None:
        """Store or delete a file that lies at the top of the results."""


FOLDER = Storage()
# The mirrors that this process has open, by their folders.
MIRRORS: dict[str, Storage] = {}


def at_hand(path: str) -> str:
    """Return a path, which may be in a mirror, once it can be read."""
    for folder, storage in [*MIRRORS.items()]:
        if path.startswith(f"{folder}/"):
            storage.fetch([path])
    return path
