"""`iterate` steps as ranks, on several hosts, and as jobs that are killed."""

# ruff: noqa: F811

import json
import sysconfig

import pytest
from clusters.ranks import OPEN_MPI_SETTINGS, alive, hosts  # noqa: F401
from iterating import ECHO, Fit, undisturbed  # noqa: F401

from harness import eventually

pytest.importorskip("mpi4py")
TWO_HOSTS = "a slots=2\nb slots=2\n"


def use_mpich(project):
    """mpi4py's wheel wants MPICH's library by its usual name, which Debian changes."""
    library = project.scratch / "libmpi.so.12"
    library.symlink_to(f"/usr/lib/{sysconfig.get_config_var('MULTIARCH')}/libmpich.so.12")
    project.env |= {"MPI4PY_LIBMPI": str(library), "LD_LIBRARY_PATH": str(library.parent)}


def test_all_six_kinds_of_failure_among_ranks(hosts, undisturbed):
    fit = Fit(hosts, "mpi: {ranks: 2, map_by: node}", "retries: 1")
    fit.plan("die", "load", 0)
    fit.plan("raise", "load", 5)
    fit.plan("die", "map", 6, 2)
    fit.plan("raise", "map", 6, 4)
    fit.plan("raise", "close", 2, times=2)
    (hosts.scratch / "close-6-None.0.raise").touch()
    (hosts.scratch / "close-6-None.1.die").touch()
    hosts.run(*hosts.profile(TWO_HOSTS))
    assert fit.result == undisturbed
    fit.assert_repeated_only(2, 4)
    assert {(call[0], call[2].split()[0]) for call in fit.calls("map")} == {*enumerate("aaabbbb")}
    assert "warning: rank 1 on b was killed by signal 9 (Killed), after the last round" in fit.log
    assert not alive(hosts)


def test_ranks_of_mpich_go_on_from_local_processes_though_one_exits_with_0(hosts, undisturbed):
    fit = Fit(hosts)
    hosts.run("-j1", "--set=rounds=2", status=1)
    fit = Fit(hosts, "mpi: {ranks: 4, pass_env: [SCRATCH, MPI4PY_LIBMPI]}")
    fit.plan("exit", "map", 3, 4)
    use_mpich(hosts)
    hosts.run("-j4", *hosts.profile(launcher="mpiexec.mpich"))
    assert fit.result == undisturbed
    fit.assert_repeated_only(4)
    assert "exited with 0; recovering (1 of 10)" in fit.log


def test_a_bug_in_a_rank_ends_the_log_and_is_not_recovered_from(hosts):
    fit = Fit(hosts, "mpi: {ranks: 2}")
    fit.plan("raise", "map", 4, 2)
    err = hosts.run("-j2", status=1).err
    assert "ValueError: as planned\n    | wf: in round 2, map() of 4 raised ValueError in rank 1 on" in err
    assert len(fit.calls("load")) == 7


def test_mpi4py_of_another_mpi_is_explained_and_runs_nothing(hosts):
    fit = Fit(hosts, "mpi: {ranks: 2}")
    use_mpich(hosts)
    err = hosts.run("-j2", *hosts.profile(launcher="mpirun.openmpi"), status=1).err
    assert "mpi4py and the launcher must be of the same MPI" in err
    assert "recovering" not in err
    assert fit.calls("initialize") == []


def test_arrays_travel_in_chunks_among_more_ranks_than_partitions(hosts):
    hosts.write("echo.py", ECHO)
    hosts.pipeline("""
        steps:
          echo:
            iterate: echo.py:Echo
            partitions: [a, b, c]
            mpi: {ranks: 4}
            chunk_size: 30000
            with: {length: 100001}
            out: {totals: totals.json}
    """)
    hosts.run(*hosts.profile(TWO_HOSTS))
    assert json.loads(hosts.result("echo/totals.json")) == [[k * 3] for k in range(1, 6)]


@pytest.mark.parametrize(
    ("cluster", "ranks"),
    [
        ("drmaa", False),
        ("slurm", True),
        pytest.param("drmaa", True, marks=pytest.mark.slow),
        pytest.param("slurm", False, marks=pytest.mark.slow),
    ],
    indirect=["cluster"],
)
def test_a_killed_job_resumes_from_its_checkpoint(project, cluster, undisturbed, ranks):
    step = f"fit{project.root.parent.stat().st_ino}"
    fit = Fit(project, *(["mpi: {ranks: 2}"] if ranks else []), step=step)
    fit.plan("pause", "map", 6, 4)
    project.env |= cluster.env | OPEN_MPI_SETTINGS
    run = project.start("run", "pipeline.yaml", "--scheduler", cluster.scheduler)
    eventually(lambda: fit.paused or run.poll() is not None)
    assert fit.paused, project.finish(run, None).err
    cluster.delete(cluster.jobs(step)[0])
    project.finish(run)
    assert fit.result == undisturbed
    fit.assert_repeated_only(4)


def test_srun_relaunches_ranks_on_two_nodes(project, slurm, undisturbed):
    fit = Fit(project, "mpi: {ranks: 2, nodes: 2, map_by: node}")
    fit.plan("exit", "map", 6, 3)
    project.env |= slurm.env | OPEN_MPI_SETTINGS
    project.run("--profile", project.write("site.yaml", "scheduler: slurm\nlauncher: srun"))
    assert fit.result == undisturbed
    fit.assert_repeated_only(3)
    assert len({call[2].split()[0] for call in fit.calls("map")}) == 2
