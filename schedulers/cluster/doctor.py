"""Trying the cluster with one small job, then with each kind of request, and saying what is wrong."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from queue import Empty, SimpleQueue
from typing import NamedTuple

from schedulers.cluster.lane import ClusterScheduler
from schedulers.cluster.spool import Exchange
from schedulers.profile import Profile
from schedulers.protocol import Ended, Event, Notice, SchedulerError, Waiting
from steps.attempt import Attempt, Failure, Kind, Outcome, Promised, Resources
from steps.run.logs import tail

# The test job does not wait a whole grace for a folder that will never show.
_LONGEST_GRACE = 20.0


@dataclass(frozen=True)
class Finding:
    """One check that passed or failed, with a `hint` at the remedy."""

    ok: bool
    text: str
    hint: str | None = None


@dataclass(frozen=True)
class Trial:
    """A request to try with a job that does nothing. `name` says whose it is."""

    name: str
    resources: Resources
    kind: Kind = Kind.STANDARD
    image: str = ""


class Remote(NamedTuple):
    """For results that jobs cannot see: their `address`, the `exchange` for a jobs folder, and what `ships` an attempt."""

    address: str
    exchange: Callable[[str], Exchange]
    ships: Callable[[Attempt], Attempt]


def diagnose(
    profile: Profile,
    folder: str,
    trials: Sequence[Trial] = (),
    seconds: float = 120,
    environment: Mapping[str, str] | None = None,
    remote: Remote | None = None,
) -> Iterator[Finding]:
    """Run a test job and then the trials, waiting `seconds` for each lot, and yield the findings.

    It works beside the jobs `folder`, and leaves a live run alone.
    """
    scratch = f"{os.path.dirname(os.path.abspath(folder))}/doctor-{os.urandom(4).hex()}"
    events: SimpleQueue[Event] = SimpleQueue()
    logs: list[str] = []

    def listen(event: Event) -> None:
        if isinstance(event, Ended):
            # Now, because a job's files are removed once it has ended.
            logs.extend(
                tail(f"{top}/1.log") for top, _, names in os.walk(f"{scratch}/jobs") if "1.log" in names
            )
        events.put(event)

    brief = replace(
        profile,
        grace=min(profile.grace, _LONGEST_GRACE),
        poll_interval=min(profile.poll_interval, seconds / 4),
    )
    scheduler = ClusterScheduler(
        brief, f"{scratch}/jobs", environment, None, listen, remote and remote.exchange(f"{scratch}/jobs")
    )
    attempt = partial(_try, scheduler, events, scratch, seconds, remote.ships if remote else lambda one: one)
    try:
        scheduler.start()
    except SchedulerError as error:
        yield Finding(False, f"the {profile.scheduler} back end cannot be used", str(error))
        return
    try:
        yield Finding(True, f"the {profile.scheduler} back end is installed")
        [first] = attempt({"doctor": Trial("", Resources(seconds=300))})
        if profile.runs_images and isinstance(first, Outcome):
            findings = [
                _judge_pod(first, profile.image, remote.address if remote else os.path.dirname(scratch))
            ]
        else:
            findings = [*_judge(first, logs, os.path.dirname(scratch))]
        yield from findings
        # The plain request may be the only one that is refused, as where every step names its queue.
        if findings[-1].ok or isinstance(first, Waiting) or first.failure is Failure.REFUSED:
            named = {f"doctor-{number}": trial for number, trial in enumerate(trials, 1)}
            yield from map(_judge_trial, trials, attempt(named))
    finally:
        scheduler.stop()
        shutil.rmtree(scratch, ignore_errors=True)


def _try(
    scheduler: ClusterScheduler,
    events: SimpleQueue[Event],
    scratch: str,
    seconds: float,
    ships: Callable[[Attempt], Attempt],
    trials: Mapping[str, Trial],
) -> list[Outcome | Waiting]:
    """Run a job for each trial, and return how it ended or why it still waits. One that needs a person is not waited for."""
    script, outputs = 'echo "$HOSTNAME" > node', {"node": Promised("node")}
    scheduler.submit(
        ships(
            Attempt(
                name,
                name,
                f"{scratch}/{name}",
                script,
                kind=one.kind,
                resources=one.resources,
                outputs=outputs,
                pack=1,
                image=one.image,
            )
        )
        for name, one in trials.items()
    )
    found: dict[str, Outcome | Waiting] = {}
    deadline, notice = time.monotonic() + seconds, ""
    while len(found) < len(trials):
        try:
            event = events.get(timeout=0.25)
            if isinstance(event, Ended) and event.attempt.task in trials:
                found.setdefault(event.attempt.task, event.outcome)
            notice = event.text if isinstance(event, Notice) else notice
        except Empty:
            waiting = {one.task: one for one in scheduler.waiting}
            for name in trials.keys() - found.keys():
                wait = waiting.get(name) or Waiting(
                    name, "", 1, name, "it has not ended", False, round(seconds)
                )
                # A notice comes only once a hold has lasted.
                if time.monotonic() > deadline or (
                    notice and (wait.needs_a_person or "not answer" in wait.reason)
                ):
                    found[name] = wait
    scheduler.cancel()
    return [found[name] for name in trials]


def _judge_trial(trial: Trial, ended: Outcome | Waiting) -> Finding:
    if isinstance(ended, Outcome) and not ended.failure:
        return Finding(True, f"{trial.name}: ran on {ended.host}")
    if isinstance(ended, Outcome):
        return Finding(
            False,
            f"{trial.name}: {ended.message}",
            "change the step's request, or set the profile's `max`; if the test job failed too, mend that first",
        )
    if ended.job and not ended.needs_a_person:
        return Finding(
            True,
            f"{trial.name}: was accepted, and had not started after {ended.seconds:g} s ({ended.reason})",
        )
    return Finding(
        False,
        f"{trial.name}: waits ({ended.reason})",
        "choose another queue, or ask the cluster's administrators",
    )


def _judge_pod(outcome: Outcome, image: str, results: str) -> Finding:
    if not outcome.failure:
        return Finding(True, f"a pod of {image} ran a task, and read and wrote {results}")
    hint = f"check the profile's `kubernetes` section, and that a pod may reach and write {results}"
    return Finding(False, f"the test job failed: {outcome.message}", hint)


def _judge(outcome: Outcome | Waiting, logs: list[str], folder: str) -> Iterator[Finding]:
    if isinstance(outcome, Waiting):
        hint = "try again later or with a longer --wait, choose another `queue`, or ask the cluster's administrators"
        yield Finding(False, f"the test job still waits after {outcome.seconds:g} s: {outcome.reason}", hint)
        return
    if outcome.failure is Failure.REFUSED:
        yield Finding(
            False, outcome.message, "check the profile's `queue`, `native` and its section for the back end"
        )
        return
    if outcome.failure is Failure.SYSTEM:
        yield Finding(False, outcome.message)
        return
    yield Finding(True, "the scheduler accepted a job")
    if outcome.failure and not logs:
        hint = "put the results (-o) on a file system that the nodes share with this host, at the same path"
        yield Finding(False, f"the nodes cannot see or write {folder} ({outcome.message})", hint)
        return
    yield Finding(True, f"the nodes can see and write {folder}")
    if outcome.failure is Failure.LOST and any(logs):
        hint = "install wf, and the Python that it uses, on a file system that the nodes share"
        yield Finding(False, f"the nodes cannot run {sys.executable} ({outcome.message})", hint)
    elif outcome.failure:
        yield Finding(False, f"the test job failed: {outcome.message}")
    else:
        yield Finding(True, f"{outcome.host} ran a task with {sys.executable}")
