"""What is allowed, but more often a slip, runs with a warning."""

import pytest

import workflow
from workflow.model.errors import describe

TABLES = """
tables:
  samples:
    values:
      - {sample: a, status: normal, depth: 9, cut: 20, keep: TRUE}
      - {sample: b, status: tumour, depth: 100, cut: 20, keep: no}
  people: {values: [{sample_id: a, sex: f}, {sample_id: b, sex: m}]}
steps:
  up: {each: [sample], out: {o: deep/o}, run: touch deep/o}
"""


@pytest.mark.parametrize(
    ("step", "warning"),
    [
        ("run: \"true ${{ up.o[status='Normal']? }}\"", 'no row has status "Normal"'),
        ("each: [sample], when: \"status in ['normal', 'tumor']\", run: 'true'", 'did you mean "tumour"'),
        ("each: [sample], when: sex == 'f', run: 'true'", "keeps every task or none"),
        ("each: [sample], run: 'echo {sample}'", "{sample} is plain text"),
        ("each: [sample], run: 'echo {wildcards.sample}'", "is plain text"),
        (
            "each: [sample], run: 'true ${{ up.o[*] }}'}\n  folded: {run: echo one\n    two",
            "into one command",
        ),
        ("run: '#!/usr/bin/env python3'", "always bash"),
        (
            "each: [sample], when: keep, out: {o: o}, run: touch o}\n"
            "  all: {run: 'true ${{ down.o[*] }} ${{ sample[*] }} ${{ keep[*] }}'",
            "write ${{ down.sample[*] }}",
        ),
    ],
)
def test_a_likely_slip_is_warned_of(project, step, warning):
    pipeline = workflow.load(project.pipeline(f"{TABLES}  down: {{{step}}}\n"))
    assert warning in "\n".join(map(describe, pipeline.warnings))


def test_labels_that_would_be_wrong_are_an_error(project):
    project.pipeline(
        f"{TABLES}  down: {{each: [sample], when: keep, out: {{o: o}}, run: touch o}}\n"
        "  all: {run: 'true ${{ down.o[*] }} ${{ sample[*] }}'}"
    )
    assert "write ${{ down.sample[*] }}" in project.errors()


def test_a_warning_is_printed_and_does_not_stop_the_run(project):
    project.pipeline(TABLES + "  down: {each: [sample], run: 'echo {sample}'}\n")
    assert "{sample} is plain text" in project.run().err


def test_ordinary_steps_get_no_warning(project):
    script = "sample=1; echo ${sample} | awk '{sample}'"
    project.pipeline(
        f'{TABLES}  down: {{each: [sample], when: keep == true and depth > 5, run: "{script}"}}\n'
    )
    done = project.run()
    assert "warning" not in done.err and project.has("down/a") and not project.has("down/b")
    assert "samples and people share no column, so they multiply" in project.plan()


def test_results_that_are_no_longer_made_are_mentioned(project):
    project.pipeline(TABLES)
    project.run()
    project.edit("pipeline.yaml", "each: [sample],", "each: [sample], when: keep,")
    assert "no longer makes up/b" in project.run().err


def test_a_file_beside_the_pipeline_must_be_named_as_an_input(project):
    project.pipeline("steps: {a: {run: cat notes.txt}}")
    project.write("notes.txt", "")
    assert "starts in an empty folder" in project.run(status=1).err


def test_an_empty_folder_that_a_glob_of_an_output_passes_over_is_named(project):
    project.pipeline("""
        tables:
          bins: {glob: "${{ sort.folder }}/{bin}/"}
        steps:
          sort: {out: {folder: d/}, run: mkdir -p d/full d/bare; touch d/full/x}
          use: {each: [bin], run: "true"}
    """)
    done = project.run()
    assert done.submitted == {"sort": 1, "use": 1} and "sort left bare/ with no file" in done.err
