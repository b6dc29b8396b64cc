"""`wf doctor` on clusters with something wrong."""

import subprocess
import sys
from contextlib import contextmanager

from clusters.bench import Site

from harness import WF


def doctor(site, status):
    done = site.project.wf("doctor", "--profile", "site.yaml", status=status)
    return done.out + done.err


@contextmanager
def hidden_from_nodes(cluster, folder):
    """The cluster has mounts of its own."""
    cluster.control("exec", "head", "mount", "-t", "tmpfs", "-o", "ro", "none", folder)
    try:
        yield
    finally:
        cluster.control("exec", "head", "umount", "--lazy", folder)


def test_a_sound_cluster_passes_and_nothing_is_left(site):
    assert "ran a task" in doctor(site, 0)
    assert [*site.project.root.rglob("doctor-*")] == []


def test_it_finds_a_wrong_queue(site):
    site.profile(queue="nowhere")
    said = doctor(site, 1)
    assert "nowhere" in said and "check `queue`" in said


def test_it_finds_a_missing_library_and_local_runs_need_none(project, gridengine):
    site = Site(project, gridengine)
    project.env["DRMAA_LIBRARY_PATH"] = "/nowhere/libdrmaa.so"
    site.pipeline("a")
    assert "Install your scheduler's DRMAA library" in doctor(site, 1)
    assert "Install your scheduler's DRMAA library" in site.run(status=2).err
    site.run("--scheduler", "local")
    assert site.done == ["a"]


def test_it_finds_that_slurm_is_not_installed(project):
    project.env["PATH"] = str(project.scratch)
    done = project.wf("doctor", "--scheduler", "slurm", status=1)
    assert "sbatch is not on PATH" in done.out + done.err


def test_it_finds_a_folder_that_the_nodes_cannot_see(site):
    site.profile(grace=1)
    with hidden_from_nodes(site.cluster, site.project.root):
        assert f"the nodes cannot see or write {site.project.root}" in doctor(site, 1)


def test_it_finds_a_python_that_the_nodes_cannot_run(site):
    (site.scratch / "venv").symlink_to(sys.prefix)
    python = site.scratch / "venv/bin/python"
    with hidden_from_nodes(site.cluster, site.scratch):
        words = [python, WF, "doctor", "--profile", "site.yaml"]
        done = subprocess.run(
            words, cwd=site.project.root, env=site.project.env, capture_output=True, text=True
        )
    assert done.returncode == 1
    assert f"the nodes cannot run {python}" in done.stdout + done.stderr
