"""A world in which the real engine meets random pipelines, failures, crashes and edits.

Only the lanes are stood in for: they run attempts in this process, in a seeded order.
"""

import hashlib
import json
import os
import random
from collections import deque
from pathlib import Path
from queue import Empty
from types import SimpleNamespace

import msgspec

import workflow
from schedulers.combined import Lane
from schedulers.protocol import Ended, Started
from steps.attempt import RECORD, WORK, Failure, Outcome
from steps.outputs import collect_outputs
from steps.run.execute import InputGuard
from workflow.engine import run as session
from workflow.engine.options import Observer, Options
from workflow.state.journal import Journal
from workflow.state.layout import Layout

LEVELS = [(), ("sample",), ("sample", "chunk")]


class Crash(BaseException):
    pass


def mixed(*parts):
    return hashlib.md5(repr(parts).encode()).hexdigest()[:8]


class Design:
    """A random pipeline, and what each of its tasks should write."""

    def __init__(self, chance):
        self.chance = chance
        self.inputs = dict.fromkeys("abc"[: chance.randint(1, 3)], "0")
        self.steps = {}
        for _ in range(chance.randint(2, 6)):
            self.add_step()

    def add_step(self):
        chance = self.chance
        is_splitter = "split" not in self.steps and chance.random() < 0.3
        is_temp = chance.random() < 0.4
        self.steps["split" if is_splitter else f"s{len(self.steps)}"] = SimpleNamespace(
            each=LEVELS[1] if is_splitter else chance.choice(LEVELS[: 3 if "split" in self.steps else 2]),
            needs=chance.sample(list(self.steps), min(len(self.steps), chance.randint(0, 3))),
            version=0,
            is_temp=is_temp,
            ignores_version=chance.random() < 0.3,
            varies=is_temp and chance.random() < 0.3,
            retries=chance.randint(0, 1),
        )

    def edit(self):
        chance, kind = self.chance, self.chance.randrange(5)
        if kind == 0:
            self.add_step()
        elif kind == 1:
            self.inputs[chance.choice("abcd")] = str(chance.randrange(2))
        elif kind == 2 and len(self.inputs) > 1:
            del self.inputs[chance.choice(list(self.inputs))]
        else:
            chance.choice(list(self.steps.values())).version = chance.randrange(3)

    def write(self, folder):
        rows = [{"sample": sample, "file": f"{sample}.in"} for sample in self.inputs]
        tables, steps = {"samples": {"values": rows, "paths": ["file"]}}, {}
        for name, step in self.steps.items():
            reads = [f"${{{{ {need}.o[*]? }}}}" for need in step.needs] or ["${{ file[*] }}"]
            out = {"o": {"path": "o", "temp": step.is_temp}, "kept": "kept"}
            script = f"v{step.version} {' '.join(reads)}"
            steps[name] = {"each": list(step.each), "out": out, "retries": step.retries, "run": script}
        if "split" in steps:
            tables["chunks"] = {"file": "${{ split.kept }}", "columns": ["chunk"]}
        (folder / "p.yaml").write_text(json.dumps({"tables": tables, "steps": steps}))
        for sample, text in self.inputs.items():
            (folder / f"{sample}.in").write_text(text)

    def content(self, task, version, inputs):
        step = self.steps[task.partition("/")[0]]
        return mixed(task, None if step.ignores_version else version, inputs)

    def check(self, written):
        """`written` gives what a task's current result was written with. Returns the tasks."""
        keys = {(): [()], LEVELS[1]: [(sample,) for sample in self.inputs]}
        if "split" in self.steps:
            keys[LEVELS[2]] = [(s, chunk) for s in self.inputs for chunk in chunks_of(written(f"split/{s}"))]
        tasks = []
        for name, step in self.steps.items():
            for key in keys[step.each]:
                inputs = [
                    written("/".join([need, *other]))
                    for need in step.needs
                    for other in keys[self.steps[need].each]
                    if other[: len(key)] == key[: len(other)]
                ]
                if not step.needs:
                    inputs = [text for sample, text in self.inputs.items() if key[:1] in ((), (sample,))]
                tasks.append(task := "/".join([name, *key]))
                assert written(task)[:8] == self.content(task, step.version, inputs), task
        return tasks


def inputs_of(job):
    return [Path(path).read_text() for path in job.inputs if not path.endswith(".index")]


def chunks_of(content):
    return [str(number) for number in range(int(mixed(content), 16) % 4)]


class World:
    """Stands in for a session's lanes and for its queue of events."""

    def __init__(self, seed, folder, monkeypatch):
        self.chance = random.Random(seed)
        self.folder, self.layout = folder, Layout(folder / "results")
        self.design = Design(self.chance)
        self.has_cluster = self.chance.random() < 0.5
        self.scheduler = self
        self.jobs, self.outcomes, self.started = {}, {}, set()
        self.written, self.succeeded = {}, {}
        self.trouble, self.fuse = 0.0, None
        monkeypatch.setattr(session, "Lanes", lambda *_: self)
        monkeypatch.setattr(session, "SimpleQueue", lambda: self)
        monkeypatch.setattr(session, "end_orphans", lambda *_: 0)
        monkeypatch.setattr(os, "fsync", lambda _: None)
        for name in ("rename", "unlink", "rmdir"):
            monkeypatch.setattr(os, name, self._fused(getattr(os, name)))
        monkeypatch.setattr(Journal, "flush", self._fused(Journal.flush))

    def _fused(self, function):
        def fused(*arguments, **keywords):
            # This process outlives its crashes, so a lock that it had half taken would look alive.
            if self.fuse is not None and self.layout.lock not in str(arguments[0]):
                self.fuse -= 1
                if self.fuse < 0:
                    self.fuse = None
                    raise Crash
            return function(*arguments, **keywords)

        return fused

    def play(self):
        chance = self.chance
        self.design.write(self.folder)
        for _ in range(chance.randint(1, 5)):
            self.trouble = chance.choice([0.0, 0.0, 0.2])
            self.fuse = chance.choice([None, chance.randrange(60)])
            self.run(chance.choice([(), (), (chance.choice(list(self.design.steps)),)]))
            if chance.random() < 0.6:
                self.design.edit()
                self.design.write(self.folder)
                self.succeeded.clear()
        self.trouble, self.fuse = 0.0, None
        # A job that failed while nobody watched is reported by the run that adopts it.
        self.outcomes = {folder: outcome for folder, outcome in self.outcomes.items() if not outcome.failure}
        self.jobs = {
            n: job
            for n, job in self.jobs.items()
            if job.folder in self.outcomes or not os.path.exists(job.folder)
        }
        assert self.run(()).state == "succeeded"
        self.check()
        assert self.run(()).totals["submitted"] == 0

    def run(self, targets):
        self.events = deque()
        options = Options(self.layout.results, targets, fail_fast=self.chance.random() < 0.2)
        try:
            report = session.Session(workflow.load(self.folder / "p.yaml"), options, Observer()).run()
        except Crash:
            self.started.clear()
            if not self.has_cluster:
                self.jobs.clear()
            for job in list(self.jobs.values()):
                if self.chance.random() < 0.5 and job.folder not in self.outcomes:
                    self.execute(job)
            return None
        finally:
            self.fuse = None
        assert not report.errors, report.errors
        assert report.totals["submitted"] == report.totals["done"] and not report.totals["running"]
        return report

    def check(self):
        results = Journal(self.layout).results

        def written(task):
            return self.written[self.layout.attempt(results[task].attempt)]

        for task in self.design.check(written):
            path = Path(self.layout.current(task), "o")
            if self.design.steps[task.partition("/")[0]].is_temp:
                assert os.listdir(path.parent) == ["kept"], task
            else:
                assert path.read_text() == written(task), task

    def execute(self, job):
        work = Path(job.folder, WORK)
        work.mkdir(parents=True)
        step = self.design.steps[job.step]
        if changed := InputGuard(job).changed(has_run=False):
            assert not self.is_watched(job), f"{job.task} lost {changed}"
            outcome = Outcome(Failure.LOST, "its input changed")
        elif self.chance.random() < self.trouble:
            outcome = Outcome(self.chance.choice([Failure.COMMAND, Failure.LOST]), "trouble")
        else:
            inputs = inputs_of(job)
            content = self.design.content(job.task, int(job.command.splitlines()[-1][1]), inputs)
            content += mixed(self.chance.random()) if step.varies else ""
            self.written[job.folder] = content
            (work / "o").write_text(content)
            (work / "o.index").touch()
            (work / "kept").write_text("\n".join(["chunk", *chunks_of(content)]))
            outcome = Outcome(None, "", 0, *collect_outputs(str(work), job))
            self.succeeded.setdefault((job.task, tuple(inputs), job.command.splitlines()[-1]), []).append(
                job.folder
            )
        if self.has_cluster:
            Path(job.folder, RECORD).write_bytes(msgspec.json.encode(outcome))
        self.outcomes[job.folder] = outcome

    def is_watched(self, job):
        return job.folder in self.started

    def assert_not_done_before(self, job):
        """Unless it is to remake a temp output."""
        identity = job.task, tuple(inputs_of(job)), job.command.splitlines()[-1]
        if earlier := self.succeeded.get(identity):
            journal = Journal(self.layout)
            kept = [journal.results.get(job.task), *journal.stale.get(job.task, ())]
            is_committed = any(result and self.layout.attempt(result.attempt) in earlier for result in kept)
            is_gone = not Path(self.layout.current(job.task), "o").exists() and job.task in journal.results
            assert not (is_committed or self.has_cluster) or (
                self.design.steps[job.step].is_temp and is_gone
            ), job.task

    # The lanes.
    def start(self):
        self.earlier_jobs, self.jobs = self.jobs, {}

    def abandon(self, task):
        self.earlier_jobs.pop(task, None)

    def stop(self, *, detach):
        self.jobs = self.earlier_jobs | self.jobs if detach else {}
        self.earlier_jobs = {}

    def lane_of(self, kind):
        return Lane.CLUSTER if self.has_cluster else Lane.POOL

    def grant(self, kind, asked):
        return asked

    def submit(self, attempts):
        for job in attempts:
            assert job.task not in self.jobs
            if job.folder not in self.outcomes:
                self.assert_not_done_before(job)
            self.jobs[job.task] = job

    def cancel(self):
        self.events.extend(Ended(job, Outcome(Failure.CANCELLED)) for job in self.jobs.values())
        self.jobs.clear()

    # The queue.
    def put(self, event):
        self.events.append(event)

    def get_nowait(self):
        return self.get(block=False)

    def get(self, block, timeout=None):
        if self.events:
            return self.events.popleft()
        if not self.jobs or not (block or self.chance.random() < 0.3):
            assert not block, "the engine waits for nothing"
            raise Empty
        job = self.chance.choice(list(self.jobs.values()))
        if job.folder not in self.started:
            self.started.add(job.folder)
            return Started(job)
        if job.folder not in self.outcomes:
            self.execute(job)
        return Ended(self.jobs.pop(job.task), self.outcomes[job.folder])
