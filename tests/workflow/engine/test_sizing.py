"""`memory: auto` and `time: auto`: the estimates, the retries, and a cohort through the real engine."""

import sys
from contextlib import closing
from statistics import median

import pytest
from clusters.bench import Site
from clusters.fixtures import slurm  # noqa: F401

from harness import eventually
from simulation.cohort import Cohort
from steps.attempt import Failure
from workflow.engine.estimates import Estimate, Trend
from workflow.engine.running import Tries
from workflow.state.samples import Sample


@pytest.mark.parametrize(
    ("points", "size", "amount"),
    [
        ([(10, 100), (20, 200), (40, 400)], 30, 300),
        ([(10, 100), (20, 200), (40, 400)], 80, 800),
        ([(10, 100), (20, 200), (40, 400)], 1, 100),
        ([(10, 100), (20, 200), (40, 400)], 4000, 1600),
        ([(10, 500), (20, 500), (40, 500)], 400, 500),
        ([(10, 500), (20, 300), (40, 100)], 40, 500),
        ([(310, 100), (320, 200), (340, 400)], 330, 300),
        ([(10, 100)], 5, 100),
        ([(10, 100)], 20, 200),
        ([(0, 100), (0, 150)], 0, 150),
        ([(10, 100)] * 99 + [(10, 9000)], 10, 100),
    ],
)
def test_a_trend_follows_size_within_reason(points, size, amount):
    assert Trend(points).at(size) == pytest.approx(amount)


@pytest.mark.parametrize(
    ("sample", "limits_address_space", "takes_what_it_gets", "memory_mb"),
    [
        ({"peak_mb": 736, "had_mb": 4096}, False, False, 1024),
        ({"peak_mb": 736, "reserved_mb": 3200}, True, False, 4096),
        ({"peak_mb": 736}, True, False, None),
        ({"peak_mb": 4032, "had_mb": 4096}, False, False, 5120),
        ({"peak_mb": 4032, "had_mb": 4096}, False, True, 4096),
        ({"peak_mb": 30, "had_mb": 4096, "ran_out_of_mb": 2048}, False, False, 4096),
        ({}, False, False, 128),
    ],
)
def test_what_a_sample_shows_of_memory(sample, limits_address_space, takes_what_it_gets, memory_mb):
    estimate = Estimate([Sample(0, 10, 1, 5.0, **sample)], limits_address_space, takes_what_it_gets)
    assert estimate.memory_mb(10) == memory_mb


@pytest.mark.parametrize(
    ("failure", "sets_memory", "was_too_little", "again"),
    [
        (Failure.COMMAND, True, False, 1),
        (Failure.LOST, True, False, 3),
        (Failure.MEMORY, False, False, 4),
        (Failure.MEMORY, True, True, 8),
        (Failure.PREEMPTED, True, False, 100),
        (Failure.REFUSED, True, False, 0),
    ],
)
def test_how_often_a_task_with_one_retry_is_tried_again(failure, sets_memory, was_too_little, again):
    tries = Tries()
    assert sum(tries.again(failure, 1, sets_memory, was_too_little) for _ in range(100)) == again


def test_a_cohort_reserves_under_half_as_much_and_few_of_its_tasks_are_retried(tmp_path):
    runs = [Cohort(seed).run(tmp_path / str(seed)) for seed in range(7)]
    assert median(run.share for run in runs) <= 0.5 and max(run.retried for run in runs) < 0.05


def test_another_project_learns_through_the_store_and_need_not_wait_for_its_first_tasks(tmp_path):
    first = Cohort(0).run(tmp_path / "first", store=tmp_path / "store")
    [folder] = (tmp_path / "store/usage").iterdir()
    (folder / "damaged.json").write_text("[{")
    second = Cohort(1).run(tmp_path / "second", store=tmp_path / "store")
    assert (first.sent_at_first, second.sent_at_first) == (3, 200) and second.retried < 0.05


def test_time_is_learned_and_doubled_from_the_sites_default(tmp_path):
    cohort = Cohort(0, tasks=30, keys="time: auto", default_seconds=3600)
    cohort.run(tmp_path)
    assert [asked.seconds for _, asked in cohort.asked[:3]] == [None] * 3
    assert cohort.asked[3][1].seconds == 7200
    latest = {task: asked.seconds for task, asked in cohort.asked[-27:]}
    assert all(1.5 < seconds / cohort.needs[task][1] < 4 for task, seconds in latest.items())


def test_an_estimate_that_no_node_can_meet_falls_back_to_what_others_had(tmp_path):
    cohort = Cohort(0, tasks=30, noise=0, spread="uniform", keys="memory: {auto: 21G}", node_mb=21 * 1024)
    assert 0 < cohort.run(tmp_path).retried < 0.5
    assert cohort.asked[0][1].memory_mb == 21 * 1024


def test_at_the_profiles_max_there_is_no_free_retry(tmp_path):
    cohort = Cohort(0, tasks=2, profile="max: {memory: 3G}")
    [failure] = cohort.run(tmp_path, state="failed").failures
    assert [asked.memory_mb for task, asked in cohort.asked if task == failure.task] == [2048, 3072]


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ("memory: {auto: 1G, per_gb: 1G}", "cannot have `auto` beside"),
        ("time: {auto: auto}", "write a time"),
        ("cpus: auto", "write a whole number"),
    ],
)
def test_auto_is_refused_where_it_means_nothing(project, keys, said):
    project.pipeline(f"steps: {{a: {{{keys}, run: 'true'}}}}")
    assert said in project.wf("check", "pipeline.yaml", status=2).err


def test_tasks_that_wait_for_the_first_ones_are_shown_and_cancelled(project):
    project.pipeline("""
        tables: {t: {values: {n: [1, 2, 3, 4, 5]}}}
        steps: {a: {each: [n], memory: auto, time: auto, run: 'touch "$SCRATCH/began"; sleep 100'}}
    """)
    run = project.start("run", "pipeline.yaml", "--json")
    eventually(
        lambda: (project.scratch / "began").exists() and "waiting: 2 tasks of a" in project.wf("status").out
    )
    project.wf("cancel")
    assert project.finish(run, 130).counted("cancelled") == {"a": 5}


def test_on_slurm_a_task_gets_more_until_it_fits_and_later_runs_ask_for_what_was_used(project, slurm):  # noqa: F811
    with closing(Site(project, slurm)) as site:
        # Slurm looks once a second, so a task that is over its limit has to stay there.
        hog = 'import sys, time; x = b"x" * (200 << 20); time.sleep(100 if int(sys.argv[1]) < 200 else 1)'
        script = 'echo $n $SLURM_MEM_PER_NODE $(squeue -h -j $SLURM_JOB_ID -o %l) >> "$SCRATCH/given"'
        script += f"; {sys.executable} -c '{hog}' $SLURM_MEM_PER_NODE"
        site.pipeline("a", script, memory={"auto": "150M"}, time="auto")
        site.run()
        site.pipeline("ab", script, memory={"auto": "150M"}, time="auto")
        assert site.run().submitted == {site.step: 1}
        *before, (_, memory_mb, time) = map(str.split, site.lines("given"))
        assert [given for _, given, _ in before] == ["150", "300"] and before[0][2] != time
        assert 300 < int(memory_mb) < 400 and time == "10:00"


def test_a_refused_doubling_is_the_tasks_shortage_and_is_not_asked_for_again(tmp_path):
    cohort = Cohort(0, tasks=1, node_mb=5000)
    cohort.needs["align/0"] = (6000, 60)
    for earlier in (2048, 4096):
        cohort.asked.clear()
        [failure] = cohort.run(tmp_path, state="failed").failures
        assert [asked.memory_mb for _, asked in cohort.asked] == [*range(earlier, 4096, 2048), 4096, 8192]
        assert failure.kind == "memory" and "set the profile's `max`" in failure.message


def test_a_request_that_grows_with_the_attempt_is_refused_only_once(tmp_path):
    cohort = Cohort(0, tasks=2, keys="memory: '${{ task.attempt }}G', time: auto, retries: 9", node_mb=3500)
    cohort.needs.update({"align/0": (100, 60), "align/1": (9000, 60)})
    [failure] = cohort.run(tmp_path, state="failed").failures
    assert failure.task == "align/1" and len(cohort.asked) < 8


def test_running_out_of_time_says_nothing_of_memory(tmp_path):
    cohort = Cohort(0, tasks=4, keys="memory: auto, time: {auto: 10m}")
    cohort.needs = dict.fromkeys(cohort.needs, (10, 900))
    cohort.run(tmp_path)
    assert [asked.memory_mb for _, asked in cohort.asked][-1] == 128


def test_on_this_host_auto_sets_no_time_and_gives_no_memory_for_a_gpus_error(project):
    project.pipeline("""
        steps:
          slow: {time: {auto: 1s}, run: sleep 1.5}
          gpu: {memory: auto, run: 'echo x >> "$SCRATCH/tries"; echo "torch.OutOfMemoryError: CUDA out of memory"; false'}
    """)
    [failure] = project.wf("run", "pipeline.yaml", "--json", status=1).json["failures"]
    assert (failure["task"], failure["kind"], (project.scratch / "tries").read_text()) == (
        "gpu",
        "command",
        "x\n",
    )


def test_what_auto_doubled_lasts_only_as_long_as_the_code(project):
    for script, status in (("echo MemoryError; false", 1), ("true", 0)):
        project.pipeline(
            "steps: {a: {memory: {auto: 100M}, out: {m: m}, run: 'echo ${{ task.memory_mb }} > m; @'}}".replace(
                "@", script
            )
        )
        project.wf("run", "pipeline.yaml", "--memory", "400M", status=status)
    assert project.result("a/m") == "100\n"


def test_a_profile_with_no_scheduler_is_told_of_and_its_paths_take_variables(project):
    project.pipeline("steps: {a: {kind: generator, out: {t: t}, run: touch t}}")
    project.write("site.yaml", "{queue: main, store: $SCRATCH/store}")
    assert "has `queue` but no `scheduler`" in project.run("--profile", "site.yaml").err
    assert any((project.scratch / "store").iterdir())
    project.write("site.yaml", "store: $NOWHERE/store")
    assert "`store` has $NOWHERE, which is not set" in project.errors("--profile", "site.yaml")
