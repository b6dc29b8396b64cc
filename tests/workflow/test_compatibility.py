"""Results that an earlier version wrote are reused. Never regenerate these: add a folder for a new format."""

import json
import shutil
from pathlib import Path

import pytest


@pytest.mark.parametrize(
    "stored", sorted(Path(__file__).parent.glob("format[0-9]*")), ids=lambda path: path.name
)
def test_stored_results_are_reused_whole(project, stored):
    shutil.copytree(stored, project.root, dirs_exist_ok=True)
    for path, text in json.loads((stored / "results.json").read_text()).items():
        project.write(f"results/{path}", text.encode())
    done = project.run()
    assert (done.submitted, done.counted("reused")) == ({}, {"split": 2, "measure": 2, "gather": 1})
    project.write("inputs/a.txt", "longer\n")
    assert project.run().submitted == {"split": 1, "measure": 1, "gather": 1}
    assert project.result("gather/all.txt") == "7\n3\n"
