"""The worker that a job runs."""

import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from harness import eventually
from schedulers.cluster.spool import create_batch
from schedulers.profile import Profile
from schedulers.testing.bench import log_of
from steps.attempt import RECORD, Failure, PythonCall, Resources
from steps.job import Order
from steps.processes import send
from steps.run.logs import FAILED_ALLOCATION, kernel_kills


def test_a_doubled_job_runs_each_attempt_once(bench):
    attempts = [bench.attempt(n, f'echo {n} >> "$SCRATCH/ran"') for n in range(9)]
    batch = create_batch(str(bench.jobs), Profile("slurm"), [attempts], bench.environment, Order([], 1))
    environment = Path(batch.folder, "1.env")
    content = environment.read_bytes()
    for _ in range(2):
        environment.write_bytes(content)
        done = subprocess.run([sys.executable, "-m", "steps.worker", batch.folder, "1"], capture_output=True)
        assert (done.returncode, done.stderr) == (0, b"")
    assert bench.lines("ran") == [*"012345678"]
    assert all(Path(attempt.folder, RECORD).exists() for attempt in attempts)


def test_no_process_outlives_a_job_that_is_killed(bench, cluster):
    (bench.root / "stubborn.py").write_text(
        "import os, time\n"
        "def step():\n"
        "    with open(os.environ['SCRATCH'] + '/pid', 'w') as file: print(os.getpid(), file=file)\n"
        "    with open('/proc/%d/stat' % os.getppid()) as stat: os.kill(int(stat.read().split()[3]), 9)\n"
        "    time.sleep(200)\n"
    )
    hidden = f"env -i bash -c 'sleep 200; : {bench.step}' & setsid bash -c 'sleep 200; : {bench.step}' &"
    attempts = [
        bench.attempt("shell", f"{hidden} sleep 0.2; kill -KILL $PPID; wait", pack=1),
        bench.attempt("python", PythonCall("stubborn", "step", str(bench.root)), pack=1),
    ]
    outcomes = bench.finish(bench.started(cluster), attempts)
    assert {outcome.failure for outcome in outcomes.values()} == {Failure.LOST}
    eventually(lambda: not cluster.processes(f": {bench.step}$"), 20)
    eventually(
        lambda: not cluster.control("exec", "head", "ps", "-ho", "pid", *bench.lines("pid"), check=False), 20
    )


def test_a_deleted_jobs_task_gets_one_sigterm_and_its_success_is_void(bench, cluster):
    program = """if True:
        import os, signal
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        open(os.environ["SCRATCH"] + "/a.paused", "w")
        print(signal.sigwait([signal.SIGTERM]).name, flush=True)
        if signal.sigtimedwait([signal.SIGTERM], 0.5): print("again")
    """
    attempt = bench.attempt("a", f"exec {sys.executable} -c '{program}'")
    lane = bench.started(cluster)
    lane.submit(attempt)
    bench.reached("a")
    cluster.delete(cluster.jobs(bench.step)[0])
    assert bench.finish(lane)["a"].failure is Failure.LOST
    assert log_of(attempt) == "SIGTERM\n"


def test_grid_engines_warnings_to_every_process_let_the_trap_run(bench):
    """The test cluster's jobs are root's, whose tasks it spares, so the warnings are sent from here."""
    attempt = bench.attempt("a", 'trap "echo trapped; exit" TERM; pause a')
    batch = create_batch(str(bench.jobs), Profile("drmaa"), [[attempt]], bench.environment, Order([], 60))
    words = [sys.executable, "-m", "steps.worker", batch.folder, "1"]
    with psutil.Popen(words, env={"SGE_JOB_SPOOL_DIR": "/"}) as worker:
        bench.reached("a")
        for number in (signal.SIGUSR1, signal.SIGUSR2):
            send([worker, *worker.children(recursive=True)], number)
    assert "trapped" in log_of(attempt)


def test_memory_kills_are_told_from_ordinary_failures(bench, cluster):
    hold = f"{sys.executable} -c 'import time; x = b\"x\" * (%d << 20); time.sleep(30)'"
    several = f"for _ in 1 2 3 4; do {hold % 100} & done; wait"
    scripts = {"one": hold % 400, "fails": "false", "sum1": several, "sum2": several, "sum3": several}
    asked = Resources(memory_mb=200)
    attempts = [bench.attempt(*entry, resources=asked, pack=1) for entry in scripts.items()]
    attempts.append(bench.attempt("worker", "sleep 30", resources=Resources(memory_mb=8)))
    outcomes = bench.finish(bench.started(cluster), attempts)
    failures = [outcomes.pop(key).failure for key in ("one", "worker", "fails")]
    assert failures == [Failure.MEMORY, Failure.MEMORY, Failure.COMMAND]
    # Now and then Grid Engine does not add up a job's processes, and lets it finish.
    killed = {(one.failure, one.message.partition(" (")[0]) for one in outcomes.values() if one.failure}
    assert killed == {(Failure.MEMORY, "it ran out of memory: the limit was 200 MB")}


@pytest.mark.parametrize(
    ("group", "counters", "text"),
    [
        ("0::/job/7", "job/7/memory.events", "oom 3\noom_kill 2\noom_group_kill 0\n"),
        (
            "5:cpu:/x\n4:memory:/job/7\n0::/",
            "memory/job/7/memory.oom_control",
            "oom_kill_disable 0\noom_kill 2\n",
        ),
    ],
)
def test_the_kernels_kills_are_read_from_either_kind_of_control_group(tmp_path, group, counters, text):
    assert kernel_kills(tmp_path) == 0
    for name, content in {"proc/self/cgroup": group, f"sys/fs/cgroup/{counters}": text}.items():
        (tmp_path / name).parent.mkdir(parents=True)
        (tmp_path / name).write_text(content)
    assert kernel_kills(tmp_path) == 2


@pytest.mark.parametrize(
    "command",
    [
        "x=$(head -c 200M /dev/zero | tr '\\0' x)",
        "perl -e '$n = 2**30; $x = 1 x $n'",
        "head -c 200M /dev/zero | tail",
    ],
)
def test_real_programs_failed_allocations_are_recognised(command):
    done = subprocess.run(["bash", "-c", f"ulimit -v 50000; {command}"], capture_output=True, text=True)
    assert FAILED_ALLOCATION.search(done.stderr)
