"""What root never sees: folders that may not be read or written."""

import os
import subprocess

import pytest

from harness import WF, need_tools


@pytest.fixture
def as_user(project):
    """Root gives up its power over permissions, and keeps the files that it owns."""
    drop = []
    if os.geteuid() == 0:
        need_tools("setpriv")
        drop = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"]

    def run(*words):
        command = [*drop, WF, "run", "pipeline.yaml", *words]
        return subprocess.run(command, cwd=project.root, capture_output=True, text=True)

    return run


def test_a_glob_never_passes_over_a_folder_that_it_may_not_read(project, as_user):
    project.pipeline("{tables: {t: {glob: 'in/{sample}/r.fq'}}, steps: {a: {each: [sample], run: 'true'}}}")
    project.write("in/a/r.fq", "")
    closed = project.write("in/b/r.fq", "").parent
    closed.chmod(0)
    done = as_user()
    closed.chmod(0o700)
    assert done.returncode == 2 and "you may not read in/b/" in done.stderr


def test_read_only_folders_are_published_replaced_and_deleted(project, as_user):
    project.pipeline("""
        steps:
          copy:
            out: {db: {path: db/, temp: true}, note: note}
            run: mkdir -p db/sub; touch db/sub/x note; chmod -R a-w .
          use: {run: "ls ${{ copy.db }}/sub/x"}
    """)
    for words in ([], ["--force", "copy"]):
        done = as_user(*words)
        assert done.returncode == 0, done.stderr
        assert os.listdir(project.root / "results/copy") == ["note"]
