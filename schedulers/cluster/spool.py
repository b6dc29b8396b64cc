"""The jobs folder: all that a job needs to start its worker, and that a later run needs to adopt it."""

import os
import re
import shlex
import shutil
import sys
from collections.abc import Iterator, Mapping
from contextlib import suppress
from math import ceil
from pathlib import Path

import msgspec

from schedulers.backends.base import Batch
from steps.attempt import Attempt, Kind
from steps.files import write_atomically
from steps.job import INBOX, JobFiles, Order
from steps.processes import OF_ONE_HOST

_DESCRIPTION = "batch.json"
# One line, "INDEX.POSITION", for each attempt that is no longer its job's business.
_CLOSED = "closed"
START = "start.sh"
# These describe the submitting host, or a job that wf itself runs in. The node's own values win.
_NOT_PASSED = re.compile(
    rf"{OF_ONE_HOST}|JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES|QUEUE|PE|PE_HOSTFILE|RESTARTED|REQUEST|REQNAME|ARC"
    r"|SGE_(?!ROOT$|CELL$|\w+_PORT$)\w+|SLURM_(?!CONF$)\w+|SLURMD_\w+|PBS_\w+|LSB_\w+|PMIX?_\w+"
)
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LANG", "LC_ALL")


def create_batch(
    folder: str, backend: str, packs: list[list[Attempt]], environment: Mapping[str, str], grace: float
) -> Batch:
    """Write the files of a new batch, with one job for each pack, and return it. Nothing is submitted."""
    first = packs[0][0]
    name = f"wf-{re.sub(r'[^A-Za-z0-9_-]', '_', first.step)[:40]}-{os.urandom(6).hex()}"
    exclusive = first.kind is Kind.EXCLUSIVE
    batch = Batch(name, backend, f"{folder}/{name}", len(packs), first.resources, exclusive)
    variables = os.fsencode("".join(f"{name}={value}\0" for name, value in environment.items()))
    try:
        os.makedirs(f"{folder}/{INBOX}", exist_ok=True)
        os.mkdir(batch.folder)
        for index, pack in enumerate(packs, 1):
            files = JobFiles(batch.folder, index)
            with open(files.environment, "wb", opener=lambda path, how: os.open(path, how, 0o600)) as file:
                file.write(variables)
            Path(files.order).write_bytes(msgspec.json.encode(Order(pack, grace)))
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
        attempts, order = [], Path(JobFiles(batch.folder, index).order)
        # If a crash of the host left the order unwritten, no worker can read it either.
        with suppress(FileNotFoundError, msgspec.DecodeError):
            attempts = msgspec.json.decode(order.read_bytes(), type=Order).attempts
        yield index, {n: attempt for n, attempt in enumerate(attempts) if f"{index}.{n}" not in closed}


def portable(environment: Mapping[str, str]) -> dict[str, str]:
    """Return `environment` without the variables that must not travel to a node."""
    return {name: value for name, value in environment.items() if not _NOT_PASSED.fullmatch(name)}


def job_script(batch: Batch, index_variable: str, grace: float) -> str:
    """Return the bash that a job runs, which waits for the batch's files and then sources `start_script`.

    It is one line of ASCII with no single quote, which is all that every DRMAA library passes intact.
    """
    folder = re.sub(rb"[^\w/.-]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(batch.folder)).decode()
    index = f"${index_variable}" if batch.size > 1 else "1"
    return (
        f'printf -v batch "{folder}"; index={index}; '
        f"for ((n = 0; n < {ceil(grace)}; n++)); do "
        f'[ -e "$batch/{START}" -a -e "$batch/$index.json" ] && break; sleep 1; done; '
        f'exec >>"$batch/$index.log" 2>&1 && . "$batch/{START}"; exit 0'
    )


def start_script() -> bytes:
    """Return the bash that starts the worker with this process's Python."""
    lines = [
        *(f"export {name}={shlex.quote(os.environ[name])}" for name in _PYTHON_NEEDS if name in os.environ),
        # Each further arena reserves 64 MB, which counts against a limit on virtual memory.
        "export MALLOC_ARENA_MAX=1",
        f'exec {shlex.quote(sys.executable)} -P -m steps.worker "$batch" "$index" </dev/null',
    ]
    return os.fsencode("\n".join(lines) + "\n")
