"""One job as the controller sees it: from what is known of it to what became of its attempts."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, auto
from pathlib import Path

import msgspec

from schedulers.backends.base import Batch, Ending, limit_ending
from schedulers.cluster.spool import close_attempt
from schedulers.protocol import Ended, Listener, Started
from steps.attempt import CANCELLED, RECORD, WORK, Attempt, Failure, Outcome
from steps.job import JobFiles, Mark, touch
from steps.run.logs import FAILED_ALLOCATION, tail


class Intent(Enum):
    RUN = auto()
    CANCEL = auto()
    # A survivor that has not been adopted yet, and one that never will be. Neither gets events.
    UNDECIDED = auto()
    ABANDON = auto()


_UNWANTED = (Intent.CANCEL, Intent.ABANDON)


@dataclass(slots=True, eq=False)
class PackedTask:
    """An attempt's place in a job. Times are this host's, and tell when the news came."""

    job: "Job"
    position: int
    attempt: Attempt
    wish: Intent
    started_at: float | None = None
    recorded_at: float | None = None
    is_stopped: bool = False
    is_announced: bool = False


@dataclass(frozen=True)
class JobCallbacks:
    post: Listener
    # Takes an attempt that never started, to give it to another job.
    requeue: Callable[[Attempt], None]
    # Hears of a task that the time limit of its pack cut short.
    cut_short: Callable[[Attempt], None]
    grace: float


class Job:
    def __init__(
        self, batch: Batch, index: int, attempts: dict[int, Attempt], wish: Intent, reports: JobCallbacks
    ) -> None:
        self.batch, self.index, self.files = batch, index, JobFiles(batch.folder, index)
        self.slots = {n: PackedTask(self, n, attempt, wish) for n, attempt in attempts.items()}
        self.is_survivor = wish is not Intent.RUN
        self.first_started_at: float | None = None
        # The listings' part: since when it has been gone, stuck or out of reach, and why.
        self.missing_since: float | None = None
        self.is_listed, self.is_unreachable = True, False
        self.ending: Ending | None = None
        self.is_overdue = False
        # Since when it should have been leaving the queue, and whether it has to be told to.
        self.leaving_since: float | None = None
        self.must_be_killed = not attempts
        self.was_killed = False
        self._reports = reports
        self._seen: dict[int, PackedTask] = {}
        self._has_unwanted = False
        self._pulse = 0

    @property
    def running(self) -> PackedTask | None:
        return next((slot for slot in self._seen.values() if slot.recorded_at is None), None)

    @property
    def is_dying(self) -> bool:
        """A job on a dead node stays listed, however often it is killed."""
        return self.must_be_killed and not self.is_unreachable

    @property
    def is_unexplained(self) -> bool:
        is_waited_for = any(slot.recorded_at is None for slot in self.slots.values())
        return self.missing_since is not None and not self.ending and not self.was_killed and is_waited_for

    def note(self, slot: PackedTask, mark: str, now: float) -> None:
        self._seen[slot.position] = slot
        slot.started_at = slot.started_at or now
        self.first_started_at = self.first_started_at or now
        slot.is_stopped |= mark == Mark.STOPPED
        if mark == Mark.ENDED:
            slot.recorded_at = slot.recorded_at or now

    def wish(self, slot: PackedTask, wish: Intent) -> None:
        slot.wish = wish
        self._has_unwanted |= wish in _UNWANTED

    def shows_life(self) -> bool:
        """Whether the worker has touched its log since the last look."""
        before = self._pulse
        # Opening a file makes NFS ask the server for its times.
        with suppress(OSError), open(self.files.log, "rb") as log:
            self._pulse = os.fstat(log.fileno()).st_mtime_ns
        return self._pulse != before

    def advance(self, now: float) -> None:
        if self._seen:
            self._collect(now)
        if self._has_unwanted:
            self._has_unwanted = False
            self._drop_unwanted()
        if self.slots and self.missing_since is not None:
            self._conclude(now)

    def take_back(self, outcome: Outcome | None = None) -> int:
        """Give the attempts that have not started to other jobs, or end them with `outcome`."""
        freed = self._reclaim([*self.slots.values()])
        for slot in freed:
            self._release(slot, outcome)
        return len(freed)

    def give_up(self, outcome: Outcome) -> None:
        """Report what is left as ended, and leave the files for a later controller."""
        for slot in self.slots.values():
            if slot.wish in (Intent.RUN, Intent.CANCEL):
                self._reports.post(Ended(slot.attempt, outcome))
            slot.wish = Intent.ABANDON

    def _collect(self, now: float) -> None:
        for slot in sorted(self._seen.values(), key=lambda slot: slot.position):
            if slot.wish is Intent.UNDECIDED:
                continue
            if slot.wish is not Intent.ABANDON and not slot.is_announced:
                slot.is_announced = True
                self._reports.post(Started(slot.attempt))
            if slot.recorded_at is not None:
                if slot.wish is Intent.ABANDON:
                    self._close(slot, None)
                elif outcome := _visible_outcome(slot.attempt):
                    self._close(slot, outcome)
                elif now - slot.recorded_at > self._reports.grace:
                    message = (
                        f"it ended, but its files did not show on this host within {self._reports.grace:g} s: "
                        "if the file system is that slow, raise the profile's `grace`"
                    )
                    self._close(slot, Outcome(Failure.SYSTEM, message))
            elif slot.is_stopped and slot.wish in _UNWANTED:
                self._close(slot, CANCELLED)

    def _drop_unwanted(self) -> None:
        for slot in self._reclaim([slot for slot in self.slots.values() if slot.wish in _UNWANTED]):
            self._release(slot, None)
        if any(slot.wish in _UNWANTED and slot.recorded_at is None for slot in self.slots.values()):
            self.take_back()
            # The worker can only be at the last attempt that it has claimed.
            if self.slots[max(self.slots)].wish in _UNWANTED:
                self._kill()

    def _conclude(self, now: float) -> None:
        """The job is missing. Act once the scheduler has said why, or the grace is over."""
        for slot in self.slots.values():
            if slot.recorded_at is None and os.path.exists(f"{slot.attempt.folder}/{RECORD}"):
                self.note(slot, Mark.ENDED, now)
            elif slot.recorded_at is None:
                break
        is_dead = self.must_be_killed and not self.is_listed
        if not (self.ending or self.is_overdue or is_dead or self.is_survivor):
            return
        freed = self._reclaim([*self.slots.values()])
        # A job that ran nothing has to count as lost, or a broken node would be tried for ever.
        is_blameless = self.is_survivor or self.first_started_at or len(freed) < len(self.slots)
        verdict = None if is_blameless or not freed else self._verdict()
        for slot in freed:
            self._release(slot, verdict)
        if not self.slots:
            return
        *earlier, last = self.slots.values()
        for slot in earlier:
            self.note(slot, Mark.ENDED, now)
        if last.recorded_at is not None or last.wish is Intent.UNDECIDED:
            return
        if not (self.is_overdue or is_dead or (self.ending and (self.ending.killed or last.is_stopped))):
            return
        outcome = CANCELLED if last.wish in _UNWANTED else self._verdict()
        if outcome.failure is Failure.TIME and last.position:
            self._reports.cut_short(last.attempt)
            outcome = Outcome(Failure.LOST, "the job that it shared with other tasks ran out of time")
        self._close(last, outcome)
        self._kill()

    def _verdict(self) -> Outcome:
        silence = (
            "its node stopped answering" if self.is_listed else "it left the queue, with no reason given"
        )
        ending = self.ending or Ending(silence)
        said = tail(self.files.log).strip()
        if (
            ending.failure is Failure.LOST
            and self.batch.resources.memory_mb
            and FAILED_ALLOCATION.search(said)
        ):
            ending = limit_ending(Failure.MEMORY, self.batch.resources, "too little to start Python")
        if ending.failure is not Failure.LOST:
            return Outcome(ending.failure, ending.reason)
        job = f"job {self.batch.ids[self.index - 1]}" if self.batch.ids else "the job"
        message = f"{job} was lost: {ending.reason}"
        if said:
            message += f"; its last words: {said.splitlines()[-1]}"
        elif self.ending and not os.path.exists(self.files.log):
            message += "; it wrote nothing, so `wf doctor` may find that the nodes cannot see this folder"
        return Outcome(Failure.LOST, message)

    def _reclaim(self, slots: list[PackedTask]) -> list[PackedTask]:
        """Those that the worker now cannot start. From the back, so that it is left with no gaps."""
        freed = []
        for slot in reversed(slots):
            if slot.started_at is not None or not self.files.reclaim(slot.position):
                break
            freed.append(slot)
        return freed[::-1]

    def _release(self, slot: PackedTask, outcome: Outcome | None) -> None:
        if slot.wish is Intent.CANCEL:
            outcome = CANCELLED
        self._close(slot, outcome)
        if slot.wish is Intent.RUN and not outcome:
            self._reports.requeue(slot.attempt)
        if not self.slots:
            self._kill()

    def _close(self, slot: PackedTask, outcome: Outcome | None) -> None:
        close_attempt(self.batch, self.index, slot.position)
        del self.slots[slot.position]
        self._seen.pop(slot.position, None)
        if outcome and slot.wish in (Intent.RUN, Intent.CANCEL):
            self._reports.post(Ended(slot.attempt, outcome))

    def _kill(self) -> None:
        self.must_be_killed = True
        with suppress(OSError):
            touch(self.files.cancel)
        with suppress(OSError):
            os.unlink(self.files.environment)


def _visible_outcome(attempt: Attempt) -> Outcome | None:
    """The record, once it and all the files that it lists show on this host."""
    with suppress(OSError, msgspec.DecodeError):
        outcome = msgspec.json.decode(Path(attempt.folder, RECORD).read_bytes(), type=Outcome)
        if outcome.failure or all(
            os.stat(f"{attempt.folder}/{WORK}/{path}").st_size == state.size
            for path, state in outcome.files.items()
        ):
            return outcome
    return None
