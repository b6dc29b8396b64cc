"""The fixed tree over the partitions, and reducing along it, whole or in chunks.

The tree halves the partitions again and again, so it depends on nothing but their number.
"""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from steps.iterate.faults import Bug, guarded
from steps.iterate.parcel import Parcel, pack

# A node of the tree: the partitions from the first number up to the second.
Node = tuple[int, int]

_PROBED_ROWS = 64
_NOT_ELEMENTWISE = "reduce() does not work element by element, which `chunk_size` needs: remove `chunk_size`"


def halves(node: Node) -> tuple[Node, Node]:
    middle = (node[0] + node[1]) // 2
    return (node[0], middle), (middle, node[1])


def shares(partitions: int, workers: int) -> list[range]:
    """Return the partitions of each worker. The first has the fewest, since it may also coordinate."""
    busy = min(workers, partitions)
    even = [range(index * partitions // busy, (index + 1) * partitions // busy) for index in range(busy)]
    return even + [range(0)] * (workers - busy)


def nodes_within(share: range, node: Node) -> list[Node]:
    """Return the largest subtrees that lie within a share, from left to right."""
    if node[1] <= share.start or share.stop <= node[0]:
        return []
    if share.start <= node[0] and node[1] <= share.stop:
        return [node]
    return [inside for half in halves(node) for inside in nodes_within(share, half)]


class Cut(NamedTuple):
    """How a value is cut into chunks: every array into the same runs of rows."""

    rows: int
    chunks: int
    shapes: list[tuple[int, ...]]


def agreed(cuts: Iterable[Cut | None]) -> Cut | None:
    """Return the one way in which all the values were cut. Raises Bug if they differ."""
    first, *others = cuts
    if any(cut != first for cut in others):
        raise Bug("with `chunk_size`, map() and reduce() must always return arrays of the same shapes")
    return first


class Reducer:
    """Applies the user's `reduce` along the tree, so that the result does not depend on the number of workers."""

    def __init__(self, reduce: Callable[[Any, Any], Any], chunk_size: int | None) -> None:
        self._reduce, self._chunk_size = reduce, chunk_size

    def stream(
        self, nodes: Sequence[Node], mapped: Callable[[int], Parcel]
    ) -> Iterator[tuple[Cut | None, bool, list[Parcel]]]:
        """Yield (cut, whether more follow, the nodes' totals) for each chunk, reducing it only when it is asked for."""
        parts = {}
        for node in nodes:
            for part in halves(node) if node[1] - node[0] > 1 else (node,):
                parts[part] = self._total(part, mapped)
        cut = agreed(map(self._cut, parts.values())) if self._chunk_size else None
        if cut is None:
            yield None, False, [self.fold(node, parts) for node in nodes]
            return
        for index in range(cut.chunks):
            rows = slice(index * cut.rows, (index + 1) * cut.rows)
            chunk = {node: _rows(parcel, rows) for node, parcel in parts.items()}
            yield cut, index + 1 < cut.chunks, [self.fold(node, chunk, index) for node in nodes]

    def fold(self, node: Node, parts: Mapping[Node, Parcel], chunk: int | None = None) -> Parcel:
        """Return a node's total, from parts that cover it. They are whole values, or the chunks numbered `chunk`."""
        if node in parts:
            return parts[node]
        first, second = halves(node)
        left, right = self.fold(first, parts, chunk), self.fold(second, parts, chunk)
        return self._pair(left, right) if chunk is None else self._pair_of_chunks(left, right, chunk == 0)

    def _total(self, node: Node, mapped: Callable[[int], Parcel]) -> Parcel:
        if node[1] - node[0] == 1:
            return mapped(node[0])
        return joined((cut, parcels[0]) for cut, _, parcels in self.stream([node], mapped))

    def _cut(self, parcel: Parcel) -> Cut | None:
        if not self._chunk_size or not parcel.arrays:
            return None
        shapes = _shapes(parcel)
        rows = max(1, self._chunk_size // max(1, *(math.prod(shape[1:]) for shape in shapes)))
        chunks = -(-shapes[-1][0] // rows)
        return Cut(rows, chunks, shapes) if chunks > 1 else None

    def _pair(self, left: Parcel, right: Parcel) -> Parcel:
        return pack(guarded("reduce()", self._open_and_reduce, left, right), "what reduce() returned")

    def _open_and_reduce(self, left: Parcel, right: Parcel) -> Any:
        return self._reduce(left.open(), right.open())

    def _pair_of_chunks(self, left: Parcel, right: Parcel, probe: bool) -> Parcel:
        """Reduce two chunks, and check that `reduce` works element by element: `chunk_size` is not fingerprinted."""
        shapes = _shapes(left)
        rows = slice(min(_PROBED_ROWS, shapes[-1][0] // 2) if probe else 0)
        expected = self._pair(_copy(_rows(left, rows)), _copy(_rows(right, rows))) if rows.stop else None
        result = self._pair(left, right)
        if _shapes(result) != shapes or (expected and not _same(expected, _rows(result, rows))):
            raise Bug(_NOT_ELEMENTWISE)
        return result


def joined(chunks: Iterator[tuple[Cut | None, Parcel]]) -> Parcel:
    """Join chunks into one value. Each is copied as it comes, so that the next can use its memory."""
    cut, first = next(chunks)
    if cut is None:
        return first
    import numpy

    # reduce() may reorder the arrays, so which is how long shows only at the end. Spare rows are never touched.
    longest = {shape[1:]: shape for shape in cut.shapes}
    arrays = [numpy.empty(longest[array.shape[1:]], array.dtype) for array in first.arrays]
    ends = [0] * len(arrays)
    for _, chunk in itertools.chain([(cut, first)], chunks):
        if chunk.skeleton != first.skeleton:
            raise Bug(_NOT_ELEMENTWISE)
        for index, (whole, part) in enumerate(zip(arrays, chunk.arrays, strict=True)):
            if (part.dtype, part.shape[1:]) != (whole.dtype, whole.shape[1:]):
                raise Bug(_NOT_ELEMENTWISE)
            whole[ends[index] : ends[index] + len(part)] = part
            ends[index] += len(part)
    return Parcel(first.skeleton, [whole[:end] for whole, end in zip(arrays, ends, strict=True)])


def _shapes(parcel: Parcel) -> list[tuple[int, ...]]:
    return sorted(array.shape for array in parcel.arrays)


def _rows(parcel: Parcel, rows: slice) -> Parcel:
    return Parcel(parcel.skeleton, [array[rows] for array in parcel.arrays])


def _copy(parcel: Parcel) -> Parcel:
    return Parcel(parcel.skeleton, [array.copy() for array in parcel.arrays])


def _same(one: Parcel, other: Parcel) -> bool:
    import numpy

    return one.skeleton == other.skeleton and all(
        numpy.array_equal(first, second, equal_nan=True)
        for first, second in zip(one.arrays, other.arrays, strict=True)
    )
