"""How each system behind DRMAA spells a request. DRMAA itself has no words for CPUs or memory."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from pathlib import Path
from typing import Annotated, Literal

from msgspec.structs import replace

from schedulers.backends import lsf, pbs
from schedulers.backends.base import Batch
from schedulers.backends.commands import BackendError
from schedulers.backends.slurm import request as slurm
from schedulers.backends.spelling import NO_RANKS, clock, gpu_options
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import RankRequest, Resources

_MB_IN = {"KB": 1 / 1024, "MB": 1, "GB": 1024}


@dataclass(frozen=True)
class DrmaaSettings:
    """The profile's `drmaa` section: which library to load, and how the site spells a request."""

    dialect: Annotated[
        Literal["gridengine", "slurm", "torque", "pbs", "lsf"] | None,
        "Whose native options to write. Default: ask the library",
    ] = None
    library: Annotated[Path | None, "The path of libdrmaa"] = None
    parallel_environment: Annotated[str, "For several CPUs on one node. Default smp"] = "smp"
    mpi_environment: Annotated[str, "For ranks on several nodes. Default mpi"] = "mpi"
    memory_resource: Annotated[str, "Default h_vmem"] = "h_vmem"
    memory_per_slot: Annotated[bool, "Whether that resource counts for each CPU. Default true"] = True
    memory_unit: Annotated[Literal["KB", "MB", "GB"], "LSF's LSF_UNIT_FOR_LIMITS. Default MB"] = "MB"
    account: Annotated[str | None, "To charge"] = None


def _grid_engine(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    # With -notify a warning comes before SIGKILL, so that the task's TERM traps can run.
    yield "-b y -shell no -r n -notify"
    span = asked.span or RankRequest(ranks=1, nodes=1)
    cpus = asked.cpus * (span.ranks or 1)
    if cpus > 1 or asked.span:
        yield f"-pe {site.parallel_environment if span.nodes == 1 else site.mpi_environment} {cpus}"
    if asked.memory_mb:
        slots = cpus if site.memory_per_slot else 1
        yield f"-l {site.memory_resource}={ceil(asked.memory_mb / slots)}M"
    if asked.seconds:
        yield f"-l h_rt={asked.seconds}"
    if hosts := span.hosts if span.only_those else asked.hosts:
        yield f"-l hostname={'|'.join(hosts)}"


def _slurm(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    yield "--no-requeue"
    yield from (
        slurm.rank_options(asked) if asked.span else [f"--nodes=1 --ntasks=1 --cpus-per-task={asked.cpus}"]
    )
    if asked.memory_mb and not asked.span:
        yield f"--mem={asked.memory_mb}"
    if asked.seconds:
        yield f"--time={clock(ceil(asked.seconds / 60) * 60)}"
    if asked.hosts and not (asked.span and asked.span.hosts):
        yield f"--nodelist={','.join(asked.hosts) if asked.span else asked.hosts[0]}"


def _torque(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    gpus = f":gpus={asked.gpus}" if asked.gpus else ""
    yield f"-r n -l nodes={asked.hosts[0] if asked.hosts else 1}:ppn={asked.cpus}{gpus}"
    if asked.memory_mb:
        yield f"-l mem={asked.memory_mb}mb"
    if asked.seconds:
        yield f"-l walltime={clock(asked.seconds)}"


def _pbs(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    yield from ["-r n", *pbs.size_options(asked)]


def _lsf(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    yield "-rn"
    # The library takes bare numbers, which LSF reads in the site's LSF_UNIT_FOR_LIMITS.
    for word in lsf.size_options(asked, site.memory_per_slot, _MB_IN[site.memory_unit], ""):
        yield f'"{word}"' if " " in word or "[" in word else word


@dataclass(frozen=True)
class Dialect:
    """One system's options. `queue` and `account` are templates with {} for the value."""

    # Matches the library's name for its system.
    system: str
    resources: Callable[[Resources, DrmaaSettings], Iterator[str]]
    queue: str
    account: str
    exclusive: str = ""
    # The usual options for GPUs, without a type and with one. With none, `resources` asks for them.
    gpus: tuple[str, str | None] = ("", None)


DIALECTS = {
    "gridengine": Dialect(
        r"\b(SGE|UGE|OGS|AGE|OCS|GCS|GE)\b|Grid ?Engine",
        _grid_engine,
        "-q {}",
        "-A {}",
        gpus=("-l gpu={gpus}", None),
    ),
    "slurm": Dialect("Slurm", _slurm, "--partition={}", "--account={}", "--exclusive", slurm.GPUS),
    "torque": Dialect("Torque", _torque, "-q {}", "-A {}"),
    "pbs": Dialect("PBS", _pbs, "-q {}", "-A {}", "-l place=excl"),
    "lsf": Dialect("LSF", _lsf, "-q {}", "-P {}", "-x", lsf.GPUS),
}


def choose_dialect(site: DrmaaSettings, system: str) -> str:
    """Return the dialect that the profile names, or else the one that matches the library's `system`."""
    if site.dialect:
        return site.dialect
    for name, dialect in DIALECTS.items():
        if re.search(dialect.system, system, re.IGNORECASE):
            return name
    raise SchedulerError(
        f'the DRMAA library is for "{system}": set drmaa.dialect to one of {", ".join(DIALECTS)}'
    )


def refusal_of_ranks(span: RankRequest, dialect: str | None) -> tuple[str, str] | None:
    """Return (problem, remedy) if a system cannot place these ranks. `dialect` is None if it is not known."""
    if not span.ranks:
        return NO_RANKS
    if dialect not in (None, "slurm", "gridengine"):
        return f"wf cannot run `mpi` steps on {dialect}", "it can on Slurm and Grid Engine"
    if dialect == "gridengine" and (span.per_node or (span.nodes or 1) > 1):
        return (
            f"Grid Engine cannot be asked for `{'per_node' if span.per_node else 'nodes'}`",
            "remove it: the allocation rule of the profile's drmaa.mpi_environment spreads the ranks",
        )
    return None


def native_specification(name: str, batch: Batch, profile: Profile, site: DrmaaSettings) -> str:
    """Return all of a batch's options as one line in the dialect `name`."""
    dialect, asked = DIALECTS[name], batch.resources
    if asked.span and (found := refusal_of_ranks(asked.span, name)):
        raise BackendError(": ".join(found))
    queue, account = asked.queue or profile.queue, site.account
    gpus = gpu_options(asked, profile, *dialect.gpus)
    parts = [
        *dialect.resources(replace(asked, gpus=0) if gpus else asked, site),
        gpus,
        queue and dialect.queue.format(queue),
        account and dialect.account.format(account),
        dialect.exclusive if batch.exclusive else None,
        profile.native,
        asked.native,
    ]
    return " ".join(part.strip() for part in parts if part).replace("\n", " ")
