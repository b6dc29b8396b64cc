"""`wf report --crate`. roc-validator needs the network for JSON-LD contexts, so it is not run here."""

import json
from datetime import datetime
from importlib.resources import files
from urllib.parse import unquote

import pytest
from blake3 import blake3
from rocrate.rocrate import ROCrate

PIPELINE = """
name: study
params:
  depth: {type: int, default: 3}
tables:
  samples: {file: samples.csv, paths: [reads]}
steps:
  trim:
    each: [sample]
    tools: [cat]
    out: {fq: {path: t.fq, temp: true}}
    run: cat ${{ reads }} > ${{ out.fq }}
  align:
    each: [sample]
    out: {bam: "x #1.bam"}
    run: cat ${{ trim.fq }} | tee ${{ out.bam }}.bai > ${{ out.bam }}; echo ${{ params.depth }}
  total:
    python: total.py:total
    in:
      bams: ${{ align.bam[*] }}
    out: {table: all.txt}
"""


@pytest.fixture
def project(project):
    project.pipeline(PIPELINE)
    project.write(
        "total.py", "def total(bams, table):\n    table.write_text(''.join(b.read_text() for b in bams))\n"
    )
    project.write("samples.csv", "sample,reads\na,a.fq\n<script>,b.fq\n")
    project.write("a.fq", "AAAA\n")
    project.write("b.fq", "CCCC\n")
    project.run("--set", "depth=5")
    return project


def actions_in(folder):
    return {action["name"]: action for action in ROCrate(folder).get_by_type("CreateAction")}


def listed(value):
    return value if isinstance(value, list) else [value]


def check_what_the_profiles_require(folder):
    document = json.loads((folder / "ro-crate-metadata.json").read_text())
    assert document["@context"] == "https://w3id.org/ro/crate/1.1/context"
    graph = {entity["@id"]: entity for entity in document["@graph"]}
    terms = json.loads((files("rocrate") / "data/ro-crate.jsonld").read_text())["@context"]
    assert len(graph) == len(document["@graph"])
    for entity in graph.values():
        assert {*entity, *listed(entity["@type"])} - {"@id", "@type"} <= terms.keys()
        for reference in (one for value in entity.values() for one in listed(value) if isinstance(one, dict)):
            assert list(reference) == ["@id"]
            assert reference["@id"] in graph or reference["@id"].startswith("https://")
    root, workflow = graph["./"], graph[graph["./"]["mainEntity"]["@id"]]
    assert root["name"] and root["description"] and root["license"]
    assert datetime.fromisoformat(root["datePublished"])
    profiles = {one["@id"] for one in root["conformsTo"] if graph[one["@id"]]["@type"] == "CreativeWork"}
    assert {"https://w3id.org/ro/wfrun/process/0.5", "https://w3id.org/ro/wfrun/workflow/0.5"} <= profiles
    assert set(workflow["@type"]) == {"File", "SoftwareSourceCode", "ComputationalWorkflow"}
    assert graph[workflow["programmingLanguage"]["@id"]]["@type"] == "ComputerLanguage"
    assert all(graph[one["@id"]]["additionalType"] for one in listed(workflow["input"]))
    instruments = [one["instrument"]["@id"] for one in graph.values() if one["@type"] == "CreateAction"]
    assert instruments.count(workflow["@id"]) == 1
    parts = {one["@id"] for one in root["hasPart"]}
    assert parts == {name for name, entity in graph.items() if "File" in listed(entity["@type"])}
    there = {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}
    assert there == {*map(unquote, parts), "ro-crate-metadata.json"}


def test_a_crate_holds_the_pipeline_its_results_and_what_made_each(project):
    project.wf("report", "--crate", "crate")
    folder = project.root / "crate"
    check_what_the_profiles_require(folder)
    assert (folder / "workflow/total.py").read_text() == (project.root / "total.py").read_text()
    assert not (project.root / "report.html").exists()

    actions = actions_in(folder)
    (table,) = actions["total"]["result"]
    assert table["identifier"] == f"blake3:{blake3((folder / table.id).read_bytes()).hexdigest(16)}"
    assert (
        actions["total"]["object"] == actions["align/a"]["result"] + actions["align/%3Cscript%3E"]["result"]
    )
    assert [file["name"] for file in actions["align/a"]["result"]] == ["x #1.bam", "x #1.bam.bai"]
    (temporary,) = actions["trim/a"]["result"]
    assert temporary in actions["align/a"]["object"] and "deleted" in temporary["description"]
    (reads,) = actions["trim/a"]["object"]
    assert (reads["name"], reads["identifier"]) == ("a.fq", "blake3:" + blake3(b"AAAA\n").hexdigest(16))
    assert "coreutils" in actions["trim/a"]["instrument"]["softwareRequirements"][0]["softwareVersion"]
    run = actions["Run of study"]
    assert (run["object"][0]["name"], run["object"][0]["value"]) == ("depth", "5")
    assert run["actionStatus"].endswith("CompletedActionStatus") and run["startTime"] < run["endTime"]

    assert "is there already" in project.wf("report", "--crate", "crate", status=2).err


def test_a_crate_leaves_out_what_this_pipeline_did_not_make(project):
    project.write("b.fq", "GGGG\n")
    assert "left out 3 outdated results" in project.wf("report", "--crate", "one").err
    assert set(actions_in(project.root / "one")) == {"trim/a", "align/a", "Run of study"}
    check_what_the_profiles_require(project.root / "one")

    project.write("results/align/a/x #1.bam", "edit\n")
    project.wf("report", "--crate", "two")
    assert set(actions_in(project.root / "two")) == {"trim/a", "Run of study"}

    project.edit("pipeline.yaml", "cat ${{ reads }}", "tac ${{ reads }}")
    assert "the script changed" in project.wf("report", "--crate", "three", status=2).err
    (project.root / "pipeline.yaml").unlink()
    assert "no longer loads" in project.wf("report", "--crate", "three", status=2).err
    assert not list(project.root.glob("three*"))
