"""What the real schedulers are asked for, and what a job finds when it starts."""

import os
import re
import stat
from collections import Counter

import pytest
from clusters.bench import Bench

from harness import eventually
from schedulers.testing.bench import log_of
from steps.attempt import Failure, Kind, Resources


def request_for(bench, cluster, resources, kind=Kind.STANDARD, **settings):
    lane = bench.started(cluster, native=cluster.hold, **settings)
    lane.submit(bench.attempt("a", resources=resources, kind=kind))
    [name] = eventually(lambda: cluster.jobs(bench.step))
    return " ".join(cluster.describe(name).split())


@pytest.mark.parametrize(
    ("site", "memory"),
    [
        ({"account": "lab"}, "h_vmem=4096M"),
        ({"account": "lab", "memory_resource": "h_rss", "memory_per_slot": False}, "h_rss=32768M"),
    ],
)
def test_grid_engine_is_asked_for_memory_by_slot_unless_the_site_differs(bench, gridengine, site, memory):
    asked = Resources(8, 32 * 1024, 5400, hosts=("node1", "node2"), native="-ac origin=step")
    request = request_for(bench, gridengine, asked, queue="all.q", drmaa=site)
    for words in (
        memory,
        "smp range: 8",
        "h_rt=5400",
        "hard_queue_list: all.q",
        "account: lab",
        "origin=step",
    ):
        assert words in request
    assert "hostname=node1|node2" in request


def test_slurm_is_asked_for_one_of_the_named_nodes(bench, slurm):
    asked = Resources(4, 3000, 5400, "main", ("node1", "node3"), "--comment='two words'")
    request = request_for(bench, slurm, asked, Kind.EXCLUSIVE, queue="other")
    for words in (
        *("CPUs/Task=4", "MinMemoryNode=3000M", "TimeLimit=01:30:00", "Partition=main"),
        *("ExcNodeList=node2", "NumNodes=1", "Comment=two words", "OverSubscribe=NO", "Requeue=0"),
    ):
        assert words in request


def test_tasks_that_ask_alike_go_in_one_array(bench, cluster):
    lane = bench.started(cluster, native=cluster.hold)
    asked = [Resources(cpus=1)] * 30 + [Resources(cpus=2)] * 5
    lane.submit(bench.attempt(n, resources=one, pack=1) for n, one in enumerate(asked))
    eventually(lambda: len(cluster.jobs(bench.step)) == 35)
    assert sorted(Counter(cluster.jobs(bench.step)).values()) == [5, 30]
    assert lane.counts(bench.step).running == 0

    lane.stop()
    assert cluster.jobs(bench.step) == []
    assert os.listdir(bench.jobs) == ["inbox"]


def test_max_jobs_is_never_exceeded_and_urgent_tasks_go_first(bench, cluster):
    lane = bench.started(cluster, max_jobs=3)
    lane.submit(bench.attempt(n, f"pause {n}", pack=1, priority=n) for n in range(6))
    bench.reached(3, 4, 5)
    seen = [len(cluster.jobs(bench.step))]
    bench.resume(*range(6))
    eventually(lambda: seen.append(len(cluster.jobs(bench.step))) or lane.totals().done == 6)
    assert (max(seen), lane.totals().failed) == (3, 0)


def test_an_odd_folder_and_odd_variables_arrive_intact(tmp_path, cluster):
    bench = Bench(tmp_path / """a b 'c' "d" $(e) %j $JOB_ID:é,*""")
    odd = "-Dx=1, 'y'\n$(z) é" + "x" * 20_000
    bench.environment |= {"JAVA_TOOL_OPTIONS": odd, "LD_LIBRARY_PATH": "/opt/lib", "HOSTNAME": "login"}
    script = 'printf "%s|" "$JAVA_TOOL_OPTIONS" "$LD_LIBRARY_PATH" "${GLIBC_TUNABLES-}${MALLOC_ARENA_MAX-}"'
    attempts = [bench.attempt(n, f"{script} $HOSTNAME") for n in range(2)]
    with bench.lane(cluster) as lane:
        outcomes = bench.finish(lane, attempts)
    for attempt, outcome in zip(attempts, outcomes.values(), strict=True):
        assert outcome.failure is None
        assert re.fullmatch(re.escape(f"{odd}|/opt/lib||") + r"node\d\|", log_of(attempt))


def test_a_secret_waits_in_a_private_file_that_goes_when_the_job_starts(bench, cluster):
    def holders():
        return [path for path in bench.jobs.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]

    lane = bench.started(cluster, secrets={"TOKEN": "hunter2", "OTHER": "x"}, native=cluster.hold)
    attempt = bench.attempt("a", 'echo "$TOKEN ${#TOKEN} ${OTHER-none}"; pause a', secrets=("TOKEN",))
    lane.submit(attempt)
    [name] = eventually(lambda: cluster.jobs(bench.step))
    assert [stat.S_IMODE(path.stat().st_mode) for path in holders()] == [0o600]
    assert "hunter2" not in cluster.describe(name)

    cluster.release(name)
    bench.reached("a")
    assert holders() == []
    bench.resume("a")
    assert bench.finish(lane)["a"].failure is None
    assert log_of(attempt) == "******* 7 none\n"


def test_a_request_that_no_node_can_meet_is_refused_and_other_steps_go_on(bench, cluster):
    lane = bench.started(cluster)
    lane.submit(bench.attempt("a", step="other"))
    outcomes = bench.finish(lane, [bench.attempt(n, resources=Resources(cpus=99)) for n in range(40)])
    assert {outcome.failure for outcome in outcomes.values()} == {Failure.REFUSED}
    assert re.search("no suitable queues|PartitionConfig", outcomes["39"].message)
    assert lane.wait("other", 90) == "succeeded"
