"""What a worker does, whether it is a local process or a rank.

An order is a label and parcels. It gets one or more replies, each labelled (more, fault, cut).
"""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from steps.iterate.algorithm import Algorithm
from steps.iterate.faults import Bug, Loss, guarded
from steps.iterate.parcel import Frames, Parcel, encode, pack
from steps.iterate.reduction import nodes_within

LOAD, MAP, CLOSE = "load", "map", "close"

Message = tuple[Any, list[Parcel]]


class Link(Protocol):
    """Both methods raise Loss if the other end has gone."""

    def send(self, frames: Frames) -> None: ...

    def receive(self) -> Message: ...


class Worker:
    def __init__(self, make: Callable[[], Algorithm], name: str) -> None:
        self._make, self._name = make, name
        self._algorithm: Algorithm | None = None
        self._data: dict[int, Any] = {}

    def serve(self, link: Link) -> None:
        while True:
            order, parcels = link.receive()
            for reply in self.replies(order, parcels):
                link.send(encode(*reply))
            if order[0] == CLOSE:
                return

    def replies(self, order: tuple[Any, ...], parcels: list[Parcel]) -> Iterator[Message]:
        try:
            if order[0] == MAP:
                assert self._algorithm
                self._state = parcels[0].read_only()
                for cut, more, totals in self._algorithm.reducer.stream(self._nodes, self._map):
                    yield (more, None, cut), totals
                return
            if order[0] == LOAD:
                self._load(order[1])
            elif self._algorithm and (close := getattr(self._algorithm.instance, "close", None)):
                guarded("close()", close)
            yield (False, None, None), []
        except Bug as bug:
            fault = (Bug if order[0] == MAP else Loss)(f"{bug.summary} in {self._name}", bug.details)
            yield (False, fault, None), []

    def _load(self, share: range) -> None:
        self._algorithm = algorithm = self._make()
        self._nodes = nodes_within(share, (0, len(algorithm.partitions)))
        self._mapping = {index: f"map() of {algorithm.partitions[index]}" for index in share}
        self._users_map = algorithm.instance.map
        for index in share:
            partition = algorithm.partitions[index]
            self._data[index] = guarded(f"load() of {partition}", algorithm.instance.load, partition)

    def _map(self, index: int) -> Parcel:
        # Each partition opens the state anew, so that none sees what another did to it.
        state = guarded("unpickling the state", self._state.open)
        value = guarded(self._mapping[index], self._users_map, self._data[index], state)
        return pack(value, "what map() returned")
