"""The rounds of an iteration: the loop and its workers, which are the same for local processes and for ranks.

The loop sends an order, which is a label and parcels. It gets one or more replies, each labelled (more, fault,
cut).
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from steps.iterate import Done
from steps.iterate.algorithm import Algorithm
from steps.iterate.checkpoint import Attributes, Checkpoint, Saved
from steps.iterate.faults import Bug, Fault, Loss, guarded
from steps.iterate.parcel import Frames, Parcel, encode, pack
from steps.iterate.reduction import Cut, Node, agreed, joined, nodes_within, shares
from steps.task import Task

LOAD, MAP, CLOSE = "load", "map", "close"

Message = tuple[Any, list[Parcel]]


class Link(Protocol):
    """A connection between the loop and one worker. Both methods raise Loss if the other end has gone."""

    def send(self, frames: Frames) -> None: ...

    def receive(self) -> Message: ...


class Worker:
    """Loads a share of the partitions, and then maps and reduces them in each round."""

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


class Team(Protocol):
    """The `size` workers of an iteration: local processes, or MPI ranks."""

    size: int

    def start(self, index: int) -> Link: ...

    def replace(self, index: int, loss: Loss) -> Link:
        """Start a worker in place of one that was lost. Raises if it cannot be replaced."""

    def warn_of(self, fault: Fault) -> None: ...


class _WorkerHandle:
    """The loop's view of one worker: its link, its partitions, and whether it owes a reply."""

    def __init__(self, link: Link, share: range, nodes: list[Node]) -> None:
        self.link, self.share, self.nodes = link, share, nodes
        self.is_loaded = self.owes_reply = False
        self.loss: Loss | None = None

    def send(self, frames: Frames) -> None:
        try:
            self.link.send(frames)
        except Loss as loss:
            self.loss = loss
            raise
        self.owes_reply = True

    def receive(self) -> tuple[Cut | None, list[Parcel]]:
        try:
            (self.owes_reply, fault, cut), parcels = self.link.receive()
            if fault:
                raise fault
        except Loss as loss:
            self.owes_reply, self.loss = False, loss
            raise
        return cut, parcels


class Loop:
    """Runs the rounds: has the workers map and reduce, calls `update`, and saves a checkpoint after each."""

    def __init__(self, algorithm: Algorithm, checkpoint: Checkpoint, task: Task) -> None:
        self._algorithm, self._checkpoint, self._task = algorithm, checkpoint, task
        self._attributes = Attributes(algorithm.instance)
        self._root = (0, len(algorithm.partitions))
        self._members: list[_WorkerHandle] = []
        self.saved: Saved | None = None

    def resume(self) -> None:
        self.saved = self._checkpoint.read()
        if self.saved:
            guarded("unpickling the checkpoint", self._attributes.restore, self.saved.attributes)
            self._task.report(round=self.saved.rounds)

    @property
    def is_done(self) -> bool:
        return bool(self.saved and self.saved.done)

    def check_rounds(self) -> None:
        limit = self._algorithm.iteration.max_rounds
        if self.saved and not self.saved.done and self.saved.rounds >= limit:
            raise Bug(
                f"it was not done after {self.saved.rounds} rounds. "
                f"Raise `max_rounds` (now {limit}) and run again to go on from there"
            )

    def run(self, team: Team) -> None:
        """Run rounds until the checkpoint holds the result."""
        self._team, instance = team, self._algorithm.instance
        try:
            for index, share in enumerate(shares(self._root[1], team.size)):
                self._members.append(_WorkerHandle(team.start(index), share, nodes_within(share, self._root)))
            saved = self.saved or self._save(0, guarded("initialize()", instance.initialize), "initialize()")
            while not saved.done:
                self.check_rounds()
                self._task.report(round=saved.rounds + 1)
                try:
                    total = self._total(saved.state)
                    state = guarded("update()", _update, instance, saved.state, total)
                except Bug as bug:
                    raise Bug(f"in round {saved.rounds + 1}, {bug.summary}", bug.details) from None
                saved = self._save(saved.rounds + 1, state, "update()")
                del state, total
        except Bug:
            self._close_workers()
            raise
        finally:
            self._checkpoint.close()
        for fault in self._close_workers():
            team.warn_of(fault)

    def finish(self) -> None:
        assert self.saved and self.saved.done
        self._checkpoint.close()
        result = self.saved.state
        guarded("finish()", lambda: self._algorithm.instance.finish(result.open()))

    def _save(self, rounds: int, state: Any, method: str) -> Saved:
        done = isinstance(state, Done)
        if state is None and rounds:
            raise Bug("update() returned None. It must return the next state, or steps.Done(result)")
        parcel = pack(state.result if done else state, f"what {method} returned")
        self.saved = saved = Saved(rounds, done, parcel, self._attributes.changed(rounds, done))
        try:
            self._checkpoint.write(saved)
        except OSError as error:
            raise Bug(f"the checkpoint cannot be written: {error.strerror}") from None
        return saved

    def _total(self, state: Parcel) -> Parcel:
        order = encode((MAP,), [state])
        while True:
            try:
                return self._round(order, self._loaded())
            except Loss:
                self._recover()

    def _loaded(self) -> list[_WorkerHandle]:
        working = [member for member in self._members if member.share]
        for member in working:
            if not member.is_loaded:
                member.send(encode((LOAD, member.share)))
                member.is_loaded = True
        for member in working:
            if member.owes_reply:
                member.receive()
        return working

    def _round(self, order: Frames, members: list[_WorkerHandle]) -> Parcel:
        for member in members:
            member.send(order)
        return joined(self._chunks(members))

    def _chunks(self, members: list[_WorkerHandle]) -> Iterator[tuple[Cut | None, Parcel]]:
        index = 0
        while members[0].owes_reply:
            parts: dict[Node, Parcel] = {}
            cuts = []
            for member in members:
                cut, parcels = member.receive()
                cuts.append(cut)
                parts.update(zip(member.nodes, parcels, strict=True))
            cut = agreed(cuts)
            yield cut, self._algorithm.reducer.fold(self._root, parts, index if cut else None)
            index += 1

    def _recover(self) -> None:
        """Replace lost workers, and discard the broken round's replies, so that no partition counts twice."""
        self._replace_lost()
        for member in self._members:
            with contextlib.suppress(Loss):
                while member.owes_reply:
                    member.receive()
        self._replace_lost()

    def _replace_lost(self) -> None:
        for index, member in enumerate(self._members):
            if member.loss:
                link = self._team.replace(index, member.loss)
                self._members[index] = _WorkerHandle(link, member.share, member.nodes)

    def _close_workers(self) -> list[Loss]:
        """Tell the idle workers to close, and return the losses met. One still at a failed round is not waited for."""
        idle = [member for member in self._members if not member.owes_reply and not member.loss]
        for member in idle:
            with contextlib.suppress(Loss):
                member.send(encode((CLOSE,)))
        for member in idle:
            with contextlib.suppress(Loss):
                if member.owes_reply:
                    member.receive()
        return [member.loss for member in idle if member.loss]


def _update(instance: Any, state: Parcel, total: Parcel) -> Any:
    return instance.update(state.open(), total.open())
