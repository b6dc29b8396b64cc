"""The profile's `store`: generators' results, shared between projects by fingerprint.

An entry appears by one rename, so it is whole or absent. Results are copied in and out, and checked
on the way out, so that no project can alter another's.
"""

import os
import shutil

import msgspec
from msgspec.structs import replace

from steps.attempt import RECORD, WORK
from steps.files import read_state
from steps.folders import remove_tree
from workflow.state.records import Result


class Store:
    def __init__(self, folder: str) -> None:
        self._folder = folder

    def entry(self, fingerprint: str) -> str:
        return f"{self._folder}/{fingerprint}"

    def has(self, fingerprint: str) -> bool:
        return os.path.exists(f"{self.entry(fingerprint)}/{RECORD}")

    def put(self, result: Result, source: str) -> None:
        partial = f"{self._folder}/.{result.fingerprint}.{os.urandom(6).hex()}.partial"
        try:
            _copy_checked(result, source, f"{partial}/{WORK}")
            with open(f"{partial}/{RECORD}", "wb") as file:
                file.write(msgspec.json.encode(result))
            try:
                os.rename(partial, self.entry(result.fingerprint))
            except OSError:
                if not self.has(result.fingerprint):
                    raise
        finally:
            remove_tree(partial)

    def record(self, fingerprint: str) -> Result:
        entry = self.entry(fingerprint)
        try:
            with open(f"{entry}/{RECORD}", "rb") as file:
                return msgspec.json.decode(file.read(), type=Result)
        except msgspec.DecodeError:
            raise OSError(0, "its record is damaged", entry) from None

    def get(self, fingerprint: str, destination: str) -> Result:
        """Raises OSError if the entry cannot be read, or is not as it was put."""
        return _copy_checked(self.record(fingerprint), f"{self.entry(fingerprint)}/{WORK}", destination)


def _copy_checked(result: Result, source: str, destination: str) -> Result:
    def copy_if_ours(path: str, copy: str) -> None:
        if (name := os.path.relpath(path, source)) in result.files or name in result.untracked:
            shutil.copy(path, copy)

    shutil.copytree(source, destination, symlinks=True, copy_function=copy_if_ours)
    files = {path: read_state(f"{destination}/{path}") for path in result.files}
    for path, state in files.items():
        if state.digest != result.files[path].digest:
            raise OSError(0, "it has changed since it was made", f"{source}/{path}")
    return replace(result, files=files)
