"""Python steps through wf, starting from the examples in their manual."""

import re
import shutil
import tomllib

import pytest

from harness import REPOSITORY, Project, eventually

PIPELINE, QC, ENTRY_POINT, STEP_FILE, _ = re.findall(
    r"```\w+\n(.*?)```", (REPOSITORY / "docs/reference/python-steps.md").read_text(), re.DOTALL
)


@pytest.fixture
def manual(project):
    project.pipeline(PIPELINE)
    project.write("qc.py", QC)
    project.write("samples.tsv", "sample\tfastq\na\t1.fq\na\t2.fq\n")
    project.write("1.fq", "@r\nGCA\n+\nIII\n")
    project.write("2.fq", "@r\nAT\n+\nII\n")
    return project


def test_the_manuals_function_runs_with_and_without_wf(manual):
    manual.run()
    assert manual.result("gc/a/gc.tsv") == "1.fq\t66.7\n2.fq\t0.0\n"
    scope = {}
    exec(QC, scope)
    scope["gc_content"]([manual.root / "1.fq"], manual.scratch / "gc.tsv")
    assert (manual.scratch / "gc.tsv").read_text() == "1.fq\t66.67\n"


def test_mistakes_are_reported_with_their_place_before_any_code_runs(manual):
    manual.write("qc.py", f"open({str(manual.scratch / 'ran')!r}, 'w')\n{QC}")
    manual.edit("pipeline.yaml", "reads: $", "raeds: $")
    manual.edit("pipeline.yaml", "digits: 1", "digits: one")
    err = manual.run(status=2).err
    assert 'pipeline.yaml:8:7: gc_content() has no parameter "raeds"' in err
    assert 'did you mean "reads"?' in err
    assert 'argument "digits" must be a whole number, not "one"' in err
    assert not (manual.scratch / "ran").exists()


def test_a_failure_shows_its_traceback_and_the_log_keeps_it(manual):
    manual.write("2.fq", "")
    assert "ZeroDivisionError" in manual.run(status=1).err
    assert 'qc.py", line 11, in gc_content' in manual.wf("logs", "gc/a").out
    assert not manual.has("gc/a")


@pytest.mark.parametrize("file", ["steps.py", "workflow.py"])
def test_every_kind_of_argument_arrives(project, file):
    project.write("samples.csv", "sample,depth,fastq,mate\n007,010,a.fq,\n")
    project.write("a.fq", "")
    project.pipeline(
        """
        params:
          strict: {type: bool, default: no}
          sizes: {type: list, default: 1 2}
        tables:
          reads: {file: samples.csv, paths: [fastq, mate]}
        steps:
          show:
            each: [sample]
            memory: 100M
            python: FILE:show
            in:
              reads: ${{ fastq[*] }}
              mate: ${{ mate? }}
            with:
              sample: ${{ sample }}
              depth: ${{ depth }}
              strict: ${{ params.strict }}
              sizes: ${{ params.sizes }}
              nested: {a: [1.10, "x${{ sample }}"]}
              empty: ""
            out: {text: text}
    """.replace("FILE", file)
    )
    code = """
        from pathlib import Path
        from steps import Task

        def show(reads, mate, sample, depth: int, strict: bool, sizes: list[int], nested, empty, text, task):
            assert isinstance(task, Task)
            given = reads, mate, sample, depth, strict, sizes, nested, empty, text
            text.write_text(f"{given}\\n{task.name, task.key, task.cpus, task.memory_mb, task.attempt}")
    """
    project.write(file, code)
    project.run()
    assert project.result("show/007/text").splitlines() == [
        f"([PosixPath('{project.root}/a.fq')], None, '007', 10, False, [1, 2], {{'a': ['1.10', 'x007']}}, "
        "'', PosixPath('text'))",
        "('show/007', {'sample': '007'}, 1, 100, 1)",
    ]


def test_a_retry_finds_the_checkpoint(project):
    project.pipeline("steps: {fit: {python: 'fit.py:fit', retries: 1, out: {model: model}}}")
    code = """
        def fit(model, task):
            saved = task.checkpoint / "saved"
            if not saved.exists():
                saved.write_text("half")
                raise RuntimeError
            model.write_text(f"{saved.read_text()} {task.attempt}")
    """
    project.write("fit.py", code)
    project.run()
    assert project.result("fit/model") == "half 2"


TWO_STEPS = """
    steps:
      first: {python: "qc.py:first", out: {text: text}}
      second:
        python: qc.py:second
        in:
          before: ${{ first.text }}
        out: {text: text}
"""
TWO_FUNCTIONS = """
    import os, time

    def first(text, task):
        task.count("waits", 41)
        task.count("waits")
        open(os.environ["SCRATCH"] + "/started", "w").close()
        while os.path.exists(os.environ["SCRATCH"] + "/hold"):
            time.sleep(0.02)
        import helper
        text.write_text(helper.WORD)

    def second(before, text):
        text.write_text(before.read_text() + " second")  # old
"""


@pytest.fixture
def two_steps(project):
    project.pipeline(TWO_STEPS)
    project.write("qc.py", TWO_FUNCTIONS)
    project.write("helper.py", "WORD = 'one'  # old\n")
    return project


def test_only_edits_that_can_matter_rerun_a_step(two_steps):
    project = two_steps
    project.run()
    project.edit("qc.py", "# old", "# new\n\ndef unrelated():\n    return 1")
    project.edit("helper.py", "# old", "# new")
    assert project.run().submitted == {}
    project.edit("qc.py", '" second"', '" again"')
    assert project.run().submitted == {"second": 1}
    project.edit("helper.py", "WORD", "UNUSED = 1\nWORD")
    assert project.run().submitted == {"first": 1}
    project.edit("helper.py", "one", "two")
    assert "helper.py" in project.plan()
    assert project.run().submitted == {"first": 1, "second": 1}
    assert project.result("second/text") == "two again"


def test_a_copied_project_reuses_its_results_and_runs_its_own_files(two_steps, tmp_path):
    two_steps.run()
    copy = Project(shutil.copytree(two_steps.root, tmp_path / "deeper/copy"), two_steps.scratch)
    shutil.rmtree(two_steps.root)
    assert copy.run().submitted == {}
    assert copy.run("--force", "first").submitted == {"first": 1}


def edit_during_a_run(project, *options):
    (project.scratch / "hold").touch()
    running = project.start("run", "pipeline.yaml", *options)
    try:
        eventually((project.scratch / "started").exists)
        project.edit("helper.py", "one", "two")
        project.edit("qc.py", '" second"', '" edited"')
        eventually(lambda: re.search(r"waits\W+42", project.wf("status").out))
    finally:
        (project.scratch / "hold").unlink()
    project.finish(running)
    assert project.result("second/text") == "one second"
    assert project.run(*options).submitted == {"first": 1, "second": 1}
    assert project.result("second/text") == "two edited"


def test_an_edit_while_tasks_run_and_wait_belongs_to_the_next_run(two_steps):
    edit_during_a_run(two_steps)


def test_an_edit_while_jobs_run_and_wait_belongs_to_the_next_run(two_steps, cluster):
    two_steps.env |= cluster.env
    edit_during_a_run(two_steps, "--scheduler", cluster.scheduler)


def test_an_installed_package_offers_steps(project):
    [(name, folder)] = tomllib.loads(ENTRY_POINT)["project"]["entry-points"]["wf.steps"].items()
    project.write("../site/lab_tools-1.dist-info/METADATA", "Name: lab-tools\nVersion: 1\n")
    project.write("../site/lab_tools-1.dist-info/entry_points.txt", f"[wf.steps]\n{name} = {folder}\n")
    project.write("../site/lab_tools/__init__.py", "")
    project.write("../site/lab_tools/steps/count.yaml", STEP_FILE)
    code = "def count(text, number):\n    number.write_text(str(text.read_text().count('\\n') + 0))\n"
    project.write("../site/lab_tools/lines.py", code)
    project.env["PYTHONPATH"] = str(project.root.parent / "site")
    listing = project.wf("steps").out
    assert re.search(r"lab\.count.*Count the lines of a file.*text.*number", listing, re.DOTALL)

    project.pipeline("steps: {lines: {use: lab.count}}")
    assert "in.text" in project.errors()
    project.write("poem", "a\nb\n")
    project.pipeline("steps: {lines: {use: lab.count, in: {text: poem}}}")
    project.run()
    assert project.result("lines/number.txt") == "2"
    assert project.run().submitted == {}
    project.edit("../site/lab_tools/lines.py", "+ 0", "+ 1")
    project.run()
    assert project.result("lines/number.txt") == "3"
