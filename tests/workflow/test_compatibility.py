"""Results that an earlier version wrote are reused. Never regenerate these: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest

from harness import need_tools

FORMAT1 = Path(__file__).parent / "format1"
SOFTWARE = (
    *("packages", "environment_file", "lock_file", "prefix"),
    *("image_file", "sandbox", "image_address", "module", "download"),
)


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format[0-9]*")), ids=lambda path: path.name
)
def test_stored_results_are_reused_whole(project, stored):
    shutil.copytree(stored, project.root, dirs_exist_ok=True)
    for path, text in json.loads((stored / "results.json").read_text()).items():
        project.write(f"results/{path}", text.encode())
    done = project.run()
    assert (done.submitted, done.counted("reused")) == ({}, {"split": 2, "measure": 2, "gather": 1})
    project.write("inputs/a.txt", "longer\n")
    assert project.run().submitted == {"split": 1, "measure": 1, "gather": 1}
    assert project.result("gather/all.txt") == "7\n3\n"


def unpack(project, packed, folder):
    for path, text in json.loads((FORMAT1 / packed).read_text()).items():
        if path.endswith("/"):
            (project.root / folder / path).mkdir(parents=True, exist_ok=True)
        else:
            project.write(f"{folder}/{path}", text.encode(errors="surrogateescape"))


def restore(project, part, packed="results.json"):
    shutil.copytree(FORMAT1 / part, project.root, dirs_exist_ok=True)
    project.env["PATH"] = f"{project.root}/bin:{project.env['PATH']}"
    if packed:
        unpack(project, f"{part}/{packed}", "results")
    return project


def planned(project):
    """The tasks that would run, or might."""
    steps = json.loads(project.plan("--json"))["steps"].values()
    return {task for step in steps for task in (*step["run"], *step["maybe"])}


def opened(project, task):
    """What each command that only reads makes of the results."""
    project.wf("status")
    project.wf("report", "--html", "report.html")
    waste = [line.partition(": ")[0] for line in project.wf("clean", "-n").out.splitlines()]
    assert all((project.root / path).exists() for path in waste)
    assert all(path.startswith("results/.wf/") for path in waste)
    return {
        "status": project.wf("status", "--json").json,
        "logs": project.wf("logs", task).out,
        "report": (project.root / "report.html").read_text(),
        "plan": planned(project),
        "waste": waste,
    }


@pytest.fixture(params=["results.json", "compacted.json"])
def journal(project, request):
    return restore(project, "journal", request.param)


def test_every_kind_of_line_can_be_looked_at(journal):
    seen = opened(journal, "broken")
    assert seen["status"]["pipeline"] == "journal"
    assert "42" in seen["logs"].splitlines()[0]
    assert "\nthe reference is missing\n" in seen["logs"]
    assert "/project/bin/lab-tool" in seen["report"]
    assert "stage=counted" in seen["report"]
    assert seen["plan"] == {"broken", "pending"}
    assert sum("stale/say" in path for path in seen["waste"]) == 1
    assert not any("checkpoints" in path for path in seen["waste"])
    assert "inputs/reads.txt" in journal.wf("logs", "results/count/count.txt").out


def test_only_the_failed_task_and_the_pending_force_run(journal):
    done = journal.run()
    assert done.submitted == {"broken": 1, "pending": 1}
    assert done.json["steps"]["count"]["counters"] == {"bases": 4}
    # Its checkpoint had the first three.
    assert journal.result("broken/tries.txt") == "try\n" * 4
    assert not journal.has(".wf/edited")
    assert journal.run().submitted == {}


def test_a_pending_force_can_be_dropped(journal):
    assert journal.run("--unforce").submitted == {"broken": 1}


def test_a_shelved_result_comes_back_and_a_dropped_one_does_not(journal):
    assert journal.run("say", "--set", "word=second").submitted == {}
    assert journal.result("say/word.txt") == "second\n"
    assert journal.run("say", "--set", "word=first").submitted == {"say": 1}


def test_a_learned_time_limit_applies(journal):
    # It asks for 1 s, and was found to need 16.
    journal.write(journal.scratch / "seconds", "2")
    journal.run("slow", "--force", "slow")
    assert journal.result("slow/attempt.txt") == "1\n"


def test_inputs_that_a_table_passed_on_are_found_where_they_now_are(journal):
    assert journal.run("copy", "--force", "copy").submitted == {"copy": 2}
    assert [journal.result(f"copy/{how}/copy.txt") for how in ("plain", "resolved")] == ["ACGT\n", "TTT\n"]


def test_a_remembered_hash_does_not_hide_an_edit(journal):
    journal.write("inputs/reads.txt", "TGCA\n")
    assert journal.run("count").submitted == {"count": 1}


def test_another_pipeline_is_kept_out(journal):
    journal.edit("pipeline.yaml", "name: journal", "name: another")
    journal.run(status=2)


def test_cleaning_keeps_all_that_a_run_needs(journal):
    journal.wf("clean")
    assert journal.run().submitted == {"broken": 1, "pending": 1}
    assert journal.result("broken/tries.txt") == "try\n" * 4


def test_an_entry_of_the_store_is_copied(project):
    restore(project, "journal", packed=None)
    unpack(project, "journal/store.json", "store")
    done = project.run("index", "--profile", "profile.yaml")
    assert (done.submitted, done.counted("reused")) == ({}, {"index": 1})
    assert project.result("index/index/reads.txt") == "ACGT\n"


def test_a_killed_runs_finished_job_is_adopted_and_its_local_task_runs_again(project):
    seen = opened(restore(project, "killed"), "local")
    assert (seen["status"]["state"], seen["status"]["controller"]) == ("interrupted", "died")
    assert "\nhalf way\n" in seen["logs"]
    assert seen["plan"] == {"local", "gather"}
    done = project.run()
    assert done.submitted == {"local": 1, "gather": 1}
    assert done.json["steps"]["job"]["counters"] == {"reads": 7}
    assert project.result("gather/all.txt") == "job under Slurm\nwhole\n"
    assert project.has("job/job.txt.idx")


def test_learned_memory_applies(project):
    restore(project, "killed").run("hungry", "--force", "hungry")
    assert project.result("hungry/memory.txt") == "200\n"


@pytest.fixture
def software(project):
    need_tools("modulecmd")
    restore(project, "software").env["MODULEPATH"] = str(project.root / "modulefiles")
    # Reuse builds and runs nothing, and the images are only text.
    for program in ("micromamba", "apptainer"):
        project.write(f"bin/{program}", "#!/bin/sh\n").chmod(0o755)
    return project


def test_steps_with_software_are_reused(software):
    seen = opened(software, "packages")
    assert (seen["plan"], seen["waste"]) == (set(), [])
    done = software.run()
    assert (done.submitted, done.counted("reused")) == ({}, dict.fromkeys(SOFTWARE, 1))


def test_changed_software_is_noticed(software):
    software.edit("environment.yaml", ">=1.2", ">=1.3")
    software.edit("environment.lock", "tree-2", "tree-3")
    for path in ("env/conda-meta/more-1-0.json", "tool.sif", "box/etc/os-release"):
        software.write(path, "{}")
    assert planned(software) == {"environment_file", "lock_file", "prefix", "image_file", "sandbox"}


def test_a_download_is_not_fetched_again(software):
    assert software.run("download", "--force", "download").submitted == {"download": 1}
    assert software.result("download/text.txt") == "ACGT\n"


def test_mpi_and_iterate_steps_are_reused_and_an_iteration_goes_on(project):
    seen = opened(restore(project, "kinds"), "ranks")
    assert [failure["task"] for failure in seen["status"]["failures"]] == ["unfinished"]
    assert seen["plan"] == {"unfinished"}
    done = project.run("--set", "rounds=5")
    assert done.submitted == {"unfinished": 1}
    assert done.counted("reused") == dict.fromkeys(("ranks", "programs", "iterated", "iterated_by_ranks"), 1)
    assert (project.scratch / "rounds").read_text() == "4\n5\n"
    assert project.result("unfinished/answer.txt") == "[30.0, 30.0]\n"


def test_built_in_steps_are_reused(project):
    seen = opened(restore(project, "builtin"), "matrix")
    assert (seen["plan"], seen["waste"]) == (set(), [])
    done = project.run()
    assert (done.submitted, done.json["totals"]["reused"]) == ({}, 8)


# The module that each step loads through sys.path or import_module, which 0.1.0 put in its fingerprint.
GUESSED = {
    "from_file": "lib/near.py",
    "in_full": "site/far.py",
    "by_name": "code/plugin.py",
    "whole_file": "lib/registry.py",
}


@pytest.mark.parametrize(("step", "module"), GUESSED.items())
def test_a_result_with_a_guessed_module_is_reused_until_that_changes(project, step, module):
    restore(project, "imports").edit(module, "N = 1", "N = 1  # a comment")
    done = project.run(step)
    assert (done.submitted, done.counted("reused")) == ({}, {step: 1})
    project.edit(module, "N = 1", "N = 22")
    assert Path(module).name in project.plan(step)
    assert project.run(step).submitted == {step: 1}
    assert project.result(f"{step}/n.txt") == "22\n"
