"""What real sites do to jobs: limits, maintenance, preemption, suspension, control groups and prologs."""

import itertools
import os
import re
import subprocess
import sys
from contextlib import closing, contextmanager

import pytest
from clusters.bench import Site
from clusters.fixtures import private_cluster, wrap_programs

from harness import WF, eventually

pytestmark = pytest.mark.full
on_slurm = pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
ONCE = 'if mkdir "$SCRATCH/once"; then pause a; fi'


@contextmanager
def own_site(project, scheduler="slurm", *conf, cgroups=False):
    with (
        private_cluster(scheduler, "\n".join(conf), cgroups) as cluster,
        closing(Site(project, cluster)) as site,
    ):
        yield site


def waiting(site, reason):
    """The first entry of `wf status` whose reason has these words."""

    def found():
        status = subprocess.run(
            [WF, "status", "--json"], cwd=site.project.root, capture_output=True, text=True
        )
        entries = site.project.wf("status", "--json").json["waiting"] if not status.returncode else []
        return next((one for one in entries if reason in one["reason"]), None)

    return eventually(found)


def job_of(site):
    return next(job for job, name in site.cluster.listing() if name.startswith(f"wf-{site.step}-"))


@on_slurm
@pytest.mark.parametrize("asked", [{"memory": "500G"}, {"cpus": 8}])
def test_a_job_too_large_for_any_node_is_refused_once_in_slurms_words(site, asked):
    site.pipeline("a", **asked)
    run = site.run(status=1)
    [failure] = run.json["failures"]
    assert failure["kind"] == "refused" and "node configuration is not available" in failure["message"]
    assert "again" not in run.err


def test_a_drained_partition_is_waited_for_and_holds_up_no_other(project):
    with own_site(project, "slurm", "PartitionName=closed Nodes=ALL State=DRAIN") as site:
        project.pipeline("steps: {a: {queue: closed, run: 'true'}, b: {out: {t: t}, run: 'touch t'}}")
        run = site.start()
        entry = waiting(site, "inactive or drain")
        assert (entry["task"], entry["job"], entry["needs_a_person"]) == ("a", "", True)
        eventually(lambda: project.has("b/t"))
        site.cluster.command("scontrol", "update", "partition=closed", "state=down")
        entry = waiting(site, "PartitionDown")
        assert entry["needs_a_person"] and [entry["job"]] == [job for job, _ in site.cluster.listing()]
        assert re.search(
            rf"waiting: a, in job {entry['job']}, for \d+s: PartitionDown", project.wf("status").out
        )
        assert any("will not start until a person acts: PartitionDown" in line for line in run.stderr)
        site.cluster.command("scontrol", "update", "partition=closed", "state=up")
        assert project.finish(run).json["waiting"] == []


def test_a_disabled_grid_engine_queue_is_waited_for(project):
    with own_site(project, "drmaa") as site:
        site.cluster.command("qmod", "-d", "all.q")
        site.pipeline("a")
        run = site.start()
        assert waiting(site, "enabled")["needs_a_person"]
        site.cluster.command("qmod", "-e", "all.q")
        project.finish(run)


def test_limits_are_kept_to_with_few_calls_and_one_that_allows_no_job_fails(project):
    with own_site(project, "slurm", "AccountingStorageEnforce=limits") as site:

        def limit(*values):
            site.cluster.command("sacctmgr", "-i", "modify", "qos", "normal", "set", *values)

        # The others lift the limits of 0 that root's association has here.
        limit("MaxSubmitJobsPerUser=3", "MaxJobsPerUser=10", "MaxWall=60", "GrpJobs=100")
        project.wf("init", "--profile", "made.yaml", "--scheduler", "slurm")
        made = (project.root / "made.yaml").read_text()
        assert (
            "max: {cpus: 4, memory: 4000M, time: 1h}" in made
            and "max_jobs: 3" in made
            and "queue: main" in made
        )

        noting = '"$real" "$@" || { echo refused >> "$SCRATCH/calls"; exit 1; }'
        project.env["PATH"] = wrap_programs(site.scratch / "bin", {"sbatch": noting})
        site.pipeline(range(12))
        site.profile(pack=1)
        site.run()
        assert len(site.done) == 12 and 0 < len(site.lines("calls")) < 12

        limit("MaxSubmitJobsPerUser=0")
        [failure, *_] = site.run("--force", site.step, status=1).json["failures"]
        assert "though you have no other there" in failure["message"] and "MaxSubmit" in failure["message"]


@pytest.mark.parametrize("mode", ["CANCEL", "REQUEUE"])
def test_a_task_outlives_more_preemptions_than_a_lost_job_would_and_uses_no_retry(project, mode):
    partitions = "PartitionName=high Nodes=node1 PriorityTier=9", "PartitionName=low Nodes=node1"
    with own_site(
        project, "slurm", "PreemptType=preempt/partition_prio", f"PreemptMode={mode}", *partitions
    ) as site:
        script = 'try=$(wc -l < "$SCRATCH/ran"); test ${{ task.attempt }} = 1; ((try > 4)) || pause $try'
        site.pipeline("a", script, queue="low", native="--requeue" if mode == "REQUEUE" else "")
        run = site.start()
        for number in range(1, 5):
            site.reached(number)
            site.cluster.command(
                "sbatch", "--partition=high", "--exclusive", "--output=/dev/null", "--wrap=true"
            )
        assert project.finish(run).err.count("had to make way") == 4
        assert site.done == ["a"]
        eventually(lambda: not site.jobs())


def test_a_job_that_is_requeued_and_starts_again_unseen_ends_at_once_and_its_task_runs_in_another(site):
    site.pipeline("a", ONCE)
    run = site.start()
    site.reached("a")
    run.terminate()
    run.wait()
    job = job_of(site)
    if site.cluster.scheduler == "slurm":
        site.cluster.command("scontrol", "update", f"jobid={job}", "requeue=1")
        site.cluster.command("scontrol", "requeue", job)
        hasten = ("scontrol", "update", f"jobid={job}", "StartTime=now")
        eventually(lambda: site.cluster.command(*hasten, check=False) or not site.jobs(), pause=1)
    else:
        site.cluster.command("qmod", "-f", "-rj", job)
    eventually(lambda: not site.jobs())
    assert "had to make way" in site.run().err
    assert (site.ran, site.done) == (["a", "a"], ["a"])


@on_slurm
def test_time_that_a_job_spends_suspended_is_not_the_tasks(site):
    site.pipeline("a", "pause a", time="10s")
    run = site.start()
    site.reached("a")
    site.cluster.command("scontrol", "suspend", job := job_of(site))
    eventually(lambda: waiting(site, "SUSPENDED")["seconds"] > 14)
    site.cluster.command("scontrol", "resume", job)
    site.resume("a")
    site.project.finish(run)
    assert site.ran == ["a"]


def test_a_job_has_the_submitters_umask_and_raised_ulimits(site):
    site.pipeline("a", 'echo $(umask) $(ulimit -s) $(ulimit -n) > "$SCRATCH/seen"')
    command = "umask 027; ulimit -Ss $(ulimit -Hs); ulimit -Sn $(ulimit -Hn); ulimit -s; ulimit -n"
    command += f"; {WF} run pipeline.yaml --profile site.yaml"
    done = subprocess.run(
        ["bash", "-c", command], cwd=site.project.root, env=site.project.env, capture_output=True, text=True
    )
    assert site.lines("seen") == [" ".join(["0027", *done.stdout.split()])]


def test_what_a_prolog_sets_for_a_job_wins_and_sruns_settings_pass(project):
    prolog = project.write(
        "prolog",
        '#!/bin/sh\necho export LOCAL_SCRATCH=/local/$SLURM_JOB_ID\necho "export PATH=/site:$PATH"\n',
    )
    prolog.chmod(0o755)
    with own_site(project, "slurm", f"TaskProlog={prolog}") as site:
        project.env |= {"LOCAL_SCRATCH": "/login", "SLURM_MPI_TYPE": "pmi2", "SLURM_NTASKS_PER_NODE": "9"}
        project.env |= {"SBATCH_EXPORT": "NONE", "ENVIRONMENT": "mine"}
        words = "$LOCAL_SCRATCH $SLURM_MPI_TYPE ${SLURM_NTASKS_PER_NODE-none} $ENVIRONMENT $PATH"
        site.pipeline("a", f'echo {words} > "$SCRATCH/seen"')
        site.run()
        [seen] = site.lines("seen")
        assert re.fullmatch(rf"/local/\d+ pmi2 none mine /site:{re.escape(project.env['PATH'])}", seen)


def test_wf_inside_a_job_keeps_to_the_jobs_cpus_and_memory(project, slurm):
    project.pipeline(
        "steps: {a: {cpus: 2, memory: 2G, out: {t: t}, run: 'echo ${{ task.cpus }} ${{ task.memory_mb }} > t'}}"
    )
    options = ("--wait", "--mem=500M", f"--chdir={project.root}", "--output=/dev/null")
    slurm.command("sbatch", *options, f"--wrap={WF} run pipeline.yaml")
    assert project.result("a/t") == "1 500\n"


def test_with_control_groups_a_kill_for_memory_is_retried_with_twice_what_the_site_gave(project):
    with own_site(project, "slurm", "PartitionName=small Nodes=ALL DefMemPerCPU=150", cgroups=True) as site:
        hog = f"{sys.executable} -c 'x = b\"x\" * (200 << 20)'"
        site.pipeline(
            "a",
            f'echo ${{SLURM_MEM_PER_NODE-default}} $SLURM_JOB_ID >> "$SCRATCH/given"; {hog}',
            queue="small",
        )
        assert "ran out of memory" in site.run().err
        given, jobs = zip(*map(str.split, site.lines("given")), strict=True)
        assert given == ("default", "300")
        eventually(
            lambda: "OUT_OF_MEMORY" in site.cluster.command("sacct", "-nXP", "-o", "State", "-j", jobs[0])
        )


@on_slurm
@pytest.mark.parametrize("how", ["variable", "native"])
def test_jobs_on_another_cluster_are_followed_and_cancelled_there(site, how):
    """The wrappers stand for two clusters, of which the real one is the far one."""
    far = 'for w; do shift; [[ $w == --clusters=far ]] && far=1 || set -- "$@" "$w"; done; '
    scripts = dict.fromkeys(("squeue", "scancel", "sacct"), f'{far}[[ -z $far ]] || exec "$real" "$@"')
    scripts["sbatch"] = f'{far}id=$(env -u SBATCH_CLUSTERS "$real" "$@") && echo "$id;far"'
    site.project.env["PATH"] = wrap_programs(site.scratch / "bin", scripts)
    site.project.env |= {"SBATCH_CLUSTERS": "far"} if how == "variable" else {}
    site.pipeline("a", native="--hold" + " --clusters=far" * (how == "native"))
    run = site.start()
    assert waiting(site, "JobHeldUser")["job"] == f"{job_of(site)}@far"
    run.kill()
    run.wait()
    site.project.env.pop("SBATCH_CLUSTERS", None)
    site.project.wf("cancel")
    assert site.jobs() == []


@on_slurm
def test_listings_are_no_closer_than_the_profiles_floor(site):
    noting = {"squeue": 'echo $EPOCHREALTIME >> "$SCRATCH/calls"; exec "$real" "$@"'}
    site.project.env["PATH"] = wrap_programs(site.scratch / "bin", noting)
    site.pipeline("ab", "pause $n")
    site.profile(poll_interval="4s", max_jobs=1, pack=1)
    site.resume("a")
    run = site.start()
    eventually(lambda: len(site.lines("calls")) >= 3)
    calls = [*map(float, site.lines("calls"))]
    site.resume("b")
    site.project.finish(run)
    assert min(later - earlier for earlier, later in itertools.pairwise(calls)) >= 4


def test_generators_and_the_hashing_of_large_files_can_be_kept_off_this_host(site):
    project = site.project
    project.write("it's big.dat", os.urandom(3 << 20))
    project.pipeline("""
        steps:
          index: {kind: generator, in: {big: "it's big.dat"}, out: {t: t}, run: 'uname -n > t; wc -c < ${{ in.big }} >> t'}
    """)
    site.profile(offload={"generators": True, "hashing_over": "2M"})
    trace = ("strace", "-f", "-e", "trace=open,openat", "-o", site.scratch / "trace")
    words = [*trace, WF, "run", "pipeline.yaml", "--profile", "site.yaml"]
    done = subprocess.run(words, cwd=project.root, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0 and "warning" not in done.stderr, done.stderr
    assert project.result("index/t").split() in [[node, str(3 << 20)] for node in site.cluster.nodes]
    opened = (site.scratch / "trace").read_text()
    assert "pipeline.yaml" in opened and "big.dat" not in opened
    # The digest is the one that this host gets.
    (project.root / "it's big.dat").touch()
    assert project.run().submitted == {}


@pytest.mark.parametrize(("cluster", "is_advised"), [("drmaa", False), ("slurm", True)], indirect=["cluster"])
def test_the_report_suggests_no_memory_where_that_limits_address_space(site, is_advised):
    site.pipeline("a", "sleep 0.6")
    site.run()
    site.project.wf("report")
    page = (site.project.root / "report.html").read_text()
    assert (bool(re.search(r"memory: \d+M", page)), "limits address space" in page) == (
        is_advised,
        not is_advised,
    )


def test_a_job_that_waits_in_a_dead_queue_holds_up_no_other_and_moves_when_the_queue_is_mended(project):
    with own_site(project, "slurm", "PartitionName=dead Nodes=ALL State=DOWN") as site:
        pipeline = """
            tables: {t: {file: t.csv}}
            steps: {%s: {each: [n], memory: auto, out: {n: n.txt}, run: 'echo ${{ n }} > n.txt', queue: '${{ queue }}'}}
        """
        project.pipeline(pipeline % site.step)
        project.write("t.csv", "n,queue\n1,main\n2,main\n3,main\n4,main\n5,main\n6,dead\n")
        run = site.start()
        eventually(lambda: len(site.done) == 5)
        run.terminate()
        project.finish(run, 130)
        project.write("t.csv", "n,queue\n1,main\n2,main\n3,main\n4,main\n5,main\n6,main\n")
        assert site.run().submitted == {site.step: 1}

        site.pipeline("a")
        site.profile(queue="dead")
        run = site.start()
        waiting(site, "PartitionDown")
        run.terminate()
        project.finish(run, 130)
        site.profile(queue="main")
        assert "adopting" not in site.run().err and site.ran == ["a"] and site.jobs() == []


@on_slurm
def test_a_long_poll_interval_hides_no_refusal_and_native_memory_is_told_of(site):
    site.pipeline("a", memory="100M")
    site.profile(queue="mian", poll_interval="1h", native="--mem=300M")
    said = site.run(status=1).err
    assert "invalid partition" in said and "`native` has --mem=300M" in said
