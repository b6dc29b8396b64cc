"""Whether a task's inputs are still what was fingerprinted."""

import os

from steps.attempt import Attempt
from steps.files import FileState, files_below, read_state

# A small file can be rewritten within one tick of the file system's clock, which `stat` cannot see.
_ALWAYS_READ_BYTES = 1 << 14


class InputGuard:
    def __init__(self, attempt: Attempt) -> None:
        self.states = dict(attempt.inputs)
        self._folders = attempt.input_folders

    def changed_before(self) -> list[str]:
        """While the task waited only content matters: a file may have been touched."""
        return self._changed(has_run=False)

    def changed_after(self) -> list[str]:
        """While it ran any write matters: the file may have been changed and changed back."""
        return self._changed(has_run=True)

    def _changed(self, has_run: bool) -> list[str]:
        files = [path for path, state in self.states.items() if not self._holds(path, state, has_run)]
        return files + [path for path, size in self._folders.items() if _count_files(path) != size]

    def _holds(self, path: str, state: FileState, has_run: bool) -> bool:
        try:
            if not (has_run and state.size <= _ALWAYS_READ_BYTES):
                if state.matches(found := os.stat(path)):
                    return True
                if found.st_size != state.size or (has_run and found.st_mtime_ns != state.mtime_ns):
                    return False
            now = read_state(path)
        except OSError:
            return False
        if now.digest != state.digest or (has_run and now.mtime_ns != state.mtime_ns):
            return False
        self.states[path] = now
        return True


def _count_files(folder: str) -> int | None:
    try:
        return sum(1 for _ in files_below(folder))
    except OSError:
        return None
