"""fastq.check, fastq.stats, fastq.split and fastq.merge, which stream single or paired reads."""

import os
import re
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from itertools import chain, islice, zip_longest
from pathlib import Path

from steps.builtin.tsv import write_table

try:
    import dnaio
    from xopen import xopen
except ImportError as error:
    raise SystemExit(f"the fastq steps need {error.name}: install wf-engine with its `bio` extra") from None

VERSION = 1  # Stands for this code in fingerprints: raise it when results change.

Fragment = tuple[dnaio.SequenceRecord, ...]  # a read, or a read and its mate

NOT_A_BASE = re.compile(r"[^A-Za-z.]")
NOT_A_QUALITY = re.compile(r"[^!-~]")
END_NUMBER = re.compile(r"[/._][1-4]")
BELOW_Q30 = bytes(range(33 + 30))


def check(reads: Path, report: Path, mate: Path | None = None, min_reads: int = 1) -> None:
    """Fail unless the reads are whole, well formed and in step with their mates."""
    files = _given(reads, mate)
    number = 0
    for number, fragment in enumerate(_fragments(files), 1):
        for path, record in zip(files, fragment, strict=True):
            if bad := NOT_A_BASE.search(record.sequence):
                raise SystemExit(f"{path}: record {number}: {bad[0]!r} is not a base")
            if bad := NOT_A_QUALITY.search(record.qualities or ""):
                raise SystemExit(f"{path}: record {number}: {bad[0]!r} is not a quality")
    if number < min_reads:
        raise SystemExit(f"{reads}: has {number} reads, but `min_reads` is {min_reads}")
    write_table(report, ["layout", "reads"], [["paired" if mate else "single", number]])


@dataclass
class _Tally:
    """Running totals over the reads of one file."""

    reads: int = 0
    bases: int = 0
    shortest: int = 0
    longest: int = 0
    gc: int = 0
    q30: int = 0

    def add(self, record: dnaio.SequenceRecord) -> None:
        length = len(record)
        self.shortest = min(self.shortest, length) if self.reads else length
        self.longest = max(self.longest, length)
        self.reads += 1
        self.bases += length
        self.gc += length - len(record.sequence.encode().translate(None, b"GCgc"))
        self.q30 += len(record.qualities_as_bytes().translate(None, BELOW_Q30))

    def row(self) -> list[object]:
        shares = [f"{100 * part / self.bases:.2f}" if self.bases else "" for part in (self.gc, self.q30)]
        return [self.reads, self.bases, self.shortest, self.longest, *shares]


def stats(reads: Path, table: Path, mate: Path | None = None) -> None:
    """Write a row of counts, lengths, GC and quality for each of the two files."""
    files = _given(reads, mate)
    tallies = [_Tally() for _ in files]
    for fragment in _fragments(files):
        for tally, record in zip(tallies, fragment, strict=True):
            tally.add(record)
    header = ["mate", "reads", "bases", "min_length", "max_length", "gc_percent", "q30_percent"]
    write_table(table, header, ([number, *tally.row()] for number, tally in enumerate(tallies, 1)))


def split(reads: Path, folder: Path, chunks: Path, mate: Path | None = None, size: int = 4_000_000) -> None:
    """Cut the reads into chunks of `size` reads or pairs, and write the table that lists them."""
    if size < 1:
        raise SystemExit(f"`size` is the number of reads in a chunk, so it cannot be {size}")
    files = _given(reads, mate)
    folder.mkdir(parents=True, exist_ok=True)

    def rows() -> Iterator[list[object]]:
        fragments = _fragments(files)
        for number, first in enumerate(fragments, 1):
            parts = [folder / f"{number}_{end}.fastq.gz" for end in range(1, len(files) + 1)]
            _write(parts, chain([first], islice(fragments, size - 1)))
            names = [os.path.relpath(part, chunks.parent) for part in parts]
            yield [number, names[0], names[1] if mate else ""]

    write_table(chunks, ["chunk", "chunk_1", "chunk_2"], rows())


def merge(reads: list[Path], r1: Path, r2: Path, mate: list[Path] | None = None) -> None:
    """Join files of reads, in order, into `r1`, and their mates, if they have any, into `r2`."""
    if mate and len(mate) != len(reads):
        raise SystemExit(
            f"{reads[0]}: {len(reads)} files of reads but {len(mate)} of mates; "
            "single-end and paired runs cannot be merged"
        )
    runs = [_given(*files) for files in zip_longest(reads, mate or [])]
    _check_distinct([*reads, *(mate or [])])
    _write([r1, r2] if mate else [r1], chain.from_iterable(map(_fragments, runs)))


def _given(reads: Path, mate: Path | None) -> list[Path]:
    return _check_distinct([reads, mate] if mate else [reads])


def _check_distinct(files: list[Path]) -> list[Path]:
    seen = set()
    for path in files:
        if (real := path.resolve()) in seen:
            raise SystemExit(f"{path}: is given twice, so its reads would count twice")
        seen.add(real)
    return files


def _fragments(files: list[Path]) -> Iterator[Fragment]:
    if len(files) == 1:
        yield from zip(_records(files[0]))
        return
    reads, mate = files
    for number, (first, second) in enumerate(zip_longest(_records(reads), _records(mate)), 1):
        if first is None or second is None:
            short, long = (reads, mate) if first is None else (mate, reads)
            raise SystemExit(f"{short}: record {number}: the file ends here, but its mate {long} goes on")
        if first.id != second.id and not _differ_by_end(first.id, second.id):
            raise SystemExit(f"{mate}: record {number}: {second.id!r} is no mate of {first.id!r} in {reads}")
        yield first, second


def _differ_by_end(first: str, second: str) -> bool:
    # dnaio's is_mate ignores any last 1, 2 or 3, so it would pair read1001 with read1002.
    return first[:-1] == second[:-1] and all(END_NUMBER.fullmatch(name[-2:]) for name in (first, second))


def _records(path: Path) -> Iterator[dnaio.SequenceRecord]:
    whole = 0
    try:
        with xopen(path, "rb", threads=0) as file, dnaio.FastqReader(file) as reader:
            for record in reader:
                whole += 1
                yield record
    except dnaio.FileFormatError as error:
        reason = " ".join(error.message.split())
        raise SystemExit(f"{path}: record {whole + 1}: not valid FASTQ: {reason}") from None
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        raise SystemExit(f"{path}: truncated or unreadable after record {whole}: {error}") from None


def _write(paths: list[Path], fragments: Iterable[Fragment]) -> None:
    with ExitStack() as stack:
        # With no threads, xopen leaves the time and the name out of a gzip header.
        files = [stack.enter_context(xopen(path, "wb", compresslevel=1, threads=0)) for path in paths]
        for fragment in fragments:
            for file, record in zip(files, fragment, strict=True):
                file.write(record.fastq_bytes())
