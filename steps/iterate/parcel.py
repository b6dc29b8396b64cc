"""Values on their way to another process or to a checkpoint: a pickle, with its NumPy arrays beside it.

Every value is packed, even one that stays in its process. So the user's code is given the same
thing however the partitions are shared out, and whether or not the run was resumed.

Stored checkpoints name this module and its classes, so none of them may be renamed.
"""

import copyreg
import io
import pickle
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from steps.iterate.faults import Bug

# Under protocol 5, an array that was read-only would come back so.
_PROTOCOL = 4
# An array of fewer bytes travels inside its message's head.
_INLINE_BYTES = 1 << 14

# A message's head, and then each of its large arrays as bytes.
Frames = list[Any]


class Parcel(NamedTuple):
    """A packed value: its pickle, and the NumPy arrays that were taken out of it."""

    # Empty for a value that is just one array.
    skeleton: bytes
    arrays: list[Any]

    def open(self) -> Any:
        """Unpickle a new value, whose arrays share memory with the parcel's."""
        if not self.skeleton:
            return self.arrays[0].view()
        if not self.arrays:
            return pickle.loads(self.skeleton)
        unpickler = _Unpickler(io.BytesIO(self.skeleton))
        unpickler.arrays = self.arrays
        return unpickler.load()

    def read_only(self) -> "Parcel":
        views = [array.view() for array in self.arrays]
        for view in views:
            view.setflags(write=False)
        return Parcel(self.skeleton, views)


def _array_at(index: int) -> Any:
    """Stand for an array in a pickle. This is never called: _Unpickler puts the array in its place."""


class _Unpickler(pickle.Unpickler):
    arrays: list[Any]

    def find_class(self, module: str, name: str) -> Any:
        if name == _array_at.__name__ and module == __name__:
            arrays = self.arrays
            return lambda index: arrays[index].view()
        return super().find_class(module, name)


def _is_plain(array: Any) -> bool:
    return bool(array.ndim and array.dtype.kind in "biufc")


def pack(value: Any, what: str) -> Parcel:
    """Pack a copy of a value, since the user's code may reuse its buffers. `what` names it in an error."""
    numpy = sys.modules.get("numpy")
    if numpy and type(value) is numpy.ndarray and _is_plain(value):
        return Parcel(b"", [value.copy()])
    arrays: list[Any] = []

    def take_out(array: Any) -> Any:
        if not _is_plain(array):
            return array.__reduce__()
        arrays.append(array.copy())
        return _array_at, (len(arrays) - 1,)

    try:
        if not numpy:
            return Parcel(pickle.dumps(value, _PROTOCOL), arrays)
        pickler = pickle.Pickler(file := io.BytesIO(), _PROTOCOL)
        pickler.dispatch_table = {**copyreg.dispatch_table, numpy.ndarray: take_out}
        pickler.dump(value)
    except Exception as error:
        raise Bug(f"{what} cannot be pickled: {error}") from None
    return Parcel(file.getvalue(), arrays)


def encode(label: Any, parcels: Sequence[Parcel] = ()) -> Frames:
    """Return a message as frames to send or store: a head, and then each large array."""
    frames: Frames = [b""]
    described = []
    for skeleton, arrays in parcels:
        entries: list[Any] = []
        for array in arrays:
            if array.nbytes < _INLINE_BYTES:
                entries.append((array.shape, array.dtype.str, bytearray(array.data)))
            else:
                entries.append((array.shape, array.dtype.str, None))
                frames.append(_bytes_of(array))
        described.append((skeleton, entries))
    frames[0] = pickle.dumps((label, described), 5)
    return frames


def decode(head: bytes | bytearray, fill: Callable[[Any], object]) -> tuple[Any, list[Parcel]]:
    """Return the label and parcels that `encode` was given. `fill` reads the next frame into a buffer of its size."""
    label, described = pickle.loads(head)
    parcels = []
    for skeleton, entries in described:
        arrays = []
        for shape, dtype, content in entries:
            # The user's code may have made its arrays in another process.
            arrays.append((sys.modules.get("numpy") or __import__("numpy")).ndarray(shape, dtype, content))
            if content is None:
                fill(_bytes_of(arrays[-1]))
        parcels.append(Parcel(skeleton, arrays))
    return label, parcels


def _bytes_of(array: Any) -> Any:
    return array.reshape(-1).view("u1").data
