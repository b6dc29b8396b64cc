"""Observing an attempt: giving it a log and the variables that load the observer, and reading the log after."""

import glob
import os
import stat
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from typing import NamedTuple

from msgspec.structs import replace

from steps.attempt import Access, Attempt, How, Observing
from steps.files import FileState, restored
from steps.folders import remove_tree
from steps.inputs import declared_inputs
from steps.observing import library
from steps.observing.accesses import AccessFinder
from steps.observing.log import Event, has_changed, parse, plain_accesses
from steps.observing.places import is_of_login, is_shell_tool

# The log's path, then the task's own folders. The observer reads it.
SEEN = "WF_SEEN"
# For a script that starts observing by itself, in a container or a rank: that value, and the observer's path.
DEFERRED, OBSERVER = "WF_SEEN_LATER", "WF_OBSERVER"
# Where a container has the folder of the observer.
OBSERVER_INSIDE = "/.wf-observer"
# Each rank has a log of its own in the attempt's folder, since appends from two hosts can overwrite each other.
RANK_LOG = "seen."
# Beside a checkpoint: the log of the attempts that wrote it.
CHECKPOINT_LOG = ".seen"
_SEPARATORS = frozenset(" :")


class Observed(NamedTuple):
    """What observing an attempt has shown."""

    accesses: list[Access] | None  # None if the attempt could not be observed.
    swapped_inputs: list[str]  # Inputs that it read in another state than they were fingerprinted in.
    wrote_elsewhere: bool
    log: bytes = b""

    def events(self) -> list[Event] | None:
        """Return all that the attempt did, or None if some of it was not seen."""
        is_whole = self.accesses is not None and all(one.how is not How.UNOBSERVED for one in self.accesses)
        return parse(self.log) if is_whole else None


class LogPool:
    """The observer's log files for one process's attempts. They are on the node's own disk, and are reused."""

    def __init__(self, environment: Mapping[str, str]) -> None:
        self._parent, self._preloaded = environment.get("TMPDIR"), environment.get("LD_PRELOAD", "")
        self._idle: list[tuple[str, int]] = []
        self._made: list[str] = []
        self._observer = library.LIBRARY
        # Loading a module looks through all that the site has installed.
        places = f"{environment.get('MODULEPATH', '')}:{environment.get('MODULESHOME', '')}".split(":")
        self.module_folders = tuple(f"{os.path.normpath(one)}/" for one in places if one.startswith("/"))

    def observer(self) -> str | None:
        """Return a path to the observer's library that LD_PRELOAD can hold, or None if there is none."""
        if self._observer and not _SEPARATORS.isdisjoint(self._observer):
            self._made.append(folder := tempfile.mkdtemp(prefix="wf-observer-", dir=self._parent))
            os.symlink(os.path.dirname(self._observer), f"{folder}/lib")
            linked = f"{folder}/lib/{os.path.basename(self._observer)}"
            self._observer = linked if _SEPARATORS.isdisjoint(linked) else None
        return self._observer

    def preload(self) -> dict[str, str]:
        observer = self.observer()
        return {"LD_PRELOAD": f"{self._preloaded} {observer}".lstrip()} if observer else {}

    def take(self) -> tuple[str, int]:
        try:
            return self._idle.pop()
        except IndexError:
            descriptor, path = tempfile.mkstemp(prefix="wf-seen-", dir=self._parent)
            return os.path.realpath(path), descriptor

    def give_back(self, log: tuple[str, int]) -> None:
        """Make a log available again. The next attempt appends to it, which costs less than emptying it."""
        self._idle.append(log)

    def close(self) -> None:
        while self._idle:
            path, descriptor = self._idle.pop()
            os.close(descriptor)
            with suppress(OSError):
                os.unlink(path)
        for folder in self._made:
            remove_tree(folder)


class Watch:
    """Observes one attempt. Call `begin` before it starts, then `end`, then `keep_with_checkpoint`."""

    # A log that has grown past this is not used again.
    _MOST_BYTES = 1 << 22

    def __init__(self, logs: LogPool, attempt: Attempt, scratch: str) -> None:
        self._logs, self._attempt, self._observing = logs, attempt, attempt.observing or Observing()
        if logs.module_folders:
            self._observing = replace(self._observing, ignored=self._observing.ignored + logs.module_folders)
        self._log: tuple[str, int] | None = None
        self._own = [attempt.folder, scratch, *filter(None, [attempt.checkpoint])]
        self._began_ns = time.time_ns()
        self._kept = f"{attempt.checkpoint}{CHECKPOINT_LOG}"
        self._is_lasting = False
        self._text, self._start = b"", 0

    def begin(self, resumes: bool) -> dict[str, str]:
        """Open the log, and return the variables that start the observer. `resumes`: the checkpoint is not empty."""
        if not (self._attempt.observing and (observer := self._logs.observer())):
            return {}
        self._is_lasting = resumes or self._observing.uses_checkpoint
        if self._is_lasting:
            flags = os.O_RDWR | os.O_CREAT | (0 if resumes else os.O_TRUNC)
            self._log = self._kept, os.open(self._kept, flags, 0o666)
            if not os.fstat(self._log[1]).st_size:
                os.write(self._log[1], self._heading())
        else:
            self._log = self._logs.take()
        self._start = os.lseek(self._log[1], 0, os.SEEK_END)
        value = "/".join([self._log[0], *self._own])
        if self._observing.is_contained and not self._observing.is_in_workers_image:
            return {DEFERRED: value, OBSERVER: observer}
        return {SEEN: value, **self._logs.preload(), **({OBSERVER: observer} if self._attempt.mpi else {})}

    def _heading(self) -> bytes:
        return f"V {self._observing.variables}\0".encode()

    def outdates_checkpoint(self) -> bool:
        """Return whether something has changed that the attempts which wrote the checkpoint had used."""
        try:
            with open(self._kept, "rb") as file:
                text = file.read()
        except OSError:
            return False
        if not text.startswith(self._heading()):
            return True
        # The earlier attempts had other folders, and a file that is gone may have been in their scratch.
        accesses = AccessFinder(self._attempt, self._observing, self._own, 0).find(parse(text), {})
        return any(map(self._outdates, accesses))

    def _outdates(self, access: Access) -> bool:
        path, how = restored(access.path), access.how
        if how not in (How.READ, How.LOADED, How.IMPORTED, How.RAN) or path in declared_inputs(self._attempt):
            return False
        is_exempt = (how is How.RAN and is_shell_tool(path)) or (how is How.READ and is_of_login(path))
        return not is_exempt and has_changed(access, path)

    def end(self, inputs: Mapping[str, FileState], links: Mapping[str, str] | None = None) -> Observed:
        """Read the log, and return what the attempt used. `inputs` has their states at the start; `links` are staged."""
        if not self._log:
            return Observed(None, [], False)
        path, descriptor = self._log
        found = os.fstat(descriptor)
        # The observer sets this bit if it could not write a record.
        end, is_short = found.st_size, bool(found.st_mode & stat.S_IXUSR)
        self._text = text = os.pread(descriptor, end - self._start, self._start)
        earlier = parse(os.pread(descriptor, self._start, 0)) if self._is_lasting else []
        if self._is_lasting or is_short or end > self._MOST_BYTES:
            os.close(descriptor)
            if not self._is_lasting:
                os.unlink(path)
        else:
            self._logs.give_back(self._log)
        rank_logs = glob.glob(f"{glob.escape(self._attempt.folder)}/{RANK_LOG}*") if self._attempt.mpi else ()
        for rank_log in rank_logs:
            with open(rank_log, "rb") as file:
                text += file.read()
            os.unlink(rank_log)
        is_simple = not (earlier or is_short or self._observing.is_contained)
        if is_simple and (ran := plain_accesses(text, inputs)):
            return Observed(ran, [], False, text)
        events = parse(text)
        if not any(event.kind == "X" for event in events):
            return Observed(None, [], False)
        events += (event for event in earlier if event.path not in inputs)
        finder = AccessFinder(self._attempt, self._observing, self._own, self._began_ns)
        accesses = finder.find(events, inputs, links)
        accesses += [Access(How.UNOBSERVED, "")] if is_short else []
        return Observed(accesses, sorted(set(finder.swapped)), bool(finder.written), text)

    def keep_with_checkpoint(self, is_kept: bool) -> None:
        """Save the log beside the checkpoint if that is kept and holds something. Otherwise remove the saved log."""
        if not (self._log and self._attempt.checkpoint and (self._is_lasting or is_kept)):
            return
        with suppress(OSError):
            if not (is_kept and os.listdir(self._attempt.checkpoint)):
                os.unlink(self._kept)
            elif not self._is_lasting:
                with open(self._kept, "wb") as file:
                    file.write(self._heading() + self._text)
