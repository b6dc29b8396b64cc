"""The script through which every rank starts, so that all launchers give it the same surroundings."""

import os
import re
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from steps.attempt import STATUS, Program
from steps.mpi.launchers import Family
from steps.mpi.prepare import World
from steps.observing.watch import RANK_LOG
from steps.processes import OF_ONE_HOST
from steps.status import RANKS_SUFFIX

# Each node and launcher has its own values of these, which are neither passed nor removed.
_OF_THE_NODE = re.compile(
    rf"{OF_ONE_HOST}|JOB_ID|NSLOTS|NHOSTS|QUEUE|PE|PE_HOSTFILE"
    r"|(SGE|SLURM|SLURMD|OMPI|OPAL|PRTE|PMI|PMIX|HYDRA|MPIR|I_MPI)_\w+"
)
_ALWAYS_PASSED = re.compile(r"PATH|LD_LIBRARY_PATH|HOME|USER|LOGNAME|WF_\w+")
# A program that finds no launcher of its own kind would run alone, as rank 0 of 1, and succeed.
# These make it fail in MPI_Init.
_NEVER_ALONE = {
    Family.OPEN_MPI: "export PMI_FD=${PMI_FD:-999}",
    Family.HYDRA: "export OMPI_MCA_pml=none_because_the_launcher_is_of_MPICH",
    Family.SRUN: "export PMI_FD=${PMI_FD:-999}",
}


def passed_names(world: World, program: Program) -> list[str]:
    chosen = world.mpi.pass_env if program.pass_env is None else program.pass_env
    named = {*world.declared, *(() if chosen == "all" else chosen)}
    return [
        name
        for name in os.environ
        if name in named
        or _ALWAYS_PASSED.fullmatch(name)
        or (chosen == "all" and not _OF_THE_NODE.fullmatch(name))
    ]


def write_script(
    path: str, world: World, programs: Sequence[Program], family: Family, rank_variable: str
) -> None:
    settings = {
        "folder": os.path.dirname(path),
        "statuses": f"{world.folder}/{STATUS}{RANKS_SUFFIX}",
        "seen": f"{world.folder}/{RANK_LOG}",
        "tmpdir": os.environ.get("TMPDIR", ""),
    }
    lines = [f"_wf_{name}={shlex.quote(value)}" for name, value in settings.items()]
    lines += [f"_wf_rank=${{{rank_variable}:?the launcher gave this rank no number}}", "_wf_program() {"]
    lines.append(_NEVER_ALONE[family])
    end = 0
    for program, hosts in zip(programs, world.placed, strict=True):
        end += len(hosts)
        lines += [f"if ((_wf_rank < {end})); then", *_start(world, program), "fi"]
    lines += ["exit 1", "}", Path(__file__).with_name("rank.sh").read_text()]
    # A command's words may hold a secret.
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o600), "wb") as file:
        file.write(os.fsencode("\n".join(lines)))


def _start(world: World, program: Program) -> Iterator[str]:
    folder = os.path.abspath(program.dir or ".")
    os.makedirs(folder, exist_ok=True)
    yield f"cd {shlex.quote(folder)} || exit"
    withheld = os.environ.keys() - passed_names(world, program)
    if names := sorted(name for name in withheld if name.isidentifier() and not _OF_THE_NODE.fullmatch(name)):
        yield f"export -n {shlex.join(names)}"
    for name, value in program.env.items():
        yield f"export {name}={shlex.quote(value)}"
    yield f"exec -- {shlex.join(program.command)}"
