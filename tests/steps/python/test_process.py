"""The process in which a function runs, driven through a lane so that files can change at exact moments."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from schedulers.local.pool import ThreadPool
from steps.attempt import LOG, SCRIPT, STATUS, WORK, Attempt, Failure, PythonCall
from steps.live import LiveValues, StatusReader
from workflow.model.errors import Position
from workflow.yaml.python.function import inspect_function


class Lane:
    def __init__(self, project, pool):
        self.project, self.pool, self.made = project, pool, 0

    def freeze(self, target="qc.py:run", env=None, **arguments):
        self.made += 1
        function = inspect_function(target, self.project.root, Position("pipeline.yaml"))
        sources = self.project.scratch / f"{self.made}.json"
        sources.write_text(json.dumps(function.sources))
        call = PythonCall(function.module, function.name, function.root, str(sources), arguments)
        return Attempt("qc", "qc", str(self.project.scratch / str(self.made)), call, env=env or {})

    def run(self, attempt, failure=None):
        """Returns the log."""
        self.pool.submit(attempt)
        self.pool.wait("qc", timeout=120)
        self.outcome, self.folder = self.pool.result("qc")["qc"], Path(attempt.folder)
        log = (self.folder / LOG).read_text()
        assert self.outcome.failure == failure, f"{self.outcome.message}\n{log}"
        return log

    def call(self, code, failure=None, **arguments):
        self.project.write("qc.py", code)
        return self.run(self.freeze(**arguments), failure)


@pytest.fixture
def lane(project):
    with ThreadPool(1, environment=project.env) as pool:
        yield Lane(project, pool)


def test_it_runs_the_text_that_was_fingerprinted(project, lane):
    project.write("qc.py", "import helper\ndef run():\n from lab import late\n print(1, helper.N, late.N)\n")
    project.write("helper.py", "N = 1\n")
    project.write("lab/late.py", "N = 1\n")
    attempt = lane.freeze()
    project.edit("qc.py", "1", "2")
    project.edit("lab/late.py", "1", "2")
    (project.root / "helper.py").unlink()
    assert lane.run(attempt) == "1 1 1\n"
    assert not list(project.root.rglob("__pycache__"))


def test_a_traceback_shows_the_lines_that_ran_and_none_of_wfs(project, lane):
    project.write("qc.py", "import helper\ndef run():\n    pass\n")
    project.write("helper.py", "print('before')\nbroken = 1 / 0\n")
    attempt = lane.freeze()
    project.write("helper.py", "edited = 1\n" * 2)
    log = lane.run(attempt, Failure.COMMAND)
    assert log.startswith("before\nTraceback")
    assert 'helper.py", line 2, in <module>\n    broken = 1 / 0' in log
    assert log.count('  File "') == 2


@pytest.mark.parametrize("name", ["qc", "steps", "random"])
@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_multiprocessing_runs_the_frozen_text_and_its_counts_arrive(project, lane, method, name):
    project.write("helper.py", "FACTOR = 10\n")
    code = """
        import multiprocessing

        def work(n, task):
            import helper
            task.count("reads", n)
            return n * helper.FACTOR

        def run(method, task):
            with multiprocessing.get_context(method).Pool(2) as pool:
                print(pool.starmap(work, [(n, task) for n in (1, 2, 3)]))
    """
    project.write(f"{name}.py", code)
    attempt = lane.freeze(f"{name}.py:run", method=method)
    project.edit("helper.py", "10", "20")
    project.edit(f"{name}.py", "n * ", "n + ")
    assert lane.run(attempt) == "[10, 20, 30]\n"
    assert StatusReader(lane.folder / STATUS).read().counters == {"reads": 6}


def test_live_values_of_all_threads_arrive(lane):
    lane.call("""
        from concurrent.futures import ThreadPoolExecutor

        def run(task):
            with ThreadPoolExecutor(4) as threads:
                threads.map(lambda _: [task.count("C+G=x") for _ in range(5000)], range(4))
            task.progress(0.5)
            task.report(stage="two\\nlines", best=1.5)
    """)
    expected = LiveValues(0.5, {"C+G=x": 20000}, {"stage": "two lines", "best": "1.5"})
    assert StatusReader(lane.folder / STATUS).read() == expected


@pytest.mark.parametrize("name", ["steps", "workflow", "schedulers", "json", "select", "my-step.v2", "qc"])
def test_the_file_may_have_any_name(project, lane, name):
    project.write("subprocess.py", "raise SystemExit('another step, which nobody imports')\n")
    code = """
        import asyncio, pickle
        from dataclasses import dataclass
        from steps import Task

        @dataclass
        class Count:
            n: "int"

        def run(count: Count, task: Task):
            print(pickle.loads(pickle.dumps(count)), isinstance(task, Task))
    """
    project.write(f"{name}.py", code)
    assert lane.run(lane.freeze(f"{name}.py:run", count=["map", {"n": "3"}])) == "Count(n=3) True\n"


@pytest.mark.parametrize("helper", ["steps.py", "workflow.py", "steps/__init__.py", "statistics.py"])
def test_a_helper_may_have_any_name(project, lane, helper):
    name = helper.removesuffix(".py").removesuffix("/__init__")
    project.write(helper, "N = 7\n")
    code = f"import {name}\nfrom {name} import N\nfrom steps import Task\ndef run(): print({name}.N, N, Task)"
    assert lane.call(code) == "7 7 <class 'steps.task.Task'>\n"


def test_a_package_may_be_called_steps(project, lane):
    project.write("steps/helper.py", "N = 7\n")
    project.write(
        "steps/qc.py", "from steps import Task, helper\nfrom .helper import N\nrun = lambda: print(N)"
    )
    assert lane.run(lane.freeze("steps.qc:run")) == "7\n"


def test_a_folder_put_first_on_the_path_wins(project, lane):
    project.write("helper.py", "N = 'beside'\n")
    project.write("../lib/helper.py", "N = 'first'\n")
    code = """
        import os, sys
        sys.path.insert(0, os.path.join(os.path.dirname(__file__), "..", "lib"))
        import helper

        def run():
            print(helper.N)
    """
    assert lane.call(code) == "first\n"


@pytest.mark.parametrize(
    "header",
    [
        "from pathlib import Path",
        "from __future__ import annotations\nfrom pathlib import Path",
        "from __future__ import annotations\nTYPE_CHECKING = 0\nif TYPE_CHECKING:\n from pathlib import Path",
        "from pathlib import Path\nfrom helper import wrapped\n@wrapped",
        "from pathlib import Path\nfrom helper import bare, wrapped\n@bare\n@wrapped\n@bare",
    ],
)
def test_annotations_are_found_however_they_are_written(project, lane, header):
    decorators = """
        import functools

        def bare(function):
            return lambda *args, **kwargs: function(*args, **kwargs)

        def wrapped(function):
            return functools.wraps(function)(bare(function))
    """
    project.write("helper.py", decorators)
    code = f"{header}\ndef run(a: Path, b: bool, task, **rest: int): print(a.name, b, task.name, rest)"
    assert lane.call(code, a="x/y", b="no", c="3") == "y False qc {'c': 3}\n"


def test_one_task_leaves_nothing_behind_for_the_next(lane):
    code = """
        import os, random, signal, sys, tempfile
        SEEN = []

        def run():
            SEEN.append(1)
            private = tempfile.gettempdir() == os.environ["TMPDIR"] and not os.listdir()
            print(SEEN, os.environ.get("GIVEN"), os.environ.get("LEFT"), private, repr(sys.stdin.read()))
            print(os.getppid(), random.random())
            os.environ["LEFT"] = "1"
            os.chdir("/")
    """
    first, second = lane.call(code, env={"GIVEN": "1"}).splitlines(), lane.call(code).splitlines()
    assert (first[0], second[0]) == ("[1] 1 None True ''", "[1] None None True ''")
    (server, number), (same_server, other_number) = first[1].split(), second[1].split()
    assert server == same_server
    assert number != other_number


def test_variables_that_python_reads_at_its_start_take_effect(lane):
    code = "import sys\ndef run(): print(sys.flags.hash_randomization)"
    assert lane.call(code, env={"PYTHONHASHSEED": "0"}) == "0\n"


def test_the_log_keeps_the_order_of_prints_and_programs(lane):
    code = """
        import os, sys

        def run():
            print("é", end=" ")
            os.system("echo program")
            print("error", file=sys.stderr)
            os.kill(os.getpid(), 9)
    """
    assert lane.call(code, Failure.COMMAND) == "é program\nerror\n"
    assert "signal 9" in lane.outcome.message


def test_it_ends_as_a_script_would(lane):
    lane.call("""
        import atexit, gzip, threading, time
        from pathlib import Path
        KEPT = open("kept", "w")

        def run():
            KEPT.write("flushed")
            gzip.open("dropped.gz", "wt").write("flushed")
            atexit.register(Path("at_exit").write_text, "ran")
            threading.Timer(0.1, Path("thread").write_text, ["joined"]).start()
    """)
    work = lane.folder / WORK
    assert [(work / name).read_text() for name in ("kept", "at_exit", "thread")] == [
        "flushed",
        "ran",
        "joined",
    ]
    assert subprocess.check_output(["gzip", "-dc", work / "dropped.gz"]) == b"flushed"


@pytest.mark.parametrize(
    "code",
    [
        "import atexit; atexit.register(print, 'last')",
        "import threading; threading.Timer(0.1, print, ['last']).start()",
        "kept = open(1, 'w', closefd=False); kept.write('last\\n')",
        "import gc, sys; sys.kept = open(1, 'w', closefd=False); sys.kept.write('last\\n'); gc.freeze()",
        "import sys; sys.stdout.reconfigure(write_through=False); print('last')",
        "import ctypes; ctypes.CDLL(None).puts(b'last')",
        "class Kept:\n __slots__ = ()\n def __del__(self): print('last')\nkept = Kept()",
        "def lines():\n try: yield\n finally: print('last')\nkept = lines(); next(kept)",
    ],
)
def test_each_thing_left_for_the_end_happens_though_it_is_the_only_one(lane, code):
    assert lane.call(f"{code}\ndef run(): pass") == "last\n"


def test_an_unclosed_database_is_closed(lane):
    lane.call("""
        import sqlite3
        KEPT = sqlite3.connect("db", isolation_level=None)

        def run():
            KEPT.executescript("pragma journal_mode=wal; create table t(n)")
    """)
    assert os.listdir(lane.folder / WORK) == ["db"]


def test_the_time_zone_is_the_tasks_own(lane):
    code = "import time\ndef run(): print(time.tzname[0])"
    assert lane.call(code, env={"TZ": "ABC-3"}) == "ABC\n" != lane.call(code)


@pytest.mark.parametrize(
    ("body", "status", "said"),
    [
        ("sys.exit(3)", 3, ""),
        ("sys.exit('too few reads')", 1, "too few reads"),
        ("os._exit(4)", 4, ""),
        ("sys.stderr = None; raise KeyError('sample')", 1, "KeyError: 'sample'"),
        ("ctypes.string_at(0)", -signal.SIGSEGV, 'qc.py", line 3 in run'),
        ("return (n for n in [1])", 1, "calling it ran nothing"),
    ],
)
def test_a_failure_has_its_status_and_words_and_the_next_task_runs(lane, body, status, said):
    assert said in lane.call(f"import ctypes, os, sys\ndef run():\n {body}\n", Failure.COMMAND)
    assert lane.outcome.exit_status == status
    assert lane.call("def run(): print('next')") == "next\n"


def test_a_task_fails_if_its_server_dies_and_the_next_gets_another(lane):
    lane.call("import os, time\ndef run():\n os.kill(os.getppid(), 9)\n time.sleep(100)", Failure.SYSTEM)
    assert "the Python server has died" in lane.outcome.message
    assert lane.call("def run(): print('next')") == "next\n"


def test_a_server_that_died_while_idle_costs_no_task(lane):
    server = int(lane.call("import os\ndef run(): print(os.getppid())"))
    os.kill(server, signal.SIGKILL)
    os.waitid(os.P_PID, server, os.WEXITED | os.WNOWAIT)
    assert lane.call("def run(): print('next')") == "next\n"


def test_its_script_repeats_it_by_hand(lane):
    assert lane.call("def run(n: int): print(n + 1)", n="1") == "2\n"
    assert subprocess.check_output(["bash", lane.folder / SCRIPT], cwd=lane.folder / WORK) == b"2\n"
