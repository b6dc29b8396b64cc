"""Hashing large files in cluster jobs, for a profile that keeps that work off the host that runs wf."""

import itertools
import os
import shlex
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from msgspec import Struct

from steps.attempt import WORK, Attempt, Failure, Outcome, Promised, Resources
from steps.files import FileState
from steps.folders import remove_tree
from steps.nfs import status_of
from workflow.model.resources import capped
from workflow.model.site import Caps
from workflow.state.layout import Layout, display_path

# No step of a pipeline can have this name.
HASHING = "(hashing)"
_DIGEST = "digest"
_PROGRAM = "import sys; from steps.files import read_state; s = read_state(sys.argv[1]); print(s.digest, s.size, s.mtime_ns)"
_TRIES = 3

# Takes a file's state, or None if it must be read here after all.
Then = Callable[[FileState | None], None]


class _Request(Struct):
    path: str
    found: os.stat_result
    then: Then
    tries: int = 0


class HashingJobs:
    """Has files hashed by attempts of its own in the cluster lane, which packs the quick ones together."""

    def __init__(
        self,
        layout: Layout,
        run: str,
        most: Caps,
        submit: Callable[[Attempt], None],
        notify: Callable[[str], None],
    ) -> None:
        self._layout, self._run, self._submit, self._notify = layout, run, submit, notify
        self._most, self._numbers = most, itertools.count(1)
        self._requests: dict[str, _Request] = {}
        self._has_told = False

    def read(self, path: str, found: os.stat_result, then: Then) -> None:
        if not self._has_told:
            self._has_told = True
            self._notify(f"hashing large files in jobs, starting with {display_path(path)}")
        self._send(_Request(path, found, then))

    def _send(self, request: _Request) -> None:
        number = next(self._numbers)
        name, folder = f"{HASHING}/{number}", self._layout.attempt(f"{self._run}/hash-{number}")
        # The path may hold bytes that are not text, which an attempt cannot.
        path = "$'" + "".join(f"\\x{byte:02x}" for byte in os.fsencode(request.path)) + "'"
        script = f"{shlex.join([sys.executable, '-P', '-c', _PROGRAM])} {path} > {_DIGEST}"
        # An hour, and what the file takes at 20 MB/s. Most files so ask for the same, and can share an array.
        asked = capped(
            Resources(seconds=3600 * (1 + request.found.st_size // (3600 * 20 * 2**20))), self._most
        )
        self._requests[name] = request
        outputs = {_DIGEST: Promised(_DIGEST)}
        self._submit(
            Attempt(name, HASHING, folder, script, resources=asked, outputs=outputs, priority=float(2**40))
        )

    def ended(self, attempt: Attempt, outcome: Outcome) -> None:
        request, said = self._requests.pop(attempt.task), []
        with suppress(OSError):
            said = [] if outcome.failure else Path(attempt.folder, WORK, _DIGEST).read_text().split()
        remove_tree(attempt.folder)
        request.tries += outcome.failure is not Failure.PREEMPTED
        if outcome.failure is Failure.CANCELLED:
            return
        if outcome.failure in (Failure.LOST, Failure.PREEMPTED) and request.tries < _TRIES:
            self._send(request)
            return
        # The inode and the time of change are this host's to tell, since a node may see others.
        found, now = request.found, status_of(request.path)
        state = FileState(
            said[0] if said else "", found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
        )
        if said[1:] == [str(state.size), str(state.mtime_ns)] and now and state.matches(now):
            request.then(state)
            return
        why = outcome.message or "it changed meanwhile, or the node sees another file there"
        self._notify(
            f"warning: a job could not hash {display_path(request.path)} ({why}), so it is read here"
        )
        request.then(None)
