"""Full and read-only disks, deep folders and other users' files: the true cause, the remedy, and nothing lost."""

import errno
import os
import subprocess

import pytest

from harness import WF, lacking, need_tools
from workflow.state.remedies import remedy_for

BIG = """
    params: {v: 1}
    tables: {t: {values: {n: [1, 2, 3]}}}
    steps: {big: {each: [n], out: {t: t}, run: "(echo ${{ params.v }}; head -c 100000 /dev/zero) > t"}}
"""
TWICE = f"{WF} run pipeline.yaml 2>/dev/null; {WF} run pipeline.yaml --set v=2 2>/dev/null"


@pytest.mark.parametrize(
    ("number", "remedy"),
    [
        (errno.ENOSPC, "free some space"),
        (errno.EDQUOT, "quota"),
        (errno.EROFS, "read-only"),
        (errno.ENAMETOOLONG, "shorten"),
        (errno.EIO, None),
    ],
)
def test_each_cause_has_its_own_remedy(number, remedy):
    found = remedy_for(OSError(number, os.strerror(number), "file"))
    assert remedy in found if remedy else found is None


def on_small_disk(project, script):
    project.pipeline(BIG)
    (project.root / "results").mkdir()
    script = f"mount -t tmpfs -o size=2m none results && touch mounted && {{ {TWICE}; {script}; }} 2>&1"
    line = ["unshare", "-rm", "bash", "-c", script]
    done = subprocess.run(line, cwd=project.root, capture_output=True, text=True)
    if not (project.root / "mounted").exists():
        lacking("a mount namespace of its own")
    assert "Traceback" not in done.stdout
    return done.stdout


def test_clean_works_where_neither_the_lock_nor_the_journal_can_grow(project):
    said = on_small_disk(
        project,
        f"""j=results/.wf/journal.jsonl; yes '' | head -c $((-$(stat -c %s $j) & 4095)) >> $j
        cat /dev/zero > results/other; {WF} run pipeline.yaml --set v=2
        {WF} clean; {WF} clean; {WF} run pipeline.yaml --set v=2""",
    )
    assert "free some space" in said and "freed 293K in 3 folders" in said and "freed 0K in 0 folders" in said
    assert said.endswith("3 reused\n")


def test_a_read_only_disk_is_named_by_each_command_that_writes(project):
    commands = ["run pipeline.yaml", "clean", "accept big", "report --html results/r.html"]
    script = "; ".join(f"{WF} {command}" for command in commands)
    remount = "mount --options-mode ignore -o remount,bind,ro results"
    said = on_small_disk(project, f"{remount}; {script}; {WF} plan pipeline.yaml && echo planned")
    assert said.count("mounted read-only") == 4 and "free some space" not in said and "planned" in said


def test_folders_of_any_depth_are_read_kept_and_deleted(project, request):
    # Too deep for pytest to delete, should the test fail.
    request.addfinalizer(lambda: subprocess.run(["rm", "-rf", project.root / "results"]))
    project.pipeline("""
        steps:
          make: {out: {d: {path: d/, temp: true}}, run: "p=d/$(printf 'a/%.0s' {1..1100}); mkdir -p $p; touch $p/f"}
          use: {run: "ls ${{ make.d }}"}
          beyond: {run: "p=$(printf 'a/%.0s' {1..1100}); mkdir -p $p; cd $p; mkdir -p $p; exit 1"}
    """)
    assert project.run(status=1).counted("failed") == {"beyond": 1}
    assert not project.has("make/d")
    assert "in 1 folder" in project.wf("clean").err
    assert not project.wf("clean").out


@pytest.fixture
def as_colleague(project):
    """Run wf with no power over the files that the test gives to another user."""
    if os.geteuid():
        lacking("the right to give files to another user")
    need_tools("setpriv")
    project.pipeline(BIG)
    project.run()
    project.run("--set", "v=2")

    def run(*words):
        line = ["setpriv", "--bounding-set=-dac_override,-dac_read_search,-fowner", WF, *words]
        done = subprocess.run(line, cwd=project.root, capture_output=True, text=True)
        assert "Traceback" not in done.stderr
        return done

    return run


@pytest.mark.parametrize("mode", [0o755, 0o700])
def test_clean_does_not_count_what_it_may_not_delete(project, as_colleague, mode):
    theirs = next(project.root.glob("results/.wf/stale/big/1~*"))
    os.chown(theirs, 4321, 4321)
    theirs.chmod(mode)
    done = as_colleague("clean")
    assert done.returncode == 1 and "cannot delete" in done.stderr and "belongs to user 4321" in done.stderr
    assert "in 2 folders" in done.stderr
    assert "in 1 folder" in project.wf("clean").err


def test_a_result_that_may_not_be_replaced_is_kept_and_its_owner_named(project, as_colleague):
    os.chown(project.root / "results/big/1", 4321, 4321)
    done = as_colleague("run", "pipeline.yaml", "--set", "v=3")
    assert done.returncode and "belongs to user 4321" in done.stderr
    assert project.result("big/1/t").startswith("2\n")


def test_tasks_whose_names_differ_only_in_case_are_refused_where_they_would_share_a_folder(project):
    project.pipeline(
        "{tables: {t: {values: {n: [Ab, aB]}}}, steps: {a: {each: [n], out: {t: t}, run: 'touch t'}}}"
    )
    project.run()
    # This is how such a file system answers.
    (project.root / "results/.WF").symlink_to(".wf")
    assert "a/aB and a/Ab would share a folder" in project.run(status=2).err
