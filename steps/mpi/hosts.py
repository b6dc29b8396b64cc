"""The hosts that a task may use: from a hostfile, or from the job that it runs in.

The slots of these nodes are CPUs. `layout` divides them by what a rank takes.
"""

import re
import socket
from collections import Counter
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path

from steps.mpi.placement import Host, MpiError

THIS_HOST = "localhost"
_HOST = re.compile(r"(\w[\w.@-]*)(?::(\d{1,6}))?", re.ASCII)
_SETTING = re.compile(r"(slots|max[_-]slots)=(\d{1,6})", re.ASCII)


class HostfileError(MpiError):
    def __init__(self, path: str, line: int, reason: str, hint: str) -> None:
        super().__init__(f"{path}:{line}: {reason}" if line else f"{path}: {reason}", hint)
        self.line, self.reason = line, reason


def read_hostfile(path: str) -> list[Host]:
    """Open MPI's format, and Hydra's `name:4`. The lines of one host add up."""
    example = "a line is like `node1 slots=4 max_slots=8`"
    try:
        lines = Path(path).read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        hint = "mend the profile's `hostfile`"
        raise HostfileError(path, 0, f"the hostfile cannot be read ({error.strerror})", hint) from None
    nodes: dict[str, Host] = {}
    for number, line in enumerate(lines, 1):
        if not (words := re.sub(r"\s*=\s*", "=", line.partition("#")[0]).split()):
            continue
        found = [_HOST.fullmatch(words[0]), *map(_SETTING.fullmatch, words[1:])]
        if None in found:
            raise HostfileError(path, number, f'"{words[found.index(None)]}" is not understood', example)
        host, *rest = filter(None, found)
        settings = {setting[1].replace("-", "_"): int(setting[2]) for setting in rest}
        most = settings.get("max_slots")
        slots = settings.get("slots", int(host[2]) if host[2] else 1 if most is None else most)
        if most is not None and slots > most:
            raise HostfileError(path, number, f"slots={slots} is more than max_slots={most}", example)
        if before := nodes.get(host[1]):
            is_unlimited = most is None and before.max_slots is None
            most = None if is_unlimited else (most or slots) + (before.max_slots or before.slots)
            slots += before.slots
        nodes[host[1]] = Host(host[1], slots, most)
    if not nodes:
        raise HostfileError(path, 0, "the hostfile names no host", example)
    return list(nodes.values())


def read_allocation(environment: Mapping[str, str]) -> list[Host]:
    cpus: Counter[str] = Counter()
    try:
        if names := environment.get("SLURM_JOB_NODELIST"):
            runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_JOB_CPUS_PER_NODE", ""))
            counts = [int(count) for count, times in runs for _ in range(int(times or 1))]
            cpus.update(dict(zip(_expanded(names), counts, strict=True)))
        elif path := environment.get("PE_HOSTFILE"):
            # A host has a line for each of its queues.
            for name, count, *_ in filter(None, map(str.split, Path(path).read_text().splitlines())):
                cpus[name] += int(count)
    except ValueError as error:
        raise MpiError(f"the job's list of nodes is not understood ({error})") from None
    if not cpus:
        raise MpiError("the job has no list of its nodes", "`mpi` needs Slurm or Grid Engine")
    return [Host(name, count) for name, count in cpus.items()]


def _expanded(names: str) -> Iterator[str]:
    """Slurm's `rack[1-2]n[08-10,15],login`."""
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", names):
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [list(_numbers(part)) if n % 2 else [part] for n, part in enumerate(parts)]
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> Iterator[str]:
    for first, _, last in (one.partition("-") for one in ranges.split(",")):
        yield from (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))


def is_same_host(one: str, other: str) -> bool:
    """A name without a domain matches one with it, and `localhost` this host's own."""
    one, other = (socket.gethostname() if name == THIS_HOST else name for name in (one, other))
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    return longer == shorter or longer.startswith(f"{shorter}.")
