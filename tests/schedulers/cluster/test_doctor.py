"""`wf doctor` on clusters with something wrong."""

import subprocess
import sys
from contextlib import contextmanager

import yaml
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
    assert "nowhere" in said and "check the profile's `queue`" in said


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


def test_it_tries_each_kind_of_request_that_a_pipeline_will_make(site):
    site.project.pipeline(
        f"""
        tables:
          t: {{values: [{{n: 1, size: 100M}}, {{n: 2, size: 300M}}]}}
          later: {{file: "${{{{ lists.t }}}}"}}
        steps:
          lists: {{kind: generator, cpus: 99, out: {{t: t.csv}}, run: "false"}}
          small: {{each: [n], memory: "${{{{ size }}}}", run: "false"}}
          alike: {{memory: 300M, run: "false"}}
          huge: {{each: [m], cpus: 99, run: "false"}}
          held: {{native: {site.cluster.hold}, run: "false"}}
          unknown: {{each: [m], cpus: "${{{{ m }}}}", run: "false"}}
    """.replace('lists.t }}"', 'lists.t }}", columns: [m]')
    )
    lines = site.project.wf("doctor", "pipeline.yaml", "--profile", "site.yaml", status=1).out.splitlines()
    assert [line.partition(":")[0] for line in lines[4:] if "=" not in line[:8]] == [
        "ok    small, alike (1 CPU, 300M)",
        "FAIL  huge (99 CPUs)",
        f"FAIL  held (1 CPU, {site.cluster.hold})",
        "      not tried, as they ask for what is known only during a run",
    ]
    assert lines[-1].endswith(": unknown") and not site.project.has(".wf")


def test_a_first_profile_is_written_from_what_the_site_says_and_works(site):
    project, scheduler = site.project, site.cluster.scheduler
    project.wf("init", "--profile", *(["--scheduler", "drmaa"] if scheduler == "drmaa" else []))
    made = yaml.safe_load((project.root / "profile.yaml").read_text())
    expected = {
        "slurm": {"account": "root"},
        "drmaa": {"parallel_environment": "smp", "mpi_environment": "mpi"},
    }
    assert (made["scheduler"], made["max"]["cpus"]) == (scheduler, 4 if scheduler == "slurm" else 8)
    assert made[scheduler].items() >= expected[scheduler].items()
    assert "would overwrite" in project.wf("init", "--profile", status=2).err
    site.pipeline("a", cpus=64)
    project.run("--profile", "profile.yaml")
    assert site.done == ["a"]


def test_with_no_scheduler_it_writes_no_profile_and_says_what_it_tried(project):
    project.env |= {"PATH": str(project.scratch), "DRMAA_LIBRARY_PATH": "/nowhere.so"}
    said = project.wf("init", "--profile", status=2).err
    assert all(words in said for words in ("sbatch is not on PATH", "qsub is not", "bsub is not", "libdrmaa"))
    assert not (project.root / "profile.yaml").exists()
