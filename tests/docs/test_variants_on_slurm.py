"""The guide's page on Slurm, followed on the test cluster with simulated reads."""

import csv
import gzip
import runpy
import shlex
import sys

import pytest
from clusters.fixtures import slurm, wrap_programs  # noqa: F401

from harness import REPOSITORY, eventually, need_tools

pytestmark = pytest.mark.full

# So few reads could be trimmed between two of Slurm's looks at the job's memory. Real ones take longer.
LINGER = shlex.join([sys.executable, "-c", "import time; held = b'x' * 600 * 2**20; time.sleep(3)"])


def rows(path):
    return list(csv.DictReader(path.read_text().splitlines(), delimiter="\t"))


def test_the_page_leads_to_the_planted_variants(project, follow, slurm):  # noqa: F811
    need_tools("fastp", "bwa", "samtools", "bcftools")
    root, scratch = project.root, project.scratch
    simulate = runpy.run_path(str(REPOSITORY / "pipelines/quickstart/simulate.py"))["simulate"]
    simulate(root / "genome.fa", scratch / "reads", scratch / "unused.tsv", scratch / "planted.tsv")
    for reads in (scratch / "reads").iterdir():
        project.write(f"reads/{reads.name}.gz", gzip.compress(reads.read_bytes(), 1))
    project.env |= slurm.env | {"PATH": wrap_programs(scratch / "bin", {"fastp": f'{LINGER}\n$real "$@"'})}

    page = (REPOSITORY / "docs/guide/variants-on-slurm.md").read_text()
    starting, watching = page.replace("~/wf", shlex.quote(str(REPOSITORY))).split("## Watch, or log out")
    try:
        follow(starting)
        # A reader types slowly enough for the run to have begun.
        eventually(lambda: project.wf("status", "--json").json["steps"]["variants"]["tasks"])
        follow(watching)
    finally:
        project.wf("cancel", status=None)

    calls, planted = rows(root / "results/variants/variants.tsv"), rows(scratch / "planted.tsv")
    for sample in "ada", "ben":
        assert [(row["POS"], row["ALT"]) for row in calls if row[sample] != "0/0"] == [
            (row["position"], row["alt"]) for row in planted if row["sample"] == sample
        ]
