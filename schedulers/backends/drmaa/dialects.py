"""How each system behind DRMAA spells a request. DRMAA itself has no words for CPUs or memory."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil

from msgspec.structs import replace

from schedulers.backends.base import BackendError, Batch
from schedulers.backends.gpu_request import gpu_options
from schedulers.backends.mpi_request import refusal, slurm_options
from schedulers.profile import DrmaaSettings, Profile
from schedulers.protocol import SchedulerError
from steps.attempt import RankRequest, Resources

_MB_IN = {"KB": 1 / 1024, "MB": 1, "GB": 1024}


def _clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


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
    yield from slurm_options(asked) if asked.span else [f"--nodes=1 --ntasks=1 --cpus-per-task={asked.cpus}"]
    if asked.memory_mb and not asked.span:
        yield f"--mem={asked.memory_mb}"
    if asked.seconds:
        yield f"--time={_clock(ceil(asked.seconds / 60) * 60)}"
    if asked.hosts and not (asked.span and asked.span.hosts):
        yield f"--nodelist={','.join(asked.hosts) if asked.span else asked.hosts[0]}"


def _torque(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    gpus = f":gpus={asked.gpus}" if asked.gpus else ""
    yield f"-r n -l nodes={asked.hosts[0] if asked.hosts else 1}:ppn={asked.cpus}{gpus}"
    if asked.memory_mb:
        yield f"-l mem={asked.memory_mb}mb"
    if asked.seconds:
        yield f"-l walltime={_clock(asked.seconds)}"


def _pbs(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    memory = f":mem={asked.memory_mb}mb" if asked.memory_mb else ""
    host = f":host={asked.hosts[0]}" if asked.hosts else ""
    gpus = f":ngpus={asked.gpus}" if asked.gpus else ""
    yield f"-r n -l select=1:ncpus={asked.cpus}{memory}{gpus}{host}"
    if asked.seconds:
        yield f"-l walltime={_clock(asked.seconds)}"


def _lsf(asked: Resources, site: DrmaaSettings) -> Iterator[str]:
    yield f"-rn -n {asked.cpus}"
    if asked.memory_mb:
        # The library takes bare numbers, which LSF reads in the site's LSF_UNIT_FOR_LIMITS.
        limit = asked.memory_mb / _MB_IN[site.memory_unit]
        reserved = limit / (asked.cpus if site.memory_per_slot else 1)
        yield f'-M {ceil(limit)} -R "span[hosts=1] rusage[mem={ceil(reserved)}]"'
    else:
        yield '-R "span[hosts=1]"'
    if asked.seconds:
        minutes = ceil(asked.seconds / 60)
        yield f"-W {minutes // 60}:{minutes % 60:02}"
    if asked.hosts:
        yield f'-m "{" ".join(asked.hosts)}"'


@dataclass(frozen=True)
class Dialect:
    """One system's options. `queue` and `account` are templates with {} for the value."""

    # Matches the library's name for its system.
    system: str
    resources: Callable[[Resources, DrmaaSettings], Iterator[str]]
    queue: str
    account: str
    exclusive: str = ""


DIALECTS = {
    "gridengine": Dialect(r"\b(SGE|UGE|OGS|AGE|OCS|GCS|GE)\b|Grid ?Engine", _grid_engine, "-q {}", "-A {}"),
    "slurm": Dialect("Slurm", _slurm, "--partition={}", "--account={}", "--exclusive"),
    "torque": Dialect("Torque", _torque, "-q {}", "-A {}"),
    "pbs": Dialect("PBS", _pbs, "-q {}", "-A {}", "-l place=excl"),
    "lsf": Dialect("LSF", _lsf, "-q {}", "-P {}", "-x"),
}


def choose_dialect(site: DrmaaSettings, system: str) -> str:
    """Return the dialect that the profile names, or else the one that matches the library's `system`."""
    choices = ", ".join(DIALECTS)
    if site.memory_unit not in _MB_IN:
        raise SchedulerError(f'drmaa.memory_unit is "{site.memory_unit}": choose {", ".join(_MB_IN)}')
    if site.dialect:
        if site.dialect not in DIALECTS:
            raise SchedulerError(f'drmaa.dialect is "{site.dialect}": choose one of {choices}')
        return site.dialect
    for name, dialect in DIALECTS.items():
        if re.search(dialect.system, system, re.IGNORECASE):
            return name
    raise SchedulerError(f'the DRMAA library is for "{system}": set drmaa.dialect to one of {choices}')


def native_specification(name: str, batch: Batch, profile: Profile) -> str:
    """Return all of a batch's options as one line in the dialect `name`."""
    dialect, asked = DIALECTS[name], batch.resources
    if asked.span and (found := refusal(asked.span, name)):
        raise BackendError(": ".join(found))
    queue, account = asked.queue or profile.queue, profile.drmaa.account
    gpus = gpu_options(asked, profile, name)
    parts = [
        *dialect.resources(replace(asked, gpus=0) if gpus else asked, profile.drmaa),
        gpus,
        queue and dialect.queue.format(queue),
        account and dialect.account.format(account),
        dialect.exclusive if batch.exclusive else None,
        profile.native,
        asked.native,
    ]
    return " ".join(part.strip() for part in parts if part).replace("\n", " ")
