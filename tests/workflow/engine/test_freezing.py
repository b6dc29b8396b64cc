"""`wf freeze`, and inputs that leave the disk."""

import shutil

import pytest

LAB = """
params: {flag: one}
tables:
  reads: {glob: "raw/{cell}/{project}_{sample}.fq"}
steps:
  align:
    each: [project, sample]
    out: {bam: a.bam}
    run: cat ${{ path[*] }} > ${{ out.bam }}; echo ${{ params.flag }} >> ${{ out.bam }}
  call:
    each: [project, sample]
    out: {vcf: a.vcf}
    run: cat ${{ align.bam }} > ${{ out.vcf }}
  all:
    out: {text: all.txt}
    run: cat ${{ call.vcf[*] }} > ${{ out.text }}
publish:
  "${{ project }}/${{ sample }}.vcf": ${{ call.vcf }}
"""
SMITH = ("--where", "project == 'smith'")


@pytest.fixture
def lab(project):
    project.pipeline(LAB)
    for name in ("one/smith_a", "two/smith_a", "two/jones_b"):
        project.write(f"raw/{name}.fq", f"{name}\n")
    project.run()
    return project


def test_a_pattern_that_has_lost_a_file_stops_every_command_that_would_act_on_it(lab):
    shutil.move(lab.root / "raw/one", lab.scratch)
    for words in (["run", "pipeline.yaml"], ["plan", "pipeline.yaml"], ["clean"], ["resume"]):
        said = lab.wf(*words, status=2).err
        assert "raw/one/smith_a.fq" in said and "--allow-missing" in said
    assert lab.result("align/smith/a/a.bam") == "one/smith_a\ntwo/smith_a\none\n"
    assert lab.run("--allow-missing").submitted == {"align": 1, "call": 1, "all": 1}
    assert lab.run().submitted == {}


def test_frozen_results_feed_gathers_with_their_inputs_archived_and_come_back_to_life(lab):
    assert lab.wf("freeze", *SMITH).out.split() == ["raw/one/smith_a.fq", "raw/two/smith_a.fq"]
    shutil.move(lab.root / "raw/one", lab.scratch)
    assert lab.run().submitted == {} and lab.wf("check", "pipeline.yaml").status == 0
    assert "frozen align/smith/a: it is outdated, and stays" in lab.plan("--set", "flag=two")
    run = lab.run("--set", "flag=two", "--force", "call")
    assert run.submitted == {"align": 1, "call": 1, "all": 1} and run.json["results"]["frozen"] == 2
    assert "kept 1 frozen result" in run.err and "--force does not apply" in run.err
    assert lab.result("all/all.txt").split() == ["one/smith_a", "two/smith_a", "one", "two/jones_b", "two"]
    lab.wf("clean")
    lab.wf("verify")

    assert "raw/one/smith_a.fq, which is gone" in lab.wf("unfreeze", *SMITH, status=2).err
    assert lab.wf("unfreeze", *SMITH, "--allow-missing").out.split() == ["align/smith/a", "call/smith/a"]
    assert "raw/one/smith_a.fq" in lab.run("--set", "flag=two", status=2).err
    shutil.move(lab.scratch / "one", lab.root / "raw")
    assert lab.run("--set", "flag=two").submitted == {"align": 1, "call": 1, "all": 1}


def test_results_can_be_frozen_after_their_inputs_have_gone(lab):
    shutil.move(lab.root / "raw/one", lab.scratch)
    assert "2 results" in lab.wf("freeze", "call/smith").err
    assert lab.run().submitted == {}


def test_a_frozen_result_that_the_pipeline_has_lost_is_neither_cleaned_nor_unpublished(lab):
    lab.wf("freeze", *SMITH)
    lab.edit(
        "pipeline.yaml", '{project}_{sample}.fq"}', '{project}_{sample}.fq", where: "project != \'smith\'"}'
    )
    lab.run()
    lab.wf("clean", "--all")
    assert lab.has("align/smith/a/a.bam") and (lab.root / "published/smith/a.vcf").exists()


def test_a_frozen_result_that_is_damaged_is_an_error_and_is_not_made_again(lab):
    lab.wf("freeze", "align/smith")
    (lab.root / "results/align/smith/a/a.bam").unlink()
    run = lab.run(status=2)
    assert run.submitted == {} and "wf unfreeze align/smith/a" in run.err


def test_nothing_is_frozen_if_a_target_has_no_result(lab):
    lab.write("raw/three/smith_c.fq", "")
    assert "align/smith/c: it has no result" in lab.wf("freeze", *SMITH, status=2).err
    assert lab.run().json["results"]["frozen"] == 0


def test_an_input_that_another_task_reads_is_not_offered_for_archiving(project):
    project.pipeline("""
        steps:
          copy: {in: {b: b, c: c}, out: {o: o}, run: "cat ${{ in.b }} ${{ in.c }} > o"}
          other: {in: {c: c}, run: "cat ${{ in.c }}"}
    """)
    for name in "bc":
        project.write(name, name)
    project.run()
    frozen = project.wf("freeze", "copy")
    assert frozen.out == "b\n" and "c (by other)" in frozen.err


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_lost_or_archived_file_is_still_known_when_the_project_has_moved(project, is_frozen):
    project.write("study/pipeline.yaml", LAB.replace("raw/", "../raw/"))
    for name in ("one/smith_a", "two/smith_a"):
        project.write(f"raw/{name}.fq", name)
    top, project.root = project.root, project.root / "study"
    project.run()
    if is_frozen:
        project.wf("freeze", "align")
    shutil.rmtree(top / "raw/one")
    project.root = top.rename(top.with_name("moved")) / "study"
    run = project.run(status=0 if is_frozen else 2)
    assert not run.submitted and "warning" not in run.err


def test_going_on_without_files_for_one_target_leaves_the_others_guarded(lab):
    shutil.move(lab.root / "raw/one", lab.scratch)
    lab.run("align/jones", "--allow-missing")
    assert "raw/one/smith_a.fq, for align/smith/a" in lab.run(status=2).err
    lab.run("align/smith", "--allow-missing")
    assert lab.run().submitted == {"call": 1, "all": 1}


def test_a_file_that_no_result_came_from_may_go(lab):
    lab.write("raw/one/smith_c.fq", "")
    lab.run("align/jones")
    (lab.root / "raw/one/smith_c.fq").unlink()
    assert lab.run().submitted == {}


def test_an_input_that_is_read_through_a_folder_or_a_link_or_undeclared_is_still_needed(project):
    project.pipeline("""
        steps:
          a: {in: {files: [folder/x, target, beside, free]}, run: "cat ${{ in.files }}"}
          b: {in: {folder: folder, link: link}, run: 'cat "$(dirname ${{ in.link }})/beside"'}
    """)
    for name in ("folder/x", "target", "beside", "free"):
        project.write(name, name)
    (project.root / "link").symlink_to("target")
    project.run()
    assert project.wf("freeze", "a").out == "free\n"


def test_a_delivered_file_of_a_frozen_result_is_neither_removed_nor_replaced(lab):
    lab.wf("freeze", *SMITH)
    lab.edit("pipeline.yaml", '${{ project }}/${{ sample }}.vcf"', '${{ sample }}.vcf"')
    lab.run()
    assert sorted(str(path.relative_to(lab.root)) for path in lab.root.glob("published/**/*.vcf")) == [
        "published/a.vcf",
        "published/b.vcf",
        "published/smith/a.vcf",
    ]
    lab.edit("pipeline.yaml", "call", "other")
    lab.edit("pipeline.yaml", "cat ${{ align.bam }}", "tac ${{ align.bam }}")
    assert "would replace files of frozen results: a.vcf" in lab.run(status=1).err
