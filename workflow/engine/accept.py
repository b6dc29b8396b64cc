"""`wf accept`: keeping results that would be made again, on the user's word that a change is harmless."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from msgspec.structs import replace

from steps.processes import own_user
from workflow.engine.options import Options
from workflow.engine.plan import Previewer
from workflow.model.errors import PipelineError
from workflow.model.frontend import Frontend
from workflow.model.manifest import NEW_ATTEMPT, TYPE_OF, UNKNOWN, fingerprint
from workflow.model.records import Acceptance, Begun, Result, Seen
from workflow.model.targets import Targets
from workflow.model.task import Task, file_leaves
from workflow.reuse.decision import Candidate, MustRun, NeedDigest, objections
from workflow.reuse.judge import Verdict
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.lock import Lock
from workflow.state.results import Results


@dataclass
class Accepted:
    """A result that was accepted, with the folder that it is in and the new records of what it used."""

    # With the new acceptance as its last.
    result: Result
    folder: str
    seen: list[Seen]


@dataclass
class Acceptances:
    """What `wf accept` found among its targets."""

    accepted: list[Accepted]
    # Targets that would run all the same, each with why.
    refused: dict[str, str]


def accept(
    frontend: Frontend, layout: Layout, targets: tuple[str, ...], dry_run: bool, notify: Callable[[str], None]
) -> Acceptances:
    """Record that the targets' outdated results still stand, unless this is a dry run, and return them."""
    if dry_run:
        return _Acceptor(frontend, layout, targets).find()
    lock = Lock(layout, notify)
    try:
        found = _Acceptor(frontend, layout, targets).find()
        journal = Journal(layout)
        journal.open(frontend.name)
        results = Results(layout, journal, lock.confirm, notify)
        for one in found.accepted:
            for line in one.seen:
                journal.record_seen(line)
            results.make_current(one.result, one.folder)
        journal.close()
    finally:
        lock.release()
    return found


class _Acceptor(Previewer):
    """A dry run in which each target that would run is accepted first, so that those after it see the effect."""

    def __init__(self, frontend: Frontend, layout: Layout, targets: tuple[str, ...]) -> None:
        super().__init__(frontend, Options(layout.results, targets), checks_surroundings=False)
        self._chosen = Targets(targets)
        self._found = Acceptances([], {})
        self._tried: set[Task] = set()

    def find(self) -> Acceptances:
        if unknown := list(self._chosen.unknown(self.frontend.steps, ())):
            raise PipelineError(*unknown)
        preview = self.preview()
        for step in preview.steps.values():
            for task, reasons in step.run.items():
                if self._chosen.covers_name(task):
                    self._found.refused.setdefault(task, "; ".join(reasons))
        return self._found

    def verdict(self, task: Task) -> Verdict:
        # A target that may not run, for want of an input, can be accepted all the same.
        verdict = self.judge.verdict(task, only_looks=task.name not in self.journal.frozen)
        is_outdated = isinstance(verdict.decision, MustRun) and verdict.latest
        if not is_outdated or task in self._tried or not self._chosen.covers(task):
            return verdict
        self.digests.awaited = None
        accepted = self._accepted(task, verdict)
        if self.digests.awaited:
            return Verdict(verdict.wanted, NeedDigest(self.digests.awaited))
        self._tried.add(task)
        if isinstance(accepted, str):
            self._found.refused[task.name] = accepted
            return verdict
        for line in accepted.seen:
            self.journal.record(line)
        self.journal.record(accepted.result)
        self._found.accepted.append(accepted)
        return super().verdict(task)

    def _accepted(self, task: Task, verdict: Verdict) -> Accepted | str:
        """Return a task's latest result with an acceptance of all that changed, or the reason why it cannot have one."""
        latest, wanted = verdict.latest, verdict.wanted
        assert latest and isinstance(latest.record, Result) and not isinstance(latest.terms, Begun)
        result, old = latest.record, latest.terms.manifest
        # What an earlier task has yet to write again is not accepted unseen.
        manifest = {
            label: old.get(label, "") if text == UNKNOWN else text for label, text in wanted.manifest.items()
        }
        seen = self.judge.comparer.as_now(task, latest.terms.seen or ())
        ids = None if latest.terms.seen is None else [line.id for line in seen]
        changes = self.judge.comparer.changes(task, latest.terms.seen).reasons
        reasons = objections(
            wanted,
            Candidate(latest.origin, result, latest.terms, changes=changes, is_overtaken=latest.is_overtaken),
        )
        acceptance = Acceptance(own_user(), round(time.time()), reasons, fingerprint(manifest), manifest, ids)
        inspection = latest.inspection or self.judge.inspect(task, result, latest.folder)
        remaining = objections(
            wanted,
            replace(
                latest, terms=acceptance, inspection=inspection, changes=(), doubts=(), is_overtaken=False
            ),
        )
        types = (f"{TYPE_OF}{name}" for name in task.step.outputs)
        if task.output_paths() != result.paths or any(
            manifest.get(one) != result.manifest.get(one) for one in types
        ):
            remaining = ["its step has other outputs now"]
        elif result.reads is not None and len(result.reads) != len(file_leaves(task)):
            remaining = ["it writes a table of paths, and has other inputs now"]
        elif any(NEW_ATTEMPT in text for text in manifest.values()):
            remaining = ["a step that it comes `after` has yet to run: accept that too"]
        if remaining:
            return "; ".join(remaining)
        return Accepted(
            replace(result, accepted=[*result.accepted, acceptance], is_overtaken=False), latest.folder, seen
        )
