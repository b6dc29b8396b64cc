"""Following all jobs of one back end: often through the inbox, now and then through the scheduler."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from schedulers.backends.base import Backend, BackendError, Batch, JobKey, JobState, Listed
from schedulers.cluster.job import Intent, Job, JobCallbacks, PackedTask
from schedulers.cluster.spool import open_attempts, remove_batch
from schedulers.protocol import Notice
from steps.attempt import CANCELLED, Attempt
from steps.job import INBOX, Mark

# A job that should have left the queue is waited for this long. One on a dead node never leaves.
_LINGER = 60.0
_SLOWEST_LISTING = 30.0


class Tracker:
    def __init__(self, backend: Backend, folder: str, reports: JobCallbacks) -> None:
        self.jobs: dict[str, Job] = {}
        # Names of the batches in the latest listing.
        self.listed: set[str] = set()
        self.is_down = False
        self._backend, self._reports = backend, reports
        self._inbox = f"{folder}/{INBOX}"
        self._born = self._listed_at = time.monotonic()
        self._pause = 0.0

    def add(self, batch: Batch, packs: list[list[Attempt]]) -> list[Job]:
        jobs = [
            Job(batch, n, dict(enumerate(pack)), Intent.RUN, self._reports) for n, pack in enumerate(packs, 1)
        ]
        self.jobs.update((job.files.key, job) for job in jobs)
        return jobs

    def load(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            for index, attempts in open_attempts(batch):
                job = Job(batch, index, attempts, Intent.UNDECIDED, self._reports)
                self.jobs[job.files.key] = job

    def slots(self) -> Iterator[PackedTask]:
        return (slot for job in self.jobs.values() for slot in job.slots.values())

    def poll(self) -> bool:
        """Act on the markers. True if there was news."""
        has_news, now = bool(self.jobs) and self._read_markers(), time.monotonic()
        for job in self.jobs.values():
            job.advance(now)
        return has_news

    def _read_markers(self) -> bool:
        """Those that have served are deleted."""
        now, has_news = time.monotonic(), False
        for name in os.listdir(self._inbox):
            key, position, mark = f"..{name}".rsplit(".", 2)
            job = self.jobs.get(key[2:])
            if job and (slot := job.slots.get(int(position))):
                has_news |= slot.started_at is None or (mark == Mark.ENDED and slot.recorded_at is None)
                job.note(slot, mark, now)
            elif job or not os.path.isdir(f"{self._inbox}/../{key[2:].rpartition('.')[0]}"):
                with suppress(OSError):
                    os.unlink(f"{self._inbox}/{name}")
        return has_news

    def is_listing_due(self, *, needs_room: bool) -> bool:
        """The longer a run has lasted, the less a few seconds matter."""
        now = time.monotonic()
        usual = min(_SLOWEST_LISTING, max(2.0, (now - self._born) / 15))
        if self.is_down or not self.jobs:
            return bool(self.jobs) and now - self._listed_at >= self._pause
        if any(job.must_be_killed and not job.was_killed and job.is_listed for job in self.jobs.values()):
            return now - self._listed_at >= 0.25
        is_urgent = any(
            (needs_room and not job.slots) or (job.running and job.running.is_stopped)
            for job in self.jobs.values()
        )
        return now - self._listed_at >= (usual / 4 if is_urgent else usual)

    def consult(self) -> bool:
        """List the jobs and act on that. False if the scheduler did not answer, which proves nothing."""
        batches = {job.batch.name: job.batch for job in self.jobs.values()}
        try:
            listing = self._backend.list(batches)
        except BackendError as error:
            self.note_outage(error)
            return False
        if self.is_down:
            self._reports.post(Notice("the scheduler answers again"))
        self.is_down, self._pause, self._listed_at = False, 0.0, time.monotonic()
        self.listed = {name for name, _ in listing}
        for job in self.jobs.values():
            self._observe(job, listing.get((job.batch.name, job.index)))
        self.poll()
        self._explain()
        self.poll()
        self._kill(listing)
        self.retire()
        return True

    def note_outage(self, error: BackendError) -> None:
        if not self.is_down:
            self._reports.post(Notice(f"the scheduler does not answer; jobs go on, and wf waits ({error})"))
        self.is_down, self._listed_at = True, time.monotonic()
        self._pause = min(_SLOWEST_LISTING, max(1.0, self._pause * 1.5))
        for job in self.jobs.values():
            if not job.ending:
                job.missing_since = None

    def end_all(self, seconds: float = 30) -> None:
        """Cancel everything and see it leave the queue. What does not is left for a later controller."""
        for slot in self.slots():
            slot.job.wish(slot, Intent.CANCEL if slot.wish in (Intent.RUN, Intent.CANCEL) else Intent.ABANDON)
        began = time.monotonic()
        self.poll()
        while self.jobs:
            self.consult()
            waited = time.monotonic() - began
            if not any(job.slots or (job.is_dying and not self.is_down) for job in self.jobs.values()):
                # The rest have done their work, or can do none: their attempts were taken back.
                if self.is_down or waited > 3:
                    break
            elif waited > seconds:
                break
            if self.jobs:
                time.sleep(min(2.0, 0.15 + waited / 5))
                self.poll()
        for job in self.jobs.values():
            job.give_up(CANCELLED)

    def _observe(self, job: Job, listed: Listed | None) -> None:
        now = self._listed_at
        job.is_listed = listed is not None and listed.state is not JobState.ENDED
        job.is_unreachable = listed is not None and listed.state is JobState.UNREACHABLE
        if listed and listed.state is JobState.LIVE:
            job.missing_since, job.ending, job.is_overdue = None, None, False
        elif job.slots:
            if job.shows_life() or job.missing_since is None:
                job.missing_since = now
            job.ending = (listed and listed.ending) or job.ending
            job.is_overdue = now - job.missing_since >= self._reports.grace

    def _explain(self) -> None:
        asking: defaultdict[str, dict[int, Job]] = defaultdict(dict)
        for job in self.jobs.values():
            if job.is_unexplained:
                asking[job.batch.name][job.index] = job
        for jobs in asking.values():
            for index, ending in self._backend.explain(next(iter(jobs.values())).batch, jobs).items():
                jobs[index].ending = ending

    def _kill(self, listing: dict[JobKey, Listed]) -> None:
        doomed = [
            job for job in self.jobs.values() if job.must_be_killed and job.is_listed and not job.was_killed
        ]
        if doomed:
            # An array that goes altogether takes one request, not a thousand.
            spared = {job.batch.name for job in self.jobs.values() if not job.must_be_killed}
            entries = [(listing[job.batch.name, job.index], job.batch.name in spared) for job in doomed]
            ids = [entry.id if is_partial else entry.array or entry.id for entry, is_partial in entries]
            try:
                self._backend.cancel([*dict.fromkeys(ids)])
            except BackendError as error:
                self.note_outage(error)
            else:
                for job in doomed:
                    job.was_killed = True

    def retire(self) -> None:
        """Forget the jobs that have nothing left to do and have left the queue."""
        now = self._listed_at
        folders = {job.batch.folder for job in self.jobs.values()}
        for key, job in [*self.jobs.items()]:
            if not job.slots:
                job.leaving_since = job.leaving_since or now
                if not job.is_listed or now - job.leaving_since > _LINGER:
                    del self.jobs[key]
        if finished := folders - {job.batch.folder for job in self.jobs.values()}:
            for folder in finished:
                remove_batch(folder)
            self._read_markers()
