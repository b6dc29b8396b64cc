"""Driving a scheduler from a test: making attempts, and holding their scripts at a known point."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from schedulers.cluster.lane import ClusterScheduler
from schedulers.profile import Profile
from schedulers.protocol import Ended, Event, Notice, Scheduler, Started
from steps.attempt import LOG, Attempt, Outcome, PythonCall

_Value = TypeVar("_Value")
_Scheduler = TypeVar("_Scheduler", bound=Scheduler)

# How long anything is waited for. Raise it for a cluster on which jobs queue for longer.
PATIENCE = float(os.environ.get("WF_TEST_PATIENCE", 90))
# It gives up in the end, so that a failed test leaves no job behind for long.
# Slurm may signal `sleep` before the shell, which must live to run its trap.
PAUSE = f"""pause() {{
  echo "$HOSTNAME $PPID" > "$SCRATCH/$1.tmp" && mv "$SCRATCH/$1.tmp" "$SCRATCH/$1.paused"
  until [ -e "$SCRATCH/$1.go" ] || ((SECONDS > {3 * PATIENCE:.0f})); do sleep 0.2 || true; done
}}"""


def eventually(condition: Callable[[], _Value], seconds: float = PATIENCE, pause: float = 0.05) -> _Value:
    """Return the first true value of `condition`, or fail after `seconds`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "gave up waiting"
        time.sleep(pause)
    return value


def log_of(attempt: Attempt) -> str:
    return Path(attempt.folder, LOG).read_text()


class Signals:
    """A test's side of its scripts, which see the folder $SCRATCH and may call `pause NAME` to wait for the test."""

    def __init__(self, scratch: Path) -> None:
        self.scratch = scratch
        # Tests share a cluster, and find their jobs by this.
        self.step = f"s{os.urandom(4).hex()}"

    def reached(self, *names: object) -> None:
        eventually(lambda: all((self.scratch / f"{name}.paused").exists() for name in names))

    def resume(self, *names: object) -> None:
        for name in names:
            (self.scratch / f"{name}.go").touch()

    def worker_of(self, name: str) -> list[str]:
        """Return the node and pid of the worker whose task is paused."""
        return self.lines(f"{name}.paused")[0].split()

    def lines(self, name: str) -> list[str]:
        path = self.scratch / name
        return path.read_text().splitlines() if path.exists() else []


class Bench(Signals):
    """Makes attempts and schedulers in one folder, which a cluster's nodes must see. `close` stops the schedulers."""

    def __init__(self, root: Path) -> None:
        super().__init__(root / "scratch")
        self.root, self.jobs = root, root / "jobs"
        self.scratch.mkdir(parents=True)
        (root / "attempts").mkdir()
        self.events: list[Event] = []
        self.environment = {**os.environ, "SCRATCH": str(self.scratch)}
        self._opened: list[Scheduler] = []

    def attempt(
        self, key: object, script: str | PythonCall = "true", step: str | None = None, **fields: Any
    ) -> Attempt:
        step, folder = step or self.step, self.root / "attempts" / os.urandom(6).hex()
        command = f"{PAUSE}\n{script}" if isinstance(script, str) else script
        return Attempt(f"{step}/{key}", step, str(folder), command, **fields)

    def cluster_lane(
        self, profile: Profile, variables: Mapping[str, str], secrets: Mapping[str, str] | None = None
    ) -> ClusterScheduler:
        environment = {**self.environment, **variables}
        return self.keep(ClusterScheduler(profile, str(self.jobs), environment, secrets, self.events.append))

    def keep(self, scheduler: _Scheduler) -> _Scheduler:
        self._opened.append(scheduler)
        return scheduler

    def finish(self, scheduler: Scheduler, attempts: Attempt | Iterable[Attempt] = ()) -> dict[str, Outcome]:
        """Submit these, wait for the step, and return its outcomes by key."""
        scheduler.submit(attempts)
        scheduler.wait(self.step, PATIENCE)
        return {task.partition("/")[2]: outcome for task, outcome in scheduler.result(self.step).items()}

    def story(self, attempt: Attempt) -> list[type]:
        """Return the kinds of event that an attempt has had, in order."""
        return [
            type(e)
            for e in self.events
            if isinstance(e, Started | Ended) and e.attempt.folder == attempt.folder
        ]

    @property
    def notices(self) -> list[str]:
        return [event.text for event in self.events if isinstance(event, Notice)]

    def close(self) -> None:
        for scheduler in self._opened:
            scheduler.stop()
