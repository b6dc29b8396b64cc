"""The present state of the things that tasks use without declaring, as seen from the host where wf runs."""

import glob
import os
import re
import shutil
import stat
import sys
from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import cache, lru_cache
from itertools import islice

from schedulers.combined import is_in_pod
from steps.files import digest_of, is_litter, restored, storable
from steps.nfs import stat as stat_of
from steps.nfs import status_of
from steps.observing.places import is_system_interpreter
from workflow.model.frontend import Frontend
from workflow.model.manifest import UNKNOWN
from workflow.model.records import Result, Used, UsedKind
from workflow.model.software import InstallDirs
from workflow.model.task import State, Step, Task
from workflow.reuse.anchors import PROJECT, RESULTS, Anchors
from workflow.reuse.versions import Packages
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout

# Values other than digests. One that starts with "@" is a large file's size and time, until it has been read.
ABSENT, FOLDER, SYSTEM, UNREADABLE, UNSTEADY = "absent", "folder", "system", "unreadable", "unsteady"
# Nothing can be said here, as of software that this machine lacks. The result stands.
NO_ANSWER = ""


def stamp_of(size: int, mtime_ns: int) -> str:
    """Return the value that stands for a large file until it has been read."""
    return f"@{size}:{mtime_ns}"


def presence_of(size: int) -> str:
    return FOLDER if size < 0 else f"{size} bytes"


def installed_file(program: str) -> str:
    """Return the file that a program's links lead to. A virtual environment's Python counts as its own."""
    return (
        program if os.path.exists(f"{os.path.dirname(program)}/../pyvenv.cfg") else os.path.realpath(program)
    )


def home_of(installed: str) -> str:
    """Return the folder of the installation that a program's file is part of."""
    folder = os.path.dirname(installed)
    return os.path.dirname(folder) if folder.endswith("/bin") else folder


class Surroundings:
    """Gives today's value of each kind of `Used`, and holds the state of the run that this takes."""

    def __init__(self, frontend: Frontend, layout: Layout, journal: Journal, digests: Digests) -> None:
        self.frontend, self.layout, self.journal, self.digests = frontend, layout, journal, digests
        self.places = InstallDirs(layout.own, frontend.site.store)
        self.environment: Mapping[str, str] = dict(os.environ)
        self.packages = Packages()
        # In a dry run: where the results are that would be brought back.
        self.found_in: dict[str, str] = {}
        self.search_path: Callable[[Step], str] = cache(self._search_path)
        self.which: Callable[[str, str], str | None] = cache(lambda name, path: shutil.which(name, path=path))
        self._by_name: dict[Step, dict[str, Task]] = {}
        # A folder's sorted names, cached by its path, inode and time of change.
        self.names_on_disk = lru_cache(1 << 10)(lambda path, *_: sorted(map(storable, os.listdir(path))))

    def _search_path(self, step: Step) -> str:
        if step.own_path is not None:
            return step.own_path
        software = step.software
        return software.search_path(self.environment) if software else self.environment.get("PATH", "")

    def value(self, used: Used, step: Step, anchors: Anchors, moves: Mapping[str, str]) -> str:
        """Return today's value for something that a task used, to compare with the recorded one.

        It is UNKNOWN while a file is being read, or if a dry run's task would write it first. `moves` are from
        `moved_installations`.
        """
        if used.kind is UsedKind.VARIABLE:
            value, if_moved = self.variable(used.name)
            return used.value if if_moved == used.detail else value
        if used.kind is UsedKind.ENVIRONMENT:
            software = step.software
            found = software.record(self.places) if software else []
            return next((one.value for one in found if one.kind is UsedKind.ENVIRONMENT), NO_ANSWER)
        if used.kind is UsedKind.IMAGE:
            return self.image_of(step) or NO_ANSWER
        if used.kind is UsedKind.OBJECT:
            return self.objects_below(used.name) if used.name.endswith("/") else self._object(used)
        if used.kind is UsedKind.PACKAGE:
            return self._package(used, anchors, moves)
        if used.kind is UsedKind.PROGRAM and is_command(used.name):
            file = self.which(used.name, self.search_path(step)) or anchors.path_of(used.detail)
            return SYSTEM if is_system_interpreter(file) else self._software(file, used)
        path = anchors.path_of(used.name)
        if used.kind in (UsedKind.PROGRAM, UsedKind.SOFTWARE, UsedKind.ORIGINAL):
            moved = _moved(path, moves)
            # A project brings its own helpers along, so one that is gone has been removed.
            may_lack = moved == path and not (used.kind is UsedKind.PROGRAM and used.name.startswith(PROJECT))
            return self._software(path, used) if may_lack else self.content(moved, used)
        if used.kind is UsedKind.TARGET:
            return self.target_of(path)
        if used.kind in (UsedKind.MODES, UsedKind.LINKS):
            return self.attributes(used.kind, path)
        if used.name.startswith(RESULTS) and (recorded := self._in_results(used)):
            return recorded
        return self._on_disk(used, path)

    def image_of(self, step: Step) -> str:
        """Return the profile's image if a step's tasks get their programs from it. A built-in step has its own version."""
        is_built_in = step.function and step.function.module.startswith("steps.builtin.")
        profile = self.frontend.site.profile
        return profile.image if is_in_pod(step.kind, profile) and not (step.software or is_built_in) else ""

    def objects_below(self, url: str) -> str:
        members = self.digests.objects.members(url)
        return digest_of("\0".join(sorted(members)).encode()) if members else NO_ANSWER

    def _object(self, used: Used) -> str:
        """Return an object's digest if it may be what it was. What was made from one that has gone still stands."""
        if not (found := self.digests.objects.stat(used.name)):
            return NO_ANSWER
        if found.stamp == used.detail:
            return used.value
        if str(found.size) != used.detail.partition(" ")[0]:
            return found.stamp
        return self.digests.of_object(used.name, found) or UNKNOWN

    def _on_disk(self, used: Used, path: str) -> str:
        if used.kind is UsedKind.FILE:
            return self.content(path, used)
        if used.kind is UsedKind.PRESENCE:
            found = status_of(path)
            return presence_of(-1 if stat.S_ISDIR(found.st_mode) else found.st_size) if found else ABSENT
        try:
            found = stat_of(path)
            return self.listing(path, self.names_on_disk(path, found.st_ino, found.st_ctime_ns), used.detail)
        except OSError:
            return ABSENT

    def content(self, path: str, known: Used | None = None) -> str:
        """Return a file's digest, or ABSENT. It is not read if its size and time settle how it compares with `known`."""
        if not (found := status_of(path)) or not stat.S_ISREG(found.st_mode):
            return ABSENT
        if known and known.value == (stamp := stamp_of(found.st_size, found.st_mtime_ns)):
            return stamp
        if known and known.kind is UsedKind.FILE and known.detail not in ("", str(found.st_size)):
            return stamp_of(found.st_size, found.st_mtime_ns)
        try:
            digest = self.digests.of_file(path, found)
        except OSError:
            return UNREADABLE
        return UNKNOWN if digest is None else digest or stamp_of(found.st_size, found.st_mtime_ns)

    def _software(self, path: str, used: Used) -> str:
        return NO_ANSWER if (value := self.content(path, used)) in (ABSENT, UNREADABLE) else value

    def target_of(self, link: str) -> str:
        return storable(os.path.realpath(link).removeprefix(f"{self.frontend.folder}/"))

    def variable(self, name: str) -> tuple[str, str]:
        """Return two digests of a variable's value: as it is, and with the project's folder left out."""
        if (text := self.environment.get(name)) is None:
            return ABSENT, ABSENT
        whole, relative = (
            os.fsencode(f"{name}={one}") for one in (text, text.replace(self.frontend.folder, "\0"))
        )
        return digest_of(whole), digest_of(relative)

    def listing(self, folder: str, names: Sequence[str], patterns: str) -> str:
        """Return the digest of those of a folder's sorted names that match one of the patterns, which "/" joins."""
        wanted = restored(patterns).split("/")
        kept = (
            name
            for name in map(
                restored, {name for one in patterns.split("/") for name in _starting_as(one, names)}
            )
            if matches(name, wanted)
            and not (name in (".git", ".wf") or is_litter(name))
            and f"{folder}/{name}" != self.layout.results
        )
        return digest_of(os.fsencode("/".join(sorted(kept))))

    def attributes(self, kind: UsedKind, folder: str) -> str:
        """Return the digest of which files in an input folder are executable, or of where its links lead."""
        names = self.digests.folders.get(folder, ())
        if kind is UsedKind.MODES:
            lines = [name for name in names if f"{folder}/{name}" in self.digests.executables]
        else:
            real = os.path.realpath(folder)
            targets = {name: os.path.realpath(f"{folder}/{name}") for name in names}
            lines = [
                f"{name} {target.removeprefix(self.frontend.folder)}"
                for name, target in targets.items()
                if target != f"{real}/{name}"
            ]
        return digest_of(os.fsencode("\0".join(lines)))

    def _package(self, used: Used, anchors: Anchors, moves: Mapping[str, str]) -> str:
        folder = anchors.path_of(used.detail)
        if (moved := _moved(folder, moves)) != folder:
            pattern = f"{glob.escape(moved.rpartition('/lib')[0])}/lib*/python*/*-packages"
            found = self.packages.named(used.name, glob.glob(pattern))
            return found.digest if found else ABSENT
        found = self.packages.named(used.name, [folder] if folder else sys.path)
        return found.digest if found else NO_ANSWER

    def moved_installations(self, used: Iterable[Used], step: Step, anchors: Anchors) -> dict[str, str]:
        """Map the old folder to the new, for each program that now comes from another installation.

        Its launcher may be the same in both, so its other files must be compared too.
        """
        moves = {}
        for one in used:
            if one.kind is UsedKind.PROGRAM:
                now = (
                    self.which(one.name, self.search_path(step))
                    if is_command(one.name)
                    else anchors.path_of(one.name)
                )
                old = home_of(anchors.path_of(one.detail))
                if (
                    now
                    and os.path.exists(now)
                    and old not in ("/", "/usr", "/usr/local")
                    and old != home_of(installed_file(now))
                ):
                    moves[old] = home_of(installed_file(now))
        return moves

    def producer(self, name: str) -> tuple[str, str] | None:
        """Split a recorded name in the results into the task whose folder it is in, and the path inside that."""
        parts = restored(name).removeprefix(RESULTS).split("/")
        if not (step := self.frontend.steps.get(parts[0])) or len(parts) <= len(step.each):
            return None
        return "/".join(parts[: len(step.each) + 1]), "/".join(parts[len(step.each) + 1 :])

    def task_named(self, name: str) -> Task | None:
        step = self.frontend.steps[name.partition("/")[0]]
        known = self._by_name.setdefault(step, {})
        added = islice(reversed(step.tasks.values()), len(step.tasks) - len(known))
        known.update((task.name, task) for task in added)
        return known.get(name)

    def _in_results(self, used: Used) -> str | None:
        """Return the value of a path in a task's folder, from that task's record where possible: a temp file may be gone."""
        if not (found := self.producer(used.name)):
            return None
        name, inside = found
        task = self.task_named(name)
        if task and task.is_gone:
            return ABSENT
        result = task.result if task and task.state is State.DONE else self.journal.results.get(name)
        if not result:
            return UNKNOWN if task and task.state is State.DONE else None
        if used.kind is UsedKind.LISTING:
            return self.listing("", sorted(names_in(result, inside)), used.detail)
        if state := result.files.get(inside):
            return state.digest if used.kind is UsedKind.FILE else presence_of(state.size)
        if used.kind is UsedKind.PRESENCE and names_in(result, inside):
            return FOLDER
        return self._on_disk(used, f"{self.found_in.get(name) or self.layout.current(name)}/{inside}")


def matches(name: str, patterns: Iterable[str]) -> bool:
    """Return whether a name matches one of the patterns as in the shell, where a wildcard skips hidden files."""
    return any(
        fnmatchcase(name, one) and (one.startswith(".") or not name.startswith(".")) for one in patterns
    )


def _starting_as(pattern: str, names: Sequence[str]) -> Iterator[str]:
    """Yield those of the sorted names that start as a pattern does, and hold the rest of its plain text."""
    start, *others = re.split(r"[*?]|\[.*\]", pattern)
    longest = max(others, key=len, default="")
    first, end = (bisect_left(names, text) for text in (start, f"{start}\U0010ffff"))
    return (name for name in names[first:end] if longest in name)


def is_command(name: str) -> bool:
    """Return whether a program was recorded by its name on the PATH, and not by a path."""
    return "/" not in name and ":" not in name


def names_in(result: Result, folder: str) -> set[str]:
    """Return the names in one folder of a result, from its record."""
    start = f"{folder}/" if folder else ""
    paths = (*result.files, *result.untracked)
    return {path[len(start) :].partition("/")[0] for path in paths if path.startswith(start)}


def _moved(path: str, moves: Mapping[str, str]) -> str:
    return next((new + path[len(old) :] for old, new in moves.items() if path.startswith(f"{old}/")), path)
