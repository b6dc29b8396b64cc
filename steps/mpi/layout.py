"""Finding the hosts that a task may use, from a hostfile or its job, and laying its ranks out on them.

A host's slots are CPUs as they are read. `lay_out` divides them by the CPUs that a rank takes.
"""

import re
import socket
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, product
from pathlib import Path

from steps.attempt import Mpi, Program, RankRequest, Resources
from steps.mpi.placement import Demand, Host, MpiError, place

THIS_HOST = "localhost"
_HOST = re.compile(r"(\w[\w.@-]*)(?::(\d{1,6}))?", re.ASCII)
_SETTING = re.compile(r"(slots|max[_-]slots)=(\d{1,6})", re.ASCII)


class HostfileError(MpiError):
    """A hostfile cannot be used. `line` is 0 if the fault is in no one line."""

    def __init__(self, path: str, line: int, reason: str, hint: str) -> None:
        super().__init__(f"{path}:{line}: {reason}" if line else f"{path}: {reason}", hint)
        self.line, self.reason = line, reason


def read_hostfile(path: str) -> list[Host]:
    """Read a hostfile in Open MPI's format, or Hydra's `name:4`. The lines of one host add up."""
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
    """Return the hosts of the Slurm or Grid Engine job that this process is in."""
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
    """Yield the names in a Slurm host list, such as `rack[1-2]n[08-10,15],login`."""
    for pattern in re.findall(r"(?:[^,\[]|\[[^\]]*\])+", names):
        parts = re.split(r"\[(.*?)\]", pattern)
        choices = [list(_numbers(part)) if n % 2 else [part] for n, part in enumerate(parts)]
        yield from map("".join, product(*choices))


def _numbers(ranges: str) -> Iterator[str]:
    for first, _, last in (one.partition("-") for one in ranges.split(",")):
        yield from (str(n).zfill(len(first)) for n in range(int(first), int(last or first) + 1))


def is_same_host(one: str, other: str) -> bool:
    """Return whether two names mean one host. The domain may be left out, and `localhost` is this host."""
    one, other = (socket.gethostname() if name == THIS_HOST else name for name in (one, other))
    shorter, longer = sorted((one.lower(), other.lower()), key=len)
    return longer == shorter or longer.startswith(f"{shorter}.")


def local_hosts(hostfile: str | None, cpus: int) -> list[Host]:
    return read_hostfile(hostfile) if hostfile else [Host(THIS_HOST, cpus)]


def lay_out(
    hosts: Sequence[Host], asked: Resources, mpi: Mpi, busy_cpus: Mapping[str, int] | None = None
) -> list[list[str]]:
    """Return, for each program, the host of each rank. Raises MpiError if they do not fit."""
    span = asked.span or RankRequest()
    busy_cpus = busy_cpus or {}
    nodes = [_in_ranks(host, asked.cpus, span.per_node, busy_cpus.get(host.name, 0)) for host in hosts]
    if asked.hosts:
        allowed = _as_listed(asked.hosts, nodes)
        # Called only to raise the error about a host that is not there.
        place(nodes, [Demand(1, allowed)], oversubscribe=True)
        nodes = [node for node in nodes if node.name in allowed]
    programs = [Demand(one.ranks or span.ranks, _as_listed(one.hosts, nodes)) for one in mpi.programs]
    if span.nodes:
        nodes = _chosen(nodes, span, {host for program in programs for host in program.hosts})
    return place(nodes, programs or [Demand(span.ranks)], mpi.map_by, mpi.oversubscribe)


def every_slot(hosts: Sequence[Host], asked: Resources) -> int:
    """Return how many ranks a task gets if it names no number."""
    named = asked.span.hosts if asked.span else ()
    return len(lay_out(hosts, asked, Mpi(programs=(Program((), hosts=named),)))[0])


def describe(placed: Sequence[Sequence[str]]) -> str:
    """Return a placement as text, such as `0-1 on a, 2 on b | 3-5 on a`."""
    rank, programs = 0, []
    for hosts in placed:
        ranks: dict[str, list[str]] = {}
        for host, run in groupby(hosts):
            first, rank = rank, rank + len(list(run))
            ranks.setdefault(host, []).append(f"{first}-{rank - 1}" if rank - first > 1 else str(first))
        programs.append(", ".join(f"{','.join(runs)} on {host}" for host, runs in ranks.items()))
    return " | ".join(programs)


def _in_ranks(host: Host, cpus: int, per_node: int | None, busy_cpus: int) -> Host:
    most = None if host.max_slots is None else host.max_slots // cpus
    node = Host(host.name, host.slots // cpus, most, -(-busy_cpus // cpus))
    if per_node:
        limit = node.in_use + per_node
        return replace(node, max_slots=limit if most is None else min(most, limit))
    return node


def _as_listed(names: Sequence[str], nodes: Sequence[Host]) -> tuple[str, ...]:
    listed = [node.name for node in nodes]
    return tuple(
        name if name in listed else next((one for one in listed if is_same_host(one, name)), name)
        for name in names
    )


def _chosen(nodes: list[Host], span: RankRequest, named: set[str]) -> list[Host]:
    """Choose `span.nodes` of the nodes: those that programs name, and then those with most room."""
    assert span.nodes
    usable = [node for node in nodes if node.slots]
    if len(usable) < span.nodes:
        have = "there is only 1" if len(usable) == 1 else f"there are only {len(usable)}"
        raise MpiError(f"it asks for {span.nodes} nodes, but {have}", "name more in the profile's `hostfile`")
    best = sorted(usable, key=lambda node: (node.name not in named, node.in_use - node.slots))[: span.nodes]
    nodes = [node for node in usable if node in best]
    if named or not span.ranks or span.ranks > sum(max(0, node.slots - node.in_use) for node in nodes):
        return nodes
    # Even shares, or the first node would take the ranks of the last.
    shares = Counter(place(nodes, [Demand(span.ranks)], "node")[0])
    if len(shares) < span.nodes:
        raise MpiError(f"it asks for {span.nodes} nodes, but its ranks find room on {len(shares)}")
    return [replace(node, slots=node.in_use + shares[node.name]) for node in nodes]
