"""A damaged line of the journal costs that line and no more."""

import random
import re

import pytest

import workflow
from steps.files import FileState
from workflow.model.records import Hashed, Shelved
from workflow.state import lines

PIPELINE = """
    tables: {t: {values: {n: [1, 2, 3, 4]}}}
    steps:
      a: {each: [n], in: {f: f}, out: {o: o}, run: "cat ${{ in.f }} ${{ in.f }}.fai > o; echo ${{ n }} >> o"}
      all: {out: {o: o}, run: "cat ${{ a.o[*] }} > o"}
"""


def test_no_flipped_bit_gives_another_line_or_costs_the_next():
    first, second = Hashed("/data/f", FileState("0a" * 16, 1, 2, 3, 4)), Shelved("a/1")
    text = lines.encode(first) + lines.encode(second)
    for bit in range(8 * (text.index(b"\n") + 1)):
        damaged = bytearray(text)
        damaged[bit // 8] ^= 1 << bit % 8
        found = []
        for piece in re.findall(rb"[^\n]*\n", bytes(damaged)):
            found += [line] if (line := lines.decode(piece)) else lines.salvage(piece)
        assert found in ([second], [first, second]), bytes(damaged)


def test_damage_to_any_line_reruns_one_task_at_most(project, monkeypatch):
    monkeypatch.chdir(project.root)
    project.write("f", "x")
    project.write("f.fai", "y")
    pipeline, chance = workflow.load(project.pipeline(PIPELINE)), random.Random(1)
    workflow.run(pipeline)
    journal, expected = project.root / "results/.wf/journal.jsonl", project.result("all/o")
    for kind in sorted(set(re.findall(rb'^\{"is":"(\w+)"', journal.read_bytes(), re.MULTILINE))):
        for _ in range(3):
            workflow.run(pipeline, force=["all"])
            text = bytearray(journal.read_bytes())
            line = chance.choice(list(re.finditer(rb'\{"is":"%s",(?:"format":1,)?(.*)' % kind, text)))
            text[chance.randrange(*line.span(1))] ^= 1 << chance.randrange(8)
            journal.write_bytes(text)
            report = workflow.run(pipeline)
            assert report.state == "succeeded" and report.totals["submitted"] <= 1
            assert project.result("all/o") == expected


@pytest.mark.parametrize(
    ("old", "new"), [(r'("hashed".*"state":\[")....', r"\g<1>0000"), (r'"paths":\{"o"', '"paths":{"k"')]
)
def test_a_line_with_no_checksum_that_is_wrong_does_not_stick(project, old, new):
    project.write("f", "x")
    project.pipeline('steps: {a: {in: {f: f}, out: {o: o}, run: "cat ${{ in.f }} > o"}}')
    project.run()
    journal = project.root / "results/.wf/journal.jsonl"
    journal.write_text(re.sub(old, new, re.sub(r',"sum":"\w+"', "", journal.read_text())))
    project.run(status=None)
    project.run()
    assert project.result("a/o") == "x" and project.run().submitted == {}
