"""What every scheduler promises, and what a back end adds to that, as classes of tests to inherit from."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import pytest

from schedulers.backends import open_backend
from schedulers.backends.base import Backend, Batch, JobKey, JobState, Listed
from schedulers.cluster.spool import load_batches
from schedulers.counts import Counts, StepStatus
from schedulers.profile import Profile
from schedulers.protocol import Ended, LifeCycleError, Scheduler, Started
from schedulers.testing.bench import PATIENCE, Bench, eventually, log_of
from steps.attempt import Failure, Promised, Resources


class SchedulerContract:
    """A subclass gives the fixture `scheduler`: one that has not been started, and runs one task at a time."""

    @pytest.fixture
    def bench(self, tmp_path: Path) -> Iterator[Bench]:
        with closing(Bench(tmp_path / "bench")) as bench:
            yield bench

    def test_it_goes_new_started_stopped_and_never_back(self, scheduler: Scheduler, bench: Bench) -> None:
        def refuses_work() -> None:
            uses: list[Callable[[], object]] = [
                lambda: scheduler.submit(bench.attempt("a")),
                lambda: scheduler.wait("x"),
                scheduler.cancel,
            ]
            for use in uses:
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

    def test_counts_follow_tasks_from_waiting_to_done(self, scheduler: Scheduler, bench: Bench) -> None:
        first = bench.attempt(
            "first", "pause first; echo 1 > x", outputs={"x": Promised("x")}, priority=1, pack=1
        )
        second = bench.attempt("second", "echo oh no; exit 3", step="other")
        scheduler.start()
        scheduler.submit([first, second])
        eventually(lambda: scheduler.counts(bench.step).running)

        assert scheduler.totals() == Counts(submitted=2, running=1)
        assert (scheduler.status(bench.step), scheduler.status("other")) == (
            StepStatus.RUNNING,
            StepStatus.WAITING,
        )
        assert scheduler.result(bench.step) == {}
        with pytest.raises(TimeoutError):
            scheduler.wait(bench.step, 0.01)
        with pytest.raises(ValueError, match="before it had ended"):
            scheduler.submit(first)

        bench.resume("first")
        assert scheduler.wait(bench.step, PATIENCE) is StepStatus.SUCCEEDED
        assert scheduler.wait("other", PATIENCE) is StepStatus.FAILED
        assert scheduler.totals() == Counts(submitted=2, done=2, failed=1)
        good, bad = scheduler.result(bench.step)[first.task], scheduler.result("other")[second.task]
        assert (good.failure, good.outputs, good.files["x"].size) == (None, {"x": ["x"]}, 2)
        assert good.usage.wall_seconds > 0
        assert (bad.failure, bad.exit_status, log_of(second)) == (Failure.COMMAND, 3, "oh no\n")
        assert bench.story(first) == bench.story(second) == [Started, Ended]

    def test_a_task_that_ran_out_of_time_can_be_retried_and_counts_once(
        self, scheduler: Scheduler, bench: Bench
    ) -> None:
        scheduler.start()
        slow = bench.attempt("a", "sleep 100", resources=Resources(seconds=1))
        assert bench.finish(scheduler, slow)["a"].failure is Failure.TIME
        assert bench.finish(scheduler, bench.attempt("a", number=2))["a"].failure is None
        assert scheduler.counts(bench.step) == Counts(submitted=1, done=1)

    def test_cancel_and_stop_end_running_and_waiting_tasks_and_let_traps_run(
        self, scheduler: Scheduler, bench: Bench
    ) -> None:
        script = 'trap "sleep 0.3 && echo {0} >> $SCRATCH/trapped; exit 0" TERM; pause {0}'
        a, b, c, d = (bench.attempt(key, script.format(key), pack=1) for key in "abcd")
        scheduler.start()
        scheduler.submit([a, b, c, d])
        bench.reached("a")

        scheduler.cancel([a.task, b.task])
        bench.reached("c")
        eventually(
            lambda: scheduler.counts(bench.step) == Counts(submitted=4, running=1, done=2, cancelled=2)
        )
        scheduler.stop()

        assert scheduler.counts(bench.step) == Counts(submitted=4, done=4, cancelled=4)
        assert scheduler.status(bench.step) is StepStatus.CANCELLED
        assert bench.lines("trapped") == ["a", "c"]
        assert [bench.story(one) for one in (a, b, c, d)] == [[Started, Ended], [Ended]] * 2


class BackendContract(SchedulerContract):
    """A subclass gives the fixture `profile`, which names its back end, and may give `variables` for its commands."""

    @pytest.fixture
    def variables(self) -> Mapping[str, str]:
        return {}

    @pytest.fixture
    def scheduler(self, bench: Bench, profile: Profile, variables: Mapping[str, str]) -> Scheduler:
        return bench.cluster_lane(replace(profile, max_jobs=1), variables)

    @pytest.fixture
    def backend(self, bench: Bench, profile: Profile, variables: Mapping[str, str]) -> Iterator[Backend]:
        with closing(open_backend(profile.scheduler, profile, {**bench.environment, **variables})) as backend:
            yield backend

    def test_many_jobs_each_run_once_from_an_odd_folder_with_the_users_variables_and_umask(
        self, tmp_path: Path, profile: Profile, variables: Mapping[str, str]
    ) -> None:
        odd, usual = "a, 'b'\n$(c) é", os.umask(0o027)
        try:
            with closing(Bench(tmp_path / """a b 'c' "d" $(e) %j:é,*""")) as bench:
                script = 'echo {} >> "$SCRATCH/ran"; umask; printf %s "$ODD"'
                attempts = [bench.attempt(n, script.format(n), pack=1) for n in range(3)]
                with bench.cluster_lane(profile, {**variables, "ODD": odd}) as lane:
                    outcomes = bench.finish(lane, attempts)
        finally:
            os.umask(usual)
        assert [outcome.message for outcome in outcomes.values()] == [""] * 3
        assert sorted(bench.lines("ran")) == ["0", "1", "2"]
        assert {log_of(attempt) for attempt in attempts} == {f"0027\n{odd}"}

    def test_a_later_run_finds_a_job_and_adopts_it(
        self, bench: Bench, profile: Profile, variables: Mapping[str, str], backend: Backend
    ) -> None:
        first, second = (bench.cluster_lane(profile, variables) for _ in range(2))
        first.start()
        first.submit(attempt := bench.attempt("a", 'echo a >> "$SCRATCH/ran"; pause a'))
        bench.reached("a")
        first.stop(detach=True)
        [batch] = load_batches(str(bench.jobs))
        eventually(
            lambda: [one.state for one in _live(backend, batch).values()] == [JobState.RUNNING], pause=0.5
        )
        assert [*_live(backend, batch)] == [(batch.name, 1)]

        second.start()
        assert second.earlier_jobs() == {attempt.task: attempt}
        bench.resume("a")
        assert bench.finish(second, attempt)["a"].failure is None
        assert bench.lines("ran") == ["a"]

    def test_a_job_that_is_cancelled_from_outside_is_lost_and_can_be_cancelled_again(
        self, bench: Bench, profile: Profile, variables: Mapping[str, str], backend: Backend
    ) -> None:
        lane = bench.cluster_lane(replace(profile, grace=min(profile.grace, 5)), variables)
        lane.start()
        lane.submit(bench.attempt("a", "pause a"))
        bench.reached("a")
        [batch] = eventually(lambda: [one for one in load_batches(str(bench.jobs)) if one.ids])
        ids = [listed.id for listed in _live(backend, batch).values()]
        backend.cancel(ids)
        assert bench.finish(lane)["a"].failure is Failure.LOST
        eventually(lambda: not _live(backend, batch), pause=0.5)
        backend.cancel(ids)

    def test_a_request_that_the_system_refuses_fails_its_tasks_with_a_reason(
        self, bench: Bench, scheduler: Scheduler
    ) -> None:
        scheduler.start()
        wrong = Resources(native="-Z --no-such-option")
        outcomes = bench.finish(scheduler, [bench.attempt(key, resources=wrong) for key in "ab"])
        assert [outcome.failure for outcome in outcomes.values()] == [Failure.REFUSED] * 2
        assert outcomes["a"].message.partition("refused the job: ")[2]


def _live(backend: Backend, batch: Batch) -> dict[JobKey, Listed]:
    return {
        key: one for key, one in backend.list({batch.name: batch}).items() if one.state is not JobState.ENDED
    }
