"""One job as the controller sees it: turning its markers and listings into its attempts' outcomes."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import msgspec
from msgspec.structs import replace

from schedulers.backends.base import Batch, Ending, Listed, limit_ending
from schedulers.cluster.spool import Exchange, close_attempt, open_attempts
from schedulers.protocol import Ended, Listener, Started
from steps import nfs
from steps.attempt import CANCELLED, RECORD, WORK, Attempt, Failure, Outcome, Usage
from steps.job import JobFiles, Mark, touch
from steps.run.logs import FAILED_ALLOCATION, tail


class Intent(Enum):
    """What the controller wants done with an attempt that is in a job."""

    RUN = auto()  # Let it run, and report its outcome.
    CANCEL = auto()  # Stop it, and report it as cancelled.
    UNDECIDED = auto()  # It is in an earlier job, not adopted yet. Report nothing so far.
    ABANDON = auto()  # It is in an earlier job that will not be adopted. Stop it, and report nothing.


_UNWANTED = (Intent.CANCEL, Intent.ABANDON)
REPORTED = (Intent.RUN, Intent.CANCEL)
REQUEUED = Ending("the scheduler put it back in the queue", Failure.PREEMPTED)


@dataclass(slots=True, eq=False)
class PackedTask:
    """An attempt at its position in a job. The times tell when this host saw the worker's markers."""

    job: "Job"
    position: int
    attempt: Attempt
    intent: Intent
    started_at: float | None = None
    recorded_at: float | None = None
    is_stopped: bool = False
    is_announced: bool = False


@dataclass(frozen=True)
class JobCallbacks:
    """How a job reports to the dispatcher, and the `grace` in seconds that it gives late files."""

    post: Listener
    requeue: Callable[[Attempt], None]  # Takes an attempt that never started, to give it to another job.
    cut_short: Callable[[Attempt], None]  # Hears of a task that the time limit of its pack ended.
    grace: float
    exchange: Exchange


class Job:
    """One cluster job. `tasks` holds, by position, the attempts that it has yet to account for."""

    def __init__(
        self, batch: Batch, index: int, attempts: dict[int, Attempt], intent: Intent, callbacks: JobCallbacks
    ) -> None:
        self.batch, self.index, self.files = batch, index, JobFiles(batch.folder, index)
        self.tasks = {n: PackedTask(self, n, attempt, intent) for n, attempt in attempts.items()}
        self.is_earlier = intent is not Intent.RUN
        self.first_started_at: float | None = None
        self.is_unconfirmed = False  # Its submission failed, and it is not known yet whether it exists.
        self.listed: Listed | None = None  # Its entry in the latest listing.
        # Set from the listings: since when the job has been gone, stuck or out of reach, and why.
        self.missing_since: float | None = None
        self.is_listed, self.is_unreachable = True, False
        self.ending: Ending | None = None
        self.is_overdue = False  # It has been missing for longer than the grace.
        # Since when it should have been leaving the queue, and whether it has to be told to.
        self.leaving_since: float | None = None
        self.must_be_killed = not attempts
        self.was_killed = False
        # The attempt that its request was made for; and whether it may be given others when its own are done.
        self.first = next(iter(attempts.values()), None)
        self.may_be_refilled = False
        self.filled_at: float | None = None
        self.idle_since: float | None = None
        self.is_spare = False  # An idle job took its attempts, so there is no hurry to cancel it.
        self._size, self._made_at, self._is_dismissed = len(attempts), time.monotonic(), False
        self._callbacks = callbacks
        self._seen: dict[int, PackedTask] = {}
        self._has_unwanted = False
        self._log_mtime = 0

    @property
    def running(self) -> PackedTask | None:
        return next((task for task in self._seen.values() if task.recorded_at is None), None)

    @property
    def is_idle(self) -> bool:
        """Whether its worker has run all that it was given, and may be waiting for more."""
        is_over = self._is_dismissed or self.must_be_killed or not self.is_listed
        return self.first_started_at is not None and not (self.tasks or is_over)

    @property
    def waited(self) -> float:
        """The seconds that it has spent in the queue."""
        return (self.first_started_at or time.monotonic()) - self._made_at

    @property
    def is_dying(self) -> bool:
        """Whether the job is being killed and worth waiting for. One on a dead node stays listed for ever."""
        return self.must_be_killed and not self.is_unreachable

    @property
    def is_unexplained(self) -> bool:
        """Whether the job went missing with work unfinished, and the batch system has yet to say why."""
        is_waited_for = any(task.recorded_at is None for task in self.tasks.values())
        return self.missing_since is not None and not self.ending and not self.was_killed and is_waited_for

    def has_stopped_or_run_a_while(self, now: float) -> bool:
        """Return whether a listing that says "queued" means a requeue, and not that it lags behind the job's start."""
        if not (task := self.running):
            return False
        return task.is_stopped or now - (self.first_started_at or now) > self._callbacks.grace

    def note(self, task: PackedTask, mark: str, now: float) -> None:
        """Record that the worker has left this `Mark` for a task."""
        self._seen[task.position] = task
        task.started_at = task.started_at or now
        self.first_started_at = self.first_started_at or now
        task.is_stopped |= mark == Mark.STOPPED
        if mark == Mark.ENDED:
            task.recorded_at = task.recorded_at or now

    def intend(self, task: PackedTask, intent: Intent) -> None:
        task.intent = intent
        self._has_unwanted |= intent in _UNWANTED

    def shows_life(self) -> bool:
        """Return whether the worker has touched its log since the last call."""
        before = self._log_mtime
        # Opening a file makes NFS ask the server for its times.
        with suppress(OSError), open(self.files.log, "rb") as log:
            self._log_mtime = os.fstat(log.fileno()).st_mtime_ns
        return self._log_mtime != before

    def advance(self, now: float) -> None:
        """Act on all that is known: post events, stop unwanted tasks, and settle a missing job."""
        if self._seen:
            self._collect(now)
        if self._has_unwanted:
            self._has_unwanted = False
            self._drop_unwanted()
        if self.tasks and self.missing_since is not None and not self.is_unconfirmed:
            self._conclude(now)

    def take_back(self, outcome: Outcome | None = None) -> int:
        """Give the unstarted attempts to other jobs, or end them with `outcome`. Return how many there were."""
        freed = self._reclaim([*self.tasks.values()])
        for task in freed:
            self._release(task, outcome)
        return len(freed)

    def refill(self, attempts: list[Attempt]) -> bool:
        """Give an idle job more attempts. Return False if its worker has stopped waiting."""
        if not self.files.refill(self._size, attempts):
            return False
        self.tasks = {n: PackedTask(self, n, one, Intent.RUN) for n, one in enumerate(attempts, self._size)}
        self._size += len(attempts)
        self.filled_at, self.idle_since, self.leaving_since = time.monotonic(), None, None
        return True

    def dismiss(self) -> None:
        """Tell an idle job's worker that nothing more will come."""
        self._is_dismissed, self.may_be_refilled = True, False
        with suppress(OSError):
            touch(self.files.cancel)

    def give_up(self, outcome: Outcome) -> None:
        """Report what is left as ended, and leave the files for a later controller."""
        for task in self.tasks.values():
            if task.intent in REPORTED:
                self._callbacks.post(Ended(task.attempt, outcome))
            task.intent = Intent.ABANDON

    def _collect(self, now: float) -> None:
        for task in sorted(self._seen.values(), key=lambda task: task.position):
            if task.intent is Intent.UNDECIDED:
                continue
            if task.intent is not Intent.ABANDON and not task.is_announced:
                task.is_announced = True
                self._callbacks.post(Started(task.attempt))
            if task.recorded_at is not None:
                if task.intent is Intent.ABANDON:
                    self._close(task, None)
                elif outcome := _visible_outcome(task.attempt):
                    is_short = outcome.failure is Failure.MEMORY
                    self._close(
                        task, replace(outcome, had_memory_mb=self.files.memory_mb()) if is_short else outcome
                    )
                elif now - task.recorded_at > self._callbacks.grace:
                    message = (
                        f"it ended, but its files did not show on this host within {self._callbacks.grace:g} s: "
                        "if the file system is that slow, raise the profile's `grace`"
                    )
                    self._close(task, Outcome(Failure.SYSTEM, message))
            elif task.is_stopped and task.intent in _UNWANTED:
                self._close(task, CANCELLED)

    def _drop_unwanted(self) -> None:
        for task in self._reclaim([task for task in self.tasks.values() if task.intent in _UNWANTED]):
            self._release(task, None)
        if any(task.intent in _UNWANTED and task.recorded_at is None for task in self.tasks.values()):
            self.take_back()
            # The worker can only be at the last attempt that it has claimed.
            if self.tasks[max(self.tasks)].intent in _UNWANTED:
                self._kill()

    def _conclude(self, now: float) -> None:
        """Settle the tasks of a missing job, once the batch system has said why or the grace is over."""
        for task in self.tasks.values():
            if task.recorded_at is None and nfs.has_appeared(f"{task.attempt.folder}/{RECORD}"):
                self.note(task, Mark.ENDED, now)
            elif task.recorded_at is None:
                break
        is_dead = self.must_be_killed and not self.is_listed
        if self.ending and self.ending is not REQUEUED and nfs.has_appeared(self.files.again):
            self.ending = REQUEUED
        if not (self.ending or self.is_overdue or is_dead or self.is_earlier):
            return
        freed = self._reclaim([*self.tasks.values()])
        # A job that ran nothing has to count as lost, or a broken node would be tried for ever.
        is_blameless = self.is_earlier or self.first_started_at or len(freed) < len(self.tasks)
        lost = None if is_blameless or not freed else self._outcome_of_loss()
        for task in freed:
            self._release(task, lost)
        if not self.tasks:
            return
        *earlier, last = self.tasks.values()
        for task in earlier:
            self.note(task, Mark.ENDED, now)
        if last.recorded_at is not None or last.intent is Intent.UNDECIDED:
            return
        if not (self.is_overdue or is_dead or (self.ending and (self.ending.killed or last.is_stopped))):
            return
        outcome = CANCELLED if last.intent in _UNWANTED else self._outcome_of_loss()
        if outcome.failure in (Failure.TIME, Failure.PREEMPTED) and last.started_at:
            outcome = replace(outcome, usage=Usage(round(time.monotonic() - last.started_at, 3)))
        if outcome.failure is Failure.TIME and last.position:
            self._callbacks.cut_short(last.attempt)
            outcome = Outcome(Failure.LOST, "the job that it shared with other tasks ran out of time")
        self._close(last, outcome)
        self._kill()

    def _outcome_of_loss(self) -> Outcome:
        silence = "it left the queue, with no reason given"
        ending = self.ending or Ending("its node stopped answering" if self.is_listed else silence)
        said, asked = tail(self.files.log).strip(), self.batch.resources
        if ending.failure is Failure.LOST and asked.memory_mb and FAILED_ALLOCATION.search(said):
            ending = limit_ending(Failure.MEMORY, asked, "too little to start Python")
        job = f"job {self.batch.ids[self.index - 1]}" if self.batch.ids else "the job"
        if ending.failure is Failure.PREEMPTED:
            return Outcome(ending.failure, f"{job} had to make way: {ending.reason}")
        if ending.failure is not Failure.LOST:
            return Outcome(ending.failure, ending.reason, had_memory_mb=self.files.memory_mb())
        message = f"{job} was lost: {ending.reason}"
        if said:
            message += f"; its last words: {said.splitlines()[-1]}"
        elif self.ending and not os.path.exists(self.files.log):
            message += "; it wrote nothing, so `wf doctor` may find that the nodes cannot see this folder"
        return Outcome(Failure.LOST, message)

    def _reclaim(self, tasks: list[PackedTask]) -> list[PackedTask]:
        """Claim unstarted tasks before the worker can, and return them. Goes from the back, to leave no gaps."""
        freed = []
        for task in reversed(tasks):
            if task.started_at is not None or not self._callbacks.exchange.reclaim(self.files, task.position):
                break
            freed.append(task)
        return freed[::-1]

    def _release(self, task: PackedTask, outcome: Outcome | None) -> None:
        if task.intent is Intent.CANCEL:
            outcome = CANCELLED
        self._close(task, outcome)
        if task.intent is Intent.RUN and not outcome:
            self._callbacks.requeue(task.attempt)
        if not self.tasks:
            self._kill()

    def _close(self, task: PackedTask, outcome: Outcome | None) -> None:
        close_attempt(self.batch, self.index, task.position)
        del self.tasks[task.position]
        self._seen.pop(task.position, None)
        # On a broken node, a job that went on would fail task after task.
        self.may_be_refilled &= not (outcome and outcome.failure) and self.missing_since is None
        if outcome and task.intent in REPORTED:
            job = self.batch.ids[self.index - 1] if self.batch.ids else ""
            self._callbacks.post(Ended(task.attempt, replace(outcome, job=job)))

    def _kill(self) -> None:
        self.must_be_killed = True
        with suppress(OSError):
            touch(self.files.cancel)
        with suppress(OSError):
            os.unlink(self.files.environment)


def earlier_jobs_of(batch: Batch, callbacks: JobCallbacks) -> list[Job]:
    """Return the jobs of a batch that an earlier run left."""
    return [Job(batch, n, attempts, Intent.UNDECIDED, callbacks) for n, attempts in open_attempts(batch)]


def _visible_outcome(attempt: Attempt) -> Outcome | None:
    """Return the attempt's record once it and all the files that it lists show on this host."""
    with suppress(OSError, msgspec.DecodeError):
        if not nfs.has_appeared(record := f"{attempt.folder}/{RECORD}"):
            return None
        outcome = msgspec.json.decode(Path(record).read_bytes(), type=Outcome)
        if outcome.failure or all(
            os.stat(f"{attempt.folder}/{WORK}/{path}").st_size == state.size
            for path, state in outcome.files.items()
        ):
            return outcome
    return None
