"""A cohort whose memory use varies tenfold with input size, run by the real engine on a simulated cluster.

`PYTHONPATH=tests python -m simulation.cohort` prints the figures in docs/development/evidence.md.
"""

import heapq
import math
import os
import random
import tempfile
from contextlib import chdir
from pathlib import Path
from queue import Empty
from statistics import median
from types import SimpleNamespace
from unittest.mock import patch

import workflow
from schedulers.combined import Lane
from schedulers.protocol import Ended
from steps.attempt import WORK, Failure, Outcome, Usage
from workflow.engine import run, services

# How sizes lie between the least, 1, and the most, 10.
SPREADS = {
    "skewed": lambda chance: min(10, max(1, chance.lognormvariate(math.log(2.5), 0.55))),
    "log-uniform": lambda chance: 10 ** chance.random(),
    "uniform": lambda chance: chance.uniform(1, 10),
}


class Cohort:
    """A task of size S needs 2S GB and half an hour for each of 1 + S, each give or take `noise`.

    A task with too little memory dies half way, and is charged for that. This object stands in for the lanes and the
    queue of events, and ends a job only when the engine has nothing else to do.
    """

    def __init__(
        self,
        seed,
        tasks=200,
        spread="skewed",
        noise=0.05,
        keys="memory: auto",
        profile="",
        default_seconds=None,
        node_mb=None,
    ):
        chance = random.Random(seed)
        self._sizes = [10, 1, *(SPREADS[spread](chance) for _ in range(tasks - 2))][:tasks]
        chance.shuffle(self._sizes)
        self.needs = {
            f"align/{n}": (2048 * size * chance.gauss(1, noise), 1800 * (1 + size) * chance.gauss(1, noise))
            for n, size in enumerate(self._sizes)
        }
        self._keys, self._profile, self._default_seconds, self._node_mb = (
            keys,
            profile,
            default_seconds,
            node_mb,
        )
        self.asked, self._batches, self._running, self._now, self._reserved = [], [], [], 0.0, 0.0
        self.scheduler, self.earlier_jobs, self.waiting, self.limits_address_space = self, {}, [], False

    def run(self, folder, store=None, state="succeeded"):
        Path(folder, "in").mkdir(parents=True, exist_ok=True)
        for n, size in enumerate(self._sizes):
            Path(folder, "in", str(n)).write_bytes(b"x" * round(1000 * size))
        step = f"{{each: [n], {self._keys}, in: {{reads: '${{{{ path }}}}'}}, run: align}}"
        Path(folder, "p.yaml").write_text(f"tables: {{t: {{glob: 'in/{{n}}'}}}}\nsteps: {{align: {step}}}")
        Path(folder, "site.yaml").write_text(
            f"scheduler: slurm\n{self._profile}\n" + (f"store: {store}" if store else "")
        )
        with (
            chdir(folder),
            patch.object(services, "Lanes", lambda *_: self),
            patch.multiple(run, SimpleQueue=lambda: self, _GATHERING_SECONDS=0),
        ):
            report = workflow.run(workflow.load("p.yaml", profile="site.yaml"))
        assert report.state == state, report
        tasks = [task for task, _ in self.asked]
        memory, seconds = zip(*self.needs.values(), strict=True)
        return SimpleNamespace(
            # The GB-hours reserved, beside those of one request that just fits the largest task.
            share=self._reserved / (max(memory) * sum(seconds)),
            least_share=sum(map(math.prod, self.needs.values())) / (max(memory) * sum(seconds)),
            retried=len({task for task in tasks if tasks.count(task) > 1}) / len(self.needs),
            sent_at_first=sum(size for began, size in self._batches if not began),
            failures=report.failures,
        )

    def submit(self, attempts):
        self._batches.append((self._now, len(attempts)))
        for attempt in attempts:
            self.asked.append((attempt.task, asked := attempt.resources))
            (memory_mb, seconds), failure = self.needs[attempt.task], None
            if self._node_mb and asked.memory_mb > self._node_mb:
                failure, seconds = Failure.REFUSED, 0
            elif asked.memory_mb and memory_mb > asked.memory_mb:
                failure, seconds = Failure.MEMORY, seconds / 2
            elif seconds > (limit := asked.seconds or self._default_seconds or math.inf):
                failure, seconds = Failure.TIME, limit
            self._reserved += (asked.memory_mb or 0) * seconds
            outcome = Outcome(
                failure, usage=Usage(seconds, seconds, None if failure else memory_mb), accesses=[]
            )
            heapq.heappush(self._running, (self._now + seconds, len(self.asked), attempt, outcome))

    def get(self, block, timeout=None):
        if not block:
            raise Empty
        self._now, _, attempt, outcome = heapq.heappop(self._running)
        os.makedirs(f"{attempt.folder}/{WORK}")
        return Ended(attempt, outcome)

    def get_nowait(self):
        raise Empty

    def empty(self):
        return True

    def put(self, event):
        raise AssertionError(f"nothing should run in the background, but {event} did")

    def lane_of(self, kind):
        return Lane.CLUSTER

    def grant(self, kind, asked):
        return asked

    def start(self): ...

    def abandon(self, task): ...

    def stop(self, detach): ...


if __name__ == "__main__":
    for spread in SPREADS:
        for noise in (0.05, 0.1):
            with tempfile.TemporaryDirectory() as top:
                runs = [Cohort(seed, spread=spread, noise=noise).run(f"{top}/{seed}") for seed in range(20)]
            shares, retried = [one.share for one in runs], [one.retried for one in runs]
            print(
                f"{spread}, noise {noise:.0%}: reserved {median(shares):.2f} (at most {max(shares):.2f}; "
                f"needed {median(one.least_share for one in runs):.2f}), "
                f"retried {median(retried):.1%} (at most {max(retried):.1%})"
            )
