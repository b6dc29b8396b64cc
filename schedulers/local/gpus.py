"""The GPUs of this host, which tasks are given through CUDA_VISIBLE_DEVICES."""

import re
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from msgspec.structs import replace

from steps.attempt import Attempt

VISIBLE = "CUDA_VISIBLE_DEVICES"


def local_devices(named: Sequence[str], environment: Mapping[str, str]) -> list[str]:
    """Return the devices that the profile has `named`, or else that wf itself may see, or else all that there are."""
    if named:
        return list(named)
    if VISIBLE in environment:
        # CUDA stops at the first entry that is not a device, such as -1.
        listed = re.split(r"(?:^|,) *-\d", environment[VISIBLE])[0]
        return list(dict.fromkeys(one for one in listed.replace(",", " ").split() if one != "NoDevFiles"))
    with suppress(OSError, subprocess.TimeoutExpired):
        listing = subprocess.run(
            ["nvidia-smi", "-L"], capture_output=True, text=True, env=environment, timeout=30
        )
        return re.findall(r"^GPU (\d+):", listing.stdout, re.MULTILINE)
    return []


def with_devices(attempt: Attempt, devices: Sequence[str], running: Iterable[Attempt]) -> Attempt | None:
    """Return an attempt with the GPUs that it asks for, or None if too many are in use."""
    taken = {
        one for other in running if other.resources.gpus for one in other.env.get(VISIBLE, "").split(",")
    }
    given = [one for one in devices if one not in taken][: attempt.resources.gpus]
    return (
        replace(attempt, env=attempt.env | {VISIBLE: ",".join(given)})
        if len(given) == attempt.resources.gpus
        else None
    )
