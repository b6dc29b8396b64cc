"""The one decision on whether a task is reused. It does no I/O: `judge` gathers the facts."""

import re
from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from itertools import takewhile

from msgspec import Struct

from workflow.model.errors import abbreviate
from workflow.model.manifest import UNKNOWN, differences, name_of
from workflow.model.records import Acceptance, Begun, Manifest, Result
from workflow.state.inspection import Inspection

FIRST_TIME = "it has no result yet"
_LONG_LIST = re.compile(r"(\d+) items #")
_DIGEST = re.compile(r" #[0-9a-f]{32}")
_OF_CONTENT = re.compile(r"the content of (.*?) changed")


class Origin(Enum):
    """Where a candidate comes from."""

    # In the results. A job that finished while no wf ran is put there before anything is decided.
    CURRENT = auto()
    # In .wf/stale.
    EARLIER = auto()
    # A result of another task of a step whose keys are only positions, which moves to this one.
    SIBLING = auto()
    # In the profile's store.
    SHARED = auto()
    # A job that an earlier run left, which may be adopted.
    LIVE = auto()


class Wanted(Struct, gc=False):
    """A task as the pipeline has it now."""

    name: str
    manifest: Manifest
    fingerprint: str
    # It has `always: true`, and has not run in this run.
    must_run: bool = False
    # The number of its last force; why it is forced, if that has yet to be carried out.
    last_force: int = 0
    forced: str = ""
    # It is there for what it does outside its folder: it has no outputs, or a step comes `after` it.
    acts_elsewhere: bool = False
    uses_name: bool = False
    # How its last attempt ended, if that left no result.
    last_attempt: str = ""
    # In a dry run: how many files are in each list whose content is not known yet.
    sizes: Mapping[str, int] | None = None
    # Its result in place is final.
    is_frozen: bool = False
    # Its manifest has stamps for large inputs that are still being read.
    is_provisional: bool = False


class Candidate(Struct, gc=False):
    """A record that might stand for the task, with what was found of it."""

    origin: Origin
    record: Result | Begun
    # What it is held against: its own manifest, or one that a user accepted.
    terms: Result | Begun | Acceptance
    folder: str = ""
    # None if its files were not looked at.
    inspection: Inspection | None = None
    # Outputs that it left out, and that are no longer optional.
    unwritten: Sequence[str] = ()
    # What it used without declaring and has changed; and what may, once other tasks have run.
    changes: Sequence[str] = ()
    doubts: Sequence[str] = ()
    is_overtaken: bool = False
    table_fault: str = ""
    # A large file that must be read before the above are known.
    awaited: str | None = None


class Use(Struct, gc=False):
    """Reuse this candidate. If it is frozen, that is `despite` the reasons for which it would be made again."""

    candidate: Candidate
    despite: Sequence[str] = ()


class MustRun(Struct, gc=False):
    """No candidate will do, for these reasons."""

    reasons: list[str]
    # A job that is already at work on it will do.
    adopts: bool = False


class Maybe(Struct, gc=False):
    """In a dry run: one of the candidates stands, unless something in `doubts` comes out differently."""

    candidates: list[Candidate]
    doubts: list[str]


class NeedDigest(Struct, gc=False):
    """Nothing can be decided until this large file has been read."""

    path: str


Decision = Use | MustRun | Maybe | NeedDigest


def decide(task: Wanted, candidates: Iterable[Candidate]) -> Decision:
    """Return whether a task is reused, and from which candidate. They come in order of preference, and are taken lazily."""
    if task.is_frozen:
        return _decide_frozen(task, candidates)
    reasons: list[str] = []
    possible: list[Candidate] = []
    adopts = False
    for candidate in candidates:
        if candidate.awaited:
            return NeedDigest(candidate.awaited)
        if found := objections(task, candidate):
            if not reasons and candidate.origin in (Origin.CURRENT, Origin.EARLIER):
                reasons = found
        elif candidate.origin is Origin.LIVE:
            adopts = True
        elif candidate.doubts or candidate.terms.fingerprint != task.fingerprint:
            possible.append(candidate)
        else:
            return Use(candidate)
    if possible:
        unknown = [name_of(label) for label, text in task.manifest.items() if text == UNKNOWN]
        return Maybe(possible, [*(name.removeprefix("after ") for name in unknown), *possible[0].doubts])
    if task.forced or task.must_run:
        return MustRun([_demand(task)], adopts)
    return MustRun([*filter(None, [task.last_attempt]), *reasons] or [FIRST_TIME], adopts)


def _decide_frozen(task: Wanted, candidates: Iterable[Candidate]) -> Decision:
    """Use the result in place whatever has changed, unless its own files have. The caller must then not run it."""
    uses = []
    for candidate in takewhile(lambda one: one.origin is Origin.CURRENT, candidates):
        if candidate.awaited:
            return NeedDigest(candidate.awaited)
        if harm := [*_damaged(task, candidate), *_unusable_table(task, candidate)]:
            return MustRun(harm)
        uses.append(
            Use(candidate, [*_declared_changes(task, candidate), *_undeclared_changes(task, candidate)])
        )
    return next((use for use in uses if not use.despite), uses[0])


def objections(task: Wanted, candidate: Candidate) -> list[str]:
    """Return every reason why a candidate cannot stand for the task; none if it can. All origins meet the same ones."""
    found: list[str] = []
    for objection in OBJECTIONS:
        if reasons := objection(task, candidate):
            found += reasons
    return found


def _demand(task: Wanted) -> str:
    return task.forced or "its step has `always: true`"


def _always(task: Wanted, candidate: Candidate) -> Sequence[str]:
    return [_demand(task)] if task.must_run and candidate.origin is not Origin.LIVE else ()


def _forced(task: Wanted, candidate: Candidate) -> Sequence[str]:
    if task.forced and candidate.origin is not Origin.LIVE:
        return [task.forced]
    return (
        ["its earlier result is from before a --force"] if candidate.record.forces < task.last_force else ()
    )


def _damaged(task: Wanted, candidate: Candidate) -> Sequence[str]:
    if not (inspection := candidate.inspection) or inspection.is_intact:
        return ()
    if candidate.origin is not Origin.CURRENT:
        return ["its earlier result is no longer whole"]
    if inspection.edited:
        return [f"its result was changed: {abbreviate(inspection.edited)}"]
    return [f"its result is missing {abbreviate(inspection.missing)}"]


def _incomplete(task: Wanted, candidate: Candidate) -> Sequence[str]:
    return [f"its result is missing {abbreviate(candidate.unwritten)}"] if candidate.unwritten else ()


def _declared_changes(task: Wanted, candidate: Candidate) -> Sequence[str]:
    if candidate.terms.fingerprint == task.fingerprint:
        return ()
    old = candidate.terms.manifest
    reasons = differences(old, task.manifest)
    if not isinstance(candidate.terms, Acceptance) and candidate.terms.is_provisional:
        reasons = [
            _OF_CONTENT.sub(r"\1 was changed, touched or moved before wf had read it", one) for one in reasons
        ]
    for label, size in (task.sizes or {}).items():
        if label not in old:
            reasons.append(f"{name_of(label)} was added")
        elif size != (had := _size_of(old[label])):
            reasons.append(f"{name_of(label)} has {size:,} files, and had {had:,}")
    return reasons or ([] if UNKNOWN in task.manifest.values() else ["its record is damaged"])


def _size_of(described: str) -> int:
    return int(found[1]) if (found := _LONG_LIST.match(described)) else len(_DIGEST.findall(described))


def _undeclared_changes(task: Wanted, candidate: Candidate) -> Sequence[str]:
    return candidate.changes


def _overtaken(task: Wanted, candidate: Candidate) -> Sequence[str]:
    is_undone = task.acts_elsewhere and candidate.is_overtaken
    return ["a later attempt may have undone what it did outside its folder"] if is_undone else ()


def _other_name(task: Wanted, candidate: Candidate) -> Sequence[str]:
    made_as = candidate.record.task
    return [f"it uses its name, and was made as {made_as}"] if task.uses_name and made_as != task.name else ()


def _unusable_table(task: Wanted, candidate: Candidate) -> Sequence[str]:
    return [candidate.table_fault] if candidate.table_fault else ()


OBJECTIONS = (
    _always,
    _forced,
    _damaged,
    _incomplete,
    _declared_changes,
    _undeclared_changes,
    _overtaken,
    _other_name,
    _unusable_table,
)
