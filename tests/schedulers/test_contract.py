"""What every scheduler promises, run against each of them."""

import pytest
from clusters.bench import log_of

from harness import eventually
from schedulers.combined import CombinedScheduler
from schedulers.counts import Counts, StepStatus
from schedulers.local.lane import SingleThread
from schedulers.local.pool import ThreadPool
from schedulers.protocol import Ended, LifeCycleError, Started
from steps.attempt import Failure, Promised, Resources


@pytest.fixture(params=["single", "pool", "combined", "drmaa", "slurm"])
def scheduler(request, bench):
    if request.param in ("drmaa", "slurm"):
        cluster = request.getfixturevalue("slurm" if request.param == "slurm" else "gridengine")
        # One job at a time makes a second task wait, as it does in the other lanes here.
        return bench.lane(cluster, max_jobs=1)
    pool, single = ThreadPool(1, environment=bench.environment), SingleThread(environment=bench.environment)
    made = {"single": single, "pool": pool}.get(request.param) or CombinedScheduler(pool, single)
    made.listener = bench.events.append
    return bench.keep(made)


def test_it_goes_new_started_stopped_and_never_back(scheduler, bench):
    def refuses_work():
        for use in (
            lambda: scheduler.submit(bench.attempt("a")),
            lambda: scheduler.wait("x"),
            scheduler.cancel,
        ):
            with pytest.raises(LifeCycleError):
                use()

    refuses_work()
    scheduler.start()
    with pytest.raises(LifeCycleError):
        scheduler.start()
    assert scheduler.wait("unknown") is StepStatus.IDLE
    scheduler.stop()
    scheduler.stop()
    refuses_work()
    with pytest.raises(LifeCycleError):
        scheduler.start()
    assert scheduler.totals() == Counts()


def test_counts_follow_tasks_from_waiting_to_done(scheduler, bench):
    first = bench.attempt(
        "first", "pause first; echo 1 > x", outputs={"x": Promised("x")}, priority=1, pack=1
    )
    second = bench.attempt("second", "echo oh no; exit 3", step="other")
    scheduler.start()
    scheduler.submit([first, second])
    eventually(lambda: scheduler.counts(bench.step).running)

    assert scheduler.totals() == Counts(submitted=2, running=1)
    assert (scheduler.status(bench.step), scheduler.status("other")) == ("running", "waiting")
    assert scheduler.result(bench.step) == {}
    with pytest.raises(TimeoutError):
        scheduler.wait(bench.step, 0.01)
    with pytest.raises(ValueError, match="before it had ended"):
        scheduler.submit(first)

    bench.resume("first")
    assert scheduler.wait(bench.step, 90) is StepStatus.SUCCEEDED
    assert scheduler.wait("other", 90) is StepStatus.FAILED
    assert scheduler.totals() == Counts(submitted=2, done=2, failed=1)
    good, bad = scheduler.result(bench.step)[first.task], scheduler.result("other")[second.task]
    assert (good.failure, good.outputs, good.files["x"].size) == (None, {"x": ["x"]}, 2)
    assert good.usage.wall_seconds > 0
    assert (bad.failure, bad.exit_status, log_of(second)) == (Failure.COMMAND, 3, "oh no\n")
    assert bench.story(first) == bench.story(second) == [Started, Ended]


def test_a_task_that_ran_out_of_time_can_be_retried_and_counts_once(scheduler, bench):
    scheduler.start()
    slow = bench.attempt("a", "sleep 100", resources=Resources(seconds=1))
    assert bench.finish(scheduler, slow)["a"].failure is Failure.TIME
    assert bench.finish(scheduler, bench.attempt("a", number=2))["a"].failure is None
    assert scheduler.counts(bench.step) == Counts(submitted=1, done=1)


def test_cancel_and_stop_end_running_and_waiting_tasks_and_let_traps_run(scheduler, bench):
    script = 'trap "sleep 0.3 && echo {0} >> $SCRATCH/trapped; exit 0" TERM; pause {0}'
    a, b, c, d = (bench.attempt(key, script.format(key), pack=1) for key in "abcd")
    scheduler.start()
    scheduler.submit([a, b, c, d])
    bench.reached("a")

    scheduler.cancel([a.task, b.task])
    bench.reached("c")
    eventually(lambda: scheduler.counts(bench.step) == Counts(submitted=4, running=1, done=2, cancelled=2))
    scheduler.stop()

    assert scheduler.counts(bench.step) == Counts(submitted=4, done=4, cancelled=4)
    assert scheduler.status(bench.step) is StepStatus.CANCELLED
    assert bench.lines("trapped") == ["a", "c"]
    assert [bench.story(one) for one in (a, b, c, d)] == [[Started, Ended], [Ended]] * 2
