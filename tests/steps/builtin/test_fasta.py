"""fasta.index, called as a plain function."""

import gzip
import random
import tracemalloc

import pysam
import pytest

from steps.builtin import fasta

CLEAN = b">chr1 first\n" + b"ACGTAC" * 10 + b"\nGGn\n>HLA-A*01:01\nTT\n"


def index(folder, content, name="in.fa"):
    (folder / name).write_bytes(content)
    fasta.index(folder / name, folder / "genome.fa", folder / "contigs.tsv")
    return folder / "genome.fa"


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("in.fa", CLEAN),
        ("in.fa.gz", gzip.compress(CLEAN, mtime=0)),
        ("in.fa", CLEAN.replace(b"\n", b"\r\n")),
        ("in.fa", CLEAN.replace(b"\n", b" \n\n").rstrip()),
        ("in.fa", CLEAN.replace(b"ACGTAC", b"ACGT\nAC", 3)),
    ],
    ids=["clean", "gzipped", "crlf", "blank lines", "uneven lines"],
)
def test_a_genome_as_it_comes_gives_the_same_files_as_a_clean_one(tmp_path, name, content):
    assert index(tmp_path, content, name).read_bytes() == CLEAN
    assert (tmp_path / "contigs.tsv").read_text() == "contig\tlength\nchr1\t63\nHLA-A*01:01\t2\n"
    assert (tmp_path / "genome.fa.fai").read_text().startswith("chr1\t63\t12\t60\t61\n")


def test_a_chromosome_on_one_line_is_never_held_whole(tmp_path):
    bases = "".join(random.Random(1).choices("ACGT", k=10_007)) * 500
    content = f">long\n{bases}\n>short\nAC\n".encode()
    tracemalloc.start()
    genome = index(tmp_path, content)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < len(bases) / 5
    with pysam.FastaFile(str(genome)) as indexed:
        assert (indexed.fetch("long") == bases, indexed.fetch("short")) == (True, "AC")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "has no sequences"),
        (b"@r\nAC\n+\nII\n", "record 1: not FASTA"),
        (b">a\nAC\n>a again\nGT\n", "record 2: the name 'a' is there twice"),
        (b">a\nAC\n>\nGT\n", "record 2: there is no name"),
        (b">a\n>b\nGT\n", "record 1: 'a' has no bases"),
        (b">a\nAC>b\nGT\n", "record 1: '>' is not a base"),
        (gzip.compress(CLEAN, mtime=0)[:-4], "truncated"),
    ],
)
def test_a_bad_genome_is_refused_by_file_and_record(tmp_path, content, message):
    with pytest.raises(SystemExit, match=f"in.fa: {message}"):
        index(tmp_path, content)
