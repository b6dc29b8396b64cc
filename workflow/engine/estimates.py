"""Estimating the memory and time that a task needs, from what its step's other tasks used."""

from collections.abc import Sequence
from math import ceil
from statistics import fmean

from workflow.state.samples import Sample

# With fewer samples than this, the margin on memory is the wider one.
MANY = 20
_MEMORY_MARGIN, _EARLY_MEMORY_MARGIN, _TIME_MARGIN = 1.08, 1.25, 2.0
# The job's own Python, and the least address space in which common tools start.
_WORKER_MB, _LEAST_RESERVED_MB = 64, 1024
_LEAST_SECONDS = 600
# The share of the samples that an estimate covers before its margin, so that one freak does not raise every request.
_COVERED = 0.98
_MOST_EXTRAPOLATION = 4


class Trend:
    """A rising line through (input size, amount) points, scaled up to cover nearly all of them."""

    def __init__(self, points: Sequence[tuple[int, float]]) -> None:
        sizes, amounts = [size for size, _ in points], [max(amount, 0.001) for _, amount in points]
        self._smallest, self._largest, self._least = min(sizes), max(sizes), min(amounts)
        self._slope, self._intercept = 0.0, max(amounts)
        # Least squares of the relative errors, since a task's use varies in proportion to its size.
        weights = [amount**-2 for amount in amounts]
        mean_size, mean_amount = fmean(sizes, weights), fmean(amounts, weights)
        offsets = [size - mean_size for size in sizes]
        rise = fmean(
            [offset * (amount - mean_amount) for offset, amount in zip(offsets, amounts, strict=True)],
            weights,
        )
        if self._smallest < self._largest and rise > 0:
            self._slope = rise / fmean([offset**2 for offset in offsets], weights)
            self._intercept = mean_amount - self._slope * mean_size
        ratios = sorted(amount / self._line(size) for size, amount in zip(sizes, amounts, strict=True))
        self._scale = ratios[ceil(_COVERED * len(ratios)) - 1]

    def _line(self, size: int) -> float:
        return max(self._least, self._intercept + self._slope * max(size, self._smallest))

    def at(self, size: int) -> float:
        amount, top = self._line(size), self._line(self._largest)
        # Inputs that were all much alike say nothing of a larger one, so it is taken to need more in proportion.
        if size > self._largest and self._largest <= 1.5 * self._smallest:
            amount = max(amount, top * size / max(self._largest, 1))
        return self._scale * min(amount, _MOST_EXTRAPOLATION * top)


class Estimate:
    """What a step's tasks should ask for. Each method returns None if no sample measured that."""

    def __init__(
        self, samples: Sequence[Sample], limits_address_space: bool, takes_what_it_gets: bool
    ) -> None:
        """`takes_what_it_gets`: the step reads its `memory`, so a task that used nearly all is no sign to give more."""
        self._margin = _MEMORY_MARGIN if len(samples) >= MANY else _EARLY_MEMORY_MARGIN
        self._least_mb = _LEAST_RESERVED_MB if limits_address_space else 2 * _WORKER_MB
        used = []
        for one in samples:
            peak = one.reserved_mb if limits_address_space else (one.peak_mb or 0) + _WORKER_MB
            if peak is None:
                continue
            enough = one.had_mb / self._margin if one.had_mb else peak
            # A peak below what the task had run out of was not the true one.
            is_unseen = peak < one.ran_out_of_mb
            used.append(
                (one.input_bytes, enough if is_unseen else min(peak, enough) if takes_what_it_gets else peak)
            )
        self.samples = len(used)
        self._memory = Trend(used) if used else None
        self._time = Trend([(one.input_bytes, one.seconds) for one in samples]) if samples else None

    def memory_mb(self, input_bytes: int) -> int | None:
        if not self._memory:
            return None
        return rounded_up(max(self._least_mb, round(self._margin * self._memory.at(input_bytes))))

    def seconds(self, input_bytes: int) -> int | None:
        if not self._time:
            return None
        return 60 * rounded_up(
            ceil(max(_LEAST_SECONDS, _TIME_MARGIN * self._time.at(input_bytes)) / 60), bits=3
        )


def rounded_up(number: int, bits: int = 5) -> int:
    """Round up to so many leading bits, since only tasks that ask for the same share an array. 5 adds at most 1/16."""
    unit = 1 << max(0, number.bit_length() - bits)
    return -(-number // unit) * unit
