"""Running one attempt from start to outcome: check its inputs, launch it, watch it, and collect its outputs."""

import os
import resource
import signal
import socket
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil
from msgspec.structs import replace

from steps import processes
from steps.attempt import (
    CANCELLED,
    LOG,
    OUT_OF_MEMORY,
    STATUS,
    UNSEEN_FAILURE,
    WARNINGS,
    WORK,
    Attempt,
    Failure,
    Outcome,
    Usage,
)
from steps.files import listing_of, read_start
from steps.folders import FolderPool, remove_tree
from steps.live import StatusReader
from steps.observing.watch import LogPool, Watch
from steps.outputs import OutputError, collect_outputs
from steps.run.background import ROUND_SECONDS, Background, Verdict
from steps.run.guard import InputGuard
from steps.run.launch import Launcher, Refused
from steps.run.logs import explain_exit, hide_secrets
from steps.staging import add_logs, collect_staged_outputs, is_success, stage

_MAXRSS_PER_MB = 2**20 if sys.platform == "darwin" else 2**10

# A job's worker that has not looked at the clock for this long was suspended, and so was its task.
_SUSPENSION_SECONDS = 2.0


class RunningClock:
    """A clock that stands still while this process is suspended. It must be read several times a second."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._read_at = self._now = time.monotonic()

    def __call__(self) -> float:
        with self._lock:
            before, self._read_at = self._read_at, time.monotonic()
            if self._read_at - before < _SUSPENSION_SECONDS:
                self._now += self._read_at - before
            return self._now


class Runner:
    """Holds what the attempts of one process share. Secrets come from `secrets`, or else from `environment`."""

    def __init__(
        self,
        environment: Mapping[str, str],
        notify: Callable[[str], None] | None = None,
        secrets: Mapping[str, str] | None = None,
        *,
        in_job: bool = False,
        measures_address_space: bool = False,
    ) -> None:
        # Outside a job, tasks run on while wf is stopped.
        self.clock: Callable[[], float] = RunningClock() if in_job else time.monotonic
        self.measures_address_space = measures_address_space
        self.logs = LogPool(environment)
        secrets = environment if secrets is None else secrets
        self.launcher = Launcher(environment, secrets, in_job, self.logs.preload)
        self.notify = notify or (lambda _: None)
        self.folders = FolderPool(environment.get("TMPDIR"))
        self.host = socket.gethostname()
        self.watched: dict[int, Execution] = {}
        self._closed = threading.Event()
        threading.Thread(target=self._watch, name="wf-watch", daemon=True).start()

    def execution(self, attempt: Attempt, refusal: str | None = None) -> "Execution":
        """Return an Execution of the attempt. Given a `refusal`, it will fail for that reason and run nothing."""
        return Execution(self, attempt, refusal)

    def close(self) -> None:
        self._closed.set()
        self.launcher.close()
        self.folders.close()
        self.logs.close()

    def _watch(self) -> None:
        """Measure every running task, four times a second, so that each task's thread can block on its process."""
        while not self._closed.wait(0.25):
            self.clock()
            if watched := self.watched.copy():
                for session, sizes in processes.memory_mb(watched).items():
                    watched[session].look(*sizes)


class Execution:
    """One attempt as it runs. `run` blocks until it has ended, and another thread may `cancel` it."""

    def __init__(self, runner: Runner, attempt: Attempt, refusal: str | None) -> None:
        self._runner, self._attempt, self._refusal = runner, attempt, refusal
        self._session: int | None = None
        self._began = runner.clock()
        self._peak_mb = self._reserved_mb = self._cpu_when_stopped = 0.0
        self._stopped_for: Failure | None = None
        self._kill_at = float("inf")
        self._warnings: list[str] = []
        # Why the attempt has failed although its script may have exited 0.
        self._fault = ""

    def run(self) -> Outcome:
        try:
            outcome = self._run()
        except OSError as error:
            where = f": {error.filename}" if error.filename else ""
            outcome = Outcome(Failure.SYSTEM, f"{error.strerror or error}{where}")
        except Refused as error:
            outcome = Outcome(Failure.REFUSED, str(error))
        status = f"{self._attempt.folder}/{STATUS}"
        live = StatusReader(status).read() if self._attempt.mpi or os.access(status, os.F_OK) else None
        objects = {url: self._attempt.inputs[path].digest for path, url in self._attempt.objects.items()}
        return replace(outcome, host=self._runner.host, warnings=self._warnings, live=live, objects=objects)

    def cancel(self) -> None:
        """Stop the attempt. A second call kills it without waiting for traps. Safe in a signal handler."""
        if self._stopped_for:
            self._kill_at = 0.0
        else:
            self._stop(Failure.CANCELLED)

    def look(self, resident_mb: float, reserved_mb: float) -> None:
        """Note the memory in use, and stop or kill the attempt if its time is up."""
        self._peak_mb = max(self._peak_mb, resident_mb)
        self._reserved_mb = max(self._reserved_mb, reserved_mb)
        limit = self._attempt.resources.seconds
        if time.monotonic() > self._kill_at:
            processes.send(self._family(), signal.SIGKILL)
        elif limit and self._runner.clock() > self._began + limit and not self._stopped_for:
            self._stop(Failure.TIME)

    def _stop(self, reason: Failure) -> None:
        self._stopped_for = reason
        self._kill_at = time.monotonic() + processes.KILL_AFTER_SECONDS
        if session := self._session:
            # Now, because a process that is killed together with its parent is counted in nobody's time.
            self._cpu_when_stopped = processes.cpu_seconds(self._family())
            processes.ask_to_end(session, self._family)

    def _family(self) -> list[psutil.Process]:
        session = self._session
        return [] if session is None else processes.family({session}, self._attempt.folder.__eq__)

    def _run(self) -> Outcome:
        attempt = self._attempt
        if self._refusal:
            raise Refused(self._refusal)
        inputs = InputGuard(attempt)
        if changed := inputs.changed(has_run=False):
            return _inputs_changed(changed, "before the task started", Usage())
        if self._stopped_for:
            return CANCELLED
        make_work_folder(attempt)
        resumes = bool(attempt.checkpoint and self._runner.folders.open_checkpoint(attempt.checkpoint))
        resumes &= not attempt.staging
        scratch = self._runner.folders.take_scratch()
        watch = Watch(self._runner.logs, attempt, scratch)
        try:
            if resumes and attempt.checkpoint and watch.outdates_checkpoint():
                self._warnings.append(
                    "it started afresh: something that it uses has changed since its checkpoint"
                )
                remove_tree(attempt.checkpoint)
                resumes = self._runner.folders.open_checkpoint(attempt.checkpoint)
            links = stage(attempt)
            try:
                code, usage = self._supervise(scratch, watch.begin(resumes))
            finally:
                observed = watch.end(inputs.states, links)
            add_logs(attempt)
            if not isinstance(attempt.command, str) and attempt.command.iteration:
                with suppress(FileNotFoundError):
                    self._warnings += Path(attempt.folder, WARNINGS).read_text("utf-8").splitlines()
            if attempt.secrets:
                hide_secrets(f"{attempt.folder}/{LOG}", self._runner.launcher.secrets_of(attempt).values())
            for entry in listing_of(attempt.folder) if attempt.hidden else ():
                if entry.is_file():
                    hide_secrets(entry.path, attempt.hidden)
            events = observed.events() if attempt.inventories and not observed.wrote_elsewhere else None
            changed = inputs.changed(True, events) or observed.swapped_inputs
            outcome = self._judge(code, usage, changed)
            if outcome.failure is Failure.INPUT:
                inputs.distrust()
                # It may only have been touched, before the task started. Another attempt will tell.
                outcome = replace(outcome, failure=Failure.LOST) if inputs.has_skipped else outcome
        finally:
            self._runner.folders.clear_scratch(scratch)
        # What it saved from an input that has changed does not belong to this fingerprint.
        is_spent = bool(changed or not outcome.failure)
        if attempt.checkpoint and is_spent:
            self._runner.folders.clear_checkpoint(attempt.checkpoint, attempt.folder)
        watch.keep_with_checkpoint(not is_spent)
        accesses = None if outcome.failure else observed.accesses
        return replace(outcome, accesses=accesses, wrote_elsewhere=observed.wrote_elsewhere)

    def _supervise(self, scratch: str, observing: Mapping[str, str]) -> tuple[int, Usage]:
        self._began = self._runner.clock()
        child = self._runner.launcher.launch(self._attempt, scratch, observing)
        self._session = child.pid
        self._runner.watched[child.pid] = self
        try:
            if self._stopped_for:
                self._stop(self._stopped_for)
            code, cpu_seconds, largest = child.wait()
            if child.may_have_left_others() or self._stopped_for:
                self._outwait_others(scratch, succeeded=code == 0)
            else:
                self._look_for_fault()
        except OSError:
            processes.terminate(self._family)
            raise
        finally:
            del self._runner.watched[child.pid]
            self._session = None
        # A child's high-water mark starts at its parent's, so only a higher one is its own.
        if largest > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss:
            self._peak_mb = max(self._peak_mb, largest / _MAXRSS_PER_MB)
        wall_seconds, reserved_mb = self._runner.clock() - self._began, None
        if self._runner.measures_address_space:
            reserved_mb = round(
                max(self._reserved_mb, self._peak_mb) + psutil.Process().memory_info().vms / 2**20
            )
        return code, Usage(
            round(wall_seconds, 3),
            round(max(cpu_seconds, self._cpu_when_stopped), 3),
            round(self._peak_mb, 1) or None,
            reserved_mb,
        )

    def _outwait_others(self, scratch: str, succeeded: bool) -> None:
        """Wait for the task's background processes while they may be writing its outputs, and then end them."""
        if self._stopped_for:
            processes.wait_for_end(self._family, 2 * processes.KILL_AFTER_SECONDS)
            return
        background, has_told = Background(self._attempt, scratch, self._family()), False
        while succeeded and (others := processes.wait_for_end(self._family, ROUND_SECONDS)):
            verdict, names = background.verdict(others), processes.names(others)
            advice = "End the script with `wait` if they have work to do, or else `kill` them"
            if verdict is Verdict.HELPERS:
                self._warnings.append(f"it left idle processes behind, which were ended: {names}. {advice}")
                break
            if verdict is Verdict.STUCK:
                self._fault = f"it left processes behind that may never finish its outputs: {names}. {advice}"
                break
            if not has_told:
                has_told = True
                self._runner.notify(f"{self._attempt.task}: waiting for {names}")
        # First, because those that are ended here have not failed.
        self._look_for_fault()
        processes.terminate(self._family)

    def _look_for_fault(self) -> None:
        if isinstance(script := self._attempt.command, str) and UNSEEN_FAILURE in script:
            self._fault = (
                read_start(f"{self._attempt.folder}/{UNSEEN_FAILURE}").partition("\n")[0] or self._fault
            )

    def _judge(self, code: int, usage: Usage, changed: list[str]) -> Outcome:
        attempt = self._attempt
        if self._stopped_for is Failure.TIME:
            limit = attempt.resources.seconds
            return Outcome(Failure.TIME, f"it ran out of time (the limit was {limit} s)", usage=usage)
        if self._stopped_for:
            return replace(CANCELLED, usage=usage)
        if changed:
            return _inputs_changed(changed, "while the task ran", usage)
        if (code or self._fault) and os.path.exists(f"{attempt.folder}/{OUT_OF_MEMORY}"):
            asked = attempt.resources.memory_mb
            limit_text = f"the limit was {asked} MB" if asked else "the step sets no `memory`"
            return Outcome(Failure.MEMORY, f"it ran out of memory: {limit_text}", code, usage=usage)
        if not is_success(attempt.staging, code) if attempt.staging else code:
            message = (
                explain_exit(code, attempt.folder)
                if code
                else "it exited with 0, which is not one of its return codes"
            )
            return Outcome(Failure.COMMAND, message, code, usage=usage)
        if self._fault:
            return Outcome(Failure.COMMAND, self._fault, code, usage=usage)
        try:
            if attempt.staging:
                return replace(collect_staged_outputs(attempt, code), usage=usage)
            return replace(collect_outputs(f"{attempt.folder}/{WORK}", attempt), usage=usage)
        except OutputError as error:
            return Outcome(Failure.OUTPUT, str(error), 0, usage=usage)


def make_work_folder(attempt: Attempt) -> None:
    """Make the folder in which an attempt runs, and those in which its outputs go."""
    os.mkdir(f"{attempt.folder}/{WORK}")
    for path in (path for one in attempt.outputs.values() for path in one.files or [one.path]):
        if (parent := os.path.dirname(path.rstrip("/"))) and not ("*" in parent or "?" in parent):
            os.makedirs(f"{attempt.folder}/{WORK}/{parent}", exist_ok=True)


def _inputs_changed(paths: list[str], when: str, usage: Usage) -> Outcome:
    more = f" and {len(paths) - 1} more" if len(paths) > 1 else ""
    message = f"its input {paths[0]}{more} changed {when}, so no result was kept"
    return Outcome(Failure.INPUT, message, changed_inputs=paths, usage=usage)
