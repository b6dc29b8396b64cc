"""The parts of a request that several back ends write or read alike: GPUs, times and sizes."""

import re

from schedulers.backends.commands import BackendError
from schedulers.profile import Profile
from steps.attempt import Resources

NO_RANKS = "on a cluster `mpi` needs `ranks`", "add it, as in `mpi: {ranks: 4}`"
_MB_IN = {"": 2**-20, "K": 2**-10, "M": 1, "G": 2**10, "T": 2**20}


def gpu_options(asked: Resources, profile: Profile, plain: str = "", typed: str | None = None) -> str:
    """Return the options for a task's GPUs: the profile's, or else the system's usual ones without and with a type."""
    if not asked.gpus:
        return ""
    template = (profile.gpus.typed_request or typed) if asked.gpu_type else (profile.gpus.request or plain)
    if template is None:
        raise BackendError(
            "wf does not know how this site asks for a `gpu_type`: set the profile's gpus.typed_request"
        )
    return template.replace("{gpus}", str(asked.gpus)).replace("{gpu_type}", asked.gpu_type or "")


def clock(seconds: int) -> str:
    return f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}"


def read_clock(text: str) -> int | None:
    """Return the seconds in `[DAYS-][[HOURS:]MINUTES:]SECONDS`, or None for anything else, such as "infinite"."""
    if not (found := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", text.strip())):
        return None
    parts = reversed(found[2].split(":"))
    return int(found[1] or 0) * 86400 + sum(int(part) * int(60**place) for place, part in enumerate(parts))


def read_megabytes(text: str) -> float | None:
    """Return the megabytes in a size such as `3.9G` or `4000kb`, or None for anything else. A bare number is bytes."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?)([KMGT]?)B?", text.strip().upper())
    return float(found[1]) * _MB_IN[found[2]] if found else None
