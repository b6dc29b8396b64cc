"""Many tasks that each take one large folder."""

# ruff: noqa: F811
import json

import pytest
from clusters.fixtures import slurm  # noqa: F401

PIPELINE = """
    tables: {parts: {values: {n: ["00", "01", "02"]}}}
    steps:
      split: {out: {d: d/}, run: "mkdir d; seq 100 | split -l1 -a2 -d - d/c_"}
      use: {each: [n], out: {o: o}, run: "cp ${{ split.d }}/c_${{ n }} o"}
"""
# As the second attempt's folder is made, and however slow the machine.
TOUCH_BETWEEN = """
    import os, sys
    from steps.run import guard

    guard._RESPITE = 10**9
    sys.addaudithook(lambda event, given: event == "os.mkdir" and given[0].endswith("/2") and os.utime("chunks/1", (1, 1)))
"""


def test_the_folder_is_listed_once_and_no_list_is_left(project):
    project.pipeline(PIPELINE.replace(' o"}', ' o; cat $WF_ATTEMPT/../*.json > listed"}'))
    project.run()
    assert [project.result(f"use/0{n}/o") for n in range(3)] == ["1\n", "2\n", "3\n"]
    assert len(json.loads(project.result("use/02/listed"))[2]) == 100
    assert not list(project.root.glob("results/.wf/attempts/*/*.json"))
    assert not project.run().submitted


@pytest.mark.parametrize("harm", ["echo 0 > ${{ split.d }}/c_50", "touch ${{ split.d }}/new"])
def test_a_task_that_writes_in_the_folder_fails(project, harm):
    project.pipeline(PIPELINE.replace(' o"}', f' o; {harm}"}}'))
    failures = project.run("-j1", status=1).json["failures"]
    assert [one["kind"] for one in failures] == ["input"] * 3


def test_an_edit_in_an_input_folder_reruns_its_readers_in_jobs(project, slurm):
    project.env |= slurm.env
    for number in range(100):
        project.write(f"chunks/c_{number:02}", f"{number}\n")
    project.pipeline("""
        tables: {parts: {values: {n: ["00", "01"]}}}
        steps:
          use: {each: [n], in: {d: chunks}, out: {o: o}, run: "cp ${{ in.d }}/c_${{ n }} o"}
    """)
    project.run("--scheduler", "slurm")
    project.write("chunks/c_01", "new\n")
    assert project.run("--scheduler", "slurm").submitted == {"use": 2}
    assert project.result("use/01/o") == "new\n"


def test_a_file_that_is_touched_between_two_quick_tasks_fails_neither(project):
    for number in range(100):
        project.write(f"chunks/{number}", "text\n")
    project.pipeline("""
        tables: {parts: {values: {n: [0, 1]}}}
        steps:
          use: {each: [n], in: {d: chunks}, out: {o: o}, run: "cp ${{ in.d }}/${{ n }} o"}
    """)
    project.env["PYTHONPATH"] = str(project.write("between/sitecustomize.py", TOUCH_BETWEEN).parent)
    assert "use/1: its input" in project.run("-j1").err
    assert project.result("use/1/o") == "text\n"
