"""Jobs that fail, vanish, hit a limit or are refused, through `wf run`."""

import sys
from pathlib import Path

import pytest
from clusters.fixtures import wrap_programs

from harness import eventually
from schedulers.cluster.spool import load_batches


def test_exit_99_100_and_137_are_ordinary_failures_and_run_once(site):
    site.pipeline([99, 100, 137], "exit $n")
    run = site.run(status=1)
    assert site.ran == ["100", "137", "99"]
    assert all(f"exit status {status}" in run.err for status in site.ran)
    eventually(lambda: not site.jobs())


def test_a_job_that_vanishes_is_resubmitted_with_no_retries(site):
    site.pipeline("a", 'mkdir "$SCRATCH/once" && pause a')
    run = site.start()
    site.reached("a")
    site.cluster.delete(site.jobs()[0])
    site.project.finish(run)
    assert (site.ran, site.done) == (["a", "a"], ["a"])


@pytest.mark.parametrize("cluster", ["drmaa"], indirect=True)
def test_a_job_in_eqw_fails_with_the_schedulers_reason(site):
    site.pipeline("a")
    # Without this, Grid Engine drops a DRMAA job that it cannot start, and does not leave it in Eqw.
    site.project.env["SGE_DRMAA_ALLOW_JOB_ERROR_STATE"] = "1"
    site.profile(native="-i /nowhere")
    err = site.run(status=1).err
    assert "Eqw" in err and "can't open /nowhere" in err
    assert site.ran == site.jobs() == []


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_a_job_that_is_always_lost_is_resubmitted_three_times(site):
    site.pipeline("a", 'scancel "$SLURM_JOB_ID"; sleep 100')
    assert "Slurm says CANCELLED" in site.run(status=1).err
    assert site.ran == ["a"] * 4


def test_a_retry_doubles_only_the_memory_and_later_runs_remember(site):
    # Slurm looks once a second, so a task that is over its limit has to stay there.
    hog = 'import sys, time; x = b"x" * (200 << 20); time.sleep(100 * (int(sys.argv[1]) < 200))'
    script = 'mb=${{ task.memory_mb }}; echo $mb ${{ task.cpus }} >> "$SCRATCH/given"'
    script += f"; {sys.executable} -c '{hog}' $mb"
    site.pipeline("a", script, memory="150M", time="10m", retries=1)
    assert "ran out of memory" in site.run().err
    site.run("--force", site.step)
    assert site.lines("given") == ["150 1", "300 1", "300 1"]


def test_a_retry_doubles_only_the_time_and_later_runs_remember(site):
    site.pipeline("a", "test ${{ task.attempt }} = 2 || sleep 100", memory="150M", time="3s", retries=1)
    assert "ran out of time" in site.run().err
    eventually(lambda: not site.jobs())

    site.profile(native=site.cluster.hold)
    site.start("--force", site.step)
    [name] = eventually(site.jobs)
    [batch] = [one for one in load_batches(f"{site.project.root}/results/.wf/jobs") if one.name == name]
    assert (batch.resources.seconds, batch.resources.memory_mb) == (6, 150)


def test_a_queue_that_does_not_exist_fails_at_once_in_the_schedulers_words(site):
    site.pipeline(range(50), queue="nowhere", retries=3)
    run = site.run(status=1)
    words = {"drmaa": 'unknown queue "nowhere"', "slurm": "invalid partition specified: nowhere"}
    assert words[site.cluster.scheduler] in run.err
    assert run.counted("failed") == {site.step: 50}


@pytest.mark.parametrize("error", ["Socket timed out on send/recv operation", "something unheard of"])
@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_a_task_runs_once_if_sbatch_accepts_its_job_and_then_fails(site, project, error):
    script = f'"$real" "$@" > /dev/null; echo "$*" >> "$SCRATCH/calls"; echo "sbatch: {error}" >&2; exit 1'
    project.env["PATH"] = wrap_programs(project.scratch / "bin", {"sbatch": script})
    site.pipeline("ab")
    site.profile(pack=2, slurm={"account": "lab"})
    site.run()
    assert site.ran == site.done == ["a", "b"]
    assert sum("--account=lab" in call for call in site.lines("calls")) == 1


def test_task_7_of_a_pack_fails_and_the_others_are_kept_with_their_logs(site):
    site.pipeline(range(10), 'echo "log of $n"; echo $PPID$HOSTNAME >> "$SCRATCH/workers"; test $n != 7')
    site.profile(pack=10)
    assert "log of 7" in site.run(status=1).err
    assert site.done == [*"012345689"]
    assert len({*site.lines("workers")}) == 1
    for key in "68":
        log = site.project.wf("logs", f"{site.step}/{key}").out
        assert [line for line in log.splitlines() if line.startswith("log of")] == [f"log of {key}"]


def test_a_pack_is_killed_at_task_7_and_only_that_one_runs_again(site):
    site.pipeline(
        range(10), 'echo "log of $n"; if [ $n = 7 ] && mkdir "$SCRATCH/once"; then kill -9 $PPID; fi'
    )
    site.profile(pack=10)
    site.run()
    assert (site.ran, site.done) == ([*"01234567789"], [*"0123456789"])
    assert "log of 6" in site.project.wf("logs", f"{site.step}/6").out


@pytest.mark.parametrize(
    ("cluster", "delay"),
    [("slurm", 1), *(pytest.param(name, 20, marks=pytest.mark.slow) for name in ("drmaa", "slurm"))],
    indirect=["cluster"],
)
def test_wrong_clocks_late_files_and_failing_locks_do_no_harm(site, delay):
    site.project.env["PYTHONPATH"] = str(Path(__file__).parents[2] / "clusters/slow_mount")
    (site.scratch / "delay").write_text(str(delay))
    site.project.pipeline("""
        steps:
          first: {out: {x: x.txt}, run: 'echo 1 > x.txt; touch -d "10 minutes" x.txt'}
          second: {out: {y: y.txt}, run: 'cat ${{ first.x }} > y.txt; touch -d "10 minutes ago" y.txt'}
    """)
    assert site.run().submitted == {"first": 1, "second": 1}
    assert site.project.result("second/y.txt") == "1\n"
    assert {"node", "controller"} <= {*site.lines("hidden")}
    assert site.run().submitted == {}
