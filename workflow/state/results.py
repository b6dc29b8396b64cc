"""Moving results into place, aside and away. Each move is journalled first, so any can be finished later."""

import errno
import os
import stat
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import PurePath

import msgspec
from msgspec.structs import replace

from steps.attempt import RECORD, WORK, Outcome
from steps.files import is_litter
from steps.folders import make_writable, remove_empty_folders, remove_tree
from steps.outputs import entries_below, folder_prefix
from workflow.model.errors import abbreviate, user_error
from workflow.model.records import Begun, Dropped, Result, Shelved
from workflow.state.inspection import disposable_files, foreign_files, inspect
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path

# In an attempt's folder: its result, on the way to being deleted.
_DOOMED = "doomed"
_IN_THE_WAY = (errno.ENOTEMPTY, errno.EEXIST, errno.ENOTDIR)


def check_ownership(layout: Layout, journal: Journal | None, pipeline: str) -> None:
    """Raise unless the folder is empty, or holds this pipeline's results."""
    hint = "choose another results folder with -o"
    if journal and journal.header and journal.header.pipeline != pipeline:
        folder = display_path(layout.results)
        message = f'{folder} holds the results of pipeline "{journal.header.pipeline}", not "{pipeline}"'
        raise user_error(
            message, hint=f"{hint}; or, if it is the same pipeline, give it `name: {journal.header.pipeline}`"
        )
    if os.path.exists(layout.results) and not os.path.isdir(layout.own):
        if not os.path.isdir(layout.results):
            raise user_error(f"{display_path(layout.results)} is a file, not a folder", hint=hint)
        names = set(os.listdir(layout.results)) - {".gitkeep", ".gitignore", "lost+found"}
        if found := sorted(name for name in names if not is_litter(name)):
            raise user_error(
                f"{display_path(layout.results)} is not a results folder of wf's: it holds {abbreviate(found)}",
                hint=hint,
            )


class Results:
    """Moves results between their attempts, their places in the results folder, .wf/stale and .wf/edited."""

    def __init__(
        self, layout: Layout, journal: Journal, confirm: Callable[[], None], notify: Callable[[str], None]
    ) -> None:
        """`confirm` raises if this process may no longer change the folder."""
        self._layout, self._journal, self._confirm, self._notify = layout, journal, confirm, notify
        self._linked: set[str] = set()

    def _intend(self, line: Result | Shelved | Dropped) -> None:
        self._confirm()
        self._journal.record(line)
        self._journal.flush()

    def commit(self, result: Result, source: str) -> None:
        """Make the folder `source` the task's results."""
        self.move_to_stale(result.task)
        self._intend(result)
        self._move_in(result, source)

    def make_current(self, result: Result, found_in: str) -> None:
        """Put a result that is reused in place, from wherever it was found, with its record as given."""
        current = self._journal.results.get(result.task)
        if not current or current.attempt != result.attempt:
            self.commit(result, found_in)
            return
        if result is not current or result.task in self._journal.failed or result.task in self._journal.begun:
            self._journal.record(result)
        if found_in != self._layout.current(result.task):
            self._move_in(result, found_in)

    def hand_over(self, result: Result, task: str) -> tuple[Result, str]:
        """Make a result another task's. Return its new record, and the folder from which `commit` takes it."""
        # The new owner has it as an earlier result first, so that a crash at any point leaves it to one of the two.
        moved = replace(result, task=task)
        self._confirm()
        self.move_to_stale(task)
        if (current := self._journal.results.get(result.task)) and current.attempt == result.attempt:
            self.move_to_stale(result.task)
            self.tidy(result.task)
        source, folder = self._layout.stale_folder(result), self._layout.stale_folder(moved)
        self._journal.record(moved)
        self._intend(Shelved(task))
        _move(source, folder)
        self._intend(Dropped(result.task, result.attempt))
        _prune(os.path.dirname(source), self._layout.stale)
        with suppress(OSError):
            os.unlink(f"{self._layout.attempt(result.attempt)}/{WORK}")
        self._linked.discard(result.attempt)
        return moved, folder

    def _move_in(self, result: Result, source: str) -> None:
        destination = self._layout.current(result.task)
        try:
            _move(source, destination)
        except OSError as error:
            if error.errno == errno.EXDEV:
                reason = "it is on another disk, where no rename reaches. Link the whole results folder, not a part of it"
                raise OSError(error.errno, reason, os.path.dirname(destination)) from None
            if error.errno not in _IN_THE_WAY:
                raise
            while not os.path.lexists(destination):
                destination = os.path.dirname(destination)
            self._keep(destination, result.task, f"{display_path(destination)} was not written by wf")
            _move(source, self._layout.current(result.task))
        if source.startswith(self._layout.stale):
            _prune(os.path.dirname(source), self._layout.stale)
        self.keep_old_path(result)

    def keep_old_path(self, result: Result) -> None:
        """Leave a link to a result where its task ran, since a tool may have recorded the paths of its own files."""
        if result.attempt not in self._linked:
            self._linked.add(result.attempt)
            if not os.access(
                link := f"{self._layout.attempt(result.attempt)}/{WORK}", os.F_OK, follow_symlinks=False
            ):
                with suppress(OSError):
                    os.symlink(f"../../../../{result.task}", link)

    def move_to_stale(self, task: str) -> None:
        """Move a task's result to .wf/stale, from where it can come back. A frozen one stays."""
        if not (result := self._journal.results.get(task)) or task in self._journal.frozen:
            return
        source, stale_folder = locate(self._layout, result), self._layout.stale_folder(result)
        # The move comes first: a current result that is found in .wf/stale can be told from any other.
        self._confirm()
        if source != stale_folder and os.path.lexists(source):
            _move(source, stale_folder)
            if foreign := foreign_files(result, stale_folder):
                self._notify(
                    f"{task} is outdated, and has moved to {display_path(stale_folder)} with your {abbreviate(foreign)}"
                )
        self._intend(Shelved(task))

    def tidy(self, task: str) -> None:
        """Remove the folders above a result that has gone, if they are empty."""
        _prune(os.path.dirname(self._layout.current(task)), self._layout.results)

    def move_to_edited(self, result: Result, folder: str, edited: list[str]) -> None:
        """Move a result that was changed by hand to .wf/edited, where wf never touches it, and forget it."""
        self._keep(
            folder,
            result.task,
            f"{abbreviate(edited)} in {display_path(folder)} changed after {result.task} wrote it",
        )
        self._intend(Dropped(result.task, result.attempt))

    def _keep(self, path: str, task: str, reason: str) -> None:
        self._confirm()
        count = 1
        while os.path.lexists(kept := f"{self._layout.edited}/{task}~{count}"):
            count += 1
        _move(path, kept)
        done = (
            "wf leaves that attempt's objects alone"
            if self._layout.storage.url
            else f"it was set aside as {display_path(kept)}"
        )
        self._notify(f"{reason}, so {done}")

    def drop(self, result: Result, folder: str) -> None:
        """Delete a result, unless some of it is not wf's. One that lies behind a link is only forgotten."""
        if is_behind_link(folder):
            self._intend(Dropped(result.task, result.attempt))
            self._notify(f"{display_path(folder)} lies behind a link, so its files were left there")
            return
        if changed := foreign_files(result, folder) + inspect(result, folder, ()).edited:
            self.move_to_edited(result, folder, sorted(set(changed)))
        else:
            doomed = folder
            if folder == self._layout.current(result.task) and os.path.isdir(folder):
                # Or a deletion that is cut short would leave files among the results that no record tells of.
                self._confirm()
                _move(folder, doomed := f"{self._layout.attempt(result.attempt)}/{_DOOMED}")
            self._intend(Dropped(result.task, result.attempt))
            remove_tree(doomed)
            self._layout.storage.delete(result.attempt)
        if not is_behind_link(attempt := self._layout.attempt(result.attempt)):
            remove_tree(attempt)
        _prune(
            os.path.dirname(folder),
            self._layout.own if folder.startswith(self._layout.own) else self._layout.results,
        )

    def drop_superseded(self, result: Result) -> None:
        """Delete a task's earlier results, but for one that differs, so that undoing an edit costs nothing."""
        stale = self._journal.stale.get(result.task, ())
        force, made_of = self._journal.last_force(result.task), (result.fingerprint, result.seen)
        others = (old for old in reversed(stale) if (old.fingerprint, old.seen) != made_of)
        kept = next((old for old in others if old.forces >= force), None)
        for old in [old for old in stale if old is not kept]:
            self.drop(old, self._layout.stale_folder(old))

    def delete_temp(self, result: Result, output: str, temp: Collection[str], done: Collection[str]) -> None:
        """Delete a temp output's files, but for any that it shares with an output that is not `done` with."""
        self._confirm()
        self._journal.flush()
        folder = self._layout.current(result.task)
        disposable = disposable_files(result, output, set(temp) & set(done))
        if result.paths[output].endswith("/"):
            make_writable(f"{folder}/{result.paths[output]}")
            # A link goes, and not what it leads to, which another output may need.
            parents = {parent for path in disposable for parent in map(str, PurePath(path).parents[:-1])}
            for parent in sorted(parents):
                is_own = f"{parent}/".startswith(folder_prefix(result.paths[output]))
                if is_own and os.path.islink(f"{folder}/{parent}"):
                    os.unlink(f"{folder}/{parent}")
        self._layout.storage.delete(result.attempt, disposable)
        for path in disposable:
            with suppress(FileNotFoundError):
                found, state = os.stat(f"{folder}/{path}"), result.files[path]
                if (found.st_size, found.st_mtime_ns) == (state.size, state.mtime_ns):
                    os.unlink(f"{folder}/{path}")
        if result.paths[output].endswith("/"):
            with suppress(OSError):
                for path in filter(is_litter, entries_below(inside := f"{folder}/{result.paths[output]}")):
                    os.unlink(f"{inside}{path}")
            remove_empty_folders(f"{folder}/{result.paths[output]}")


def recorded_outcome(layout: Layout, begun: Begun) -> Outcome | None:
    """Return how a job's attempt ended, if its worker has written that down."""
    try:
        with open(f"{layout.attempt(begun.attempt)}/{RECORD}", "rb") as file:
            return msgspec.json.decode(file.read(), type=Outcome)
    except (OSError, msgspec.DecodeError):
        return None


def is_behind_link(path: str) -> bool:
    """Return whether a folder above this path is a link. What lies behind a link is not wf's to delete."""
    return os.path.realpath(parent := os.path.dirname(path)) != parent


def locate(layout: Layout, result: Result) -> str:
    """Return the folder of a task's current result, which is not in its place if a move was cut short."""
    attempt, current = layout.attempt(result.attempt), layout.current(result.task)
    for folder in (f"{attempt}/{_DOOMED}", layout.stale_folder(result)):
        if os.path.isdir(folder):
            return folder
    # A copy that follows links turns the one that `keep_old_path` left into a folder.
    is_moved = (
        os.path.islink(work := f"{attempt}/{WORK}") or not os.path.isdir(work) or _is_copy(work, current)
    )
    return current if is_moved else work


def _is_copy(folder: str, other: str) -> bool:
    """Return whether two folders hold files of the same names and sizes."""
    with suppress(OSError):
        sizes = [
            {path: os.lstat(f"{one}/{path}").st_size for path in entries_below(one)}
            for one in (folder, other)
        ]
        return sizes[0] == sizes[1]
    return False


def _move(source: str, destination: str) -> None:
    try:
        os.rename(source, destination)
    except (FileNotFoundError, PermissionError):
        os.makedirs(os.path.dirname(destination), exist_ok=True)
        if os.path.isdir(source) and os.stat(source).st_uid == os.geteuid():
            # Only a folder that may be written can be given another parent.
            os.chmod(source, os.stat(source).st_mode | stat.S_IRWXU)
        os.rename(source, destination)


def _prune(folder: str, top: str) -> None:
    with suppress(OSError):
        while folder.startswith(f"{top}/"):
            os.rmdir(folder)
            folder = os.path.dirname(folder)
