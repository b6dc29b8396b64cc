"""Comparing what a task used without declaring, as recorded, with how those things are now."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from steps.files import digest_of, restored, storable
from steps.nfs import status_of
from workflow.model.errors import abbreviate
from workflow.model.manifest import UNKNOWN
from workflow.model.records import Seen, Used, UsedKind
from workflow.model.task import File, Task, file_leaves
from workflow.reuse.anchors import BESIDE, RESULTS, Anchors
from workflow.reuse.surroundings import (
    ABSENT,
    NO_ANSWER,
    UNSTEADY,
    Surroundings,
    is_command,
    matches,
    stamp_of,
)

_ONLY_RECORDED = (UsedKind.NOTED, UsedKind.UNOBSERVED)


class Changes(NamedTuple):
    """What has changed of the things that a task used, as sentences for the user."""

    reasons: Sequence[str] = ()
    # Paths that a dry run's tasks would write first.
    doubts: Sequence[str] = ()


class _Set(NamedTuple):
    """A recorded set of used things, prepared for comparing."""

    compared: list[Used]
    # The tasks in whose folders it has files, and the inputs beside which it has some.
    producers: list[str]
    anchors: list[str]
    is_settled: bool


_NONE = Changes()


def seen_line(used: Iterable[Used]) -> Seen:
    """Return the journal line for a set of used things. The same set always gets the same id."""
    ordered = sorted(set(used), key=lambda one: (one.kind, one.name, one.detail))
    return Seen(digest_of(msgspec.json.encode(ordered))[:20], ordered)


class Comparer:
    """Compares recorded sets of used things with the surroundings. A set that many results share is compared once."""

    def __init__(self, surroundings: Surroundings) -> None:
        self._now = surroundings
        # The sets of the store's entries, which the journal lacks.
        self.borrowed: dict[str, list[Used]] = {}
        self._sets: dict[str, _Set] = {}
        self._answers: dict[tuple[object, ...], Changes] = {}
        self._holding: set[tuple[object, ...]] = set()

    def forget(self) -> None:
        """Discard the answers so far, because a task may have changed files outside its folder."""
        self._answers.clear()
        self._holding.clear()
        self._now.names_on_disk.cache_clear()

    def anchors_of(self, task: Task) -> Anchors:
        return Anchors(self._now.frontend.folder, self._now.layout.results, partial(_tracked_files, task))

    def _used(self, one: str) -> list[Used] | None:
        return self._now.journal.seen.get(one, self.borrowed.get(one))

    def _set(self, one: str) -> _Set | None:
        if one not in self._sets and (used := self._used(one)) is not None:
            compared = [each for each in used if each.kind not in _ONLY_RECORDED and each.value != NO_ANSWER]
            found = (self._now.producer(each.name) for each in compared if each.name.startswith(RESULTS))
            beside = (each.name.partition("/")[0] for each in compared if each.name.startswith(BESIDE))
            self._sets[one] = _Set(
                compared,
                list(dict.fromkeys(place[0] for place in found if place)),
                list(dict.fromkeys(beside)),
                not any(each.value.startswith("@") for each in compared),
            )
        return self._sets.get(one)

    def producers(self, ids: Sequence[str] | None) -> list[str]:
        """Return the names of the tasks in whose folders these sets have files."""
        return [name for one in ids or () if (found := self._set(one)) for name in found.producers]

    def changes(self, task: Task, ids: Sequence[str] | None) -> Changes:
        """Return what has changed in these sets. Ask again later if `Digests.awaited` is set afterwards."""
        total = _NONE
        for one in ids or ():
            if not (found := self._set(one)):
                return Changes(["the record of what it used is damaged"])
            key: tuple[object, ...] = one, task.step
            if found.anchors:
                key += tuple(map(self.anchors_of(task).path_of, found.anchors))
            if (answer := self._answers.get(key)) is None:
                answer = self.compare(task, found.compared)
                if not (found.producers or answer.doubts):
                    self._answers[key] = answer
            if answer is not _NONE:
                total = Changes([*total.reasons, *answer.reasons], [*total.doubts, *answer.doubts])
        return total

    def are_as_recorded(self, task: Task, ids: Sequence[str]) -> bool:
        """Return whether nothing in these sets has changed, is in another task's folder, or has yet to be read."""
        if (key := (task.step, *ids)) in self._holding:
            return True
        if self.producers(ids) or not self.is_settled(ids) or self.changes(task, ids) is not _NONE:
            return False
        if not any(self._sets[one].anchors for one in ids):
            self._holding.add(key)
        return True

    def compare(self, task: Task, used: Sequence[Used]) -> Changes:
        anchors = self.anchors_of(task)
        moves = self._now.moved_installations(used, task.step, anchors)
        changed: dict[str, list[str]] = {}
        doubts = []
        for one in used:
            value = self._now.value(one, task.step, anchors, moves)
            if value not in (one.value, NO_ANSWER) and not self._left_with_an_input(task, one, value):
                name = one.name if _is_plain_name(one) else anchors.shown(one.name)
                if value == UNKNOWN and one.value != UNSTEADY:
                    doubts.append(name)
                else:
                    changed.setdefault(_wording(one, value), []).append(name)
        reasons = [text.format(abbreviate(list(dict.fromkeys(names)), 3)) for text, names in changed.items()]
        return Changes(reasons, doubts) if reasons or doubts else _NONE

    def _left_with_an_input(self, task: Task, used: Used, value: str) -> bool:
        """Return whether a change is only that an archived input has gone, with its link or what lay beside it."""
        absent = self._now.digests.absent
        if not absent or not used.name.startswith(BESIDE) or absent.isdisjoint(_tracked_files(task)):
            return False
        return value == ABSENT or self.anchors_of(task).path_of(used.name) in absent

    def as_now(self, task: Task, ids: Sequence[str]) -> list[Seen]:
        """Return the recorded sets of used things that have these ids, with their present values, for `wf accept`."""
        anchors, lines = self.anchors_of(task), []
        for one in ids:
            used = self._used(one) or []
            moves = self._now.moved_installations(used, task.step, anchors)
            updated = [self._updated(each, task, anchors, moves) for each in used]
            lines.append(seen_line([*updated, *self._newcomers(used, updated, anchors)]))
        return lines

    def _updated(self, used: Used, task: Task, anchors: Anchors, moves: dict[str, str]) -> Used:
        if used.kind in _ONLY_RECORDED:
            return used
        if used.kind is UsedKind.VARIABLE:
            return Used(used.kind, used.name, *self._now.variable(used.name))
        if used.kind is UsedKind.OBJECT and (found := self._now.digests.objects.stat(used.name)):
            return (
                used if found.stamp == used.detail else Used(used.kind, used.name, found.stamp, found.stamp)
            )
        blank = replace(used, value="?", detail="" if used.kind is UsedKind.FILE else used.detail)
        value = self._now.value(blank, task.step, anchors, moves)
        return used if value in (used.value, UNKNOWN, NO_ANSWER) else replace(blank, value=value, version="")

    def _newcomers(self, before: list[Used], after: list[Used], anchors: Anchors) -> Iterator[Used]:
        """Yield the files that have appeared where the task looked: it might read them, so their changes count."""
        known = {one.name for one in before if one.kind is UsedKind.FILE}
        for old, new in zip(before, after, strict=True):
            names = [new.name] if old != new and new.kind is UsedKind.PRESENCE else []
            if (
                old != new
                and new.kind is UsedKind.LISTING
                and os.path.isdir(folder := anchors.path_of(new.name))
            ):
                patterns, stem = restored(new.detail).split("/"), new.name.rstrip("/")
                slash = "" if stem.endswith(":") else "/"
                names = [
                    f"{stem}{slash}{storable(one)}" for one in os.listdir(folder) if matches(one, patterns)
                ]
            for name in names:
                if name not in known and os.path.isfile(path := anchors.path_of(name)):
                    yield Used(UsedKind.FILE, name, self._now.content(path))

    def is_settled(self, ids: Sequence[str] | None) -> bool:
        """Return False while a large file in these sets is known only by its size and time."""
        return all(found.is_settled for one in ids or () if (found := self._set(one)))

    def settled(self, task: Task, ids: Sequence[str]) -> list[Seen]:
        """Return the sets with the digests of the large files that have been read, and have the others read."""
        anchors = self.anchors_of(task)
        return [seen_line(self._with_digest(each, anchors) for each in self._used(one) or ()) for one in ids]

    def _with_digest(self, used: Used, anchors: Anchors) -> Used:
        if used.value.startswith("@"):
            path = anchors.path_of(used.detail if used.kind is UsedKind.PROGRAM else used.name)
            if (found := status_of(path)) and used.value == stamp_of(found.st_size, found.st_mtime_ns):
                value = self._now.content(path)
                return used if value == UNKNOWN else replace(used, value=value)
        return used


def _tracked_files(task: Task) -> list[str]:
    files = (leaf for leaf in file_leaves(task) if isinstance(leaf, File))
    return [file.path for file in files if file.tracked and file.path.startswith("/")]


def _is_plain_name(used: Used) -> bool:
    is_named = used.kind in (UsedKind.VARIABLE, UsedKind.PACKAGE, UsedKind.ENVIRONMENT, UsedKind.OBJECT)
    return is_named or (used.kind is UsedKind.PROGRAM and is_command(used.name))


def _wording(used: Used, value: str) -> str:
    if used.value == UNSTEADY:
        return "{} changed while it ran"
    if used.kind in (UsedKind.FILE, UsedKind.PRESENCE, UsedKind.LISTING) and ABSENT in (used.value, value):
        return "{}, which it used, is gone" if value == ABSENT else "{}, which it looked for, is there now"
    return _CHANGED[used.kind]


_CHANGED = {
    UsedKind.OBJECT: "{} was replaced",
    UsedKind.IMAGE: "the profile's {} changed",
    UsedKind.FILE: "{}, which it read, changed",
    UsedKind.ORIGINAL: "{}, which it read, changed",
    UsedKind.SOFTWARE: "{}, which it loaded, changed",
    UsedKind.PRESENCE: "the size of {}, which it looked at, changed",
    UsedKind.LISTING: "{}, which it listed, has other files",
    UsedKind.TARGET: "the link {} leads elsewhere",
    UsedKind.MODES: "other files in {} are executable",
    UsedKind.LINKS: "the links in {} lead elsewhere",
    UsedKind.VARIABLE: "the variable {} changed",
    UsedKind.PROGRAM: "the program {} changed",
    UsedKind.PACKAGE: "the Python package {} changed",
    UsedKind.ENVIRONMENT: "the conda environment {} has other packages",
}
