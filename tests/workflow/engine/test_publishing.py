"""The published tree."""

import os
import shutil
import subprocess
import tempfile

import pytest

from workflow.state import published
from workflow.state.journal import Journal
from workflow.state.layout import Layout

STEPS = """
    params: {lab: smith}
    tables: {samples: {file: samples.csv, paths: [reads]}}
    steps:
      align:
        each: [sample]
        on_failure: skip
        out: {bam: a.bam, plots: plots/, parts: {glob: "p*.txt"}, n: {type: int}, sam: {path: raw.sam, temp: true}}
        run: |
          grep -v corrupt ${{ reads }} > a.bam; touch a.bam.bai a.log p1.txt p2.txt raw.sam
          mkdir -p plots/deep; touch plots/deep/x.png; echo 1 > n
      report: {out: {html: r.html}, run: 'cat ${{ align.bam[*] }} | grep -v fatal > r.html'}
"""
PUBLISH = """
    publish:
      bams/${{ sample }}.bam: ${{ align.bam }}
      ${{ params.lab }}/qc.html: ${{ report.html }}
"""
BOTH = ["bams/a.bam", "bams/a.bam.bai", "bams/b.bam", "bams/b.bam.bai", "smith/qc.html"]


@pytest.fixture
def lab(project):
    project.pipeline(STEPS + PUBLISH)
    project.write("samples.csv", "sample,reads\na,a.fq\nb,b.fq\n")
    project.write("a.fq", "A\n")
    project.write("b.fq", "B\n")
    return project


def listed(tree):
    """The files of a tree, which its checksums must list exactly."""
    files = sorted(str(path.relative_to(tree)) for path in tree.rglob("*") if not path.is_dir())
    said = subprocess.run(
        ["sha256sum", "-c", "SHA256SUMS"], cwd=tree, capture_output=True, text=True, check=True
    )
    files.remove("SHA256SUMS")
    assert len(said.stdout.splitlines()) == len(files)
    return files


def test_files_are_linked_with_their_companions_and_outlive_the_results(lab):
    tree = lab.root / "published"
    assert "publishes bams/${{ sample }}.bam" in lab.plan() and not tree.exists()
    assert lab.run().json["published"] == {"folder": "published", "files": 5, "placed": 5, "removed": 0}
    assert listed(tree) == BOTH and (tree / "bams/a.bam").samefile(lab.root / "results/align/a/a.bam")
    state = Journal(Layout(lab.root / "results")).results["align/a"].files["a.bam"]
    assert state.matches((tree / "bams/a.bam").stat())
    assert lab.run().json["published"]["placed"] == 0
    shutil.rmtree(lab.root / "results")
    assert listed(tree) == BOTH
    assert lab.run().json["published"]["placed"] == 0


def test_a_file_of_the_user_does_not_become_wfs_by_being_the_same(lab):
    lab.write("published/bams/a.bam", "A\n")
    lab.run()
    lab.run()
    lab.edit("pipeline.yaml", "bams/", "other/")
    lab.run()
    assert os.listdir(lab.root / "published/bams") == ["a.bam"]


def test_a_new_layout_reruns_nothing_and_a_deleted_file_comes_back(lab):
    lab.run()
    (lab.root / "published/smith/qc.html").unlink()
    lab.pipeline(
        STEPS
        + """
    publish:
      ${{ sample }}/figures: ${{ align.plots }}
      ${{ sample }}/parts: ${{ align.parts }}
      ${{ sample }}/: ${{ align.n }}
      smith/qc.html: ${{ report.html }}
    """
    )
    assert lab.run().submitted == {}
    own = ["figures/deep/x.png", "n", "parts/p1.txt", "parts/p2.txt"]
    assert listed(lab.root / "published") == [f"{s}/{path}" for s in "ab" for path in own] + ["smith/qc.html"]
    assert not (lab.root / "published/bams").exists()


def test_a_skipped_sample_goes_and_a_failed_run_changes_nothing(lab):
    tree = lab.root / "published"
    lab.run()
    lab.write("b.fq", "corrupt\n")
    lab.run(status=3)
    assert listed(tree) == [*BOTH[:2], BOTH[4]] and (tree / "smith/qc.html").read_text() == "A\n"
    lab.write("a.fq", "fatal\n")
    assert "published was left as it was, and is now outdated" in lab.run(status=1).err
    assert listed(tree) == [*BOTH[:2], BOTH[4]] and (tree / "bams/a.bam").read_text() == "A\n"


def test_a_run_with_targets_leaves_what_it_did_not_judge(lab):
    lab.run()
    lab.write("a.fq", "A2\n")
    lab.run("align/a")
    assert listed(lab.root / "published") == BOTH
    assert (lab.root / "published/bams/a.bam").read_text() == "A2\n"
    lab.run("align/a", "--set", "lab=jones")
    assert listed(lab.root / "published") == BOTH[:4]


def test_files_of_the_user_are_never_deleted_or_overwritten(lab):
    tree = lab.root / "published"
    lab.write("site.yaml", "publish: {mode: copy}")
    lab.write("published/bams/b.bam", "mine")
    lab.write("published/README", "mine")
    assert "bams/b.bam" in lab.run("--profile", "site.yaml", status=1).json["errors"][0]
    assert not (tree / "bams/a.bam").samefile(lab.root / "results/align/a/a.bam")
    (tree / "bams/a.bam").write_text("mine")
    lab.edit("pipeline.yaml", "bams/", "other/")
    assert (
        "bams/a.bam in published is no longer current, but was edited"
        in lab.run("--profile", "site.yaml").err
    )
    assert [(tree / name).read_text() for name in ("README", "bams/a.bam", "bams/b.bam")] == ["mine"] * 3
    assert sorted(os.listdir(tree / "bams")) == ["a.bam", "b.bam"]


def test_nothing_is_written_through_a_link_in_the_tree(lab):
    (lab.root / "archive").mkdir()
    (lab.root / "published").mkdir()
    (lab.root / "published/bams").symlink_to("../archive")
    lab.run(status=1)
    assert not os.listdir(lab.root / "archive")


def test_symlinks_and_a_tree_on_another_disk(lab):
    lab.write("site.yaml", "publish: {mode: symlink}")
    lab.run("--profile", "site.yaml", "--publish", "out")
    assert os.readlink(lab.root / "out/bams/a.bam") == "../../results/align/a/a.bam"
    lab.run("--publish", "out")
    assert listed(lab.root / "out") == BOTH and not (lab.root / "out/bams/a.bam").is_symlink()
    with tempfile.TemporaryDirectory(dir="/dev/shm") as other:
        lab.run("--publish", other)
        assert listed(type(lab.root)(other)) == BOTH


def test_a_cell_stays_one_name(lab):
    lab.write("samples.csv", 'sample,reads\n../x,a.fq\n"b\\ c",b.fq\n')
    lab.run()
    assert listed(lab.root / "published")[::2] == ["bams/..%2Fx.bam", "bams/b\\ c.bam", "smith/qc.html"]


@pytest.mark.parametrize(
    ("entry", "complaint"),
    [
        ("all.bam: ${{ align.bam }}", "align/a and align/b would both be published as all.bam"),
        ("bams/: ${{ align.bam[*] }}", "would both be published as bams/a.bam"),
        ("../${{ sample }}: ${{ align.bam }}", "leaves the published folder"),
        ("/tmp/x: ${{ report.html }}", "leaves the published folder"),
        ("${{ sample }}.sam: ${{ align.sam }}", "align.sam is temp"),
        ("r: ${{ report.html }}\n      r/${{ sample }}: ${{ align.n }}", "both as a file and as the folder"),
        ("SHA256SUMS: ${{ report.html }}", "wf itself writes"),
        ("x: ${{ reads }}", "only the outputs of steps"),
        ("x: ${{ report.htm }}", 'did you mean "html"'),
        ("${{ sample }}: ${{ report.html }}", "has 2 values of sample"),
    ],
)
def test_mistakes_show_before_anything_runs(lab, entry, complaint):
    lab.pipeline(f"{STEPS}    publish:\n      {entry}\n")
    assert complaint in lab.errors()


def test_the_tree_cannot_be_among_the_results(lab):
    assert "among the results" in lab.run("--publish", "results/x", status=2).err


class Killed(BaseException):
    pass


def test_an_update_that_is_cut_short_at_any_call_is_finished_by_the_next(tmp_path, monkeypatch):
    def version(layout, texts):
        wanted = {}
        for name, text in texts.items():
            os.makedirs(layout.current(text), exist_ok=True)
            with open(f"{layout.current(text)}/file", "w") as file:
                file.write(text)
            wanted[name] = published.Source(text, "file", text)
        return wanted

    def update(layout, wanted):
        tree = published.Tree(layout, f"{layout.results}/../tree", "copy")
        tree.update(wanted, (), lambda: False)
        assert not tree.in_the_way and not tree.abandoned

    for calls in range(100):
        layout, left = Layout(tmp_path / str(calls) / "results"), [calls]

        def fused(real, left=left):
            def call(*words, **options):
                left[0] -= 1
                if left[0] < 0:
                    raise Killed
                return real(*words, **options)

            return call

        update(layout, version(layout, {"same": "s", "d/changed": "old", "gone": "g", "turns": "t"}))
        try:
            with monkeypatch.context() as patch:
                for name in ("replace", "unlink", "rmdir"):
                    patch.setattr(os, name, fused(getattr(os, name)))
                update(
                    layout, version(layout, {"same": "s", "d/changed": "new", "turns/x": "t", "added": "a"})
                )
            break
        except Killed:
            if (tmp_path / str(calls) / "tree/SHA256SUMS").exists():
                listed(tmp_path / str(calls) / "tree")
            update(layout, version(layout, {"same": "s", "d/changed": "third"}))
            assert listed(tmp_path / str(calls) / "tree") == ["d/changed", "same"]
    assert 8 < calls < 99
