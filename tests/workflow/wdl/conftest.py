import json
from pathlib import Path

import pytest

from harness import Project


class WdlProject(Project):
    """A folder with w.wdl and inputs.json."""

    def workflow(self, text, version="1.1", /, **inputs):
        self.write("w.wdl", f"version {version}\n{text}")
        self.inputs(**inputs)

    def inputs(self, **inputs):
        self.write("inputs.json", json.dumps({f"w.{name}": value for name, value in inputs.items()}))

    def words(self, command, *more):
        return command, "w.wdl", "--params", "inputs.json", *more

    def run(self, *words, status=0):
        return self.wf(*self.words("run", "--json", *words), status=status)

    def plan(self, *words):
        return self.wf(*self.words("plan", *words)).out

    def errors(self, *words):
        return self.wf(*self.words("check", *words), status=2).err

    @property
    def outputs(self):
        return {name.partition(".")[2]: one for name, one in json.loads(self.result("outputs.json")).items()}

    def text_of(self, output):
        assert self.outputs[output].startswith("/")
        return Path(self.outputs[output]).read_text()


@pytest.fixture
def project(tmp_path):
    project = WdlProject(tmp_path / "project", tmp_path / "scratch")
    yield project
    project.close()
