"""`wf history`, `wf tasks`, `wf resume`, default profiles, exit statuses and `on_end`."""

import csv
import json
import os
import signal
import stat

import pytest

from harness import eventually
from workflow.report.terminal.tables import as_text, as_tsv

STUDY = """
params: {depth: 1, source: none}
tables:
  samples: {file: samples.csv}
steps:
  count:
    each: [sample]
    retries: 1
    out: {n: n.txt}
    run: |
      test ${{ sample }}${{ task.attempt }} != b1
      echo ${{ params.depth }} > ${{ out.n }}
  all: {out: {n: n.txt}, run: "cat ${{ count.n[*] }} > ${{ out.n }}"}
"""


@pytest.fixture
def study(project):
    project.pipeline(STUDY)
    project.write("samples.csv", "sample,project\na,Smith\nb,Smith\nc,=Jones\n")
    return project


def test_runs_are_listed_shown_and_compared_and_every_attempt_is_paid_for(study):
    study.run()
    study.edit("pipeline.yaml", "cat ", "sort ")
    study.run("--set", "depth=2", "--set", "source=https://ann:hunter2@example.invalid/x")
    study.wf("clean")
    runs = study.wf("history", "--json").json["runs"]
    assert [(run["number"], run["state"], run["totals"]["done"]) for run in runs] == [
        (1, "succeeded", 4),
        (2, "succeeded", 4),
    ]
    assert "--set depth=2" in study.wf("history").out and "param depth: 2" in study.wf("history", 2).out
    assert study.wf("history", 1, "--file", "pipeline.yaml").out == STUDY.lstrip()
    compared = study.wf("history", 1, 2).out
    assert "param depth: 1 -> 2" in compared and '+  all: {out: {n: n.txt}, run: "sort ' in compared
    assert not any(
        b"hunter2" in path.read_bytes() for path in (study.root / "results").rglob("*") if path.is_file()
    )

    attempts = study.wf("tasks", "count/b", "--json").json
    assert [(one["run_number"], one["sample"], one["state"]) for one in attempts] == [
        (run, "b", state) for run in (1, 2) for state in ("command", "succeeded")
    ]
    bill = list(
        csv.DictReader(
            study.wf("tasks", "--by", "project", "--format", "tsv").out.splitlines(), delimiter="\t"
        )
    )
    assert {line["project"]: line["attempts"] for line in bill} == {"Smith": "6", "'=Jones": "2", "": "2"}
    spent = sum(run["cpu_seconds"] for run in runs)
    assert spent > 0 and sum(float(line["cpu_hours"]) for line in bill) * 3600 == pytest.approx(
        spent, abs=0.01
    )
    assert study.wf("tasks", "--since", "2999-01-01", "--json").json == []
    assert 'did you mean "project"' in study.wf("tasks", "--by", "projet", status=2).err


def test_tables_keep_their_shape_whatever_is_in_a_cell():
    lines = [{"name": "a\tb\n", "n": 1e-6}, {"name": "-1", "n": None}, {"name": "-x", "n": 10.0}]
    assert as_text(lines) == "name         n\na b   0.000001\n-1           -\n-x          10\n"
    assert as_tsv(lines) == 'name\tn\n"a\tb\n"\t0.000001\n-1\t\n\'-x\t10\n'


def test_resume_repeats_params_profile_and_targets_from_anywhere_but_not_a_force(study):
    study.write("site.yaml", "on_end: echo $WF_STATE >> ended")
    study.run(
        "--set", "depth=5", "--profile", "site.yaml", "--where", "project == 'Smith'", "--force", "count"
    )
    root, study.root = study.root, study.scratch
    assert study.wf("resume", "-o", root / "results", "--json").submitted == {}
    assert study.wf("resume", "-o", root / "results", "--set", "depth=6", "--json").submitted == {"count": 2}
    assert study.wf("resume", "-o", root / "results", "--json").submitted == {}
    assert (root / "results/count/a/n.txt").read_text() == "6\n" and (
        root / "ended"
    ).read_text() == "succeeded\n" * 4


def test_resume_asks_for_a_secret_that_was_not_stored(study):
    study.run("--set", "source=https://ann:hunter2@example.invalid/x")
    assert "wf resume --set source=" in study.wf("resume", status=2).err


def test_the_default_profile_is_the_variables_or_else_the_users(study):
    for name in ("config/wf/profile", "named", "typed"):
        study.write(f"{name}.yaml", f"on_end: echo {name} >> used")
    study.env["XDG_CONFIG_HOME"] = str(study.root / "config")
    del study.env["WF_PROFILE"]
    study.run()
    study.env["WF_PROFILE"] = "named.yaml"
    study.run()
    study.run("--profile", "typed.yaml")
    study.env["WF_PROFILE"] = ""
    study.run()
    assert (study.root / "used").read_text().split() == ["config/wf/profile", "named", "typed"]


def test_every_ending_has_its_status_its_json_and_its_hook(project):
    project.write("site.yaml", "on_end: cat >> told; echo noise; exit 9  # key hunter2")
    project.env["WF_PROFILE"] = "site.yaml"
    endings = []
    for script, status in (("'true'", 0), ("'false'", 1), ("${{ nothing }}", 2)):
        project.pipeline(f"steps:\n  a:\n    run: {script}")
        endings.append(project.run(status=status))
    project.pipeline("""steps: {a: {run: 'touch "$SCRATCH/began"; sleep 100'}}""")
    run = project.start("run", "pipeline.yaml", "--json")
    eventually((project.scratch / "began").exists)
    endings.append(project.run(status=4))
    assert project.wf("clean", status=4).out == ""
    run.send_signal(signal.SIGINT)
    endings.append(project.finish(run, 130))
    told = [json.loads(line) for line in (project.root / "told").read_text().splitlines()]
    assert [one["state"] for one in told] == ["succeeded", "failed", "refused", "busy", "interrupted"]
    assert told == [one.json for one in endings] and "nothing" in told[2]["errors"][0]
    assert all("`on_end` failed with exit status 9" in one.err for one in endings)
    assert project.wf("run", "--json", "--nonsense", status=2).json["state"] == "refused"
    assert not any(
        b"hunter2" in path.read_bytes() for path in (project.root / "results").rglob("*") if path.is_file()
    )


def test_a_run_that_was_killed_is_in_the_history_with_what_it_spent(project):
    project.pipeline("""steps: {a: {run: 'true'}, b: {after: [a], run: sleep 100}}""")
    run = project.start("run", "pipeline.yaml")
    eventually(lambda: project.has(".wf/runs/1/attempts.jsonl"))
    run.kill()
    run.wait()
    [record] = project.wf("history", "--json").json["runs"]
    project.wf("cancel")
    assert (record["state"], record["totals"]["done"]) == ("died", 1)


@pytest.mark.parametrize(
    ("mode", "umask", "is_shared"), [(0o2775, 0o022, True), (0o775, 0o022, False), (0o2775, 0o077, False)]
)
def test_results_in_a_groups_folder_are_the_groups_to_change_if_it_may_read_them(
    study, mode, umask, is_shared
):
    study.root.chmod(mode)
    earlier = os.umask(umask)
    try:
        study.run()
    finally:
        os.umask(earlier)
    for path in (".wf/journal.jsonl", ".wf/lock", "count", "count/a"):
        assert bool((study.root / "results" / path).stat().st_mode & stat.S_IWGRP) == is_shared


def test_an_attempt_that_runs_out_of_time_is_billed_for_what_it_burnt(project):
    project.pipeline("""steps: {a: {time: 1s, run: "sh -c 'while :; do :; done' | cat"}}""")
    project.run(status=1)
    [attempt] = project.wf("tasks", "--json").json
    assert attempt["state"] == "time" and attempt["cpu_seconds"] > 0.05


def test_resume_lets_a_new_params_file_win_and_says_what_differs(study):
    study.run("--set", "depth=5")
    study.write("more.yaml", "depth: 7")
    assert "param depth was 5 in that run, and is 7 now" in study.wf("resume", "--params", "more.yaml").err
