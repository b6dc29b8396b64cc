"""Giving more attempts to a job that has finished its own, so that they need not wait in the queue."""

from collections.abc import Collection

from msgspec.structs import replace

from schedulers.backends.base import JobState
from schedulers.cluster.job import Job
from schedulers.cluster.packing import MOST_WORK, Backlog
from steps.attempt import Attempt

# In seconds: how long an idle job is kept for the tasks that its own have made ready, and how long in all.
_FOR_SUCCESSORS, _PATIENCE = 0.25, 0.6
# A job that was queued for this long may take the tasks of one that still is.
_LONG_WAIT = 5.0
# A job that asked for no time has the site's limit, which is not known. Past this age it takes nothing more.
_OLDEST = 600.0


def fits(attempt: Attempt, first: Attempt, age: float, is_short: bool) -> bool:
    """Return whether an attempt may run in a job that was submitted for `first`, and started `age` seconds ago."""
    asked, has = attempt.resources, first.resources
    if (attempt.kind, attempt.secrets) != (first.kind, first.secrets):
        return False
    # Only a short task may leave a part of the job unused.
    if is_short and asked.cpus <= has.cpus:
        asked = replace(asked, cpus=has.cpus)
    if is_short and asked.memory_mb and has.memory_mb and asked.memory_mb <= has.memory_mb:
        asked = replace(asked, memory_mb=has.memory_mb)
    if replace(asked, seconds=has.seconds) != has:
        return False
    if not (asked.seconds and has.seconds):
        return asked.seconds == has.seconds and age < (_OLDEST if is_short else MOST_WORK)
    shortfall = asked.seconds - (has.seconds - age)
    is_within = asked.seconds <= has.seconds and age < has.seconds / 3
    return is_within and (is_short or shortfall <= min(MOST_WORK, asked.seconds / 20))


class Refiller:
    """Refills idle jobs from the backlog, or else from jobs that are still queued, and dismisses the rest."""

    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog

    def refill(self, jobs: Collection[Job], now: float) -> dict[Job, float]:
        """Deal with each idle job. Return those that were refilled, each with the seconds of work that it got."""
        refilled: dict[Job, float] = {}
        idle = [job for job in jobs if job.is_idle]
        working = sum(job.may_be_refilled and job.first_started_at is not None for job in jobs) if idle else 0
        for job in idle:
            job.idle_since = job.idle_since or now
            if not job.may_be_refilled:
                job.dismiss()
                continue
            attempts, work = self._take(job, working, now)
            may_steal = job.waited >= _LONG_WAIT and now - job.idle_since >= _FOR_SUCCESSORS
            if not attempts and may_steal and self._free_queued(job, jobs, now):
                # It takes no mere share, since what it left would have to queue again.
                attempts, work = self._take(job, 1, now)
            if attempts and job.refill(attempts):
                refilled[job] = work
            elif attempts or now - job.idle_since >= _PATIENCE:
                job.dismiss()
                for attempt in attempts:
                    self._backlog.add(attempt, now)
        return refilled

    def _suits(self, job: Job, attempt: Attempt, now: float) -> bool:
        assert job.first and job.first_started_at
        age, is_short = now - job.first_started_at, self._backlog.is_short(attempt)
        return self._backlog.may_share(attempt) and fits(attempt, job.first, age, is_short)

    def _take(self, job: Job, working: int, now: float) -> tuple[list[Attempt], float]:
        return self._backlog.take_share(lambda attempt: self._suits(job, attempt, now), working)

    def _free_queued(self, idle: Job, jobs: Collection[Job], now: float) -> bool:
        """Return to the backlog the attempts of the latest queued job that `idle` could run, if there is one."""
        for job in reversed([*jobs]):
            is_held = job.listed and job.listed.state is JobState.HELD
            is_queued = job.tasks and not (job.first_started_at or job.is_unconfirmed or is_held)
            if is_queued and job.may_be_refilled and job.first and self._suits(idle, job.first, now):
                job.is_spare = True
                if job.take_back():
                    return True
        return False
