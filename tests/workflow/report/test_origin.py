"""`wf logs PATH`: which task made a file, and from what."""

import shutil

import pytest

PIPELINE = """
params: {depth: "3"}
tables:
  chunks: {glob: "${{ split.folder }}/{chunk}.txt"}
steps:
  split:
    in: {reads: data/reads.txt}
    out: {folder: chunks/}
    run: mkdir -p chunks; for n in $(seq 8); do cp ${{ in.reads }} chunks/$n.txt; done
  count:
    each: [chunk]
    out: {n: n.txt}
    run: wc -l < ${{ path }} > ${{ out.n }}
  total:
    in: {notes: notes.txt}
    out: {sum: sum.txt}
    run: cat ${{ count.n[*] }} ${{ in.notes }} > ${{ out.sum }}; echo depth ${{ params.depth }} | tee aside
"""


@pytest.fixture
def project(project):
    project.pipeline(PIPELINE)
    project.write("data/reads.txt", "ACGT\n")
    project.write("notes.txt", "old\n")
    project.run()
    return project


def test_a_file_is_traced_to_its_task_and_its_inputs(project):
    said = project.wf("logs", "results/total/sum.txt").out
    assert said.startswith("# results/total/sum.txt was made by total\n")
    assert all(f"results/count/{n}/n.txt, made by count/{n}\n" in said for n in range(1, 9))
    assert "  in.notes:\n#     notes.txt\n" in said and 'params.depth = "3"' in said
    assert said.endswith("depth 3\n") and "since" not in said
    assert "results/split/chunks/2.txt, made by split" in project.wf("logs", "results/count/2/n.txt").out
    assert "is a folder that split made" in project.wf("logs", "results/split/chunks/").out
    assert "not tracked" in project.wf("logs", "results/total/aside").out

    # The path alone finds the results, through a link and in a copy.
    copy = shutil.copytree(project.root, project.root.with_name("copy"))
    (project.root / "link").symlink_to(copy / "results/split/chunks/1.txt")
    said = project.wf("logs", "link", "-o", "nowhere").out
    assert "was made by split" in said and f"{copy}/data/reads.txt\n" in said

    project.write("results/total/mine.txt", "mine")
    assert "was not made by total" in project.wf("logs", "results/total/mine.txt", status=2).err
    assert "is not the result of a task" in project.wf("logs", "notes.txt", status=2).err


def test_nothing_is_claimed_that_the_journal_does_not_bear_out(project):
    project.write("other.txt", "new\n")
    project.edit("pipeline.yaml", "notes: notes.txt", "notes: other.txt")
    project.edit("pipeline.yaml", 'depth: "3"', 'depth: "4"')
    project.write("results/total/sum.txt", "edited\n")
    said = project.wf("logs", "results/total/sum.txt").out
    assert "has been CHANGED since total made it" in said
    assert 'in.notes = "notes.txt" #' in said and 'params.depth = "3"' in said
    assert "  in.notes:\n" not in said and 'in.notes changed from "notes.txt" to "other.txt"' in said

    project.write("data/reads.txt", "TTTT\n")
    said = project.wf("logs", "results/split/chunks/1.txt").out
    assert "  in.reads:\n" not in said and 'the content of "reads.txt" changed' in said

    project.write("pipeline.yaml", "steps: [")
    said = project.wf("logs", "results/count/1/n.txt").out
    assert "was made by count/1" in said and '"split/chunks/1.txt" #' in said and "no longer loads" in said
