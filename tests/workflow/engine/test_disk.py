"""Temp outputs, `wf clean` and the shared store."""

import os

import pytest

from harness import Project, eventually

TEMP = """
    steps:
      a:
        out: {big: {path: big.bam, temp: true}, stats: stats.txt}
        run: cat "$SCRATCH/content" > big.bam; touch big.bam.bai stats.txt
      b: {out: {text: t}, run: "cat ${{ a.big }} > t"}
      c: {out: {text: t}, run: "cat ${{ b.text }} > t"}
"""
NEW_CONSUMER = '  d: {out: {text: t}, run: "cat ${{ a.big }} > t"}\n  c:'


@pytest.fixture
def temp(project):
    project.pipeline(TEMP)
    (project.scratch / "content").write_text("one\n")
    return project


def test_a_temp_output_goes_and_is_remade_only_when_needed(temp):
    temp.run()
    assert os.listdir(temp.root / "results/a") == ["stats.txt"]
    assert temp.run().submitted == {}
    temp.edit("pipeline.yaml", "${{ b.text }} > t", "${{ b.text }} ${{ a.stats }} > t")
    assert temp.run().submitted == {"c": 1}
    temp.edit("pipeline.yaml", "  c:", NEW_CONSUMER)
    assert "a: its temp output is gone, and d needs it" in temp.plan()
    done = temp.run()
    assert (done.submitted, done.counted("reused")) == ({"a": 1, "d": 1}, {"b": 1, "c": 1})
    assert os.listdir(temp.root / "results/a") == ["stats.txt"]


def test_if_it_is_remade_differently_its_other_consumers_rerun(temp):
    temp.run()
    (temp.scratch / "content").write_text("two\n")
    temp.edit("pipeline.yaml", "  c:", NEW_CONSUMER)
    assert temp.run().submitted == {"a": 1, "b": 1, "c": 1, "d": 1}
    assert temp.result("c/t") == temp.result("d/t") == "two\n"
    assert not temp.has("a/big.bam")
    assert temp.run().submitted == {}


def test_it_stays_for_a_consumer_that_failed_or_was_not_targeted(temp):
    temp.edit("pipeline.yaml", "  c:", NEW_CONSUMER.replace("cat", "test -e $SCRATCH/ok; cat"))
    temp.run("c")
    assert temp.has("a/big.bam")
    temp.run(status=1)
    assert temp.has("a/big.bam")
    (temp.scratch / "ok").touch()
    assert temp.run().submitted == {"d": 1}
    assert not temp.has("a/big.bam")


def test_it_stays_for_consumers_that_are_not_known_yet(temp):
    temp.edit(
        "pipeline.yaml",
        "steps:",
        """tables: {parts: {file: "${{ split.table }}", columns: [part]}}
steps:
  split: {after: [c], out: {table: t}, run: (echo part; seq 2) > t}
  late: {each: [part], run: "cat ${{ a.big }}"}""",
    )
    assert temp.run().submitted["late"] == 2
    assert "temp output is gone" not in temp.wf("logs", "a").out
    assert not temp.has("a/big.bam")


def test_a_deleted_output_that_is_not_temp_is_remade(temp):
    temp.run()
    (temp.root / "results/a/stats.txt").unlink()
    assert "missing stats.txt" in temp.plan()
    assert temp.run().submitted == {"a": 1}


@pytest.mark.parametrize("links", ["ln -s run big", "mkdir big; ln -s ../run big/sub"])
def test_deleting_a_temp_folder_follows_no_link(project, links):
    project.pipeline(
        """
        steps:
          a:
            out: {big: {path: big/, temp: true}, kept: kept}
            run: mkdir run; echo 1 > run/file; ln -s run/file kept; LINKS
          b: {run: "ls ${{ a.big }}"}
    """.replace("LINKS", links)
    )
    project.run()
    assert project.result("a/kept") == "1\n" and not project.has("a/big")
    again = project.run("a")
    assert again.submitted == {} and "its temp output big is gone" in again.err


@pytest.mark.parametrize("options", [("--set", "samples=real"), ("--params", "study.yaml")])
def test_clean_keeps_results_when_the_params_of_the_last_run_were_forgotten(project, options):
    project.write("study.yaml", "samples: real")
    project.pipeline("""
        params: {samples: example}
        tables: {t: {values: {sample: "${{ params.samples }}"}}}
        steps:
          a: {each: [sample], out: {text: t}, run: echo 1 > t}
    """)
    project.run(*options)
    assert " ".join(options) in project.wf("clean", "pipeline.yaml", status=2).err
    assert project.wf("clean").out == project.wf("clean", "pipeline.yaml", *options).out == ""
    assert project.has("a/real/t")
    assert "freed 1K in 1 folder" in project.wf("clean", "pipeline.yaml", "--set", "samples=example").err
    assert not project.has("a/real")


def test_clean_frees_failures_and_removed_steps_but_not_what_would_come_back(project):
    project.pipeline("""
        steps:
          gone: {out: {text: t}, run: touch t}
          a: {out: {text: t}, run: echo 1 > t}
          b: {out: {text: t}, run: "cat ${{ a.text }} > t"}
    """)
    project.run()
    project.edit("pipeline.yaml", "  gone: {out: {text: t}, run: touch t}\n", "")
    project.edit("pipeline.yaml", "echo 1 > t", "echo 1 > t; touch debris; test -e $SCRATCH/ok")
    project.run(status=1)
    listed = project.wf("clean", "-n").out
    assert "results/gone: the pipeline no longer makes it" in listed and "attempt at a" in listed
    assert project.wf("clean").out == listed
    assert not project.has("gone") and not list(project.root.rglob("debris"))
    (project.scratch / "ok").touch()
    assert project.run().submitted == {"a": 1}


INDEX = """
    steps:
      index:
        kind: generator
        in: {genome: genome.fa}
        out: {folder: index/}
        run: |
          mkdir index; cp ${{ in.genome }} index/one; touch "$SCRATCH/building"
          while [ -e "$SCRATCH/hold" ]; do sleep 0.02; done
          echo second half > index/two
      use: {out: {text: t}, run: "cat ${{ index.folder }}/one ${{ index.folder }}/two > t"}
"""


@pytest.fixture
def lab(tmp_path):
    projects = [Project(tmp_path / name, tmp_path / f"{name}-scratch") for name in ("ann", "bob", "cai")]
    for project in projects:
        project.pipeline(INDEX)
        project.write("genome.fa", "ACGT\n")
        project.write("site.yaml", "store: ../store")
    yield projects
    for project in projects:
        (project.scratch / "hold").unlink(missing_ok=True)
        project.close()


def test_a_killed_builder_leaves_nothing_and_a_whole_index_is_shared(lab):
    ann, bob, cai = lab
    (ann.scratch / "hold").touch()
    building = ann.start("run", "pipeline.yaml", "--profile", "site.yaml")
    eventually((ann.scratch / "building").exists)
    assert bob.run("--profile", "site.yaml").submitted == {"index": 1, "use": 1}
    building.kill()
    building.wait()
    for project in (ann, cai):
        assert project.run("--profile", "site.yaml").submitted == {"use": 1}
        assert project.result("use/t") == "ACGT\nsecond half\n"
    cai.write("genome.fa", "TTTT\n")
    assert cai.run("--profile", "site.yaml").submitted == {"index": 1, "use": 1}


def test_a_damaged_entry_is_never_used(lab, tmp_path):
    ann, bob, _ = lab
    ann.run("--profile", "site.yaml")
    next(tmp_path.glob("store/*/work/index/two")).write_text("second h")
    done = bob.run("--profile", "site.yaml")
    assert done.submitted == {"index": 1, "use": 1} and "cannot be used" in done.err
    assert ann.result("use/t") == bob.result("use/t") == "ACGT\nsecond half\n"


def test_a_kept_link_to_a_temp_output_survives_it(project):
    project.pipeline("""
        steps:
          a: {out: {big: {path: big.sam, temp: true}, final: final.txt}, run: echo x > big.sam; ln -s big.sam final.txt}
    """)
    project.run()
    assert project.result("a/final.txt") == "x\n" and not project.has("a/big.sam")
    assert project.run().submitted == {}


def test_a_remade_output_is_never_mixed_with_what_came_of_the_old_one(temp):
    temp.run()
    (temp.scratch / "content").write_text("two\n")
    temp.edit("pipeline.yaml", "  c:", '  both: {run: "cmp ${{ a.big }} ${{ b.text }}"}\n  c:')
    assert temp.run().submitted["both"] == 1


def test_an_untracked_file_that_the_user_edited_is_never_deleted(project):
    project.pipeline("steps: {a: {run: echo draft > report.md}}")
    project.run()
    project.write("results/a/report.md", "my final text")
    assert "set aside" in project.run("--force", "a").err
    assert [path.read_text() for path in project.root.glob("results/.wf/edited/*/report.md")] == [
        "my final text"
    ]


def test_clean_keeps_a_checkpoint_until_its_fingerprint_goes(project):
    project.pipeline("""steps: {a: {run: 'touch "$WF_CHECKPOINT/state"; exit 1'}}""")
    project.run(status=1)
    project.wf("clean")
    assert len(list(project.root.rglob("state"))) == 1
    project.edit("pipeline.yaml", "exit 1", "exit 2")
    project.wf("clean")
    assert not list(project.root.rglob("state"))


@pytest.mark.parametrize("moved", ["align", "align/old", "align/old/a"])
def test_clean_deletes_nothing_behind_a_link(project, moved):
    project.write("s.csv", "project,sample\nold,a\n")
    project.pipeline("""
        tables: {s: {file: s.csv}}
        steps:
          align: {each: [project, sample], out: {bam: s.bam}, run: echo reads > s.bam}
          other: {run: "true"}
    """)
    project.run()
    (place := project.root / "results" / moved).rename(archive := project.root / "archive")
    place.symlink_to(archive)
    project.pipeline("steps: {other: {run: 'true'}}")
    assert "behind a link" in project.wf("clean").out
    assert [path.read_text() for path in archive.rglob("s.bam")] == ["reads\n"]
    assert project.run().json["results"] == {
        "current": 1,
        "outdated": 0,
        "unchecked": 0,
        "dropped": 0,
        "frozen": 0,
    }


def test_a_generators_results_that_nothing_needs_are_told_of_and_its_leftovers_freed(project):
    project.pipeline("""
        params: {names: "a b c", pick: "b"}
        tables:
          parts: {glob: "${{ split.d }}/{part}.txt"}
        steps:
          split: {out: {d: d/}, run: "mkdir d; for n in $(echo ${{ params.names }}); do echo > d/$n.txt; done"}
          index: {kind: generator, each: [part], out: {o: o}, run: "cat ${{ path }} > o"}
          use: {each: [part], when: "part != params.pick", run: "cat ${{ index.o }}"}
    """)
    project.run("--set", "pick=none")
    done = project.run("--set", "names=a b")
    assert done.json["results"] == {"current": 3, "outdated": 0, "unchecked": 1, "dropped": 3, "frozen": 0}
    assert "did not check 1 result, which may be outdated: index/b" in done.err
    project.wf("clean")
    assert [project.has(f"index/{part}") for part in "abc"] == [True, True, False]


def test_the_store_keeps_apart_what_differs_by_name_or_by_program(project, tmp_path):
    project.write("../bin/tool", "#!/bin/sh\necho v1 $1\n").chmod(0o755)
    project.env["PATH"] = f"{tmp_path}/bin:{project.env['PATH']}"
    project.write("site.yaml", "store: store")
    project.pipeline("""
        steps:
          tumour: &same {kind: generator, out: {t: t}, run: "tool ${{ task.name }} > t"}
          normal: *same
    """)

    def run(results, *targets):
        ran = project.run(*targets, "--profile", "site.yaml", "-o", results).submitted
        return ran, (project.root / results / (targets or ["normal"])[0] / "t").read_text()

    assert run("one", "tumour") == ({"tumour": 1}, "v1 tumour\n")
    assert run("one") == ({"normal": 1}, "v1 normal\n")
    assert run("two") == ({}, "v1 normal\n")
    project.edit("../bin/tool", "v1", "v2")
    assert run("three") == ({"tumour": 1, "normal": 1}, "v2 normal\n")
    assert run("two") == ({}, "v2 normal\n")
