"""Real reads give, byte for byte, the tables that plain bash scripts gave."""

import os
import shutil
from pathlib import Path

import pytest

from harness import DATA, REPOSITORY, need_data, need_tools

TOOLS = {
    "dna": ["fastp", "bwa", "samtools", "bcftools"],
    "rna": ["kallisto", "hisat2", "samtools", "featureCounts"],
}
PARAMS = {
    "dna": {"sheet": "samples.tsv", "genome": "ref/genome.fa"},
    "rna": {
        "sheet": "samples.tsv",
        "genome": "ref/genome.fa",
        "genes": "ref/genes.gtf",
        "transcripts": "ref/transcripts.fa",
    },
}
# A "reference" pipeline comes with the data, and is run unchanged.
TABLES = {
    ("reference", "dna"): ["tables/variants.tsv", "tables/mapped_counts.tsv"],
    ("reference", "rna"): ["genes/gene_counts.tsv", "transcripts/kallisto_counts.tsv"],
    ("shipped", "dna"): [
        "variants/variants.tsv",
        "mapped_counts/mapped_counts.tsv",
        "read_counts/read_counts.tsv",
    ],
    ("shipped", "rna"): [
        "genes/gene_counts.tsv",
        "transcripts/kallisto_counts.tsv",
        "mapped_counts/mapped_counts.tsv",
    ],
}

USE_SAMTOOLS = {"dna": {"index": 1, "align": 5, "merge": 3}, "rna": {"align": 4}}


def check_tables(project, origin, name, *options):
    data = need_data(name)
    need_tools(*TOOLS[name])
    if origin == "shipped":
        params = [f"--set={param}={data / path}" for param, path in PARAMS[name].items()]
        command = ["run", REPOSITORY / "pipelines" / name / "pipeline.yaml", *params]
    else:
        command = ["run", DATA.parent / "pipelines" / f"{name}.yaml"]
    samtools = project.write("../bin/samtools", Path(shutil.which("samtools")).read_bytes())
    samtools.chmod(0o755)
    project.env["PATH"] = f"{samtools.parent}:{project.env.get('PATH', os.defpath)}"
    first = project.wf(*command, "--json", *options)
    for table in TABLES[origin, name]:
        expected = data / "expected" / table.split("/")[1]
        assert (project.root / "results" / table).read_bytes() == expected.read_bytes(), table
    assert project.wf(*command, "--json", *options).submitted == {}
    if origin == "reference":
        samtools.write_bytes(samtools.read_bytes() + b"another build")
        planned = project.wf("plan", *command[1:], "--json", *options).json["steps"]
        assert {step: len(one["run"]) for step, one in planned.items() if one["run"]} == USE_SAMTOOLS[name]
        again = project.wf(*command, "--json", *options).submitted
        # A BAM's header may then differ, and what reads it follows.
        follow = {step for step, one in planned.items() if one["maybe"] or one["awaits"]}
        assert {step: count for step, count in again.items() if step not in follow} == USE_SAMTOOLS[name]
    return first.json["steps"]["align"]["lane"]


@pytest.mark.parametrize(("origin", "name"), TABLES)
def test_the_expected_tables_come_out_locally(project, origin, name):
    assert check_tables(project, origin, name) == "pool"


QUICK = [("drmaa", "reference", "dna"), ("drmaa", "reference", "rna"), ("slurm", "reference", "dna")]
OTHERS = [(kind, *which) for kind in ("drmaa", "slurm") for which in TABLES if (kind, *which) not in QUICK]


@pytest.mark.parametrize(
    ("cluster", "origin", "name"),
    [*QUICK, *(pytest.param(*case, marks=pytest.mark.slow) for case in OTHERS)],
    indirect=["cluster"],
)
def test_the_expected_tables_come_out_on_a_cluster(project, cluster, origin, name):
    project.env |= cluster.env
    options = ["--scheduler", cluster.scheduler]
    if (cluster.scheduler, origin, name) == ("slurm", "reference", "dna"):
        # fastp takes more than the 1000M that this Slurm gives a job by default.
        options += ["--profile", project.write("site.yaml", "steps: {trim: {memory: 2G}}")]
    assert check_tables(project, origin, name, *options) == "cluster"
