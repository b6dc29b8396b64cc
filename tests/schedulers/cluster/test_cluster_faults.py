"""Faults of the cluster itself, through `wf run`. Each test has a cluster of its own."""

import re
import signal
import time
from contextlib import closing

import pytest
from clusters.bench import Site
from clusters.fixtures import private_cluster, wrap_programs

from harness import eventually

pytestmark = pytest.mark.slow


@pytest.fixture(params=["drmaa", "slurm"])
def own(request, project):
    with private_cluster(request.param) as cluster, closing(Site(project, cluster)) as site:
        yield site


def test_no_job_is_declared_dead_while_the_scheduler_is_down_for_a_minute(own):
    own.pipeline("abc", "pause $n")
    own.profile(pack=1, max_jobs=2, grace=2)
    run = own.start()
    eventually(lambda: len(own.ran) == 2)
    meanwhile = own.ran[0]
    own.cluster.control("stop", own.cluster.master)
    own.resume(meanwhile)
    time.sleep(60)
    assert own.done == [meanwhile]
    own.cluster.control("start", own.cluster.master)
    own.resume(*"abc")

    err = own.project.finish(run).err
    assert own.ran == own.done == [*"abc"]
    assert err.count("does not answer; jobs go on") == err.count("answers again") == 1


def test_a_run_that_starts_while_the_scheduler_is_down_waits_for_it(own):
    own.pipeline("ab")
    own.cluster.control("stop", own.cluster.master)
    run = own.start()
    assert any("wf waits" in line for line in run.stderr)
    own.cluster.control("start", own.cluster.master)
    own.project.finish(run)
    assert own.ran == own.done == ["a", "b"]


def test_jobs_end_and_are_lost_rightly_while_accounting_is_down_for_a_minute(own):
    own.pipeline("ab", 'if mkdir "$SCRATCH/once.$n"; then pause $n; fi')
    own.profile(pack=1, grace=2)
    run = own.start()
    own.reached("a", "b")
    if own.cluster.scheduler == "slurm":
        own.cluster.control("stop", "slurmdbd")
    else:
        own.cluster.configure(reporting_params="accounting=false")
    own.cluster.control("exec", "head", "kill", "-KILL", own.worker_of("b")[1])
    time.sleep(60)
    own.resume("a")
    own.project.finish(run)
    assert (own.ran, own.done) == (["a", "b", "b"], ["a", "b"])


def test_a_job_on_a_dead_node_is_resubmitted(own):
    own.pipeline("a", 'if mkdir "$SCRATCH/once"; then pause a; fi')
    own.profile(grace=2)
    if own.cluster.scheduler == "drmaa":
        own.cluster.configure(max_unheard="00:00:15")
    run = own.start()
    own.reached("a")
    node, worker = own.worker_of("a")
    own.cluster.control("stop", node)
    # The worker's parent first, so that nothing is left to report its end.
    own.cluster.control("exec", node, "sh", "-c", f"kill -KILL $(ps -o ppid= {worker}) {worker}")
    if own.cluster.scheduler == "slurm":
        # Slurm would do this itself after SlurmdTimeout.
        own.cluster.command("scontrol", "update", f"nodename={node}", "state=down", "reason=dead")
    own.project.finish(run)
    assert (own.ran, own.done) == (["a", "a"], ["a"])


def test_a_job_id_that_now_is_anothers_is_left_alone(own):
    own.pipeline("a", 'if mkdir "$SCRATCH/once"; then pause a; fi')
    own.profile(grace=2)
    run = own.start()
    own.reached("a")
    [(job_id, _)] = own.cluster.listing()
    run.kill()
    own.cluster.control("down")
    own.cluster.control("up")
    own.cluster.submit_held("theirs")

    own.run()
    assert (own.ran, own.done) == (["a", "a"], ["a"])
    assert (job_id, "theirs") in own.cluster.listing()


@pytest.mark.parametrize("scheduler", ["drmaa", "slurm"])
def test_100_tasks_finish_where_the_site_allows_10_jobs(project, scheduler):
    with private_cluster(scheduler, "AccountingStorageEnforce=limits") as cluster:
        if scheduler == "slurm":
            # The others lift the limits of 0 that root's association has here.
            limits = ("MaxSubmitJobsPerUser=10", "MaxJobsPerUser=10", "MaxWall=60", "GrpJobs=100")
            cluster.command("sacctmgr", "-i", "modify", "qos", "normal", "set", *limits)
        else:
            # Grid Engine counts an array as one job, and limits its size apart.
            cluster.configure(max_u_jobs=10, max_aj_tasks=4)
        site = Site(project, cluster)
        site.pipeline(range(100), 'until [ -e "$SCRATCH/all.go" ]; do sleep 1; done')
        site.profile(pack=1)
        run = site.start()
        assert any("takes no more jobs" in line for line in run.stderr)
        site.resume("all")
        assert "takes no more jobs" not in project.finish(run).err
        assert site.ran == site.done == sorted(map(str, range(100)))


def test_2000_live_jobs_take_one_query_a_listing(own):
    programs = ("squeue", "sacct", "scancel") if own.cluster.scheduler == "slurm" else ("qstat", "qacct")
    noting = dict.fromkeys(programs, 'echo "${0##*/} $*" >> "$SCRATCH/calls"; exec "$real" "$@"')
    own.project.env["PATH"] = wrap_programs(own.scratch / "bin", noting)
    own.pipeline(range(2000))
    own.profile(pack=1, native=own.cluster.hold)
    began = time.monotonic()
    run = own.start()
    eventually(lambda: len(own.jobs()) == 2000)
    eventually(lambda: len(own.lines("calls")) >= 4)

    calls = own.lines("calls")
    # Listings are at least 2 s apart, and are one command that names no job.
    assert len(calls) <= (time.monotonic() - began) / 2 + 1
    assert len({*calls}) == 1 and re.match("squeue|qstat", calls[0])
    run.send_signal(signal.SIGINT)
    own.project.finish(run, 130)
    assert own.jobs() == []
