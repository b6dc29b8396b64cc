"""How a job gets from the scheduler's bare shell to a worker with the submitter's environment."""

import os
import re
import shlex
import sys
from collections.abc import Mapping
from math import ceil

from schedulers.backends.base import Batch
from steps.processes import OF_ONE_HOST

START = "start.sh"

# These describe the submitting host, or a job that wf itself runs in. The node's own values win.
_NOT_PASSED = re.compile(
    rf"{OF_ONE_HOST}|JOB_(ID|NAME|SCRIPT)|NSLOTS|NHOSTS|NQUEUES|QUEUE|PE|PE_HOSTFILE|RESTARTED|REQUEST|REQNAME|ARC"
    r"|SGE_(?!ROOT$|CELL$|\w+_PORT$)\w+|SLURM_(?!CONF$)\w+|SLURMD_\w+|PBS_\w+|LSB_\w+|PMIX?_\w+"
)
_PYTHON_NEEDS = ("LD_LIBRARY_PATH", "PYTHONHOME", "PYTHONPATH", "PYTHONUSERBASE", "LANG", "LC_ALL")


def portable(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if not _NOT_PASSED.fullmatch(name)}


def job_script(batch: Batch, index_variable: str, grace: float) -> str:
    """One line of ASCII with no single quote, which is all that every DRMAA library passes intact."""
    folder = re.sub(rb"[^\w/.-]", lambda byte: b"\\%03o" % byte[0][0], os.fsencode(batch.folder)).decode()
    index = f"${index_variable}" if batch.size > 1 else "1"
    return (
        f'printf -v batch "{folder}"; index={index}; '
        f"for ((n = 0; n < {ceil(grace)}; n++)); do "
        f'[ -e "$batch/{START}" -a -e "$batch/$index.json" ] && break; sleep 1; done; '
        f'exec >>"$batch/$index.log" 2>&1 && . "$batch/{START}"; exit 0'
    )


def start_script() -> bytes:
    exports = [
        f"export {name}={shlex.quote(os.environ[name])}" for name in _PYTHON_NEEDS if name in os.environ
    ]
    lines = [
        *exports,
        # Each further arena reserves 64 MB, which counts against a limit on virtual memory.
        "export MALLOC_ARENA_MAX=1",
        f'exec {shlex.quote(sys.executable)} -P -m steps.worker "$batch" "$index" </dev/null',
    ]
    return os.fsencode("\n".join(lines) + "\n")
