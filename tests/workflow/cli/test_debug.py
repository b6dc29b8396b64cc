"""`wf debug`."""

import subprocess

import pytest

from harness import WF


def debug(project, *words, typed=""):
    def snapshot():
        return {path: path.lstat().st_mtime_ns for path in (project.root / "results").rglob("*")}

    before = snapshot()
    env = project.env | {"TMPDIR": str(project.scratch)}
    done = subprocess.run(
        [WF, "debug", *words], cwd=project.root, env=env, input=typed, capture_output=True, text=True
    )
    assert snapshot() == before
    return done


@pytest.fixture
def broken(project):
    project.pipeline("""
        tables: {t: {values: {n: ["1", "$(x)"]}}}
        steps:
          make: {each: [n], out: {t: t}, run: "echo ${{ n }} > t"}
          shell: {each: [n], env: {MODE: fast}, out: {t: sub/t}, run: "cp ${{ make.t }} sub/t; false"}
          divide: {python: "m.py:divide", with: {by: 0}, out: {t: t}}
          last: {run: "cat ${{ divide.t }}"}
    """)
    project.write("m.py", "def divide(by: int, t):\n    secret = 41\n    t.write_text(str(1 / by))\n")
    assert "to try it by hand: wf debug divide\n" in project.run(status=1).err
    return project


def test_the_shell_has_the_tasks_variables_and_todays_script_in_a_folder_that_is_then_deleted(broken):
    broken.edit("pipeline.yaml", "; false", "")
    done = debug(
        broken, "shell/$(x)", typed="bash ../task.sh && echo $MODE $OMP_NUM_THREADS $(cat sub/t); exit 7"
    )
    assert (done.returncode, done.stdout) == (7, "fast 1 $(x)\n") and not list(broken.scratch.iterdir())


def test_pdb_stops_where_the_step_raises_and_a_mended_step_runs(broken):
    done = debug(broken, "divide", "--pdb", typed="p secret + 1\nquit\n")
    assert done.returncode == 1 and "(Pdb) 42" in done.stdout and "ZeroDivisionError" in done.stderr
    broken.edit("m.py", "1 / by", "1 + by")
    assert debug(broken, "divide", "--run", "--keep").returncode == 0
    assert [path.read_text() for path in broken.scratch.glob("*/work/t")] == ["1"]


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["last"], "last needs divide, which has no result"),
        (["shell"], '"shell" has 2 tasks'),
        (["shell/2"], 'there is no task "shell/2"'),
        (["shell/1", "--pdb"], "--pdb is for a Python step"),
    ],
)
def test_what_cannot_be_debugged_is_explained(broken, words, said):
    done = debug(broken, *words)
    assert done.returncode == 2 and said in done.stderr
