"""Real MPI for tests: a program built with each library, and hosts without a cluster."""

import os
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from harness import WF, Project, lacking, need_tools

LAUNCHERS = {"openmpi": "mpirun.openmpi", "mpich": "mpiexec.mpich"}
OPEN_MPI_SETTINGS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    # The hosts share a few cores, and the files in which shared memory is kept.
    "OMPI_MCA_mpi_yield_when_idle": "1",
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,tcp",
}
_ON_LOOPBACK = {"OMPI_MCA_oob_tcp_if_include": "lo", "OMPI_MCA_btl_tcp_if_include": "lo"}
_WHERE = r"""
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>
int main(int count, char **words) {
    int rank, size, one = 1, sum;
    char host[256];
    MPI_Init(&count, &words);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    gethostname(host, sizeof host);
    printf("%d %d %s %s\n", rank, sum, host, count > 1 ? words[1] : "-");
    return MPI_Finalize();
}
"""
# Like ssh, it runs the command through a server, so with a new environment and not as its own descendant.
_SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
{ echo "$1"; echo "${*:2}"; } | socat -t 600 - "UNIX-CONNECT:${0%/*}/socket"
"""
_SERVER = """#!/bin/bash
read -r host && read -r command
[[ $host != silent* ]] || { while [[ -S ${0%/*}/socket ]]; do sleep 0.1; done; exit; }
cd / && exec env -i PATH=/usr/bin:/bin HOME=/root unshare --uts sh -c 'hostname "$0" && eval "$1"' "$host" "$command"
"""
# Launchers listen on every interface, so they get a network of their own. wf cannot see the other hosts' processes.
_ISOLATED = """ip link set lo up
socat -t 600 "UNIX-LISTEN:$0/socket,fork,unlink-early" "EXEC:$0/server,stderr" </dev/null >/dev/null 2>&1 &
trap "kill $!" EXIT
until [[ -S $0/socket ]]; do sleep 0.01; done
unshare --pid --fork --kill-child --mount-proc bash -c '"$@"; exit' - "$@"
"""


class Hosts(Project):
    """A project whose `wf run` can reach a host of any name. One named `silent` never answers."""

    def __init__(self, root, scratch, folder):
        super().__init__(root, scratch)
        self._folder = folder
        for name, text in {"ssh": _SSH, "server": _SERVER}.items():
            Path(folder, name).write_text(text)
            Path(folder, name).chmod(0o755)
        self.env |= OPEN_MPI_SETTINGS | _ON_LOOPBACK
        self.env |= {"OMPI_MCA_plm_rsh_agent": f"{folder}/ssh", "OMPI_MCA_plm_rsh_no_tree_spawn": "1"}
        self.env |= {"HYDRA_LAUNCHER": "ssh", "HYDRA_LAUNCHER_EXEC": f"{folder}/ssh"}

    def profile(self, hostfile=None, launcher=None):
        """The options that name a profile with these."""
        lines = ["update_interval: 0.2", f"launcher: {launcher}" if launcher else ""]
        if hostfile is not None:
            lines.append(f"hostfile: {self.write('hosts', hostfile).name}")
        return "--profile", self.write("site.yaml", "\n".join(lines)).name

    def start(self, *words, stderr=subprocess.PIPE):
        if words[0] != "run":
            return super().start(*words)
        line = ["unshare", "--net", "bash", "-c", _ISOLATED, self._folder, WF, *map(str, words)]
        pipes = {"stdout": subprocess.PIPE, "stderr": stderr, "stdin": subprocess.DEVNULL}
        process = subprocess.Popen(
            line, cwd=self.root, env=self.env, text=True, start_new_session=True, **pipes
        )
        self.started.append(process)
        return process

    def controller(self, started):
        return next(one for one in psutil.Process(started.pid).children(recursive=True) if one.name() == "wf")

    def close(self):
        for process in self.started:
            if process.poll() is None:
                os.killpg(process.pid, 9)
                process.communicate()


def alive(project):
    """The command lines of the processes that belong to the project's ranks, on any host."""
    found = []
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get("WF_RANK_OF", "").startswith(str(project.root)):
                found.append(process.cmdline())
    return found


def seen(text):
    """From the output of `where`: the host and the word of each rank, once it is sure that they were one world."""
    rows = sorted(
        (int(rank), int(size), host, word) for rank, size, host, word in map(str.split, text.splitlines())
    )
    assert [row[:2] for row in rows] == [(rank, len(rows)) for rank in range(len(rows))]
    return [row[2] for row in rows], [row[3] for row in rows]


@pytest.fixture(scope="session")
def where(tmp_path_factory):
    """By library, a program that prints its rank, the size of its world, its host and its first argument."""
    need_tools("mpicc.openmpi", "mpicc.mpich", *LAUNCHERS.values())
    folder = tmp_path_factory.mktemp("mpi")
    (folder / "where.c").write_text(_WHERE)
    for library in LAUNCHERS:
        subprocess.run([f"mpicc.{library}", "-o", library, "where.c"], cwd=folder, check=True)
    return {library: folder / library for library in LAUNCHERS}


@pytest.fixture
def hosts(tmp_path):
    need_tools("socat", "ip", *LAUNCHERS.values())
    if os.geteuid():
        lacking("root, to give MPI a network of its own")
    # The path of a socket must be short.
    with tempfile.TemporaryDirectory(prefix="wf-ssh-") as folder:
        project = Hosts(tmp_path / "a project, it's", tmp_path / "scratch", folder)
        yield project
        project.close()
