"""Trying the cluster with one small job, and saying what is wrong."""

import os
import shutil
import sys
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from queue import Empty, SimpleQueue

from schedulers.cluster.lane import ClusterScheduler
from schedulers.profile import Profile
from schedulers.protocol import Ended, Event, Notice, SchedulerError
from steps.attempt import Attempt, Failure, Outcome, Promised, Resources
from steps.run.logs import tail

# The test job does not wait a whole grace for a folder that will never show.
_LONGEST_GRACE = 20.0


@dataclass(frozen=True)
class Finding:
    """One check that passed or failed, with a `hint` at the remedy."""

    ok: bool
    text: str
    hint: str | None = None


def diagnose(
    profile: Profile, folder: str, environment: Mapping[str, str] | None = None, seconds: float = 120
) -> Iterator[Finding]:
    """Run a test job and yield the findings. It works beside the jobs `folder`, leaving a live run alone."""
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

    brief = replace(profile, grace=min(profile.grace, _LONGEST_GRACE))
    scheduler = ClusterScheduler(brief, f"{scratch}/jobs", environment, listener=listen)
    try:
        scheduler.start()
    except SchedulerError as error:
        yield Finding(False, f"the {profile.scheduler} back end cannot be used", str(error))
        return
    try:
        yield Finding(True, f"the {profile.scheduler} back end is installed")
        asked, outputs = Resources(seconds=300), {"node": Promised("node")}
        script, work = "uname -n > node", f"{scratch}/attempt"
        scheduler.submit(Attempt("doctor", "doctor", work, script, resources=asked, outputs=outputs, pack=1))
        deadline = time.monotonic() + seconds
        try:
            while not isinstance(event := events.get(timeout=max(0, deadline - time.monotonic())), Ended):
                if isinstance(event, Notice):
                    yield Finding(False, event.text, "try again later, or ask the cluster's administrators")
                    return
        except Empty:
            hint = "the queue may be busy, held or closed: look at it with qstat or squeue, or try another"
            yield Finding(False, f"the test job did not finish within {seconds:g} s", hint)
            return
        yield from _judge(event.outcome, logs, os.path.dirname(scratch))
    finally:
        scheduler.stop()
        shutil.rmtree(scratch, ignore_errors=True)


def _judge(outcome: Outcome, logs: list[str], folder: str) -> Iterator[Finding]:
    if outcome.failure is Failure.REFUSED:
        yield Finding(False, outcome.message, "check `queue`, `native` and the account in the profile")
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
