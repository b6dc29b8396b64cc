"""From a task's request and the hosts at hand to the place of each of its ranks."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby

from steps.attempt import Mpi, Program, RankRequest, Resources
from steps.mpi.hosts import THIS_HOST, is_same_host, read_hostfile
from steps.mpi.placement import Demand, Host, MpiError, place


def local_hosts(hostfile: str | None, cpus: int) -> list[Host]:
    return read_hostfile(hostfile) if hostfile else [Host(THIS_HOST, cpus)]


def lay_out(
    hosts: Sequence[Host], asked: Resources, mpi: Mpi, busy_cpus: Mapping[str, int] | None = None
) -> list[list[str]]:
    """For each program, the host of each rank."""
    span = asked.span or RankRequest()
    nodes = [
        _in_ranks(host, asked.cpus, span.per_node, (busy_cpus or {}).get(host.name, 0)) for host in hosts
    ]
    if asked.hosts:
        allowed = _as_listed(asked.hosts, nodes)
        # For its error about a host that is not there.
        place(nodes, [Demand(1, allowed)], oversubscribe=True)
        nodes = [node for node in nodes if node.name in allowed]
    programs = [Demand(one.ranks or span.ranks, _as_listed(one.hosts, nodes)) for one in mpi.programs]
    if span.nodes:
        nodes = _chosen(nodes, span, {host for program in programs for host in program.hosts})
    return place(nodes, programs or [Demand(span.ranks)], mpi.map_by, mpi.oversubscribe)


def every_slot(hosts: Sequence[Host], asked: Resources) -> int:
    """How many ranks a task gets that names no number."""
    named = asked.span.hosts if asked.span else ()
    return len(lay_out(hosts, asked, Mpi(programs=(Program((), hosts=named),)))[0])


def describe(placed: Sequence[Sequence[str]]) -> str:
    """As in `0-1 on a, 2 on b | 3-5 on a`."""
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
    """`span.nodes` of them: those that programs name, and then those with most room."""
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
