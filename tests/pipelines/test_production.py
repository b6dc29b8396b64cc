"""The rnaseq and variants pipelines: on simulated reads, and on real ones beside plain bash."""

import csv
import gzip
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import workflow
from harness import DATA, REPOSITORY, need_data, need_tools

PIPELINES = REPOSITORY / "pipelines"
TOOLS = {
    "rnaseq": "fastqc fastp gffread salmon STAR hisat2 featureCounts samtools bedtools tabix Rscript multiqc",
    "variants": "fastqc fastp bwa samtools mosdepth bcftools freebayes multiqc",
}
MATRICES = {"gene_counts": 1, "transcript_counts": 1, "transcript_tpm": 1}


def run(project, name, *options, status=0):
    need_tools(*TOOLS[name].split())
    folder = PIPELINES / name
    words = ["run", folder / "pipeline.yaml", "--json", "--profile", folder / "test/profile.yaml", *options]
    return project.finish(project.start(*words), status, timeout=900)


def simulated(project, name):
    subprocess.run(
        [sys.executable, PIPELINES / name / "test/simulate.py", project.root / "Ann's data"], check=True
    )
    return project.root / "Ann's data", ["--params", "Ann's data/params.yaml"]


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def counts(path):
    return {
        (sample, row["Name"]): float(cell) for row in rows(path) for sample, cell in list(row.items())[1:]
    }


def test_rnaseq_finds_what_was_simulated_and_reruns_the_least(project):
    (data, params), published = simulated(project, "rnaseq"), project.root / "published"
    truth = {(row["sample"], row["gene"]): int(row["fragments"]) for row in rows(data / "truth.tsv")}
    whole = (corrupt := data / "treated2_L2_R1.fastq.gz").read_bytes()
    corrupt.write_bytes(whole[: len(whole) // 2])
    skipped = run(project, "rnaseq", *params, status=3).json["skipped"]
    assert {task.partition("/")[2] for task in skipped} == {"treated2"}
    assert {
        row["sample"]: (row["status"], row["used_strand"]) for row in rows(published / "samples.tsv")
    } == {
        **dict.fromkeys(["control1", "treated1"], ("kept", "reverse")),
        **dict.fromkeys(["control2", "treated3"], ("kept", "forward")),
        "control3": ("kept", "unstranded"),
        "treated2": ("failed", ""),
        "shallow": ("dropped: too few reads", ""),
        "foreign": ("dropped: too few mapped", "reverse"),
    }

    corrupt.write_bytes(whole)
    own = "qc.merge qc.fastqc qc.trim align.strand align.star measure.markdup measure.coverage measure.salmon".split()
    assert (
        run(project, "rnaseq", *params).submitted
        == dict.fromkeys([*own, "samples", "deseq2", "multiqc"], 1) | MATRICES
    )
    found = counts(published / "counts/genes.tsv")
    assert len(found) == 6 * 40 and found == pytest.approx(
        {key: truth[key] for key in found}, rel=0.03, abs=3
    )
    compared = rows(published / "deseq2/treated_vs_control.tsv")
    assert [row["gene"] for row in compared if float(row["padj"]) < 1e-6] == ["g1", "g2", "g3"]
    # g2 lies on the plus strand from base 1,901, and g1 on the minus strand before it.
    for sample in ("control1", "control2"):
        track = gzip.decompress((published / f"coverage/{sample}.plus.bedgraph.gz").read_bytes())
        assert 1900 <= int(track.split()[1]) < 2000
    assert all(
        name in (published / "multiqc.html").read_text() for name in ("FastQC", "fastp", "STAR", "Salmon")
    )
    assert run(project, "rnaseq", *params).submitted == {}

    other = run(project, "rnaseq", *params, "--set", "aligner=hisat2", "gene_counts", "--publish", "other")
    assert other.submitted["align.hisat2"] == 7 and "qc.fastqc" not in other.submitted
    assert counts(project.root / "other/counts/genes.tsv") == pytest.approx(found, rel=0.05, abs=2)


def test_variants_finds_what_was_planted_and_reruns_the_least(project):
    (data, params), published = simulated(project, "variants"), project.root / "published"
    sheet = (data / "samples.tsv").read_text().splitlines(keepends=True)
    (data / "samples.tsv").write_text("".join(sheet[:-1]))
    whole = (corrupt := data / "p1_tumour_L2_R2.fastq").read_bytes()
    corrupt.write_bytes(whole[:5000])
    skipped = run(project, "variants", *params, status=3).json["skipped"]
    assert {task.split("/")[1] for task in skipped} == {"p1_tumour"} and not list(
        published.rglob("p1_tumour*.bam")
    )

    corrupt.write_bytes(whole)
    lane = dict.fromkeys("qc.merge qc.fastqc qc.trim align markdup coverage depths multiqc".split(), 1)
    calls = {"bcftools": 3, "freebayes": 3, "gather": 2}
    assert run(project, "variants", *params).submitted == lane | {
        f"somatic.{name}": n for name, n in calls.items()
    }
    (data / "samples.tsv").write_text("".join(sheet))
    assert run(project, "variants", *params).submitted == lane | {
        f"germline.{name}": n for name, n in calls.items()
    }

    planted = {
        (row["origin"], row["sample"], row["contig"], row["position"], row["alt"])
        for row in rows(data / "planted.tsv")
    }
    for caller in ("bcftools", "freebayes"):
        found = {
            (table.parent.name, sample, row["CHROM"], row["POS"], row["ALT"])
            for table in published.glob(f"*/*{caller}.tsv")
            for row in rows(table)
            for sample, cell in list(row.items())[4:]
            if cell.startswith("0/1")
        }
        assert found == {one for one in planted if one[0] == "somatic" or "blood" in one[1]}

    params += ["--set", "germline.gather.germline_filter=QUAL >= 1e9"]
    assert run(project, "variants", *params).submitted == {"germline.gather": 2, "multiqc": 1}
    shutil.rmtree(published)
    assert (
        run(project, "variants", *params).submitted == {} and rows(published / "germline/bcftools.tsv") == []
    )


@pytest.mark.parametrize("name", TOOLS)
def test_every_step_that_runs_a_tool_has_pinned_software(project, name):
    data, _ = simulated(project, name)
    pipeline = workflow.load(
        PIPELINES / name / "pipeline.yaml",
        params_file=data / "params.yaml",
        profile=PIPELINES / name / "conda.yaml",
    )
    steps = pipeline.frontend().steps.values()
    assert (
        not pipeline.warnings
        and [step.name for step in steps if bool(step.tools) != bool(step.software)] == []
    )


@pytest.mark.parametrize(
    ("name", "sheet", "step"), [("rnaseq", "rnaseq", "align.star"), ("variants", "sarek", "somatic.gather")]
)
def test_the_sheets_of_nf_core_are_read(project, name, sheet, step):
    data, _ = simulated(project, name)
    params = {"sheet": need_data(f"sheets/nfcore_{sheet}.csv")}
    pipeline = workflow.load(PIPELINES / name / "pipeline.yaml", params, params_file=data / "params.yaml")
    assert len(pipeline.frontend().steps[step].tasks) == {"rnaseq": 5, "variants": 4}[name]


@pytest.fixture(params=["local", "slurm"])
def scheduler(request, project):
    if request.param == "slurm":
        project.env |= request.getfixturevalue("slurm").env
    return ["--scheduler", request.param]


def by_bash(project, name, *arguments):
    (folder := project.root / "bash").mkdir()
    subprocess.run(["bash", Path(__file__).with_name(f"{name}.sh"), *arguments], cwd=folder, check=True)
    return folder


@pytest.mark.slow
@pytest.mark.parametrize("aligner", ["hisat2", "star_salmon"])
def test_rnaseq_gives_the_tables_of_plain_bash(project, scheduler, aligner):
    data, published = need_data("rna"), project.root / "published"
    given = {"sheet": data / "samples.tsv", "genome": data / "ref/genome.fa", "genes": data / "ref/genes.gtf"}
    options = [
        f"--set={name}={value}" for name, value in (given | {"aligner": aligner, "min_reads": 1000}).items()
    ]
    run(project, "rnaseq", *options, *scheduler)
    expected = by_bash(project, "rnaseq", data, aligner, PIPELINES / "rnaseq/deseq2.R")
    for track in (f"sample{number}.bedgraph" for number in "1234"):
        assert (
            gzip.decompress((published / f"coverage/{track}.gz").read_bytes())
            == (expected / track).read_bytes()
        )
    if aligner == "hisat2":
        assert (published / "counts/genes.tsv").read_text() == (expected / "genes.tsv").read_text()
        assert (published / "deseq2/Smn_vs_WT.tsv").read_text() == (
            expected / "deseq2/Smn_vs_WT.tsv"
        ).read_text()
    # Salmon samples at random, so two runs of the same command differ too.
    for table, most in (("genes.tsv", 0.002), ("transcripts.tsv", 0.05)):
        ours, theirs = counts(published / "counts" / table), counts(expected / table)
        apart = sum(abs(ours[key] - theirs[key]) for key in theirs) / sum(theirs.values())
        print(f"{table}: {apart:.5f} of the counts differ")
        assert ours.keys() == theirs.keys() and apart < most
    assert run(project, "rnaseq", *options, *scheduler).submitted == {}


@pytest.mark.slow
def test_variants_gives_the_tables_of_plain_bash(project, scheduler):
    data, published = need_data("dna"), project.root / "published"
    # One fish stands in for a tumour of another.
    roles = {"sample": "patient\tstatus", "892": "a\t0", "985": "b\t0", "987": "b\t1"}
    lines = (data / "samples.tsv").read_text().replace("reads/", f"{DATA}/dna/reads/").splitlines()
    project.write("samples.tsv", "".join(f"{line}\t{roles[line.split()[0]]}\n" for line in lines))
    options = ["--set=sheet=samples.tsv", f"--set=genome={data}/ref/genome.fa", "--set=interval_size=40000"]
    run(project, "variants", *options, *scheduler)
    expected = by_bash(project, "variants", data, "987", "985")
    tables = list(expected.glob("*/*.tsv"))
    assert len(tables) == 4
    for table in tables:
        assert rows(table) and (published / table.relative_to(expected)).read_text() == table.read_text()
    depths = [f"{row['sample']}\t{row['mean_depth']}" for row in rows(published / "coverage.tsv")]
    assert depths == (expected / "depths.tsv").read_text().splitlines()
    assert run(project, "variants", *options, *scheduler).submitted == {}
