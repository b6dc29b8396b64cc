"""Going through a pipeline with the results that are in place, whether or not a run would reuse them."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue

from schedulers.counts import TaskCounter
from workflow.engine.graph import JudgeTask, StartTask, TaskGraph
from workflow.model.errors import PipelineError, Problems
from workflow.model.frontend import Frontend
from workflow.model.manifest import UNKNOWN
from workflow.model.records import Manifest, Result
from workflow.model.targets import Targets
from workflow.model.task import Task, Value
from workflow.reuse import judge
from workflow.reuse.anchors import Anchors
from workflow.reuse.decision import Maybe, NeedDigest, Origin, Use, objections
from workflow.reuse.judge import NeedTasks, Verdict
from workflow.reuse.surroundings import Surroundings
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout


@dataclass(slots=True)
class Traced:
    """A result, beside its task as the pipeline has it today."""

    task: Task
    result: Result
    today: Manifest
    # Why a run would not reuse it.
    changes: list[str]
    anchors: Anchors

    def confirmed(self) -> dict[str, Value]:
        """Return today's values that the journal shows the task to have had, by their labels in the manifest."""
        return {
            label: value
            for label, place in self.task.step.places.items()
            if label in self.today and self.today[label] == self.result.manifest.get(label)
            for value in [(self.task.values or [])[place]]
        }


class AsTheyAre:
    """Gives a pipeline's tasks the results that they have, and writes nothing. It uses up the front end."""

    def __init__(
        self, frontend: Frontend, layout: Layout, journal: Journal, reads_large: bool = False
    ) -> None:
        """An input that cannot be read, or is large and has been touched unless it `reads_large`, counts as unchanged."""
        self._frontend, self._layout, self._journal = frontend, layout, journal
        self._posted: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._digests = Digests(journal, layout, self._posted.put, reads_large)
        self.now = Surroundings(frontend, layout, journal, self._digests)
        self._judge = judge.Judge(self.now, Targets(()), Problems(), self._digest)

    def results(self, wanted: Targets) -> Iterator[Traced]:
        """Yield the targets' results, upstream first, each judged against the results upstream as they are."""
        graph, journal = TaskGraph(self._frontend, wanted, TaskCounter(), deletes_early=False), self._journal
        with contextlib.closing(self._digests):
            while action := graph.next_action():
                if isinstance(action, StartTask):
                    # Those that followed it were made without it.
                    was_skipped = action.task.step.skips_failures and action.task.name in journal.failed
                    (graph.tolerated if was_skipped else graph.assume)(action.task)
                elif isinstance(action, JudgeTask):
                    task = action.task
                    verdict = self._verdict(task)
                    if verdict and isinstance(verdict.decision, NeedTasks):
                        graph.defer(task, verdict.decision.tasks)
                    elif verdict and (result := self._result_of(task)):
                        graph.reusable(task, result, set())
                        if not wanted or wanted.covers(task):
                            anchors = self._judge.comparer.anchors_of(task)
                            if result.is_provisional:
                                result = self._judge.provisional.completed(
                                    task, result, verdict.wanted.manifest
                                )
                            yield Traced(task, result, verdict.wanted.manifest, _changes(verdict), anchors)
                    else:
                        graph.outdated(task)

    def settle(self, wanted: Targets | None = None) -> None:
        """Only give the tasks their results, so that those that wait for a written table become known."""
        for _ in self.results(wanted or Targets(())):
            pass

    def _digest(self, path: str) -> str:
        with contextlib.suppress(OSError):
            return self._digests.of_input(path) or UNKNOWN
        return UNKNOWN

    def _verdict(self, task: Task) -> Verdict | None:
        with contextlib.suppress(PipelineError):
            while task.name in self._journal.results:
                verdict = self._judge.verdict(task, has_run=True, only_looks=True)
                if not isinstance(verdict.decision, NeedDigest):
                    return verdict
                self._posted.get()()
        return None

    def _result_of(self, task: Task) -> Result | None:
        result = self._journal.results.get(task.name)
        try:
            if result and task.step.gives_tasks:
                folder = self._layout.current(task.name)
                self._frontend.accept(task, result, folder, folder, Problems())
        except (PipelineError, OSError):
            return None
        return result


def _changes(verdict: Verdict) -> list[str]:
    decided = verdict.decision
    candidates = decided.candidates if isinstance(decided, Maybe) else []
    if isinstance(decided, Use) and verdict.wanted.is_frozen:
        return [*decided.despite]
    if isinstance(decided, Use):
        candidates = [decided.candidate]
    if not verdict.latest or any(candidate.origin is Origin.CURRENT for candidate in candidates):
        return []
    return objections(verdict.wanted, verdict.latest)
