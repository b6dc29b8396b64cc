"""The tasks that are with a lane: submitting them, adopting earlier jobs, and trying again after a failure."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from schedulers.combined import Lane
from steps.attempt import STATUS, Attempt, Failure, Outcome, Resources
from steps.live import LiveValues, StatusReader
from workflow.engine.attempts import AttemptMaker
from workflow.engine.lanes import Lanes
from workflow.engine.options import Observer
from workflow.model.errors import plural
from workflow.model.records import Begun, Needs
from workflow.model.resources import asked_resources, capped
from workflow.model.site import Caps
from workflow.model.task import Task
from workflow.model.units import show_memory, show_seconds
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path

# A lost job is not the task's fault, nor is a site's default for memory, so these use none of its `retries`.
RESUBMISSIONS = 3
_USUAL_DEFAULT_MB = 1024
_RETRIED = (Failure.COMMAND, Failure.OUTPUT, Failure.MEMORY, Failure.TIME, Failure.SYSTEM)


@dataclass(slots=True)
class Tries:
    """The attempts at one task so far: `number` counts against `retries`, and `free` are those that did not."""

    number: int = 1
    free: int = 0

    def again(self, failure: Failure, retries: int, sets_memory: bool) -> bool:
        """Return whether a task gets another attempt after this failure, and count it if so."""
        is_free = failure is Failure.LOST or (failure is Failure.MEMORY and not sets_memory)
        if is_free and self.free < RESUBMISSIONS:
            self.free += 1
        elif failure in _RETRIED and self.number <= retries:
            self.number += 1
        else:
            return False
        return True


@dataclass(slots=True)
class RunningTask:
    """A task that has been handed to a lane, with its current attempt."""

    task: Task
    begun: Begun
    lane: Lane
    reads_temp: bool
    tries: Tries
    # How it would begin today. An adopted job's `begun` is of an earlier run.
    fresh: Begun
    is_adopted: bool = False


class RunningTasks:
    """The tasks that are queued or running, by name."""

    def __init__(
        self, layout: Layout, journal: Journal, lanes: Lanes, run: str, observer: Observer, most: Caps
    ) -> None:
        self._most = most
        self._layout, self._journal, self._lanes, self._observer = layout, journal, lanes, observer
        self._attempts = (f"{run}/{number}" for number in itertools.count(1))
        self.by_task: dict[str, RunningTask] = {}
        self._running: dict[str, StatusReader] = {}
        self._unsent: list[Attempt] = []
        self._must_sync = False
        self._clamped: set[str] = set()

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
            self._attempt(running_task, maker)
            self._observer.submitted(task.name, running_task.lane, begun.reasons)
        self.by_task[task.name] = running_task
        return running_task

    def _attempt(self, running_task: RunningTask, maker: AttemptMaker) -> None:
        task, name = running_task.task, next(self._attempts)
        resources = self._resources(task, running_task.tries.number, maker)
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

    def _asked(self, task: Task, number: int, maker: AttemptMaker) -> Resources:
        def input_bytes() -> int:
            size = maker.input_bytes(task)
            if self._lanes.scheduler.lane_of(task.step.kind) is not Lane.CLUSTER:
                return size
            # Rounded up by at most a sixteenth, since only tasks that ask for the same share an array or a pack.
            unit = 1 << max(0, size.bit_length() - 5)
            return -(-size // unit) * unit

        return asked_resources(task, number, input_bytes)

    def _resources(self, task: Task, number: int, maker: AttemptMaker) -> Resources:
        asked = self._asked(task, number, maker)
        if needs := self._journal.needs.get(task.name):
            asked = with_needs(asked, self._asked(task, 1, maker), needs)
        asked = capped(asked, self._most)
        granted = self._lanes.scheduler.grant(task.step.kind, asked)
        if (
            granted.cpus < asked.cpus or granted.memory_mb != asked.memory_mb
        ) and task.step.name not in self._clamped:
            self._clamped.add(task.step.name)
            self._observer.notice(
                f'warning: step "{task.step.name}" asks for {_size(asked)}, which is more than the pool has, '
                f"so it gets {_size(granted)}"
            )
        return granted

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
        if not running_task.tries.again(outcome.failure, step.retries, "memory" in step.resources):
            return False
        how = (
            "submitting it again"
            if running_task.tries.number == number
            else f"trying again (attempt {running_task.tries.number})"
        )
        if needs := doubled(task.name, self._asked(task, 1, maker), attempt.resources, outcome):
            self._journal.record(needs)
            wanted = Resources(memory_mb=needs.memory_mb, seconds=needs.seconds)
            given = capped(wanted, self._most)
            is_memory = outcome.failure is Failure.MEMORY
            how += f" with {show_memory(given.memory_mb or 0) if is_memory else show_seconds(given.seconds or 0)}"
            how += "" if given == wanted else ", the profile's `max`"
        self._observer.notice(
            f"{task.name}: {outcome.message}; {how}. Its log is in {display_path(attempt.folder)}"
        )
        self._attempt(running_task, maker)
        self.by_task[task.name] = running_task
        return True

    def live_values(self) -> Iterator[tuple[str, LiveValues]]:
        for name, reader in self._running.items():
            if (values := reader.read()) != LiveValues():
                yield name, values


def _size(resources: Resources) -> str:
    return plural(resources.cpus, "CPU") + (
        f" and {show_memory(resources.memory_mb)}" if resources.memory_mb else ""
    )


def doubled(task: str, asked: Resources, had: Resources, outcome: Outcome) -> Needs | None:
    """Return twice the memory or time that an attempt had, if it ran out of that."""
    failure, memory_mb, seconds = outcome.failure, had.memory_mb, had.seconds
    if failure is Failure.MEMORY:
        memory_mb = memory_mb or max(_USUAL_DEFAULT_MB, round(outcome.usage.peak_mb or 0))
        return Needs(task, (asked.memory_mb, asked.seconds), 2 * memory_mb, seconds)
    if failure is Failure.TIME and seconds:
        return Needs(task, (asked.memory_mb, asked.seconds), memory_mb, 2 * seconds)
    return None


def with_needs(asked: Resources, first_asked: Resources, needs: Needs | None) -> Resources:
    """Raise a request to what the task was found to need, unless the user has changed the request since."""
    if needs and needs.memory_mb and needs.asked[0] == first_asked.memory_mb:
        asked = replace(asked, memory_mb=max(asked.memory_mb or 0, needs.memory_mb))
    if needs and needs.seconds and asked.seconds and needs.asked[1] == first_asked.seconds:
        asked = replace(asked, seconds=max(asked.seconds, needs.seconds))
    return asked
