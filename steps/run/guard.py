"""Checking, before and after a task runs, that its inputs are still what was fingerprinted."""

import os
import time
from collections import ChainMap
from collections.abc import Callable, Iterable, Mapping, Sequence

from steps.attempt import Attempt
from steps.files import FileState, files_below, read_state
from steps.inputs import Inventory, read_inventory
from steps.observing.log import Event

# A small file can be rewritten within one tick of the file system's clock, which `stat` cannot see.
_ALWAYS_READ_BYTES = 1 << 14
# After a check of a whole folder that took one second, quick tasks go without another for this many.
_RESPITE = 20


class InputGuard:
    """Checks one attempt's inputs.

    Quick tasks that follow each other share the checks of a large folder. In between, only the files that a
    task was seen to use are checked. `has_skipped` says that the check before this task was left out.
    """

    def __init__(self, attempt: Attempt, clock: Callable[[], float] = time.monotonic) -> None:
        self._own, self._folders, self._clock = dict(attempt.inputs), attempt.input_folders, clock
        self._step, self._began, self.has_skipped = attempt.step, 0.0, False
        # Each with its files as they were when the task started.
        self._inventories = {(one := read_inventory(file)): one.states for file in attempt.inventories}

    @property
    def states(self) -> Mapping[str, FileState]:
        return ChainMap(self._own, *self._inventories.values()) if self._inventories else self._own

    def changed(self, has_run: bool, events: Sequence[Event] | None = None) -> list[str]:
        """Return the inputs that have changed. `events` are all that the task did, if that was seen.

        Before the task has run only content counts, as a file may have been touched while it waited. Afterwards any
        write counts, as a file may have been changed and changed back.
        """
        changed, touched = _compare(self._own, self._own, has_run)
        self._own |= touched
        changed += [path for path, size in self._folders.items() if _count_files(path) != size]
        for inventory, states in self._inventories.items():
            now, respite = self._clock(), _RESPITE * inventory.check_seconds
            if has_run:
                is_quick = now - self._began < respite
                (inventory.quick_steps.add if is_quick else inventory.quick_steps.discard)(self._step)
            is_recent = states is inventory.states and now < inventory.checked_at + respite
            used = _used_of(inventory, events) if has_run else ()
            if is_recent and used is not None and self._step in inventory.quick_steps:
                self.has_skipped |= not has_run
                changed += _compare(states, used, has_run)[0]
            else:
                changed += self._check_whole(inventory, has_run)
        self._began = self._clock()
        return changed

    def distrust(self) -> None:
        """Have the next task check the large folders whole."""
        for inventory in self._inventories:
            inventory.checked_at = float("-inf")

    def _check_whole(self, inventory: Inventory, has_run: bool) -> list[str]:
        began, states = self._clock(), self._inventories[inventory]
        changed, touched = _compare(states, states, has_run)
        if _count_files(inventory.folder) != inventory.count:
            changed.append(inventory.folder)
        if touched:
            inventory.states = self._inventories[inventory] = states | touched
        now = self._clock()
        inventory.checked_at, inventory.check_seconds = float("-inf") if changed else now, now - began
        return changed


def _used_of(inventory: Inventory, events: Sequence[Event] | None) -> set[str] | None:
    """Return the files of a folder that a task used, or None if it may depend on others or have changed some."""
    if events is None:
        return None
    used, top = set(), os.path.normpath(inventory.folder)
    for event in events:
        if path := event.path if event.path in inventory.states else inventory.by_inode.get(event.inode):
            used.add(path)
        elif f"{event.path}/".startswith(f"{top}/"):
            is_folder = event.path == top or event.path in inventory.subfolders
            if event.kind not in ("SF" if is_folder else "M"):
                return None
        elif event.kind in "TDGFM" and _may_reach(inventory, event):
            return None
    return used


def _may_reach(inventory: Inventory, event: Event) -> bool:
    """Return whether an event may concern a folder's content under another name."""
    real = os.path.realpath(event.path)
    if real in inventory.real_folders or os.path.dirname(real) in inventory.real_folders:
        return True
    return event.kind == "T" and any(one.startswith(f"{real}/") for one in inventory.real_folders)


def _compare(
    states: Mapping[str, FileState], paths: Iterable[str], has_run: bool
) -> tuple[list[str], dict[str, FileState]]:
    """Return those of the files that have changed, and the present states of those that only have other times."""
    changed, touched = [], {}
    for path in paths:
        if not (now := _if_unchanged(path, states[path], has_run)):
            changed.append(path)
        elif now != states[path]:
            touched[path] = now
    return changed, touched


def _if_unchanged(path: str, state: FileState, has_run: bool) -> FileState | None:
    try:
        if not state.digest:
            # The controller is still reading it, and makes sure of the rest.
            found = os.stat(path)
            return state if (found.st_size, found.st_mtime_ns) == (state.size, state.mtime_ns) else None
        if not (has_run and state.size <= _ALWAYS_READ_BYTES):
            if state.matches(found := os.stat(path)):
                return state
            if found.st_size != state.size or (has_run and found.st_mtime_ns != state.mtime_ns):
                return None
        now = read_state(path)
    except OSError:
        return None
    return None if now.digest != state.digest or (has_run and now.mtime_ns != state.mtime_ns) else now


def _count_files(folder: str) -> int | None:
    try:
        return sum(1 for _ in files_below(folder))
    except OSError:
        return None
