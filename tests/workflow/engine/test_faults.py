"""Dead controllers, second controllers, full disks and failures, on this host."""

import json
import os
import resource
import shutil
import signal
import subprocess

import psutil
import pytest

from harness import WF, Project, eventually, lacking

GATED = """
    steps:
      first: {out: {text: t}, run: echo first > t}
      second:
        out: {text: t}
        run: |
          cat ${{ first.text }} > t
          echo progress=0.5 >> "$WF_STATUS"
          echo $$ > "$SCRATCH/pid.new"; mv "$SCRATCH/pid.new" "$SCRATCH/pid"
          until [ -e "$SCRATCH/go" ]; do sleep 0.02; done
"""


@pytest.fixture
def held(project):
    """A run whose second task is waiting to be let go."""
    project.pipeline(GATED)
    project.write("site.yaml", "update_interval: 0.1")
    running = project.start("run", "pipeline.yaml", "--profile", "site.yaml")
    eventually((project.scratch / "pid").exists)
    yield running
    (project.scratch / "go").touch()


def status(project):
    return json.loads(project.wf("status", "--json").out)


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def task_pid(project):
    return int((project.scratch / "pid").read_text())


def test_a_second_run_is_refused_naming_the_first(project, held):
    refused = project.run(status=4).err
    assert f"pid {held.pid}" in refused and os.uname().nodename in refused
    assert f"pid {held.pid}" in project.wf("clean", status=4).err


def test_a_copy_of_a_live_runs_results_is_free(project, held, tmp_path):
    shutil.copytree(project.root, tmp_path / "copy")
    copy = Project(tmp_path / "copy", tmp_path / "other scratch")
    (copy.scratch / "go").touch()
    assert copy.run().submitted == {"second": 1}
    assert is_alive(task_pid(project))
    assert os.path.isdir(psutil.Process(task_pid(project)).environ()["TMPDIR"])


def test_status_tells_a_live_run_from_a_dead_one(project, held):
    eventually(lambda: status(project)["live"] == {"second": {"progress": 0.5}})
    assert (status(project)["state"], status(project)["steps"]["second"]["running"]) == ("running", 1)
    held.kill()
    assert eventually(lambda: status(project)["controller"] == "died")
    assert status(project)["state"] == "interrupted"
    assert "is dead" in project.wf("status").out


def test_watch_and_follow_end_with_the_run(project, held):
    watching, following = project.start("status", "--watch"), project.start("logs", "second", "--follow")
    (project.scratch / "go").touch()
    project.finish(held)
    assert "succeeded" in project.finish(watching).out
    assert "until [ -e" in project.finish(following).out


@pytest.mark.parametrize("is_dead", [False, True])
def test_cancel_ends_the_tasks_whether_or_not_the_controller_lives(project, held, is_dead):
    if is_dead:
        held.kill()
        held.wait()
    assert "cancelled" in project.wf("cancel").err
    assert not is_alive(task_pid(project))
    project.finish(held, -9 if is_dead else 130)


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGTERM])
def test_a_hang_up_ends_local_tasks_and_keeps_what_finished(project, held, number):
    held.send_signal(number)
    project.finish(held, 130)
    assert not is_alive(task_pid(project))
    (project.scratch / "go").touch()
    assert project.run().submitted == {"second": 1}


def test_an_orphan_that_keeps_appending_is_ended_and_spoils_nothing(project):
    project.pipeline("""
        steps:
          write:
            out: {text: t}
            run: |
              echo start > t
              if [ ! -e "$SCRATCH/pid" ]; then
                setsid bash -c 'echo $$ > "$SCRATCH/pid"; while echo junk >> t; do sleep 0.01; done'
              fi
    """)
    running = project.start("run", "pipeline.yaml")
    eventually(lambda: (project.scratch / "pid").exists() and (project.scratch / "pid").read_text())
    running.kill()
    running.wait()
    assert "dead run" in project.run().err
    assert not is_alive(task_pid(project))
    assert project.result("write/t") == "start\n"


def pretend_elsewhere(project):
    (lock,) = (project.root / "results/.wf/lock").iterdir()
    lock.write_text(json.dumps(json.loads(lock.read_text()) | {"host": "login2"}))


def test_a_controller_that_lost_its_lock_commits_nothing(project, held):
    eventually(lambda: project.has("first/t"))
    held.send_signal(signal.SIGSTOP)
    try:
        pretend_elsewhere(project)
        project.edit("pipeline.yaml", 'until [ -e "$SCRATCH/go" ]; do sleep 0.02; done', "echo newer > t")
        assert "sign of life from the run on login2" in project.run().err
    finally:
        held.send_signal(signal.SIGCONT)
    assert "lost its lock" in project.finish(held, 1).err
    assert project.result("second/t") == "newer\n"
    assert status(project)["state"] == "succeeded"
    assert project.run().submitted == {}


MANY = f"""
    tables: {{t: {{values: {{n: {list(range(60))}}}}}}}
    steps:
      work: {{each: [n], out: {{text: t}}, run: "echo ${{{{ n }}}} > t"}}
"""


def test_a_torn_last_line_costs_only_that_line(project):
    project.pipeline(MANY)
    project.run()
    journal = project.root / "results/.wf/journal.jsonl"
    journal.write_bytes(journal.read_bytes()[:-30])
    assert project.run().submitted == {"work": 1}
    assert project.run().submitted == {}


def test_a_journal_that_cannot_grow_gives_a_clear_error_and_loses_nothing(project):
    project.pipeline(MANY)

    def cap():
        resource.setrlimit(resource.RLIMIT_FSIZE, (15_000, 15_000))

    full = subprocess.run(
        [WF, "run", "pipeline.yaml"], cwd=project.root, capture_output=True, text=True, preexec_fn=cap
    )
    assert full.returncode == 1
    assert "cannot write results/.wf/journal.jsonl" in full.stderr and "Traceback" not in full.stderr
    finished = len(os.listdir(project.root / "results/work"))
    assert 0 < finished < 60
    assert project.run().counted("reused")["work"] >= finished


def test_a_disk_that_fills_gives_a_clear_error_and_loses_nothing(project):
    project.pipeline(MANY)
    (project.root / "results").mkdir()
    script = f"""
        mount -t tmpfs -o size=400k none results || exit 77
        {WF} run pipeline.yaml 2> full.txt; echo $? > status.txt; ls results/work | wc -l > finished.txt
        mount --options-mode ignore -o remount,size=20m results; {WF} run pipeline.yaml --json > after.json
    """
    done = subprocess.run(["unshare", "-rm", "bash", "-c", script], cwd=project.root, capture_output=True)
    if not (project.root / "full.txt").exists():
        lacking("a mount namespace of its own")
    full, finished = (project.root / "full.txt").read_text(), int((project.root / "finished.txt").read_text())
    assert (project.root / "status.txt").read_text() == "1\n" and done.returncode == 0
    assert "No space left on device" in full and "Traceback" not in full
    assert 0 < finished < 60
    assert json.loads((project.root / "after.json").read_text())["steps"]["work"]["reused"] == finished


def test_a_journal_from_a_later_version_is_left_alone(project):
    project.pipeline(MANY)
    project.run("work/1")
    project.edit("results/.wf/journal.jsonl", '"format":1', '"format":2')
    assert "later version" in project.run(status=2).err


def test_the_journal_is_compacted(project):
    project.pipeline(MANY.replace("each: [n]", "each: [n], always: true"))
    lengths = []
    for _ in range(8):
        project.run()
        lengths.append(len(project.result(".wf/journal.jsonl").splitlines()))
    assert sorted(lengths) != lengths
    project.edit("pipeline.yaml", ", always: true", "")
    assert project.run().submitted == {}


def test_a_journal_of_few_long_lines_is_compacted_too(project):
    project.pipeline("""
        steps:
          split: {always: true, out: {d: d/}, run: "mkdir d; seq 2000 | split -l1 -a5 -d - d/c_"}
    """)
    sizes = []
    for _ in range(6):
        project.run()
        sizes.append(len(project.result(".wf/journal.jsonl")))
    assert max(sizes) < 3.5 * sizes[0]


@pytest.mark.parametrize("code", [99, 100, 137])
def test_any_exit_status_is_an_ordinary_failure(project, code):
    project.pipeline(f"steps: {{a: {{run: 'echo >> $SCRATCH/runs; exit {code}'}}}}")
    (failure,) = project.run(status=1).json["failures"]
    assert (failure["kind"], failure["exit_status"]) == ("command", code)
    assert (project.scratch / "runs").read_text() == "\n"


def test_a_retry_counts_once_and_sees_its_checkpoint(project):
    project.pipeline("""
        steps:
          flaky:
            retries: 1
            out: {text: t}
            run: echo ${{ task.attempt }} >> "$WF_CHECKPOINT/seen"; cp "$WF_CHECKPOINT/seen" t; [ $(wc -l < t) = 3 ]
    """)
    assert project.run(status=1).json["steps"]["flaky"]["submitted"] == 1
    project.run("--force", "flaky", status=1)
    assert project.run().json["steps"]["flaky"]["done"] == 1
    assert project.result("flaky/t") == "1\n2\n1\n"
    assert not os.listdir(project.root / "results/.wf/checkpoints")


def test_time_is_enforced_here_and_a_retry_doubles_it_for_later_runs_too(project):
    project.pipeline("steps: {slow: {time: 1s, retries: 1, run: sleep 600}}")
    first = project.run(status=1)
    assert first.json["failures"][0]["kind"] == "time"
    assert "the limit was 1 s); trying again (attempt 2) with 2s" in first.err
    project.edit("pipeline.yaml", "retries: 1", "retries: 0")
    assert "the limit was 2 s" in project.run(status=1).err


def test_usage_covers_the_whole_process_tree(project):
    hold = "python3 -c 'import time; block = b\"x\" * 150_000_000; sum(range(10**7)); time.sleep(1.5)'"
    project.write("pipeline.yaml", json.dumps({"steps": {"big": {"run": f"{hold} & {hold}; wait"}}}))
    step = project.run().json["steps"]["big"]
    assert step["peak_mb"] > 250 and step["wall_seconds"] >= 1.5 and step["cpu_seconds"] > 0.1
    assert "of memory at its peak" in project.wf("logs", "big").out


def test_fail_fast_ends_the_other_tasks(project):
    project.pipeline("steps: {long: {run: sleep 600}, bad: {run: 'false'}}")
    done = project.run("--fail-fast", "-j", "2", status=1)
    assert (done.json["state"], done.counted("failed"), done.counted("cancelled")) == (
        "failed",
        {"bad": 1},
        {"long": 1},
    )


def test_a_secret_reaches_only_its_step_and_is_never_stored_shown_or_fingerprinted(project):
    project.pipeline("""
        steps:
          fetch: {secrets: [TOKEN], out: {size: n}, run: 'echo ${#TOKEN} > n; echo "sent $TOKEN"'}
          leak: {secrets: [TOKEN], run: 'echo "refused $TOKEN"; false'}
          other: {out: {text: t}, run: 'echo "${TOKEN-unset}" > t'}
    """)
    project.env["TOKEN"] = "hunter2-secret"
    done = project.run(status=1)
    assert (project.result("fetch/n"), project.result("other/t")) == ("14\n", "unset\n")
    stored = b"".join(path.read_bytes() for path in project.root.rglob("*") if path.is_file())
    assert b"hunter2" not in stored and "hunter2" not in done.err + done.out
    project.env["TOKEN"] = "rotated"
    assert project.run(status=1).submitted == {"leak": 1}
