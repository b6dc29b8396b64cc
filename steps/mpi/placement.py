"""Which node each rank goes to: one pure function, with three policies."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice


class MpiError(Exception):
    """Ranks cannot be placed or started. `hint` is the remedy."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(f"{message}: {hint}" if hint else message)
        self.message, self.hint = message, hint


@dataclass(frozen=True)
class Host:
    """A node, with how many ranks it has room for and how many it is running."""

    name: str
    slots: int
    max_slots: int | None = None  # The limit even with `oversubscribe`, if there is one.
    in_use: int = 0


@dataclass(frozen=True)
class Demand:
    """One program's ranks. If `ranks` is None it takes every free slot, and with no `hosts` it may use any node."""

    ranks: int | None = None
    hosts: tuple[str, ...] = ()


def place(
    nodes: Sequence[Host], programs: Sequence[Demand], map_by: str = "slot", oversubscribe: bool = False
) -> list[list[str]]:
    """Return, for each program, the node of each of its ranks. Raises MpiError if they do not fit."""
    if not nodes:
        raise MpiError("there are no nodes to place ranks on")
    if len(programs) > 1 and not all(program.ranks for program in programs):
        raise MpiError("with several programs, each needs `ranks`")
    dealer = _Dealer(nodes)
    policy = {"slot": dealer.by_slot, "node": dealer.by_node, "fill": dealer.by_filling}[map_by]
    placed = []
    for number, program in enumerate(programs, 1):
        allowed = dealer.allowed(program.hosts)
        free = sum(map(dealer.free, allowed))
        ranks = program.ranks or free or 1
        who = f"program {number}" if len(programs) > 1 else "it"
        where = f" on {', '.join(program.hosts)}" if program.hosts else ""
        wanted = f"{who} has {ranks} rank{'s' * (ranks != 1)}"
        if ranks > free and not oversubscribe:
            raise MpiError(
                f"{wanted}, but only {free} {'slot is' if free == 1 else 'slots are'} free{where}",
                "ask for fewer, or set `oversubscribe: true`",
            )
        chosen = [dealer.take(index) for index in islice(policy(allowed), ranks)]
        if len(chosen) < ranks:
            raise MpiError(f"{wanted}, but max_slots allows only {len(chosen)}{where}", "ask for fewer")
        placed.append(chosen)
    return placed


class _Dealer:
    """Deals ranks to nodes. Each `by_` policy yields one node's index at a time, and sees the load that `take` adds."""

    def __init__(self, nodes: Sequence[Host]) -> None:
        self._nodes = nodes
        self._load = [node.in_use for node in nodes]
        self._last = -1

    def allowed(self, hosts: Sequence[str]) -> list[int]:
        names = [node.name for node in self._nodes]
        if unknown := [host for host in hosts if host not in names]:
            raise MpiError(f"there is no host {', '.join(unknown)}", f"choose from {', '.join(names)}")
        named = [index for index, name in enumerate(names) if not hosts or name in hosts]
        if not (usable := [index for index in named if self._nodes[index].slots > 0]):
            hint = "a rank needs `cpus` CPUs on one node"
            raise MpiError(f"there are no slots on {', '.join(hosts or names)}", hint)
        return usable

    def take(self, index: int) -> str:
        self._load[index] += 1
        self._last = index
        return self._nodes[index].name

    def free(self, index: int) -> int:
        return self._room(index, self._nodes[index].slots - self._load[index])

    def by_slot(self, allowed: list[int]) -> Iterator[int]:
        order = _starting_at(self._last + 1, allowed)
        for index in order:
            yield from [index] * self.free(index)
        while order := [index for index in order if self._room(index, 1)]:
            for index in order:
                yield from [index] * self._room(index, self._nodes[index].slots)

    def by_node(self, allowed: list[int]) -> Iterator[int]:
        for has_room in (self.free, lambda index: self._room(index, 1)):
            order = _starting_at(self._last + 1, allowed)
            while order := [index for index in order if has_room(index)]:
                yield from order

    def by_filling(self, allowed: list[int]) -> Iterator[int]:
        for index in _starting_at(self._last, allowed):
            yield from [index] * self.free(index)
        # How many times over the most loaded node is booked. The first round brings the others up to it.
        level = max(-(-self._load[index] // self._nodes[index].slots) for index in allowed)
        while allowed := [index for index in allowed if self._room(index, 1)]:
            for index in allowed:
                yield from [index] * self._room(index, level * self._nodes[index].slots - self._load[index])
            level += 1

    def _room(self, index: int, wanted: int) -> int:
        limit = self._nodes[index].max_slots
        return max(0, wanted if limit is None else min(wanted, limit - self._load[index]))


def _starting_at(first: int, indices: list[int]) -> list[int]:
    return sorted(indices, key=lambda index: index < first)
