"""The tasks that are with a lane: submitting them, adopting earlier jobs, and trying again after a failure."""

import itertools
import os
import time
from collections import defaultdict
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from schedulers.combined import Lane
from schedulers.protocol import Waiting
from steps.attempt import STATUS, Attempt, Failure, Outcome, Resources
from steps.live import LiveValues, StatusReader
from workflow.engine.attempts import AttemptMaker
from workflow.engine.estimates import MANY
from workflow.engine.hashing import HASHING
from workflow.engine.lanes import Lanes
from workflow.engine.options import Observer
from workflow.engine.sizing import Sizer
from workflow.model.records import Begun
from workflow.model.task import Task
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path

# A lost job is not the task's fault, nor is a site's default for memory, so these use none of its `retries`.
RESUBMISSIONS = 3
# Nor is a request that wf chose itself, which is doubled up to this many times.
DOUBLINGS = 7
# While a step that has `auto` has fewer samples than the first number, it runs no more tasks than the second.
_WAVES = ((3, 3), (MANY, 2 * MANY))
_RETRIED = (Failure.COMMAND, Failure.OUTPUT, Failure.MEMORY, Failure.TIME, Failure.SYSTEM)


class Tries(Struct):
    """The attempts at one task so far: `number` counts against `retries`, and the others are those that did not."""

    number: int = 1
    free: int = 0
    doublings: int = 0

    def again(self, failure: Failure, retries: int, sets_memory: bool, was_too_little: bool = False) -> bool:
        """Return whether a task gets another attempt, and count it. `was_too_little`: it ran out of what wf chose."""
        is_free = failure is Failure.LOST or (failure is Failure.MEMORY and not sets_memory)
        if was_too_little and self.doublings < DOUBLINGS:
            self.doublings += 1
        elif is_free and self.free < RESUBMISSIONS:
            self.free += 1
        elif failure in _RETRIED and self.number <= retries:
            self.number += 1
        else:
            return failure is Failure.PREEMPTED
        return True


class RunningTask(Struct):
    """A task that has been handed to a lane, with its current attempt."""

    task: Task
    begun: Begun
    lane: Lane
    reads_temp: bool
    tries: Tries
    # How it would begin today. An adopted job's `begun` is of an earlier run.
    fresh: Begun
    is_adopted: bool = False
    # If the attempt before this one ran out of memory or time: its name, what it had, and how it ended.
    shortage: tuple[str, Resources, Outcome] | None = None


class RunningTasks:
    """The tasks that are queued or running, by name."""

    def __init__(
        self, layout: Layout, journal: Journal, lanes: Lanes, run: str, observer: Observer, sizer: Sizer
    ) -> None:
        self.sizer = sizer
        self._layout, self._journal, self._lanes, self._observer = layout, journal, lanes, observer
        self._attempts = (f"{run}/{number}" for number in itertools.count(1))
        self.by_task: dict[str, RunningTask] = {}
        self._running: dict[str, StatusReader] = {}
        self._unsent: list[Attempt] = []
        self._must_sync = False
        # By step: the tasks that wait to be sized, each with since when; and those that were sent ahead of them.
        self._held: defaultdict[str, list[tuple[RunningTask, AttemptMaker, float]]] = defaultdict(list)
        self._scouts: defaultdict[str, list[str]] = defaultdict(list)

    @property
    def queued(self) -> int:
        return len(self.by_task) - len(self._running)

    def launch(
        self, task: Task, begun: Begun, maker: AttemptMaker, reads_temp: bool, may_adopt: bool
    ) -> RunningTask:
        """Queue a task's first attempt, or adopt its earlier job if that may be. `send` then submits it."""
        lane = self._lanes.scheduler.lane_of(task.step.kind)
        running_task = RunningTask(task, begun, lane, reads_temp, Tries(), begun)
        earlier_job, earlier = self._lanes.earlier_jobs.get(task.name), self._journal.begun.get(task.name)
        if (
            may_adopt
            and earlier_job
            and earlier
            and earlier_job.folder == self._layout.attempt(earlier.attempt)
            and not self._lanes.waits_on_old_terms(
                task.name, self.sizer.as_asked_now(task, earlier_job, maker.input_bytes)
            )
        ):
            running_task.is_adopted = True
            running_task.begun, running_task.lane, running_task.tries.number = (
                earlier,
                Lane.CLUSTER,
                earlier_job.number,
            )
            self._unsent.append(self._lanes.earlier_jobs.pop(task.name))
            self._observer.submitted(task.name, running_task.lane, ["adopting its job from an earlier run"])
        else:
            self._lanes.abandon(task.name)
            if self.sizer.learns(task) and self.sizer.samples_for(task) < MANY:
                self._held[task.step.name].append((running_task, maker, time.monotonic()))
            else:
                self._attempt(running_task, maker)
            self._observer.submitted(task.name, running_task.lane, begun.reasons)
        self.by_task[task.name] = running_task
        return running_task

    def _attempt(self, running_task: RunningTask, maker: AttemptMaker) -> None:
        task, name = running_task.task, next(self._attempts)
        resources = self.sizer.resources(task, running_task.tries.number, maker.input_bytes)
        running_task.begun = begun = replace(running_task.fresh, attempt=name)
        running_task.is_adopted = False
        running_task.lane = self._lanes.scheduler.lane_of(task.step.kind)
        self._unsent.append(
            maker.make(task, begun, running_task.tries.number, resources, running_task.reads_temp)
        )
        self._must_sync |= running_task.lane is Lane.CLUSTER
        # Only a job can outlive the controller and still give a result.
        self._journal.record(
            begun if running_task.lane is Lane.CLUSTER else Begun(task.name, name, "", {}, {}, begun.reasons)
        )

    def release_held(self) -> None:
        """Queue the tasks that wait to be sized, as far as their steps have samples enough or need more of them."""
        for step, held in [*self._held.items()]:
            wanted = min(len(held), self._room_for(held[0][0].task))
            if 0 < wanted < len(held):
                held.sort(key=lambda entry: entry[1].input_bytes(entry[0].task))
            # Spread from the largest input to the smallest.
            for place in [(len(held) - 1) * (wanted - 1 - n) // max(1, wanted - 1) for n in range(wanted)]:
                running_task, maker, _ = held.pop(place)
                self._scouts[step].append(running_task.task.name)
                self._attempt(running_task, maker)
            if not held:
                del self._held[step]

    def _room_for(self, task: Task) -> int:
        """Return how many more of a step's tasks may be sent. Those that failed or are stuck are not waited for."""
        samples, scouts = self.sizer.samples_for(task), self._scouts[task.step.name]
        stuck = {one.task for one in self._lanes.waiting if one.needs_a_person} if samples else set()
        is_awaiting = any(name in self.by_task and name not in stuck for name in scouts)
        for enough, most in _WAVES:
            if samples < enough and (len(scouts) < most or is_awaiting):
                return max(0, most - len(scouts))
        return len(self.by_task)

    def drop_held(self) -> list[Task]:
        """Forget the tasks that wait to be sized, and return them."""
        tasks = [running_task.task for held in self._held.values() for running_task, _, _ in held]
        self._held.clear()
        return [self.by_task.pop(task.name).task for task in tasks]

    def waiting(self) -> Iterator[Waiting]:
        """Yield what waits in the cluster lane, and then what waits to be sized."""
        yield from (one for one in self._lanes.waiting if one.task in self.by_task or one.step == HASHING)
        for step, held in self._held.items():
            reason, since = (
                "its first tasks will show what `auto` should ask for",
                min(entry[2] for entry in held),
            )
            yield Waiting(
                step, "", len(held), held[0][0].task.name, reason, False, round(time.monotonic() - since)
            )

    def send(self) -> None:
        """Submit the queued attempts, once the journal has them, so that a later run can find any job."""
        if self._unsent:
            if self._must_sync:
                self._journal.sync()
            else:
                self._journal.flush()
            batch, self._unsent, self._must_sync = self._unsent, [], False
            self._lanes.scheduler.submit(batch)

    def started(self, attempt: Attempt) -> None:
        self._running[attempt.task] = StatusReader(f"{attempt.folder}/{STATUS}")

    def finish(self, task: str) -> tuple[RunningTask, bool]:
        """Remove a task from the running set. Return it, and whether it had started."""
        return self.by_task.pop(task), self._running.pop(task, None) is not None

    def retry(
        self, running_task: RunningTask, attempt: Attempt, outcome: Outcome, maker: AttemptMaker
    ) -> bool:
        """Queue another attempt after a failure, if one is allowed. Return whether it was."""
        task = running_task.task
        assert outcome.failure
        number, step = running_task.tries.number, task.step
        sizer, had, failure = self.sizer, attempt.resources, outcome.failure
        if failure is Failure.REFUSED and sizer.lowers_after_refusal(task, number, had, maker.input_bytes):
            how = "asking for less"
        else:
            running_task.shortage = (
                (running_task.begun.attempt, had, outcome)
                if failure in (Failure.MEMORY, Failure.TIME)
                else None
            )
            was_too_little = failure in (Failure.MEMORY, Failure.TIME) and sizer.can_give_more(
                task, had, outcome
            )
            if not running_task.tries.again(
                failure, step.retries, "memory" in step.resources, was_too_little
            ):
                return False
            is_free = running_task.tries.number == number
            how = "submitting it again" if is_free else f"trying again (attempt {running_task.tries.number})"
            how += sizer.raise_after(task, had, outcome, maker.input_bytes)
        log = f". Its log is in {display_path(attempt.folder)}" if os.path.isdir(attempt.folder) else ""
        self._observer.notice(f"{task.name}: {outcome.message}; {how}{log}")
        self._attempt(running_task, maker)
        self.by_task[task.name] = running_task
        return True

    def refused_more(self, running_task: RunningTask, outcome: Outcome) -> tuple[str, Outcome] | None:
        """If the scheduler refused what a task asked for after running out, return the attempt that ran out, and how."""
        if outcome.failure is not Failure.REFUSED or not running_task.shortage:
            return None
        attempt, had, shortage = running_task.shortage
        self.sizer.undo_raise(running_task.task, had)
        remedy = "To try the most that the site allows, set the profile's `max`"
        return attempt, replace(shortage, message=f"{shortage.message}; then {outcome.message}. {remedy}")

    def live_values(self) -> Iterator[tuple[str, LiveValues]]:
        for name, reader in self._running.items():
            if (values := reader.read()) != LiveValues():
                yield name, values
