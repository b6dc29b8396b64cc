"""The real Grid Engine, Slurm, PBS and Podman of this folder's scripts, as fixtures."""

import fcntl
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from harness import WF, lacking

SCRIPTS = Path(__file__).parent
KINDS = {
    "drmaa": ("gridengine.sh", "WF_SGE", "/usr/lib/gridengine/sge_qmaster", ("node1", "node2"), 17444),
    "slurm": ("slurm.sh", "WF_SLURM", "/usr/sbin/slurmctld", ("node1", "node2", "node3"), 17817),
    "pbs": ("pbs.sh", "WF_PBS", f"{os.environ.get('WF_PBS_EXEC', '/opt/pbs')}/sbin/pbs_server", (), 0),
}


class Cluster:
    """`env` holds only the variables that point at the cluster: add them to an environment."""

    def __init__(self, scheduler, settings=None):
        script, _, self._daemon, self.nodes, _ = KINDS[scheduler]
        self.scheduler, self._script, self._settings = scheduler, SCRIPTS / script, settings or {}
        self.env = dict(re.findall(r"^export (\w+)=(.*)$", self.control("env"), re.MULTILINE))
        # Users will not have set it.
        self.env.pop("GLIBC_TUNABLES", None)

    def control(self, *words, check=True):
        return self.command(self._script, *words, check=check, env=self._settings)

    def command(self, *words, check=True, env=None):
        env = {**os.environ, **(self.env if env is None else env)}
        done = subprocess.run([*map(str, words)], env=env, cwd="/", capture_output=True, text=True)
        assert not (check and done.returncode), f"{words} failed:\n{done.stdout}{done.stderr}"
        return done.stdout

    def bring_up(self):
        # Fixtures of other pytest processes may be at the same point.
        with locked(f"wf-{self.scheduler}-up"):
            if self.control("status", check=False).strip() != "up":
                if os.geteuid() or not os.path.exists(self._daemon) or not shutil.which("socat"):
                    lacking(f"a test cluster: run tests/clusters/{self._script.name} up, as root")
                self.control("up")
        return self

    def listing(self):
        """(id, name) of every job that is queued or running, whichever test it belongs to."""
        if self.scheduler == "slurm":
            lines = self.command("squeue", "-h", "-r", "-o", "%i %j").splitlines()
            return [tuple(line.split(" ", 1)) for line in lines]
        xml = self.command("qstat", "-xml", "-g", "d")
        return re.findall(r"<JB_job_number>(\d+)<.*?<JB_name>(.*?)<", xml, re.DOTALL)

    def jobs(self, step=None):
        """The names of the live jobs, or of a step's. Tests share a cluster, so name the step uniquely."""
        return [name for _, name in self.listing() if step is None or name.startswith(f"wf-{step}-")]

    @property
    def master(self):
        return "slurmctld" if self.scheduler == "slurm" else "qmaster"

    def delete(self, name, check=True):
        self.command(*(("scancel", "--name") if self.scheduler == "slurm" else ("qdel",)), name, check=check)

    def processes(self, pattern):
        """Those on the nodes whose command line matches."""
        return self.control("exec", "head", "pgrep", "-af", pattern, check=False).splitlines()

    def release(self, name, index=None):
        """Let a held job run, or one job of an array."""
        job = re.match(r"\d+", self._id_of(name))[0]
        if self.scheduler == "slurm":
            self.command("scontrol", "release", f"{job}_{index}" if index else job)
        else:
            self.command("qrls", f"{job}.{index}" if index else job)

    def submit_held(self, name):
        """Someone else's job."""
        if self.scheduler == "slurm":
            self.command("sbatch", "--hold", "--job-name", name, "--output=/dev/null", "--wrap=true")
        else:
            self.command("qsub", "-h", "-N", name, "-b", "y", "true")

    def configure(self, **values):
        """Change Grid Engine's global configuration."""
        text = self.command("env", "SGE_SINGLE_LINE=1", "qconf", "-sconf").partition("\n")[2]
        for name, value in values.items():
            text = re.sub(rf"^{name} .*", f"{name} {value}", text, flags=re.MULTILINE)
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "global").write_text(text)
            self.command("qconf", "-Mconf", Path(folder, "global"))

    def _id_of(self, name):
        return next(job for job, listed in self.listing() if listed == name)

    def describe(self, name):
        """All that the scheduler says of a job's request."""
        job = self._id_of(name)
        return self.command(
            *(("scontrol", "show", "job") if self.scheduler == "slurm" else ("qstat", "-j")), job
        )

    @property
    def hold(self):
        """The `native` option that keeps a job queued until it is released."""
        return "--hold" if self.scheduler == "slurm" else "-h"


def wrap_programs(folder, scripts):
    """A PATH on which each named program is a bash script, in which $real is the program itself."""
    folder.mkdir(exist_ok=True)
    for name, script in scripts.items():
        (folder / name).write_text(f"#!/bin/bash\nreal={shutil.which(name)}\n{script}\n")
        (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


@contextmanager
def locked(name):
    with open(Path(tempfile.gettempdir(), f"{name}-{os.getuid()}.lock"), "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


@contextmanager
def private_cluster(scheduler, slurm_conf="", cgroups=False):
    """A second copy, for a test that stops daemons or changes limits."""
    _, prefix, _, _, port = KINDS[scheduler]
    if os.geteuid():
        lacking("root, to start a cluster")
    folder = f"/tmp/wf-private-{scheduler}"
    settings = {f"{prefix}_DIR": folder, f"{prefix}_PORT": str(port), "WF_SLURM_CONF": slurm_conf}
    settings["WF_SLURM_CGROUPS"] = str(int(cgroups))
    with locked(f"wf-private-{scheduler}"):
        cluster = Cluster(scheduler, settings)
        cluster.control("down")
        try:
            yield cluster.bring_up()
        finally:
            cluster.control("down")


@pytest.fixture(scope="session")
def gridengine():
    return Cluster("drmaa").bring_up()


@pytest.fixture(scope="session")
def slurm():
    return Cluster("slurm").bring_up()


@pytest.fixture(scope="session")
def pbs():
    return Cluster("pbs").bring_up()


@pytest.fixture(scope="session")
def slurm_drmaa(slurm):
    """Slurm as wf reaches it through a DRMAA library."""
    if not (library := os.environ.get("WF_TEST_SLURM_DRMAA")):
        lacking("slurm-drmaa: set WF_TEST_SLURM_DRMAA to its libdrmaa.so")
    return SimpleNamespace(scheduler="drmaa", env=slurm.env | {"DRMAA_LIBRARY_PATH": library})


@pytest.fixture(params=["drmaa", "slurm"])
def cluster(request):
    return request.getfixturevalue({"drmaa": "gridengine", "slurm": "slurm"}[request.param])


@pytest.fixture
def podman():
    """A function that runs a command for a project where Podman is. One test has it at a time."""
    script = SCRIPTS / "podman.sh"
    if os.geteuid() or not shutil.which("podman"):
        lacking("Podman: run tests/clusters/podman.sh up, as root")

    def run(project, program, *words):
        command = [script, "run", WF if program == "wf" else program, *words]
        return subprocess.run(command, cwd=project.root, env=project.env, capture_output=True, text=True)

    with locked("wf-podman"):
        subprocess.run([script, "up"], check=True)
        try:
            yield run
        finally:
            subprocess.run([script, "down"], check=True)
