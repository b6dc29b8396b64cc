"""Stand-ins for a run's lanes, its queue of events and its threads; and crashes of the controller."""

import os
from collections import deque
from contextlib import contextmanager
from queue import Empty
from types import SimpleNamespace

from schedulers.combined import Lane
from schedulers.protocol import Ended, Started
from simulation.jobs import Job
from simulation.model import require
from steps.attempt import CANCELLED, Failure, Kind
from workflow.engine import run, services, sharing
from workflow.state.digests import Digests
from workflow.state.journal import Journal


class Crash(BaseException):
    pass


class Fuse:
    """Ends the controller at a journal write, a rename or a deletion."""

    def __init__(self, monkeypatch):
        self.left = None
        monkeypatch.setattr(os, "fsync", lambda _: None)
        for name in ("rename", "replace", "unlink", "rmdir"):
            monkeypatch.setattr(os, name, self._fused(getattr(os, name)))
        monkeypatch.setattr(Journal, "flush", self._fused(Journal.flush))

    def _fused(self, function):
        def fused(*arguments, **keywords):
            # This process outlives its crashes, so a lock that it had half taken would look alive.
            # And the status is written by the clock, which no seed governs.
            if self.left is not None and not any(
                part in str(arguments[0]) for part in ("/lock/", "/status.")
            ):
                self.left -= 1
                if self.left < 0:
                    self.left = None
                    raise Crash
            return function(*arguments, **keywords)

        return fused

    @contextmanager
    def set(self, left):
        before, self.left = self.left, left
        try:
            yield
        finally:
            self.left = before


class Lanes:
    def __init__(self, project, has_cluster):
        self._project, self._chance, self._has_cluster = project, project.site.chance, has_cluster
        self.scheduler, self.waiting, self.limits_address_space = self, [], False
        # By task: this run's jobs, and those that an earlier one left.
        self._jobs, self.left = {}, {}

    def attach(self, monkeypatch, trouble):
        self._trouble, self._events, self._threads, self._started = trouble, deque(), [], set()
        # Called once, at some moment of the run.
        self.interrupt = None
        self.has_submitted = False
        # The tasks whose inherited jobs failed in this run.
        self.inherited_failures = set()

        def thread(target, **_):
            return SimpleNamespace(start=lambda: self._threads.append(target))

        def read_later(digests, path):
            self._threads.append(lambda: digests._answer(path))

        monkeypatch.setattr(Digests, "_read_here", read_later)
        monkeypatch.setattr(services, "Lanes", lambda *_: self)
        monkeypatch.setattr(run, "SimpleQueue", lambda: self)
        monkeypatch.setattr(sharing, "threading", SimpleNamespace(Thread=thread))

    def go_on_unwatched(self):
        for job in self.left.values():
            job.save()
            for _ in range(self._chance.choice([0, 0, 1, 2])):
                self._advance(job)

    def _advance(self, job):
        with self._project.site.fuse.set(None):
            had_ended = job.outcome
            job.advance(self._chance, self._trouble.failures)
        if job.outcome and not had_ended:
            self._project.ledger.ended(job)
            is_robbed = job.outcome.failure is Failure.INPUT and not job.is_inherited
            require(not is_robbed, f"the run took {job.outcome.changed_inputs} from {job.task}")

    # The lanes.

    def start(self):
        self.earlier_jobs = {task: job.attempt for task, job in self.left.items()}

    def waits_on_old_terms(self, task, asked):
        return False

    def abandon(self, task):
        if self.earlier_jobs.pop(task, None):
            del self.left[task]

    def stop(self, *, detach):
        jobs, self._jobs = self.left | self._jobs, {}
        self.left = {task: job for task, job in jobs.items() if detach and not job.is_local}
        for job in self.left.values():
            job.is_inherited = True

    def lane_of(self, kind):
        return Lane.CLUSTER if self._has_cluster and kind is not Kind.GENERATOR else Lane.POOL

    def grant(self, kind, asked):
        return asked

    def submit(self, attempts):
        self.has_submitted = True
        for attempt in attempts:
            require(attempt.task not in self._jobs, f"{attempt.task} has two jobs")
            if job := self.left.pop(attempt.task, None):
                require(job.attempt == attempt, f"{attempt.task} still has a job from an earlier run")
            else:
                job = Job(attempt, self._project, self.lane_of(attempt.kind) is not Lane.CLUSTER)
                self._project.ledger.submitted(job)
            self._jobs[attempt.task] = job

    def cancel(self, only_local=False):
        for job in [job for job in self._jobs.values() if job.is_local or not only_local]:
            if job.has_begun and job not in self._started:
                self._events.append(Started(job.attempt))
            self._events.append(Ended(self._jobs.pop(job.task).attempt, job.outcome or CANCELLED))

    def cancel_local(self):
        self.cancel(only_local=True)

    # The queue.

    def put(self, event):
        self._events.append(event)

    def empty(self):
        return not self._events

    def get_nowait(self):
        return self.get(block=False)

    def get(self, block, timeout=None):
        chance = self._chance
        while not self._events:
            busy = [*self._jobs.values(), *self._threads]
            require(busy or not block, "the engine waits for nothing")
            if not busy or not (block or chance.random() < 0.3):
                raise Empty
            if self.interrupt and chance.random() < self._trouble.haste:
                interrupt, self.interrupt = self.interrupt, None
                return interrupt
            one = chance.choice([*busy, *(job for job in self.left.values() if not job.outcome)])
            if not isinstance(one, Job):
                self._threads.remove(one)
                one()
            elif one.task in self.left:
                self._advance(one)
            elif one not in self._started:
                if not one.has_begun:
                    self._advance(one)
                self._started.add(one)
                return Started(one.attempt)
            else:
                self._advance(one)
                if one.is_inherited and one.outcome.failure:
                    self.inherited_failures.add(one.task)
                return Ended(self._jobs.pop(one.task).attempt, one.outcome)
        return self._events.popleft()
