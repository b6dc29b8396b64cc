"""The quick start: on its own reads, on a user's, and from an installed package."""

import gzip
import os
import shutil
import subprocess
import sys
import sysconfig

import pytest

from harness import REPOSITORY, lacking, need_data, need_tools

QUICKSTART = REPOSITORY / "pipelines/quickstart/pipeline.yaml"
ALL_FOUND = "Found 60 of 60 planted variants, and 0 others."


def samples(project):
    """{sample: (reads, variants)} as the report has them."""
    lines = project.result("report/report.txt").split("\n\n")[0].splitlines()[1:]
    return {name: (int(reads), int(variants)) for name, reads, variants in map(str.split, lines)}


def test_it_finds_what_it_planted_and_then_takes_a_users_reads(project):
    first = project.wf("run", QUICKSTART, "--json")
    assert ALL_FOUND in project.result("report/report.txt")
    assert first.submitted == {"simulate": 1, "index": 1, "qc": 4, "align": 4, "call": 3, "report": 1}
    assert first.json["steps"]["report"]["lane"] == "single"
    assert project.wf("run", QUICKSTART, "--json").submitted == {}

    shutil.copytree(project.root / "results/simulate/reads", project.root / "my reads")
    project.write("mine.fa.gz", gzip.compress(project.result("simulate/genome.fa").encode()))
    project.write(
        "mine.csv",
        """
        sample,fastq_1,fastq_2
        007,my reads/ada_1_R1.fastq,my reads/ada_1_R2.fastq
        single,my reads/ben_1_R1.fastq,
        007,my reads/ada_2_R1.fastq,my reads/ada_2_R2.fastq
        """,
    )
    own = project.wf("run", QUICKSTART, "--json", "--set", "sheet=mine.csv", "--set", "genome=mine.fa.gz")
    assert "simulate" not in own.submitted
    assert samples(project)["007"] == (9000, 20)
    assert samples(project)["single"][0] == 4500
    assert "planted" not in project.result("report/report.txt")


@pytest.mark.parametrize(("given", "missing"), [("sheet", "genome"), ("genome", "sheet")])
def test_real_and_simulated_data_are_never_mixed(project, given, missing):
    project.write("genome", ">a\nACGT\n")
    project.write("a.fq", "@r\nACGT\n+\nIIII\n")
    project.write("sheet", "sample,fastq_1,fastq_2\na,a.fq,\n")
    assert f"params.{missing}" in project.wf("run", QUICKSTART, "--set", f"{given}={given}", status=2).err


def test_it_takes_real_reads_with_several_rows_a_sample(project):
    data = need_data("dna")
    project.wf("run", QUICKSTART, f"--set=sheet={data}/samples.tsv", f"--set=genome={data}/ref/genome.fa")
    pairs = {}
    for line in (data / "expected/read_counts.tsv").read_text().splitlines()[1:]:
        sample, _, raw, _ = line.split("\t")
        pairs[sample] = pairs.get(sample, 0) + int(raw)
    assert {name: reads / 2 for name, (reads, _) in samples(project).items()} == pairs
    assert all(variants > 100 for _, variants in samples(project).values())


def call(*words, **options):
    ended = subprocess.run(words, capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def wheel(folder):
    call(sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, REPOSITORY)
    return next(folder.glob("*.whl"))


def git_url(_):
    need_tools("git")
    if not (REPOSITORY / ".git").exists():
        lacking("a git checkout")
    return f"git+{REPOSITORY.as_uri()}"


def call_outside(folder, *words):
    return call(*words, cwd=folder, env={k: v for k, v in os.environ.items() if k != "PYTHONPATH"})


def install_and_run(folder, prefix, source):
    python = prefix / "bin/python"
    # The dependencies are borrowed, so no registry is needed. Python does not read the .pth files
    # of a folder that a .pth file adds, which keeps the editable checkout out of sight.
    packages = next(prefix.glob("lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib") + "\n")
    offline = ["--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed"]
    call_outside(folder, python, "-m", "pip", "install", *offline, source(folder))
    imported = call_outside(folder, python, "-c", "import workflow; print(workflow.__file__)")
    assert imported.startswith(str(prefix))

    shutil.copytree(QUICKSTART.parent, folder / "quickstart")
    call_outside(folder, prefix / "bin/wf", "run", "quickstart/pipeline.yaml")
    assert ALL_FOUND in (folder / "results/report/report.txt").read_text()


@pytest.mark.parametrize("source", [wheel, git_url])
def test_it_runs_when_installed_outside_the_checkout(tmp_path, source):
    call(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    install_and_run(tmp_path, tmp_path / "venv", source)


def test_it_runs_on_conda_forges_python_and_so_does_the_tutorial(tmp_path):
    """That Python is built for an old glibc, and lacks what a newer one gives, such as posix_spawn's setsid."""
    need_tools("micromamba")
    prefix, python = tmp_path / "env", f"python={sysconfig.get_python_version()}"
    channel = ["--override-channels", "--channel", "conda-forge"]
    call("micromamba", "create", "--quiet", "--yes", "--no-pyc", "--prefix", prefix, *channel, python)
    install_and_run(tmp_path, prefix, wheel)

    # The quick start has no shell step.
    call_outside(tmp_path, prefix / "bin/wf", "init", "tutorial")
    call_outside(tmp_path / "tutorial", prefix / "bin/wf", "run", "pipeline.yaml")
