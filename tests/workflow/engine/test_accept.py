"""`wf accept`: a result is kept on a user's word, which is recorded, and later changes count again."""

import getpass
import json
import os

import pytest

PIPELINE = """
    params: {flag: a}
    tables: {t: {values: {s: [x, y]}}}
    steps:
      align: {each: [s], in: {g: g.fa}, out: {t: t}, run: "tool ${{ params.flag }} ${{ in.g }}.fai > t"}
      merge: {out: {t: t}, run: "cat ${{ align.t[*] }} > t; tool >> t"}
      check: {after: [align], run: "true"}
"""


@pytest.fixture
def done(project):
    project.write("g.fa", "ACGT")
    project.write("g.fa.fai", "1")
    project.write("bin/tool", "#!/bin/sh\necho v1 $1; cat $2 /dev/null\n").chmod(0o755)
    project.env["PATH"] = f"{project.root}/bin:{os.environ['PATH']}"
    project.pipeline(PIPELINE)
    project.run()
    return project


CHANGES = {
    "the program tool changed": ("bin/tool", "v1", "v2", "v3"),
    "g.fa.fai, which it read, changed": ("g.fa.fai", "1", "2", "3"),
    "the script changed": ("pipeline.yaml", '.fai > t"', '.fai >t"', '.fai  > t"'),
    'the content of "g.fa" changed': ("g.fa", "ACGT", "acgt", "NNNN"),
}


@pytest.mark.parametrize("reason", CHANGES)
def test_a_change_is_accepted_once_and_either_state_is_then_reused(done, reason):
    file, first, second, third = CHANGES[reason]
    made = done.result("merge/t")
    done.edit(file, first, second)
    listed = done.wf("accept", "align", "merge", "-n")
    assert reason in listed.out and "align/y" in listed.out and "would accept" in listed.err
    assert reason in done.plan()
    assert done.wf("accept", "align", "merge").out == listed.out
    assert done.run().submitted == {} and done.result("merge/t") == made
    done.wf("clean")
    done.edit(file, second, first)
    assert done.run().submitted == {}
    done.edit(file, first, third)
    assert done.run().submitted["align"] == 2


def test_only_the_targets_are_accepted(done):
    done.edit("bin/tool", "v1", "v2")
    assert done.wf("accept", "align/x").out == "align/x: the program tool changed\n"
    assert done.run().submitted == {"align": 1, "merge": 1, "check": 1}
    assert done.result("merge/t").count("v1") == 1


def test_the_logs_the_report_and_the_crate_say_who_accepted_what(done):
    done.wf("accept", "pipeline.yaml", "align", "--set", "flag=b")
    assert done.run("--set", "flag=b").submitted == {}
    done.wf("report", "--html", "r.html", "--crate", "crate")
    graph = json.loads((done.root / "crate/ro-crate-metadata.json").read_text())["@graph"]
    action = next(entity for entity in graph if entity.get("name") == "align/x")
    for text in (done.wf("logs", "align/x").out, (done.root / "r.html").read_text(), action["description"]):
        assert f"accepted by {getpass.getuser()} on " in text and "although params.flag changed from" in text


def test_a_result_that_a_failed_rerun_set_aside_can_be_accepted(done):
    done.edit("bin/tool", "echo v1", "exit 1; echo v1")
    done.run(status=1)
    assert not done.has("align/x")
    assert "a later attempt may have undone" in done.wf("accept", "align", "merge").out
    assert done.run().submitted == {} and done.result("align/x/t").startswith("v1")


@pytest.mark.parametrize(
    ("edit", "why"),
    [
        (("results/align/x/t", "v1", "by hand"), "its result was changed"),
        (("pipeline.yaml", 'out: {t: t}, run: "tool', 'out: {t: t, u: u}, run: "tool'), "other outputs"),
        (("pipeline.yaml", "align: {", "align: {always: true, "), "always"),
    ],
)
def test_what_is_not_a_whole_result_of_the_step_is_refused(done, edit, why):
    done.edit(*edit)
    refused = done.wf("accept", "align/x", status=1)
    assert why in refused.err and "accepted 0 results" in refused.err
    assert "align/x" in done.wf("plan", "pipeline.yaml", "--json").json["steps"]["align"]["run"]


def test_a_misspelt_target_is_an_error(done):
    assert 'did you mean "align"' in done.wf("accept", "aling", status=2).err
    assert "name the steps" in done.wf("accept", "pipeline.yaml", status=2).err


@pytest.mark.parametrize("run", ["test ! -e ${{ in.g }}.alt || cat ${{ in.g }}.alt", "cat ${{ in.g }}*"])
def test_a_file_whose_coming_was_accepted_counts_from_then_on(project, run):
    project.write("g.fa", "")
    project.pipeline(f"steps: {{a: {{in: {{g: g.fa}}, run: '{run}'}}}}")
    project.run()
    project.write("g.fa.alt", "one")
    project.wf("accept", "a")
    assert project.run().submitted == {}
    project.write("g.fa.alt", "two")
    assert project.run().submitted == {"a": 1}
