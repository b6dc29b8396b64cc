"""table.concat and table.matrix, called as plain functions."""

import gzip
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from steps.builtin import table
from steps.builtin.tsv import read_table, write_table

OUT = Path("out.tsv")
GOOD = "id\tn\nx\t1\ny\t2\n"


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(*texts):
    paths = [Path(f"{name}.tsv") for name in "abc"[: len(texts)]]
    for path, text in zip(paths, texts, strict=True):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return paths


def test_concat_matches_columns_by_name_and_labels_rows():
    table.concat(save(GOOD, "id\tn\n", "n\tid\n3\tz\n"), OUT, ["A", "B", "001"])
    assert OUT.read_text() == "sample\tid\tn\nA\tx\t1\nA\ty\t2\n001\tz\t3\n"


def test_concat_reads_csv_gzip_bom_and_crlf():
    Path("b.csv.gz").write_bytes(gzip.compress('\ufeffid,n\r\n"z,1",3\r\n\r\n'.encode()))
    table.concat([*save(GOOD), Path("b.csv.gz")], OUT)
    assert OUT.read_text() == GOOD + "z,1\t3\n"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("id\nx\n", "b.tsv: has no column 'n'"),
        ("id\tn\tm\nx\t1\t2\n", "b.tsv: has a column 'm', which a.tsv lacks"),
        ("id\tn\tn\n", "b.tsv: line 1: two columns are called 'n'"),
        ("id\tn\nx\n", "b.tsv: line 2: 1 cells, but the header has 2"),
        ('id\tn\nx\t"1\ny\t2\n', "b.tsv: line 3: a quote is out of place"),
        ("", "b.tsv: the file is empty"),
        (b"id\tn\n\xe9\t1\n", "b.tsv: not UTF-8"),
    ],
)
def test_concat_never_fills_or_drops(second, message):
    with pytest.raises(SystemExit, match=message):
        table.concat(save(GOOD, second), OUT)


def test_quotes_inside_a_tsv_cell_stay_as_they_were():
    text = 'id\tattributes\nx\tgene_id "a"; note "5\' end"\n'
    table.concat(save(text), OUT)
    assert OUT.read_text() == text


@given(st.sampled_from(["a.csv", "a.tsv"]), st.integers(1, 3), st.lists(st.text('a",\t\r\n '), min_size=3))
def test_any_cells_are_read_back_as_they_were_written(name, width, cells):
    rows = [list("xyz"[:width]), *map(list, zip(*[iter(cells)] * width, strict=False))]
    write_table(Path(name), rows[0], rows[1:])
    assert [row for _, row in read_table(Path(name))] == rows


def test_concat_does_not_overwrite_a_column_with_labels():
    with pytest.raises(SystemExit, match="already has a column 'id'"):
        table.concat(save(GOOD), OUT, ["A"], "id")


@pytest.mark.parametrize(
    ("second", "labels", "message"),
    [
        ("id\tn\nx\t1\n", "AB", "b.tsv: has no id 'y', which a.tsv has"),
        (GOOD + "z\t3\n", "AB", "a.tsv: has no id 'z', which b.tsv has"),
        (GOOD + "x\t3\n", "AB", "b.tsv: line 4: id 'x' is there twice"),
        (GOOD + "\t3\n", "AB", "b.tsv: line 4: 'id' is empty"),
        ("id\tm\nx\t1\n", "AB", "b.tsv: has no column 'n'"),
        (GOOD, "AA", "two columns would be called 'A'"),
        (GOOD, "A", "2 tables but 1 labels"),
    ],
)
def test_matrix_never_fills_or_drops_unasked(second, labels, message):
    with pytest.raises(SystemExit, match=message):
        table.matrix(save(GOOD, second), list(labels), "id", "n", OUT)


CELLS = st.sampled_from(["1", "01", "1.0", "NA", "a", "A", 'say "x"', "t\tab", "é"])


@given(st.lists(st.dictionaries(CELLS, CELLS), min_size=1, max_size=4))
def test_matrix_matches_rows_by_id_in_any_order(columns):
    labels = [f"s{number}" for number in range(len(columns))]
    paths = [Path(f"{label}.tsv") for label in labels]
    for path, column in zip(paths, columns, strict=True):
        write_table(path, ["n", "id"], [(value, row_id) for row_id, value in column.items()])
    table.matrix(paths, labels, "id", "n", OUT, fill="0")
    ids = dict.fromkeys(row_id for column in columns for row_id in column)
    expected = [[row_id, *(column.get(row_id, "0") for column in columns)] for row_id in ids]
    assert [row for _, row in read_table(OUT)] == [["id", *labels], *expected]
