"""Completing the record of a result that is in place, and finding those that were outdated during the pass."""

from collections.abc import Callable
from functools import partial

from workflow.engine.services import Services
from workflow.model.records import Result
from workflow.model.task import State, Task
from workflow.reuse.judge import Judge, unreadable
from workflow.reuse.surroundings import UNSTEADY


class Settler:
    """Follows up the results of one pass. `park` has a call made once a large file has been read."""

    def __init__(
        self, services: Services, judge: Judge, park: Callable[[str, Callable[[], None]], None]
    ) -> None:
        self._services, self._judge, self._park = services, judge, park
        self._journal, self._digests, self._comparer = services.journal, services.digests, judge.comparer
        # Tasks that read undeclared files which this run may change, or which changed as they ran.
        self._exposed: dict[Task, None] = {}
        self._unconfirmed: dict[Task, str] = {}
        self._mentioned: set[tuple[str, str]] = set()

    def review_use(self, task: Task, result: Result) -> None:
        """Tell the user what a task used without declaring, and note if any of that changed while it ran."""
        for one in result.seen or ():
            if (task.step.name, one) not in self._mentioned:
                used = self._journal.seen[one]
                if any(each.value == UNSTEADY for each in used):
                    self._exposed[task] = None
                else:
                    self._mentioned.add((task.step.name, one))
                self._services.undeclared.mention(task, used, self._comparer.anchors_of(task))

    def settle(self, task: Task, is_new: bool) -> None:
        """Record the digests of a result's large files once they have been read, and offer it to the store."""
        result = self._journal.results.get(task.name)
        if not result or not task.result or result.attempt != task.result.attempt:
            return
        if self._comparer.producers(result.terms[0].seen):
            self._exposed[task] = None
        self._digests.awaited = None
        if result.is_provisional and not result.accepted and task.name not in self._journal.frozen:
            self._complete_manifest(task, result)
        if not self._comparer.is_settled(result.seen):
            self._complete_seen(task, result)
        if path := self._digests.awaited:
            self._park(path, partial(self._settle_unless_stopping, task, is_new))
            return
        store = self._judge.store if self._judge.is_shared(task) else None
        is_sound = not (result.accepted or result.is_provisional)
        if store and is_sound and all(used.value != UNSTEADY for used in self._journal.used_by(result.seen)):
            self._services.sharing.offer(store, result, task.step.uses_name, is_new)

    def _settle_unless_stopping(self, task: Task, is_new: bool) -> None:
        if not self._services.is_stopping:
            self.settle(task, is_new)

    def _complete_manifest(self, task: Task, result: Result) -> None:
        try:
            whole = self._judge.describer.manifest(task)
        except OSError as error:
            self._services.reporter.report_error(task, unreadable(task, error))
            self._unconfirmed[task] = "an input could not be read"
            return
        if self._digests.awaited:
            return
        if (completed := self._judge.provisional.completed(task, result, whole)).is_provisional:
            self._unconfirmed[task] = "an input was changed or touched before wf had read it"
        else:
            result.manifest, result.fingerprint = completed.manifest, completed.fingerprint
            result.is_provisional = False
            self._record_again(result)

    def _complete_seen(self, task: Task, result: Result) -> None:
        lines = self._comparer.settled(task, result.seen or ())
        if not self._digests.awaited and (ids := [line.id for line in lines]) != result.seen:
            for line in lines:
                self._journal.record_seen(line)
            result.seen = ids
            self._record_again(result)

    def _record_again(self, result: Result) -> None:
        # A new line would also say that no attempt is under way.
        if result.task not in self._journal.begun:
            self._journal.record(result)

    def outdated_meanwhile(self) -> dict[str, list[str]]:
        """Return the tasks whose files changed after they were done, each with the reasons."""
        found = {task.name: [why] for task, why in self._unconfirmed.items()}
        self._comparer.forget()
        for task in self._exposed:
            if task.state is State.DONE and task.result and task.name not in self._journal.frozen:
                changes = [self._comparer.changes(task, one.seen).reasons for one in task.result.terms]
                if all(changes):
                    found[task.name] = list(changes[0])
        return found

    def reads_results(self, task: str) -> bool:
        """Return whether a task's result came from undeclared files in other tasks' folders."""
        result = self._journal.results.get(task)
        return bool(result and self._comparer.producers(result.seen))
