"""Tasks start before their large inputs have been hashed."""

# ruff: noqa: F811
import json
import os
import signal

import pytest
from clusters.fixtures import slurm  # noqa: F401

from harness import eventually
from steps.files import read_state

# No real disk is slow on cue.
SLOW_DISK = """
    import os, sys, threading, time

    def wait(event, arguments):
        if event == "open" and str(arguments[0]).endswith(".fq") and threading.current_thread().name == "wf-hash":
            while not os.path.exists(os.environ["SCRATCH"] + "/read"):
                time.sleep(0.02)

    sys.addaudithook(wait)
"""
HELD = 'touch "$SCRATCH/began"; until [ -e "$SCRATCH/go" ]; do sleep 0.02; done'


@pytest.fixture
def reads(project):
    project.env["PYTHONPATH"] = str(project.write("disk/sitecustomize.py", SLOW_DISK).parent)
    return project.write("data/a.fq", b"A" * (2 << 20))


def start(project, script="true", given="data/a.fq", *words):
    project.pipeline(f"""
        steps:
          first:
            in: {{reads: {given}}}
            out: {{t: t}}
            run: |
              echo ran >> "$SCRATCH/runs"; {script}
              find ${{{{ in.reads }}}} -type f | xargs head -c1 > t
          second: {{out: {{t: t}}, run: "cat ${{{{ first.t }}}} > t"}}
    """)
    return project.start("run", "pipeline.yaml", "--json", *words)


def allow(project, *names):
    for name in names:
        (project.scratch / name).touch()


def start_held(project, is_read):
    running = start(project, HELD)
    eventually((project.scratch / "began").exists)
    if is_read:
        allow(project, "read")
        eventually(lambda: '"hashed"' in project.result(".wf/journal.jsonl"))
    return running


def runs(project):
    return (project.scratch / "runs").read_text().count("ran")


def overwrite_keeping_times(path):
    before = path.stat()
    with open(path, "r+b") as file:
        file.write(b"C")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def fingerprint_in(project, folder):
    lines = map(json.loads, (project.root / folder / ".wf/journal.jsonl").read_text().splitlines())
    return [line["fingerprint"] for line in lines if line["is"] == "result" and line["task"] == "first"][-1]


@pytest.mark.parametrize("given", ["data/a.fq", "data"])
def test_a_chain_ends_before_its_input_is_read_and_is_then_known_by_content(project, reads, given):
    running = start(project, given=given)
    eventually(lambda: project.has("second/t"))
    eventually(lambda: "hashing: 1 input, 2M" in project.wf("status", status=None).out)
    allow(project, "read")
    project.finish(running)
    os.utime(reads, (1, 1))
    assert not project.run().submitted
    overwrite_keeping_times(reads)
    assert project.run().submitted == {"first": 1, "second": 1}
    project.run("-o", "fresh")
    assert fingerprint_in(project, "fresh") == fingerprint_in(project, "results")


def test_a_result_outlives_a_kill_before_its_input_was_read(project, reads):
    running = start(project)
    eventually(lambda: project.has("second/t"))
    running.kill()
    running.communicate()
    allow(project, "read")
    assert not any(
        step["run"] or step["maybe"] for step in json.loads(project.plan("--json"))["steps"].values()
    )
    assert not project.run().submitted
    os.utime(reads, (1, 1))
    assert not project.run().submitted


@pytest.mark.parametrize("is_killed", [False, True])
def test_an_input_that_is_rewritten_before_it_was_read_does_not_vouch_for_the_result(
    project, reads, is_killed
):
    running = start(project)
    eventually(lambda: project.has("second/t"))
    if is_killed:
        running.kill()
    overwrite_keeping_times(reads)
    allow(project, "read")
    assert is_killed != ("1 outdated result" in project.finish(running, None).err)
    assert '"a.fq" was changed, touched or moved before wf had read it' in project.run().err
    assert project.result("second/t") == "C"


@pytest.mark.parametrize(
    ("is_read", "change", "attempts", "letter"),
    [
        (False, overwrite_keeping_times, 2, "C"),
        (False, lambda path: path.chmod(0o400), 2, "A"),
        (True, lambda path: path.chmod(0o400), 1, "A"),
    ],
)
def test_a_change_while_the_task_runs(project, reads, is_read, change, attempts, letter):
    running = start_held(project, is_read)
    change(reads)
    allow(project, "go")
    eventually(lambda: project.has("second/t") or '"failed"' in project.result(".wf/journal.jsonl"))
    allow(project, "read")
    project.finish(running)
    assert (runs(project), project.result("second/t")) == (attempts, letter)
    assert not project.run().submitted


def test_an_input_that_was_read_and_is_then_rewritten_under_the_task_fails_it(project, reads):
    running = start_held(project, is_read=True)
    overwrite_keeping_times(reads)
    allow(project, "go")
    assert [one["kind"] for one in project.finish(running, 1).json["failures"]] == ["input"]
    assert not project.has("first")


def test_an_input_that_is_touched_while_its_task_waits_fails_nothing(project, reads):
    project.pipeline(f"""
        steps:
          held: {{out: {{t: t}}, run: '{HELD}; touch t'}}
          after: {{run: "cat ${{{{ held.t }}}}"}}
          first: {{in: {{reads: data/a.fq}}, out: {{t: t}}, run: "head -c1 ${{{{ in.reads }}}} > t"}}
    """)
    running = project.start("run", "pipeline.yaml", "-j1")
    eventually((project.scratch / "began").exists)
    os.utime(reads, (1, 1))
    allow(project, "go", "read")
    project.finish(running)
    assert project.result("first/t") == "A"


def interrupt(project, running):
    running.send_signal(signal.SIGINT)
    return project.finish(running, 130)


def test_after_a_stop_the_other_commands_know_what_was_not_hashed(project, reads):
    running = start(project)
    eventually(lambda: project.has("second/t"))
    assert "1 input not hashed yet" in interrupt(project, running).err
    allow(project, "read")
    assert "before its inputs were hashed" in project.wf("freeze", "first", status=None).err
    project.wf("report", "--crate", "crate")
    assert (
        f"blake3:{read_state(str(reads)).digest}"
        in (project.root / "crate/ro-crate-metadata.json").read_text()
    )
    assert not project.run().submitted
    assert "data/a.fq" in project.wf("freeze", "first").out


def test_an_input_that_was_hashed_may_be_touched_though_another_was_not(project, reads):
    genome = project.write("data/genome.fa", b"A" * (2 << 20))
    running = start(project, given="data")
    eventually(lambda: project.has("second/t") and "genome.fa" in project.result(".wf/journal.jsonl"))
    interrupt(project, running)
    os.utime(genome, (1, 1))
    allow(project, "read")
    assert not project.run().submitted


def test_a_stop_keeps_a_result_whose_input_is_being_read_again(project, reads):
    running = start_held(project, is_read=True)
    (project.scratch / "read").unlink()
    reads.chmod(0o400)
    allow(project, "go")
    eventually(lambda: "hashing" in project.wf("status").out)
    interrupt(project, running)
    allow(project, "read")
    assert project.run().submitted == {"second": 1}


def test_a_call_of_wdl_is_found_at_another_place_after_a_stop(project, reads):
    project.write("data/b.fq", "C")
    project.write(
        "w.wdl",
        """
        version 1.1
        task top { input { File f } command <<< head -c1 ~{f} >>> output { String s = read_string(stdout()) } }
        workflow w { input { Array[File] fs } scatter (f in fs) { call top { input: f } } }
    """,
    )
    project.write("one.json", '{"fs": ["data/a.fq"]}')
    project.write("two.json", '{"fs": ["data/b.fq", "data/a.fq"]}')
    running = project.start("run", "w.wdl", "--params", "one.json")
    eventually(lambda: project.has("top/0"))
    interrupt(project, running)
    allow(project, "read")
    assert project.wf("run", "w.wdl", "--params", "two.json", "--json").counted("reused") == {"top": 1}


def test_an_input_may_change_its_mode_many_times_once_it_has_been_read(project, reads):
    project.pipeline("""
        tables: {t: {values: {n: [1, 2, 3]}}}
        steps:
          it:
            each: [n]
            in: {reads: data/a.fq}
            run: echo ran >> "$SCRATCH/runs"; until [ -e "$SCRATCH/${{ n }}" ]; do sleep 0.02; done
    """)
    running = project.start("run", "pipeline.yaml", "-j3")
    eventually(lambda: (project.scratch / "runs").exists() and runs(project) == 3)
    allow(project, "read")
    eventually(lambda: '"hashed"' in project.result(".wf/journal.jsonl"))
    for number in "123":
        reads.chmod(0o600 + int(number))
        allow(project, number)
        eventually((project.root / "results/it" / number).exists)
    project.finish(running)
    assert runs(project) == 3


def test_an_input_that_cannot_be_read_in_the_end_fails_the_run(project, reads):
    running = start(project)
    eventually(lambda: project.has("second/t"))
    reads.unlink()
    allow(project, "read")
    assert "first cannot read" in project.finish(running, 1).err


def test_a_task_that_links_its_input_waits_and_runs_once(project, reads):
    running = start(project, "ln ${{ in.reads }} staged")
    eventually(lambda: "hashing" in project.wf("status", status=None).out)
    allow(project, "read")
    project.finish(running)
    assert runs(project) == 1


def test_what_a_helper_has_saved_is_kept_for_the_next_run(project, reads):
    helper = project.write(
        "tool.sh", 'test -e "$WF_CHECKPOINT/half" || { touch "$WF_CHECKPOINT/half"; exit 1; }'
    )
    running = start(project, f"{HELD}; bash {helper}")
    eventually((project.scratch / "began").exists)
    allow(project, "read")
    eventually(lambda: '"hashed"' in project.result(".wf/journal.jsonl"))
    allow(project, "go")
    project.finish(running, 1)
    os.utime(reads, (1, 1))
    project.wf("clean")
    assert project.run().submitted == {"first": 1, "second": 1}


def test_a_job_is_adopted_while_its_input_is_still_unread(project, reads, slurm):
    project.env |= slurm.env
    running = start(project, HELD, "data/a.fq", "--scheduler", "slurm")
    eventually((project.scratch / "began").exists)
    running.send_signal(signal.SIGKILL)
    running.communicate()
    running = start(project, HELD, "data/a.fq", "--scheduler", "slurm")
    allow(project, "go")
    eventually(lambda: project.has("second/t"))
    allow(project, "read")
    project.finish(running)
    assert runs(project) == 1
