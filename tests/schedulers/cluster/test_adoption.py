"""Taking over from a controller that died at an awkward moment."""

import os

from clusters.bench import log_of

from harness import eventually
from schedulers.cluster.spool import create_batch, load_batches
from steps.job import JobFiles


def adopt(bench, lane):
    return [outcome.failure for outcome in bench.finish(lane, lane.earlier_jobs().values()).values()]


def test_a_job_that_was_written_but_never_submitted_is_submitted(bench, cluster):
    attempts = [bench.attempt(n, f'echo {n} >> "$SCRATCH/ran"', pack=2) for n in range(2)]
    create_batch(str(bench.jobs), cluster.scheduler, [attempts], bench.environment, 60)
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


def test_a_finished_survivor_that_awaits_a_decision_takes_no_room(bench, slurm):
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
