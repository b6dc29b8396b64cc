"""The rules for outputs and inputs, with no process started."""

import os

import pytest

from steps.attempt import Attempt, Promised
from steps.files import read_state
from steps.outputs import OutputError, collect_outputs
from steps.run.guard import InputGuard


def collect(folder, declared, written):
    for name in written:
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(name)
    return collect_outputs(str(folder), Attempt("a", "a", str(folder), "", outputs={"it": declared}))


@pytest.mark.parametrize(
    ("declared", "written", "outputs", "untracked"),
    [
        (Promised("x.bam"), ["x.bam", "x.bam.bai", "note"], {"it": ["x.bam", "x.bam.bai"]}, ["note"]),
        (Promised("x.bam"), ["x.bam", "old/x.bai"], {"it": ["x.bam"]}, ["old/x.bai"]),
        (Promised("parts/"), ["parts/2", "parts/1"], {"it": ["parts/1", "parts/2"]}, []),
        (Promised("./"), ["a", "b/c"], {"it": ["a", "b/c"]}, []),
        (Promised("x.bam", optional=True), ["note"], {}, ["note"]),
    ],
)
def test_which_files_make_up_an_output(tmp_path, declared, written, outputs, untracked):
    found = collect(tmp_path, declared, written)
    assert (found.outputs, found.untracked) == (outputs, untracked)


@pytest.mark.parametrize(
    ("declared", "written", "complaint"),
    [
        ("x", [], "it wrote no file"),
        ("*.txt", ["a.txt"], "For a wildcard, declare"),
        ("parts", ["parts/1"], 'declare it as "parts/"'),
    ],
)
def test_an_output_that_was_not_written_is_explained(tmp_path, declared, written, complaint):
    with pytest.raises(OutputError, match=complaint):
        collect(tmp_path, Promised(declared), written)


@pytest.mark.parametrize(
    ("change", "counts_before", "counts_after"),
    [
        (lambda path: None, False, False),
        (lambda path: os.utime(path, (1, 1)), False, True),
        (lambda path: path.write_text("longer"), True, True),
        (os.unlink, True, True),
    ],
    ids=["nothing", "touched", "rewritten", "removed"],
)
def test_which_changes_to_an_input_count(tmp_path, change, counts_before, counts_after):
    (path := tmp_path / "input").write_text("ACGT")
    attempt = Attempt("a", "a", str(tmp_path), "", inputs={str(path): read_state(str(path))})
    change(path)
    assert bool(InputGuard(attempt).changed(has_run=False)) == counts_before
    assert bool(InputGuard(attempt).changed(has_run=True)) == counts_after
