"""When the tasks ran, by lane, as shapes whose number does not grow with the tasks'."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import accumulate
from typing import NamedTuple

from workflow.model.units import show_seconds
from workflow.report.html.tasks import TaskRow

WIDTH, AREA_HEIGHT = 1000, 120
_MOST_BARS, _MOST_ROWS, _BINS = 1500, 40, 250
# The seconds that may lie between two ticks of the axis.
_TICK_MINUTES = (1, 2, 5, 10, 15, 30, 60, 120, 360, 720)
_TICKS = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, *(60 * n for n in _TICK_MINUTES))


class Bar(NamedTuple):
    """One task on the timeline, between two x coordinates."""

    left: float
    right: float
    task: TaskRow


@dataclass
class LaneChart:
    """The part of the timeline for one lane."""

    name: str
    # Either a bar for each task, in rows...
    rows: list[list[Bar]] = field(default_factory=list)
    # ...or how many tasks ran at once: each step's polygon, stacked up to `peak`.
    areas: dict[str, str] = field(default_factory=dict)
    peak: float = 0.0


@dataclass
class Timeline:
    """The whole chart: its lanes, and its axis as (x, label)."""

    lanes: list[LaneChart]
    ticks: list[tuple[float, str]]
    # Where the idle time between two runs was cut out.
    cuts: list[float]


def timeline_of(tasks: Iterable[TaskRow]) -> Timeline | None:
    runs: defaultdict[str, list[tuple[float, float, str, TaskRow]]] = defaultdict(list)
    for task in tasks:
        if task.grant and task.usage:
            run_name, began = task.attempt.partition("/")[0], task.grant.began
            runs[run_name].append((began, began + task.usage.wall_seconds, task.grant.lane, task))
    if not runs:
        return None
    spans = sorted((min(t[0] for t in run), max(t[1] for t in run), name) for name, run in runs.items())
    shifts, cuts = {}, []
    shift = reached = spans[0][0]
    for start, end, name in spans:
        if start > reached:
            cuts.append(reached - shift)
            shift += start - reached
        shifts[name], reached = shift, max(reached, end)
    seconds = max(reached - shift, 0.001)
    scale = WIDTH / seconds
    lanes: defaultdict[str, list[Bar]] = defaultdict(list)
    for name, run in runs.items():
        for began, ended, lane, task in run:
            lanes[lane].append(Bar((began - shifts[name]) * scale, (ended - shifts[name]) * scale, task))
    return Timeline(
        [_lane(name, bars) for name, bars in sorted(lanes.items())],
        [(at * scale, label) for at, label in _ticks(seconds)],
        [cut * scale for cut in cuts],
    )


def _ticks(seconds: float) -> Iterator[tuple[float, str]]:
    apart = next((tick for tick in _TICKS if seconds / tick <= 8), 86400 * math.ceil(seconds / 8 / 86400))
    for number in range(int(seconds / apart) + 1):
        yield number * apart, show_seconds(number * apart).replace("m00s", "m").replace("h00m", "h")


def _lane(name: str, bars: list[Bar]) -> LaneChart:
    if len(bars) <= _MOST_BARS:
        rows: list[list[Bar]] = []
        busy: list[tuple[float, int]] = []
        free: list[int] = []
        for bar in sorted(bars, key=lambda bar: bar.left):
            # Start times are worked back from when the controller heard of the end, so they may overlap a little.
            while busy and busy[0][0] <= bar.left + 1:
                heapq.heappush(free, heapq.heappop(busy)[1])
            if not free:
                free.append(len(rows))
                rows.append([])
            rows[row := heapq.heappop(free)].append(bar)
            heapq.heappush(busy, (bar.right, row))
        if len(rows) <= _MOST_ROWS:
            return LaneChart(name, rows)
    return _stacked(name, bars)


def _stacked(name: str, bars: list[Bar]) -> LaneChart:
    # Sums of these give the mean number running in each bin, at a cost that does not depend on a bar's length.
    changes: defaultdict[str, list[float]] = defaultdict(lambda: [0.0] * (_BINS + 2))
    for left, right, task in bars:
        change = changes[task.name.partition("/")[0]]
        for x, sign in ((left, 1), (right, -1)):
            part, whole = math.modf(x * _BINS / WIDTH)
            change[int(whole)] += sign * (1 - part)
            change[int(whole) + 1] += sign * part
    tops, top = {}, [0.0] * _BINS
    for step, change in changes.items():
        tops[step] = top = [below + own for below, own in zip(top, accumulate(change), strict=False)]
    peak = max(1, math.ceil(round(max(top), 3)))

    def outline(heights: list[float]) -> str:
        steps = (f"V{AREA_HEIGHT * (1 - height / peak):.1f}h{WIDTH / _BINS:g}" for height in heights)
        return f"M0,{AREA_HEIGHT}{''.join(steps)}V{AREA_HEIGHT}z"

    # The tallest is painted first.
    return LaneChart(name, areas={step: outline(tops[step]) for step in reversed(tops)}, peak=peak)
