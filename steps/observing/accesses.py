"""From the observer's log to what a task used: less its own files, its declared inputs and the system."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache
from typing import NamedTuple

from steps.attempt import Access, Attempt, How, Observing
from steps.files import FileState, storable
from steps.observing.places import Place, place_of

_OUR_STEPS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_COMPILED = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]*pyc")
_HOW = {"R": How.READ, "U": How.READ, "X": How.RAN, "L": How.LOADED, "D": How.LISTED, "S": How.PROBED}
# Of two accesses to one path, the one that comes first here stands.
_STRENGTH = {how: -rank for rank, how in enumerate(How)}
# File systems stamp files by a coarser clock than ours.
_SLACK_NS = 20_000_000


class Event(NamedTuple):
    """One record of the log. `log.h` has the kinds."""

    kind: str
    size: int
    mtime_ns: int
    inode: int
    path: str


def parse(log: bytes) -> list[Event]:
    return [event for record in log.split(b"\0")[:-1] if (event := _event(record))]


@lru_cache(maxsize=1 << 12)
def _event(record: bytes) -> Event | None:
    """None for a record that a full disk cut short."""
    with suppress(ValueError):
        kind, size, mtime_ns, inode, spelt = os.fsdecode(record).split(" ", 4)
        if spelt.startswith("/"):
            # After a link, `..` does not undo the name before it.
            above, found, below = f"{spelt}/".rpartition("/../")
            path = f"{os.path.realpath(above + found)}/{below}" if found else spelt
            return Event(kind, int(size), int(mtime_ns), int(inode), os.path.normpath(f"/{path.lstrip('/')}"))
    return None


def plain_accesses(log: bytes, inputs: Mapping[str, FileState]) -> list[Access] | None:
    """The quick way for most tasks, which only run installed programs on their inputs. None for any other."""
    ran: dict[Access, None] = {}
    for record in log.split(b"\0")[:-1]:
        if record.startswith(b"X") and (access := _system_program(record)):
            ran[access] = None
            continue
        fields = record.split(b" ", 4)
        state = inputs.get(os.fsdecode(fields[-1])) if fields[0] in (b"R", b"S") else None
        if not state or fields[1:3] != [b"%d" % state.size, b"%d" % state.mtime_ns]:
            return None
    return list(ran) or None


@lru_cache(maxsize=1 << 8)
def _system_program(record: bytes) -> Access | None:
    event = _event(record)
    if event and event.path.startswith(("/usr/bin/", "/bin/")):
        return Access(How.RAN, storable(event.path), event.size, event.mtime_ns)
    return None


class Sifter:
    """Sifts the events of one attempt, once its processes have ended."""

    def __init__(self, attempt: Attempt, observing: Observing, own: Iterable[str], began_ns: int) -> None:
        self._attempt, self._observing, self._began_ns = attempt, observing, began_ns - _SLACK_NS
        self._own = tuple(f"{folder}/" for folder in own)
        # Declared inputs that it read in another state than they were fingerprinted in.
        self.swapped: list[str] = []
        self.written: set[str] = set()

    def sift(self, events: list[Event], opened_as: dict[str, tuple[int, int]]) -> list[Access]:
        """`opened_as` has the size and time of each declared input as the task started."""
        links = {event.path: events[at + 1].path for at, event in enumerate(events[:-1]) if event.kind == "K"}
        self.written = {one.path for one in events if one.kind in "WK" and not one.path.startswith(self._own)}
        firsts: dict[str, tuple[How, Event]] = {}
        unobserved = {event.path for event in events if event.kind == "P"}
        for how, event in self._uses(events):
            path = event.path
            if path.startswith(self._own):
                path = _through(path, links)
            if state := opened_as.get(path):
                if how is How.READ and not self._is_same(state, event):
                    self.swapped.append(path)
            elif not self._is_passed_over(path, event):
                known = firsts.get(path)
                if not known or _STRENGTH[how] > _STRENGTH[known[0]]:
                    firsts[path] = how, event
        found = [access for path, use in firsts.items() if (access := self._access(path, *use))]
        return found + [Access(How.UNOBSERVED, storable(path)) for path in sorted(unobserved)]

    def _uses(self, events: list[Event]) -> Iterator[tuple[How, Event]]:
        probed = {}
        for event in events:
            if event.kind == "S":
                probed[event.path] = event
            if event.kind == "R" and (compiled := _COMPILED.fullmatch(event.path)):
                # Python has just looked at the source that this stands for.
                if source := probed.get(f"{compiled[1]}/{compiled[2]}.py"):
                    yield How.READ, source
            elif event.kind in _HOW or event.kind == "M":
                yield _HOW.get(event.kind, How.MISSED), event

    def _is_same(self, state: tuple[int, int], event: Event) -> bool:
        # Another node's or a container's view of a time may be coarser.
        unit = 10**9 if self._observing.is_contained or self._attempt.mpi else 1
        return state[0] == event.size and state[1] // unit == event.mtime_ns // unit

    def _is_passed_over(self, path: str, event: Event) -> bool:
        if f"{path}/".startswith(self._ignored):
            return True
        if event.kind != "X" and (event.inode, event.size, event.mtime_ns) in self._declared:
            return True
        above = path
        while self.written and above:
            if above in self.written:
                return True
            above = above.rpartition("/")[0]
        if folder := next((one for one in self._input_folders if f"{path}/".startswith(one)), None):
            if event.kind == "R":
                self.swapped.append(folder.rstrip("/"))
            return True
        return False

    @cached_property
    def _ignored(self) -> tuple[str, ...]:
        return (*self._own, f"{_OUR_STEPS}/", *self._observing.ignored)

    @cached_property
    def _declared(self) -> set[tuple[int, int, int]]:
        """The inputs under any other name."""
        return {(state.inode, state.size, state.mtime_ns) for state in self._attempt.inputs.values()}

    @cached_property
    def _input_folders(self) -> list[str]:
        """Less a task's whole folder, which also holds what that task did not declare."""
        folders = self._attempt.input_folders
        return [f"{folder.rstrip('/')}/" for folder in folders if not folder.endswith("/./")]

    def _access(self, path: str, how: How, event: Event) -> Access | None:
        if how is How.RAN:
            # Whether it has changed since is for the controller to say, which may have another.
            if not self._observing.is_contained:
                return Access(how, storable(path), event.size, event.mtime_ns)
            how = How.READ
        place = place_of(path, how is How.LOADED)
        if place is Place.SYSTEM or (self._observing.is_contained and place is not Place.DATA):
            return None
        if place is Place.PYTHON_PACKAGE:
            is_used = how is not How.MISSED and event.size >= 0
            return Access(How.IMPORTED, storable(path), event.size, event.mtime_ns) if is_used else None
        if place is Place.SOFTWARE:
            is_used = how in (How.READ, How.LOADED)
            return Access(How.LOADED, storable(path), event.size, event.mtime_ns) if is_used else None
        return self._of_data(path, how, event)

    def _of_data(self, path: str, how: How, event: Event) -> Access | None:
        try:
            now = os.stat(path)
        except OSError:
            now = None
        # Outside wf's mounts it is the image's own, unless the site has mounted it.
        is_outside = self._observing.is_contained and not path.startswith(self._observing.mounted)
        if is_outside and (not now or int(now.st_mtime) != event.mtime_ns // 10**9):
            return None
        if how is How.MISSED:
            return Access(how, storable(path))
        if not now and event.mtime_ns >= self._began_ns:
            return None  # It came and went during the task, as a lock does.
        if now and event.kind == "U" and now.st_mtime_ns != event.mtime_ns:
            self.written.add(path)
            return None
        if how is How.LISTED and now and stat.S_ISDIR(now.st_mode):
            with suppress(OSError):
                names = tuple(sorted(map(storable, os.listdir(path))))
                return Access(how, storable(path), -1, event.mtime_ns, names)
        return Access(how, storable(path), event.size, event.mtime_ns)


def _through(path: str, links: dict[str, str]) -> str:
    """Where a path in the task's own folder leads. Links that the task did not make are left to be links."""
    for _ in range(len(links)):
        above = path
        while above and above not in links:
            above = above.rpartition("/")[0]
        if not above:
            break
        path = links[above] + path[len(above) :]
    return os.path.realpath(path) if "/.wf/attempts/" in path else path


def has_changed(access: Access, path: str) -> bool:
    """Whether a file's size or time is no longer as it was at the access."""
    try:
        now = os.stat(path)
    except OSError:
        return access.how is not How.MISSED
    if stat.S_ISDIR(now.st_mode) and access.size < 0:
        return False
    return (now.st_size, now.st_mtime_ns) != (access.size, access.mtime_ns)
