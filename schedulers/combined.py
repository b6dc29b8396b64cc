"""The combined scheduler, which only routes: by kind, to the pool, the single thread or the cluster."""

from collections import defaultdict
from collections.abc import Collection
from contextlib import ExitStack
from enum import StrEnum

from schedulers.local.lane import SingleThread
from schedulers.local.pool import ThreadPool
from schedulers.profile import Profile
from schedulers.protocol import Listener, Scheduler
from steps.attempt import Attempt, Kind, Resources


class Lane(StrEnum):
    """Where a task runs. Each lane is a scheduler of its own."""

    POOL = "pool"  # On this host, as many at once as fit.
    SINGLE = "single"  # On this host, one at a time.
    CLUSTER = "cluster"  # In jobs of a batch system.


def route(kind: Kind, profile: Profile) -> Lane:
    """Return the lane in which tasks of this kind run."""
    if kind is Kind.NON_PARALLEL:
        return Lane.SINGLE
    stays = kind is Kind.GENERATOR and not profile.offloads_generators
    return Lane.CLUSTER if profile.has_cluster and not stays else Lane.POOL


def is_in_pod(kind: Kind, profile: Profile) -> bool:
    """Return whether tasks of this kind run in an image that the back end starts, with nothing of this host."""
    return profile.runs_images and route(kind, profile) is Lane.CLUSTER


class CombinedScheduler(Scheduler):
    """A scheduler that passes each attempt to its lane. It starts and stops the lanes, and relays events."""

    def __init__(
        self,
        pool: ThreadPool | None = None,
        single: SingleThread | None = None,
        cluster: Scheduler | None = None,
        listener: Listener | None = None,
        offloads_generators: bool = False,
    ) -> None:
        super().__init__(listener)
        self._routing = Profile("cluster" if cluster else "local", offloads_generators=offloads_generators)
        self._pool = pool or ThreadPool()
        self._lanes: dict[Lane, Scheduler] = {
            Lane.POOL: self._pool,
            Lane.SINGLE: single or SingleThread(),
        }
        if cluster:
            self._lanes[Lane.CLUSTER] = cluster
        for lane in self._lanes.values():
            lane.listener = self._post

    def lane_of(self, kind: Kind) -> Lane:
        return route(kind, self._routing)

    def grant(self, kind: Kind, asked: Resources) -> Resources:
        """Return the resources that a task of this kind will get, which its script may need to know."""
        lane = self.lane_of(kind)
        if lane is Lane.POOL:
            return self._pool.grant(kind, asked)
        return self._pool.with_rank_count(asked) if lane is Lane.SINGLE else asked

    def cancel_local(self) -> None:
        """Cancel only the tasks on this host, ahead of a `stop` that leaves cluster jobs running."""
        self._lanes[Lane.POOL].cancel()
        self._lanes[Lane.SINGLE].cancel()

    def _open(self) -> None:
        with ExitStack() as started:
            for lane in self._lanes.values():
                lane.start()
                started.callback(lane.stop, detach=True)
            started.pop_all()

    def _close(self, detach: bool) -> None:
        for lane in self._lanes.values():
            lane.stop(detach=detach)

    def _enqueue(self, attempts: list[Attempt]) -> None:
        routed = defaultdict(list)
        for attempt in attempts:
            routed[self.lane_of(attempt.kind)].append(attempt)
        for lane, batch in routed.items():
            self._lanes[lane].submit(batch)

    def _cancel(self, tasks: Collection[str] | None) -> None:
        for lane in self._lanes.values():
            lane.cancel(tasks)
