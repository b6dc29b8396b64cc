"""The dna and rna pipelines find what was put into simulated reads."""

import csv
import gzip
import random
import runpy
from pathlib import Path

import pytest

from harness import REPOSITORY, Project, need_tools

PIPELINES = REPOSITORY / "pipelines"
COMPLEMENT = str.maketrans("ACGT", "TGCA")


@pytest.fixture
def project(tmp_path):
    """In a folder whose name trips the tools that split paths or hand them to a shell."""
    project = Project(tmp_path / "Ann's study, $1", tmp_path / "scratch")
    yield project
    project.close()


def run(project, name, status=0, **params):
    options = [f"--set={param}={value}" for param, value in params.items()]
    return project.wf("run", PIPELINES / name / "pipeline.yaml", "--json", *options, status=status)


def rows(text):
    return list(csv.DictReader(text.splitlines(), delimiter="\t"))


def test_dna_genotypes_paired_and_single_end_samples(project, monkeypatch):
    need_tools("fastp", "bwa", "samtools", "bcftools")
    monkeypatch.chdir(project.root)
    simulate = runpy.run_path(str(PIPELINES / "quickstart/simulate.py"))["simulate"]
    simulate(Path("plain.fa"), Path("reads"), Path("unused.tsv"), Path("planted.tsv"))
    project.write("genome.fa.gz", gzip.compress(Path("plain.fa").read_bytes().replace(b"chr1", b"HLA:1")))
    project.write(
        "samples.csv",
        """
        sample,unit,fastq_1,fastq_2
        ada,1,reads/ada_1_R1.fastq,reads/ada_1_R2.fastq
        ben,1,reads/ben_1_R1.fastq,
        ada,2,reads/ada_2_R1.fastq,reads/ada_2_R2.fastq
        ben,2,reads/ben_1_R2.fastq,
        """,
    )
    run(project, "dna", sheet="samples.csv", genome="genome.fa.gz")
    calls = rows(project.result("variants/variants.tsv"))
    planted = rows(Path("planted.tsv").read_text())
    for sample in "ada", "ben":
        assert [(row["POS"], row["ALT"], row[sample]) for row in calls if row[sample] != "0/0"] == [
            (row["position"], row["alt"], "0/1") for row in planted if row["sample"] == sample
        ]


def test_rna_counts_single_end_and_paired_samples_of_several_runs(project):
    need_tools("kallisto", "hisat2", "samtools", "featureCounts")
    rng = random.Random(1)
    genome = "".join(rng.choices("ACGT", k=6000))
    starts = {"a": 1000, "b": 4000}
    genes = {name: genome[start : start + 1000] for name, start in starts.items()}
    project.write("genome.fa", f">chr1\n{genome}\n")
    project.write("transcripts.fa", "".join(f">{name}\n{bases}\n" for name, bases in genes.items()))
    exon = 'chr1\t.\texon\t{}\t{}\t.\t+\t.\tgene_id "{}";\n'
    project.write("genes.gtf", "".join(exon.format(at + 1, at + 1000, name) for name, at in starts.items()))
    sheet = "sample,fastq_1,fastq_2\n"
    runs = [
        ("pair", 2, 30, 5),
        ("single", 1, 7, 40),
        ("pair", 2, 10, 6),
        ("single", 1, 1, 2),
        ("one", 2, 3, 9),
    ]
    for number, (sample, ends, *counts) in enumerate(runs):
        sources = [bases for bases, count in zip(genes.values(), counts, strict=True) for _ in range(count)]
        forward = [bases[rng.randrange(250, 500) :][:200] for bases in sources]
        reverse = [bases[::-1].translate(COMPLEMENT) for bases in forward]
        for end, strands in enumerate([forward, reverse], 1):
            reads = "".join(f"@r{n}\n{bases[:75]}\n+\n{'I' * 75}\n" for n, bases in enumerate(strands))
            project.write(f"{number}_{end}.fq", reads)
        sheet += f"{sample},{number}_1.fq,{f'{number}_2.fq' if ends == 2 else ''}\n"
    project.write("samples.csv", sheet)
    params = {
        "sheet": "samples.csv",
        "genome": "genome.fa",
        "genes": "genes.gtf",
        "transcripts": "transcripts.fa",
    }

    run(project, "rna", **params)
    assert project.result("genes/gene_counts.tsv") == "gene\tpair\tsingle\tone\na\t40\t8\t3\nb\t11\t42\t9\n"
    assert project.result("transcripts/kallisto_counts.tsv") == (
        "transcript\tpair\tsingle\tone\na\t40.00\t8.00\t3.00\nb\t11.00\t42.00\t9.00\n"
    )
    assert run(project, "rna", **params).submitted == {}

    project.edit("samples.csv", "2_2.fq", "")
    assert "single-end and paired runs cannot be merged" in run(project, "rna", status=1, **params).err
