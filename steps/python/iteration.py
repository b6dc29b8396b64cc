"""Starting the processes of an iteration, each a new interpreter with the same settings."""

import os
import sys
from typing import NoReturn

import msgspec
from msgspec.structs import replace

from steps.attempt import Attempt
from steps.threads import THREAD_VARIABLES, thread_settings

_DESCRIPTION = "iteration.json"


def settings_of(attempt: Attempt) -> dict[str, str]:
    """Return the variables that make an iteration reproducible. Only the step's fingerprinted `env` can change them."""
    # The order of a set of strings, and so of a sum over it, follows the hash seed. A library's sums follow its threads.
    own = {name: attempt.env[name] for name in ("PYTHONHASHSEED", *THREAD_VARIABLES) if name in attempt.env}
    return {"PYTHONHASHSEED": "0", **thread_settings(attempt.env, 1), **own}


def command_for(attempt: Attempt, role: str) -> list[str]:
    return [sys.executable, "-P", "-m", "steps.iterate.main", f"{attempt.folder}/{_DESCRIPTION}", role]


def become_first_process(attempt: Attempt) -> NoReturn:
    """Replace this process with a new interpreter that runs the iteration."""
    with open(f"{attempt.folder}/{_DESCRIPTION}", "wb") as file:
        file.write(msgspec.json.encode(replace(attempt, inputs={}, lists={})))
    os.execve(sys.executable, command_for(attempt, "first"), {**os.environ, **settings_of(attempt)})
