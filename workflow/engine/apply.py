"""One pass over the pipeline: carrying out the task graph's actions and the decisions on reuse."""

import os
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from schedulers.combined import is_in_pod
from schedulers.counts import TaskStatus
from steps.attempt import WORK, Failure, Outcome
from steps.folders import remove_tree
from steps.observing.watch import CHECKPOINT_LOG
from workflow.engine.attempts import AttemptMaker
from workflow.engine.endings import Endings
from workflow.engine.graph import (
    Action,
    DeleteTemp,
    JudgeBatch,
    JudgeTask,
    ReportError,
    StartTask,
    TaskGraph,
)
from workflow.engine.recovery import under_blocked
from workflow.engine.services import Services
from workflow.engine.settling import Settler
from workflow.model.errors import PipelineError, abbreviate, user_error
from workflow.model.frontend import Frontend
from workflow.model.records import Begun, Result, Seen
from workflow.model.targets import Targets
from workflow.model.task import File, Later, Task, file_leaves
from workflow.reuse import decision, judge
from workflow.reuse.decision import FIRST_TIME, Candidate, NeedDigest, Origin, Use
from workflow.reuse.judge import NeedTasks, Verdict, in_todays_form, remake_reason
from workflow.reuse.unchanged import Unchanged
from workflow.state.inspection import inspect


class Pass:
    """Does what the task graph asks. `_apply` carries out the judge's decisions on reuse."""

    def __init__(
        self, services: Services, frontend: Frontend, on_failure: Callable[[], None], is_first: bool
    ) -> None:
        self._services, self._frontend, self._on_failure = services, frontend, on_failure
        self._recorder = recorder = services.recorder_for(frontend)
        self._layout, self._journal, self._results = services.layout, services.journal, services.results
        self._reporter, self._task_counts = services.reporter, services.reporter.task_counts
        self.targets = services.options.targets_in(frontend)
        ignores_case = self._layout.ignores_case()
        has_stray_jobs = not services.lanes.earlier_jobs.keys() <= self._journal.begun.keys()
        has_shortcut = is_first and bool(self._journal.results) and not (ignores_case or has_stray_jobs)
        # A later pass deletes nothing until it ends, so that no temp output is remade twice and the passes end.
        self.graph = TaskGraph(
            frontend, self.targets, self._task_counts, is_first, self._journal.frozen, has_shortcut
        )
        # The frozen results that would have been made again, each with why.
        self.kept_despite: dict[str, Sequence[str]] = {}
        self._judge = judge.Judge(
            recorder.now, Targets(services.options.force), self._reporter.warnings, starts_early=True
        )
        self._maker = AttemptMaker(
            recorder, services.lock.run, services.inventories, services.shipper_for(recorder.now)
        )
        # Of the tasks that must run, and have yet to be launched.
        self.verdicts: dict[Task, Verdict] = {}
        # What waits for a large file to be read.
        self.parked: defaultdict[str, list[Callable[[], None]]] = defaultdict(list)
        self.settler = Settler(services, self._judge, lambda path, then: self.parked[path].append(then))
        # The tasks on which a decision waits for that, or for the store.
        self._undecided: set[Task] = set()
        self._blocked: list[Later] = []
        self.endings = Endings(
            services,
            recorder,
            self.graph,
            self._judge,
            self._maker,
            self.settler,
            self.parked,
            self._decide,
            on_failure,
        )
        self._has_asked_tools: set[str] = set()
        self._has_mentioned_gone: set[str] = set()
        self._by_folder: dict[str, Task] | None = {} if ignores_case else None
        self._unchanged = Unchanged(self._judge) if has_shortcut else None
        services.digests.on_read = self._resume

    def act(self, action: Action) -> None:
        if isinstance(action, JudgeTask):
            self._decide(action.task)
        elif isinstance(action, JudgeBatch):
            assert self._unchanged
            results = self._unchanged.among(action.tasks)
            for task in (task for task, result in results.items() if result.live):
                self._reporter.count(task, results[task].live)
            self.graph.all_reusable(results)
        elif isinstance(action, StartTask):
            self._launch(action.task)
        elif isinstance(action, DeleteTemp):
            task = action.task
            assert task.result
            self._results.delete_temp(
                task.result, action.output, task.step.temp_outputs, self.graph.temp.gone[task]
            )
        elif isinstance(action, ReportError):
            self._reporter.report_error(action.node, action.error)
            self._on_failure()
        elif isinstance(action.node, Task):
            self._retire(action.node.name)
        else:
            self._blocked.append(action.node)

    def finish(self) -> None:
        """End the pass: move away the results of blocked tasks that were never known, and any that a task altered."""
        for task in under_blocked(self._blocked, self._journal):
            self._retire(task)
        for result in [result for result in self._journal.results.values() if self.endings.altered]:
            folder = self._layout.current(result.task)
            is_suspect = any(path.startswith(f"{folder}/") for path in self.endings.altered)
            if (
                is_suspect
                and result.task not in self._journal.frozen
                and (edited := inspect(result, folder, ()).edited)
            ):
                self._results.move_to_edited(result, folder, edited)

    def look_ahead(self) -> bool:
        """Do as `TaskGraph.look_ahead`, once every task that others wait for is sure to run."""
        return not self._undecided and self.graph.look_ahead()

    def _retire(self, task: str) -> None:
        self._services.lanes.abandon(task)
        if task in self._journal.results:
            self._results.move_to_stale(task)
            self._results.tidy(task)

    def _resume(self, path: str) -> None:
        for callback in self.parked.pop(path, ()):
            callback()

    def _decide_unless_halted(self, task: Task) -> None:
        if not self.graph.is_halted:
            self._decide(task)

    def _decide(self, task: Task) -> None:
        self._undecided.discard(task)
        status = self._task_counts.statuses[task.name]
        if status is TaskStatus.FAILED:
            (self.graph.tolerated if task.name in self._reporter.tolerated else self.graph.failed)(task)
            return
        if status is TaskStatus.WANTED and self._unchanged and (result := self._unchanged.result_of(task)):
            self.verdicts.pop(task, None)
            self._reporter.count(task, result.live)
            self.graph.reusable(task, result, set())
            return
        try:
            self._claim_folder(task)
            verdict = self._judge.verdict(task, has_run=status is TaskStatus.SUCCEEDED)
        except PipelineError as error:
            self.graph.refuse(task, error)
            return
        self._apply(task, verdict)

    def _claim_folder(self, task: Task) -> None:
        if (
            self._by_folder is not None
            and (other := self._by_folder.setdefault(task.name.casefold(), task)) is not task
        ):
            message = f"{task.name} and {other.name} would share a folder, because the results' file system ignores case"
            raise user_error(message, task.step.position, "rename one, or put the results elsewhere with -o")

    def _apply(self, task: Task, verdict: Verdict) -> None:
        """Carry out a decision. A task that `Unchanged` keeps, or that is new, may need none."""
        decided, latest = verdict.decision, verdict.latest
        if isinstance(decided, NeedDigest):
            self._undecided.add(task)
            self.parked[decided.path].append(partial(self._decide_unless_halted, task))
            return
        if isinstance(decided, NeedTasks):
            self.graph.defer(task, decided.tasks)
            return
        if latest and latest.origin is Origin.CURRENT and latest.inspection and latest.inspection.edited:
            assert isinstance(latest.record, Result)
            self._results.move_to_edited(latest.record, latest.folder, latest.inspection.edited)
        if not isinstance(decided, Use):
            self.verdicts[task] = verdict
            self.graph.outdated(task)
        elif decided.candidate.origin is Origin.SHARED:
            stored, entry = decided.candidate.record, os.path.dirname(decided.candidate.folder)
            assert isinstance(stored, Result)
            assert self._judge.store
            self._undecided.add(task)
            self._services.sharing.fetch(
                self._judge.store, task.name, entry, stored, partial(self._fetched, task, entry)
            )
        else:
            self.kept_despite.update({task.name: decided.despite} if decided.despite else {})
            self._reuse(task, decided.candidate)

    def _reuse(self, task: Task, found: Candidate) -> None:
        result, inspection = in_todays_form(found), found.inspection
        assert inspection
        if inspection.restamped:
            result = replace(result, files=result.files | inspection.restamped)
        self.verdicts.pop(task, None)
        folder = found.folder
        if found.origin is Origin.SIBLING:
            result, folder = self._results.hand_over(result, task.name)
        self._results.make_current(result, folder)
        for output in (
            inspection.gone if inspection.has_remnants and task.name not in self._journal.frozen else ()
        ):
            self._results.delete_temp(result, output, task.step.temp_outputs, inspection.gone)
        if inspection.gone and self.targets.surely_covers(task):
            self._mention_gone(task, inspection.gone)
        self._services.lanes.abandon(task.name)
        if self._task_counts.statuses[task.name] is TaskStatus.WANTED:
            self._reporter.count(task, result.live)
        self.graph.reusable(task, result, inspection.gone)
        self.settler.settle(task, is_new=False)

    def _mention_gone(self, task: Task, outputs: set[str]) -> None:
        if task.step.name not in self._has_mentioned_gone:
            self._has_mentioned_gone.add(task.step.name)
            self._services.observer.notice(
                f"{task.name} is up to date, but its temp output {abbreviate(sorted(outputs))} is gone: "
                "to keep that, remove `temp`"
            )

    def _fetched(self, task: Task, entry: str, result: Result | None) -> None:
        # It is taken once at most, whatever the copy then turns out to be.
        self._judge.unusable.add((task.name, entry))
        if result:
            borrowed = self._judge.comparer.borrowed
            for one in result.seen or ():
                self._journal.record_seen(Seen(one, borrowed[one]))
            self._results.commit(result, f"{self._layout.attempt(result.attempt)}/{WORK}")
            self._results.drop_superseded(result)
            self._services.observer.notice(f"{task.name}: {result.reasons[0]}")
        self._decide_unless_halted(task)

    def _launch(self, task: Task) -> None:
        """Move a task's old result away, and have its downloads and software prepared. `_hand_over` then submits it."""
        consumer = self.graph.remaking.get(task)
        try:
            if consumer:
                self._judge.require_runnable(task, [remake_reason(consumer)])
            verdict = (
                self._judge.verdict(task, has_run=True, remakes_temp=True)
                if consumer
                else self.verdicts.pop(task)
            )
        except PipelineError as error:
            self.graph.refuse(task, error)
            return
        wanted, decided = verdict.wanted, verdict.decision
        reasons, adopts = (
            (decided.reasons, decided.adopts) if isinstance(decided, decision.MustRun) else ([], False)
        )
        if consumer:
            reasons = [remake_reason(consumer)]
        else:
            self._results.move_to_stale(task.name)
        self._services.forcing.launches(wanted, self._layout, self._judge.is_shared(task))
        if wanted.forced == "--force" or self._may_have_read_other_input(task):
            remove_tree(self._layout.checkpoint(task.name, wanted.fingerprint))
        elif not wanted.is_provisional:
            self._take_over_checkpoint(task, wanted.fingerprint)
        paths = task.output_paths()
        begun = Begun(
            task.name,
            "",
            wanted.fingerprint,
            wanted.manifest,
            paths,
            [] if reasons == [FIRST_TIME] else reasons,
            is_provisional=wanted.is_provisional,
        )
        try:
            begun.forces, begun.outset = self._journal.forces, self._maker.outset(task)
        except OSError as error:
            self.endings.fail(
                task,
                Outcome(Failure.SYSTEM, f"cannot read {error.filename}: {error.strerror}"),
                "provision",
                "",
            )
            return
        if task.step.gives_paths:
            begun.reads = self._maker.input_paths(task)
            if (resolved := [os.path.realpath(path) for path in begun.reads]) != begun.reads:
                begun.resolved_reads = resolved
        self._services.provisioner.prepare(
            task, self._maker.files_to_get(task), partial(self._hand_over, task, begun, adopts)
        )

    def _take_over_checkpoint(self, task: Task, fingerprint: str) -> None:
        """Give a task the checkpoint of an attempt that started before the same inputs had been read."""
        if stamped := self._judge.provisional.fingerprint_of_checkpoint(task):
            old, new = (self._layout.checkpoint(task.name, one) for one in (stamped, fingerprint))
            with suppress(OSError):
                os.rename(old, new)
                os.rename(old + CHECKPOINT_LOG, new + CHECKPOINT_LOG)

    def _may_have_read_other_input(self, task: Task) -> bool:
        """Return whether a task's last attempt was killed, and an input has changed since that started."""
        digests = self._services.digests
        return task.name in self._journal.begun and any(
            map(digests.was_rewritten, self._maker.input_paths(task))
        )

    def _hand_over(self, task: Task, begun: Begun, may_adopt: bool, failure: str | None) -> None:
        if self._services.is_stopping:
            return
        if failure:
            self.endings.fail(task, Outcome(Failure.SYSTEM, failure), "provision", "")
            return
        self._ask_tools(task)
        for leaf in file_leaves(task):
            if not isinstance(leaf, File) and leaf.task.result:
                self._results.keep_old_path(leaf.task.result)
        reads_temp = self.graph.temp.is_reader(task)
        self._services.running.launch(task, begun, self._maker, reads_temp, may_adopt)
        self._task_counts.record(task.step.name, task.name, TaskStatus.QUEUED)

    def _ask_tools(self, task: Task) -> None:
        step, now = task.step, self._recorder.now
        is_here = not (step.software or is_in_pod(step.kind, self._frontend.site.profile))
        if step.tools and is_here and step.name not in self._has_asked_tools:
            self._has_asked_tools.add(step.name)
            found = (now.which(tool, now.search_path(step)) for tool in step.tools)
            self._recorder.versions.prepare(filter(None, found))
