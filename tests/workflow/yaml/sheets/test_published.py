"""Sheets that other projects published, against the index that comes with them."""

import json

import pytest

from harness import need_data
from workflow.yaml.sheets import read_sheet

# Its header has a space in place of a tab.
MALFORMED = "eoulsan_v1_design.txt"


@pytest.fixture
def entries():
    index = json.loads(need_data("sheets/index.json").read_text())
    entries = [entry for entry in index if "rows" in entry and entry["file"] != MALFORMED]
    assert entries
    return [(need_data(f"sheets/{entry['file']}"), entry) for entry in entries]


def test_each_gives_the_rows_that_the_index_states(entries):
    for path, entry in entries:
        for expected, section in (([], None), (entry["key"], entry["section"])):
            sheet = read_sheet(str(path), path.name, expected, section)
            assert (sheet.header, len(sheet.rows)) == (entry["columns"], entry["rows"]), path
            column = sheet.header.index(entry["sample_column"])
            assert list(dict.fromkeys(row[column] for row in sheet.rows)) == entry["samples"], path


def one_task_a_row(project, path, key):
    rename = {f"key{number}": column for number, column in enumerate(key)}
    pipeline = {
        "tables": {"sheet": {"file": str(path), "rename": rename}},
        "steps": {"row": {"each": list(rename), "out": {"text": "text"}, "run": "touch ${{ out.text }}"}},
    }
    project.pipeline(json.dumps(pipeline))


def test_each_is_planned_as_one_task_a_row(project, entries):
    for path, entry in entries:
        one_task_a_row(project, path, entry["key"])
        assert f"row (pool): {entry['rows']} to run" in project.plan(), path


def test_the_malformed_one_is_refused_with_its_cause(project):
    one_task_a_row(project, need_data(f"sheets/{MALFORMED}"), ["SampleNumber"])
    message = project.wf("plan", "pipeline.yaml", status=2).err
    assert f"{MALFORMED}:2: this row has 10 cells, but the header on line 1 has 9 columns" in message
    assert 'if "Experiment Reference" is two columns' in message
