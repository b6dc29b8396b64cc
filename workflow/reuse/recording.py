"""Turning the accesses that an attempt was seen to make into the record that its result is later compared with."""

import glob
import os
import platform
import re
import socket
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property

from msgspec.structs import replace

from schedulers.combined import is_in_pod
from steps.attempt import Access, How, Outcome
from steps.files import read_start, restored, status_of, storable
from steps.observing.places import (
    Place,
    is_of_login,
    is_shell_tool,
    is_system_interpreter,
    place_of,
    python_package,
)
from workflow.model.manifest import UNKNOWN
from workflow.model.names import is_watched
from workflow.model.records import Outset, Seen, Used, UsedKind
from workflow.model.task import File, Step, Task, leaves
from workflow.reuse import guesses
from workflow.reuse.anchors import BESIDE, PROJECT, RESULTS, Anchors, stem
from workflow.reuse.changes import seen_line
from workflow.reuse.mentions import Mentions, paths_in, variables_in, variables_in_file
from workflow.reuse.surroundings import (
    ABSENT,
    NO_ANSWER,
    SYSTEM,
    UNSTEADY,
    Surroundings,
    home_of,
    installed_file,
    matches,
    names_in,
    presence_of,
    stamp_of,
)
from workflow.reuse.versions import OURS, Versions, r_package_version, system_version

_OF_SOFTWARE = (How.RAN, How.LOADED, How.IMPORTED, How.BYPASSED, How.UNOBSERVED)
_PART_OF_A_PROGRAM = re.compile(r"/(bin|lib|lib64|libexec|share|etc|conf|jre|release)(/|$)")
_SMALL_BYTES = 1 << 20
_LONGEST_LIST_BYTES = 1 << 24


class Recorder:
    """Makes the records of what tasks used, for one pass."""

    def __init__(self, surroundings: Surroundings, versions: Versions) -> None:
        self.now, self.versions = surroundings, versions
        self.mentions = cache(Mentions)
        self.host = socket.gethostname()
        self._secrets = {name for step in surroundings.frontend.steps.values() for name in step.secrets}
        self._step_variables = cache(self._named_by_step)
        self.file_variables = cache(self._named_in_file)
        self.names_project = cache(self._names_project)
        self._attributes = cache(surroundings.attributes)
        self._known: dict[tuple[object, ...], Seen] = {}

    def outset(self, task: Task, inputs: list[str]) -> Outset:
        """Return what to note before a task starts: its variables, and the paths typed in its values."""
        step, texts = task.step, (leaf for leaf in leaves(task.values or ()) if isinstance(leaf, str))
        typed = [path for text in texts if "/" in text for path in _paths_in_value(text)]
        used = self._step_variables(step)
        for path in inputs:
            if path in self.now.digests.folders:
                kinds = [UsedKind.MODES, *([UsedKind.LINKS] if step.gives_paths else [])]
                name = self.anchors(inputs).name_of(os.path.normpath(path))
                used = [*used, *(Used(kind, name, self._attributes(kind, path)) for kind in kinds)]
            elif names := self.file_variables(path, False):
                inherited = {name for name in names if not self.mentions(step).sets(name)}
                used = [*used, *self.variables(step, inherited)]
        if urls := [
            leaf.path
            for leaf in leaves(task.values or ())
            if isinstance(leaf, File) and is_watched(leaf.path)
        ]:
            used = [*used, *(one for url in urls for one in self._objects_at(url.rstrip("/")))]
        return Outset(time.time(), inputs, typed, used)

    def _objects_at(self, url: str) -> Iterator[Used]:
        """Yield what an input in S3 stands for. An object's digest is filled in once its task has read it."""
        members = self.now.digests.objects.members(url)
        yield from (Used(UsedKind.OBJECT, one, state.stamp, state.stamp) for one, state in members.items())
        if url not in members:
            yield Used(UsedKind.OBJECT, f"{url}/", self.now.objects_below(url))

    def anchors(self, inputs: list[str]) -> Anchors:
        return Anchors(self.now.frontend.folder, self.now.layout.results, lambda: inputs)

    def _named_by_step(self, step: Step) -> list[Used]:
        image = [Used(UsedKind.IMAGE, "kubernetes.image", name)] if (name := self.now.image_of(step)) else []
        return [*image, *self.variables(step, variables_in(step.code, True, self.now.environment))]

    def _named_in_file(self, path: str, is_program: bool) -> set[str]:
        return variables_in_file(path, self.now.environment, is_program)

    def variables(self, step: Step, names: set[str]) -> list[Used]:
        if step.software and step.software.is_contained:
            return []
        inherited = sorted(names - self._secrets - set(step.env))
        return [Used(UsedKind.VARIABLE, name, *self.now.variable(name)) for name in inherited]

    def _names_project(self, path: str) -> bool:
        """Return whether a file spells out the project's folder, as a list of absolute paths would."""
        try:
            with open(path, "rb") as file:
                start = file.read(4096)
                content = b"" if b"\0" in start else start + file.read(_LONGEST_LIST_BYTES)
        except OSError:
            return False
        return os.fsencode(f"{self.now.frontend.folder}/") in content

    def seen(self, step: Step, outset: Outset, outcome: Outcome) -> list[Seen]:
        """Return the sets to record for an attempt: its software, which most of a step's tasks share, and any data."""
        accesses = outcome.accesses
        is_plain = accesses is not None and all(one.how in _OF_SOFTWARE[:4] for one in accesses)
        key = step, outcome.host, *(accesses or ()), *outset.used
        if is_plain and key in self._known:
            return [self._known[key]]
        record = _Record(self, step, outset, outcome)
        lines = [seen_line(used) for used in record.sets() if used]
        if is_plain and len(lines) == 1 and not any(used.value.startswith("@") for used in lines[0].used):
            self._known[key] = lines[0]
        return lines


def _paths_in_value(text: str) -> list[str]:
    return [os.path.normpath(text), *paths_in(text)] if text.startswith("/") else paths_in(text)


class _Record:
    """Sorts one attempt's accesses into software, data and what does not count."""

    def __init__(self, recorder: Recorder, step: Step, outset: Outset, outcome: Outcome) -> None:
        self._recorder, self._now, self._step, self._outset = recorder, recorder.now, step, outset
        self._mentions = recorder.mentions(step)
        self._anchors, self._plain = recorder.anchors(outset.inputs), recorder.anchors([])
        self._typed = {*self._mentions.paths, *outset.typed}
        self._is_remote = outcome.host != recorder.host or step.has_ranks
        self._is_observed = outcome.accesses is not None
        accesses = outcome.accesses or []
        self._is_guessed = not self._is_observed or any(one.how is How.UNOBSERVED for one in accesses)
        known = {one.path for one in accesses}
        guessed = [one for one in self._guesses() if one.path not in known] if self._is_guessed else []
        self._accesses = [(restored(one.path), one) for one in (*accesses, *guessed)]
        self._variables: set[str] = set()
        self._objects = outcome.objects

    def _guesses(self) -> Iterator[Access]:
        folders = set()
        if not self._is_observed:
            places = (self._now.producer(self._anchors.name_of(path)) for path in self._in_results)
            folders = {self._now.layout.current(place[0]) for place in places if place}
        typed = (path for path in self._typed if place_of(path) is not Place.SYSTEM)
        yield from guesses.guessed_reads(self._outset, typed, folders)
        if not (self._step.software and not self._search_path):
            words = self._step.tools if self._is_observed else self._mentions.words
            yield from guesses.guessed_programs(words, lambda word: self._now.which(word, self._search_path))

    @property
    def _in_results(self) -> list[str]:
        return [path for path in self._outset.inputs if path.startswith(f"{self._now.layout.results}/")]

    @cached_property
    def _search_path(self) -> str:
        return self._now.search_path(self._step)

    def sets(self) -> tuple[list[Used], list[Used]]:
        software: list[Used] = []
        data = []
        for path, access in self._accesses:
            if path.startswith(f"{self._now.layout.own}/"):
                continue
            if path.startswith(f"{self._now.layout.results}/") and access.how is not How.UNOBSERVED:
                data.append((path, access))
            elif access.how in _OF_SOFTWARE or (not access.patterns and self._is_part_of_program(path)):
                software += self._of_software(path, access)
            elif not is_of_login(path, self._root_of(path)):
                data.append((path, access))
        files = [*self._of_data(data), *self._own_modules_used_by(data)]
        software += [Used(UsedKind.NOTED, "system", version=system_version()), *self._of_step()]
        for used in self._outset.used:
            if used.kind is UsedKind.OBJECT:
                used = replace(used, value=self._objects.get(used.name, used.value))
            (software if used.kind in (UsedKind.VARIABLE, UsedKind.IMAGE) else files).append(used)
        named = {name for name in self._variables if not self._mentions.sets(name)}
        named -= {used.name for used in self._outset.used}
        # A pod was sent only those of the outset.
        named = set() if is_in_pod(self._step.kind, self._now.frontend.site.profile) else named
        return [*software, *self._recorder.variables(self._step, named)], files

    def _of_step(self) -> Iterator[Used]:
        if not self._is_observed:
            yield Used(UsedKind.UNOBSERVED, "")
        if software := self._step.software:
            yield from software.record(self._now.places, with_image=True)
        elif self._step.function:
            yield Used(UsedKind.NOTED, "Python", detail=sys.executable, version=platform.python_version())

    def _content(self, path: str, access: Access) -> str:
        """Return the digest of a file as the task saw it, or UNSTEADY if it has changed since.

        A job's node may have its own copy of a file. Then the digest is of this host's, if that is older than
        the task.
        """
        found, stamp = status_of(path), stamp_of(access.size, access.mtime_ns)
        if not found:
            is_of_node = self._is_remote and not os.path.isdir(os.path.dirname(path))
            return ABSENT if is_of_node else UNSTEADY
        if stamp != stamp_of(found.st_size, found.st_mtime_ns):
            if not (self._is_remote and found.st_ctime < self._outset.at):
                return UNSTEADY
            stamp = stamp_of(found.st_size, found.st_mtime_ns)
        return stamp if (value := self._now.content(path)) == UNKNOWN else value

    # Software.

    @cached_property
    def _homes(self) -> list[tuple[str, bool]]:
        """The folder of each program that the task ran, with whether everything in it is part of that program."""
        taken = {self._now.frontend.folder, os.path.expanduser("~"), *self._anchors.by_folder}
        programs = (path for path, access in self._accesses if access.how is How.RAN)
        files = {installed_file(path) for path in programs if not is_shell_tool(path)}
        homes = ((home_of(file), home_of(file) == os.path.dirname(file)) for file in files)
        return [
            (home, is_whole)
            for home, is_whole in homes
            if not any(f"{folder}/".startswith(f"{home}/") for folder in taken)
            and not (is_whole and home.startswith(f"{self._now.frontend.folder}/"))
        ]

    def _is_part_of_program(self, path: str) -> bool:
        return path not in self._typed and any(
            path.startswith(f"{home}/") and (is_whole or _PART_OF_A_PROGRAM.match(path, len(home)))
            for home, is_whole in self._homes
        )

    def _of_software(self, path: str, access: Access) -> Iterator[Used]:
        if access.how is How.UNOBSERVED:
            yield Used(UsedKind.UNOBSERVED, storable(os.path.basename(path)))
        elif access.how is How.BYPASSED:
            yield Used(UsedKind.PRESENCE, self._plain.name_of(path), ABSENT)
        elif access.how is How.RAN:
            yield self._program(path, access)
        elif access.how is How.IMPORTED and (package := self._now.packages.owner(path)):
            if package.name not in OURS:
                folder, function = python_package(path)[0], self._step.function
                is_wfs = function and not self._step.software and folder in sys.path
                # A built-in step has a version of its own, which says when its results differ.
                is_built_in = function and function.module.startswith("steps.builtin.")
                detail = "" if is_wfs else self._plain.name_of(folder)
                kind, value = (UsedKind.NOTED, "") if is_built_in else (UsedKind.PACKAGE, package.digest)
                yield Used(kind, package.name, value, detail, package.version)
        elif access.how in (How.LOADED, How.IMPORTED, How.READ) and not self._is_frozen(path):
            value = self._software_content(path, access)
            yield Used(UsedKind.SOFTWARE, self._plain.name_of(path), value, version=r_package_version(path))

    def _software_content(self, path: str, access: Access) -> str:
        return self._content(path, access) if os.path.exists(path) else NO_ANSWER

    def _program(self, path: str, access: Access) -> Used:
        step, (folder, name) = self._step, os.path.split(path)
        is_wfs = (step.function or step.has_ranks) and path == sys.executable
        is_unnamed_interpreter = is_system_interpreter(path) and name not in self._mentions.words
        if is_wfs or is_unnamed_interpreter or is_shell_tool(path):
            version = self._recorder.versions.of(path, True) if name in step.tools else ""
            return Used(UsedKind.NOTED, storable(name), detail=storable(path), version=version)
        here = self._now.which(name, self._search_path) if path not in self._typed else None
        by_name = here and (
            os.path.normpath(here) == path or (self._is_remote and folder in self._search_path.split(":"))
        )
        file = here if here and by_name else path
        value = SYSTEM if is_system_interpreter(file) else self._software_content(file, access)
        if place_of(installed := installed_file(file)) is Place.DATA:
            self._variables |= self._recorder.file_variables(file, True)
        return Used(
            UsedKind.PROGRAM,
            storable(name) if by_name else self._plain.name_of(path),
            NO_ANSWER if value == SYSTEM and not by_name else value,
            self._plain.name_of(installed),
            self._recorder.versions.of(file, name in step.tools and not step.software),
        )

    # Data.

    def _is_frozen(self, path: str) -> bool:
        """Return whether a path is one of the step's own modules, which are in its fingerprint."""
        return bool(self._step.function and path in self._step.function.sources)

    def _own_modules_used_by(self, data: Sequence[tuple[str, Access]]) -> Iterator[Used]:
        """Yield the step's own file if a module that it loaded names it, and so may call any function in it."""
        function = self._step.function
        loaded = (path for path, _ in data if path.endswith(".py") and not self._is_frozen(path))
        name = function.module.rpartition(".")[2] if function else ""
        if function and any(
            re.search(rf"\b({re.escape(name)}|sys\.modules)\b", read_start(path)) for path in loaded
        ):
            for path in (path for path in function.sources if path.endswith(f"/{name}.py")):
                # The task ran the text that was read as the run began.
                is_as_run = (
                    read_start(path).replace("\r\n", "\n").removeprefix("\ufeff") == function.sources[path]
                )
                value = self._now.content(path) if is_as_run else UNSTEADY
                yield Used(UsedKind.FILE, self._plain.name_of(path), value)

    @cached_property
    def _roots(self) -> list[str]:
        """The folders that data comes from, deepest first."""
        folders = {self._now.frontend.folder, *self._anchors.by_folder, *self._typed, *self._variable_paths}
        return sorted(folders, key=len, reverse=True)

    @cached_property
    def _variable_paths(self) -> list[str]:
        names = (used.name for used in self._outset.used if used.kind is UsedKind.VARIABLE)
        values = (self._now.environment.get(name, "") for name in names)
        return [path for value in values if "/" in value for path in _paths_in_value(value)]

    def _root_of(self, path: str) -> str:
        return next((root for root in self._roots if f"{path}/".startswith(f"{root}/")), "")

    def _is_worth_looking_for(self, path: str, name: str) -> bool:
        """Return whether to record a path that a task only looked for. `name` is its anchored form.

        It is if it lies in the results, beside an input, under a path that the step names or, for Python, in the project.
        """
        if name.startswith((RESULTS, BESIDE)) or any(f"{path}/".startswith(f"{one}/") for one in self._typed):
            return True
        return bool(self._step.function) and name.startswith(PROJECT)

    def _of_data(self, data: Sequence[tuple[str, Access]]) -> Iterator[Used]:
        touched: dict[str, set[str]] = {}
        for path, access in data:
            if access.how not in (How.MISSED, How.LISTED) and access.size >= 0:
                touched.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))
        read = [path for path, access in data if access.how is How.READ]
        folders = {os.path.dirname(path) for path in read}
        above = _folders_above([*read, *self._outset.inputs, self._now.layout.own])
        for path, access in data:
            if self._is_frozen(path):
                continue
            name = self._anchors.name_of(path, follows_inputs=not self._step.function)
            if access.how is How.LISTED:
                yield self._listing(path, name, access, touched.get(path, set()))
            elif access.how is How.FOLLOWED:
                yield Used(UsedKind.TARGET, name, self._now.target_of(path))
            elif access.how not in (How.PROBED, How.MISSED):
                yield from self._file(path, name, access, read)
            elif path not in above and (
                os.path.dirname(path) in folders or self._is_worth_looking_for(path, name)
            ):
                yield self._presence(path, name, access)
        for folder, stems in self._anchors.by_folder.items() if self._is_guessed else ():
            patterns = storable("/".join(sorted(f"{glob.escape(one)}.*" for one in stems)))
            used = Used(UsedKind.LISTING, self._anchors.name_of(folder), "", patterns)
            value = self._now.value(used, self._step, self._anchors, {})
            yield Used(UsedKind.LISTING, used.name, value, patterns)

    def _presence(self, path: str, name: str, access: Access) -> Used:
        """Record a path that was only looked at. A small file counts by content, since its time may have mattered."""
        if access.how is How.MISSED:
            return Used(UsedKind.PRESENCE, name, ABSENT)
        if 0 < access.size <= _SMALL_BYTES:
            return Used(UsedKind.FILE, name, self._recorded(name, access) or self._content(path, access))
        return Used(UsedKind.PRESENCE, name, presence_of(access.size))

    def _file(self, path: str, name: str, access: Access, read: Sequence[str]) -> Iterator[Used]:
        value = self._recorded(name, access) or self._content(path, access)
        is_as_seen = value not in (ABSENT, UNSTEADY) and not self._is_remote
        yield Used(UsedKind.FILE, name, value, str(access.size) if is_as_seen else "")
        self._variables |= self._recorder.file_variables(path, access.how is How.RAN)
        if name != storable(path) and not name.startswith(RESULTS) and self._was_spelt_out(path, read):
            yield Used(UsedKind.ORIGINAL, storable(path), value)

    def _recorded(self, name: str, access: Access) -> str | None:
        """Return the digest of another task's output from that task's record, or None if the name is not one."""
        place = self._now.producer(name) if name.startswith(RESULTS) else None
        result = self._now.journal.results.get(place[0]) if place else None
        if place and result and (state := result.files.get(place[1])):
            return (
                state.digest if (state.size, state.mtime_ns) == (access.size, access.mtime_ns) else UNSTEADY
            )
        return None

    def _was_spelt_out(self, path: str, read: Sequence[str]) -> bool:
        """Return whether the task may have had a file's absolute path from its text, a variable or a list of paths."""
        if path in self._typed:
            return True
        if self._anchors.is_companion(path):
            return False
        if any(
            path.startswith(f"{typed}/") or path == typed for typed in (*self._typed, *self._variable_paths)
        ):
            return True
        if self._has_list is None:
            self._has_list = any(map(self._recorder.names_project, [*self._outset.inputs, *read][:20]))
        return self._has_list

    _has_list: bool | None = None

    def _listing(self, path: str, name: str, access: Access, touched: set[str]) -> Used:
        """Record a listed folder. A pattern such as `ref.*` lists all of it, but only its matches matter."""
        patterns = [restored(pattern) for pattern in access.patterns]
        stems = {stem(one) for one in touched}
        is_asked_for = self._mentions.may_list or path in self._typed or path in self._variable_paths
        if not patterns and len(stems) == 1 and not is_asked_for:
            # A program that is given the start of an index's names looks for the rest.
            patterns = [f"{glob.escape(stems.pop())}.*"]
        if not patterns:
            patterns = ["*", ".*"]
        # It may have opened these by name, or by a pattern that the script does not show.
        elif any(not matches(one, patterns) for one in touched if one not in self._mentions.words):
            patterns = ["*"]
        joined, names = storable("/".join(patterns)), access.names
        place = self._now.producer(name) if name.startswith(RESULTS) else None
        if place and (result := self._now.journal.results.get(place[0])):
            names = tuple(sorted(names_in(result, place[1])))
        return Used(UsedKind.LISTING, name, self._now.listing(path, names, joined), joined)


def _folders_above(paths: Iterable[str]) -> set[str]:
    found: set[str] = set()
    for path in paths:
        while (path := path.rpartition("/")[0]) and path not in found:
            found.add(path)
    return found
