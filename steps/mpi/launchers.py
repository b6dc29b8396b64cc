"""Which launcher suits a program, and how each is told to follow our placement."""

import os
import re
import shutil
import socket
import subprocess
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path

from steps.mpi.layout import THIS_HOST
from steps.mpi.placement import MpiError
from steps.mpi.prepare import World

USUAL = ("mpirun", "mpiexec", "mpirun.openmpi", "mpiexec.hydra", "mpiexec.mpich")


class Family(StrEnum):
    """A kind of launcher, named for the software that it comes with."""

    OPEN_MPI = "Open MPI"  # mpirun
    HYDRA = "MPICH"  # mpiexec.hydra, which Intel MPI has too
    SRUN = "Slurm"  # srun, which starts programs of either library


_NAMES = {"orterun": Family.OPEN_MPI, "mpiexec.hydra": Family.HYDRA, "srun": Family.SRUN}
_VERSIONS = {Family.OPEN_MPI: r"Open ?MPI|OpenRTE|Spectrum MPI", Family.HYDRA: r"HYDRA|Intel\(R\) MPI"}
_LIBRARIES = {Family.OPEN_MPI: r"\blibopen-pal\.so", Family.HYDRA: r"\blibmpich\.so|\blibmpi\.so\.12\b"}
_SRUN_PLUGINS = {Family.OPEN_MPI: "pmix", Family.HYDRA: "pmi2"}
# srun reads these as options, which would contradict a list of hosts.
_JOB_SHAPE = ("SLURM_NTASKS_PER_NODE", "SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_NTASKS", "SLURM_NPROCS")
# Hydra's own way to use srun hangs when a host comes twice in its list.
_SRUN_AS_SSH = """#!/bin/bash
while [[ $1 == -* ]]; do shift; done
exec srun --quiet --overlap --mpi=none --export=ALL --cpu-bind=none --nodes=1 --ntasks=1 --whole --nodelist="$1" \\
  bash -c "${*:2}"
"""


@dataclass
class CommandLine:
    """A launcher's command, ready to run."""

    words: list[str]
    # The variable that tells a rank its number.
    rank_variable: str
    # Changes to the launcher's environment. None removes a variable.
    env: dict[str, str | None] = field(default_factory=dict)


def library_of(program: str) -> Family | None:
    """Return which MPI a program is linked with, or None for a script or a program that loads it later."""
    if path := shutil.which(program):
        linked = _output("ldd", path)
        return next((family for family, pattern in _LIBRARIES.items() if re.search(pattern, linked)), None)
    return None


def choose(world: World, library: Family | None) -> tuple[Family, list[str]]:
    """Return the launcher's family and first words: the profile's launcher, or one on PATH that suits the library."""
    words = [*world.mpi.launcher]
    if not words:
        for family, name in _installed():
            if library in (None, family):
                return family, [name, *world.mpi.options]
        if not world.in_slurm_job:
            hint = "install it or load its module, or set the profile's `launcher`"
            raise MpiError(f"no launcher of {library or 'MPI'} is on PATH", hint)
        words = ["srun"]
    if not shutil.which(words[0]):
        raise MpiError(f"the launcher {words[0]} is not on PATH", "mend the profile's `launcher`")
    if not (named := _family_of(words[0])):
        raise MpiError(f"the launcher {words[0]} is not Open MPI's mpirun, MPICH's Hydra or srun")
    words += world.mpi.options
    if named is Family.SRUN:
        if not world.in_slurm_job:
            raise MpiError("srun can start ranks only in a Slurm job", "name another `launcher`")
        library = library or next((family for family, _ in _installed()), None)
        if library and not _has(words, "mpi") and "SLURM_MPI_TYPE" not in os.environ:
            plugin = _SRUN_PLUGINS[library]
            if plugin in _output(words[0], "--mpi=list"):
                words.append(f"--mpi={plugin}")
    elif library not in (None, named):
        raise MpiError(
            f"the program is built with {library}, but {words[0]} is {named}'s, so each rank would run alone",
            "change the profile's `launcher`, or remove it",
        )
    return named, words


def launch_line(
    family: Family, words: list[str], world: World, folder: str, rank: list[str], passed: Sequence[str]
) -> CommandLine:
    """Return the command that starts `rank` once for each rank, with the variables named in `passed`."""
    counts = [len(hosts) for hosts in world.placed]
    hosts = [host for program in world.placed for host in program]
    # Relative, because launchers split this path at commas and colons.
    hostfile = f"./{os.path.relpath(folder)}/hosts"
    if family is Family.OPEN_MPI:
        # Its list of hosts has this one by its own name only.
        hosts = [socket.gethostname() if host == THIS_HOST else host for host in hosts]
    Path(hostfile).write_text("".join(f"{host}\n" for host in hosts))
    job_shape: dict[str, str | None] = dict.fromkeys(_JOB_SHAPE)
    if family is Family.SRUN:
        ours = [f"--ntasks={len(hosts)}", f"--cpus-per-task={world.cpus}", "--distribution=arbitrary"]
        ours += ["--export=ALL", "--kill-on-bad-exit=1"]
        ours += ["--overcommit"] if world.mpi.oversubscribe else []
        line = [words[0], *ours, *words[1:], *rank]
        return CommandLine(line, "SLURM_PROCID", job_shape | {"SLURM_HOSTFILE": hostfile})
    if family is Family.HYDRA:
        ours = ["-f", hostfile]
        if world.in_slurm_job and not _has(words, "launcher|bootstrap"):
            Path(ssh := f"{folder}/ssh").write_text(_SRUN_AS_SSH)
            os.chmod(ssh, 0o700)
            ours += ["-rmk", "user", "-launcher", "ssh", "-launcher-exec", ssh]
        return CommandLine([*words, *ours, *_programs(counts, rank)], "PMI_RANK", job_shape)
    ours = ["--default-hostfile" if len(counts) > 1 else "--hostfile", hostfile]
    ours += ["--map-by", "seq:oversubscribe"]
    if not _has(words, "bind-to"):
        # Each mpirun would bind from the first core on, whatever else runs there.
        ours += ["--bind-to", "none"]
    exported = [word for name in passed for word in ("-x", name)]
    return CommandLine([*words, *ours, *_programs(counts, [*exported, *rank])], "OMPI_COMM_WORLD_RANK")


def _programs(counts: list[int], words: list[str]) -> list[str]:
    """Return the words `-n 2 ... : -n 4 ...`. Naming each program to the launcher gives MPI_APPNUM its value."""
    return [word for count in counts for word in (":", "-n", str(count), *words)][1:]


def _has(words: list[str], option: str) -> bool:
    return any(re.match(rf"--?({option})(=|$)", word) for word in words)


def _installed() -> Iterator[tuple[Family, str]]:
    return ((family, name) for name in USUAL if (family := _family_of(name)))


def _family_of(launcher: str) -> Family | None:
    if not (path := shutil.which(launcher)):
        return None
    if family := _NAMES.get(os.path.basename(os.path.realpath(path))):
        return family
    version = _output(path, "--version")
    return next((family for family, pattern in _VERSIONS.items() if re.search(pattern, version)), None)


def _output(*words: str) -> str:
    with suppress(OSError, subprocess.TimeoutExpired):
        done = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True, timeout=60)
        return (done.stdout + done.stderr).decode(errors="replace")
    return ""
