"""Keeping a run's report up to date, for its observer and for `wf status`."""

import os
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterable

from msgspec.structs import asdict

from schedulers.combined import route
from steps.attempt import Outcome
from steps.live import LiveValues
from workflow.engine.counts import TaskCounts, TaskStatus
from workflow.engine.options import Observer
from workflow.model.errors import PipelineError, Problem, Problems, TaskProblems
from workflow.model.frontend import Frontend
from workflow.model.task import Task
from workflow.state.layout import Layout
from workflow.state.status import Report, RunState, StepReport, TaskFailure, write_status

_TOTALLED = ("submitted", "running", "done", "failed", "reused", "blocked", "cancelled", "tasks")
# So that `wf status` stays quick however many tasks fail or report.
_MOST_STORED = 1000


class Reporter:
    def __init__(self, frontend: Frontend, layout: Layout, observer: Observer) -> None:
        self._layout, self._observer = layout, observer
        self._invocation, self._began = frontend.invocation(layout.results), time.monotonic()
        has_cluster = frontend.site.profile.has_cluster
        steps = {
            name: StepReport(route(step.kind, has_cluster).value) for name, step in frontend.steps.items()
        }
        self.report = Report(
            "running", steps, pipeline=frontend.name, host=socket.gethostname(), pid=os.getpid()
        )
        self.task_counts = TaskCounts()
        # Of the tasks that have ended, by step.
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.warnings = Problems()
        self._mistakes = TaskProblems()

    @property
    def has_faults(self) -> bool:
        return bool(self.report.failures or any(self._mistakes.grouped()))

    def success(self, task: Task, outcome: Outcome) -> None:
        step, usage = self.report.steps[task.step.name], outcome.usage
        step.wall_seconds = round(step.wall_seconds + usage.wall_seconds, 3)
        step.cpu_seconds = round(step.cpu_seconds + usage.cpu_seconds, 3)
        step.peak_mb = max(step.peak_mb or 0.0, usage.peak_mb or 0.0) or None
        self.count(task, outcome.live)
        self._observer.ended(task.name, outcome)

    def count(self, task: Task, live: LiveValues | None) -> None:
        if live:
            self._counters[task.step.name].update(live.counters)

    def failure(self, task: Task, outcome: Outcome, kind: str, folder: str) -> None:
        self.report.failures.append(
            TaskFailure(task.name, kind, outcome.message, outcome.exit_status, folder)
        )
        self._observer.ended(task.name, outcome)

    def report_error(self, about: object, error: PipelineError) -> None:
        self._mistakes.add(about, error)

    def set_live(self, values: Iterable[tuple[str, LiveValues]]) -> None:
        self.report.live = dict(values)

    def update(self) -> None:
        report = self.report
        for name, step in report.steps.items():
            self.task_counts.fill(name, step)
            step.counters = dict(self._counters[name])
        for task, live in report.live.items():
            if self.task_counts.statuses[task] is TaskStatus.RUNNING:
                counters = report.steps[task.partition("/")[0]].counters
                counters.update(
                    {name: counters.get(name, 0) + value for name, value in live.counters.items()}
                )
        counts = [asdict(step) for step in report.steps.values()]
        report.totals = {name: sum(step[name] for step in counts) for name in _TOTALLED}
        report.seconds = round(time.monotonic() - self._began, 2)
        self._observer.progress(report)

    def store(self) -> None:
        failures, self.report.failures = self.report.failures, self.report.failures[:_MOST_STORED]
        try:
            write_status(self._layout, self.report, self._invocation)
        finally:
            self.report.failures = failures

    def conclude(self, is_interrupted: bool, late: Iterable[Problem]) -> Report:
        errors = [*self._mistakes.grouped(), *late]
        for problem in [*self.warnings.warnings, *errors]:
            self._observer.problem(problem)
        self.report.errors = [str(PipelineError(problem)) for problem in errors]
        state: RunState = "failed" if errors or self.report.failures else "succeeded"
        self.report.state, self.report.controller = "interrupted" if is_interrupted else state, "ended"
        self.report.live, self.report.preparing = {}, {}
        self.update()
        return self.report
