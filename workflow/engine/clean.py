"""`wf clean`: freeing what no run of the pipeline as it now stands would use."""

import errno
import os
import stat
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from steps.files import status_of
from steps.folders import Entry, remove_tree, walk
from steps.observing.watch import CHECKPOINT_LOG
from workflow.engine.options import Options
from workflow.engine.plan import Previewer
from workflow.engine.recovery import end_orphans
from workflow.model.errors import plural, suggest, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import download_path, first_release_download_path, is_url
from workflow.model.records import Dropped, Result
from workflow.model.software import InstallDirs
from workflow.model.targets import Targets
from workflow.model.task import File, State, file_leaves
from workflow.reuse.sweep import KnownTasks, sweep, warning_of_lost_records
from workflow.state.history import read_attempts, run_numbers
from workflow.state.inspection import foreign_files, inspect
from workflow.state.journal import Journal
from workflow.state.layout import Layout, folders_in
from workflow.state.lock import Lock
from workflow.state.remedies import NO_ROOM
from workflow.state.results import Results, is_behind_link, locate


@dataclass(frozen=True)
class Choice:
    """Which waste to free: of these kinds, of these tasks if any are named, and untouched for so many seconds."""

    kinds: Collection[str] = ("failed", "outdated", "dropped", "checkpoints")
    targets: tuple[str, ...] = ()
    where: str | None = None
    older_than: int = 0


@dataclass
class Waste:
    """A folder that can be freed, with why, its size in bytes, and the call that frees it."""

    path: str
    reason: str
    size: int
    remove: Callable[[], None]
    # Why it cannot be deleted, or could not be.
    obstacle: OSError | None = None


def clean(
    frontend: Frontend, layout: Layout, choice: Choice, dry_run: bool, notify: Callable[[str], None]
) -> list[Waste]:
    """Delete what no run of the pipeline would use, unless this is a dry run, and return it, with what is stuck."""
    if dry_run:
        journal = Journal(layout)
        return list(_waste(frontend, layout, choice, journal, Results(layout, journal, lambda: None, notify)))
    lock = Lock(layout, notify)
    try:
        journal = Journal(layout)
        found = list(
            _waste(frontend, layout, choice, journal, Results(layout, journal, lock.confirm, notify))
        )
        journal.open(frontend.name)
        end_orphans(layout, journal)
        for waste in found:
            if not waste.obstacle:
                waste.obstacle = _free(waste, journal)
        if warning := warning_of_lost_records(layout, journal):
            notify(warning)
        journal.is_held = False
        try:
            journal.close(compact=True)
        except OSError as error:
            journal.abandon()
            if error.errno not in NO_ROOM:
                raise
            notify(f"warning: no room is left to tidy the journal ({error.strerror}); no result is harmed")
    finally:
        lock.release()
    return found


def _free(waste: Waste, journal: Journal) -> OSError | None:
    """Delete one folder, and return the error that prevents it. On a full disk, the journal is written afterwards."""
    try:
        waste.remove()
        journal.flush()
    except OSError as error:
        if error.errno not in NO_ROOM or journal.is_held:
            return error
        journal.is_held = True
        return _free(waste, journal)
    return None


def _waste(
    frontend: Frontend, layout: Layout, choice: Choice, journal: Journal, results: Results
) -> Iterator[Waste]:
    previewer = Previewer(frontend, Options(layout.results), checks_surroundings=False)
    previewer.preview()
    known_tasks, undecided = KnownTasks(previewer.frontend), set(previewer.graph.undecided)

    named = Targets(choice.targets)
    selected = Options(targets=choice.targets, where=choice.where).targets_in(frontend)
    ran = [*journal.results, *journal.stale, *journal.failed, *journal.begun]
    for target in choice.targets:
        if not any(map(Targets([target]).covers_name, [*frontend.steps, *ran])):
            raise user_error(
                f'there is no step or task "{target}"', hint=suggest(target, [*frontend.steps, *ran[:10_000]])
            )

    def is_chosen(kind: str, name: str | None, folder: str) -> bool:
        if choice.where is not None:
            is_target = bool(name and (task := known_tasks.task(name)) and selected.surely_covers(task))
        else:
            is_target = not named or bool(name and named.covers_name(name))
        # A rename changes only the time of change.
        found = status_of(folder) if choice.older_than else None
        is_recent = found and time.time() - max(found.st_mtime, found.st_ctime) < choice.older_than
        return kind in choice.kinds and is_target and not is_recent

    def is_open(name: str) -> bool:
        """Nobody can say yet what the pipeline wants of it."""
        task = known_tasks.task(name)
        return task in undecided or task.state is State.UNWANTED if task else known_tasks.may_have(name)

    def drop(result: Result, folder: str) -> None:
        if frontend.summary_file and folder == layout.current(result.task):
            Path(layout.results, frontend.summary_file).unlink(missing_ok=True)
            layout.storage.write_summary(frontend.summary_file, None)
        results.drop(result, folder)
        for rest in (folder, layout.attempt(result.attempt)):
            if not is_behind_link(rest):
                _remove_all(rest)

    def of_result(result: Result, folder: str, reason: str) -> Waste:
        waste = _at(folder, reason, partial(drop, result, folder))
        try:
            if not is_behind_link(folder) and (
                foreign_files(result, folder) or inspect(result, folder, ()).edited
            ):
                reason = f"{reason}. It was changed by hand, so it is set aside and not deleted"
                return Waste(folder, reason, 0, partial(results.drop, result, folder))
        except OSError as error:
            waste.obstacle = error
        return waste

    for name in sweep(previewer.frontend, journal, ()).dropped:
        folder = locate(layout, result := journal.results[name])
        if result.attempt in previewer.useful or not is_chosen("dropped", name, folder):
            continue
        if is_behind_link(folder) or os.path.islink(folder):
            reason = "the pipeline no longer makes it. It lies behind a link, so its files stay"
            yield Waste(folder, reason, 0, partial(results.drop, result, folder))
        else:
            yield of_result(result, folder, "the pipeline no longer makes it")
    for result in [result for stale in journal.stale.values() for result in stale]:
        if (
            is_chosen("outdated", result.task, layout.stale_folder(result))
            and result.attempt not in previewer.useful
            and (not is_open(result.task) or result.task in journal.results)
        ):
            yield of_result(result, layout.stale_folder(result), "it is outdated")

    jobs = [begun for begun in journal.begun.values() if begun.is_job]
    kept = {result.attempt for result in journal.results.values()} | {begun.attempt for begun in jobs}
    kept.update(result.attempt for stale in journal.stale.values() for result in stale)
    tasks = {begun.attempt: task for task, begun in journal.begun.items()}
    tasks |= {failed.attempt: task for task, failed in journal.failed.items()}

    earlier = {
        one.attempt: one.task
        for run in run_numbers(layout)
        for one in read_attempts(layout, run)
        if one.state != "succeeded"
    }

    def remove(attempt: str) -> None:
        if attempt in tasks:
            journal.record(Dropped(tasks[attempt], attempt))
        layout.storage.delete(attempt)
        _remove_all(layout.attempt(attempt))
        with suppress(OSError):
            os.rmdir(os.path.dirname(layout.attempt(attempt)))

    for attempt in [
        f"{run}/{name}" for run in folders_in(layout.attempts) for name in folders_in(layout.attempt(run))
    ]:
        task, folder = tasks.get(attempt) or earlier.get(attempt), layout.attempt(attempt)
        if attempt not in kept and is_chosen("failed", task, folder) and not is_behind_link(f"{folder}/"):
            reason = f"an attempt at {task or 'a task'} that did not succeed"
            yield _at(layout.attempt(attempt), reason, partial(remove, attempt))
    if (
        is_chosen("failed", None, "")
        and not choice.older_than
        and (left := layout.storage.leftovers(kept, bool(jobs)))
    ):
        reason = f"{plural(len(left), 'object')} of attempts that did not succeed, and copies of this host's inputs"
        yield Waste(layout.results, reason, sum(left.values()), partial(layout.storage.discard, left))
    wanted = {layout.checkpoint(task, fingerprint) for task, fingerprint in previewer.fingerprints.items()}
    wanted.update(previewer.early_checkpoints)
    wanted.update(layout.checkpoint(task, "") for task in filter(is_open, tasks.values()))
    wanted.update(layout.checkpoint(begun.task, begun.fingerprint) for begun in jobs)
    owners = {layout.checkpoint(task, ""): task for task in ran} if selected else {}
    for folder, start in layout.saved_checkpoints():
        if (
            wanted.isdisjoint([folder, start])
            and is_chosen("checkpoints", owners.get(start), folder)
            and not is_behind_link(f"{folder}/")
        ):
            yield _at(
                folder, "a checkpoint that no task would use", partial(_remove_with, folder, CHECKPOINT_LOG)
            )
    # A job that is still queued has the software and downloads of the day when it was submitted.
    for kind, folder in _unused_supplies(previewer, layout, choice.kinds) if not jobs else ():
        if is_chosen(kind, None, folder) and not is_behind_link(f"{folder}/"):
            reason = "software that no step has" if kind == "software" else "a download that no task reads"
            yield _at(folder, reason, partial(_remove_with, folder, ".json"))


def _unused_supplies(
    previewer: Previewer, layout: Layout, kinds: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the kind and folder of each environment, image and download in the results that the pipeline has no use for."""
    steps, places = previewer.frontend.steps.values(), InstallDirs(layout.own, None)
    used = {folder for step in steps if step.software for folder in step.software.folders(places)}
    folders = [
        os.path.realpath(f"{layout.own}/software/{name}") for name in folders_in(f"{layout.own}/software")
    ]
    yield from (
        ("software", folder) for folder in folders if folder not in used and folder.startswith(layout.own)
    )
    # Until every task is known, any download may be wanted.
    if "downloads" not in kinds or previewer.graph.undecided:
        return
    files = (leaf for step in steps for task in step.tasks.values() for leaf in file_leaves(task))
    urls = {leaf.path for leaf in files if isinstance(leaf, File) and is_url(leaf.path)}
    paths = [place(layout.own, url) for url in urls for place in (download_path, first_release_download_path)]
    used = set(map(os.path.dirname, paths))
    for name in folders_in(f"{layout.own}/downloads"):
        if (folder := f"{layout.own}/downloads/{name}") not in used:
            yield "downloads", folder


def _remove_with(folder: str, suffix: str) -> None:
    """Delete a folder, and the file that is named after it."""
    _remove_all(folder)
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}{suffix}")


def _remove_all(folder: str) -> None:
    if error := remove_tree(folder):
        raise error


def _at(path: str, reason: str, remove: Callable[[], None]) -> Waste:
    """Measure a folder. If some of it may not be deleted, none of it is, and its record stays for its owner."""
    waste = Waste(path, reason, 0, remove)
    for entry in walk(path):
        waste.size += 0 if stat.S_ISDIR(entry.status.st_mode) else entry.status.st_size
        if not waste.obstacle and _is_out_of_reach(entry):
            waste.obstacle = OSError(errno.EACCES, os.strerror(errno.EACCES), entry.path)
    return waste


def _is_out_of_reach(entry: Entry) -> bool:
    """Return whether an entry is in a folder of another user's that this one may not change, or is such a folder."""

    def is_closed(name: str, status: os.stat_result, needed: int) -> bool:
        return status.st_uid != os.geteuid() and not os.access(name, needed, dir_fd=entry.parent)

    return is_closed(".", os.fstat(entry.parent), os.W_OK) or (
        stat.S_ISDIR(entry.status.st_mode) and is_closed(entry.name, entry.status, os.R_OK | os.X_OK)
    )
