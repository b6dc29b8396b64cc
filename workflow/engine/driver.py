"""One pass over the pipeline: doing what the state machine asks, and telling it what happened."""

import os
import shutil
import time
from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from schedulers.protocol import Ended, Started
from steps.attempt import WORK, Failure, Outcome
from steps.folders import remove_tree
from workflow.engine.attempts import AttemptMaker
from workflow.engine.flights import Flight
from workflow.engine.judge import FIRST_TIME, Found, TaskJudge, Verdict, read_tables, revival_reason
from workflow.engine.machine import Action, Complain, Delete, Judge, Machine, Run, same_content
from workflow.engine.recovery import result_of
from workflow.engine.tally import Standing
from workflow.engine.withdrawal import under_blocked
from workflow.planning.manifest import fingerprint
from workflow.planning.nodes import Prefix, Task
from workflow.planning.plan import Plan
from workflow.planning.targets import Targets
from workflow.problems import PipelineError, some
from workflow.state.inspection import inspect
from workflow.state.records import Begun, Dropped, Failed, Grant, Result, Tools

if TYPE_CHECKING:
    from workflow.engine.session import Session


class Driver:
    def __init__(self, session: "Session", plan: Plan, is_first: bool) -> None:
        self._session, self._plan = session, plan
        self._layout, self._journal, self._results = session.layout, session.journal, session.results
        self._reporter, self._tally = session.reporter, session.reporter.tally
        # A later pass deletes nothing until it ends, so that no task is revived twice and the passes end.
        self.machine = Machine(plan, session.targets, self._tally, deletes_early=is_first)
        forced = Targets(session.options.force)
        self._judge = TaskJudge(
            plan, self._layout, self._journal, session.digests, forced, self._reporter.warnings
        )
        self._maker = AttemptMaker(
            plan, session.site, self._layout, self._journal, session.digests, session.lock.run
        )
        self._verdicts: dict[Task, Verdict] = {}
        # Tasks whose judgement waits for a large file to be read.
        self.parked: defaultdict[str, list[Task]] = defaultdict(list)
        self._blocked_prefixes: list[Prefix] = []
        self._altered: set[str] = set()
        self._has_noted_tools: set[str] = set()
        self._has_mentioned_gone: set[str] = set()
        session.digests.on_read = self._resume

    def act(self, action: Action) -> None:
        if isinstance(action, Judge):
            self._decide(action.task)
        elif isinstance(action, Run):
            self._launch(action.task)
        elif isinstance(action, Delete):
            task = action.task
            assert task.result
            self._results.delete_temp(
                task.result, action.output, task.step.temp_outputs, self.machine.temp.gone[task]
            )
        elif isinstance(action, Complain):
            self._reporter.complain(action.node, action.error)
            self._session.on_failure()
        elif isinstance(action.node, Task):
            self._withdraw(action.node.name)
        else:
            self._blocked_prefixes.append(action.node)

    def finish(self) -> None:
        for task in under_blocked(self._blocked_prefixes, self._journal):
            self._withdraw(task)
        for result in [result for result in self._journal.results.values() if self._altered]:
            folder = self._layout.current(result.task)
            is_suspect = any(path.startswith(f"{folder}/") for path in self._altered)
            if is_suspect and (edited := inspect(result, folder, ()).edited):
                self._results.set_aside(result, folder, edited)

    def _withdraw(self, task: str) -> None:
        self._session.lanes.abandon(task)
        if task in self._journal.results:
            self._results.shelve(task)
            self._results.tidy(task)

    def _resume(self, path: str) -> None:
        for task in self.parked.pop(path, ()):
            if not self.machine.is_halted:
                self._decide(task)

    def _decide(self, task: Task) -> None:
        standing = self._tally.standings[task.name]
        if standing is Standing.FAILED:
            self.machine.failed(task)
            return
        try:
            verdict = self._judge.verdict(task, has_run=standing is Standing.SUCCEEDED)
        except PipelineError as error:
            self.machine.refuse(task, error)
            return
        if isinstance(verdict, str):
            self.parked[verdict].append(task)
            return
        if edited := verdict.edited:
            self._results.set_aside(edited.result, edited.folder, edited.condition.edited)
        if verdict.reusable:
            self._reuse(task, verdict.reusable)
        elif (
            verdict.is_forced
            or task.name in self._journal.forced
            or not self._session.sharing.fetch(task, verdict.fingerprint, partial(self._fetched, task))
        ):
            self._verdicts[task] = verdict
            self.machine.outdated(task)

    def _reuse(self, task: Task, found: Found) -> None:
        result, is_current = found.result, found.result is self._journal.results.get(task.name)
        if found.condition.restamped:
            result = replace(result, files=result.files | found.condition.restamped)
        if not is_current:
            self._results.publish(result, found.folder)
        else:
            if (
                result is not found.result
                or task.name in self._journal.failed
                or task.name in self._journal.begun
            ):
                self._journal.record(result)
            if found.folder != self._layout.current(task.name):
                self._results.move_in(result, found.folder)
        for output in found.condition.gone if found.condition.has_remnants else ():
            self._results.delete_temp(result, output, task.step.temp_outputs, found.condition.gone)
        if found.condition.gone and self._session.targets.covers(task):
            self._mention_gone(task, found.condition.gone)
        self._session.lanes.abandon(task.name)
        self._session.sharing.offer(task, result)
        if self._tally.standings[task.name] is Standing.WANTED:
            self._reporter.count(task, result.live)
        self.machine.reusable(task, result, found.condition.gone)

    def _mention_gone(self, task: Task, outputs: set[str]) -> None:
        if task.step.name not in self._has_mentioned_gone:
            self._has_mentioned_gone.add(task.step.name)
            self._session.observer.notice(
                f"{task.name} is up to date, but its temp output {some(sorted(outputs))} is gone: "
                "to keep that, remove `temp`"
            )

    def _fetched(self, task: Task, result: Result | None) -> None:
        if result:
            self._results.publish(result, f"{self._layout.attempt(result.attempt)}/{WORK}")
            self._results.drop_superseded(result)
            self._session.observer.notice(f"{task.name}: {result.reasons[0]}")
        if not self.machine.is_halted:
            self._decide(task)

    def _launch(self, task: Task) -> None:
        if consumer := self.machine.revived.get(task):
            manifest = self._judge.describer.manifest(task)
            verdict = Verdict(manifest, fingerprint(manifest), reasons=[revival_reason(consumer)])
        else:
            verdict = self._verdicts.pop(task)
            self._results.shelve(task.name)
        if verdict.is_forced or self._may_have_read_other_input(task):
            remove_tree(self._layout.checkpoint(task.name, verdict.fingerprint))
        reasons = [] if verdict.reasons == [FIRST_TIME] else verdict.reasons
        begun = Begun(
            task.name, "", verdict.fingerprint, verdict.manifest, task.step.binder.output_paths(task), reasons
        )
        if any(table.spec.paths for table in task.step.writes):
            begun.reads = self._maker.input_paths(task)
            if (resolved := [os.path.realpath(path) for path in begun.reads]) != begun.reads:
                begun.resolved_reads = resolved
        self._session.provisioner.prepare(task, partial(self._hand_over, task, begun, verdict.is_forced))

    def _may_have_read_other_input(self, task: Task) -> bool:
        """Nobody saw its last attempt end, and an input has been written to since that began."""
        digests = self._session.digests
        return task.name in self._journal.begun and any(
            map(digests.was_rewritten, self._maker.input_paths(task))
        )

    def _hand_over(self, task: Task, begun: Begun, is_forced: bool, failure: str | None) -> None:
        if self._session.is_stopping:
            return
        if failure:
            self._fail(task, Outcome(Failure.SYSTEM, failure), "provision", "")
            return
        self._note_tools(task)
        reads_temp = self.machine.temp.is_reader(task)
        self._session.flights.launch(task, begun, self._maker, reads_temp, may_adopt=not is_forced)
        self._tally.set(task, Standing.QUEUED)

    def _note_tools(self, task: Task) -> None:
        """Which files they were, so that a report can tell whether it may still ask them their versions."""
        declared = task.step.declared
        if declared.tools and not declared.software and task.step.name not in self._has_noted_tools:
            self._has_noted_tools.add(task.step.name)
            paths = {tool: path for tool in declared.tools if (path := shutil.which(tool))}
            self._journal.record(
                Tools(
                    task.step.name, {tool: (path, os.stat(path).st_mtime_ns) for tool, path in paths.items()}
                )
            )

    def started(self, event: Started) -> None:
        self._tally.set(self._session.flights.started(event.attempt), Standing.RUNNING)

    def ended(self, event: Ended) -> None:
        flights, outcome = self._session.flights, event.outcome
        flight, had_started = flights.land(event.attempt.task)
        task, begun = flight.task, flight.begun
        for warning in outcome.warnings:
            self._session.observer.notice(f"warning: {task.name}: {warning}")
        asked = event.attempt.resources
        cpus = asked.cpus * ((asked.span and asked.span.ranks) or 1)
        began = round(time.time() - outcome.usage.wall_seconds, 3)
        grant = Grant(flight.lane.value, began, cpus, asked.memory_mb, asked.seconds)
        if not outcome.failure:
            self._publish(flight, outcome, grant)
            return
        if outcome.failure is Failure.CANCELLED and not had_started:
            self._journal.record(Dropped(task.name, begun.attempt))
        else:
            self._journal.record(
                Failed(task.name, begun.attempt, outcome.message, begun.reasons, outcome.usage, grant)
            )
        self._altered.update(outcome.changed_inputs)
        if outcome.failure is Failure.CANCELLED and self._session.is_stopping:
            self._tally.set(task, Standing.CANCELLED)
        elif not self._session.is_stopping and flights.retry(flight, event.attempt, outcome, self._maker):
            self._tally.set(task, Standing.QUEUED)
        else:
            self._fail(task, outcome, outcome.failure.value, event.attempt.folder)

    def _fail(self, task: Task, outcome: Outcome, kind: str, folder: str) -> None:
        self._reporter.failure(task, outcome, kind, folder)
        self._results.tidy(task.name)
        self.machine.failed(task)
        self._session.on_failure()

    def _publish(self, flight: Flight, outcome: Outcome, grant: Grant) -> None:
        task, folder = flight.task, self._layout.attempt(flight.begun.attempt)
        result = result_of(flight.begun, outcome, f"{folder}/{WORK}")
        result.grant = grant
        if (earlier := task.result) and same_content(earlier, result):
            result.stands_for = earlier.stands_for or earlier.attempt
        self._results.publish(result, f"{folder}/{WORK}")
        try:
            current = self._layout.current(task.name)
            read_tables(self._plan, self._layout, task, result, current, self._reporter.warnings)
        except PipelineError as error:
            # It comes back from there if it was the pipeline's `columns` that were wrong.
            self._results.shelve(task.name)
            message = f"the table that it wrote cannot be used:\n{error}\nIts files are in {self._layout.shelf(result)}"
            self._journal.record(Failed(task.name, result.attempt, message, result.reasons))
            self._fail(task, replace(outcome, failure=Failure.OUTPUT, message=message), "table", folder)
            return
        self._results.drop_superseded(result)
        self._session.sharing.offer(task, result)
        self._session.sharing.compare(task, result)
        self._reporter.success(task, outcome)
        self.machine.succeeded(task, result)
