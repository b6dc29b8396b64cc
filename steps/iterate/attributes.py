"""What `initialize` and `update` keep in `self`, which a resumed run must have back."""

import pickle
from pathlib import PurePath
from typing import Any

from blake3 import blake3

from steps.iterate.faults import Bug
from steps.iterate.parcel import Parcel, pack
from steps.task import Task

_UNCHANGING = (str, bytes, int, float, type(None), PurePath, Task)
# A larger attribute, such as reference data, costs too much to examine every round.
_SMALL_BYTES = 1 << 12


class Attributes:
    """Those that are still as `__init__` left them are not saved: it makes them again, with today's paths."""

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
        return pack(
            (kept, sorted(self._changed.keys() - kept.keys())),
            f"what initialize() or update() keeps in self ({', '.join(kept)})",
        )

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
