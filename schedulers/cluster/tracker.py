"""Following all jobs of one back end: often through the inbox, now and then through the scheduler."""

import os
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from schedulers.backends.base import Backend, Batch, JobKey, JobState, Listed
from schedulers.backends.commands import BackendError
from schedulers.cluster.job import REPORTED, REQUEUED, Intent, Job, JobCallbacks, PackedTask, earlier_jobs_of
from schedulers.protocol import Notice, Waiting
from steps.attempt import CANCELLED, Attempt
from steps.job import INBOX, Mark

# A job that should have left the queue is waited for this long. One on a dead node never leaves.
_LINGER = 60.0
_SLOWEST_LISTING = 30.0
_UNSTARTED = (JobState.QUEUED, JobState.HELD)
_LIVE = (*_UNSTARTED, JobState.RUNNING, JobState.SUSPENDED)


class Tracker:
    """The live jobs of one back end, by key. It passes each the news, and cancels those that must go."""

    def __init__(self, backend: Backend, folder: str, callbacks: JobCallbacks) -> None:
        self.jobs: dict[str, Job] = {}
        self.outage = ""  # What the batch system said, for as long as it does not answer.
        # The steps and reasons that the user has been told need a person.
        self._told: set[tuple[str, str]] = set()
        self._backend, self._callbacks = backend, callbacks
        self._inbox = f"{folder}/{INBOX}"
        self._born = self._listed_at = time.monotonic()
        self._pause = 0.0

    @property
    def is_down(self) -> bool:
        return bool(self.outage)

    def add(self, batch: Batch, packs: list[list[Attempt]], refills: bool) -> list[Job]:
        attempts = (dict(enumerate(pack)) for pack in packs)
        jobs = [Job(batch, n, pack, Intent.RUN, self._callbacks) for n, pack in enumerate(attempts, 1)]
        for job in jobs:
            self.jobs[job.files.key], job.may_be_refilled = job, refills
        return jobs

    def load(self, batches: Iterable[Batch]) -> None:
        """Start following the jobs of batches that an earlier run left."""
        for batch in batches:
            self.jobs.update((job.files.key, job) for job in earlier_jobs_of(batch, self._callbacks))

    def tasks(self) -> Iterator[PackedTask]:
        return (task for job in self.jobs.values() for task in job.tasks.values())

    def waiting(self) -> Iterator[Waiting]:
        """Yield the jobs that have not started, or are suspended."""
        now = time.time()
        for job in self.jobs.values():
            listed, tasks = (
                job.listed,
                [one.attempt for one in job.tasks.values() if one.intent is Intent.RUN],
            )
            if not tasks or (job.first_started_at and not (listed and listed.state is JobState.SUSPENDED)):
                continue
            if self.outage or job.missing_since is not None:
                reason = (
                    "the scheduler does not answer"
                    if self.outage
                    else "it has left the queue; wf looks for its files"
                )
            elif listed:
                reason = (
                    "starting"
                    if listed.state is JobState.RUNNING
                    else listed.reason or listed.state.name.lower()
                )
            else:
                reason = (
                    "its submission failed, and wf looks whether it exists"
                    if job.is_unconfirmed
                    else "just submitted"
                )
            job_id = listed.id if listed else job.batch.ids[job.index - 1] if job.batch.ids else ""
            is_held, seconds = (
                bool(listed and listed.state is JobState.HELD),
                now - (job.batch.made_at or now),
            )
            yield Waiting(
                tasks[0].step, job_id, len(tasks), tasks[0].task, reason, is_held, round(max(0, seconds))
            )

    def poll(self, at_once: bool = False) -> bool:
        """Read the workers' markers and advance every job. Return whether there was news."""
        self._callbacks.exchange.collect(self.jobs.keys(), at_once)
        has_news, now = bool(self.jobs) and self._read_markers(), time.monotonic()
        for job in self.jobs.values():
            job.advance(now)
        return has_news

    def _read_markers(self) -> bool:
        """Pass each marker to its job, and delete those that have served. Return whether any was new."""
        now, has_news = time.monotonic(), False
        for name in os.listdir(self._inbox):
            key, position, mark = f"..{name}".rsplit(".", 2)
            job = self.jobs.get(key[2:])
            if job and (task := job.tasks.get(int(position))):
                has_news |= task.started_at is None or (mark == Mark.ENDED and task.recorded_at is None)
                job.note(task, mark, now)
            elif job or not os.path.isdir(f"{self._inbox}/../{key[2:].rpartition('.')[0]}"):
                with suppress(OSError):
                    os.unlink(f"{self._inbox}/{name}")
        return has_news

    def is_listing_due(self, *, needs_room: bool) -> bool:
        """Return whether to ask the batch system now. The longer a run has lasted, the less often it asks."""
        now, jobs = time.monotonic(), self.jobs.values()
        if not self.jobs or now - self._listed_at < self._backend.profile.poll_interval:
            return False
        if self.is_down:
            return now - self._listed_at >= self._pause
        if any(
            job.is_unconfirmed
            or (job.must_be_killed and job.is_listed and not (job.was_killed or job.is_spare))
            for job in jobs
        ):
            return now - self._listed_at >= 0.25
        if any((needs_room and not job.tasks) or (job.running and job.running.is_stopped) for job in jobs):
            return now - self._listed_at >= min(_SLOWEST_LISTING / 4, max(0.5, (now - self._born) / 60))
        return now - self._listed_at >= min(_SLOWEST_LISTING, max(2.0, (now - self._born) / 6))

    def refresh(self) -> bool:
        """List the jobs and act on that. Return False if the batch system did not answer."""
        batches = {job.batch.name: job.batch for job in self.jobs.values()}
        try:
            listing = self._backend.list(batches)
        except BackendError as error:
            self._note_outage(error)
            return False
        if self.is_down:
            self._callbacks.post(Notice("the scheduler answers again"))
        self.outage, self._pause, self._listed_at = "", 0.0, time.monotonic()
        for job in self.jobs.values():
            self._observe(job, listing.get((job.batch.name, job.index)))
        self.poll(at_once=True)
        self._explain()
        self.poll()
        self._kill(listing)
        self.retire()
        return True

    def _note_outage(self, error: BackendError) -> None:
        """Tell the user once that the batch system is down, and back off. No job is lost meanwhile."""
        if not self.is_down:
            self._callbacks.post(Notice(f"the scheduler does not answer; jobs go on, and wf waits ({error})"))
        self.outage, self._listed_at = str(error) or "no answer", time.monotonic()
        self._pause = min(_SLOWEST_LISTING, max(1.0, self._pause * 1.5))
        for job in self.jobs.values():
            if not job.ending:
                job.missing_since = None

    def end_all(self, seconds: float = 30) -> None:
        """Cancel everything and see it leave the queue. What does not is left for a later controller."""
        for task in self.tasks():
            task.job.intend(task, Intent.CANCEL if task.intent in REPORTED else Intent.ABANDON)
        began = time.monotonic()
        self.poll()
        while self.jobs:
            for job in self.jobs.values():
                if job.is_idle:
                    job.dismiss()
            self.refresh()
            waited = time.monotonic() - began
            if not any(job.tasks or (job.is_dying and not self.is_down) for job in self.jobs.values()):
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
            if self._backend.runs_images and not (job.tasks or self.is_down):
                self._remove(job.batch)

    def _observe(self, job: Job, listed: Listed | None) -> None:
        now = self._listed_at
        if (
            listed
            and listed.state in _UNSTARTED
            and (job.ending is REQUEUED or job.has_stopped_or_run_a_while(now))
        ):
            # A new job starts sooner than one that was requeued, and has its files.
            listed = Listed(listed.id, JobState.STUCK, ending=REQUEUED)
        # Twice, since a reason can be a moment out of date.
        if listed and listed.state is JobState.HELD and listed == job.listed and job.tasks:
            self._tell_of_hold(next(iter(job.tasks.values())).attempt.step, listed)
        job.listed = listed
        job.is_listed = listed is not None and listed.state is not JobState.ENDED
        job.is_unreachable = listed is not None and listed.state is JobState.UNREACHABLE
        if listed and listed.state in _LIVE:
            job.missing_since, job.ending, job.is_overdue = None, None, False
        elif job.tasks:
            if job.shows_life() or job.missing_since is None:
                job.missing_since = now
            job.ending = (listed and listed.ending) or job.ending
            job.is_overdue = now - job.missing_since >= self._callbacks.grace

    def _tell_of_hold(self, step: str, listed: Listed) -> None:
        if (step, listed.reason) not in self._told:
            self._told.add((step, listed.reason))
            said = f"job {listed.id} of {step} will not start until a person acts: {listed.reason or 'held'}"
            self._callbacks.post(Notice(f"{said}. wf waits; `wf status` lists such jobs"))

    def _explain(self) -> None:
        asking: defaultdict[str, dict[int, Job]] = defaultdict(dict)
        for job in self.jobs.values():
            if job.is_unexplained:
                asking[job.batch.name][job.index] = job
        for jobs in asking.values():
            for index, ending in self._backend.explain(next(iter(jobs.values())).batch, jobs).items():
                jobs[index].ending = ending

    def _kill(self, listing: dict[JobKey, Listed]) -> None:
        for job in self.jobs.values():
            # Only its owner may cancel it. It has been told through a file, and has nothing left to run.
            job.was_killed |= job.must_be_killed and job.batch.is_anothers
        doomed = [
            job for job in self.jobs.values() if job.must_be_killed and job.is_listed and not job.was_killed
        ]
        if not doomed:
            return
        # An array that goes altogether takes one request, not a thousand.
        spared = {job.batch.name for job in self.jobs.values() if not job.must_be_killed}
        entries = [(listing[job.batch.name, job.index], job.batch.name in spared) for job in doomed]
        ids = [entry.id if is_partial else entry.array or entry.id for entry, is_partial in entries]
        try:
            self._backend.cancel([*dict.fromkeys(ids)])
        except BackendError as error:
            self._note_outage(error)
            return
        for job in doomed:
            job.was_killed = True

    def retire(self) -> None:
        """Forget the jobs that have nothing left to do and have left the queue."""
        now = self._listed_at
        batches = {job.batch.name: job.batch for job in self.jobs.values()}
        for key, job in [*self.jobs.items()]:
            if not job.tasks:
                job.leaving_since = job.leaving_since or now
                if not job.is_listed or now - job.leaving_since > _LINGER:
                    del self.jobs[key]
        if finished := batches.keys() - {job.batch.name for job in self.jobs.values()}:
            for name in finished:
                self._remove(batches[name])
            self._read_markers()

    def _remove(self, batch: Batch) -> None:
        with suppress(BackendError):
            self._backend.release(batch)
            self._callbacks.exchange.remove(batch)
