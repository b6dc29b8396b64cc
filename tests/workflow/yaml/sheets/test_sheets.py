"""The sheet reader by itself. test_text.py takes sheets through `wf`."""

import csv
import datetime
import gzip
import io
import random
import zipfile

import openpyxl
import pytest

from workflow.model.errors import PipelineError
from workflow.yaml.sheets import fold, read_sheet, split_list

HEADER = ["sample", "lane", "reads"]
ROWS = [("a", "1", "a.fq"), ("b", "2", None)]
CLEAN = "sample,lane,reads\na,1,a.fq\nb,2,\n"


@pytest.fixture
def read(tmp_path):
    def read(content, expected=HEADER, section=None, name="sheet"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_sheet(str(tmp_path / name), name, expected, section)

    return read


@pytest.fixture
def refusal(read):
    """Every problem as `line: message = hint`."""

    def refusal(*arguments, **options):
        with pytest.raises(PipelineError) as caught:
            read(*arguments, **options)
        return "\n".join(f"{one.position.line}: {one.message} = {one.hint}" for one in caught.value.problems)

    return refusal


def workbook(edit=lambda book: None, **worksheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in worksheets.items():
        worksheet = book.create_sheet(name)
        for row in rows:
            worksheet.append(row)
    edit(book)
    book.save(saved := io.BytesIO())
    return saved.getvalue()


MESSY = {
    "clean": CLEAN,
    "BOM": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "Excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "blank rows": "\n,,\nsample,lane,reads\n\na,1,a.fq\n , ,\nb,2,\n\n,,\n",
    "comments": "# sample, lane and so on\nsample,lane,reads\n# it's \"odd\na,1,a.fq\n## c,3,c.fq\nb,2,\n",
    "comment that a spreadsheet quoted": CLEAN + '"# redo, maybe",,\n',
    "hashed header": "# made by hand\n#" + CLEAN,
    "QIIME's types": "#sample\tlane\treads\n#q2:types\tnumeric\tcategorical\na\t1\ta.fq\nb\t2\n",
    "title": "Run 12 of March\n" + CLEAN,
    "padded title": "Run 12,,\n,,\n" + CLEAN,
    "empty last column": CLEAN.replace("\n", ",\n"),
    "empty first column": ",sample,lane,reads\n,a,1,a.fq\n,b,2,\n",
    "R's row numbers": '"","sample","lane","reads"\n"1","a",1,"a.fq"\n"2","b",2,\n',
    "padded cells": 'sample , lane,reads\n a ,\t1, "a.fq" \nb\xa0,2 , \n',
    "short last row": "sample,lane,reads\na,1,a.fq\nb,2",
    "letter case": CLEAN.replace("sample,lane", "Sample,LANE"),
    "invisible character in the header": CLEAN.replace("lane", "lane\u200b"),
    "Markdown fence": f"```csv\n{CLEAN}```\n",
}


@pytest.mark.parametrize("expected", [HEADER, ["sample"], []], ids=["all", "one", "none"])
@pytest.mark.parametrize("kind", MESSY)
def test_a_messy_sheet_reads_as_the_clean_one(read, kind, expected):
    sheet = read(MESSY[kind], expected)
    assert ([fold(name) for name in sheet.header], sheet.rows) == (HEADER, ROWS)


@pytest.mark.parametrize("name", ["s.csv", "s.tsv", "s.txt", "s.xlsx", "s"])
def test_the_content_decides_the_format_and_not_the_name(read, name):
    for content in (CLEAN, MESSY["tabs"], workbook(a=[HEADER, *ROWS])):
        assert read(content, name=name).rows == ROWS


def test_rows_know_their_lines(read):
    sheet = read('Title\n\nsample,note\n# x\na,"two\nlines"\n\nb,\n')
    assert (sheet.header_line, sheet.lines, sheet.rows) == (3, [5, 8], [("a", "two\nlines"), ("b", None)])


def test_cells_are_spelt_as_typed(read):
    ids = ["001", "1", "NA", "1e5", "no", "1.10", "=1+1", "a#1", 'a"b', "Müller", "a\xa0b"]
    assert read("sample\n" + "\n".join(ids)).rows == [(one,) for one in ids]


def test_a_title_block_may_use_a_columns_name(read):
    assert read("Sample,blood\nOwner,Ann\n\n" + CLEAN).rows == ROWS


def test_a_header_alone_is_a_table_with_no_rows(read):
    sheet = read("sample\tlane\treads\n")
    assert (sheet.header, sheet.rows) == (HEADER, [])


def test_a_quoted_hash_starts_a_row(read):
    assert read('sample,lane\n"#3",1\n').rows == [("#3", "1")]


def test_other_separators_stay_inside_a_cell(read):
    assert read("sample\treads\na\tx,y;z\n").rows == [("a", "x,y;z")]
    assert read("sample;dose\na;0,5\n").rows == [("a", "0,5")]
    assert read("reads\na.fq;b.fq\n").rows == [("a.fq;b.fq",)]
    assert read("sample,reads,lane\na,[a.fq,b.fq],1\n").rows == [("a", "[a.fq,b.fq]", "1")]


@pytest.mark.parametrize("separator", ",;\t")
def test_what_the_csv_module_writes_is_read_back(read, separator):
    draw = random.Random(separator)
    for _ in range(100):
        cells = ["".join(draw.choices("ab,;\t\"'# é", k=draw.randint(0, 6))) for _ in range(8)]
        rows = [(f"s{number}", *cells[number * 2 : number * 2 + 2]) for number in range(4)]
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([HEADER, *rows])
        assert read(text.getvalue()).rows == [tuple(cell.strip() or None for cell in row) for row in rows]


@pytest.mark.parametrize(
    ("cell", "paths"),
    [
        ("a.fq", None),
        ("a,b.fq", None),
        ("[1]a.fq", None),
        ("[a.fq]", ["a.fq"]),
        ("[a.fq,b.fq]", ["a.fq", "b.fq"]),
        ("['a 1.fq', \"b.fq\"]", ["a 1.fq", "b.fq"]),
        ("a.fq; b.fq;", ["a.fq", "b.fq"]),
        ("[]", []),
    ],
)
def test_a_cell_may_list_paths(cell, paths):
    assert split_list(cell) == paths


MALFORMED = {
    "empty": ("", "1: the sheet is empty"),
    "only comments": ("# nothing yet\n", "1: the sheet is empty"),
    "Latin-1": ("sample\na\nMüller\n".encode("latin-1"), "3: the sheet is not UTF-8 text = save it as UTF-8"),
    "UTF-16": (CLEAN.encode("utf-16"), "1: the sheet is not UTF-8 text = save it as UTF-8"),
    "UTF-16 with no BOM": (CLEAN.encode("utf-16-le"), "not UTF-8 text = save it as UTF-8"),
    "gzip": (gzip.compress(CLEAN.encode()), "the sheet is compressed = unpack it"),
    "doubled row": (CLEAN + "a, 1,a.fq\n", "4: this row is there twice, on lines 2 and 4"),
    "doubled header": (CLEAN + "Sample,lane,reads\n", "4: the header is there twice, on lines 1 and 4"),
    "two tables": ("sample,lane\nc,3\n\n" + CLEAN, "4: this row has 3 cells, but the header on line 1 has 2"),
    "doubled column": ("sample,lane,lane\na,1,2\n", '1: columns 2 and 3 are both called "lane"'),
    "extra cell": (CLEAN + "c,3,c.fq,x\n", "4: this row has 4 cells, but the header on line 1 has 3 columns"),
    "unnamed column": ("sample,,reads\na,1,a.fq\n", "2: column 2 has a value here, but no name on line 1"),
    "other separator": (CLEAN + "c\t3\tc.fq\n", "4: this row has 1 cell, but the header on line 1 has 3"),
    "spaces": ("sample lane reads\na 1 a.fq\n", "1: the header's names are separated by spaces"),
    "open quote": (CLEAN + 'c,3,"c.fq\nd,4,d.fq\n', "4: a quote on this line is never closed"),
    "swallowed row": (CLEAN + 'c,3,"c.fq\nd,4,d.fq"\n', "4: a quote opens here and closes on line 5"),
    "text after a quote": (CLEAN + '"c"d,3,c.fq\n', "4: a cell goes on after its closing quote"),
    "row above the header": ("c,3,c.fq\n" + CLEAN, "1: this line is above the header"),
    "comment or id": (CLEAN + "#3,1,c.fq\n", "4: cannot tell whether this is a comment or a row"),
    "no-break space": ("sample,lane\na b,1\na\xa0b,2\n", '3: "sample" looks the same on lines 2 and 3'),
    "zero-width space": ("sample,lane\na\u200b,1\na,2\n", "differ: 'a\\u200b' and 'a'"),
    "accent typed two ways": ("sample\n\xe9\ne\u0301\n", '3: "sample" looks the same on lines 2 and 3'),
    "too wide": ("a," * 30_000, "more than 20,000 columns"),
    "cut workbook": (workbook(a=[HEADER])[:900], "cannot read the workbook"),
}


@pytest.mark.parametrize("kind", MALFORMED)
def test_a_malformed_sheet_is_refused_with_its_line_and_cause(refusal, kind):
    content, message = MALFORMED[kind]
    assert message in refusal(content)


def test_mistakes_are_reported_together_up_to_a_limit(refusal):
    lines = refusal(CLEAN + "a,1,a.fq\n" * 1000).splitlines()
    assert len(lines) == 51
    assert "more mistakes follow" in lines[-1]


def test_a_file_that_cannot_be_a_sheet_is_refused_unread(tmp_path):
    with (tmp_path / "huge").open("wb") as sparse:
        sparse.truncate(10**10)
    for name, cause in (("huge", "500,000,000 bytes"), ("missing", "No such file"), (".", "Is a directory")):
        with pytest.raises(PipelineError) as caught:
            read_sheet(str(tmp_path / name), name)
        assert cause in caught.value.problems[0].message


def test_a_workbooks_cells_become_the_text_that_it_shows(read):
    cells = {
        892: "892",
        893.0: "893",
        0.1 + 0.2: "0.3",
        "001": "001",
        True: "TRUE",
        datetime.date(2024, 3, 1): "2024-03-01",
        datetime.timedelta(hours=26): "26:00:00",
        "#N/A": "#N/A",
    }
    sheet = read(workbook(a=[["lane", "sample"], *([1, cell] for cell in cells)]))
    assert [row[1] for row in sheet.rows] == list(cells.values())


def test_a_workbook_may_have_a_title_a_margin_and_merged_cells(read):
    rows = [[], [None, "Run 12"], [], [None, "sample", "lane"], [None, "a", 1], [None, None, 2]]
    sheet = read(workbook(lambda book: book["a"].merge_cells("B5:B6"), a=rows))
    assert (sheet.rows, sheet.lines) == ([("a", "1"), ("a", "2")], [5, 6])


def test_the_worksheet_is_the_only_one_with_the_columns_or_must_be_named(read, refusal):
    assert read(workbook(notes=[["Ask Ann"]], empty=[], table=[HEADER, *ROWS])).rows == ROWS
    two = workbook(March=[HEADER, ROWS[0]], April=[HEADER, ROWS[1]])
    assert "cannot tell which worksheet holds the table: March, April = name it with `section:`" in refusal(
        two
    )
    assert read(two, section="april").rows == [ROWS[1]]
    assert 'did you mean "April"' in refusal(two, section="Apirl")


def test_a_hidden_worksheet_is_read_only_by_name(read):
    def hide(book):
        book["old"].sheet_state = "hidden"

    book = workbook(hide, new=[HEADER, ROWS[0]], old=[HEADER, ROWS[1]])
    assert (read(book).rows, read(book, section="old").rows) == ([ROWS[0]], [ROWS[1]])


def test_a_stray_cell_in_the_far_corner_of_a_workbook_is_refused(refusal):
    book = workbook(lambda book: book["a"].cell(1_048_576, 16_384, "x"), a=[HEADER, *ROWS])
    assert "more than 50,000,000 cells" in refusal(book)


def test_an_opendocument_workbook_is_read(read):
    def row(cells):
        cell = '<table:table-cell office:value-type="string"><text:p>{}</text:p></table:table-cell>'
        return f"<table:table-row>{''.join(cell.format(text) for text in cells if text)}</table:table-row>"

    with zipfile.ZipFile(saved := io.BytesIO(), "w") as book:
        book.writestr("mimetype", "application/vnd.oasis.opendocument.spreadsheet")
        book.writestr("META-INF/manifest.xml", "<manifest:manifest/>")
        table = f'<table:table table:name="a">{"".join(map(row, [HEADER, *ROWS]))}</table:table>'
        book.writestr("content.xml", f"<office:document-content>{table}</office:document-content>")
    assert read(saved.getvalue()).rows == ROWS


ILLUMINA_1 = """\
[Header],,
IEMFileVersion,4,
,,
[Reads],,
76,,
[Data],,
Lane,Sample_ID,index
1,007,ACGT
2,008,TTGA
"""
ILLUMINA_2 = """\
[Header]
FileFormatVersion,2
[BCLConvert_Settings],,
OverrideCycles,Y76;I4
[BCLConvert_Data],
Lane,Sample_ID,Index
1,007,ACGT
2,008,TTGA

[Cloud_Data]
Sample_ID,ProjectName
007,mice
"""
EOULSAN_2 = """\
[Header]
DesignFormatVersion=2
[Experiments]
Exp.1.comparisons=a_vs_b;\\
b_vs_c
[Columns]
SampleId\tReads\t\tExp.1.Condition
s1\t\t[a_1.fq,a_2.fq]\twt
"""
BARCODES = [("1", "007", "ACGT"), ("2", "008", "TTGA")]
KINDS = {
    "Illumina v1": (ILLUMINA_1, ["Lane", "Sample_ID", "index"], BARCODES),
    "Illumina v2": (ILLUMINA_2, ["Lane", "Sample_ID", "Index"], BARCODES),
    "Illumina in a workbook": (
        workbook(a=[line.split(",") for line in ILLUMINA_1.splitlines()]),
        ["Lane", "Sample_ID", "index"],
        BARCODES,
    ),
    "Eoulsan v1": (
        "SampleNumber\tName\tReads\n1\t\ts1\t[a_1.fq,a_2.fq]\n",
        ["SampleNumber", "Name", "Reads"],
        [("1", "s1", "[a_1.fq,a_2.fq]")],
    ),
    "Eoulsan v2": (EOULSAN_2, ["SampleId", "Reads", "Exp.1.Condition"], [("s1", "[a_1.fq,a_2.fq]", "wt")]),
    "nf-core": (
        "sample,fastq_1,fastq_2\nwt,a_1.fq,a_2.fq\nwt,b.fq,\n",
        ["sample", "fastq_1", "fastq_2"],
        [("wt", "a_1.fq", "a_2.fq"), ("wt", "b.fq", None)],
    ),
    "SRA": (
        'Run,DATASTORE filetype,Genotype (strain)\nSRR1,"fastq,sra",W303; his3{delta}\n',
        ["Run", "DATASTORE filetype", "Genotype (strain)"],
        [("SRR1", "fastq,sra", "W303; his3{delta}")],
    ),
    "ENA": (
        "run_accession\tsubmitted_ftp\tfastq_ftp\nERR1\t\thost/ERR1_1.fq.gz;host/ERR1_2.fq.gz\n",
        ["run_accession", "submitted_ftp", "fastq_ftp"],
        [("ERR1", None, "host/ERR1_1.fq.gz;host/ERR1_2.fq.gz")],
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_each_kind_of_sheet_is_read_with_no_settings(read, kind):
    content, header, rows = KINDS[kind]
    sheet = read(content, expected=[])
    assert (sheet.header, sheet.rows) == (header, rows)


def test_a_section_can_be_named(read, refusal):
    for name in ("Cloud_Data", "[cloud_data]"):
        assert read(ILLUMINA_2, section=name).rows == [("007", "mice")]
    assert 'there is no section "Data"' in refusal(ILLUMINA_2, section="Data")
    assert "remove `section:`" in refusal(CLEAN, section="Data")


def test_sections_that_leave_a_doubt_are_refused(refusal):
    assert "cannot tell which section" in refusal(ILLUMINA_2.replace("BCLConvert_Data", "Other_Data"))
    assert "[Data] is there twice, on lines 6 and 10" in refusal(ILLUMINA_1 + "[Data]\nLane\n3\n")
    assert "section [Data] is empty" in refusal("[Header]\n[Data],,\n,,\n")


def test_a_gap_in_an_eoulsan_design_does_not_shift_its_cells(refusal):
    assert "9: this row has 2 cells" in refusal(EOULSAN_2 + "s2\t\t\twt\n")


PIECES = [
    *(char.encode() for char in ',;\t\n\r"#[] \0\ufeff\u200b\xa0\x1c1'),
    *[b"\xff", b'""', b"\n\n", b"\n#", b"[Data]\n", b"[Header]\n", b"[Columns]\n", b"sample", b"PK"],
]


def mutated(draw, content):
    for _ in range(draw.randint(1, 6)):
        at = draw.randint(0, len(content))
        end = at + draw.choice([0, 0, 1, 5, 40])
        content = content[:at] + draw.choice([b"", content[at:end] * 2, *PIECES]) + content[end:]
    return content


def assert_read_or_refused(read, content, *arguments):
    try:
        sheet = read(content, *arguments)
    except PipelineError as error:
        assert all(problem.position.file == "sheet" and problem.message for problem in error.problems)
    else:
        assert sheet.header and all(sheet.header), content
        assert all(len(row) == len(sheet.header) and any(row) for row in sheet.rows), content
        assert len(sheet.lines) == len(set(sheet.lines)) == len(sheet.rows), content


def test_no_mutated_sheet_gives_a_traceback(read):
    draw = random.Random(0)
    texts = [
        *MESSY.values(),
        *(text for text, _, _ in KINDS.values() if isinstance(text, str)),
        "sample\na\n",
    ]
    for _ in range(4000):
        content = mutated(draw, draw.choice(texts).encode())
        assert_read_or_refused(read, content, draw.choice([HEADER, []]), draw.choice([None] * 9 + ["Data"]))


def test_no_mutated_workbook_gives_a_traceback(read):
    draw = random.Random(0)
    with zipfile.ZipFile(io.BytesIO(workbook(a=[HEADER, *ROWS]))) as book:
        parts = {name: book.read(name) for name in book.namelist()}
    for _ in range(15):
        victim = draw.choice(["xl/workbook.xml", "xl/worksheets/sheet1.xml", "xl/sharedStrings.xml"])
        with zipfile.ZipFile(saved := io.BytesIO(), "w") as book:
            for name, part in parts.items():
                book.writestr(name, mutated(draw, part) if name == victim else part)
        assert_read_or_refused(read, saved.getvalue())
