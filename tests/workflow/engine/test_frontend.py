"""The engine, driven by a front end that knows nothing of YAML."""

import shlex
import subprocess
import sys
from pathlib import Path

from workflow.engine.options import Observer, Options
from workflow.engine.plan import Previewer
from workflow.engine.run import Run
from workflow.model.frontend import Frontend
from workflow.model.task import Field, File, Output, OutputRef, Pending, Step, ValueList


class Scatter(Frontend):
    """`count` writes a number, `square` has that many tasks, and `total` adds up what they write."""

    def __init__(self, folder):
        self.name, self.folder, self.width = "scatter", str(folder), None
        count = self.step("count", 'wc -l < "$1"', gives_tasks=True)
        awaits = {"needs": {"count": None}, "awaits": {"width": "count"}}
        square = self.step("square", "echo $(($1 * $1))", each=("n",), **awaits)
        total = self.step(
            "total", "awk '{n += $1} END {print n}' \"$@\"", **awaits | {"needs": {"square": None}}
        )
        self.steps = {step.name: step for step in (count, square, total)}

    @staticmethod
    def step(name, code, **keys):
        return Step(
            name, {"script": code}, [Field("in"), Field("out.text")], {"text": Output()}, code=code, **keys
        )

    def task(self, step, key, value):
        task = self.steps[step].task(key)
        task.give([value, "text"])
        return task

    def expand(self, later):
        count = self.task("count", (), File(f"{self.folder}/lines"))
        if later.step.name == "count":
            return [count]
        if self.width is None:
            raise Pending([count])
        squares = [self.task("square", (str(n),), str(n)) for n in range(1, self.width + 1)]
        if later.step.name == "square":
            return squares
        return [self.task("total", (), ValueList([OutputRef(task, "text") for task in squares]))]

    def accept(self, task, result, folder, found_in, problems):
        self.width = int(Path(found_in, "text").read_text())

    def script(self, task, rendering):
        return f"set -- {shlex.join(rendering.words(task.value('in')))}\n{task.step.code} > text"

    def again(self):
        return Scatter(self.folder)


def run(project):
    report = Run(Scatter(project.root), Options(str(project.root / "results")), Observer()).run()
    assert report.state == "succeeded"
    return {name: step.submitted for name, step in report.steps.items() if step.submitted}


def test_a_scatter_whose_width_is_a_tasks_output_runs_and_resumes(project):
    project.write("lines", "a\nb\n")
    assert run(project) == {"count": 1, "square": 2, "total": 1}
    assert project.result("total/text") == "5\n" and run(project) == {}
    project.write("lines", "a\nb\nc\n")
    plan = Previewer(Scatter(project.root), Options(str(project.root / "results"))).preview()
    assert (list(plan.steps["count"].run), plan.steps["square"].awaits) == (["count"], ["width"])
    assert run(project) == {"count": 1, "square": 1, "total": 1}
    assert project.result("total/text") == "14\n"


def test_wf_logs_and_the_report_work_on_its_results(project):
    project.write("lines", "a\n")
    run(project)
    project.write("lines", "a\nb\n")
    run(project)
    assert 'it ran because: in: it gained "square/2/text"' in project.wf("logs", "total").out
    assert "was made by square/2" in project.wf("logs", "results/square/2/text").out
    project.wf("report")
    assert '["square/2","succeeded"' in (project.root / "report.html").read_text()


def test_the_engine_loads_nothing_of_the_yaml_front_end():
    code = "import sys, workflow.engine.run, workflow.report.html.page; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "workflow.engine.graph" in loaded and not [
        name for name in loaded if name.startswith(("yaml", "workflow.yaml"))
    ]
