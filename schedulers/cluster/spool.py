"""The jobs folder: all that a job needs to start its worker, and that a later run needs to adopt it."""

import os
import re
import resource
import shlex
import shutil
import sys
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path

import msgspec
from msgspec.structs import replace

from schedulers.backends.base import Backend, Batch
from schedulers.profile import Profile
from steps.attempt import Attempt, Kind
from steps.files import read_start, write_atomically
from steps.job import INBOX, PYTHON_NEEDS, JobFiles, Order
from steps.processes import OF_ONE_HOST, own_user

_DESCRIPTION = "batch.json"
# One line, "INDEX.POSITION", for each attempt that is no longer its job's business.
_CLOSED = "closed"
START = "start.sh"
# These describe the submitting host, or a job that wf itself runs in. The node's own values win.
_NOT_PASSED = re.compile(
    rf"{OF_ONE_HOST}|JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES|QUEUE|PE|PE_HOSTFILE|RESTARTED|REQUEST|REQNAME|ARC"
    r"|SGE_\w+|SLURMD?_\w+|PBS_\w+|NCPUS|LSB_\w+|LS_(JOBPID|SUBCWD|EXECCWD)|PMIX?_\w+"
)
# Those among them that are settings, which a user or a module makes.
_PASSED = re.compile(
    r"SGE_(ROOT|CELL|\w+_PORT)|PBS_(CONF_FILE|SERVER|DEFAULT)|PMIX_MCA_\w+|SLURM_(CONF|CONF_SERVER|MPI_TYPE|HINT|TIME_FORMAT"
    r"|KILL_BAD_EXIT|UNBUFFEREDIO|EXACT|OVERLAP|WHOLE|PMIX_(DIRECT_\w+|FENCE\w*|TIMEOUT))"
)
_RAISED_ULIMITS = ("RLIMIT_STACK", "RLIMIT_NOFILE", "RLIMIT_MEMLOCK", "RLIMIT_CORE")


# An image has its own, or must not be told.
_NOT_FOR_IMAGES = re.compile(r"PATH|HOME|USER|SHELL|LANG|LC_\w+|LD_\w+|PYTHON\w+|AWS_\w+")


class Exchange:
    """Carries the jobs folder's files to the jobs and back. This base is for a folder that both sides see."""

    def send(self, batch: Batch) -> None:
        """Give a new batch's files to its jobs, and to any later run. Raises OSError."""

    def collect(self, keys: Collection[str], at_once: bool) -> None:
        """Put these jobs' new markers in the inbox, each after the files that it tells of."""

    def reclaim(self, files: JobFiles, position: int) -> bool:
        return files.reclaim(position)

    def remove(self, batch: Batch) -> None:
        remove_batch(batch.folder)


def named_by(attempts: list[Attempt], environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables that these attempts are said to inherit, or else that their code names."""
    words = {word for one in attempts for word in one.inherits or ()}
    words.update(
        word for one in attempts if one.inherits is None for word in re.findall(r"\w+", str(one.command))
    )
    return {
        name: environment[name] for name in words & environment.keys() if not _NOT_FOR_IMAGES.fullmatch(name)
    }


def terms_for(backend: Backend) -> Order:
    """Return an order with no attempts, which has the terms of all this back end's jobs."""
    ulimits = {name: resource.getrlimit(getattr(resource, name))[0] for name in _RAISED_ULIMITS}
    return Order(
        [], backend.profile.grace, backend.starts_clean, backend.limits_address_space, ulimits, _umask()
    )


def _umask() -> int:
    # It cannot be asked for without being set, and other threads make files.
    found = re.search(r"^Umask:\s*(\d+)", read_start("/proc/self/status"), re.MULTILINE)
    return int(found[1], 8) if found else 0o022


def create_batch(
    folder: str, profile: Profile, packs: list[list[Attempt]], environment: Mapping[str, str], terms: Order
) -> Batch:
    """Write the files of a new batch, with one job for each pack, and return it. Nothing is submitted."""
    first = packs[0][0]
    name = f"wf-{re.sub(r'[^A-Za-z0-9_-]', '_', first.step)[:40]}-{os.urandom(6).hex()}"
    exclusive = first.kind is Kind.EXCLUSIVE
    batch = Batch(
        name,
        profile.scheduler,
        f"{folder}/{name}",
        len(packs),
        first.resources,
        exclusive,
        made_at=time.time(),
        site=profile.request,
        user=own_user(),
    )
    variables = os.fsencode("".join(f"{name}={value}\0" for name, value in environment.items()))
    try:
        os.makedirs(f"{folder}/{INBOX}", exist_ok=True)
        os.mkdir(batch.folder)
        for index, pack in enumerate(packs, 1):
            files = JobFiles(batch.folder, index)
            with open(files.environment, "wb", opener=lambda path, how: os.open(path, how, 0o600)) as file:
                file.write(variables)
            Path(files.order).write_bytes(msgspec.json.encode(replace(terms, attempts=pack)))
        Path(batch.folder, START).write_bytes(start_script())
        save_batch(batch)
    except OSError:
        remove_batch(batch.folder)
        raise
    return batch


def save_batch(batch: Batch) -> None:
    write_atomically(f"{batch.folder}/{_DESCRIPTION}", msgspec.json.encode(batch))


def close_attempt(batch: Batch, index: int, position: int) -> None:
    """Record that a job is done with an attempt, so that no later run adopts it."""
    with open(f"{batch.folder}/{_CLOSED}", "a") as file:
        file.write(f"{index}.{position}\n")


def remove_batch(folder: str) -> None:
    # Renamed first, or a job that starts late could find its order still there and its claims gone.
    with suppress(OSError):
        os.rename(folder, f"{folder}.gone")
    shutil.rmtree(f"{folder}.gone", ignore_errors=True)


def load_batches(folder: str) -> list[Batch]:
    """Return the batches of earlier runs, and delete any that are broken or were copied or moved here."""
    batches = []
    for name in sorted(os.listdir(folder)) if os.path.isdir(folder) else ():
        if name == INBOX:
            continue
        path = f"{folder}/{name}"
        with suppress(FileNotFoundError, NotADirectoryError, msgspec.DecodeError):
            batch = msgspec.json.decode(Path(path, _DESCRIPTION).read_bytes(), type=Batch)
            if os.path.samefile(batch.folder, path):
                batches.append(batch)
                continue
        remove_batch(path)
    return batches


def open_attempts(batch: Batch) -> Iterator[tuple[int, dict[int, Attempt]]]:
    """Yield each job's index, and by position the attempts that have not been closed."""
    closed = set()
    with suppress(FileNotFoundError):
        closed = set(Path(batch.folder, _CLOSED).read_text().split("\n")[:-1])
    for index in range(1, batch.size + 1):
        attempts, files = [], JobFiles(batch.folder, index)
        # If a crash of the host left the order unwritten, no worker can read it either.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            attempts = files.read_order().attempts
            while files.was_refilled(len(attempts)):
                attempts += files.read_refill(len(attempts))
        yield index, {n: attempt for n, attempt in enumerate(attempts) if f"{index}.{n}" not in closed}


def portable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` without the variables that must not travel to a node."""
    return {
        name: value
        for name, value in environment.items()
        if _PASSED.fullmatch(name) or not _NOT_PASSED.fullmatch(name)
    }


def job_script(batch: Batch, index_variable: str, grace: float) -> str:
    """Return the bash that a job runs, which waits for the batch's files and then sources `start_script`.

    It is one line of ASCII with no single quote, which is all that every DRMAA library passes intact.
    """
    folder = re.sub(rb"[^\w/.-]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(batch.folder)).decode()
    index = f"${index_variable}" if batch.size > 1 else "1"
    return (
        f'umask {_umask():04o}; printf -v batch "{folder}"; index={index}; '
        f"for ((n = 0; n < {ceil(grace)}; n++)); do "
        f'[ -e "$batch/{START}" -a -e "$batch/$index.json" ] && break; sleep 1; done; '
        f'exec >>"$batch/$index.log" 2>&1 && . "$batch/{START}"; exit 0'
    )


def start_script() -> bytes:
    """Return the bash that starts the worker with this process's Python."""
    lines = [
        *(f"export {name}={shlex.quote(os.environ[name])}" for name in PYTHON_NEEDS if name in os.environ),
        # Each further arena reserves 64 MB, which counts against a limit on virtual memory.
        "export MALLOC_ARENA_MAX=1",
        f'exec {shlex.quote(sys.executable)} -P -m steps.worker "$batch" "$index" </dev/null',
    ]
    return os.fsencode("\n".join(lines) + "\n")
