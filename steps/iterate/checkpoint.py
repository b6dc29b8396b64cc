"""The state after the latest round, kept so that no kill or crash can lose it.

Creating and renaming a file would cost more than a small round does. So three files are
overwritten in place, each with a digest. The latest is spared, for a kill in mid-write, and so is
the last one that was synced, for a machine that crashes.
"""

import contextlib
import os
import pickle
import struct
import time
from pathlib import PurePath
from typing import Any, NamedTuple

from blake3 import blake3

from steps.iterate.faults import Bug
from steps.iterate.parcel import Parcel, decode, encode, pack
from steps.task import Task

_FORMAT = b"wf-it-1\n"
# The format, the order of writing, the lengths of the head and of all frames, and their digest.
_HEADER = struct.Struct("<8sQQQ32s")
_SLOTS = (0, 1, 2)
_SYNC_SECONDS = 60.0
_BLOCK = 1 << 20
_UNCHANGING = (str, bytes, int, float, type(None), PurePath, Task)
# A larger attribute, such as reference data, costs too much to examine every round.
_SMALL_BYTES = 1 << 12


class Saved(NamedTuple):
    """What a checkpoint holds: an iteration after some number of rounds."""

    rounds: int
    done: bool  # If true, `state` is the result.
    state: Parcel
    attributes: Parcel | None  # What `initialize` and `update` have changed in `self`.


class Checkpoint:
    """Reads and writes the three state files in a task's checkpoint folder."""

    def __init__(self, folder: str) -> None:
        self._paths = [f"{folder}/wf-state-{slot}" for slot in _SLOTS]
        self._open: dict[int, int] = {}
        self._order = 0
        self._latest: int | None = None
        self._synced: int | None = None
        self._synced_at = time.monotonic()

    def read(self) -> Saved | None:
        """Return the latest state that is whole, or None."""
        orders = []
        for slot, path in enumerate(self._paths):
            with contextlib.suppress(FileNotFoundError, struct.error), open(path, "rb") as file:
                orders.append((_HEADER.unpack(file.read(_HEADER.size))[1], slot))
        for order, slot in sorted(orders, reverse=True):
            if saved := _read(self._paths[slot]):
                self._order, self._latest = order, slot
                self._sync()
                return saved
        return None

    def write(self, saved: Saved) -> None:
        parcels = [saved.state, saved.attributes] if saved.attributes else [saved.state]
        head, *arrays = encode(saved[:2], parcels)
        for slot in _SLOTS:
            if slot not in (self._latest, self._synced):
                break
        descriptor = self._descriptor(slot)
        self._order += 1
        digest = blake3(self._order.to_bytes(8) + head)
        end = _HEADER.size + len(head)
        for frame in arrays:
            # In blocks, so that each is still in the cache when it is written.
            for start in range(0, len(frame), _BLOCK):
                digest.update(block := frame[start : start + _BLOCK])
                end = _write(descriptor, block, end)
        header = _HEADER.pack(_FORMAT, self._order, len(head), end - _HEADER.size, digest.digest())
        _write(descriptor, header + head, 0)
        self._latest = slot
        if saved.done or time.monotonic() > self._synced_at + _SYNC_SECONDS:
            self._sync()

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])

    def _descriptor(self, slot: int) -> int:
        if slot not in self._open:
            self._open[slot] = os.open(self._paths[slot], os.O_WRONLY | os.O_CREAT, 0o666)
        return self._open[slot]

    def _sync(self) -> None:
        assert self._latest is not None
        os.fsync(self._descriptor(self._latest))
        self._synced, self._synced_at = self._latest, time.monotonic()


def _write(descriptor: int, content: Any, offset: int) -> int:
    while (written := os.pwrite(descriptor, content, offset)) < len(content):
        content, offset = memoryview(content)[written:], offset + written
    return offset + written


def _read(path: str) -> Saved | None:
    with open(path, "rb") as file:
        version, order, head_length, left, expected = _HEADER.unpack(file.read(_HEADER.size))
        digest = blake3(order.to_bytes(8))
        while left and (block := file.read(min(left, _BLOCK))):
            digest.update(block)
            left -= len(block)
        if version != _FORMAT or digest.digest() != expected:
            return None
        file.seek(_HEADER.size)
        (rounds, done), parcels = decode(file.read(head_length), file.readinto)
    return Saved(rounds, done, parcels[0], parcels[1] if parcels[1:] else None)


class Attributes:
    """Tracks what `initialize` and `update` keep in `self`, which a resumed run must have back.

    Attributes that are still as `__init__` left them are not saved: it makes them again, with today's paths.
    """

    def __init__(self, instance: object) -> None:
        self._instance = instance
        self._first = dict(_attributes(instance))
        self._changed: dict[str, None] = {}
        self._is_restored = False
        self._small: dict[str, bytes] = {}
        self._large: dict[str, bytes] = {}
        for name, value in self._first.items():
            if not isinstance(value, _UNCHANGING) and (pickled := _pickled(value)):
                (self._small if len(pickled) < _SMALL_BYTES else self._large)[name] = blake3(pickled).digest()

    def changed(self, rounds: int, done: bool) -> Parcel | None:
        """Return the attributes that have been set, edited or deleted since `__init__`, packed, or None if none has."""
        now = _attributes(self._instance)
        for name, value in now.items():
            if value is not self._first.get(name, self):
                self._changed[name] = None
        self._changed |= dict.fromkeys(self._first.keys() - now.keys())
        for name in self._edited(self._small, now):
            self._changed[name] = None
        if rounds <= 1 or done:
            for name in self._edited(self._large, now):
                if rounds > 1 and self._is_restored:
                    raise Bug(
                        f"update() changed self.{name} in place, and checkpoints missed that "
                        "because it is large: keep it in the state"
                    )
                self._changed[name] = None
        if not self._changed:
            return None
        kept = {name: now[name] for name in self._changed if name in now}
        deleted = sorted(self._changed.keys() - kept.keys())
        return pack((kept, deleted), f"what initialize() or update() keeps in self ({', '.join(kept)})")

    def restore(self, saved: Parcel | None) -> None:
        self._is_restored = True
        kept, deleted = saved.open() if saved else ({}, [])
        for name, value in kept.items():
            object.__setattr__(self._instance, name, value)
        for name in _attributes(self._instance).keys() & deleted:
            object.__delattr__(self._instance, name)
        self._changed |= dict.fromkeys([*kept, *deleted])

    def _edited(self, digests: dict[str, bytes], now: dict[str, Any]) -> list[str]:
        return [
            name
            for name, digest in digests.items()
            if name not in self._changed and blake3(_pickled(now.get(name))).digest() != digest
        ]


def _attributes(instance: object) -> dict[str, Any]:
    if not hasattr(instance, "__slots__"):
        return vars(instance)
    state: Any = object.__getstate__(instance) or {}
    return {**(state[0] or {}), **state[1]} if isinstance(state, tuple) else state


def _pickled(value: object) -> bytes:
    try:
        return pickle.dumps(value, 5)
    except Exception:
        return b""
