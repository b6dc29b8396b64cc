"""WDL calls are reused, adopted and reported as any task is."""

# ruff: noqa: F811
import json
import os
import random
import shutil
import signal
from collections import Counter
from pathlib import Path

import pytest
from clusters.fixtures import podman, slurm  # noqa: F401

import workflow
from harness import eventually

SAMPLES = """
    task upper {
      input { File text  Int gb = 1 }
      command <<< tr a-z A-Z < '~{text}' > upper.txt >>>
      runtime { memory: "~{gb} GB"  disks: "local-disk 10 SSD" }
      output { File o = "upper.txt" }
    }
    task size { input { File text } command <<< wc -c < '~{text}' >>> output { Int n = read_int(stdout()) } }
    task join {
      input { File list  Array[File] all }
      command <<< xargs -d '\\n' cat < '~{list}' > joined >>>
      output { File o = "joined" }
    }
    workflow w {
      input { Array[File] texts }
      scatter (text in texts) { call upper { input: text }  call size { input: text = upper.o } }
      call join { input: list = write_lines(upper.o), all = upper.o }
      output { File joined = join.o  Array[Int] sizes = size.n  Array[File] each = upper.o }
    }
"""


def samples(project, *names):
    for name in names:
        project.write(f"{name}.txt", f"{name}\n")
    project.workflow(SAMPLES, texts=[f"{name}.txt" for name in names])


def assert_right(project, *names):
    lines = [f"{name.upper()}\n" for name in names]
    assert project.text_of("joined") == "".join(lines) and project.outputs["sizes"] == [*map(len, lines)]
    assert [Path(path).read_text() for path in project.outputs["each"]] == lines


def test_a_result_follows_its_sample_through_a_scatter(project):
    samples(project, "a", "bb", "ccc")
    project.run()
    for names, submitted in [
        (("bb", "ccc"), {"join": 1}),
        (("ccc", "bb"), {"join": 1}),
        (("dddd", "ccc", "bb"), {"upper": 1, "size": 1, "join": 1}),
    ]:
        samples(project, *names)
        planned = json.loads(project.plan("--json"))["steps"]
        assert len(planned["upper"]["run"]) == submitted.get("upper", 0)
        assert project.run().submitted == submitted
        assert_right(project, *names)
        project.wf("verify")


@pytest.mark.parametrize("seed", range(3))
def test_any_list_of_samples_gives_its_own_outputs_and_reruns_none_that_the_last_had(
    project, monkeypatch, seed
):
    monkeypatch.chdir(project.root)
    project.workflow("""
        task t {
          input { String s }
          command <<< echo ~{s}. > o; [ ~{s} != fails ] >>>
          output { File o = "o"  String said = read_string("o") }
        }
        workflow w {
          input { Array[Array[String]] groups }
          scatter (group in groups) { scatter (s in group) {
            call t { input: s }
            call t as next { input: s = read_string(t.o) + t.said }
            String end = read_string(next.o) + next.said
          } }
          output { Array[Array[String]] ends = end }
        }
    """)
    chance, last = random.Random(seed), []
    for _ in range(12):
        names = chance.choices("abcdefg", k=chance.randint(0, 7)) + ["fails"] * (chance.random() < 0.2)
        chance.shuffle(names)
        groups = [names[: (cut := chance.randint(0, len(names)))], names[cut:]]
        project.inputs(groups=groups)
        pipeline = workflow.load("w.wdl", params_file="inputs.json")
        planned, report = workflow.plan(pipeline), workflow.run(pipeline)
        new = Counter(names) - Counter(name for name in last if name != "fails")
        assert report.steps["t"].submitted == len(planned.steps["t"].run) <= new.total()
        assert report.steps["next"].submitted <= new.total()
        if "fails" not in names:
            assert project.outputs == {"ends": [[f"{s}.{s}..{s}.{s}.." for s in group] for group in groups]}
        last = names


def test_only_what_a_task_does_reruns_it(project, tmp_path):
    samples(project, "a", "bb")
    project.run()
    project.edit("w.wdl", "Int gb = 1", "Int gb = 2")
    project.edit("w.wdl", "task size {", "# A comment.\ntask size { meta { author: 'x' }")
    project.root = shutil.move(project.root, tmp_path / "moved away")
    assert not project.run().submitted
    assert project.outputs["joined"].startswith(str(project.root))
    assert_right(project, "a", "bb")

    project.write("a.txt", "A\n")
    assert "in.text" in project.plan()
    assert project.run().submitted == {"upper": 1}
    project.edit("w.wdl", "wc -c", "wc -l")
    assert project.run().submitted == {"size": 2} and project.outputs["sizes"] == [1, 1]


def test_the_other_commands_know_calls(project):
    samples(project, "a", "bb")
    project.write("site.yaml", "steps: {upper: {memory: 300M}}")
    project.run("--profile", "site.yaml")
    assert "tr a-z A-Z" in project.wf("logs", "upper/1").out
    attempts = project.wf("tasks", "upper", "--json").json
    assert [one["memory_mb"] for one in attempts] == [300, 300]
    assert not project.wf("resume", "--json").submitted
    project.wf("report")
    assert "upper" in (project.root / "report.html").read_text()
    project.wf("report", "--crate", "crate")
    project.wf("debug", "size/0", "--run")
    project.wf(*project.words("clean", "--profile", "site.yaml"))
    assert "cannot be frozen" in project.wf(*project.words("freeze", "upper"), status=2).err
    assert not project.run().submitted
    assert_right(project, "a", "bb")
    samples(project, "a")
    project.wf(*project.words("clean"))
    assert not project.has("outputs.json")


def test_jobs_are_adopted_after_a_kill(project, slurm):
    samples(project, "a", "bb")
    project.env |= slurm.env
    wait = 'echo >> "$SCRATCH/began"; until [ -e "$SCRATCH/go" ]; do sleep 0.1; done; tr'
    project.edit("w.wdl", "<<< tr", f"<<< {wait}")
    project.edit("w.wdl", "~{gb} GB", "~{gb}00 MB")
    process = project.start(*project.words("run", "--scheduler", "slurm"))
    eventually((project.scratch / "began").exists)
    os.kill(process.pid, signal.SIGKILL)
    process.communicate()
    (project.scratch / "go").touch()
    project.run("--scheduler", "slurm")
    assert (project.scratch / "began").read_text() == "\n\n"
    assert_right(project, "a", "bb")


def test_a_task_runs_in_its_image_and_on_the_host_is_another_result(project, podman):
    project.write("in/a.txt", "a\n")
    text = """
        task t {
          input { File text }
          command <<< cat '~{text}'; cat '~{write_lines(["b"])}'; [ -e /run/.containerenv ] && echo inside; true >>>
          runtime { docker: "localhost/wf-python:1" }
          output { Array[String] o = read_lines(stdout()) }
        }
        workflow w { input { File text } call t { input: text } output { Array[String] o = t.o } }
    """
    project.workflow(text, text="in/a.txt")
    project.write("site.yaml", "container: {runtime: podman}")
    done = podman(project, "wf", *project.words("run", "--profile", "site.yaml"))
    assert done.returncode == 0, done.stderr
    assert project.outputs == {"o": ["a", "b", "inside"]}
    assert project.run("--software", "host").submitted == {"t": 1}
