"""What follows the end of an attempt: committing its result, trying again, or failing its task."""

import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from schedulers.counts import TaskStatus
from schedulers.protocol import Ended, Started
from steps.attempt import WORK, Attempt, Failure, Outcome
from workflow.engine.attempts import AttemptMaker
from workflow.engine.graph import (
    TaskGraph,
    same_content,
)
from workflow.engine.recovery import result_of
from workflow.engine.running import RunningTask
from workflow.engine.services import Services
from workflow.engine.settling import Settler
from workflow.model.errors import PipelineError
from workflow.model.records import Dropped, Failed, Grant, Result, UsedKind
from workflow.model.task import Step, Task
from workflow.reuse.anchors import RESULTS
from workflow.reuse.judge import Judge, unwritten
from workflow.reuse.recording import Recorder
from workflow.state.layout import display_path
from workflow.state.lock import BEAT_SECONDS

# The kinds of failure that are a task's own, and that `on_failure: skip` therefore tolerates.
_TOLERABLE = (Failure.COMMAND, Failure.OUTPUT, Failure.MEMORY, Failure.TIME, "table")


class Endings:
    """Handles the lanes' events in one pass. `decide` judges a task again; `parked` calls wait for a file's digest."""

    def __init__(
        self,
        services: Services,
        recorder: Recorder,
        graph: TaskGraph,
        judge: Judge,
        maker: AttemptMaker,
        settler: Settler,
        parked: Mapping[str, list[Callable[[], None]]],
        decide: Callable[[Task], None],
        on_failure: Callable[[], None],
    ) -> None:
        self._services, self._recorder, self._graph, self._judge = services, recorder, graph, judge
        self._maker, self._settler, self._parked = maker, settler, parked
        self._decide, self._on_failure = decide, on_failure
        self._frontend, self._shipper = recorder.now.frontend, maker.shipper
        self._layout, self._journal, self._results = services.layout, services.journal, services.results
        self._reporter, self._task_counts = services.reporter, services.reporter.task_counts
        # The inputs that tasks found to have changed.
        self.altered: set[str] = set()
        self._unsure: dict[Task, Callable[[], None]] = {}
        self._first_results: dict[Step, Result] = {}

    def started(self, event: Started) -> None:
        self._services.running.started(event.attempt)
        self._task_counts.record(event.attempt.step, event.attempt.task, TaskStatus.RUNNING)

    def ended(self, event: Ended) -> None:
        """Handle the end of an attempt: commit its result, try again, or fail its task."""
        running_task, had_started = self._services.running.finish(event.attempt.task)
        self._conclude(event, running_task, had_started)

    def stop(self) -> None:
        """Commit the results whose inputs are being read again. They stay provisional, so the next run decides."""
        for task in [*self._unsure]:
            self._resume(task)

    def _resume(self, task: Task) -> None:
        if conclude := self._unsure.pop(task, None):
            conclude()

    def _conclude(self, event: Ended, running_task: RunningTask, had_started: bool) -> None:
        running, task, begun = self._services.running, running_task.task, running_task.begun
        outcome, is_doubtful = running.sizer.as_shortage(task, event.attempt, event.outcome), False
        if begun.is_provisional:
            reviewed, is_doubtful = self._judge.provisional.reviewed(event.attempt, outcome)
            if not (path := self._services.digests.awaited):
                outcome = reviewed
            elif not self._services.is_stopping:
                self._unsure[task] = partial(self._conclude, event, running_task, had_started)
                self._parked[path].append(partial(self._resume, task))
                return
        if (
            self._shipper
            and not outcome.failure
            and (
                why := self._shipper.unsent(
                    task, outcome, partial(self._other_listings, running_task, outcome)
                )
            )
        ):
            outcome = replace(outcome, failure=Failure.INPUT, message=why)
        for warning in outcome.warnings:
            self._services.observer.notice(f"warning: {task.name}: {warning}")
        asked = event.attempt.resources
        began = round(time.time() - outcome.usage.wall_seconds, 3)
        grant = Grant(running_task.lane.value, began, asked.all_cpus, asked.memory_mb, asked.seconds)
        grant.input_bytes = event.attempt.input_bytes
        if outcome.wrote_elsewhere or outcome.accesses is None:
            self._judge.comparer.forget()
        if not outcome.failure:
            self._commit(running_task, outcome, grant)
        else:
            self._after_failure(event.attempt, running_task, outcome, grant, had_started, is_doubtful)

    def _after_failure(
        self,
        attempt: Attempt,
        running_task: RunningTask,
        outcome: Outcome,
        grant: Grant,
        had_started: bool,
        is_doubtful: bool,
    ) -> None:
        """Record a failed attempt, and try again or fail its task. `is_doubtful`: its unread inputs may have changed."""
        running, task, begun = self._services.running, running_task.task, running_task.begun
        assert outcome.failure
        if refused := running.refused_more(running_task, outcome):
            name, shortage = refused
            self._journal.record(Failed(task.name, name, shortage.message, begun.reasons, shortage.usage))
            self.fail(task, shortage, (shortage.failure or outcome.failure).value, self._layout.attempt(name))
            return
        if outcome.failure is Failure.CANCELLED and not had_started:
            self._journal.record(Dropped(task.name, begun.attempt, never_started=True))
        else:
            self._journal.record(
                Failed(task.name, begun.attempt, outcome.message, begun.reasons, outcome.usage, grant)
            )
        if had_started or outcome.failure is not Failure.CANCELLED:
            self._services.history.failed(task.name, begun.attempt, attempt.key, outcome, grant)
        self.altered.update(outcome.changed_inputs)
        for path in outcome.changed_inputs:
            self._services.digests.read_again(path)
        if outcome.failure is Failure.CANCELLED and self._services.is_stopping:
            self._task_counts.record(task.step.name, task.name, TaskStatus.CANCELLED)
        elif is_doubtful and not self._services.is_stopping and task not in self._graph.remaking:
            self._services.observer.notice(
                f"{task.name}: {outcome.message}; it runs again once that has been read"
            )
            self._judge.provisional.barred.add(task)
            self._task_counts.record(task.step.name, task.name, TaskStatus.QUEUED)
            self._graph.recall(task)
            self._decide(task)
        elif not self._services.is_stopping and running.retry(running_task, attempt, outcome, self._maker):
            self._task_counts.record(task.step.name, task.name, TaskStatus.QUEUED)
        else:
            self.fail(task, outcome, outcome.failure.value, attempt.folder)

    def _other_listings(self, running_task: RunningTask, outcome: Outcome) -> Sequence[str]:
        """Return how the folders that an attempt listed, outside the results, differ on this host."""
        task, outset = running_task.task, running_task.begun.outset
        used = (
            one
            for line in (self._recorder.seen(task.step, outset, outcome) if outset else ())
            for one in line.used
        )
        listed = [one for one in used if one.kind is UsedKind.LISTING and not one.name.startswith(RESULTS)]
        return self._judge.comparer.compare(task, listed).reasons

    def fail(self, task: Task, outcome: Outcome, kind: str, folder: str) -> None:
        if self._graph.withdraw(task):
            log = f" Its log is in {display_path(folder)}." if folder else ""
            failed = f"{task.name}, which was started ahead of need, failed: {outcome.message}."
            self._services.observer.notice(f"{failed}{log} It is tried again if a task needs it")
            return
        # Others have relied on a task that runs to remake a temp output.
        is_tolerated = task.step.skips_failures and kind in _TOLERABLE and task not in self._graph.remaking
        self._reporter.failure(task, outcome, kind, folder, is_tolerated)
        self._results.tidy(task.name)
        if is_tolerated:
            self._graph.tolerated(task)
        else:
            self._graph.failed(task)
            self._on_failure()

    def _commit(self, running_task: RunningTask, outcome: Outcome, grant: Grant) -> None:
        task, folder = running_task.task, self._layout.attempt(running_task.begun.attempt)
        result = result_of(running_task.begun, outcome, f"{folder}/{WORK}", self._recorder)
        result.grant = grant
        result.share_with(self._first_results.setdefault(task.step, result))
        self._services.history.succeeded(result, outcome.job)
        if (earlier := task.result) and same_content(earlier, result):
            result.stands_for = earlier.stands_for or earlier.attempt
        self._results.commit(result, f"{folder}/{WORK}")
        try:
            current = self._layout.current(task.name)
            self._frontend.accept(task, result, current, current, self._reporter.warnings)
        except PipelineError as error:
            # It comes back from there if it was the pipeline's `columns` that were wrong.
            self._results.move_to_stale(task.name)
            kept = self._layout.stale_folder(result)
            message = f"the table that it wrote cannot be used:\n{error}\nIts files are in {kept}"
            self._journal.record(Failed(task.name, result.attempt, message, result.reasons))
            self.fail(task, replace(outcome, failure=Failure.OUTPUT, message=message), "table", folder)
            return
        self._results.drop_superseded(result)
        if running_task.is_adopted and (
            unwritten(task, result) or self._judge.comparer.changes(task, result.seen).reasons
        ):
            # Before this run began, an output ceased to be optional or something that it read was changed.
            self._graph.recall(task)
            self._decide(task)
            return
        if self._shipper and not self._shipper.ships(task) and outcome.usage.wall_seconds > BEAT_SECONDS:
            # A pod's receipt outlives this process. Of a task here, only the saved journal tells.
            self._layout.storage.confirm(at_once=True)
        self._reporter.success(task, outcome)
        self._services.running.sizer.succeeded(task, result)
        self._settler.review_use(task, result)
        self._graph.succeeded(task, result)
        self._settler.settle(task, is_new=True)
