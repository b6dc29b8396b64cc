"""A job that has finished its tasks takes others."""

import pytest

from harness import eventually
from schedulers.cluster import refilling
from schedulers.cluster.packing import Backlog
from schedulers.cluster.refilling import fits
from schedulers.testing.bench import log_of
from steps.attempt import Attempt, Kind, Resources
from steps.job import JobFiles

JOB = 'echo "${SLURM_JOB_ID:-$JOB_ID.$SGE_TASK_ID}"'
HOUR = {"seconds": 3600}


def attempt(n=0, **fields):
    return Attempt(f"s/{n}", "s", f"/{n}", "true", **fields)


@pytest.mark.parametrize(
    ("asked", "has", "age", "if_short", "otherwise"),
    [
        ({}, {}, 1, True, True),
        ({}, {}, 61, True, False),
        ({}, {}, 601, False, False),
        ({"cpus": 1}, {"cpus": 8}, 1, True, False),
        ({"cpus": 8}, {"cpus": 1}, 1, False, False),
        ({"memory_mb": 100}, {"memory_mb": 200}, 1, True, False),
        ({"memory_mb": 200}, {"memory_mb": 100}, 1, False, False),
        ({}, {"memory_mb": 100}, 1, False, False),
        ({"queue": "long"}, {}, 1, False, False),
        ({"native": "-A other"}, {}, 1, False, False),
        ({}, {"gpus": 1}, 1, False, False),
        (HOUR, {}, 1, False, False),
        ({}, HOUR, 1, False, False),
        ({"seconds": 3601}, HOUR, 1, False, False),
        (HOUR, HOUR, 59, True, True),
        (HOUR, HOUR, 61, True, False),
        ({"seconds": 1800}, HOUR, 1000, True, True),
        ({"seconds": 60}, HOUR, 1201, False, False),
    ],
)
def test_what_fits_a_job(asked, has, age, if_short, otherwise):
    new, first = attempt(resources=Resources(**asked)), attempt(resources=Resources(**has))
    assert [fits(new, first, age, is_short) for is_short in (True, False)] == [if_short, otherwise]


@pytest.mark.parametrize("fields", [{"secrets": ("KEY",)}, {"kind": Kind.EXCLUSIVE}])
def test_secrets_and_whole_nodes_are_not_shared(fields):
    assert not fits(attempt(**fields), attempt(), 1, True)
    assert not fits(attempt(), attempt(**fields), 1, True)


@pytest.mark.parametrize(("seconds", "expected"), [(None, 1), (3600, 1), (0.5, 25), (5, 12)])
def test_a_job_takes_its_share_of_short_tasks_and_one_of_any_other(seconds, expected):
    backlog = Backlog()
    for n in range(100):
        backlog.add(attempt(n, expected_seconds=seconds), now=0)
    assert len(backlog.take_share(lambda _: True, jobs=4)[0]) == expected


def test_either_the_worker_leaves_or_the_job_is_refilled(tmp_path):
    files = JobFiles(str(tmp_path), 1)
    assert files.refill(1, [attempt()])
    assert not files.decline_refill(1)
    assert files.read_refill(1) == [attempt()]
    assert files.decline_refill(2)
    assert not files.refill(2, [attempt()])
    assert [files.was_refilled(n) for n in (1, 2, 3)] == [True, False, False]


@pytest.fixture
def patient(monkeypatch):
    monkeypatch.setattr(refilling, "_PATIENCE", 60)


@pytest.mark.usefixtures("patient")
@pytest.mark.parametrize(
    ("script", "fields", "jobs"), [(JOB, {}, 1), (f"{JOB}; false", {}, 2), (JOB, {"pack": 1}, 2)]
)
def test_the_next_task_gets_the_job_unless_one_failed_or_pack_is_set(bench, cluster, script, fields, jobs):
    lane, first, second = (
        bench.started(cluster),
        bench.attempt("a", script),
        bench.attempt("b", JOB, **fields),
    )
    bench.finish(lane, first)
    assert bench.finish(lane, second)["b"].failure is None
    assert len({log_of(first), log_of(second)}) == jobs
    eventually(lambda: not cluster.jobs(bench.step))


@pytest.mark.usefixtures("patient")
def test_a_later_run_adopts_the_task_of_a_refill(bench, cluster):
    lane, first = bench.started(cluster), bench.attempt("a", JOB)
    second = bench.attempt("b", f'{JOB}; echo b >> "$SCRATCH/ran"; pause b')
    bench.finish(lane, first)
    lane.submit(second)
    bench.reached("b")
    lane.stop(detach=True)
    later = bench.started(cluster)
    assert later.earlier_jobs() == {second.task: second}
    bench.resume("b")
    assert bench.finish(later, second)["b"].failure is None
    assert (bench.lines("ran"), log_of(second)) == (["b"], log_of(first))


@pytest.mark.usefixtures("patient")
def test_an_idle_job_takes_the_task_of_one_that_is_queued(bench, slurm, monkeypatch):
    monkeypatch.setattr(refilling, "_LONG_WAIT", 0)
    lane, first, second = bench.started(slurm), bench.attempt("a", f"{JOB}; pause a"), bench.attempt("b", JOB)
    lane.submit(first)
    bench.reached("a")
    monkeypatch.setattr(lane._backend, "native_options", lambda *_: ["--begin=now+1hour"])
    lane.submit(second)
    eventually(lambda: len(slurm.jobs(bench.step)) == 2)
    bench.resume("a")
    assert bench.finish(lane)["b"].failure is None
    assert log_of(second) == log_of(first)
    eventually(lambda: not slurm.jobs(bench.step))


def test_a_chain_of_steps_shares_jobs(project, cluster):
    steps = [f"s0: {{out: {{o: o}}, run: '{JOB} > o'}}"]
    steps += [f"s{n}: {{out: {{o: o}}, run: '(cat ${{{{ s{n - 1}.o }}}}; {JOB}) > o'}}" for n in range(1, 12)]
    project.pipeline("steps:\n" + "".join(f"  {step}\n" for step in steps))
    project.env |= cluster.env
    project.run("--scheduler", cluster.scheduler)
    jobs = project.result("s11/o").split()
    assert len(jobs) == 12
    assert len(set(jobs)) < 9
