"""A short way to the commonest decision: nothing has changed, and the result that is in place stands.

It answers only where `decide` would choose that result, and where reusing it would change no file and no record.
"""

from collections.abc import Iterable

from workflow.model.records import Result
from workflow.model.task import Task
from workflow.reuse.judge import Judge
from workflow.state.inspection import is_untouched


class Unchanged:
    """Recognises tasks that are as their results' records have them."""

    def __init__(self, judge: Judge) -> None:
        self._judge, self._journal, self._digests = judge, judge.now.journal, judge.now.digests
        self._layout, journal = judge.now.layout, judge.now.journal
        self._special = {*journal.frozen, *journal.forced, *journal.begun, *journal.failed}
        self._steps = {
            step
            for step in judge.now.frontend.steps.values()
            if not (
                step.always or step.gives_tasks or step.is_positional or (judge.store and step.is_generator)
            )
        }

    def among(self, tasks: Iterable[Task]) -> dict[Task, Result]:
        return {task: result for task in tasks if (result := self.result_of(task))}

    def result_of(self, task: Task) -> Result | None:
        """Return the result of a task whose needs are done, if it is sure to stand as it is."""
        result, name = self._journal.results.get(task.name), task.name
        if not result or task.step not in self._steps or name in self._special or result.seen is None:
            return None
        if result.is_provisional or result.is_overtaken or len(result.outputs) < len(result.paths):
            return None
        if self._journal.forces and (
            result.forces < self._journal.last_force(name) or self._judge.is_forced(task)
        ):
            return None
        self._digests.awaited = None
        try:
            is_same = (
                self._judge.describer.manifest(task) == result.manifest
                and is_untouched(result, self._layout.current(name))
                and self._judge.comparer.are_as_recorded(task, result.seen)
            )
        except OSError:
            return None
        return result if is_same and not (result.accepted or self._digests.awaited) else None
