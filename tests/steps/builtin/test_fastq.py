"""The fastq steps, called as the plain functions that they are."""

import csv
import gzip
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import pytest

from steps.builtin import fastq


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def records(numbers, suffix=""):
    return "".join(f"@r{number}{suffix}\nACGT\n+\nIIII\n" for number in numbers)


def save(name, text):
    Path(name).write_bytes(gzip.compress(text.encode()) if name.endswith(".gz") else text.encode())
    return Path(name)


def unzip(path):
    return gzip.decompress(Path(path).read_bytes()).decode()


def rows(path):
    return list(csv.DictReader(Path(path).read_text().splitlines(), delimiter="\t"))


STEPS = {
    "check": lambda reads, mate: fastq.check(reads, Path("check.tsv"), mate),
    "stats": lambda reads, mate: fastq.stats(reads, Path("stats.tsv"), mate),
    "split": lambda reads, mate: fastq.split(reads, Path("parts"), Path("chunks.tsv"), mate, size=2),
    "merge": lambda reads, mate: fastq.merge([reads], Path("r1.gz"), Path("r2.gz"), mate and [mate]),
}


def refusal(step, reads, mate=None):
    with pytest.raises(SystemExit) as caught:
        STEPS[step](reads, mate)
    assert "\n" not in str(caught.value)
    return str(caught.value)


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (records([1, 2]), "b.fq: record 3: the file ends here"),
        (records([1, 2, 3, 4]), "a.fq: record 4: the file ends here"),
        (records([1, 3, 2]), "b.fq: record 2: 'r3' is no mate of 'r2' in a.fq"),
        (records([1, 2]) + "@r3\nACGT\n", "b.fq: record 3: not valid FASTQ"),
        (records([1]) + "@r2\nACGT\n+\nII\n" + records([3]), "b.fq: record 2: not valid FASTQ"),
        (">r1\nACGT\n>r2\nACGT\n", "b.fq: record 1: not valid FASTQ"),
    ],
)
def test_bad_reads_are_refused_by_file_and_record(step, text, message):
    assert message in refusal(step, save("a.fq", records([1, 2, 3])), save("b.fq", text))


@pytest.mark.parametrize("step", STEPS)
@pytest.mark.parametrize("lost", [1, 8, 100])
def test_a_truncated_gzip_is_refused(step, lost):
    reads = save("a.fq.gz", records(range(200)))
    reads.write_bytes(reads.read_bytes()[:-lost])
    assert "a.fq.gz: truncated" in refusal(step, reads)


@pytest.mark.parametrize("step", STEPS)
def test_a_file_is_not_its_own_mate(step):
    reads = save("a.fq", records([1]))
    assert "given twice" in refusal(step, reads, reads.resolve())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has 0 reads"),
        ("@r\nAC1T\n+\nIIII\n", "record 1: '1' is not a base"),
        ("@r\nACGT\n+\nII I\n", "record 1: ' ' is not a quality"),
    ],
)
def test_check_refuses_what_merely_parses(text, message):
    assert message in refusal("check", save("a.fq", text))


@pytest.mark.parametrize("suffixes", [("", ""), ("/1", "/2"), (".1", ".2"), (" 1:N:0", " 2:N:0")])
def test_check_knows_the_usual_names_of_mates(suffixes):
    first, second = (records([1, 2], suffix) for suffix in suffixes)
    STEPS["check"](save("a.fq.gz", first), save("b.fq", second.replace("\n", "\r\n").rstrip()))
    assert rows("check.tsv") == [{"layout": "paired", "reads": "2"}]


def test_stats_has_a_row_for_each_mate():
    reads = save("a.fq", "@x\nGGcA\n+\n??>!\n@y\nT\n+\nI\n")
    STEPS["stats"](reads, save("b.fq", "@x\n\n+\n\n@y\n\n+\n\n"))
    assert [list(row.values()) for row in rows("stats.tsv")] == [
        ["1", "2", "5", "1", "4", "60.00", "60.00"],
        ["2", "2", "0", "0", "0", "", ""],
    ]


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4, 25])
def test_split_keeps_every_pair_in_order(count):
    STEPS["split"](save("a.fq", records(range(count), "/1")), save("b.fq.gz", records(range(count), "/2")))
    assert [(row["chunk"], unzip(row["chunk_1"]), unzip(row["chunk_2"])) for row in rows("chunks.tsv")] == [
        (str(start // 2 + 1), *(records(range(count)[start : start + 2], end) for end in ("/1", "/2")))
        for start in range(0, count, 2)
    ]


def test_single_end_chunks_have_no_mate_and_paths_are_relative_to_the_table():
    Path("lists").mkdir()
    fastq.split(save("a.fq", records([1])), Path("parts"), Path("lists/chunks.tsv"))
    assert rows("lists/chunks.tsv") == [{"chunk": "1", "chunk_1": "../parts/1_1.fastq.gz", "chunk_2": ""}]


def test_split_refuses_a_size_of_zero():
    with pytest.raises(SystemExit, match="cannot be 0"):
        fastq.split(save("a.fq", records([1])), Path("parts"), Path("chunks.tsv"), size=0)


def test_merge_joins_plain_and_gzipped_files_even_with_no_last_newline():
    reads = [save("a.fq", records([1, 2]).rstrip()), save("b.fq.gz", records([3]))]
    fastq.merge(reads, Path("r1.fq.gz"), Path("r2.fq.gz"), [])
    assert unzip("r1.fq.gz") == records([1, 2, 3])
    assert not Path("r2.fq.gz").exists()


def test_merge_refuses_single_and_paired_runs_together():
    a, b, c = (save(name, records([1])) for name in "abc")
    with pytest.raises(SystemExit, match="2 files of reads but 1 of mates"):
        fastq.merge([a, b], Path("r1"), Path("r2"), [c])


def test_the_same_reads_give_the_same_bytes_at_another_time(monkeypatch):
    reads = [save("a.fq", records(range(1000)))]
    fastq.merge(reads, Path("now.gz"), Path("unused"))
    monkeypatch.setattr(time, "time", lambda: 2e9)
    fastq.merge(reads, Path("later.gz"), Path("unused"))
    assert Path("now.gz").read_bytes() == Path("later.gz").read_bytes()


@pytest.mark.parametrize("step", STEPS)
def test_memory_does_not_grow_with_the_reads(step):
    reads = save("a.fq", f"@r\n{'A' * 20_000}\n+\n{'I' * 20_000}\n" * 500)
    tracemalloc.start()
    STEPS[step](reads, None)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < reads.stat().st_size / 5


@pytest.mark.parametrize(("module", "status"), [("fastq", 1), ("fasta", 1), ("table", 0)])
def test_without_the_bio_extra_only_the_table_steps_load(module, status):
    script = f"import sys; sys.modules.update(dnaio=None, pysam=None); import steps.builtin.{module}"
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (ended.returncode, ended.stderr.count("\n"), ended.stderr.count("`bio` extra")) == (status,) * 3
