"""The attempts that wait for a job, and how short ones are packed to share one."""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from statistics import fmean

from steps.attempt import Attempt

# A task that takes this many seconds is worth a job of its own.
LONG = 10.0
# Short tasks are spread over this many jobs, which each get between these many seconds of work.
WIDTH = 16
LEAST_WORK, MOST_WORK = 2.0, 60.0
_LEAST_COST = 0.02
# Attempts are gathered until none has come for a moment, but no longer than a second.
_QUIET, _PATIENCE = 0.05, 1.0

_GroupKey = tuple[Hashable, int | None, bool]


@dataclass
class Pace:
    """How long a step's tasks have taken in this run."""

    recent: deque[float] = field(default_factory=lambda: deque(maxlen=2 * WIDTH))
    probes: int = 0  # Tasks now out in jobs of their own, to measure a step of which nothing is known.
    # A pack had to be broken up, so a typical duration says little about the next task.
    is_uneven: bool = False

    @property
    def seconds(self) -> float | None:
        """The typical duration: LONG if a quarter of recent tasks were long, and None before any has ended."""
        if not self.recent:
            return None
        is_long = 4 * sum(seconds >= LONG for seconds in self.recent) >= len(self.recent)
        return LONG if is_long else fmean(min(seconds, LONG) for seconds in self.recent)


@dataclass
class _Group:
    """Attempts that make the same request, and so can share an array."""

    pack: int | None
    first_at: float
    last_at: float
    heap: list[tuple[float, int, Attempt]] = field(default_factory=list)

    def pop(self, number: int) -> list[Attempt]:
        return [heapq.heappop(self.heap)[2] for _ in range(min(number, len(self.heap)))]


@dataclass(frozen=True)
class JobPlan:
    """One array to submit. Each pack is the attempts that one job runs in turn."""

    packs: list[list[Attempt]]
    # For packs made by duration, the seconds of work that each was thought to hold.
    work: float | None = None
    are_probes: bool = False


def request_of(attempt: Attempt) -> Hashable:
    """Return what attempts must have in common to share an array."""
    return attempt.step, attempt.resources, attempt.kind, attempt.secrets


class Backlog:
    """The attempts that are not in a job yet, grouped by request and ordered by priority."""

    def __init__(self) -> None:
        self.paces: defaultdict[str, Pace] = defaultdict(Pace)
        self._groups: dict[_GroupKey, _Group] = {}
        self._alone: set[str] = set()
        self._arrival = count()

    def __bool__(self) -> bool:
        return bool(self._groups)

    def add(self, attempt: Attempt, now: float) -> None:
        expected = attempt.expected_seconds
        pack = attempt.pack
        if attempt.task in self._alone or (pack is None and (expected or 0) >= LONG):
            pack = 1
        key = (request_of(attempt), pack, pack is None and expected is None)
        group = self._groups.setdefault(key, _Group(pack, now, now))
        group.last_at = now
        heapq.heappush(group.heap, (-attempt.priority, next(self._arrival), attempt))

    def keep_alone(self, attempt: Attempt) -> None:
        """Give this task a job to itself from now on."""
        self._alone.add(attempt.task)

    def may_share(self, attempt: Attempt) -> bool:
        """Return whether an attempt may run in a job that was submitted for others."""
        return attempt.pack is None and attempt.task not in self._alone

    def is_short(self, attempt: Attempt) -> bool:
        """Return whether an attempt is known to take less than LONG, from this run or an earlier one."""
        known = [
            one for one in (attempt.expected_seconds, self.paces[attempt.step].seconds) if one is not None
        ]
        return bool(known) and max(known) < LONG

    def measure(self, attempt: Attempt, seconds: float) -> None:
        """Note how long an attempt took, unless it was known to be long and so says nothing of the others."""
        if (attempt.expected_seconds or 0) < LONG:
            self.paces[attempt.step].recent.append(seconds)

    def remove(self, is_chosen: Callable[[Attempt], bool]) -> list[Attempt]:
        removed = []
        for key, group in [*self._groups.items()]:
            removed += [entry[2] for entry in group.heap if is_chosen(entry[2])]
            group.heap = sorted(entry for entry in group.heap if not is_chosen(entry[2]))
            if not group.heap:
                del self._groups[key]
        return removed

    def remove_alike(self, attempt: Attempt) -> list[Attempt]:
        """Remove and return the attempts that make the same request as this one."""
        keys = [key for key in self._groups if key[0] == request_of(attempt)]
        return [entry[2] for key in keys for entry in self._groups.pop(key).heap]

    def groups(self) -> Iterator[tuple[Attempt, int, float]]:
        """Yield, for each kind of request, the next attempt, how many wait, and when the first came."""
        return ((group.heap[0][2], len(group.heap), group.first_at) for group in self._groups.values())

    def take(
        self, now: float, room_for: Callable[[Attempt], int], width: int, live_packs: Callable[[str], int]
    ) -> JobPlan | None:
        """Remove and return the most urgent array that is ready, of at most `room_for(attempt)` jobs.

        Short tasks are spread over `width` jobs, of which a step already has `live_packs(step)`.
        """
        for key, group in self._by_urgency():
            if (room := room_for(group.heap[0][2])) <= 0:
                continue
            if now - group.last_at < _QUIET and now - group.first_at < _PATIENCE:
                if room < len(self._groups) + len(group.heap):
                    # What is less urgent must not take the room meanwhile.
                    return None
                continue
            plan = self._plan(group, now, room, width, live_packs)
            if not group.heap:
                del self._groups[key]
            if plan.packs:
                return plan
        return None

    def take_share(self, suits: Callable[[Attempt], bool], jobs: int) -> tuple[list[Attempt], float]:
        """Remove and return, with their seconds of work, the most urgent attempts that suit one of `jobs` running jobs."""
        for key, group in self._by_urgency():
            if not suits(first := group.heap[0][2]):
                continue
            cost = partial(_cost, self.paces[first.step].seconds)
            work = min(MOST_WORK, cost(first) * len(group.heap) / jobs)
            attempts = (
                [*_fill(group, work, cost)] if self.is_short(first) and not group.pack else group.pop(1)
            )
            if not group.heap:
                del self._groups[key]
            return attempts, work
        return [], 0.0

    def _by_urgency(self) -> list[tuple[_GroupKey, _Group]]:
        return sorted(self._groups.items(), key=lambda item: item[1].heap[0][:2])

    def _plan(
        self, group: _Group, now: float, room: int, width: int, live_packs: Callable[[str], int]
    ) -> JobPlan:
        first = group.heap[0][2]
        pace = self.paces[first.step]
        measured = pace.seconds
        if group.pack or measured == LONG:
            return JobPlan([pack for _ in range(room) if group.heap and (pack := group.pop(group.pack or 1))])
        if measured is None and first.expected_seconds is None:
            probes = group.pop(min(room, WIDTH - pace.probes))
            pace.probes += len(probes)
            return JobPlan([[attempt] for attempt in probes], are_probes=True)
        cost = partial(_cost, measured)
        total = sum(cost(entry[2]) for entry in group.heap)
        live = live_packs(first.step)
        least = 0.0 if pace.is_uneven else LEAST_WORK
        if live and total < least and now - group.first_at < LEAST_WORK:
            return JobPlan([])
        if live >= width and not pace.is_uneven:
            # The step has its share of jobs. Only full ones are added; the rest wait for one to end.
            work, room = MOST_WORK, min(room, int(total / MOST_WORK))
        else:
            work = min(MOST_WORK, max(least, total / (width if pace.is_uneven else width - live)))
        packs = [[*_fill(group, work, cost)] for _ in range(room) if group.heap]
        return JobPlan(packs, work)


def _cost(measured: float | None, attempt: Attempt) -> float:
    return max(attempt.expected_seconds or 0, measured or 0, _LEAST_COST)


def _fill(group: _Group, work: float, cost: Callable[[Attempt], float]) -> Iterator[Attempt]:
    held = 0.0
    while group.heap and held < work - 1e-9:
        [attempt] = group.pop(1)
        held += cost(attempt)
        yield attempt
