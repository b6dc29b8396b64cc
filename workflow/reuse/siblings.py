"""Finding a result under another key, for a step whose keys are only positions in a list that may have shifted."""

from collections import defaultdict
from collections.abc import Iterator

from workflow.model.records import Result
from workflow.model.task import Task
from workflow.state.journal import Journal


class Siblings:
    """The results of positional steps, by fingerprint. Each goes to one task, so that tasks which are alike each run."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._by_fingerprint: defaultdict[str, list[Result]] | None = None
        # The task that each attempt's result has gone to.
        self._claims: dict[str, Task] = {}

    def claim(self, task: Task, result: Result) -> None:
        self._claims[result.attempt] = task

    def is_free_for(self, task: Task, result: Result) -> bool:
        return self._claims.get(result.attempt, task) is task

    def of(self, task: Task, fingerprint: str) -> Iterator[Result]:
        """Yield the step's other results that have this fingerprint, and that no task has taken."""
        journal = self._journal
        if self._by_fingerprint is None:
            self._by_fingerprint = defaultdict(list)
            for result in (
                *journal.results.values(),
                *(old for olds in journal.stale.values() for old in olds),
            ):
                for terms in result.terms:
                    self._by_fingerprint[terms.fingerprint].append(result)
        found = self._by_fingerprint.get(fingerprint, [])
        while found and not self.is_free_for(task, found[-1]):
            found.pop()
        for result in reversed(found):
            owner = result.task
            kept = [
                one
                for one in (journal.results.get(owner), *journal.stale.get(owner, ()))
                if one and one.attempt == result.attempt
            ]
            is_sibling = owner != task.name and owner.partition("/")[0] == task.step.name
            if (
                kept
                and is_sibling
                and self.is_free_for(task, result)
                and result.forces >= journal.last_force(owner)
            ):
                yield kept[0]
