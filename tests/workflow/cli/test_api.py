import os
import pty
import subprocess

import pytest

import workflow
from harness import WF

PIPELINE = """
    params: {word: hello}
    steps:
      say: {out: {text: t}, run: "echo ${{ params.word }} > t; sleep 0.6"}
"""


def test_load_plan_and_run(project):
    results = project.root / "results"
    pipeline = workflow.load(project.pipeline(PIPELINE), {"word": "hi"})
    assert workflow.plan(pipeline, results=results).steps["say"].run == {"say": ["it has no result yet"]}
    report = workflow.run(pipeline, results=results)
    assert (report.state, report.steps["say"].done, project.result("say/t")) == ("succeeded", 1, "hi\n")
    assert workflow.run(pipeline, results=results).steps["say"].reused == 1
    with pytest.raises(workflow.PipelineError, match='did you mean "word"'):
        workflow.load(project.root / "pipeline.yaml", {"wrod": "x"})


def test_a_terminal_gets_a_live_table_and_a_log_gets_plain_lines(project):
    project.pipeline(PIPELINE)
    ours, theirs = pty.openpty()
    env = project.env | {"TERM": "xterm", "COLUMNS": "100"}
    process = subprocess.Popen([WF, "run", "pipeline.yaml"], cwd=project.root, env=env, stderr=theirs)
    os.close(theirs)
    screen = b""
    with open(ours, "rb", buffering=0) as terminal, pytest.raises(OSError):
        while True:
            screen += terminal.read(4096)
    assert process.wait() == 0
    assert b"progress" in screen and b"\x1b[" in screen
    logged = project.run("--force", "say").err
    assert "submit say (pool): --force" in logged and "\x1b" not in logged


def test_a_pipeline_that_was_loaded_earlier_runs_its_files_as_they_are_now(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("m.py", "def f(t): t.write_text('v1')")
    project.pipeline("steps: {f: {python: 'm.py:f', out: {t: t}}}")
    pipeline = workflow.load("pipeline.yaml")
    workflow.run(pipeline)
    project.edit("m.py", "v1", "v2")
    monkeypatch.chdir(project.scratch)
    assert list(workflow.plan(pipeline, results=project.root / "results").steps["f"].run) == ["f"]
    workflow.run(pipeline, results=project.root / "results")
    assert project.result("f/t") == "v2"


def test_results_come_by_key_with_their_types_and_say_if_they_are_outdated(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("s.csv", "sample,group\n10,x\n9,y\n")
    project.pipeline("""
        tables: {s: {file: s.csv}}
        steps:
          a:
            each: [sample]
            out: {bam: a.bam, n: {type: int}, ok: {type: bool}, parts: {glob: "p*"}, extra: {path: e, optional: true}}
            run: touch a.bam p1; echo ${{ sample }} > ${{ out.n }}; echo no > ${{ out.ok }}
    """)
    states = []
    workflow.run(
        workflow.load("pipeline.yaml"),
        progress=lambda report: states.append((report.state, report.totals["done"])),
    )
    assert states[0][0] == "running" and states[-1] == ("succeeded", 2) and workflow.status().run == 1
    results, folder = workflow.results(), project.root / "results/a/10"
    outputs = {"bam": folder / "a.bam", "n": 10, "ok": False, "parts": [folder / "p1"], "extra": None}
    assert results.table("a", ["group"])[0] == {"sample": "10", "group": "x", **outputs, "outdated": None}
    assert results.get("a", "n", sample=9) == 9 and len(results.attempts()) == 2
    with pytest.raises(workflow.PipelineError, match="give a whole key, such as sample='10'"):
        results.get("a", "n")
    project.edit("pipeline.yaml", "echo no", "echo yes")
    with pytest.warns(UserWarning, match="outdated: a/10"):
        assert "script" in workflow.results().table("a")[0]["outdated"]
