"""The controller dies, or is told to stop, while its jobs are on a cluster."""

import os
import signal

import pytest

from harness import eventually
from schedulers.cluster.spool import create_batch, load_batches
from schedulers.profile import Profile
from schedulers.testing.bench import log_of
from steps.job import JobFiles, Order


def start_with_two_running_and_one_queued(site):
    """Gives the run, the keys of the running tasks, and the name of their array."""
    site.pipeline("abc", 'trap "touch $SCRATCH/$n.trapped; exit 1" TERM; pause $n')
    site.profile(pack=1, native=site.cluster.hold)
    run = site.start()
    eventually(lambda: len(site.jobs()) == 3)
    name = site.jobs()[0]
    site.cluster.release(name, 1)
    site.cluster.release(name, 2)
    eventually(lambda: len(site.ran) == 2)
    site.reached(*site.ran)
    return run, site.ran, name


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGHUP], ids=["killed", "hang-up"])
def test_the_next_run_adopts_queued_running_and_finished_jobs(site, death):
    run, (finished, _), name = start_with_two_running_and_one_queued(site)
    run.send_signal(death)
    site.project.finish(run, None)
    site.resume(finished)
    eventually(lambda: len(site.jobs()) == 2)

    # A job that was submitted anew would be held, and never end.
    run = site.start()
    eventually(lambda: site.done == [finished])
    assert site.jobs() == [name, name]
    site.resume(*"abc")
    site.cluster.release(name, 3)
    site.project.finish(run)

    assert site.ran == site.done == [*"abc"]
    assert site.run().submitted == {}


@pytest.mark.parametrize("cluster", ["slurm"], indirect=True)
def test_jobs_whose_step_was_edited_meanwhile_are_ended_and_not_adopted(site):
    run, running, name = start_with_two_running_and_one_queued(site)
    run.kill()
    site.project.finish(run, None)
    site.pipeline("abc", "echo edited >> $SCRATCH/edited")
    site.profile()
    site.run()

    assert (site.done, len(site.lines("edited"))) == ([*"abc"], 3)
    assert name not in site.jobs()
    assert sorted(path.stem for path in site.scratch.glob("*.trapped")) == running


@pytest.mark.parametrize("how", ["ctrl-c", "cancel", "cancel when dead"])
def test_stopping_a_run_leaves_nothing_queued_or_running(site, how):
    run, running, _ = start_with_two_running_and_one_queued(site)
    if how == "ctrl-c":
        run.send_signal(signal.SIGINT)
    elif how == "cancel":
        site.project.wf("cancel")
    else:
        run.kill()
        run.wait()
        site.project.wf("cancel")
    site.project.finish(run, -signal.SIGKILL if how == "cancel when dead" else 130)

    assert site.jobs() == site.done == []
    assert sorted(path.stem for path in site.scratch.glob("*.trapped")) == running
    status = site.project.wf("status", "--json").json
    assert (status["state"], status["controller"], status["totals"]["running"]) == ("interrupted", "ended", 0)
    site.project.wf("report")
    page = (site.project.root / "report.html").read_text()
    assert ',"failed",' not in page and (',"unfinished",' if "dead" in how else ',"cancelled",') in page


def adopt(bench, lane):
    return [outcome.failure for outcome in bench.finish(lane, lane.earlier_jobs().values()).values()]


def test_a_job_that_was_written_but_never_submitted_is_submitted(bench, cluster):
    attempts = [bench.attempt(n, f'echo {n} >> "$SCRATCH/ran"', pack=2) for n in range(2)]
    create_batch(str(bench.jobs), Profile(cluster.scheduler), [attempts], bench.environment, Order([], 60))
    assert adopt(bench, bench.started(cluster)) == [None, None]
    assert bench.lines("ran") == ["0", "1"]


def test_tasks_that_were_half_taken_back_are_not_mistaken_for_started_ones(bench, slurm):
    lane = bench.started(slurm)
    lane.submit(bench.attempt(n, "pause first", pack=3) for n in range(3))
    bench.reached("first")
    lane.stop(detach=True)
    [batch] = load_batches(str(bench.jobs))
    assert [JobFiles(batch.folder, 1).reclaim(position) for position in (2, 1, 0)] == [True, True, False]
    bench.resume("first")
    assert adopt(bench, bench.started(slurm)) == [None] * 3


def test_a_finished_earlier_job_that_awaits_a_decision_takes_no_room(bench, slurm):
    lane = bench.started(slurm)
    lane.submit(bench.attempt("old", "pause old; echo old"))
    bench.reached("old")
    lane.stop(detach=True)
    bench.resume("old")

    lane = bench.started(slurm, max_jobs=1)
    [old] = lane.earlier_jobs().values()
    assert bench.finish(lane, bench.attempt("new"))["new"].failure is None
    assert (bench.finish(lane, old)["old"].failure, log_of(old)) == (None, "old\n")


def test_jobs_of_another_back_end_are_ended(bench, slurm, gridengine):
    bench.environment |= slurm.env
    lane = bench.started(slurm, native=slurm.hold)
    lane.submit(bench.attempt("a"))
    eventually(lambda: slurm.jobs(bench.step))
    lane.stop(detach=True)
    assert bench.started(gridengine).earlier_jobs() == {}
    assert (slurm.jobs(bench.step), os.listdir(bench.jobs)) == ([], ["inbox"])
