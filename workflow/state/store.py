"""The profile's `store`: generators' results, shared between projects by fingerprint.

An entry appears by one rename, so it is whole or absent. Results are copied in and out, and checked
on the way out, so that no project can alter another's. A fingerprint has several entries if its
results were made with different programs or undeclared files.
"""

import glob
import os
import shutil

import msgspec
from msgspec.structs import replace

from steps.attempt import RECORD, WORK
from steps.files import read_state
from steps.folders import remove_tree
from workflow.model.records import Result, Seen
from workflow.state.storage import Storage

_SEEN = "seen.json"


class Store:
    """A folder of entries, each a result with its record."""

    # Whether an entry's files can be read where they are.
    has_folders = True

    def __init__(self, folder: str, storage: Storage) -> None:
        """`storage` is that of the results."""
        self._folder, self._storage = folder, storage

    def entries(self, fingerprint: str) -> list[str]:
        """Return the folders of the entries whose fingerprints start so."""
        records = glob.glob(f"{glob.escape(self._folder)}/{fingerprint}*/{RECORD}")
        return sorted(map(os.path.dirname, records))

    def put(self, result: Result, seen: list[Seen], source: str, variant: str) -> None:
        """Copy a result in from `source`. `variant` tells the entry from others with the same fingerprint."""
        partial = f"{self._folder}/.{result.fingerprint}.{os.urandom(6).hex()}.partial"
        entry = f"{self._folder}/{result.fingerprint}{variant and f'-{variant}'}"
        try:
            self._storage.fetch([source])
            _copy_checked(result, source, f"{partial}/{WORK}")
            for name, content in ((RECORD, result), (_SEEN, seen)):
                with open(f"{partial}/{name}", "wb") as file:
                    file.write(msgspec.json.encode(content))
            try:
                os.rename(partial, entry)
            except OSError:
                if not os.path.exists(f"{entry}/{RECORD}"):
                    raise
        finally:
            remove_tree(partial)

    def read_entry(self, entry: str) -> tuple[Result, list[Seen]]:
        """Return an entry's record and what its task used. Raises OSError if they cannot be read."""
        try:
            with open(f"{entry}/{RECORD}", "rb") as file:
                result = msgspec.json.decode(file.read(), type=Result)
            if result.seen is None:
                return result, []
            with open(f"{entry}/{_SEEN}", "rb") as file:
                return result, msgspec.json.decode(file.read(), type=list[Seen])
        except msgspec.DecodeError:
            raise OSError(0, "its record is damaged", entry) from None

    def copy_out(self, entry: str, result: Result, destination: str) -> Result:
        """Copy an entry's files to `destination`, and return their record. Raises OSError if one has changed."""
        return _copy_checked(result, f"{entry}/{WORK}", destination)


def _copy_checked(result: Result, source: str, destination: str) -> Result:
    def copy_if_ours(path: str, copy: str) -> None:
        if (name := os.path.relpath(path, source)) in result.files or name in result.untracked:
            shutil.copy(path, copy)
            # So that an index is no older than its data.
            written = (result.files.get(name) or result.untracked[name]).mtime_ns
            os.utime(copy, ns=(written, written))

    shutil.copytree(source, destination, symlinks=True, copy_function=copy_if_ours)
    files = {path: read_state(f"{destination}/{path}") for path in result.files}
    for path, state in files.items():
        if state.digest != result.files[path].digest:
            raise OSError(0, "it has changed since it was made", f"{source}/{path}")
    return replace(result, files=files)
