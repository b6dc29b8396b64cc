"""Asking Slurm for its partitions, and for the limits of the user's account."""

from collections.abc import Callable
from contextlib import suppress

from schedulers.backends.base import Queue, Survey
from schedulers.backends.commands import BackendError
from schedulers.backends.spelling import read_clock
from steps.processes import own_user


def survey(run: Callable[..., str]) -> Survey:
    """Return a site's partitions and limits. `run` runs a command, and returns its output."""
    found, longest = Survey(), None
    # Without accounting there are no accounts, and no limits on them.
    with suppress(BackendError):
        longest = _add_account(found, run)
    nodes: dict[tuple[str, ...], list[list[str]]] = {}
    for line in run("sinfo", "--noheader", "--exact", "--format=%P|%a|%l|%c|%m|%G").splitlines():
        if len(fields := line.split("|")) == 6:
            nodes.setdefault(tuple(fields[:3]), []).append(fields[3:])
    for (name, state, time), kinds in nodes.items():
        cpus, memory_mb = (max(int(kind[n].rstrip("+")) for kind in kinds) for n in (0, 1))
        gpus = ", ".join(sorted({kind[2] for kind in kinds if "gpu" in kind[2]}))
        seconds = min(filter(None, (read_clock(time), longest)), default=None)
        found.queues.append(
            Queue(name.rstrip("*"), name.endswith("*"), state == "up", cpus, memory_mb, seconds, gpus)
        )
    return found


def _add_account(found: Survey, run: Callable[..., str]) -> int | None:
    """Add the user's default account and its limit on jobs. Return its limit on time."""

    def rows(*words: str) -> list[list[str]]:
        return [line.split("|") for line in run("sacctmgr", "-nP", "show", *words, seconds=15).splitlines()]

    user = own_user()
    associations = rows("association", f"user={user}", "format=Account,MaxSubmit,MaxWall,DefaultQOS,QOS")
    if not associations:
        return None
    default = next(iter(rows("user", user, "format=DefaultAccount")), [""])[0]
    account, most, wall, qos, allowed = next(
        (row for row in associations if row[0] == default), associations[0]
    )
    found.settings["account"] = account
    if others := sorted({row[0] for row in associations} - {account}):
        found.notes.append(f"Your other accounts: {', '.join(others)}")
    qos = qos or (allowed if allowed and "," not in allowed else "normal")
    limits = [[most, wall], *rows("qos", qos, "format=MaxSubmitPU,MaxWall")]
    found.max_jobs = min(filter(None, (int(row[0] or 0) for row in limits)), default=None)
    return min(filter(None, (read_clock(row[1]) for row in limits)), default=None)
