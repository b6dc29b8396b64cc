"""Ending the jobs of a controller that is gone."""

import os
import time
from collections.abc import Mapping

from schedulers.backends import open_backend
from schedulers.backends.base import Batch
from schedulers.cluster.job import Intent, Job, JobCallbacks
from schedulers.cluster.spool import load_batches, open_attempts
from schedulers.cluster.tracker import Tracker
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError


def end_earlier_jobs(profile: Profile, folder: str, environment: Mapping[str, str] | None = None) -> int:
    """End every job that `folder` knows of. Returns how many still had work to do."""
    return end_batches(
        load_batches(folder), profile, folder, os.environ if environment is None else environment
    )


def end_batches(batches: list[Batch], profile: Profile, folder: str, environment: Mapping[str, str]) -> int:
    ended = 0
    reports = JobCallbacks(lambda _: None, lambda _: None, lambda _: None, profile.grace)
    for name in {batch.backend for batch in batches}:
        own = [batch for batch in batches if batch.backend == name]
        try:
            backend = open_backend(name, profile, environment)
        except SchedulerError:
            ended += _end_through_files(own, reports)
            continue
        try:
            tracker = Tracker(backend, folder, reports)
            tracker.load(own)
            tracker.poll()
            ended += len({slot.job for slot in tracker.slots() if slot.recorded_at is None})
            tracker.end_all()
        finally:
            backend.close()
    return ended


def _end_through_files(batches: list[Batch], reports: JobCallbacks) -> int:
    """Without the scheduler: a queued job will find nothing to do, and a running one is asked to stop."""
    jobs = [
        Job(b, n, attempts, Intent.UNDECIDED, reports) for b in batches for n, attempts in open_attempts(b)
    ]
    busy = [job for job in jobs if job.slots]
    for job in busy:
        for slot in job.slots.values():
            job.wish(slot, Intent.ABANDON)
        job.advance(time.monotonic())
    return len(busy)
