"""Setting up the schedulers of one run, and ending the jobs of another, as `wf cancel` does."""

import os
import time
from collections.abc import Callable
from typing import TYPE_CHECKING

from schedulers.combined import CombinedScheduler
from schedulers.local.lane import SingleThread
from schedulers.local.pool import ThreadPool
from schedulers.profile import Profile
from schedulers.protocol import Listener, Waiting
from steps.attempt import Attempt, Resources
from steps.folders import remove_tree
from workflow.engine.hashing import HASHING
from workflow.engine.options import Options
from workflow.engine.recovery import end_orphans, scratch_folder
from workflow.model.errors import plural
from workflow.model.frontend import Frontend
from workflow.model.site import Site
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.lock import Lock, live_holder, request_cancel
from workflow.state.status import note_cancelled

if TYPE_CHECKING:
    from schedulers.cluster.lane import ClusterScheduler
    from schedulers.cluster.spool import Exchange


class Lanes:
    """The run's combined scheduler, and `earlier_jobs`: the attempts of an earlier run that it may adopt, by task."""

    def __init__(
        self, frontend: Frontend, site: Site, options: Options, layout: Layout, run: str, listener: Listener
    ) -> None:
        profile = site.profile
        # A secret reaches only the steps that name it.
        names = {name for step in frontend.steps.values() for name in step.secrets}
        secrets = {name: value for name, value in os.environ.items() if name in names}
        environment = {name: value for name, value in os.environ.items() if name not in names}
        self._profile, self._layout, self._scratch = profile, layout, scratch_folder(layout, run)
        self._cluster: ClusterScheduler | None = None
        if profile.has_cluster:
            from schedulers.cluster import lane

            self._cluster = lane.ClusterScheduler(
                profile, layout.jobs, environment, secrets, exchange=exchange_for(layout)
            )
        if layout.storage.url:
            from workflow.engine.shipping import Uploads
            from workflow.s3.mirror import mirror_of

            listener = Uploads(mirror_of(layout), listener)
        local = environment | {"TMPDIR": self._scratch}
        pool = ThreadPool(
            options.cpus,
            options.memory_mb,
            environment=local,
            secrets=secrets,
            hostfile=site.hostfile,
            gpus=profile.gpus.devices,
        )
        single = SingleThread(environment=local, secrets=secrets, gpus=profile.gpus.devices)
        self.scheduler = CombinedScheduler(pool, single, self._cluster, listener, profile.offloads_generators)
        self.earlier_jobs: dict[str, Attempt] = {}

    def start(self) -> None:
        if not self._cluster:
            end_jobs(self._profile, self._layout)
        self.scheduler.start()
        os.mkdir(self._scratch, 0o700)
        self.earlier_jobs = self._cluster.earlier_jobs() if self._cluster else {}
        for task in [task for task, attempt in self.earlier_jobs.items() if attempt.step == HASHING]:
            self.abandon(task)

    @property
    def waiting(self) -> list[Waiting]:
        return self._cluster.waiting if self._cluster else []

    @property
    def limits_address_space(self) -> bool:
        return bool(self._cluster and self._cluster.limits_address_space)

    def waits_on_old_terms(self, task: str, asked: Resources) -> bool:
        return bool(self._cluster and self._cluster.waits_on_old_terms(self.earlier_jobs[task], asked))

    def abandon(self, task: str) -> None:
        """End a task's job from an earlier run, if it has one."""
        if (attempt := self.earlier_jobs.pop(task, None)) and self._cluster:
            self._cluster.abandon([attempt])

    def stop(self, *, detach: bool) -> None:
        self.scheduler.stop(detach=detach)
        remove_tree(self._scratch)


def exchange_for(layout: Layout) -> "Exchange | None":
    if not layout.storage.url:
        return None
    from workflow.s3.exchange import S3Exchange
    from workflow.s3.mirror import mirror_of

    return S3Exchange(mirror_of(layout), layout.jobs)


def end_jobs(profile: Profile, layout: Layout) -> int:
    """End every cluster job of a results folder. Return how many still had work to do."""
    if not os.path.isdir(layout.jobs):
        return 0

    from schedulers.cluster.lane import end_earlier_jobs

    return end_earlier_jobs(profile, layout.jobs, exchange=exchange_for(layout))


def jobs_by_attempt(layout: Layout) -> dict[str, str]:
    """Return the id of the job that each attempt of an earlier run is or was in, by the attempt's folder."""
    from schedulers.cluster.spool import load_batches, open_attempts

    return {
        attempt.folder: batch.ids[index - 1]
        for batch in load_batches(layout.jobs)
        for index, attempts in (open_attempts(batch) if batch.ids else ())
        for attempt in attempts.values()
    }


def cancel(layout: Layout, profile: Profile, notify: Callable[[str], None]) -> str:
    """Stop the run on a results folder and its jobs, even if its controller is dead. Return what to tell the user."""
    first = live_holder(layout, notify)
    if first:
        request_cancel(layout, first)
        notify(f"asked the run (pid {first.pid} on {first.host}) to stop; waiting for it")
        while (holder := live_holder(layout, notify)) and holder.run == first.run:
            time.sleep(0.1)
    lock = Lock(layout, notify)
    try:
        tasks, jobs = end_orphans(layout, Journal(layout)), end_jobs(profile, layout)
        note_cancelled(layout)
    finally:
        lock.release()
    if first or layout.storage.has_cancelled:
        return "cancelled the run"
    if tasks or jobs:
        return (
            f"the run's controller is gone: cancelled {plural(jobs, 'job')} and {plural(tasks, 'local task')}"
        )
    return "nothing was running"
