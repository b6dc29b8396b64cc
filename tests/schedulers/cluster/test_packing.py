"""Which tasks share a job."""

import pytest

from harness import eventually
from schedulers.cluster import dispatcher, packing
from schedulers.cluster.packing import LONG, MOST_WORK, WIDTH, Backlog
from schedulers.testing.bench import log_of
from steps.attempt import Attempt, Failure, Resources

JOB = 'echo "${SLURM_JOB_ID:-$JOB_ID.$SGE_TASK_ID}"'


def backlog_of(number, **fields):
    backlog = Backlog()
    for n in range(number):
        backlog.add(Attempt(f"s/{n}", "s", f"/{n}", "true", **fields), now=0)
    return backlog


def sizes(backlog, room=1000, live=0):
    plan = backlog.take(10, lambda _: room, WIDTH, lambda _: live)
    return [len(pack) for pack in plan.packs] if plan else []


def test_a_new_step_is_measured_by_single_tasks_before_any_is_packed():
    backlog = backlog_of(2000)
    assert sizes(backlog) == [1] * WIDTH
    assert sizes(backlog) == []
    backlog.paces["s"].recent.append(0.01)
    assert sizes(backlog) == [(2000 - WIDTH) // WIDTH] * WIDTH


def test_a_step_found_to_be_long_is_not_packed():
    backlog = backlog_of(100)
    backlog.paces["s"].recent.extend([0.01, 0.01, LONG])
    assert sizes(backlog) == [1] * 100


@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"expected_seconds": LONG}, [1] * 25),
        ({"expected_seconds": 0.01}, [25]),
        ({"expected_seconds": 0.01, "pack": 1}, [1] * 25),
        ({"expected_seconds": 3600, "pack": 10}, [10, 10, 5]),
    ],
)
def test_earlier_durations_decide_unless_a_number_is_set(fields, expected):
    assert sizes(backlog_of(25, **fields)) == expected


def test_no_pack_holds_much_more_than_a_minute_of_work():
    assert sizes(backlog_of(1200, expected_seconds=5)) == [MOST_WORK // 5] * 100


def test_tiny_tasks_share_few_jobs_and_keep_their_own_logs(bench, cluster):
    attempts = [bench.attempt(n, f"echo {n}; {JOB}; test {n} != 77") for n in range(200)]
    outcomes = bench.finish(bench.started(cluster), attempts)
    said = [log_of(attempt).split() for attempt in attempts]
    assert [key for key, outcome in outcomes.items() if outcome.failure] == ["77"]
    assert [int(words[0]) for words in said] == [*range(200)]
    assert len({words[1] for words in said}) <= 2 * WIDTH + 8


@pytest.mark.parametrize("expected_seconds", [None, 0.01], ids=["unmeasured", "thought short"])
def test_long_tasks_do_not_wait_behind_each_other(bench, slurm, monkeypatch, expected_seconds):
    for module in (dispatcher, packing):
        monkeypatch.setattr(module, "LONG", 1.0)
    monkeypatch.setattr(packing, "WIDTH", 2)
    lane = bench.started(slurm)
    lane.submit(bench.attempt(n, f"pause {n}", expected_seconds=expected_seconds) for n in range(6))
    bench.reached(*range(6))
    bench.resume(*range(6))
    assert [outcome.failure for outcome in bench.finish(lane).values()] == [None] * 6


def test_cancelling_one_task_of_a_pack_spares_the_others(bench, cluster):
    script = 'echo {0} >> "$SCRATCH/ran"; test {0} != 1 || pause 1'
    attempts = [bench.attempt(n, script.format(n), pack=5) for n in range(5)]
    lane = bench.started(cluster)
    lane.submit(attempts)
    bench.reached(1)
    lane.cancel([attempts[1].task, attempts[3].task])
    outcomes = bench.finish(lane)
    assert {key: one.failure for key, one in outcomes.items() if one.failure} == dict.fromkeys(
        "13", Failure.CANCELLED
    )
    assert bench.lines("ran") == [*"0124"]
    eventually(lambda: not cluster.jobs(bench.step))


def test_the_time_limit_is_each_tasks_own_and_not_the_packs(bench, gridengine):
    attempts = [bench.attempt(n, f"sleep 2.1; {JOB}", resources=Resources(seconds=4), pack=2) for n in "ab"]
    outcomes = bench.finish(bench.started(gridengine), attempts)
    assert [outcome.failure for outcome in outcomes.values()] == [None, None]
    assert len({*map(log_of, attempts)}) == 2
