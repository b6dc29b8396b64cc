"""What a run tells of itself: its report, and notices of what steps used without declaring."""

import os
import re
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping

from msgspec.structs import asdict, astuple

from schedulers.combined import route
from schedulers.counts import TaskCounter, TaskStatus
from steps.attempt import Outcome
from steps.live import LiveValues
from workflow.engine.options import Observer
from workflow.model.errors import PipelineError, Problem, Problems, TaskProblems, abbreviate
from workflow.model.frontend import Frontend
from workflow.model.records import Used, UsedKind
from workflow.model.task import Task
from workflow.reuse.anchors import RESULTS, Anchors
from workflow.state.layout import Layout
from workflow.state.status import TOTALLED, Report, RunState, StepReport, TaskFailure, write_status

# So that `wf status` stays quick however many tasks fail or report.
_MOST_STORED = 1000
# A notice names fewer files than this. `wf logs` has the rest.
_ENOUGH = 4


class Reporter:
    """Keeps a run's `Report`, shows it to the observer, and stores it for `wf status`."""

    def __init__(self, frontend: Frontend, layout: Layout, observer: Observer) -> None:
        self._layout, self._observer = layout, observer
        self._invocation, self._began = frontend.invocation(layout.results), time.monotonic()
        profile = frontend.site.profile
        steps = {name: StepReport(route(step.kind, profile).value) for name, step in frontend.steps.items()}
        self.report = Report(
            "running", steps, pipeline=frontend.name, host=socket.gethostname(), pid=os.getpid()
        )
        self.task_counts = TaskCounter()
        # Of the tasks that have ended, by step.
        self._counters: defaultdict[str, Counter[str]] = defaultdict(Counter)
        self.warnings = Problems()
        self._errors = TaskProblems()
        # The tasks whose failures the run goes on without.
        self.tolerated: set[str] = set()

    @property
    def has_faults(self) -> bool:
        """Whether a task has failed and is not tolerated, or an error has been reported."""
        return len(self.report.failures) > len(self.tolerated) or any(self._errors.grouped())

    def success(self, task: Task, outcome: Outcome) -> None:
        step, usage = self.report.steps[task.step.name], outcome.usage
        step.wall_seconds = round(step.wall_seconds + usage.wall_seconds, 3)
        step.cpu_seconds = round(step.cpu_seconds + usage.cpu_seconds, 3)
        step.peak_mb = max(step.peak_mb or 0.0, usage.peak_mb or 0.0) or None
        self.count(task, outcome.live)
        self._observer.ended(task.name, outcome)

    def count(self, task: Task, live: LiveValues | None) -> None:
        """Add the counters that a task reported to its step's."""
        if live:
            self._counters[task.step.name].update(live.counters)

    def failure(self, task: Task, outcome: Outcome, kind: str, folder: str, is_tolerated: bool) -> None:
        self.tolerated.update([task.name] if is_tolerated else ())
        self.report.failures.append(
            TaskFailure(task.name, kind, outcome.message, outcome.exit_status, folder, is_tolerated)
        )
        self._observer.ended(task.name, outcome)

    def report_error(self, about: object, error: PipelineError) -> None:
        self._errors.add(about, error)

    def set_live(self, values: Iterable[tuple[str, LiveValues]]) -> None:
        self.report.live = dict(values)

    def update(self) -> None:
        """Bring the report's counts up to date, and show it to the observer."""
        report = self.report
        for name, step in report.steps.items():
            counts, tasks = self.task_counts.counts(name), self.task_counts.by_step[name]
            step.submitted, step.running, step.done, step.failed, step.cancelled = astuple(counts)
            step.reused, step.blocked, step.tasks = (
                tasks[TaskStatus.REUSED],
                tasks[TaskStatus.BLOCKED],
                tasks.total(),
            )
            step.skipped, step.removed = tasks[TaskStatus.SKIPPED], tasks[TaskStatus.REMOVED]
            step.counters = dict(self._counters[name])
        for task, live in report.live.items():
            if self.task_counts.statuses[task] is TaskStatus.RUNNING:
                counters = report.steps[task.partition("/")[0]].counters
                counters.update(
                    {name: counters.get(name, 0) + value for name, value in live.counters.items()}
                )
        steps = [asdict(step) for step in report.steps.values()]
        report.totals = {name: sum(step[name] for step in steps) for name in TOTALLED}
        report.seconds = round(time.monotonic() - self._began, 2)
        self._observer.progress(report)

    def store(self) -> None:
        failures, self.report.failures = self.report.failures, self.report.failures[:_MOST_STORED]
        try:
            write_status(self._layout, self.report, self._invocation)
        finally:
            self.report.failures = failures

    def name_left_out(self, left_out: Mapping[Task, Task | None]) -> None:
        order = {name: place for place, name in enumerate(self.report.steps)}
        tasks = sorted(left_out, key=lambda task: (order[task.step.name], task.rank))
        self.report.skipped = {task.name: cause.name for task in tasks if (cause := left_out[task])}
        self.report.removed = [task.name for task in tasks if not left_out[task]]

    def conclude(self, is_interrupted: bool, late: Iterable[Problem]) -> Report:
        """Return the final report. `late` are errors that were found after the last task."""
        errors = [*self._errors.grouped(), *late]
        for problem in [*self.warnings.warnings, *errors]:
            self._observer.problem(problem)
        self.report.errors = [str(PipelineError(problem)) for problem in errors]
        state: RunState = (
            "failed" if errors or self.has_faults else "partial" if self.tolerated else "succeeded"
        )
        self.report.state, self.report.controller = "interrupted" if is_interrupted else state, "ended"
        self.report.live, self.report.preparing, self.report.waiting = {}, {}, []
        self.update()
        return self.report


class Undeclared:
    """Tells the user what a step used without declaring it, once for each kind of thing."""

    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._told: set[tuple[str, UsedKind]] = set()

    def mention(self, task: Task, used: Iterable[Used], anchors: Anchors) -> None:
        """Give a notice of what a task used. An input's companions, such as its index, need no declaring."""
        step = task.step.name
        found: dict[UsedKind, list[Used]] = {}
        for one in used:
            is_news = one.kind in _ADVICE and (step, one.kind) not in self._told
            is_news &= one.kind is not UsedKind.FILE or len(found.get(one.kind, ())) < _ENOUGH
            if is_news and not (
                one.kind is UsedKind.FILE and anchors.is_companion(anchors.path_of(one.name))
            ):
                found.setdefault(one.kind, []).append(one)
        for kind, items in found.items():
            if text := _ADVICE[kind](task, items, anchors):
                self._told.add((step, kind))
                self._notify(f'step "{step}" {text}')


def _of_files(task: Task, files: list[Used], anchors: Anchors) -> str:
    names = [anchors.shown(one.name) for one in files]
    more = " and more" if len(names) == _ENOUGH else ""
    text = f"read {', '.join(names[: _ENOUGH - 1])}{more} without declaring it, and reruns if that changes"
    if task.step.is_positional:
        return f"{text}. To declare it, pass it as a File"
    if files[0].name.startswith(RESULTS):
        producer = files[0].name.removeprefix(RESULTS).partition("/")[0]
        return f"{text}. To declare it, make it an output of {producer} and write ${{{{ {producer}.NAME }}}}"
    label = re.sub(r"\W+", "_", os.path.basename(names[0]).partition(".")[0]).lstrip("_0123456789") or "file"
    path = names[0] if re.fullmatch(r"[\w./-]+", names[0]) else "'" + names[0].replace("'", "''") + "'"
    return f"{text}. To declare it, add `in: {{{label}: {path}}}`"


def _of_variables(task: Task, variables: list[Used], anchors: Anchors) -> str:
    if not (names := [one.name for one in variables if one.name in os.environ]):
        return ""
    if task.step.is_positional:
        return f"inherits {abbreviate(names, 3)} from your shell, and reruns if that changes"
    return (
        f"inherits {abbreviate(names, 3)} from your shell, and reruns if that changes. "
        f'To declare it, add `env: {{{names[0]}: "${{{{ params.{names[0].lower()} }}}}"}}` and that param'
    )


def _of_unobserved(task: Task, programs: list[Used], anchors: Anchors) -> str:
    what = abbreviate([one.name for one in programs if one.name], 3) or "its tasks"
    return f"is only partly tracked: wf cannot see which files {what} read, so declare them all"


_ADVICE = {UsedKind.FILE: _of_files, UsedKind.VARIABLE: _of_variables, UsedKind.UNOBSERVED: _of_unobserved}
