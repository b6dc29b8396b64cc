"""Turning waiting attempts into jobs, as fast as the site allows and no faster."""

import time
from collections.abc import Collection, Mapping
from contextlib import suppress

from schedulers.backends.base import Backend, BackendError, Full, Unavailable
from schedulers.cluster.job import Intent, Job, JobCallbacks, PackedTask
from schedulers.cluster.packing import LONG, MOST_WORK, WIDTH, Backlog, JobPlan
from schedulers.cluster.spool import create_batch, job_script, portable, save_batch
from schedulers.cluster.tracker import Tracker
from schedulers.profile import Profile
from schedulers.protocol import Ended, Event, Listener, Notice
from steps.attempt import CANCELLED, Attempt, Failure, Outcome


class Dispatcher:
    """Submits the backlog as jobs, and holds all the state of the cluster lane. One thread uses it."""

    def __init__(
        self,
        backend: Backend,
        profile: Profile,
        folder: str,
        environment: Mapping[str, str],
        secrets: Mapping[str, str],
        post: Listener,
    ) -> None:
        self._backend, self._profile, self._folder = backend, profile, folder
        self._environment, self._secrets, self._listener = portable(environment), secrets, post
        self._backlog = Backlog()
        callbacks = JobCallbacks(self._post, self._requeue, self._backlog.keep_alone, profile.grace)
        self.tracker = Tracker(backend, folder, callbacks)
        self._earlier_jobs: dict[str, PackedTask] = {}
        # Packs whose size was chosen here, with their seconds of work; then attempts, by folder, that are
        # probes, and those already measured as long while they run.
        self._packs: dict[Job, float] = {}
        self._probes: set[str] = set()
        self._found_long: set[str] = set()
        # A submission that failed, and that may have been accepted all the same.
        self._unconfirmed: tuple[list[Job], BackendError] | None = None
        self._array_size = backend.largest_array
        self._pause = self._paused_until = 0.0
        self._has_been_full = False

    @property
    def is_idle(self) -> bool:
        return not (self._backlog or self.tracker.jobs)

    def find_earlier_jobs(self) -> dict[str, Attempt]:
        """Note the attempts of the earlier jobs that the tracker has loaded, and return them by task."""
        self._earlier_jobs = {task.attempt.folder: task for task in self.tracker.tasks()}
        return {task.attempt.task: task.attempt for task in self._earlier_jobs.values()}

    def submit(self, attempts: list[Attempt]) -> None:
        """Adopt each attempt that an earlier job holds, and add the others to the backlog."""
        for attempt in attempts:
            if task := self._take_earlier_job(attempt):
                task.job.intend(task, Intent.RUN)
                if attempt.pack is None:
                    self._packs.setdefault(task.job, MOST_WORK)
            else:
                self._requeue(attempt)

    def abandon(self, attempts: list[Attempt]) -> None:
        for task in filter(None, map(self._take_earlier_job, attempts)):
            task.job.intend(task, Intent.ABANDON)

    def cancel(self, tasks: Collection[str] | None) -> None:
        for task in self.tracker.tasks():
            if task.intent is Intent.RUN and (tasks is None or task.attempt.task in tasks):
                task.job.intend(task, Intent.CANCEL)
        self.end_waiting(CANCELLED, tasks)

    def end_waiting(self, outcome: Outcome, tasks: Collection[str] | None = None) -> None:
        """End with `outcome` these tasks, or all, as far as they are still in the backlog."""
        for attempt in self._backlog.remove(lambda attempt: tasks is None or attempt.task in tasks):
            self._post(Ended(attempt, outcome))

    def step(self) -> bool:
        """Poll, list and submit, as far as each is due. Return whether anything happened."""
        tracker = self.tracker
        has_news = tracker.poll()
        needs_room = bool(self._backlog) and (self._room() <= 0 or self._pause > 0)
        if tracker.is_listing_due(needs_room=needs_room):
            self._refresh()
        self._break_up_slow_packs()
        width = min(WIDTH, self._profile.max_jobs or WIDTH)
        # A bounded turn, so that a long backlog does not keep results or a cancellation waiting.
        deadline = time.monotonic() + 0.5
        while self._paused_until <= (now := time.monotonic()) < deadline and not tracker.is_down:
            room = min(self._room(), self._array_size)
            if room <= 0 or not (plan := self._backlog.take(now, room, width, self._live_packs)):
                break
            self._send(plan)
            has_news = True
        return has_news

    def _room(self) -> int:
        """Return how many more jobs may be submitted now."""
        if (limit := self._profile.max_jobs) is None:
            return self._array_size
        # An earlier job that has left the queue takes no room: adopting it may have to wait for other jobs.
        return limit - sum(job.is_listed for job in self.tracker.jobs.values())

    def _live_packs(self, step: str) -> int:
        return sum(next(iter(job.tasks.values())).attempt.step == step for job in self._packs if job.tasks)

    def _take_earlier_job(self, attempt: Attempt) -> PackedTask | None:
        task = self._earlier_jobs.pop(attempt.folder, None)
        return task if task and task.position in task.job.tasks else None

    def _requeue(self, attempt: Attempt) -> None:
        self._end_probe(attempt)
        self._backlog.add(attempt, time.monotonic())

    def _end_probe(self, attempt: Attempt) -> None:
        if attempt.folder in self._probes:
            self._probes.remove(attempt.folder)
            self._backlog.paces[attempt.step].probes -= 1

    def _post(self, event: Event) -> None:
        if isinstance(event, Ended):
            self._end_probe(event.attempt)
            if event.attempt.folder in self._found_long:
                self._found_long.remove(event.attempt.folder)
            elif seconds := event.outcome.usage.wall_seconds:
                self._backlog.measure(event.attempt, seconds)
        self._listener(event)
        if isinstance(event, Ended) and event.outcome.failure is Failure.REFUSED:
            for attempt in self._backlog.remove_alike(event.attempt):
                self._listener(Ended(attempt, event.outcome))

    def _break_up_slow_packs(self) -> None:
        """Take the unstarted tasks back from packs that run much longer than was expected."""
        now = time.monotonic()
        self._packs = {job: work for job, work in self._packs.items() if job.tasks}
        for job in self.tracker.jobs.values():
            if not (task := job.running) or task.intent is not Intent.RUN or task.attempt.pack is not None:
                continue
            attempt, pace = task.attempt, self._backlog.paces[task.attempt.step]
            is_slow = now - (task.started_at or now) >= LONG
            if is_slow and attempt.folder not in self._found_long:
                self._found_long.add(attempt.folder)
                self._backlog.measure(attempt, LONG)
            if job not in self._packs or len(job.tasks) == 1 or now - (job.first_started_at or now) < LONG:
                continue
            left = len(job.tasks) * (pace.seconds or 0)
            is_misjudged = left > 2 * MOST_WORK or (
                left > 2 * max(LONG, self._packs[job]) and self._live_packs(attempt.step) <= WIDTH // 4
            )
            if (is_slow or is_misjudged) and job.take_back():
                pace.is_uneven = True

    def _send(self, plan: JobPlan) -> None:
        attempts = [attempt for pack in plan.packs for attempt in pack]
        if plan.are_probes:
            self._probes.update(attempt.folder for attempt in attempts)
        secrets = {name: self._secrets[name] for name in attempts[0].secrets if name in self._secrets}
        profile, environment = self._profile, self._environment | secrets
        try:
            batch = create_batch(self._folder, profile.scheduler, plan.packs, environment, profile.grace)
        except OSError as error:
            for attempt in attempts:
                message = f"cannot write its job to {self._folder}: {error.strerror}"
                self._post(Ended(attempt, Outcome(Failure.SYSTEM, message)))
            return
        jobs = self.tracker.add(batch, plan.packs)
        if plan.work is not None:
            self._packs.update(dict.fromkeys(jobs, plan.work))
        script = job_script(batch, self._backend.index_variable, profile.grace)
        try:
            batch.ids = self._backend.submit(batch, script)
        except BackendError as error:
            self._unconfirmed = (jobs, error)
            self._refresh()
            return
        self._pause = 0.0
        if batch.size == self._array_size:
            self._array_size = min(self._backend.largest_array, 2 * batch.size)
        with suppress(OSError):
            save_batch(batch)

    def _refresh(self) -> None:
        before = len(self.tracker.jobs)
        if not self.tracker.refresh():
            return
        if len(self.tracker.jobs) < before:
            self._paused_until = 0.0
        if self._unconfirmed:
            (jobs, error), self._unconfirmed = self._unconfirmed, None
            if jobs[0].batch.name not in self.tracker.listed:
                self._take_back_rejected(jobs, error)

    def _take_back_rejected(self, jobs: list[Job], error: BackendError) -> None:
        """Requeue or fail a batch that was not accepted. Should it turn up, it will find its attempts claimed."""
        refusal = None
        if isinstance(error, Full) and len(jobs) > 1:
            self._array_size = len(jobs) // 2
        elif isinstance(error, Full | Unavailable):
            self._pause = min(30.0, max(1.0, 2 * self._pause))
            self._paused_until = time.monotonic() + self._pause
            if not self._has_been_full:
                self._has_been_full = True
                trouble = "takes no more jobs for now" if isinstance(error, Full) else "did not take a job"
                self._post(Notice(f"the scheduler {trouble}, so wf waits and tries again ({error})"))
        else:
            refusal = Outcome(Failure.REFUSED, f"the scheduler refused the job: {error}")
        for job in jobs:
            job.take_back(refusal)
        self.tracker.retire()
