"""One check reports every mistake that the text shows, and none that only follows from another."""

import pytest

import workflow

USE = "b: {run: 'cat ${{ a.bam }}'}"
MISTAKES = [
    ("a: {cpus: many, out: {bma: x}, run: x}, " + USE, ["many", 'no output "bam"']),
    ("a: {memroy: 1G, out: {bma: x}, run: x}, " + USE, ["memroy", 'no output "bam"']),
    ("a: {each: [p, q], out: {bma: x}, run: x}, " + USE, ['"p"', '"q"', 'no output "bam"']),
    ("a: {each: [p], run: 'x ${{ params.q }} ${{ in.r }}'}", ['"p"', '"q"', "in.r"]),
    ("a: {with: {v: '${{ p }}-${{ q or r }}'}, run: 'x ${{ with.v }}'}", ['"p"', '"q"', '"r"']),
    ("a: {each: [p], out: {bam: x}, run: x}, " + USE, ['"p"']),
    ("a: {outputs: {bam: x}, run: 'x ${{ out.bam }}'}, " + USE, ["outputs"]),
    ("a: {out: {bam: ''}, run: 'x ${{ out.bam }}'}, " + USE, ["has no path"]),
    ("a: {out: [bam], run: 'x ${{ out.bam }}'}, " + USE, ["must be a map"]),
    ("a: {wiht: {v: 1}, run: 'x ${{ with.v }}'}", ["wiht"]),
    ("a: {use: gone.yaml}, " + USE, ["gone.yaml"]),
    ("a: {rnu: x}", ["rnu"]),
    ("a: {run: [x]}", ["must be one value"]),
    ("a: {cpus: many}", ["does nothing", "many"]),
]


@pytest.mark.parametrize(("steps", "expected"), MISTAKES)
def test_each_mistake_is_told_once(project, steps, expected):
    with pytest.raises(workflow.PipelineError) as caught:
        workflow.load(project.pipeline(f"steps: {{{steps}}}"))
    found = [problem.message for problem in caught.value.problems]
    assert len(found) == len(expected), found
    assert all(part in message for part, message in zip(expected, found, strict=True)), found


FILTERED = """
params: {quick: {type: bool, default: false}}
tables:
  t: {values: {sample: [a, b]}}
  q: {file: "${{ qc.table }}", columns: [ok]}
steps:
  qc: {each: [sample], out: {table: q.tsv}, run: x}
  align: {each: [sample], when: ok, out: {f: f}, run: x}
  last: {STEP}
"""


@pytest.mark.parametrize(
    ("step", "warning"),
    [
        ("out: {page: '*.html'}, run: x", "no wildcards"),
        ("out: {page: 'a[1].html'}, run: x", None),
        ("""run: "x ${{ params.quick? | flag('-q') }}" """, "never the flag alone"),
        ("run: 'x -q ${{ params.quick }}'", None),
        ("each: [sample], run: 'x ${{ align.f }}'", "removes during the run"),
        ("each: [sample], run: 'x ${{ align.f? }}'", None),
        ("each: [sample], when: ok, run: 'x ${{ align.f }}'", None),
        ("run: 'x ${{ align.f[*] }}'", None),
    ],
)
def test_what_may_be_meant_is_only_warned_of(project, step, warning):
    found = workflow.load(project.pipeline(FILTERED.replace("STEP", step))).warnings
    assert [warning in one.message for one in found] == [True] if warning else not found


def test_wf_check_counts_the_mistakes_of_steps_that_have_others(project):
    project.pipeline(
        "steps: {a: {cpus: many, out: {bma: x}, run: x}, b: {memroy: 1G, run: 'x ${{ a.bam }}'}}"
    )
    assert project.errors().endswith("3 errors\n")


def test_a_wrong_key_does_not_hide_what_its_step_lacks(project):
    project.pipeline(
        "steps: {a: {memory: 4, in: {r: absent.fa}, tools: [absent-tool], secrets: [ABSENT], run: ls}}"
    )
    errors = project.errors()
    assert all(
        word in errors for word in ("`memory`", "absent.fa does not", "program absent-tool", "secret ABSENT")
    )
