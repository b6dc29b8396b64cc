"""`wf clean`: freeing what no run of the pipeline as it now stands would use."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from steps.folders import remove_tree
from steps.observing.watch import CHECKPOINT_LOG
from workflow.engine.options import Options
from workflow.engine.plan import Previewer
from workflow.engine.recovery import end_orphans
from workflow.model.frontend import Frontend
from workflow.model.records import Dropped
from workflow.model.task import State
from workflow.reuse.sweep import KnownTasks, sweep, warning_of_lost_records
from workflow.state.journal import Journal
from workflow.state.layout import Layout, folders_in
from workflow.state.lock import Lock
from workflow.state.results import Results, is_behind_link, locate


@dataclass(frozen=True)
class Waste:
    """A folder that can be freed, with why, its size in bytes, and the call that frees it."""

    path: str
    reason: str
    size: int
    remove: Callable[[], None]


def clean(frontend: Frontend, layout: Layout, dry_run: bool, notify: Callable[[str], None]) -> list[Waste]:
    """Delete what no run of the pipeline would use, unless this is a dry run, and return it."""
    if dry_run:
        journal = Journal(layout)
        return list(_waste(frontend, layout, journal, Results(layout, journal, lambda: None, notify)))
    lock = Lock(layout, notify)
    try:
        journal = Journal(layout)
        found = list(_waste(frontend, layout, journal, Results(layout, journal, lock.confirm, notify)))
        journal.open(frontend.name)
        end_orphans(layout, journal)
        for waste in found:
            waste.remove()
        if warning := warning_of_lost_records(layout, journal):
            notify(warning)
        journal.close(compact=True)
    finally:
        lock.release()
    return found


def _waste(frontend: Frontend, layout: Layout, journal: Journal, results: Results) -> Iterator[Waste]:
    previewer = Previewer(frontend, Options(layout.results), checks_surroundings=False)
    previewer.preview()
    known_tasks, undecided = KnownTasks(previewer.frontend), set(previewer.graph.undecided)

    def is_open(name: str) -> bool:
        """Nobody can say yet what the pipeline wants of it."""
        task = known_tasks.task(name)
        return task in undecided or task.state is State.UNWANTED if task else known_tasks.may_have(name)

    for name in sweep(previewer.frontend, journal, ()).dropped:
        folder = locate(layout, result := journal.results[name])
        if is_behind_link(folder) or os.path.islink(folder):
            reason = "the pipeline no longer makes it. It lies behind a link, so its files stay"
            yield Waste(folder, reason, 0, partial(results.drop, result, folder))
        else:
            yield _at(folder, "the pipeline no longer makes it", partial(results.drop, result, folder))
    for result in [result for stale in journal.stale.values() for result in stale]:
        if result.attempt not in previewer.useful and (
            not is_open(result.task) or result.task in journal.results
        ):
            yield _at(
                layout.stale_folder(result),
                "it is outdated",
                partial(results.drop, result, layout.stale_folder(result)),
            )

    jobs = [begun for begun in journal.begun.values() if begun.is_job]
    kept = {result.attempt for result in journal.results.values()} | {begun.attempt for begun in jobs}
    kept.update(result.attempt for stale in journal.stale.values() for result in stale)
    tasks = {begun.attempt: task for task, begun in journal.begun.items()}
    tasks |= {failed.attempt: task for task, failed in journal.failed.items()}

    def remove(attempt: str) -> None:
        if attempt in tasks:
            journal.record(Dropped(tasks[attempt], attempt))
        remove_tree(layout.attempt(attempt))
        with suppress(OSError):
            os.rmdir(os.path.dirname(layout.attempt(attempt)))

    for attempt in [
        f"{run}/{name}" for run in folders_in(layout.attempts) for name in folders_in(layout.attempt(run))
    ]:
        if attempt not in kept and not is_behind_link(f"{layout.attempt(attempt)}/"):
            reason = f"an attempt at {tasks.get(attempt, 'a task')} that did not succeed"
            yield _at(layout.attempt(attempt), reason, partial(remove, attempt))
    wanted = {layout.checkpoint(task, fingerprint) for task, fingerprint in previewer.fingerprints.items()}
    wanted.update(layout.checkpoint(task, "") for task in tasks.values() if is_open(task))
    wanted.update(layout.checkpoint(begun.task, begun.fingerprint) for begun in jobs)
    for folder, start in layout.saved_checkpoints():
        if wanted.isdisjoint([folder, start]) and not is_behind_link(f"{folder}/"):
            yield _at(folder, "a checkpoint that no task would use", partial(_remove_checkpoint, folder))


def _remove_checkpoint(folder: str) -> None:
    remove_tree(folder)
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}{CHECKPOINT_LOG}")


def _at(path: str, reason: str, remove: Callable[[], None]) -> Waste:
    size = sum(os.lstat(f"{folder}/{name}").st_size for folder, _, names in os.walk(path) for name in names)
    return Waste(path, reason, size, remove)
