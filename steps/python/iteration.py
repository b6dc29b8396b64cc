"""Starting the processes of an iteration, each a new interpreter with the same settings."""

import os
import sys
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from steps.attempt import Attempt

_DESCRIPTION = "iteration.json"
# The order of a set of strings, and so of a sum over it, follows the hash seed. A library's sums
# follow its threads, of which it starts as many as it sees CPUs.
_REPRODUCIBLE = {
    "PYTHONHASHSEED": "0",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "VECLIB_MAXIMUM_THREADS": "1",
}


def settings_of(attempt: Attempt) -> dict[str, str]:
    """Return the variables that make an iteration reproducible. Only the step's fingerprinted `env` can change them."""
    threads = attempt.env.get("OMP_NUM_THREADS", "1")
    defaults = {name: threads if name.endswith("THREADS") else value for name, value in _REPRODUCIBLE.items()}
    return {name: attempt.env.get(name, value) for name, value in defaults.items()}


def command_for(attempt: Attempt, role: str) -> list[str]:
    return [sys.executable, "-P", "-m", "steps.iterate.main", f"{attempt.folder}/{_DESCRIPTION}", role]


def become_first_process(attempt: Attempt) -> NoReturn:
    """Replace this process with a new interpreter that runs the iteration."""
    with open(f"{attempt.folder}/{_DESCRIPTION}", "wb") as file:
        file.write(msgspec.json.encode(replace(attempt, inputs={}, lists={})))
    os.execve(sys.executable, command_for(attempt, "first"), {**os.environ, **settings_of(attempt)})
