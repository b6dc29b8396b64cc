"""Index, align and call, with the bwa, samtools and bcftools that come inside pybwa and pysam."""

import shutil
from itertools import islice
from pathlib import Path

import pysam
from pybwa import BwaIndex, BwaMem
from pysam import bcftools, samtools
from xopen import xopen


def index(genome: Path, fasta: Path) -> None:
    with xopen(genome, "rb") as source, fasta.open("wb") as copy:
        shutil.copyfileobj(source, copy)
    samtools.faidx(str(fasta))
    BwaIndex.index(fasta)


def align(fasta: Path, reads: Path, mate: Path | None, sample: str, bam: Path) -> None:
    # Mates are aligned as single reads. pybwa's paired mode leaves out the SAM flags
    # 0x2, 0x40 and 0x80, and mpileup then ignores every read without a word.
    genome = BwaIndex(fasta)
    aligner = BwaMem(index=genome)
    header = genome.header.to_dict() | {"RG": [{"ID": sample, "SM": sample}]}
    unsorted = Path("unsorted.bam")
    with pysam.AlignmentFile(str(unsorted), "wb", header=header) as output:
        for path in filter(None, [reads, mate]):
            with pysam.FastxFile(str(path)) as records:
                while batch := list(islice(records, 10_000)):
                    for alignments in aligner.align(batch):
                        for alignment in alignments:
                            alignment.set_tag("RG", sample)
                            output.write(alignment)
    samtools.sort("-o", str(bam), str(unsorted))
    unsorted.unlink()


def call(fasta: Path, bams: list[Path], vcf: Path) -> None:
    pileup = Path("pileup.bcf")
    inputs = ["-f", str(fasta), *map(str, bams)]
    bcftools.mpileup("-Ob", "--no-version", "-o", str(pileup), *inputs, catch_stdout=False)
    bcftools.call("-mv", "--no-version", "-o", str(vcf), str(pileup), catch_stdout=False)
    pileup.unlink()
