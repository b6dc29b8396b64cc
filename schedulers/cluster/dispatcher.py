"""Turning waiting attempts into jobs, as fast as the site allows and no faster."""

import re
import time
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from msgspec.structs import replace

from schedulers.backends.base import Backend, Batch
from schedulers.backends.commands import BackendError, Closed, Full, Rejected, TooLarge, Unavailable
from schedulers.cluster.admission import Admission, Destination, destination_of
from schedulers.cluster.job import Intent, Job, JobCallbacks, PackedTask
from schedulers.cluster.packing import LONG, MOST_WORK, WIDTH, Backlog, JobPlan
from schedulers.cluster.refilling import Refiller
from schedulers.cluster.spool import (
    Exchange,
    create_batch,
    job_script,
    named_by,
    portable,
    save_batch,
    terms_for,
)
from schedulers.cluster.tracker import Tracker
from schedulers.profile import Profile
from schedulers.protocol import Ended, Event, Listener, Notice, Waiting
from steps.attempt import CANCELLED, Attempt, Failure, Outcome, Resources

# The options with which Slurm, Grid Engine and PBS ask for memory and for time.
_NATIVE_REQUESTS = {
    "memory": r"--mem(-per-cpu)?[= ]\S+|\b(h_vmem|mem)=\S+",
    "time": r"--time[= ]\S+|\b(h_rt|walltime)=\S+",
}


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
        exchange: Exchange,
    ) -> None:
        self._exchange = exchange
        self._backend, self._profile, self._folder = backend, profile, folder
        self._environment, self._secrets, self._listener = portable(environment), secrets, post
        self._backlog = Backlog()
        self._refiller = Refiller(self._backlog)
        callbacks = JobCallbacks(self._post, self._requeue, self._backlog.keep_alone, profile.grace, exchange)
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
        self._terms = terms_for(backend)
        self._admissions: defaultdict[Destination, Admission] = defaultdict(
            lambda: Admission(profile.poll_interval)
        )
        self._told: set[type[BackendError]] = set()
        self._overridden: set[str] = set()

    @property
    def is_idle(self) -> bool:
        return not (self._backlog or self.tracker.jobs)

    def find_earlier_jobs(self) -> dict[str, Attempt]:
        """Note the attempts of the earlier jobs that the tracker has loaded, and return them by task."""
        self.tracker.poll()
        self._earlier_jobs = {task.attempt.folder: task for task in self.tracker.tasks()}
        return {task.attempt.task: task.attempt for task in self._earlier_jobs.values()}

    def waits_on_old_terms(self, earlier: Attempt, asked: Resources) -> bool:
        """As `ClusterScheduler`'s. It only reads, so any thread may call it."""
        task = self._earlier_jobs.get(earlier.folder)
        is_unstarted = task and task.started_at is None
        return bool(
            task
            and is_unstarted
            and (asked != earlier.resources or task.job.batch.site not in ("", self._profile.request))
        )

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
        self._packs |= self._refiller.refill(tracker.jobs.values(), time.monotonic())
        is_limited = self._room() <= 0 or any(one.refusal for one in self._admissions.values())
        needs_room = bool(self._backlog) and is_limited
        if tracker.is_listing_due(needs_room=needs_room):
            self._refresh()
        self._break_up_slow_packs()
        width = min(WIDTH, self._profile.max_jobs or WIDTH)
        # A bounded turn, so that a long backlog does not keep results or a cancellation waiting.
        deadline = time.monotonic() + 0.5
        while self._backlog and time.monotonic() < deadline and not (tracker.is_down or self._unconfirmed):
            if not (plan := self._next_plan(width)):
                break
            self._send(plan)
            has_news = True
        return has_news

    def waiting(self) -> Iterator[Waiting]:
        """Yield the jobs that wait, and then the attempts that are in no job yet, each with the reason."""
        yield from self.tracker.waiting()
        is_at_most = self._room() <= 0
        for attempt, count, since in self._backlog.groups():
            admission = self._admissions[destination_of(attempt.resources)]
            if self.tracker.outage:
                reason = f"the scheduler does not answer ({self.tracker.outage})"
            elif is_at_most:
                reason = f"the profile's max_jobs is {self._profile.max_jobs}"
                reason += ", and room shows only at its poll_interval" if self._profile.poll_interval else ""
            else:
                reason = admission.trouble or "the step's first jobs will show how many tasks to pack in one"
            is_closed = isinstance(admission.refusal, Closed)
            yield Waiting(
                attempt.step, "", count, attempt.task, reason, is_closed, round(time.monotonic() - since)
            )

    def _next_plan(self, width: int) -> JobPlan | None:
        most, live, now = min(self._room(), self._array_size), self._live_jobs(), time.monotonic()

        def room_for(attempt: Attempt) -> int:
            where = destination_of(attempt.resources)
            return self._admissions[where].room(live[where], most, now)

        return self._backlog.take(now, room_for, width, self._live_packs)

    def _live_jobs(self) -> Counter[Destination]:
        return Counter(
            destination_of(job.batch.resources) for job in self.tracker.jobs.values() if job.is_listed
        )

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
            elif (
                seconds := event.outcome.usage.wall_seconds
            ) and event.outcome.failure is not Failure.PREEMPTED:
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
            if (
                job not in self._packs
                or len(job.tasks) == 1
                or now - (job.filled_at or job.first_started_at or now) < LONG
            ):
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
        inherited = named_by(attempts, self._environment) if self._backend.runs_images else self._environment
        profile, environment = self._profile, inherited | secrets
        # A pod is made for its own attempts.
        refills = not self._backend.runs_images and all(map(self._backlog.may_share, attempts))
        try:
            batch = create_batch(
                self._folder, profile, plan.packs, environment, replace(self._terms, refills=refills)
            )
            self._exchange.send(batch)
        except OSError as error:
            for attempt in attempts:
                message = f"cannot write its job to {self._folder}: {error.strerror}"
                self._post(Ended(attempt, Outcome(Failure.SYSTEM, message)))
            return
        jobs = self.tracker.add(batch, plan.packs, refills)
        if plan.work is not None:
            self._packs.update(dict.fromkeys(jobs, plan.work))
        self._warn_of_native(batch)
        script = job_script(batch, self._backend.index_variable, profile.grace)
        try:
            batch.ids = [*self._backend.submit(batch, script)]
        except BackendError as error:
            self._submission_failed(jobs, error)
            return
        where = destination_of(batch.resources)
        self._admissions[where].accepted(self._live_jobs()[where])
        with suppress(OSError):
            save_batch(batch)

    def _warn_of_native(self, batch: Batch) -> None:
        asked = batch.resources
        native = f"{self._profile.native or ''} {asked.native or ''}"
        for key, amount in (("memory", asked.memory_mb), ("time", asked.seconds)):
            if amount and key not in self._overridden and (found := re.search(_NATIVE_REQUESTS[key], native)):
                self._overridden.add(key)
                said = f"`native` has {found[0].strip()}, which overrides the `{key}` that wf asks for and raises"
                self._post(Notice(f"warning: {said}: remove it, and set the steps' `{key}`"))

    def _submission_failed(self, jobs: list[Job], error: BackendError) -> None:
        """Take a batch back, or first look for it: it may exist, or only a listing may tell if waiting can help."""
        is_alone = len(self.tracker.jobs) == 1
        is_passing = isinstance(error, Full | Closed | TooLarge)
        # A plain refusal is believed, where the next listing may be a long way off.
        is_final = self._profile.poll_interval and not is_passing and not isinstance(error, Unavailable)
        if is_final or isinstance(error, Rejected) or (is_passing and not is_alone):
            self._take_back_rejected(jobs, error)
            return
        self._unconfirmed = (jobs, error)
        for job in jobs:
            job.is_unconfirmed = True
        if not self._profile.poll_interval:
            self._refresh()

    def _refresh(self) -> None:
        if self.tracker.refresh() and self._unconfirmed:
            (jobs, error), self._unconfirmed = self._unconfirmed, None
            for job in jobs:
                job.is_unconfirmed = False
            # That a job is listed as ended shows nothing: Slurm keeps a record of some that it refuses.
            if not any(job.is_listed or job.first_started_at for job in jobs):
                self._take_back_rejected(jobs, error)

    def _take_back_rejected(self, jobs: list[Job], error: BackendError) -> None:
        """Requeue or fail a batch that was not accepted. Should it turn up, it will find its attempts claimed."""
        asked, refusal = jobs[0].batch.resources, None
        for job in jobs:
            job.is_listed = False
        if isinstance(error, TooLarge) and len(jobs) > 1:
            self._array_size = len(jobs) // 2
        elif not isinstance(error, Full | Closed | Unavailable):
            refusal = f"the scheduler refused the job{_size(asked)}: {error}"
        elif not self._waits_out(error, asked, len(jobs)):
            refusal = f"the scheduler refused the job{_size(asked)}, though you have no other there: {error}"
        for job in jobs:
            job.take_back(Outcome(Failure.REFUSED, refusal) if refusal else None)
        self.tracker.retire()

    def _waits_out(self, error: BackendError, asked: Resources, size: int) -> bool:
        """Note a refusal that may pass, and return whether to try again."""
        where, live, now = destination_of(asked), self._live_jobs(), time.monotonic()
        admission = self._admissions[where]
        admission.refused(error, live[where], size, now)
        if size == 1 and admission.is_hopeless(live.total() > 0 or self._backend.user_has_jobs, now):
            del self._admissions[where]
            return False
        if type(error) not in self._told:
            self._told.add(type(error))
            self._post(Notice(f"{admission.trouble}, so wf waits and tries again"))
        return True


def _size(asked: Resources) -> str:
    amounts = {"CPUs": asked.cpus > 1 and asked.cpus, "MB": asked.memory_mb, "s": asked.seconds}
    said = ", ".join(f"{amount} {unit}" for unit, amount in amounts.items() if amount)
    return said and f" ({said})"
