"""MPI steps as jobs of the real Grid Engine and Slurm."""

# ruff: noqa: F811

from collections import Counter
from contextlib import closing

import pytest
import yaml
from clusters.bench import Site
from clusters.ranks import OPEN_MPI_SETTINGS, alive, seen, where  # noqa: F401

from harness import eventually
from schedulers.backends.base import Batch
from schedulers.backends.commands import BackendError
from schedulers.backends.drmaa.dialects import DrmaaSettings, native_specification
from schedulers.profile import Profile
from steps.attempt import RankRequest, Resources

# Grid Engine fills one node of 8 slots before it takes the other.
SHAPES = {"drmaa": {"ranks": 9}, "slurm": {"ranks": 5, "nodes": 3}}


@pytest.fixture
def site(request, project):
    project.env |= OPEN_MPI_SETTINGS
    cluster = request.getfixturevalue({"drmaa": "gridengine", "slurm": "slurm"}[request.param])
    with closing(Site(project, cluster)) as site:
        yield site


def requested(dialect, span):
    batch = Batch("name", "drmaa", "/", 1, Resources(cpus=2, memory_mb=1200, span=span))
    return native_specification(dialect, batch, Profile(), DrmaaSettings(mpi_environment="orte"))


def test_a_job_has_the_cpus_of_all_ranks_and_shares_out_the_memory():
    assert requested("gridengine", RankRequest(6)).endswith("-pe orte 12 -l h_vmem=100M")
    assert requested("gridengine", RankRequest(3, nodes=1)).endswith("-pe smp 6 -l h_vmem=200M")
    assert requested("slurm", RankRequest(6, per_node=4)).endswith(
        "--cpus-per-task=2 --ntasks=6 --nodes=2 --ntasks-per-node=4 --mem-per-cpu=100"
    )
    with pytest.raises(BackendError, match="cannot run `mpi` steps on lsf"):
        requested("lsf", RankRequest(6))


def write_steps(site, **steps):
    site.project.pipeline(yaml.dump({"steps": steps}))


@pytest.mark.parametrize(
    ("site", "launcher", "library"),
    [
        ("drmaa", "mpirun.openmpi", "openmpi"),
        ("drmaa", "mpiexec.mpich", "mpich"),
        ("slurm", "mpirun.openmpi", "openmpi"),
        ("slurm", "mpiexec.mpich", "mpich"),
        ("slurm", "srun", "openmpi"),
        ("slurm", "srun", "mpich"),
    ],
    indirect=["site"],
)
def test_ranks_are_where_they_were_placed(site, where, launcher, library):
    site.profile(launcher=launcher)
    site.project.env["WORD"] = "passed"
    common = {"out": {"o": "o"}}
    shape = SHAPES[site.cluster.scheduler] | {"map_by": "node"}
    ranks = shape["ranks"]
    programs = [
        {"command": f"{where[library]} first", "ranks": 2},
        {"command": ["bash", "-c", f'exec {where[library]} "$WORD"'], "ranks": ranks - 2},
    ]
    keep = "\ncp ${{ task.hostfile }} planned"
    write_steps(
        site,
        one={"mpi": shape, "run": f"${{{{ task.mpi }}}} {where[library]} > o{keep}", **common},
        two={"mpi": shape | {"programs": programs}, "run": f"${{{{ task.mpi }}}} > o{keep}", **common},
    )
    site.run()
    for step, words in {"one": ["-"] * ranks, "two": ["first"] * 2 + ["passed"] * (ranks - 2)}.items():
        planned = site.project.result(f"{step}/planned").split()
        assert seen(site.project.result(f"{step}/o")) == (planned, words)
        assert planned[0] != planned[1]
        if site.cluster.scheduler == "slurm":
            assert planned[:3] == ["node1", "node2", "node3"]
            assert sorted(Counter(planned).values()) == [1, 2, 2]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_slurm_gives_the_nodes_that_are_asked_for(site):
    says = ["bash", "-c", "echo $WF_RANK $HOSTNAME"]
    programs = [
        {"command": says, "ranks": 3, "hosts": "node3"},
        {"command": says, "ranks": 1, "hosts": "node1"},
    ]
    run = "${{ task.mpi }} | sort | cut -d' ' -f2 > o"
    alone = [{"command": says}]
    write_steps(
        site,
        named={"mpi": {"programs": programs}, "memory": "1G", "run": run},
        partly={"mpi": {"programs": [programs[0] | {"ranks": 2}, {"command": says, "ranks": 7}]}, "run": run},
        spread={
            "mpi": {"ranks": 2, "per_node": 1, "programs": alone},
            "hosts": ["node2", "node3"],
            "cpus": 2,
            "run": run,
        },
    )
    site.run()
    assert site.project.result("named/o").split() == ["node3", "node3", "node3", "node1"]
    assert len(hosts := site.project.result("partly/o").split()) == 9 and hosts[:2] == ["node3"] * 2
    assert site.project.result("spread/o").split() == ["node2", "node3"]


@pytest.mark.parametrize("site", ["slurm"], indirect=True)
def test_mpich_under_the_wrong_srun_fails_rather_than_run_alone(site, where):
    site.profile(launcher="srun --mpi=none")
    # Behind `env`, its library cannot be seen.
    write_steps(site, lone={"mpi": {"ranks": 2}, "run": f"${{{{ task.mpi }}}} env {where['mpich']}"})
    assert "the launcher is srun" in site.run(status=1).err


@pytest.mark.parametrize(
    ("site", "launcher"),
    [("drmaa", "mpirun.openmpi"), ("slurm", "srun")],
    indirect=["site"],
)
def test_live_values_come_from_every_node_and_a_cancel_leaves_no_rank(site, launcher):
    site.profile(launcher=launcher, update_interval=0.2)
    project = site.project
    rank = 'trap "" TERM; echo "on_$HOSTNAME+=1" >> "$WF_STATUS"; setsid sleep 600 & sleep 600'
    step = {"mpi": SHAPES[site.cluster.scheduler], "run": f"${{{{ task.mpi }}}} bash -c '{rank}'"}
    write_steps(site, **{site.step: step})
    running = site.start()

    def counters():
        status = project.wf("status", "--json", status=None)
        found = status.json["steps"][site.step]["counters"] if not status.status else {}
        return sum(found.values()) == step["mpi"]["ranks"] and found

    assert len(eventually(counters)) == len(site.cluster.nodes)
    assert alive(project)
    project.wf("cancel")
    project.finish(running, 130)
    eventually(lambda: not alive(project) and not site.jobs(), 30)
