"""Sheets that other projects published, against the index that comes with them."""

import json

import pytest

from harness import need_data
from workflow.language.sheets import read_sheet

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
