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
from workflow.model.errors import counted
from workflow.model.records import Begun
from workflow.model.resources import asked_resources
from workflow.model.task import Task
from workflow.model.units import show_memory, show_seconds
from workflow.state.journal import Journal
from workflow.state.layout import Layout, shown


@dataclass(slots=True)
class Flight:
    task: Task
    begun: Begun
    lane: Lane
    reads_temp: bool
    tries: Tries
    # How it would begin today. An adopted job's `begun` is of an earlier run.
    fresh: Begun
    is_adopted: bool = False


class Flights:
    def __init__(self, layout: Layout, journal: Journal, lanes: Lanes, run: str, observer: Observer) -> None:
        self._layout, self._journal, self._lanes, self._observer = layout, journal, lanes, observer
        self._attempts = (f"{run}/{number}" for number in itertools.count(1))
        self.by_task: dict[str, Flight] = {}
        self._running: dict[str, StatusReader] = {}
        self._unsent: list[Attempt] = []
        self._must_sync = False
        self._clamped: set[str] = set()

    @property
    def queued(self) -> int:
        return len(self.by_task) - len(self._running)

    def launch(
        self, task: Task, begun: Begun, maker: AttemptMaker, reads_temp: bool, may_adopt: bool
    ) -> Flight:
        """`begun` has no attempt yet."""
        lane = self._lanes.scheduler.lane_of(task.step.kind)
        flight = Flight(task, begun, lane, reads_temp, Tries(), begun)
        survivor, earlier = self._lanes.survivors.get(task.name), self._journal.begun.get(task.name)
        if may_adopt and survivor and earlier and survivor.folder == self._layout.attempt(earlier.attempt):
            flight.is_adopted = True
            flight.begun, flight.lane, flight.tries.number = earlier, Lane.CLUSTER, survivor.number
            self._unsent.append(self._lanes.survivors.pop(task.name))
            self._observer.submitted(task.name, flight.lane, ["adopting its job from an earlier run"])
        else:
            self._lanes.abandon(task.name)
            self._attempt(flight, maker)
            self._observer.submitted(task.name, flight.lane, begun.reasons)
        self.by_task[task.name] = flight
        return flight

    def _attempt(self, flight: Flight, maker: AttemptMaker) -> None:
        task, name = flight.task, next(self._attempts)
        resources = self._resources(task, flight.tries.number)
        flight.begun = begun = replace(flight.fresh, attempt=name)
        flight.is_adopted = False
        flight.lane = self._lanes.scheduler.lane_of(task.step.kind)
        self._unsent.append(maker.make(task, begun, flight.tries.number, resources, flight.reads_temp))
        self._must_sync |= flight.lane is Lane.CLUSTER
        # Only a job can outlive the controller and still give a result.
        self._journal.record(
            begun if flight.lane is Lane.CLUSTER else Begun(task.name, name, "", {}, {}, begun.reasons)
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

    def land(self, task: str) -> tuple[Flight, bool]:
        """With whether it had started."""
        return self.by_task.pop(task), self._running.pop(task, None) is not None

    def retry(self, flight: Flight, attempt: Attempt, outcome: Outcome, maker: AttemptMaker) -> bool:
        task = flight.task
        assert outcome.failure
        number, step = flight.tries.number, task.step
        if not flight.tries.again(outcome.failure, step.retries, "memory" in step.resources):
            return False
        how = (
            "submitting it again"
            if flight.tries.number == number
            else f"trying again (attempt {flight.tries.number})"
        )
        if needs := doubled(task.name, asked_resources(task), attempt.resources, outcome):
            self._journal.record(needs)
            more = (
                show_memory(needs.memory_mb or 0)
                if outcome.failure is Failure.MEMORY
                else show_seconds(needs.seconds or 0)
            )
            how += f" with {more}"
        self._observer.notice(f"{task.name}: {outcome.message}; {how}. Its log is in {shown(attempt.folder)}")
        self._attempt(flight, maker)
        self.by_task[task.name] = flight
        return True

    def live_values(self) -> Iterator[tuple[str, LiveValues]]:
        for name, reader in self._running.items():
            if (values := reader.read()) != LiveValues():
                yield name, values


def _size(resources: Resources) -> str:
    return counted(resources.cpus, "CPU") + (
        f" and {show_memory(resources.memory_mb)}" if resources.memory_mb else ""
    )
