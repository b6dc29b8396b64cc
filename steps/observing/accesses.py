"""Working out, from the observer's events, what a task used without declaring it."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property, lru_cache

from msgspec.structs import replace

from steps.attempt import Access, Attempt, How, Observing
from steps.files import FileState, is_litter, read_start, status_of, storable
from steps.inputs import declared_inputs, inputs_by_inode, read_inventory
from steps.observing.log import Event
from steps.observing.lookups import (
    earlier_python_modules,
    missed_on_the_way,
    path_files_leading_to,
    patterns_for,
    patterns_in,
)
from steps.observing.places import Place, place_of

_OUR_STEPS = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_COMPILED = re.compile(r"(.*)/__pycache__/([^/.]+)\.[^/]*pyc")
_HOW = {"R": How.READ, "U": How.READ, "X": How.RAN, "L": How.LOADED, "S": How.PROBED, "M": How.MISSED}
_HOW |= {"D": How.LISTED, "G": How.LISTED}
# Of two accesses to one path, the one that comes first in `How` is kept.
_STRENGTH = {how: -rank for rank, how in enumerate(How)}
# File systems stamp files by a coarser clock than ours.
_SLACK_NS = 20_000_000
_AT_REST_NS = 2 * 10**9
# A path with this in it is the task's own, or one that an earlier task recorded and that now leads to its result.
_ATTEMPTS = "/.wf/attempts/"


class AccessFinder:
    """Turns an ended attempt's events into accesses, leaving out its own files, its inputs and the system's."""

    def __init__(self, attempt: Attempt, observing: Observing, own: Iterable[str], began_ns: int) -> None:
        self._attempt, self._observing, self._began_ns = attempt, observing, began_ns - _SLACK_NS
        self._own = tuple(f"{folder}/" for folder in own)
        self._inputs, self._by_inode = declared_inputs(attempt), inputs_by_inode(attempt)
        # Declared inputs that it read in another state than they were fingerprinted in.
        self.swapped: list[str] = []
        self.written: set[str] = set()
        self._touched: set[str] = set()

    def find(
        self,
        events: list[Event],
        opened_as: Mapping[str, FileState],
        staged: Mapping[str, str] | None = None,
    ) -> list[Access]:
        """Return one access for each undeclared path. `opened_as` has each input's state at the start."""
        links = {event.path: events[at + 1].path for at, event in enumerate(events[:-1]) if event.kind == "K"}
        links = {**staged, **links} if staged else links
        self._note_writes(events)
        firsts: dict[str, tuple[How, Event]] = {}
        scanned = set()
        for how, event in self._uses(events):
            is_private = event.path.startswith(self._own) or _ATTEMPTS in event.path
            path = _through(event.path, links) if is_private else event.path
            if state := opened_as.get(path):
                if how is How.READ and not self._is_same(state, event):
                    self.swapped.append(path)
            elif not self._is_passed_over(path, event):
                if event.kind == "D":
                    scanned.add(path)
                if path not in firsts or _STRENGTH[how] > _STRENGTH[firsts[path][0]]:
                    firsts[path] = how, event
        found = {path: access for path, use in firsts.items() if (access := self._access(path, *use))}
        self._add_patterns(found, scanned, events)
        self._add_bypassed(found, [path for path, (how, _) in firsts.items() if how is How.MISSED], events)
        self._restore_links(found, [event.path for event in events if event.kind in "FT"])
        unobserved = sorted({event.path for event in events if event.kind == "P"})
        return [*found.values(), *(Access(How.UNOBSERVED, storable(path)) for path in unobserved)]

    def _note_writes(self, events: list[Event]) -> None:
        """Note the paths that the task wrote outside its own folders. Touching or locking a file is not writing."""
        for event in events:
            if event.kind in "WKUA" and not event.path.startswith(self._own):
                now = status_of(event.path) if event.kind in "UA" else None
                is_updated = now and event.kind == "U" and now.st_mtime_ns != event.mtime_ns
                if not now or now.st_size != event.size or is_updated:
                    self.written.add(event.path)
                elif event.kind == "A":
                    self._touched.add(event.path)

    def _scripts(self, events: list[Event], suffix: str) -> list[str]:
        """Return the user's files that the task read and that end in `suffix`. "sh" also finds `#!` scripts it ran."""
        read = dict.fromkeys(event.path for event in events if event.kind in "RX" and event.size > 0)
        ours = (path for path in read if place_of(path) is Place.DATA)
        ran = {event.path for event in events if event.kind == "X"} if suffix == "sh" else ()
        return [one for one in ours if one.endswith(suffix) or (one in ran and read_start(one, 2) == "#!")]

    def _add_patterns(self, found: dict[str, Access], scanned: set[str], events: list[Event]) -> None:
        """Give the folders that only the shell listed the patterns that it may have tried there."""
        globbed = [path for path, access in found.items() if access.how is How.LISTED and path not in scanned]
        if globbed:
            script = self._attempt.command if isinstance(self._attempt.command, str) else ""
            texts = [script, *map(read_start, self._scripts(events, "sh"))]
            patterns = [pattern for text in texts for pattern in patterns_in(text)]
            for path in globbed:
                tried = tuple(map(storable, patterns_for(path, patterns)))
                found[path] = replace(found[path], patterns=tried)

    def _add_bypassed(self, found: dict[str, Access], missed: list[str], events: list[Event]) -> None:
        """Add the absent paths that come, on a search path, before the files and packages that the task found."""
        used = [path for path, access in found.items() if access.how in (How.READ, How.LOADED, How.IMPORTED)]
        folders = [
            e.path for e in events if e.kind == "I" or (e.kind == "M" and e.path.endswith("-packages"))
        ]
        bypassed = [*missed_on_the_way(missed, used)]
        if folders and not self._observing.is_contained:
            bypassed += earlier_python_modules(folders, used, self._scripts(events, ".py"))
        for path in bypassed:
            is_visible = not self._observing.is_contained or path.startswith(self._observing.mounted)
            if is_visible and not os.path.lexists(path) and not path.startswith(self._ignored):
                found[path] = Access(How.BYPASSED, storable(path))
        if sources := [path for path in used if path.endswith(".py") and found[path].how is How.READ]:
            read = (event.path for event in events if event.kind == "R" and "/__pycache__/" not in event.path)
            for path in path_files_leading_to(sources, read, not isinstance(self._attempt.command, str)):
                if now := status_of(path):
                    found[path] = Access(How.LOADED, storable(path), now.st_size, now.st_mtime_ns)

    def _restore_links(self, found: dict[str, Access], followed: list[str]) -> None:
        """Respell paths through the links that led the task to them, such as `current`, which may be repointed."""
        for link in _links_in(followed) if found else ():
            target = os.path.realpath(link)
            is_ours = link.startswith(self._own) or self._own[0].startswith(f"{target}/")
            if is_ours or _ATTEMPTS in link or place_of(link) is Place.SYSTEM:
                continue
            if below := [path for path in found if f"{path}/".startswith(f"{target}/")]:
                for path in below:
                    spelt = link + path[len(target) :]
                    found.setdefault(spelt, replace(found.pop(path), path=storable(spelt)))
            elif link in self._inputs and any(path.startswith(f"{target}.") for path in found):
                found[link] = Access(How.FOLLOWED, storable(link))

    def _uses(self, events: list[Event]) -> Iterator[tuple[How, Event]]:
        probed = {}
        for event in events:
            if event.kind == "S":
                probed[event.path] = event
            if event.kind == "R" and (compiled := _COMPILED.fullmatch(event.path)):
                # Python has just looked at the source that this stands for.
                if source := probed.get(f"{compiled[1]}/{compiled[2]}.py"):
                    yield How.READ, source
            elif event.kind in _HOW:
                yield _HOW[event.kind], event

    def _is_same(self, state: FileState, event: Event) -> bool:
        # Another node's or a container's view of a time may be coarser.
        unit = 10**9 if self._observing.is_contained or self._attempt.mpi else 1
        return state.size == event.size and state.mtime_ns // unit == event.mtime_ns // unit

    def _is_passed_over(self, path: str, event: Event) -> bool:
        if f"{path}/".startswith(self._ignored):
            return True
        if self._is_declared(event) and os.path.realpath(path) == path:
            return True
        above = path
        while self.written and above:
            if above in self.written:
                return True
            above = above.rpartition("/")[0]
        if folder := next((one for one in self._input_folders if f"{path}/".startswith(one)), None):
            if event.kind == "R" and not is_litter(path[len(folder) :]):
                self.swapped.append(folder.rstrip("/"))
            return True
        return False

    @cached_property
    def _ignored(self) -> tuple[str, ...]:
        return (*self._own, f"{_OUR_STEPS}/", *self._observing.ignored)

    def _is_declared(self, event: Event) -> bool:
        """Return whether a file is an input under another name, by its inode, size and time."""
        state = self._inputs.get(self._by_inode.get(event.inode, ""))
        return bool(state and (state.size, state.mtime_ns) == (event.size, event.mtime_ns))

    @cached_property
    def _input_folders(self) -> list[str]:
        """The input folders, except another task's whole folder, which also holds files that it did not declare."""
        large = (read_inventory(file).folder for file in self._attempt.inventories)
        folders = [*self._attempt.input_folders, *large]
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
        now = status_of(path)
        # Outside wf's mounts it is the image's own, unless the site has mounted it.
        is_outside = self._observing.is_contained and not path.startswith(self._observing.mounted)
        if is_outside and (not now or int(now.st_mtime) != event.mtime_ns // 10**9):
            return None
        if how is How.MISSED:
            return Access(how, storable(path))
        if not now and event.mtime_ns >= self._began_ns:
            return None  # It came and went during the task, as a lock does.
        if now and path in self._touched:
            return Access(how, storable(path), now.st_size, now.st_mtime_ns)
        if how is How.LISTED and now and stat.S_ISDIR(now.st_mode):
            with suppress(OSError):
                # A folder that has only just changed could change again within the same tick of its clock.
                is_at_rest = now.st_ctime_ns < self._began_ns - _AT_REST_NS
                names = (_names_in if is_at_rest else _names_in.__wrapped__)(
                    path, now.st_ino, now.st_ctime_ns
                )
                return Access(how, storable(path), -1, event.mtime_ns, names)
        return Access(how, storable(path), event.size, event.mtime_ns)


@lru_cache(maxsize=16)
def _names_in(folder: str, inode: int, ctime_ns: int) -> tuple[str, ...]:
    return tuple(sorted(map(storable, os.listdir(folder))))


def _links_in(paths: Iterable[str]) -> list[str]:
    """Return those of the paths, and of the folders above them, that are links."""
    looked_at: set[str] = set()
    for path in paths:
        while path and path not in looked_at:
            looked_at.add(path)
            path = path.rpartition("/")[0]
    return sorted(filter(os.path.islink, looked_at), reverse=True)


def _through(path: str, links: dict[str, str]) -> str:
    """Return where a path in the task's folder leads, following only the links that the task made."""
    for _ in range(len(links)):
        above = path
        while above and above not in links:
            above = above.rpartition("/")[0]
        if not above:
            break
        path = links[above] + path[len(above) :]
    return os.path.realpath(path) if _ATTEMPTS in path else path
