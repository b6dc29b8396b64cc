"""`iterate` steps on local processes: whatever fails, the result is the same to the bit."""

# ruff: noqa: F811

import json
import os
import signal
from collections import Counter

import psutil
import pytest
from iterating import Fit, undisturbed  # noqa: F401

from harness import eventually


def test_the_tree_halves_the_partitions_and_each_counts_once(undisturbed):
    assert [tree for _, tree in json.loads(undisturbed)[1]] == ["((0(12))((34)(56)))"] * 5


@pytest.mark.parametrize("workers", [4, 9])
def test_any_number_of_workers_loads_once_and_gives_the_same_bits(project, undisturbed, workers):
    fit = Fit(project)
    project.run("-j9", f"--set=workers={workers}")
    assert fit.result == undisturbed
    fit.assert_repeated_only()
    assert "warning" not in fit.log
    loads = fit.calls("load")
    assert sorted(call[0] for call in loads) == [*range(7)]
    assert len({call[2] for call in loads}) == len(fit.calls("close")) == min(workers, 7)
    assert project.run("--set=workers=1", "--set=rounds=3", "--set=recoveries=0").submitted == {}


@pytest.mark.parametrize("workers", [1, 2, 4])
def test_all_six_kinds_of_failure_in_one_task(project, undisturbed, workers):
    fit = Fit(project, "retries: 1")
    fit.plan("die", "load", 0)
    fit.plan("raise", "load", 5)
    fit.plan("die", "map", 6, 2)
    fit.plan("exit", "map", 0, 3)
    fit.plan("raise", "map", 6, 4)
    # The first attempt closes its workers as it fails, so these are for the second's.
    fit.plan("die" if workers > 1 else "raise", "close", 6, times=2)
    fit.plan("raise", "close", {1: 6, 2: 2, 4: 0}[workers], times=2 * (workers > 1))
    project.run("-j4", f"--set=workers={workers}")
    assert fit.result == undisturbed
    fit.assert_repeated_only(2, 3, 4)
    assert [call[1] for call in fit.calls("update")] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("how", "method", "round", "said"),
    [
        ("die", "load", None, "worker 1 was killed by signal 9 (Killed); recovering (1 of 10)"),
        (
            "raise",
            "load",
            None,
            "ValueError: as planned\nwf: load() of 3 raised ValueError in worker 1; recov",
        ),
        ("die", "map", 3, "worker 1 was killed by signal 9"),
    ],
)
def test_only_a_lost_workers_partitions_are_loaded_again(project, undisturbed, how, method, round, said):
    fit = Fit(project)
    fit.plan(how, method, 3, round)
    project.run("-j2")
    assert fit.result == undisturbed
    fit.assert_repeated_only(round)
    again = Counter(call[0] for call in fit.calls("load")) - Counter(range(7))
    assert [*again.elements()] == ([3, 4, 5, 6] if round else [3])
    assert said in fit.log


def test_a_failure_in_close_is_among_the_runs_warnings(project, undisturbed):
    fit = Fit(project)
    fit.plan("die", "close", 2)
    fit.plan("raise", "close", 6)
    run = project.run("-j2", "--set=recoveries=0")
    assert fit.result == undisturbed
    for text in (fit.log, run.err):
        assert "worker 0 was killed by signal 9 (Killed), after the last round" in text
        assert "close() raised ValueError in worker 1, after the last round" in text


@pytest.mark.parametrize(
    ("fault", "said", "repeated"),
    [
        (("map", 4, 3), "in round 3, map() of 4 raised ValueError in worker 1", 3),
        (("reduce",), "in round 1, reduce() raised ValueError", 1),
        (("update", None, 4), "in round 4, update() raised ValueError", 4),
        (("finish",), "finish() raised ValueError", None),
    ],
)
def test_a_bug_fails_with_its_traceback_and_the_next_run_goes_on(project, undisturbed, fault, said, repeated):
    fit = Fit(project)
    fit.plan("raise", *fault)
    err = project.run("-j1" if fault == ("reduce",) else "-j2", status=1).err
    assert said in err
    assert f", in {fault[0]}\n" in err
    assert "ValueError: as planned" in err
    assert "steps/iterate" not in err
    loads = len(fit.calls("load"))
    project.run("-j1")
    assert fit.result == undisturbed
    fit.assert_repeated_only(repeated)
    assert len(fit.calls("load")) == loads + (7 if repeated else 0)


def test_recoveries_run_out(project):
    fit = Fit(project)
    fit.plan("die", "map", 0, 2, times=2)
    err = project.run("--set=recoveries=1", status=1).err
    assert "worker 0 was killed by signal 9 (Killed), and `recoveries` (1) allows no more" in err
    assert [call[:2] for call in fit.calls("map")].count((0, 2)) == 2


def test_raising_max_rounds_continues_the_work_and_force_starts_again(project, undisturbed):
    fit = Fit(project)
    for _ in range(2):
        err = project.run("-j1", "--set=rounds=4", status=1).err
        assert "not done after 4 rounds. Raise `max_rounds` (now 4)" in err
    assert len(fit.calls("load")) == 7
    project.run("-j1", "--set=rounds=5")
    assert fit.result == undisturbed
    fit.assert_repeated_only()
    project.run("-j1", "--force=fit", "--set=rounds=1", status=1)
    assert len(fit.calls("initialize")) == 2


@pytest.mark.parametrize("victims", ["controller", "everything"])
def test_a_killed_run_resumes_and_shows_its_round_meanwhile(project, undisturbed, victims):
    fit = Fit(project)
    fit.plan("pause", "map", 6, 4)
    profile = project.write("site.yaml", "update_interval: 0.1")
    run = project.start("run", "pipeline.yaml", "-j2", "--profile", profile)
    worker = psutil.Process(eventually(lambda: fit.paused))
    eventually(
        lambda: project.wf("status", "--json").json["live"].get("fit", {}).get("values") == {"round": "4"}
    )
    run.kill()
    run.wait()
    if victims == "everything":
        os.killpg(os.getpgid(worker.pid), signal.SIGKILL)
    project.run("-j4", "--set=workers=3")
    assert fit.result == undisturbed
    fit.assert_repeated_only(4)
    assert not worker.is_running() or worker.status() == psutil.STATUS_ZOMBIE


def test_an_output_that_update_writes_is_warned_of(project):
    fit = Fit(project)
    project.edit("fit.py", "self.history.append(", "self.result.write_text('x'), (")
    project.run("-j1")
    assert "warning: result.txt was written before finish()" in fit.log


def test_an_edit_to_the_class_does_not_resume_from_the_old_checkpoint(project):
    fit = Fit(project)
    project.run("-j1", "--set=rounds=1", status=1)
    project.edit("fit.py", "math.sin", "math.cos")
    project.run("-j1")
    assert len(fit.calls("initialize")) == 2


def test_an_attribute_that_update_deletes_stays_deleted_after_a_resume(project):
    project.write(
        "once.py",
        """
        from steps import Done

        class Once:
            def __init__(self, total): self.total, self.bonus = total, 1000
            def load(self, partition): return 1
            def initialize(self): return 0
            def map(self, data, state): return data
            def reduce(self, left, right): return left + right
            def update(self, state, total):
                state += total + vars(self).pop("bonus", 0)
                return Done(state) if state % 10 == 4 else state
            def finish(self, state): self.total.write_text(str(state))
    """,
    )
    project.pipeline(
        "steps:\n  s: {iterate: 'once.py:Once', partitions: [a], max_rounds: 2, out: {total: t}}"
    )
    project.run(status=1)
    project.edit("pipeline.yaml", "max_rounds: 2", "max_rounds: 9")
    project.run()
    assert project.result("s/t") == "1004"
