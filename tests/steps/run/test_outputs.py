"""What counts as an output, and what keeps it a task's own."""

import os
import subprocess

import pytest


@pytest.mark.parametrize(
    "damage", ["echo changed > parts/one", "rm parts/one", "touch parts/three", "rm -r parts"]
)
def test_a_change_inside_a_folder_output_is_noticed(project, damage):
    project.pipeline("""
        steps:
          make:
            out: {parts: parts/}
            run: mkdir parts; echo 1 > parts/one; echo 2 > parts/two
          use:
            out: {text: all}
            run: cat ${{ make.parts }}/* > all
    """)
    project.run()
    subprocess.run(["bash", "-c", damage], cwd=project.root / "results/make", check=True)
    assert project.run().submitted == {"make": 1}
    assert sorted(os.listdir(project.root / "results/make/parts")) == ["one", "two"]
    assert project.result("make/parts/one") == "1\n"


def test_a_step_that_alters_its_input_is_named_and_the_file_is_not_served(project):
    project.pipeline("""
        steps:
          make: {out: {text: a.txt}, run: echo pure > a.txt}
          spoil:
            out: {text: b.txt}
            run: echo dirt >> ${{ make.text }}; touch b.txt
    """)
    failed = project.run(status=1)
    assert "spoil failed: its input" in failed.err and "a.txt changed" in failed.err
    assert not project.has("make/a.txt") and not project.has("spoil")
    project.edit("pipeline.yaml", "echo dirt >> ${{ make.text }}; touch", "cp ${{ make.text }}")
    project.run()
    assert project.result("spoil/b.txt") == "pure\n"


def test_companions_are_tracked_and_other_files_are_not(project):
    project.pipeline("""
        params: {index: a, note: a}
        steps:
          make:
            out: {bam: x.bam}
            run: touch x.bam; echo ${{ params.index }} > x.bam.bai; echo ${{ params.note }} > note
          use: {run: "cat ${{ make.bam }}.bai"}
    """)
    project.run()
    assert project.run("--set", "note=b").submitted == {"make": 1}
    assert project.run("--set", "index=b").submitted == {"make": 1, "use": 1}


def test_a_link_to_an_input_becomes_a_file_of_its_own(project):
    project.pipeline("""
        steps:
          link:
            in: {genome: genome.fa}
            out: {soft: soft.fa, hard: hard.fa, inner: inner.fa}
            run: ln -s ${{ in.genome }} soft.fa; ln ${{ in.genome }} hard.fa; echo x > real; ln -s "$PWD/real" inner.fa
    """)
    project.write("genome.fa", "ACGT")
    project.run()
    assert project.run().submitted == {}
    project.write("genome.fa", "TTTT")
    assert [project.result(f"link/{name}.fa") for name in ("soft", "hard", "inner")] == [
        "ACGT",
        "ACGT",
        "x\n",
    ]


def test_no_link_to_another_tasks_file_is_left(project):
    project.pipeline("""
        steps:
          make: {out: {text: t}, run: touch t}
          stage: {out: {text: t}, run: "ln -s ${{ make.text }} staged; cp staged t"}
    """)
    project.run()
    assert os.listdir(project.root / "results/stage") == ["t"]
