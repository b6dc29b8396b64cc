"""fasta.index: a plain, evenly wrapped copy of a genome, with its .fai and a table of its contigs."""

import string
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from steps.builtin.tsv import write_table

try:
    import pysam.samtools
    from xopen import xopen
except ImportError as error:
    raise SystemExit(f"fasta.index needs {error.name}: install wf-engine with its `bio` extra") from None

VERSION = 1  # Stands for this code in fingerprints: raise it when results change.

WIDTH = 60
PIECE = 1 << 16  # A chromosome may be all on one line, so lines are read in pieces.
RESIDUES = string.ascii_letters.encode() + b"*-."


def index(genome: Path, fasta: Path, contigs: Path) -> None:
    """Rewrap rather than copy: faidx refuses uneven lines, and only warns of a repeated name."""
    if fasta.suffix == ".gz":
        raise SystemExit(f"{fasta}: the copy is written uncompressed; take .gz off the name in `out`")
    with fasta.open("wb") as copy:
        lengths = _rewrap(genome, copy)
    if not lengths:
        raise SystemExit(f"{genome}: has no sequences")
    for number, (name, length) in enumerate(lengths.items(), 1):
        if not length:
            raise SystemExit(f"{genome}: record {number}: {name!r} has no bases")
    pysam.samtools.faidx(str(fasta))
    write_table(contigs, ["contig", "length"], lengths.items())


def _rewrap(genome: Path, copy: BinaryIO) -> dict[str, int]:
    lengths: dict[str, int] = {}
    name = ""
    bases = bytearray()

    def flush(count: int) -> None:
        copy.writelines(bases[start : start + WIDTH] + b"\n" for start in range(0, count, WIDTH))
        del bases[:count]

    for is_header, text in _pieces(genome):
        if is_header:
            flush(len(bases))
            name = b"".join(text[1:].split()[:1]).decode(errors="replace")
            if not name or name in lengths:
                fault = f"the name {name!r} is there twice" if name else "there is no name after '>'"
                raise SystemExit(f"{genome}: record {len(lengths) + 1}: {fault}")
            lengths[name] = 0
            copy.write(b">" + text[1:].strip() + b"\n")
        elif text := b"".join(text.split()):
            if not name:
                raise SystemExit(f"{genome}: record 1: not FASTA, which starts with '>' and a name")
            if stray := text.translate(None, RESIDUES):
                raise SystemExit(f"{genome}: record {len(lengths)}: {chr(stray[0])!r} is not a base")
            lengths[name] += len(text)
            bases += text
            if len(bases) > PIECE:
                flush(len(bases) - len(bases) % WIDTH)
    flush(len(bases))
    return lengths


def _pieces(genome: Path) -> Iterator[tuple[bool, bytes]]:
    """Yield whole header lines and pieces of other lines, each after whether it is a header."""
    try:
        with xopen(genome, "rb", threads=0) as file:
            starts_line = True
            while text := file.readline(PIECE):
                is_header = starts_line and text.startswith(b">")
                if is_header and not text.endswith(b"\n"):
                    text += file.readline()
                starts_line = text.endswith(b"\n")
                yield is_header, text
    except Exception as error:  # Each decompressor has errors of its own, with no common base.
        raise SystemExit(f"{genome}: truncated or unreadable: {error}") from None
