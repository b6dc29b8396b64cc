"""The cluster lane, and ending the jobs of a run that is gone."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from itertools import islice
from queue import Empty, SimpleQueue

from schedulers.backends import open_backend
from schedulers.backends.base import Batch
from schedulers.cluster.dispatcher import Dispatcher
from schedulers.cluster.job import Intent, JobCallbacks, earlier_jobs_of
from schedulers.cluster.spool import Exchange, load_batches
from schedulers.cluster.tracker import Tracker
from schedulers.profile import Profile
from schedulers.protocol import Ended, Listener, Scheduler, SchedulerError, Waiting
from steps.attempt import CANCELLED, Attempt, Failure, Outcome, Resources

_QUICKEST_POLL, _SLOWEST_POLL = 0.06, 2.0
# So that `wf status` stays quick.
_MOST_WAITING = 5000


class ClusterScheduler(Scheduler):
    """A scheduler whose one thread submits jobs and follows them.

    `folder` is its alone, and the nodes must see it under the same path, unless an `exchange` carries its files.
    An attempt gets `environment`, and those of `secrets` that it names.
    """

    def __init__(
        self,
        profile: Profile,
        folder: str,
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        listener: Listener | None = None,
        exchange: Exchange | None = None,
    ) -> None:
        super().__init__(listener)
        self._exchange = exchange or Exchange()
        self._profile, self._folder = profile, os.path.abspath(folder)
        self._environment = dict(os.environ if environment is None else environment)
        self._secrets = dict(secrets or {})
        self._earlier_jobs: dict[str, Attempt] = {}
        # What waits and why, as of a moment ago. Any thread may read it.
        self.waiting: list[Waiting] = []
        self._next_look = 0.0
        # For the lane's thread: a function to call, attempts to submit, or the `detach` of a stop.
        self._requests: SimpleQueue[Callable[[], None] | list[Attempt] | bool] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="cluster lane", daemon=True)

    def earlier_jobs(self) -> dict[str, Attempt]:
        """Return, by task, the attempts in jobs that an earlier run left. Submitting one adopts it."""
        self._require("started", "ask for earlier jobs of")
        return dict(self._earlier_jobs)

    def waits_on_old_terms(self, earlier: Attempt, asked: Resources) -> bool:
        """Return whether an earlier run's attempt has not started, and today's request or profile would ask otherwise."""
        return self._dispatcher.waits_on_old_terms(earlier, asked)

    def abandon(self, attempts: Iterable[Attempt]) -> None:
        """End attempts of earlier jobs that are not wanted. No events are posted for them."""
        self._require("started", "abandon jobs of")
        self._requests.put(partial(self._dispatcher.abandon, list(attempts)))

    @property
    def limits_address_space(self) -> bool:
        return self._backend.limits_address_space

    def _open(self) -> None:
        name = self._profile.scheduler
        self._backend = open_backend(name, self._profile, self._environment)
        self._dispatcher = Dispatcher(
            self._backend,
            self._profile,
            self._folder,
            self._environment,
            self._secrets,
            self._post,
            self._exchange,
        )
        batches = load_batches(self._folder)
        foreign = [batch for batch in batches if batch.backend != name]
        _end_batches(foreign, self._profile, self._folder, self._environment, self._exchange)
        self._dispatcher.tracker.load(batch for batch in batches if batch.backend == name)
        self._earlier_jobs = self._dispatcher.find_earlier_jobs()
        self._thread.start()

    def _close(self, detach: bool) -> None:
        self._requests.put(detach)
        self._thread.join()

    def _enqueue(self, attempts: list[Attempt]) -> None:
        self._requests.put(attempts)

    def _cancel(self, tasks: Collection[str] | None) -> None:
        self._requests.put(partial(self._dispatcher.cancel, None if tasks is None else set(tasks)))

    def _serve(self) -> None:
        self._is_stopping = False
        try:
            detach = self._work_until_stopped()
            self._is_stopping = True
            if not detach:
                self._dispatcher.tracker.end_all()
            self._dispatcher.end_waiting(CANCELLED)
        except Exception as error:
            self._fail_everything(Outcome(Failure.SYSTEM, f"wf can no longer follow its jobs: {error}"))
            if not isinstance(error, OSError):
                raise
        finally:
            self._backend.close()

    def _work_until_stopped(self) -> bool:
        """Serve requests and drive the dispatcher until a stop comes, and return its `detach`."""
        dispatcher, pause = self._dispatcher, _QUICKEST_POLL
        while True:
            if dispatcher.is_idle or time.monotonic() >= self._next_look:
                self.waiting, self._next_look = (
                    [*islice(dispatcher.waiting(), _MOST_WAITING)],
                    time.monotonic() + 0.5,
                )
            try:
                request = self._requests.get(timeout=None if dispatcher.is_idle else pause)
                while not isinstance(request, bool):
                    pause = _QUICKEST_POLL
                    if isinstance(request, list):
                        dispatcher.submit(request)
                    else:
                        request()
                    request = self._requests.get_nowait()
                return request
            except Empty:
                # The pause stays near a twentieth of the time since the last news.
                pause = _QUICKEST_POLL if dispatcher.step() else min(_SLOWEST_POLL, pause * 1.05)

    def _fail_everything(self, outcome: Outcome) -> None:
        """End every attempt, now and until the stop, so that nobody waits. The next run adopts the jobs."""
        self._dispatcher.end_waiting(outcome)
        for job in self._dispatcher.tracker.jobs.values():
            job.give_up(outcome)
        while not self._is_stopping and not isinstance(request := self._requests.get(), bool):
            for attempt in request if isinstance(request, list) else ():
                self._post(Ended(attempt, outcome))


def end_earlier_jobs(
    profile: Profile,
    folder: str,
    environment: Mapping[str, str] | None = None,
    exchange: Exchange | None = None,
) -> int:
    """End every job that `folder` knows of. Return how many still had work to do."""
    environment = os.environ if environment is None else environment
    return _end_batches(load_batches(folder), profile, folder, environment, exchange or Exchange())


def _end_batches(
    batches: list[Batch], profile: Profile, folder: str, environment: Mapping[str, str], exchange: Exchange
) -> int:
    ended = 0
    callbacks = JobCallbacks(lambda _: None, lambda _: None, lambda _: None, profile.grace, exchange)
    for name in {batch.backend for batch in batches}:
        own = [batch for batch in batches if batch.backend == name]
        try:
            backend = open_backend(name, profile, environment)
        except SchedulerError:
            ended += _end_through_files(own, callbacks)
            continue
        try:
            tracker = Tracker(backend, folder, callbacks)
            tracker.load(own)
            tracker.poll()
            ended += len({task.job for task in tracker.tasks() if task.recorded_at is None})
            tracker.end_all()
        finally:
            backend.close()
    return ended


def _end_through_files(batches: list[Batch], callbacks: JobCallbacks) -> int:
    """End jobs with no back end: a queued one will find nothing to do, and a running one is asked to stop."""
    jobs = [job for batch in batches for job in earlier_jobs_of(batch, callbacks)]
    busy = [job for job in jobs if job.tasks]
    for job in busy:
        for task in job.tasks.values():
            job.intend(task, Intent.ABANDON)
        job.advance(time.monotonic())
    return len(busy)
