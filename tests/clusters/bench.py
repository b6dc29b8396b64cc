"""Driving tasks on a cluster: from Python with a Bench, and through `wf` with a Site."""

import os
from pathlib import Path

import yaml

from harness import eventually
from schedulers.cluster.lane import ClusterScheduler
from schedulers.profile import Profile
from schedulers.protocol import Ended, Notice, Started
from steps.attempt import LOG, Attempt

# It gives up after five minutes, so that a failed test leaves no job behind for long.
# Slurm may signal `sleep` before the shell, which must live to run its trap.
PAUSE = """pause() {
  echo "$HOSTNAME $PPID" > "$SCRATCH/$1.tmp" && mv "$SCRATCH/$1.tmp" "$SCRATCH/$1.paused"
  until [ -e "$SCRATCH/$1.go" ] || ((SECONDS > 300)); do sleep 0.2 || true; done
}"""


class Signals:
    """Scripts see the folder $SCRATCH, and may call `pause NAME` to wait for the test."""

    def __init__(self, scratch):
        self.scratch = scratch
        # Tests share a cluster, and find their jobs by this.
        self.step = f"s{os.urandom(4).hex()}"

    def reached(self, *names):
        eventually(lambda: all((self.scratch / f"{name}.paused").exists() for name in names))

    def resume(self, *names):
        for name in names:
            (self.scratch / f"{name}.go").touch()

    def worker_of(self, name):
        """The node and pid of the worker whose task is paused."""
        return self.lines(f"{name}.paused")[0].split()

    def lines(self, name):
        path = self.scratch / name
        return path.read_text().splitlines() if path.exists() else []


class Bench(Signals):
    """Makes attempts and cluster lanes in one folder."""

    def __init__(self, root):
        super().__init__(root / "scratch")
        self.root, self.jobs = root, root / "jobs"
        self.scratch.mkdir(parents=True)
        (root / "attempts").mkdir()
        self.events, self.opened = [], []
        self.environment = {**os.environ, "SCRATCH": str(self.scratch)}
        self.environment.pop("GLIBC_TUNABLES", None)

    def attempt(self, key, script="true", step=None, **fields):
        step = step or self.step
        if isinstance(script, str):
            script = f"{PAUSE}\n{script}"
        folder = self.root / "attempts" / os.urandom(6).hex()
        return Attempt(f"{step}/{key}", step, str(folder), script, **fields)

    def lane(self, cluster, secrets=None, **settings):
        profile = Profile(cluster.scheduler, **settings)
        environment = self.environment | cluster.env
        return self.keep(ClusterScheduler(profile, str(self.jobs), environment, secrets, self.events.append))

    def started(self, cluster, **settings):
        lane = self.lane(cluster, **settings)
        lane.start()
        return lane

    def keep(self, scheduler):
        self.opened.append(scheduler)
        return scheduler

    def finish(self, scheduler, attempts=()):
        """Submit these, wait for the step, and give its outcomes by key."""
        scheduler.submit(attempts)
        scheduler.wait(self.step, 90)
        return {task.partition("/")[2]: outcome for task, outcome in scheduler.result(self.step).items()}

    def story(self, attempt):
        kinds = (Started, Ended)
        return [type(e) for e in self.events if isinstance(e, kinds) and e.attempt.folder == attempt.folder]

    @property
    def notices(self):
        return [event.text for event in self.events if isinstance(event, Notice)]

    def close(self):
        for scheduler in self.opened:
            scheduler.stop()


class Site(Signals):
    """A project whose `wf` has a profile for a cluster."""

    def __init__(self, project, cluster):
        super().__init__(project.scratch)
        self.project, self.cluster = project, cluster
        project.env |= cluster.env
        project.env.pop("GLIBC_TUNABLES", None)
        self.profile()

    def profile(self, **keys):
        self.project.write("site.yaml", yaml.dump({"scheduler": self.cluster.scheduler, **keys}))

    def pipeline(self, keys, script="", **step_keys):
        """One step with a task for each key, which is $n. Each notes that it ran, and writes its key."""
        run = f'{PAUSE}\nn=${{{{ n }}}}\necho $n >> "$SCRATCH/ran"\n{script}\necho $n > n.txt\n'
        step = {"each": ["n"], "out": {"n": "n.txt"}, "run": run, **step_keys}
        tables = {"keys": {"values": {"n": [*map(str, keys)]}}}
        self.project.pipeline(yaml.dump({"tables": tables, "steps": {self.step: step}}))

    def start(self, *words):
        return self.project.start("run", "pipeline.yaml", "--json", "--profile", "site.yaml", *words)

    def run(self, *words, status=0):
        return self.project.finish(self.start(*words), status)

    def jobs(self):
        return self.cluster.jobs(self.step)

    @property
    def ran(self):
        return sorted(self.lines("ran"))

    @property
    def done(self):
        """The keys whose results are published, with the right bytes."""
        paths = (self.project.root / "results" / self.step).glob("*/n.txt")
        return sorted(path.parent.name for path in paths if path.read_text() == f"{path.parent.name}\n")

    def close(self):
        self.project.close()
        for name in set(self.jobs()):
            self.cluster.delete(name, check=False)


def log_of(attempt):
    return Path(attempt.folder, LOG).read_text()
