"""Reading what a job or a control group gives this process."""

import socket

import pytest

from steps.allocation import allocated_cpus, allocated_memory_mb

HERE = socket.gethostname()
V1 = {"proc/self/cgroup": "4:memory:/job/task\n3:cpu,cpuacct:/job/task\n"}
V2 = {"proc/self/cgroup": "0::/job/task\n"}


@pytest.mark.parametrize(
    ("variables", "files", "cpus", "memory_mb"),
    [
        ({}, {}, None, None),
        ({"SLURM_CPUS_ON_NODE": "2", "SLURM_MEM_PER_NODE": "500"}, {}, 2, 500),
        ({"SLURM_CPUS_ON_NODE": "3", "SLURM_MEM_PER_CPU": "1000"}, {}, 3, 3000),
        ({"SLURM_CPUS_ON_NODE": "3", "SLURM_MEM_PER_NODE": "0"}, {}, 3, None),
        ({"SLURM_JOB_ID": "7", "SLURM_MEM_PER_NODE": "500"}, {}, None, None),
        ({"JOB_ID": "7", "NSLOTS": "4"}, {}, 4, None),
        (
            {"JOB_ID": "7", "NSLOTS": "9", "PE_HOSTFILE": "pe"},
            {"pe": f"{HERE} 3 all.q x\nfar 6 all.q x\n"},
            3,
            None,
        ),
        ({"LSB_MCPU_HOSTS": f"{HERE} 2 far 6 "}, {}, 2, None),
        ({"PBS_JOBID": "7.head", "NCPUS": "5"}, {}, 5, None),
        ({"NCPUS": "5"}, {}, None, None),
        (
            {},
            V2
            | {
                "job/cpu.max": "150000 100000",
                "job/task/cpu.max": "max 100000",
                "job/memory.max": "104857600",
            },
            2,
            100,
        ),
        (
            {"SLURM_CPUS_ON_NODE": "8", "SLURM_MEM_PER_NODE": "50"},
            V1
            | {"cpu/job/cpu.cfs_quota_us": "300000", "cpu/job/cpu.cfs_period_us": "100000"}
            | {"cpu/job/task/cpu.cfs_quota_us": "-1", "cpu/job/task/cpu.cfs_period_us": "100000"},
            3,
            50,
        ),
        ({}, V1 | {"memory/job/memory.limit_in_bytes": "209715200"}, None, 200),
        ({}, V1 | {"memory/job/memory.limit_in_bytes": "9223372036854771712"}, None, None),
    ],
)
def test_the_tightest_limit_counts(tmp_path, monkeypatch, variables, files, cpus, memory_mb):
    monkeypatch.chdir(tmp_path)
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("p") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    assert (allocated_cpus(variables, tmp_path), allocated_memory_mb(variables, tmp_path)) == (
        cpus,
        memory_mb,
    )
