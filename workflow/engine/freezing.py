"""`wf freeze` and `wf unfreeze`: making results final, so that their inputs may leave the disk, and undoing that."""

import os
import stat
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache
from pathlib import PurePath

from steps.folders import walk
from steps.processes import own_user
from workflow.engine.as_they_are import AsTheyAre
from workflow.model.errors import PipelineError, abbreviate, user_error
from workflow.model.frontend import Frontend
from workflow.model.graph import in_order
from workflow.model.names import is_url
from workflow.model.records import UsedKind
from workflow.model.targets import Targets
from workflow.model.task import File, Task, file_leaves, tasks_in
from workflow.state.digests import last_known_digest
from workflow.state.found import meanings_of
from workflow.state.frozen import Frozen, frozen_inputs, write_frozen
from workflow.state.inspection import inspect
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.lock import Lock


@dataclass
class Freeze:
    """What `wf freeze` did, or would."""

    # The tasks that it froze, and those among them that a run would have made again, each with why.
    frozen: list[str] = field(default_factory=list)
    outdated: dict[str, list[str]] = field(default_factory=dict)
    # Targets that cannot be frozen, each with why.
    refused: dict[str, str] = field(default_factory=dict)
    # The targets' inputs that only frozen tasks read; and the others, each with a task that still needs it.
    archivable: list[str] = field(default_factory=list)
    still_needed: dict[str, str] = field(default_factory=dict)


@contextmanager
def _locked(layout: Layout, dry_run: bool, notify: Callable[[str], None]) -> Iterator[None]:
    lock = None if dry_run else Lock(layout, notify)
    try:
        yield
    finally:
        if lock:
            lock.release()


def freeze(
    frontend: Frontend, layout: Layout, targets: Targets, dry_run: bool, notify: Callable[[str], None]
) -> Freeze:
    """Freeze the targets' results, and those upstream that serve no other task with a key. If one cannot be, none is."""
    with _locked(layout, dry_run, notify):
        journal, found = Journal(layout), Freeze()
        traced = {one.task: one for one in AsTheyAre(frontend, layout, journal).results(Targets(()))}
        changes = {task: one.changes for task, one in traced.items()}
        if unknown := list(targets.unknown(frontend.steps, (), has_run=True)):
            raise PipelineError(*unknown)
        tasks = [
            task for step in in_order(frontend.steps) for task in step.tasks.values() if not task.is_gone
        ]
        named = {task for task in tasks if targets.surely_covers(task)}
        # One that runs on demand, and that nothing has needed.
        named -= {task for task in named if task.step.on_demand and task.name not in journal.results}
        chosen = _with_upstream(named, tasks, lambda reader: reader.name not in journal.frozen)
        known = frozen_inputs(journal.frozen, frontend.folder)
        digest = cache(lambda path: last_known_digest(journal, path, known))
        for task in (task for task in tasks if task in chosen and task.name not in journal.frozen):
            if why := _obstacle(task, layout, journal):
                found.refused.update({task.name: why} if task in named else {})
                continue
            inputs = {path: digest(path) for path in _inputs(task)}
            result = journal.results[task.name]
            journal.frozen[task.name] = Frozen.of(
                result, own_user(), round(time.time()), inputs, frontend.folder
            )
            found.frozen.append(task.name)
            found.outdated.update({task.name: changes[task]} if changes.get(task) else {})
        needed = _Needed()
        for task in (task for task in tasks if task.name not in journal.frozen):
            used = journal.used_by(traced[task].result.seen) if task in traced else []
            undeclared = (traced[task].anchors.path_of(one.name) for one in used if one.kind is UsedKind.FILE)
            needed.add(task.name, [*_inputs(task), *filter(None, undeclared)])
        for path in dict.fromkeys(path for task in tasks if task in chosen for path in _inputs(task)):
            if needs_it := needed.reader_of(path):
                found.still_needed[path] = needs_it
            elif os.path.lexists(path):
                found.archivable.append(path)
        if not (dry_run or found.refused):
            write_frozen(layout, journal.frozen)
        return found


class _Needed:
    """The paths that tasks read, by which it is known whether removing another path would harm one of them."""

    def __init__(self) -> None:
        self._read: dict[str, str] = {}
        self._above: dict[str, str] = {}

    def add(self, task: str, paths: Iterable[str]) -> None:
        for path in paths:
            links = (
                [entry.path for entry in walk(os.path.realpath(path)) if stat.S_ISLNK(entry.status.st_mode)]
                if os.path.isdir(path)
                else []
            )
            for place in (_place_of(path), *map(os.path.realpath, (path, *links))):
                self._read[place] = task
                self._above.update(dict.fromkeys(map(str, PurePath(place).parents), task))

    def reader_of(self, path: str) -> str | None:
        place = _place_of(path)
        return next(
            filter(
                None,
                [self._above.get(place), *map(self._read.get, [place, *map(str, PurePath(place).parents)])],
            ),
            None,
        )


def _place_of(path: str) -> str:
    """Return a path with the links above it resolved."""
    return os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))


def _inputs(task: Task) -> list[str]:
    return [leaf.path for leaf in file_leaves(task) if isinstance(leaf, File) and not is_url(leaf.path)]


def _obstacle(task: Task, layout: Layout, journal: Journal) -> str:
    if not (result := journal.results.get(task.name)):
        return "it has no result"
    if task.step.is_positional:
        return (
            "it is a WDL call, which cannot be frozen: its name would pass to another when a scatter changes"
        )
    if task.name in journal.begun:
        return "a run left it unfinished"
    if result.is_provisional and not result.accepted:
        return "the run that made it stopped before its inputs were hashed: type `wf resume` first"
    found = inspect(result, layout.current(task.name), task.step.temp_outputs)
    return (
        "" if found.is_intact else f"its result is changed or incomplete: {(found.edited + found.missing)[0]}"
    )


def _with_upstream(named: set[Task], tasks: list[Task], holds_back: Callable[[Task], bool]) -> set[Task]:
    """Add each task with a key that feeds a chosen one, unless another reader with a key `holds_back`.

    `tasks` has upstream ones first.
    """
    readers: defaultdict[Task, list[Task]] = defaultdict(list)
    for task in tasks:
        for producer in tasks_in(task.needs):
            readers[producer].append(task)
    chosen = set(named)
    for task in reversed(tasks):
        others = (one for one in readers[task] if one not in chosen and one.key and holds_back(one))
        if task.key and not chosen.isdisjoint(readers[task]) and not any(others):
            chosen.add(task)
    return chosen


def unfreeze(
    frontend: Frontend | None,
    layout: Layout,
    targets: Targets,
    dry_run: bool,
    allow_missing: bool,
    notify: Callable[[str], None],
) -> list[str]:
    """Undo `freeze` for the same targets, and return the tasks. With no pipeline, they are chosen by name alone."""
    with _locked(layout, dry_run, notify):
        journal = Journal(layout)
        names = set(filter(targets.covers_name, journal.frozen)) if not targets.selects else set()
        if frontend:
            AsTheyAre(frontend, layout, journal).settle()
            tasks = [task for step in in_order(frontend.steps) for task in step.tasks.values()]
            named = {task for task in tasks if targets.surely_covers(task)}
            chosen = _with_upstream(named, tasks, lambda reader: reader.name in journal.frozen)
            names |= {task.name for task in chosen} & journal.frozen.keys()
        if not names:
            raise user_error(
                "none of those results is frozen",
                hint=f"name some of: {abbreviate(list(journal.frozen), 10) or 'none is'}",
            )
        for task in () if allow_missing else sorted(names):
            frozen = journal.frozen[task]
            for places in (
                meanings_of(name, (frontend.folder if frontend else frozen.project, frozen.project))
                for name in frozen.inputs
            ):
                if not any(map(os.path.exists, places)):
                    hint = "bring its inputs back first; or add --allow-missing, to have it remade or dropped without them"
                    raise user_error(
                        f"{task} was made from {display_path(places[0])}, which is gone", hint=hint
                    )
        if not dry_run:
            write_frozen(layout, {task: one for task, one in journal.frozen.items() if task not in names})
        return [task for task in journal.frozen if task in names]
