"""The attempts that are with a lane: handing them over, adopting them and trying again."""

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
from workflow.engine.retries import Tries, doubled, with_needs
from workflow.model.errors import plural
from workflow.model.records import Begun
from workflow.model.resources import asked_resources
from workflow.model.task import Task
from workflow.model.units import show_memory, show_seconds
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path


@dataclass(slots=True)
class RunningTask:
    task: Task
    begun: Begun
    lane: Lane
    reads_temp: bool
    tries: Tries
    # How it would begin today. An adopted job's `begun` is of an earlier run.
    fresh: Begun
    is_adopted: bool = False


class RunningTasks:
    def __init__(self, layout: Layout, journal: Journal, lanes: Lanes, run: str, observer: Observer) -> None:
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
        """`begun` has no attempt yet."""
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
        resources = self._resources(task, running_task.tries.number)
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

    def _resources(self, task: Task, number: int) -> Resources:
        asked = asked_resources(task, number)
        if needs := self._journal.needs.get(task.name):
            asked = with_needs(asked, asked_resources(task), needs)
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
        """The journal knows of an attempt before any lane does."""
        if self._unsent:
            self._journal.sync() if self._must_sync else self._journal.flush()
            batch, self._unsent, self._must_sync = self._unsent, [], False
            self._lanes.scheduler.submit(batch)

    def started(self, attempt: Attempt) -> Task:
        self._running[attempt.task] = StatusReader(f"{attempt.folder}/{STATUS}")
        return self.by_task[attempt.task].task

    def finish(self, task: str) -> tuple[RunningTask, bool]:
        """With whether it had started."""
        return self.by_task.pop(task), self._running.pop(task, None) is not None

    def retry(
        self, running_task: RunningTask, attempt: Attempt, outcome: Outcome, maker: AttemptMaker
    ) -> bool:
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
        if needs := doubled(task.name, asked_resources(task), attempt.resources, outcome):
            self._journal.record(needs)
            more = (
                show_memory(needs.memory_mb or 0)
                if outcome.failure is Failure.MEMORY
                else show_seconds(needs.seconds or 0)
            )
            how += f" with {more}"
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
