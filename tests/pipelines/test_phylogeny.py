"""IQ-TREE on two ranks gives the tree that a plain mpirun gave."""

# ruff: noqa: F811

import re
from pathlib import Path

from clusters.ranks import OPEN_MPI_SETTINGS, hosts  # noqa: F401

from harness import REPOSITORY, lacking, need_data, need_tools

ALIGNMENT = Path("/usr/share/doc/iqtree/examples/example.phy")


def check_tree(project, *options):
    expected = need_data("mpi") / "expected"
    need_tools("iqtree2-mpi")
    if not ALIGNMENT.exists():
        lacking(ALIGNMENT)
    # With more iterations IQ-TREE 2.0.7 at times hangs as it stops its workers, under a plain mpirun too.
    settings = ["--set", f"alignment={ALIGNMENT}", "--set", "model=JC", "--set", "options=-n 2"]
    project.wf("run", REPOSITORY / "pipelines/phylogeny/pipeline.yaml", *settings, *options)
    assert project.result("tree/run.treefile") == (expected / "tree.nwk").read_text()
    summary = re.findall(r"^(?:MPI:|BEST SCORE FOUND).*\n", project.result("tree/run.log"), re.M)
    assert "".join(summary) == (expected / "summary.txt").read_text()


def test_on_a_cluster(project, cluster):
    project.env |= cluster.env | OPEN_MPI_SETTINGS
    check_tree(project, "--scheduler", cluster.scheduler)


def test_on_two_hosts_of_a_hostfile(hosts):
    check_tree(hosts, *hosts.profile("a\nb\n"))
