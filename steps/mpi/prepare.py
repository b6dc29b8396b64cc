"""Placing an attempt's ranks, and putting the command that starts them in place of `task.mpi`."""

import json
import os
import shlex
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steps.attempt import HOSTFILE, LAUNCHER, STATUS, Attempt, Mpi, RankRequest
from steps.mpi.layout import describe, is_same_host, lay_out, local_hosts, read_allocation
from steps.mpi.placement import Host, MpiError
from steps.status import RANKS_SUFFIX
from steps.threads import THREAD_VARIABLES

_WORLD = "mpi.json"


class World(Struct, frozen=True):
    """A task's placed ranks and MPI settings, as they are passed to `steps.mpi.start`."""

    folder: str
    mpi: Mpi
    # For each program, the host of each rank.
    placed: list[list[str]]
    cpus: int
    # The step's `env` and `secrets`, and the thread variables, which ranks get whatever `pass_env` says.
    declared: list[str]
    in_slurm_job: bool
    # The job's own TMPDIR, in which Grid Engine keeps what it needs to reach the other nodes.
    tmpdir: str | None


def prepare(attempt: Attempt, environment: Mapping[str, str], in_job: bool) -> Attempt:
    """Place the ranks, and return the attempt with `task.mpi` filled in. Raises MpiError if they do not fit."""
    mpi, folder = attempt.mpi, attempt.folder
    assert mpi
    placed = [list(hosts) for hosts in mpi.placed] or _place(attempt, mpi, environment, in_job)
    hosts = [host for program in placed for host in program]
    Path(folder, HOSTFILE).write_text("".join(f"{host}\n" for host in hosts))
    # Made now, because NFS is slow to show a new file and quick to show what an old one holds.
    os.mkdir(statuses := f"{folder}/{STATUS}{RANKS_SUFFIX}")
    for rank in range(len(hosts)):
        Path(statuses, str(rank)).touch()
    declared = [*attempt.env, *attempt.secrets, *THREAD_VARIABLES]
    in_slurm_job = in_job and "SLURM_JOB_ID" in environment
    tmpdir = environment.get("TMPDIR") if in_job else None
    world = World(folder, mpi, placed, attempt.resources.cpus, declared, in_slurm_job, tmpdir)
    Path(folder, _WORLD).write_bytes(msgspec.json.encode(world))

    # The script may load a module that sets these for some other Python.
    needs_variables = any(name in os.environ for name in ("PYTHONPATH", "PYTHONHOME", "PYTHONUSERBASE"))
    flags = "-P" if needs_variables else "-EP"
    words = [sys.executable, flags, "-m", "steps.mpi.start", f"{folder}/{_WORLD}"]
    if isinstance(command := attempt.command, str):
        script = command.replace(f"'{LAUNCHER}'", shlex.join(words))
        return replace(attempt, command=f"# ranks {describe(placed)}\n{script}")
    arguments = {name: _with_words(value, words) for name, value in command.arguments.items()}
    env = attempt.env | ({"WF_LAUNCHER": json.dumps(words)} if command.iteration else {})
    return replace(attempt, command=replace(command, arguments=arguments), env=env)


def _place(attempt: Attempt, mpi: Mpi, environment: Mapping[str, str], in_job: bool) -> list[list[str]]:
    asked = attempt.resources
    span = asked.span or RankRequest()
    if not in_job:
        return lay_out(local_hosts(mpi.hostfile, (span.ranks or 1) * asked.cpus), asked, mpi)
    nodes = read_allocation(environment)
    programs = tuple(replace(one, hosts=_granted(one.hosts, nodes)) for one in mpi.programs)
    try:
        # The scheduler has already chosen among the step's `hosts`.
        return lay_out(nodes, replace(asked, hosts=()), replace(mpi, programs=programs))
    except MpiError as error:
        given = ", ".join(f"{node.slots} on {node.name}" for node in nodes)
        raise MpiError(f"{error.message} (the job's CPUs are {given})", error.hint) from None


def _granted(hosts: tuple[str, ...], nodes: Sequence[Host]) -> tuple[str, ...]:
    """Return those of a program's hosts that the job has, or all of them if it has none."""
    return tuple(host for host in hosts if any(is_same_host(host, node.name) for node in nodes)) or hosts


def _with_words(value: Any, words: list[str]) -> Any:
    match value:
        case ["list", items]:
            nested = (words if item == LAUNCHER else [_with_words(item, words)] for item in items)
            return ["list", [item for some in nested for item in some]]
        case ["map", entries]:
            return ["map", {name: _with_words(item, words) for name, item in entries.items()}]
    return value
