"""Equivalence classes: how many fragments fit each set of transcripts."""

import sys
from collections import Counter
from collections.abc import Iterator
from itertools import groupby
from pathlib import Path

import pysam


def fragments(bam: Path) -> Iterator[set[str]]:
    """The transcripts that each fits. kallisto writes a fragment's records together."""
    with pysam.AlignmentFile(str(bam)) as alignments:
        for name, group in groupby(alignments, key=lambda record: record.query_name):
            records = list(group)
            if sum(not (record.is_secondary or record.is_read2) for record in records) > 1:
                sys.exit(f"two fragments in a row are called {name}, so they cannot be told apart")
            if transcripts := {record.reference_name for record in records if not record.is_unmapped}:
                yield transcripts


def count_classes(bam: Path, count: int, folder: Path, parts: Path) -> None:
    """Deal them into `count` files, whose lines are a number of fragments and their transcripts."""
    classes = sorted(Counter("\t".join(sorted(each)) for each in fragments(bam)).items())
    folder.mkdir(exist_ok=True)
    for part in range(count):
        lines = (f"{reads}\t{transcripts}\n" for transcripts, reads in classes[part::count])
        (folder / f"{part}.tsv").write_text("".join(lines))
    parts.write_text("part\tpart_file\n" + "".join(f"{n}\t{folder}/{n}.tsv\n" for n in range(count)))
