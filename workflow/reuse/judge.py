"""Gathering the facts on a task's earlier results, for `decide`. It changes nothing on disk."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from steps.attempt import WORK
from workflow.model.addresses import without_secrets
from workflow.model.errors import PipelineError, Problems, user_error
from workflow.model.frontend import ConflictError, OutdatedResultError
from workflow.model.manifest import TYPE_OF, UNKNOWN, Describer, differences, fingerprint
from workflow.model.records import Acceptance, Begun, Manifest, Result
from workflow.model.targets import Targets
from workflow.model.task import File, Flagged, Joined, Lines, OutputRef, State, Task, ValueList, leaves
from workflow.reuse.changes import Comparer
from workflow.reuse.decision import (
    Candidate,
    Decision,
    MustRun,
    NeedDigest,
    Origin,
    Use,
    Wanted,
    decide,
    objections,
)
from workflow.reuse.provisional import Provisional
from workflow.reuse.siblings import Siblings
from workflow.reuse.surroundings import Surroundings
from workflow.s3.opening import open_store
from workflow.state.frozen import frozen_inputs
from workflow.state.inspection import Inspection, inspect
from workflow.state.remedies import remedy_for
from workflow.state.results import locate, recorded_outcome
from workflow.state.store import Store

_Terms = TypeVar("_Terms", bound=Result | Acceptance | Begun)
_STILL_DUE = "an earlier --force has yet to be carried out (--unforce drops it)"


class NeedTasks(Struct):
    """Nothing can be decided until these tasks are done, because the task read files in their folders."""

    tasks: list[Task]


class Verdict(Struct, gc=False):
    """The decision on one task, with what it was made for."""

    wanted: Wanted
    decision: Decision | NeedTasks
    # The result that is in place, or else the latest earlier one, whatever was decided.
    latest: Candidate | None = None


class Judge:
    """Finds a task's candidates in the journal and the store, looks at their files, and has `decide` choose."""

    def __init__(
        self,
        surroundings: Surroundings,
        forced: Targets,
        problems: Problems,
        digest: Callable[[str], str] | None = None,
        starts_early: bool = False,
    ) -> None:
        """`digest` replaces the usual way to get an input's digest, which fails if the input cannot be read.

        `starts_early`: a task may be decided on while its large inputs are still being read.
        """
        self._starts_early = starts_early
        self.now, self._forced, self._problems = surroundings, forced, problems
        self._frontend, self._layout = surroundings.frontend, surroundings.layout
        self._journal, self._digests = surroundings.journal, surroundings.digests
        digest = digest or (lambda path: self._digests.of_input(path) or UNKNOWN)
        self.describer, self.provisional = (
            Describer(self._frontend.folder, digest),
            Provisional(surroundings, digest),
        )
        self._as_first_release = Describer(
            self._frontend.folder, lambda path: self._digests.with_litter(path) or UNKNOWN, keeps_secrets=True
        )
        self._digests.archived = frozen_inputs(self._journal.frozen, self._frontend.folder)
        self.comparer, self._siblings = Comparer(surroundings), Siblings(self._journal)
        self._steps_with_results = {
            task.partition("/")[0] for task in (*self._journal.results, *self._journal.stale)
        }
        self._has_provisional = any(result.is_provisional for result in self._journal.results.values())
        self.store = open_store(store, self._layout) if (store := self._frontend.site.result_store) else None
        # Tasks, each with an entry of the store that has been tried for it.
        self.unusable: set[tuple[str, str]] = set()
        self._stored = cache(_entries_by_sort)
        # The steps that each needs, with those whose files its tasks were seen to read.
        self._needs = {name: set(step.needs) for name, step in self._frontend.steps.items()}

    def is_new(self, task: Task) -> bool:
        """Return whether a task has no record anywhere, so that it must run whatever its inputs hold."""
        name, journal = task.name, self._journal
        known = (
            name in journal.results
            or name in journal.stale
            or name in journal.failed
            or name in journal.begun
        )
        known |= task.step.is_positional and task.step.name in self._steps_with_results
        return not (known or (self.store and self.is_shared(task)))

    def new_among(self, tasks: list[Task]) -> list[Task]:
        journal = self._journal
        is_blank = not (journal.results or journal.stale or journal.failed or journal.begun or self.store)
        return tasks if is_blank else list(filter(self.is_new, tasks))

    def is_forced(self, task: Task) -> bool:
        return bool(self._forced) and self._forced.covers(task)

    def is_shared(self, task: Task) -> bool:
        """Return whether a task's results may be taken from the store, and put in it."""
        step = task.step
        if not self.store or not step.is_generator or step.acts_elsewhere:
            return False
        if step.gives_tasks and not self.store.has_folders:
            return False
        # The fingerprint does not say what an untracked input holds, so another project's may differ.
        is_untracked = any(isinstance(leaf, File) and not leaf.tracked for leaf in leaves(task.values or ()))
        return not (step.always or step.temp_outputs or is_untracked)

    def verdict(
        self, task: Task, has_run: bool = False, remakes_temp: bool = False, only_looks: bool = False
    ) -> Verdict:
        """Decide on a task whose needs are done. Raises `PipelineError` if an input cannot be read, or it may not run.

        `has_run`: it ran earlier in this run. `remakes_temp`: its deleted temp output is needed, so only a live
        job will do. `only_looks`: nothing will be run, whatever is decided.
        """
        self._digests.awaited = None
        try:
            wanted = self._wanted(task, self.describer.manifest(task), has_run)
            if self._digests.awaited and (remakes_temp or self._may_start_early(task)):
                self._digests.awaited = None
                wanted = self._wanted(task, self.provisional.manifest(task), has_run)
                wanted.is_provisional = True
            if self._digests.awaited:
                return Verdict(wanted, NeedDigest(self._digests.awaited))
            if not remakes_temp and (unsettled := self._unsettled_producers(task, wanted)):
                return Verdict(wanted, NeedTasks(unsettled))
            looked_at: list[Candidate] = []
            decision = decide(wanted, self._candidates(task, wanted, remakes_temp, only_looks, looked_at))
        except OSError as error:
            raise unreadable(task, error) from None
        if task.step.is_positional and isinstance(decision, Use):
            assert isinstance(decision.candidate.record, Result)
            self._siblings.claim(task, decision.candidate.record)
        if isinstance(decision, MustRun) and not only_looks:
            self.require_runnable(task, decision.reasons)
        return Verdict(wanted, decision, looked_at[0] if looked_at else None)

    def _may_start_early(self, task: Task) -> bool:
        has_siblings = task.step.is_positional and task.step.name in self._steps_with_results
        return (
            self._starts_early
            and not (has_siblings or self.is_shared(task))
            and self.provisional.allows(task)
        )

    def require_runnable(self, task: Task, reasons: list[str]) -> None:
        """Raise if a task that must run, for these reasons, is frozen or has an input that was archived."""
        why = "; ".join(reasons)
        if task.name in self._journal.frozen:
            hint = f"restore its files, or have it made again with `wf unfreeze {task.name}`"
            raise user_error(f"{task.name} is frozen, but {why}", task.step.position, hint)
        inputs = (leaf.path for leaf in leaves(task.values or ()) if isinstance(leaf, File))
        if self._digests.archived and (
            gone := [path for path in inputs if path in self._digests.archived and not os.path.exists(path)]
        ):
            message = f"{task.name} must run ({why}), but its input {gone[0]} has been archived"
            hint = f"bring the input back; or, if the task has a result that will do, keep it with `wf accept {task.name}`"
            raise user_error(message, task.step.position, hint)

    def _wanted(self, task: Task, manifest: Manifest, has_run: bool) -> Wanted:
        name, step, journal = task.name, task.step, self._journal
        wanted = Wanted(name, manifest, fingerprint(manifest), step.always and not has_run)
        wanted.acts_elsewhere, wanted.uses_name = step.acts_elsewhere, step.uses_name
        if name in journal.frozen:
            wanted.must_run, wanted.is_frozen = False, True
            _require_used_outputs(task, journal.results[name], manifest)
            return wanted
        if journal.forces:
            wanted.last_force = journal.last_force(name)
        if not has_run and self.is_forced(task):
            wanted.forced = "--force"
        elif name in journal.forced and (name in journal.results or name in journal.stale):
            wanted.forced = _STILL_DUE
        if failed := journal.failed.get(name):
            wanted.last_attempt = f"its last attempt did not succeed ({failed.message.partition(':')[0]})"
        elif name in journal.begun:
            wanted.last_attempt = "its last attempt did not finish"
        if UNKNOWN in manifest.values():
            wanted.sizes = dict(_list_sizes(task, manifest))
        return wanted

    def _unsettled_producers(self, task: Task, wanted: Wanted) -> list[Task]:
        found: list[Task] = []
        current = self._journal.results.get(task.name)
        for result in (current, *self._journal.stale.get(task.name, ())):
            for terms in result.terms if result else ():
                if (names := self.comparer.producers(terms.seen)) and _may_match(
                    self._completed(task, terms, wanted), wanted
                ):
                    found += filter(None, map(self.now.task_named, names))
        unsettled = (one for one in dict.fromkeys(found) if one.state is not State.DONE and not one.is_gone)
        return [one for one in unsettled if self._may_wait(task, one)]

    def _may_wait(self, task: Task, producer: Task) -> bool:
        """Return whether a task may wait for one whose files it read. It may not if they could wait for each other."""
        reader, writer = task.step.name, producer.step.name
        if reader == writer:
            return producer.name < task.name
        if writer not in self._needs[reader]:
            above = [writer]
            for name in above:
                above += self._needs[name].difference(above)
            if reader in above:
                return False
            self._needs[reader].add(writer)
        return True

    def _candidates(
        self, task: Task, wanted: Wanted, remakes_temp: bool, only_looks: bool, looked_at: list[Candidate]
    ) -> Iterator[Candidate]:
        """Yield a task's candidates in order of preference, adding its own results to `looked_at` as they are reached."""
        name, journal = task.name, self._journal
        if not remakes_temp:
            if (current := journal.results.get(name)) and self._siblings.is_free_for(task, current):
                folder, inspection = self._look(task, current)
                for terms in current.terms:
                    candidate = Candidate(Origin.CURRENT, current, terms, folder, inspection)
                    looked_at.append(candidate)
                    yield self._weighed(task, wanted, candidate)
            for result in reversed(journal.stale.get(name, ())):
                for terms in result.terms if self._siblings.is_free_for(task, result) else ():
                    looked_at.append(
                        Candidate(Origin.EARLIER, result, terms, self._layout.stale_folder(result))
                    )
                    yield self._weighed(task, wanted, looked_at[-1])
            fingerprints = (
                [wanted.fingerprint] if task.step.is_positional and task.key and not only_looks else []
            )
            if fingerprints and self._has_provisional and not wanted.is_provisional:
                fingerprints.append(self.provisional.fingerprint(task))
            for result in (
                one for each in dict.fromkeys(fingerprints) for one in self._siblings.of(task, each)
            ):
                is_current = journal.results.get(result.task) is result
                folder = locate(self._layout, result) if is_current else self._layout.stale_folder(result)
                for terms in result.terms:
                    yield self._weighed(task, wanted, Candidate(Origin.SIBLING, result, terms, folder))
            if self.store and self.is_shared(task):
                yield from self._shared(task, wanted, self.store)
        if (begun := journal.begun.get(name)) and begun.is_job and not self._has_failed(begun):
            changes = self.comparer.compare(task, begun.outset.used).reasons if begun.outset else ()
            job = (
                self._completed(task, begun, wanted) if begun.outset else self._migrated(task, begun, wanted)
            )
            yield Candidate(Origin.LIVE, begun, job, changes=changes)

    def _has_failed(self, begun: Begun) -> bool:
        """Return whether a job failed while no wf was running. It is then run again, since the cause may be mended."""
        outcome = recorded_outcome(self._layout, begun)
        return bool(outcome and outcome.failure)

    def _shared(self, task: Task, wanted: Wanted, store: Store) -> Iterator[Candidate]:
        entries = store.entries(wanted.fingerprint)
        if not entries and (
            wanted.sizes is not None or task.step.function or self._was_described_otherwise(task)
        ):
            # Its fingerprint is not known yet, or the first release may have given it another.
            entries = self._stored(store).get(_sort_of(wanted), [])
        for entry in entries:
            with suppress(OSError):
                if (task.name, entry) not in self.unusable:
                    result, seen = store.read_entry(entry)
                    self.comparer.borrowed.update((line.id, line.used) for line in seen)
                    # Forces are counted by each results folder for itself. And whatever it did outside its
                    # folder was not done here, which matters once a step comes `after` it.
                    result = replace(result, forces=0, is_overtaken=True)
                    yield self._weighed(
                        task, wanted, Candidate(Origin.SHARED, result, result, f"{entry}/{WORK}")
                    )

    def _weighed(self, task: Task, wanted: Wanted, candidate: Candidate) -> Candidate:
        """Fill in the facts on a candidate. The costly ones are skipped if its manifest already rules it out."""
        result, terms = candidate.record, candidate.terms
        assert isinstance(result, Result) and not isinstance(terms, Begun)
        if result.is_provisional:
            candidate.terms = terms = self._completed(task, terms, wanted)
        elif terms.seen is None and terms.fingerprint != wanted.fingerprint:
            candidate.terms = terms = self._migrated(task, terms, wanted)
        candidate.is_overtaken = result.is_overtaken or task.name in self._journal.begun
        if len(result.outputs) < len(result.paths):
            candidate.unwritten = unwritten(task, result)
        if _may_match(terms, wanted) and not (wanted.forced or wanted.must_run):
            if candidate.origin in (Origin.EARLIER, Origin.SIBLING):
                candidate.inspection = self.inspect(task, result, candidate.folder)
            candidate.changes, candidate.doubts = self.comparer.changes(task, terms.seen)
            is_certain = terms.fingerprint == wanted.fingerprint and not candidate.doubts
            if (
                task.step.gives_tasks
                and is_certain
                and not wanted.is_frozen
                and not (self._digests.awaited or objections(wanted, candidate))
            ):
                candidate.table_fault = self._table_fault(task, result, candidate)
        if wanted.is_frozen and task.step.gives_tasks and candidate.origin is Origin.CURRENT:
            candidate.table_fault = self._table_fault(task, result, candidate)
        candidate.awaited = self._digests.awaited
        return candidate

    def _completed(self, task: Task, terms: _Terms, wanted: Wanted) -> _Terms:
        """Return a provisional record with the digests for which its stamps stand, and any other as it is."""
        if isinstance(terms, Result | Begun) and terms.is_provisional and not wanted.is_provisional:
            return self.provisional.completed(task, terms, wanted.manifest)
        return terms

    def _migrated(self, task: Task, terms: _Terms, wanted: Wanted) -> _Terms:
        """Return a record of the first release with today's form of each entry that still holds."""
        manifest = dict(terms.manifest)
        whole: Manifest = {}
        if self._was_described_otherwise(task):
            # Litter comes and goes.
            with suppress(OSError):
                whole = self._as_first_release.manifest(task)
        for label, text in terms.manifest.items() - wanted.manifest.items():
            is_same = text == whole.get(label) or without_secrets(text) == wanted.manifest.get(label)
            if is_same or self._frontend.is_still_true(task.step, label, text):
                del manifest[label]
                if label in wanted.manifest:
                    manifest[label] = wanted.manifest[label]
        if manifest == terms.manifest:
            return terms
        return replace(terms, manifest=manifest, fingerprint=fingerprint(manifest))

    def _was_described_otherwise(self, task: Task) -> bool:
        """Return whether a task has an address or a folder with litter, which the first release took whole."""
        texts = (leaf.path if isinstance(leaf, File) else leaf for leaf in leaves(task.values or ()))
        return any(
            isinstance(text, str) and ("://" in text or self._digests.has_litter(text)) for text in texts
        )

    def _table_fault(self, task: Task, result: Result, candidate: Candidate) -> str:
        try:
            self._frontend.accept(
                task, result, self._layout.current(task.name), candidate.folder, self._problems
            )
        except OutdatedResultError as error:
            return error.problems[0].message
        except PipelineError as error:
            # Running it again would only write the same, and another table is as likely at fault.
            if candidate.origin is Origin.CURRENT or isinstance(error, ConflictError):
                raise
            return "the table that it wrote cannot be used"
        return ""

    def _look(self, task: Task, result: Result) -> tuple[str, Inspection]:
        folder = self._layout.current(task.name)
        inspection = self.inspect(task, result, folder)
        is_doubtful = not inspection.is_intact or inspection.gone or inspection.restamped
        if is_doubtful and (found_in := locate(self._layout, result)) != folder:
            return found_in, self.inspect(task, result, found_in)
        return folder, inspection

    def inspect(self, task: Task, result: Result, folder: str) -> Inspection:
        return inspect(result, folder, task.step.temp_outputs, self._digests.state)


def _require_used_outputs(task: Task, result: Result, manifest: Manifest) -> None:
    """Raise if a frozen result cannot give what the pipeline now takes from its step."""
    for name in sorted(task.step.used_outputs):
        is_there = name in result.outputs or (name in result.paths and task.step.outputs[name].optional)
        is_alike = manifest.get(f"{TYPE_OF}{name}") == result.manifest.get(f"{TYPE_OF}{name}")
        if not (is_there and is_alike):
            hint = f"take that output out again, or have the result made again with `wf unfreeze {task.name}`"
            message = (
                f'{task.name} is frozen, and was made without the output "{name}" as its step now has it'
            )
            raise user_error(message, task.step.position, hint)


def unwritten(task: Task, result: Result) -> list[str]:
    """Return the paths of outputs that a result lacks, and that are no longer optional."""
    required = (name for name, output in task.step.outputs.items() if not output.optional)
    return [result.paths[name] for name in required if name in result.paths and name not in result.outputs]


def in_todays_form(found: Candidate) -> Result:
    """Return a reused result's record, rewritten without the secrets and litter that the first release left in it."""
    result, terms = found.record, found.terms
    assert isinstance(result, Result)
    if (
        terms is result
        or result.is_provisional
        or found.origin is not Origin.CURRENT
        or not isinstance(terms, Result)
    ):
        return result
    # Its entries for code stay, as nothing else says which modules it used.
    today = {label: text for label, text in terms.manifest.items() if not label.startswith("code ")}
    if (manifest := result.manifest | today) == result.manifest:
        return result
    return replace(result, manifest=manifest, fingerprint=fingerprint(manifest))


def _may_match(terms: Result | Acceptance, wanted: Wanted) -> bool:
    if terms.fingerprint == wanted.fingerprint:
        return True
    return wanted.sizes is not None and not differences(terms.manifest, wanted.manifest)


def _sort_of(task: Wanted | Result) -> tuple[str | None, ...]:
    return tuple(map(task.manifest.get, ("script", "function", "key")))


def _entries_by_sort(store: Store) -> dict[tuple[str | None, ...], list[str]]:
    """Return a store's entries by their script, function and key, for when a fingerprint cannot find them."""
    found: dict[tuple[str | None, ...], list[str]] = {}
    for entry in store.entries(""):
        with suppress(OSError):
            found.setdefault(_sort_of(store.read_entry(entry)[0]), []).append(entry)
    return found


def _list_sizes(task: Task, manifest: dict[str, str]) -> Iterator[tuple[str, int]]:
    for field, value in zip(task.step.fields, task.values or (), strict=True):
        while isinstance(value, Joined | Flagged | Lines):
            value = value.parts
        if manifest.get(field.label) != UNKNOWN or not isinstance(value, ValueList):
            continue
        if all(isinstance(one, OutputRef) and (one.task.result or not one.task.gate) for one in value.items):
            yield field.label, len(value.items)


def unreadable(task: Task, error: OSError) -> PipelineError:
    message = f"{task.name} cannot read {error.filename}: {error.strerror}"
    return user_error(message, task.step.position, remedy_for(error))


def remake_reason(consumer: Task) -> str:
    return f"its temp output is gone, and {consumer.name} needs it"
