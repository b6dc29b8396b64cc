"""The cluster lane: a scheduler whose one thread submits jobs and follows them."""

import os
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from queue import Empty, SimpleQueue

from schedulers.backends import open_backend
from schedulers.backends.base import Batch
from schedulers.cluster.dispatcher import Dispatcher
from schedulers.cluster.job import Intent, Job, JobCallbacks
from schedulers.cluster.spool import load_batches, open_attempts
from schedulers.cluster.tracker import Tracker
from schedulers.profile import Profile
from schedulers.protocol import Ended, Listener, Scheduler, SchedulerError
from steps.attempt import CANCELLED, Attempt, Failure, Outcome

_QUICKEST_POLL, _SLOWEST_POLL = 0.06, 2.0


class ClusterScheduler(Scheduler):
    """`folder` is this scheduler's alone, and the nodes must see it under the same path.

    An attempt gets `environment`, and those of `secrets` that it names.
    """

    def __init__(
        self,
        profile: Profile,
        folder: str,
        environment: Mapping[str, str] | None = None,
        secrets: Mapping[str, str] | None = None,
        listener: Listener | None = None,
    ) -> None:
        super().__init__(listener)
        self._profile, self._folder = profile, os.path.abspath(folder)
        self._environment = dict(os.environ if environment is None else environment)
        self._secrets = dict(secrets or {})
        self._earlier_jobs: dict[str, Attempt] = {}
        # Calls for the lane's thread. Attempts are handed over, and a bool is a stop's `detach`.
        self._requests: SimpleQueue[Callable[[], None] | list[Attempt] | bool] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="cluster lane", daemon=True)

    def earlier_jobs(self) -> dict[str, Attempt]:
        """The attempts in jobs that an earlier controller left, by task. Submitting one adopts it."""
        self._require("started", "ask for survivors of")
        return dict(self._earlier_jobs)

    def abandon(self, attempts: Iterable[Attempt]) -> None:
        """End survivors that are not wanted. No events are posted for them."""
        self._require("started", "abandon jobs of")
        self._requests.put(partial(self._dispatcher.abandon, list(attempts)))

    def _open(self) -> None:
        name = self._profile.scheduler
        self._backend = open_backend(name, self._profile, self._environment)
        self._dispatcher = Dispatcher(
            self._backend, self._profile, self._folder, self._environment, self._secrets, self._post
        )
        batches = load_batches(self._folder)
        end_batches([b for b in batches if b.backend != name], self._profile, self._folder, self._environment)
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
        dispatcher, pause = self._dispatcher, _QUICKEST_POLL
        while True:
            try:
                request = self._requests.get(timeout=None if dispatcher.is_idle else pause)
                while not isinstance(request, bool):
                    pause = _QUICKEST_POLL
                    dispatcher.submit(request) if isinstance(request, list) else request()
                    request = self._requests.get_nowait()
                return request
            except Empty:
                # The pause stays near a twentieth of the time since the last news.
                pause = _QUICKEST_POLL if dispatcher.step() else min(_SLOWEST_POLL, pause * 1.05)

    def _fail_everything(self, outcome: Outcome) -> None:
        """Nobody may be left waiting. The jobs go on, and the next run adopts them."""
        self._dispatcher.end_waiting(outcome)
        for job in self._dispatcher.tracker.jobs.values():
            job.give_up(outcome)
        while not self._is_stopping and not isinstance(request := self._requests.get(), bool):
            for attempt in request if isinstance(request, list) else ():
                self._post(Ended(attempt, outcome))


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
