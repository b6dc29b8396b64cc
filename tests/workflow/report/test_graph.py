"""`wf graph`, and the layout that the report shares."""

import json
import re
import subprocess
from itertools import combinations
from xml.etree import ElementTree

from hypothesis import given, settings
from hypothesis import strategies as st

from harness import need_tools
from workflow.report.graph import place

PIPELINE = """
name: 'a "b" \\'
tables:
  samples: {values: {sample: [a, b]}}
  chunks: {glob: "${{ split.folder }}/{chunk}.txt"}
steps:
  split: {each: [sample], out: {folder: chunks/}, run: "true", description: '<script> "x" \\'}
  node: {each: [sample, chunk], out: {n: n.txt}, run: "true"}
  end: {run: "cat ${{ node.n[*] }}", after: [side-step]}
  side-step: {run: "true"}
"""
EDGES = {("split", "node"), ("split", "end"), ("node", "end"), ("side-step", "end")}
SVG = "{http://www.w3.org/2000/svg}"


def test_svg_needs_no_program_and_writes_nothing(project):
    project.pipeline(PIPELINE)
    project.env["PATH"] = ""
    root = ElementTree.fromstring(project.wf("graph", "pipeline.yaml").out)
    steps = [[text.text for text in step.iter(f"{SVG}text")] for step in root.findall("*[@class='step']")]
    assert ["split", "each sample", "2 tasks"] in steps
    assert ["node", "each sample, chunk", "tasks known at run time"] in steps
    assert {tuple(edge[0].text.split(" → ")) for edge in root.findall(".//*[@class='edge']")} == EDGES
    assert not project.has(".")


def test_graphviz_reads_the_dot(project):
    need_tools("dot")
    project.pipeline(PIPELINE)
    dot = project.wf("graph", "pipeline.yaml", "--format", "dot").out
    read = json.loads(
        subprocess.run(["dot", "-Tjson0"], input=dot, text=True, capture_output=True, check=True).stdout
    )
    names = [node["name"] for node in read["objects"]]
    assert {(names[edge["tail"]], names[edge["head"]]) for edge in read["edges"]} == EDGES


def test_mermaid_has_no_step_name_where_it_could_be_a_keyword(project):
    project.pipeline(PIPELINE)
    text = project.wf("graph", "pipeline.yaml", "--format", "mermaid").out
    names = dict(re.findall(r'^  (s\d+)\["([\w-]+)<br>', text, re.M))
    assert {(names[a], names[b]) for a, b in re.findall(r"(\S+) --> (\S+)", text)} == EDGES


@settings(max_examples=40)
@given(st.lists(st.sets(st.integers(0, 30), max_size=3), min_size=1, max_size=18))
def test_boxes_stay_apart_and_no_line_goes_through_one(choices):
    needs = {f"s{n}": {f"s{pick % n}" for pick in picks if n} for n, picks in enumerate(choices)}
    width, height = 200, 50
    placed = place(needs, (width, height))
    corners = placed.corners.values()
    assert all(0 <= x <= placed.width - width and 0 <= y <= placed.height - height for x, y in corners)
    assert all(abs(a[0] - b[0]) > width or abs(a[1] - b[1]) > height for a, b in combinations(corners, 2))

    def within(point, corner, slack):
        return all(
            -slack < at - low < size + slack
            for at, low, size in zip(point, corner, (width, height), strict=True)
        )

    assert set(placed.paths) == {(source, name) for name in needs for source in needs[name]}
    for (source, target), path in placed.paths.items():
        points = [tuple(map(float, pair)) for pair in re.findall(r"([\d.]+),([\d.]+)", path)]
        assert within(points[0], placed.corners[source], 1) and within(points[-1], placed.corners[target], 1)
        assert not any(within(point, corner, 2) for point in points[1:-1] for corner in corners)


def test_lines_do_not_cross_where_they_need_not():
    corners = place(
        {"a": [], "b": [], "c": [], "z": ["c"], "y": ["b", "c"], "x": ["a", "b"]}, (90, 40)
    ).corners
    assert "".join(sorted("abc", key=corners.get) + sorted("xyz", key=corners.get)) in ("abcxyz", "cbazyx")
