"""The report of a run, which is also the file that `wf status` reads. Add fields; never rename or remove one."""

import os
import socket
from collections.abc import Callable
from contextlib import suppress
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from schedulers.protocol import Waiting
from steps.files import write_atomically
from steps.live import LiveValues
from steps.processes import own_user
from workflow.model.addresses import without_secrets
from workflow.model.errors import BusyError, PipelineError, Problem, user_error
from workflow.model.records import Invocation
from workflow.state.layout import Layout, display_path
from workflow.state.lock import live_holder

# A partial run ended with no failure but those that `on_failure: skip` tolerates.
# A refused or busy one never began, and is not stored.
RunState = Literal["running", "succeeded", "partial", "failed", "interrupted", "refused", "busy"]
_EXIT_STATUSES = {"succeeded": 0, "failed": 1, "refused": 2, "partial": 3, "busy": 4, "interrupted": 130}


TOTALLED = (
    "submitted",
    "running",
    "done",
    "failed",
    "reused",
    "blocked",
    "cancelled",
    "tasks",
    "skipped",
    "removed",
)


class StepReport(Struct):
    """The counts and costs of one step in one run."""

    lane: str
    submitted: int = 0
    running: int = 0
    # Those that ended, `failed` and `cancelled` among them.
    done: int = 0
    failed: int = 0
    reused: int = 0
    blocked: int = 0
    cancelled: int = 0
    # The tasks that are wanted and known so far.
    tasks: int = 0
    # Of the tasks that ran: the sums of their times, and the largest peak.
    wall_seconds: float = 0.0
    cpu_seconds: float = 0.0
    peak_mb: float | None = None
    # What its tasks have counted, reused ones included.
    counters: dict[str, int | float] = {}
    # Those that needed a task whose failure is tolerated, and those that `when` removed during the run.
    skipped: int = 0
    removed: int = 0


class TaskFailure(Struct):
    """How one task failed."""

    task: str
    # command, output, input, memory, time, lost, refused, system, table or provision.
    kind: str
    message: str
    exit_status: int | None
    # The attempt's folder, with its script and log.
    folder: str
    tolerated: bool = False


class PublishedCounts(Struct):
    """What a run did to the published tree."""

    folder: str
    # How many files it holds, and how many the run put there and removed.
    files: int = 0
    placed: int = 0
    removed: int = 0


class ResultCounts(Struct):
    """How many results in place had each label when the run ended. `workflow.reuse.sweep` explains them."""

    current: int = 0
    outdated: int = 0
    unchecked: int = 0
    dropped: int = 0
    frozen: int = 0


class Report(Struct):
    """The state of one run, as `--json` prints it."""

    state: RunState
    steps: dict[str, StepReport]
    totals: dict[str, int] = {}
    failures: list[TaskFailure] = []
    # Errors that showed only during the run.
    errors: list[str] = []
    # What running tasks have reported.
    live: dict[str, LiveValues] = {}
    # Downloads and environments that are being got, each with its progress.
    preparing: dict[str, str] = {}
    pipeline: str = ""
    seconds: float = 0.0
    host: str = ""
    pid: int = 0
    # False once the run has ended; "died" if it did not get to say so.
    controller: Literal["alive", "ended", "died"] = "alive"
    results: ResultCounts | None = None
    # The tasks that were left out: each with the one whose failure is the cause; and those that `when` removed.
    skipped: dict[str, str] = {}
    removed: list[str] = []
    published: PublishedCounts | None = None
    # The cluster's jobs that have not started or are suspended, and the tasks that are in no job yet.
    waiting: list[Waiting] = []
    # Its number in `wf history`, and who started it.
    run: int = 0
    user: str = ""

    @property
    def exit_status(self) -> int:
        has_done_nothing = not (self.failures or self.totals.get("submitted") or self.published)
        return _EXIT_STATUSES["refused" if self.state == "failed" and has_done_nothing else self.state]

    def skipped_by_cause(self) -> dict[str, list[str]]:
        """Return each task whose failure was tolerated, with those that were skipped because of it."""
        found: dict[str, list[str]] = {}
        for task, cause in self.skipped.items():
            found.setdefault(cause, []).extend([task] if task != cause else ())
        return found


def report_of_error(error: BaseException) -> Report:
    """Return the report of a command that ended with this error before it ran anything."""
    state: RunState = "busy" if isinstance(error, BusyError) else "refused"
    problems = error.problems if isinstance(error, PipelineError) else [Problem(str(error))]
    errors = [str(PipelineError(problem)) for problem in problems if not problem.warning]
    if isinstance(error, KeyboardInterrupt):
        state, errors = "interrupted", []
    totals = dict.fromkeys(TOTALLED, 0)
    return Report(
        state,
        {},
        totals,
        errors=errors,
        host=socket.gethostname(),
        pid=os.getpid(),
        controller="ended",
        user=own_user(),
    )


class _Stored(Struct):
    report: Report
    invocation: Invocation | None


def without_secret_params(invocation: Invocation) -> Invocation:
    params = {
        name: list(map(without_secrets, value))
        if isinstance(value, list)
        else value and without_secrets(value)
        for name, value in invocation.params.items()
    }
    hidden = [name for name, value in invocation.params.items() if value != params[name]]
    return replace(invocation, params=params, hidden=hidden)


def write_status(layout: Layout, report: Report, invocation: Invocation | None) -> None:
    stored = _Stored(report, invocation and without_secret_params(invocation))
    write_atomically(layout.status, msgspec.json.encode(stored))


def _read(layout: Layout) -> _Stored:
    try:
        with open(layout.status, "rb") as file:
            return msgspec.json.decode(file.read(), type=_Stored)
    except (FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
        hint = "run this where you ran `wf run`, or name its results folder with -o"
        raise user_error(f"no run is recorded in {display_path(layout.results)}", hint=hint) from None


def last_invocation(layout: Layout) -> Invocation | None:
    """Return how the last run loaded its pipeline, or None if that was not from a file."""
    return _read(layout).invocation


def note_cancelled(layout: Layout) -> None:
    """Record that nothing is left of a run whose controller died."""
    with suppress(PipelineError, OSError):
        stored = _read(layout)
        if (report := stored.report).state == "running":
            report.state, report.controller, report.live, report.waiting = "interrupted", "ended", {}, []
            for step in report.steps.values():
                step.running, step.cancelled, step.done = (
                    0,
                    step.cancelled + step.submitted - step.done,
                    step.submitted,
                )
            for name in ("running", "cancelled", "done"):
                report.totals[name] = sum(getattr(step, name) for step in report.steps.values())
            write_status(layout, report, stored.invocation)


def read_status(layout: Layout, notify: Callable[[str], None]) -> Report:
    """Return the last run's report, marked as interrupted if its controller has died."""
    layout.storage.refresh_status()
    report = _read(layout).report
    if report.state == "running" and not live_holder(layout, notify):
        layout.storage.refresh_status()
        # It may have ended in good order meanwhile.
        report = _read(layout).report
        if report.state == "running":
            report.state, report.controller, report.live, report.waiting = "interrupted", "died", {}, []
    return report
