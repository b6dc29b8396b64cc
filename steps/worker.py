"""What a cluster job runs: `python -m steps.worker BATCH_FOLDER INDEX`."""

import os
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from steps import nfs
from steps.allocation import allocated_memory_mb
from steps.attempt import LOG, RECORD, Attempt, Failure, Outcome, PythonCall
from steps.files import write_atomically
from steps.inputs import read_inventory
from steps.job import PYTHON_NEEDS, JobFiles, Mark, Order
from steps.run.execute import Execution, Runner
from steps.run.logs import FAILED_ALLOCATION, allocations_are_limited, kernel_kills, tail

_DIED_OF_A_SIGNAL = {-signal.SIGTERM, -signal.SIGKILL, 128 + signal.SIGTERM, 128 + signal.SIGKILL}
_TRAP_SECONDS = 10
# The longest that a worker waits for more attempts. A controller that lives dismisses it much sooner.
_IDLE_SECONDS = 5.0
# A job has these from its own script, its Python and Slurm itself, and not from the site.
_NOT_THE_SITES = (*PYTHON_NEEDS, "LC_CTYPE", "ENVIRONMENT")

# A task leads a session of its own, so a scheduler that kills the job's process group misses it.
# This waits outside that group for the worker to die, and then kills all that carry its mark.
# It is bash because it counts against the job's memory.
_MARK = "WF_JOB"
_SWEEPER = """trap "" HUP INT TERM USR1 USR2 XCPU; read -r
for _ in 1 2 3; do
  found=$(grep -lszxF "$1" /proc/[0-9]*/environ | cut -d/ -f3)
  for pid in $found; do kill -KILL -- "-$pid" "$pid"; done
done"""


class JobWorker:
    """Runs a job's attempts in turn, leaving a record and markers for each."""

    def __init__(self, files: JobFiles, order: Order) -> None:
        self._files, self._order = files, order
        self._born = self._ordered_at = time.monotonic()
        self._interrupted = False
        self._warned_at = float("-inf")
        self._execution: Execution | None = None
        # Those whose files have been waited for.
        self._inventories: set[str] = set()

    def interrupt(self, number: int | None = None, *_: object) -> None:
        """Stop the running task and start no more. Acts only once: a second `cancel` would not wait for traps."""
        if self._interrupted:
            return
        self._interrupted = True
        if execution := self._execution:
            # Slurm has signalled the task too, as a rule, and a second SIGTERM would cut its trap short.
            is_told = number == signal.SIGTERM and "SLURM_JOB_ID" in os.environ
            if is_told:
                signal.signal(signal.SIGALRM, lambda *_: execution.cancel())
                signal.alarm(_TRAP_SECONDS)
            else:
                execution.cancel()
        with suppress(OSError):
            if number and not tail(self._files.log):
                os.write(2, f"it was told to end ({signal.Signals(number).name})\n".encode())

    def warn(self, *_: object) -> None:
        """Note a SIGCONT, which Slurm sends to all of a job's processes before it sends SIGTERM to any."""
        self._warned_at = time.monotonic()

    def run(self) -> None:
        if not self._files.begin(allocated_memory_mb(os.environ)):
            return
        _raise_ulimits(self._order.ulimits)
        threading.Thread(target=self._keep_in_touch, daemon=True).start()
        mark = os.urandom(8).hex()
        self._sweeper = subprocess.Popen(
            ["/bin/bash", "-c", _SWEEPER, "wf-sweeper", f"{_MARK}={mark}"],
            env={"PATH": os.defpath},
            stdin=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        environment = {**self._take_environment(), _MARK: mark}
        self._run_all(
            Runner(environment, in_job=True, measures_address_space=self._order.limits_address_space)
        )
        self._sweeper.kill()
        self._sweeper.communicate()

    def _run_all(self, runner: Runner) -> None:
        began = runner.clock() - (time.monotonic() - self._born)
        try:
            attempts, start = self._order.attempts, 0
            limit = attempts[0].resources.seconds if attempts else None
            while attempts:
                for position, attempt in enumerate(attempts, start):
                    # A pack has one task's time limit, so once half of that is gone the rest go elsewhere.
                    if self._interrupted or (
                        position > start and limit and runner.clock() - began > limit / 2
                    ):
                        return
                    if self._files.claim(position):
                        self._run_claimed(runner, position, attempt)
                start += len(attempts)
                attempts = self._await_refill(start) if self._order.refills else []
        finally:
            runner.close()

    def _await_refill(self, position: int) -> list[Attempt]:
        """Wait a moment for more attempts, and return them."""
        files, deadline = self._files, time.monotonic() + _IDLE_SECONDS
        while not (nfs.has_appeared(files.refill_claim(position)) or os.path.exists(files.cancel)):
            if self._interrupted or time.monotonic() > deadline:
                break
            time.sleep(0.03)
        if files.decline_refill(position):
            return []
        self._ordered_at = time.monotonic()
        self._wait_for([files.refill_order(position)])
        return files.read_refill(position)

    def _keep_in_touch(self) -> None:
        """Touch the log now and then to show life, and obey the controller's cancel file."""
        pause = min(10.0, max(0.2, self._order.grace / 5))
        while True:
            time.sleep(pause)
            with suppress(OSError):
                os.utime(self._files.log)
            if nfs.has_appeared(self._files.cancel):
                # The scheduler has been asked too. If it acts, it should be the only one.
                time.sleep(pause / 2)
                self.interrupt()

    def _take_environment(self) -> dict[str, str]:
        path = self._files.environment
        self._wait_for([path])
        with open(path, "rb") as file:
            entries = os.fsdecode(file.read()).split("\0")
        # It may hold secrets, and a job that is killed has no later chance.
        os.unlink(path)
        # The start script set this for the worker alone.
        os.environ.pop("MALLOC_ARENA_MAX", None)
        submitted = dict(entry.split("=", 1) for entry in entries if entry)
        # With SLURM_GET_USER_ENV, a login shell has filled the job's environment.
        is_clean = self._order.starts_clean and "SLURM_GET_USER_ENV" not in os.environ
        of_site = {
            name: value for name, value in os.environ.items() if is_clean and name not in _NOT_THE_SITES
        }
        return {**os.environ, **submitted, **of_site}

    def _wait_for(self, paths: list[str]) -> None:
        """Wait for files to show on this node. All were written before its order, so one grace serves them all."""
        deadline = self._ordered_at + self._order.grace
        # Asking the server also keeps this node from seeing the result that an input has replaced.
        for path in (path for path in paths if not nfs.status_of(path)):
            while time.monotonic() < deadline and not self._interrupted and not nfs.has_appeared(path):
                time.sleep(0.2)

    def _run_claimed(self, runner: Runner, position: int, attempt: Attempt) -> None:
        needed = [os.path.dirname(attempt.folder), *attempt.inputs, *attempt.input_folders]
        if isinstance(attempt.command, PythonCall) and attempt.command.sources:
            needed.append(attempt.command.sources)
        self._wait_for(needed)
        for file in attempt.inventories.keys() - self._inventories:
            self._inventories.add(file)
            self._wait_for([file])
            # If it cannot be read, the attempt fails and says so.
            with suppress(OSError):
                inventory = read_inventory(file)
                self._wait_for([inventory.folder, *inventory.states])
        os.mkdir(attempt.folder)
        self._files.mark(position, Mark.STARTED)
        mark = Mark.STOPPED
        try:
            if outcome := self._execute(runner, attempt):
                write_atomically(f"{attempt.folder}/{RECORD}", msgspec.json.encode(outcome))
                mark = Mark.ENDED
        finally:
            self._files.mark(position, mark)

    def _execute(self, runner: Runner, attempt: Attempt) -> Outcome | None:
        """Run an attempt and return its outcome, or None if the job was told to end: the scheduler says why."""
        kills, warned_at, began = kernel_kills(), self._warned_at, runner.clock()
        self._execution = runner.execution(attempt)
        if self._interrupted:
            return None
        outcome = self._execution.run()
        self._execution = None
        was_signalled = outcome.failure is Failure.COMMAND and outcome.exit_status in _DIED_OF_A_SIGNAL
        if not self._interrupted and (was_signalled or self._warned_at > warned_at):
            # Slurm signals every process of a job, and may come to this one last.
            time.sleep(0.5)
        if outcome.failure is Failure.TIME:
            return outcome
        if self._interrupted:
            # Even a success is void: a TERM trap may have exited 0 with half its output written.
            limit = attempt.resources.seconds
            if limit and runner.clock() - began > limit - min(60, limit / 20):
                message = f"it ran out of time: the limit was {limit} s"
                return Outcome(Failure.TIME, message, usage=outcome.usage, host=outcome.host)
            return None
        if outcome.failure is Failure.COMMAND and (
            kernel_kills() > kills
            or (allocations_are_limited() and FAILED_ALLOCATION.search(tail(f"{attempt.folder}/{LOG}")))
        ):
            asked = attempt.resources.memory_mb
            limit_text = f"the limit was {asked} MB" if asked else "the step sets no `memory`"
            return replace(outcome, failure=Failure.MEMORY, message=f"it ran out of memory: {limit_text}")
        return outcome


def _raise_ulimits(wanted: dict[str, int]) -> None:
    """Raise soft limits to the submitter's, as far as the site allows. A login node's lower ones are not for jobs."""
    for name, value in wanted.items():
        soft, hard = resource.getrlimit(limit := getattr(resource, name))
        # No limit is -1, which this makes the largest.
        if (raised := min(value, hard, key=lambda one: one % 2**64)) % 2**64 > soft % 2**64:
            with suppress(OSError, ValueError):
                resource.setrlimit(limit, (raised, hard))


def _shield_from_grid_engine(worker: JobWorker) -> None:
    """Keep Grid Engine's warnings from killing tasks, and interrupt the worker at the last of them.

    SIGUSR1 comes before a suspension and SIGUSR2 before a kill, to every process of the job unless it is
    root's. Tasks can only inherit that a signal is ignored, so the worker ignores both and watches a `cat` die.
    """
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    canary = subprocess.Popen(["cat"], env={"PATH": os.defpath}, stdin=subprocess.PIPE)
    signal.signal(signal.SIGUSR2, signal.SIG_IGN)
    signal.signal(signal.SIGRTMIN, lambda *_: worker.interrupt(signal.SIGUSR2))

    def watch() -> None:
        if canary.wait() == -signal.SIGUSR2:
            # The main thread must do it, or the worker could exit before it has logged why.
            os.kill(os.getpid(), signal.SIGRTMIN)

    threading.Thread(target=watch, daemon=True).start()


def main() -> None:
    # A thread's stack counts against a limit on virtual memory.
    threading.stack_size(512 * 1024)
    try:
        files = JobFiles(sys.argv[1], int(sys.argv[2]))
        worker = JobWorker(files, files.read_order())
        for number in (signal.SIGTERM, signal.SIGINT, signal.SIGUSR1, signal.SIGUSR2, signal.SIGXCPU):
            signal.signal(number, worker.interrupt)
        signal.signal(signal.SIGCONT, worker.warn)
        if "SGE_JOB_SPOOL_DIR" in os.environ:
            _shield_from_grid_engine(worker)
        worker.run()
    except Exception:
        # The exit status stays 0: to Grid Engine, some others mean "run it again" or "hold it".
        traceback.print_exc()


if __name__ == "__main__":
    main()
