"""Running the real `wf` in a project of the test's own."""

import json
import os
import shutil
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from schedulers.testing.bench import eventually as eventually

REPOSITORY = Path(__file__).parent.parent
WF = str(Path(sys.executable).with_name("wf"))
DATA = Path(os.environ.get("WF_TEST_DATA", REPOSITORY.parent / "shared" / "data"))


def lacking(what):
    """Skip for want of something. CI installs everything, so there it is a failure."""
    if os.environ.get("WF_TEST_NO_SKIPS"):
        pytest.fail(f"CI lacks {what}")
    pytest.skip(f"needs {what}")


def need_tools(*tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        lacking(", ".join(missing))


def need_data(name):
    if not (DATA / name).exists():
        if DATA.exists():
            lacking(f"{DATA / name}")
        pytest.skip("needs the public test data: set WF_TEST_DATA to its folder")
    return DATA / name


class Finished:
    def __init__(self, status, out, err):
        self.status, self.out, self.err = status, out, err

    @property
    def json(self):
        return json.loads(self.out)

    def counted(self, count):
        """{step: number} for the steps where that count is not zero."""
        return {name: step[count] for name, step in self.json["steps"].items() if step[count]}

    @property
    def submitted(self):
        return self.counted("submitted")


class Project:
    """A folder with a pipeline.yaml. Its tasks see $SCRATCH, a folder for signals to and from the test."""

    def __init__(self, root, scratch):
        self.root, self.scratch = root, scratch
        self.env = {**os.environ, "SCRATCH": str(scratch)}
        self.started = []
        root.mkdir(parents=True, exist_ok=True)
        scratch.mkdir(exist_ok=True)

    def write(self, name, text):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).lstrip("\n").encode())
        return path

    def pipeline(self, text):
        return self.write("pipeline.yaml", text)

    def edit(self, name, old, new):
        text = (self.root / name).read_text()
        assert old in text
        (self.root / name).write_text(text.replace(old, new))

    def result(self, path):
        return (self.root / "results" / path).read_text()

    def has(self, path):
        return (self.root / "results" / path).exists()

    def start(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        process = subprocess.Popen(
            [WF, *map(str, words)], cwd=self.root, env=self.env, text=True, start_new_session=True, **pipes
        )
        self.started.append(process)
        return process

    def finish(self, process, status=0, timeout=240):
        """Wait for it. A `status` of None accepts any."""
        out, err = process.communicate(timeout=timeout)
        assert 'workflow/cli/__init__.py", line' not in err, f"wf crashed:\n{err}"
        assert status in (None, process.returncode), f"exit status {process.returncode}\n{err}\n{out}"
        return Finished(process.returncode, out, err)

    def wf(self, *words, status=0):
        return self.finish(self.start(*words), status)

    def run(self, *words, status=0):
        return self.wf("run", "pipeline.yaml", "--json", *words, status=status)

    def plan(self, *words):
        return self.wf("plan", "pipeline.yaml", *words).out

    def errors(self, *words):
        return self.wf("check", "pipeline.yaml", *words, status=2).err

    def close(self):
        for process in self.started:
            if process.poll() is None:
                process.terminate()
                process.communicate()
