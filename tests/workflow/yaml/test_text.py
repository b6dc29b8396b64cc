"""Sheets and hostile text, through `wf`."""

import io
import os
from urllib.parse import unquote

import openpyxl
import pytest

from harness import Project

LANES = """
    tables:
      reads: {file: sheet, paths: [reads]}
    steps:
      show:
        each: [sample, lane]
        out: {text: text}
        run: echo ${{ sample }} ${{ lane }} ${{ note? }} $(cat ${{ reads }}) > ${{ out.text }}
"""
CLEAN = "sample,lane,reads,note\na,1,a.fq,old\nb,2,b.fq,\n"


def workbook(*rows):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


def tasks(project, step):
    return sorted(path.name for path in (project.root / "results" / step).iterdir())


@pytest.fixture
def lanes(project):
    project.pipeline(LANES)
    project.write("sheet", CLEAN)
    for name in "ab":
        project.write(f"{name}.fq", name.upper())
    return project


MESSY = {
    "BOM, CRLF and semicolons": "\ufeff" + CLEAN.replace("\n", "\r\n").replace(",", ";"),
    "tabs and blank rows": "\n" + CLEAN.replace(",", "\t").replace("\n", "\n\t\t\t\n\n"),
    "comments": "# sample and lane\n" + CLEAN.replace("\nb", "\n# c,3,c.fq,\nb"),
    "hashed header": "#" + CLEAN,
    "title": "Run 12,,,\n" + CLEAN,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "padded cells": CLEAN.replace(",", " , "),
    "short last row": CLEAN.removesuffix(",\n"),
    "letter case": CLEAN.replace("sample,lane,reads,note", "Sample,LANE,Reads,Note"),
    "workbook": workbook(["sample", "lane", "reads", "note"], ["a", 1, "a.fq", "old"], ["b", 2.0, "b.fq"]),
}


def test_a_messy_sheet_gives_the_same_tasks_as_the_clean_one(lanes):
    assert lanes.run().submitted == {"show": 2}
    assert (lanes.result("show/a/1/text"), lanes.result("show/b/2/text")) == ("a 1 old A\n", "b 2 B\n")
    for kind, content in MESSY.items():
        (lanes.root / "sheet").write_bytes(content if isinstance(content, bytes) else content.encode())
        run = lanes.run()
        assert (run.submitted, run.counted("reused")) == ({}, {"show": 2}), kind


IDS = """
    tables:
      samples: {file: sheet}
    steps:
      show:
        each: [SampleID]
        out: {text: text}
        run: printf %s ${{ SampleID }} > ${{ out.text }}
"""


@pytest.mark.parametrize(
    ("content", "ids"),
    [
        ("#SampleID\tsite\n001\tx\n1\tx\nNA\tx\n1e5\tx\nno\tx\n", ["001", "1", "1e5", "NA", "no"]),
        (workbook(["SampleID"], [892], ["007"]), ["007", "892"]),
    ],
    ids=["text", "workbook"],
)
def test_ids_are_spelt_as_typed(project, content, ids):
    project.pipeline(IDS)
    project.write("sheet", content)
    project.run()
    assert tasks(project, "show") == ids
    assert [project.result(f"show/{one}/text") for one in ids] == ids


def test_of_two_columns_that_differ_in_case_the_one_spelt_alike_is_used(project):
    project.pipeline(IDS)
    project.write("sheet", "SampleID,sampleid\nright,wrong\n")
    project.run()
    assert tasks(project, "show") == ["right"]


def test_two_columns_that_match_a_name_equally_are_an_error(project):
    project.pipeline(IDS)
    project.write("sheet", "SAMPLEID,sampleid\na,b\n")
    assert "SAMPLEID" in project.errors()


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_a_sheet_that_is_not_utf8_says_how_to_save_it(lanes, encoding):
    lanes.write("sheet", CLEAN.replace("old", "Müller").encode(encoding))
    message = lanes.run(status=2).err
    assert "not UTF-8" in message and "CSV UTF-8" in message


def test_a_doubled_row_and_extra_cells_are_errors_with_their_lines(lanes):
    lanes.write("sheet", CLEAN + "a,1,a.fq,old\nb,3,b.fq,so,so\n")
    message = lanes.run(status=2).err
    assert "sheet:4: this row is there twice, on lines 2 and 4" in message
    assert "sheet:5: this row has 5 cells, but the header on line 1 has 4 columns" in message
    assert not lanes.has("show")


def test_40_missing_files_are_one_error_before_anything_runs(lanes):
    missing = [f"gone{number:02}.fq" for number in range(40)]
    lanes.write("sheet", CLEAN + "".join(f"c,{lane},{name},\n" for lane, name in enumerate(missing)))
    message = lanes.run(status=2).err
    assert [name for name in missing if name not in message] == []
    (heading,) = [line for line in message.splitlines() if line[:1].strip()]
    assert "40 inputs" in heading
    assert not lanes.has("show")


def test_a_column_of_absolute_paths_that_is_not_in_paths_gets_a_warning(lanes):
    lanes.write("sheet", f"sample,lane,reads,note\na,1,{lanes.root}/a.fq,\n")
    assert "tracked" not in lanes.wf("check", "pipeline.yaml").err
    lanes.edit("pipeline.yaml", ", paths: [reads]", "")
    run = lanes.run()
    assert "not tracked" in run.err and "reads" in run.err and "paths" in run.err
    assert run.submitted == {"show": 1}


HOSTILE = [
    *["two words", "it's", 'say "a"', "$(touch $SCRATCH/ran)", "`touch $SCRATCH/ran`", "*", "a/b", "a%2Fb"],
    *["'; touch $SCRATCH/ran; '", "..", ".", "../../../out", "/abs", ".wf", "-n", "~", "a\\", "a\nb"],
    *["${{ sample }}", "日本語", "Проба", "<script>", "=1+1"],
]


def test_hostile_text_in_keys_values_and_the_projects_path_arrives_intact(tmp_path):
    root = tmp_path / 'it\'s "a" $(touch ran) `touch ran` * [x] {y} %s; 試験'
    project = Project(root, tmp_path / "scratch")
    project.pipeline("""
        params: {word: none}
        tables:
          samples: {file: sheet, paths: [reads]}
        steps:
          shell:
            each: [sample]
            env: {NOTE: "${{ note }}"}
            out: {text: text}
            run: |
              printf '%s\\0' ${{ sample }} "${{ note }}" '${{ params.word }}' "$NOTE" > ${{ out.text }}
              cat ${{ reads }} >> ${{ out.text }}
          call:
            each: [sample]
            python: copy_text.py:copy
            in: {source: "${{ shell.text }}"}
            with: {note: "${{ note }}"}
            out: {text: text}
          gather:
            out: {text: text}
            run: cat ${{ call.text[*] }} > ${{ out.text }}
    """)
    project.write(
        "copy_text.py", "def copy(source, note, text):\n    text.write_text(f'{source.read_text()}{note}\\0')"
    )
    reads, word = "-r 'e' $(touch ran) *.fq", " ".join(HOSTILE)
    project.write(reads, b"ACGT\0")
    rows = [("sample", "note", "reads"), *((text, text, reads) for text in HOSTILE)]
    quoted = ([cell.replace('"', '""') for cell in row] for row in rows)
    project.write("sheet", "".join('"{}","{}","{}"\n'.format(*row) for row in quoted).encode())
    before = set(tmp_path.rglob("*"))

    project.run("--set", f"word={word}")

    arrived = project.result("gather/text").split("\0")[:-1]
    assert arrived == [part for text in HOSTILE for part in (text, text, word, text, "ACGT", text)]
    assert sorted(map(unquote, tasks(project, "shell"))) == sorted(HOSTILE)
    assert [
        path for path in set(tmp_path.rglob("*")) - before if not path.is_relative_to(root / "results")
    ] == []
    assert not list(tmp_path.rglob("ran"))
    assert project.run("--set", f"word={word}").submitted == {}


def test_a_locale_that_is_not_utf8_changes_nothing(project):
    project.pipeline(IDS)
    project.write("sheet", "SampleID\nMüller\n")
    usual = project.env
    project.env = {**usual, "LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    project.run()
    assert project.result("show/Müller/text") == "Müller"
    project.env = usual
    assert project.run().submitted == {}


def test_overlong_keys_that_differ_only_at_the_end_stay_apart(project):
    ids = ["é" * 200 + end for end in "ab"]
    project.pipeline(IDS)
    project.write("sheet", "\n".join(["SampleID", *ids]))
    project.run()
    assert sorted(project.result(f"show/{name}/text") for name in tasks(project, "show")) == ids


LISTS = """
    tables:
      reads: {file: design/sheet.csv, paths: [reads]}
    steps:
      join:
        each: [sample]
        out: {text: text}
        run: cat ${{ reads[*] }} > ${{ out.text }}
"""


@pytest.fixture
def lists(project):
    project.pipeline(LISTS)
    project.write("design/sheet.csv", "sample,reads\nx,[b.fq,a.fq]\ny,c.fq;d e.fq\ny,a.fq\n")
    for name in ("a", "b", "c", "d e"):
        project.write(f"design/{name}.fq", name.upper())
    return project


def test_a_paths_cell_may_list_files_and_each_is_tracked(lists):
    lists.run()
    assert (lists.result("join/x/text"), lists.result("join/y/text")) == ("BA", "CD EA")
    lists.write("design/d e.fq", "new")
    assert lists.run().submitted == {"join": 1}
    assert lists.result("join/y/text") == "CnewA"


def test_a_missing_file_in_a_list_is_named(lists):
    os.remove(lists.root / "design/d e.fq")
    message = lists.errors()
    assert "d e.fq" in message and "sheet.csv:3" in message


def test_a_cell_that_lists_files_is_not_squeezed_into_one_word(lists):
    lists.write("design/sheet.csv", "sample,reads\nx,[b.fq,a.fq]\n")
    lists.edit("pipeline.yaml", "${{ reads[*] }}", '"${{ reads }}"')
    assert "list" in lists.errors()
