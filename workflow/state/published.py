"""The published tree, and the record, kept with the results, of which files wf put there.

What is about to be put there is recorded first, and a file arrives by a rename, so a kill costs nothing.
"""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steps.files import digest_of, natural_key, write_atomically
from steps.folders import remove_tree
from workflow.model.names import PUBLISHING, SUMS, is_s3
from workflow.state.layout import Layout, display_path
from workflow.state.status import PublishedCounts


class Source(Struct, frozen=True, array_like=True):
    """A file of a task's result, and its digest."""

    task: str
    file: str
    digest: str


class Placed(Struct, frozen=True, array_like=True):
    """A file that wf put in the tree, or was about to. This is stored: only add fields, with defaults."""

    source: Source
    sha256: str
    mode: str
    # Its size, times and inode when it was last known to be unchanged.
    stamp: tuple[int, ...] = ()
    # Where it leads, if it is a symbolic link.
    target: str = ""


class Tree:
    """One folder of published files. `workflow.s3.published` replaces the methods that touch it, from `_stamp_at` on."""

    def __init__(self, layout: Layout, folder: str, mode: str) -> None:
        self._layout, self.folder = layout, folder.rstrip("/") if is_s3(folder) else os.path.realpath(folder)
        self._mode = "copy" if layout.storage.url or is_s3(folder) else mode
        # A tree beside or below the results' own place moves with the project, and any other stays.
        is_near = self.folder.startswith(f"{os.path.dirname(layout.results)}/")
        name = os.path.relpath(self.folder, layout.results) if is_near else self.folder
        self._record = f"{layout.own}/published/{digest_of(os.fsencode(name))}.json"
        # What may be at each path: after a kill, either the old file or the new.
        self._recorded: dict[str, list[Placed]] = {}
        with suppress(FileNotFoundError, msgspec.DecodeError):
            self._recorded = msgspec.json.decode(
                Path(self._record).read_bytes(), type=dict[str, list[Placed]]
            )
        self.sources = {path: placed[-1].source for path, placed in self._recorded.items() if path != SUMS}
        self.has_sums = SUMS in self._recorded
        # Called for a result's file before a link to it is made or removed.
        self.before_change: Callable[[Source], None] = lambda _: None
        # After `update`: the paths that something else holds, and the outdated files that were edited.
        self.in_the_way: list[str] = []
        self.abandoned: list[str] = []

    def update(
        self, wanted: Mapping[str, Source], kept: Collection[str], is_told_to_stop: Callable[[], bool]
    ) -> PublishedCounts:
        """Put the `wanted` files in place, and remove the others that wf put there, but for those that are `kept`."""
        counts = PublishedCounts(display_path(self.folder))
        ours = {path: found for path in self._recorded if (found := self._identify(path))}
        plan = self._planned(wanted, is_told_to_stop)
        due = {path: new for path, new in plan.items() if not (path in ours and _is_alike(ours[path], new))}
        obsolete = [path for path in ours if path != SUMS and path not in wanted and path not in kept]
        strays = [
            path for path in self.sources if path not in ours and path not in wanted and self._is_within(path)
        ]
        self.abandoned = [path for path in strays if self._is_file(path)]
        for path in strays:
            self._prune(path)
        if is_told_to_stop():
            return counts
        if due or obsolete:
            self._store(ours, due)
            # It must never vouch for a file that has been replaced.
            if ours.pop(SUMS, None):
                self._unlink(SUMS)
        for path in obsolete:
            self._remove(path, ours.pop(path))
            counts.removed += 1
        alike: dict[str, Placed] = {}
        for path, new in due.items():
            if is_told_to_stop():
                return counts
            if self._is_within(path) and (path in ours or not self._stamp_at(path)):
                self._place(path, new, ours.get(path))
                ours[path] = new
                counts.placed += 1
            elif self._holds(path, new):
                # It will do, but it does not become wf's.
                alike[path] = new
            else:
                self.in_the_way.append(path)
        ours |= {path: replace(ours[path], source=wanted[path]) for path in ours.keys() & wanted.keys()}
        files = {path: placed for path, placed in (ours | alike).items() if path != SUMS}
        self._write_sums(ours, [_line(path, files[path]) for path in sorted(files, key=natural_key)])
        self._tidy()
        self._store(
            {path: replace(placed, stamp=self._stamp_at(path)) for path, placed in ours.items()},
            {},
        )
        counts.files = len(files)
        return counts

    def problems(self, paths: Iterable[str]) -> Iterator[tuple[str, str]]:
        """Read these published files, and yield each that is not as it was published, with what is wrong."""
        for path in paths:
            try:
                if self._sha256_at(path) not in [one.sha256 for one in self._recorded.get(path, ())]:
                    yield path, "changed"
            except OSError as error:
                yield (
                    path,
                    "missing"
                    if isinstance(error, FileNotFoundError)
                    else f"cannot be read: {error.strerror}",
                )

    def _at(self, path: str) -> str:
        return f"{self.folder}/{path}"

    def _origin(self, source: Source) -> str:
        return f"{self._layout.current(source.task)}/{source.file}"

    def _identify(self, path: str) -> Placed | None:
        """Return which of wf's files is at a path, or None if it is gone or has been edited."""
        stamp = self._stamp_at(path)
        candidates = self._recorded[path] if stamp and self._is_within(path) else []
        unchanged = (one for one in candidates if one.stamp == stamp)
        return next(unchanged, None) or next((one for one in candidates if self._holds(path, one)), None)

    def _planned(
        self, wanted: Mapping[str, Source], is_told_to_stop: Callable[[], bool]
    ) -> dict[str, Placed]:
        """Return the record for each wanted file. Only content that the tree has never had is read."""
        known = {one.source.digest: one.sha256 for placed in self._recorded.values() for one in placed}
        unread = {
            source.digest: self._origin(source) for source in wanted.values() if source.digest not in known
        }
        # Not before, since it takes long to import and many pipelines publish nothing.
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(4) as pool:
            for digest, sha256 in zip(unread, pool.map(self._sha256_of_result, unread.values()), strict=True):
                known[digest] = sha256
                if is_told_to_stop():
                    pool.shutdown(cancel_futures=True)
                    return {}
        plan = {}
        for path, source in wanted.items():
            is_link = self._mode == "symlink"
            target = os.path.relpath(self._origin(source), os.path.dirname(self._at(path))) if is_link else ""
            plan[path] = Placed(source, known[source.digest], self._mode, (), target)
        return plan

    def _sha256_of_result(self, path: str) -> str:
        return known[1].sha256 if (known := self._layout.storage.object_at(path)) else _sha256(path)

    def _store(self, ours: Mapping[str, Placed], due: Mapping[str, Placed]) -> None:
        recorded = {path: [one[path] for one in (ours, due) if path in one] for path in {**ours, **due}}
        if recorded != self._recorded:
            os.makedirs(os.path.dirname(self._record), exist_ok=True)
            write_atomically(self._record, msgspec.json.encode(recorded), durable=True)
            self._recorded = recorded
            self._layout.storage.confirm(at_once=True)

    def _remove(self, path: str, placed: Placed) -> None:
        self.before_change(placed.source)
        self._unlink(path)
        self._prune(path)

    def _write_sums(self, ours: dict[str, Placed], lines: list[bytes]) -> None:
        content = b"".join(lines)
        new = Placed(Source("", "", ""), hashlib.sha256(content).hexdigest(), "copy")
        if not lines or (SUMS in ours and _is_alike(ours[SUMS], new)):
            return
        # Nothing is lost with a list all of whose lines are in the new one.
        is_replaceable = SUMS in ours or (
            self._is_file(SUMS) and set(self._read(SUMS).splitlines(True)) <= set(lines)
        )
        if self._stamp_at(SUMS) and not is_replaceable:
            self.in_the_way.append(SUMS)
            return
        self._store(ours, {SUMS: new})
        self._write(SUMS, content)
        ours[SUMS] = new

    def _stamp_at(self, path: str) -> tuple[int, ...]:
        """Return what changes whenever the thing at a path does, or nothing if there is none."""
        with suppress(FileNotFoundError, NotADirectoryError):
            found = os.lstat(self._at(path))
            return found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
        return ()

    def _is_file(self, path: str) -> bool:
        return os.path.isfile(self._at(path))

    def _sha256_at(self, path: str) -> str:
        return _sha256(self._at(path))

    def _is_within(self, path: str) -> bool:
        """Return whether the way to a path is through the tree's own folders: no link, no file, and not the results."""
        if not (parent := os.path.dirname(path)):
            return True
        full = self._at(parent)
        is_folder = (os.path.isdir(full) and not os.path.islink(full)) or not os.path.lexists(full)
        return is_folder and full != self._layout.results and self._is_within(parent)

    def _holds(self, path: str, placed: Placed) -> bool:
        full = self._at(path)
        if not (self._is_within(path) and os.path.lexists(full)):
            return False
        if os.path.islink(full):
            return os.readlink(full) == placed.target
        return not placed.target and stat.S_ISREG(os.lstat(full).st_mode) and _sha256(full) == placed.sha256

    def _unlink(self, path: str) -> None:
        os.unlink(self._at(path))

    def _tidy(self) -> None:
        for folder in (self._layout.own, self.folder):
            remove_tree(f"{folder}/{PUBLISHING}")

    def _prune(self, path: str) -> None:
        """Remove the folders above a path, as far as they are empty."""
        with suppress(OSError):
            while path := os.path.dirname(path):
                os.rmdir(self._at(path))

    def _staged(self) -> str:
        """Make and clear the one path at which a file is built before it is renamed into the tree, and return it.

        It is in wf's own folder, or in the tree if that is on another mount.
        """
        os.makedirs(self.folder, exist_ok=True)
        folder = self._layout.own
        try:
            # Linux tells of another mount before it tells of a missing file.
            os.rename(f"{folder}/absent", f"{self.folder}/{PUBLISHING}")
        except OSError as error:
            if error.errno == errno.EXDEV or os.stat(folder).st_dev != os.stat(self.folder).st_dev:
                folder = self.folder
        os.makedirs(f"{folder}/{PUBLISHING}", exist_ok=True)
        with suppress(FileNotFoundError):
            os.unlink(f"{folder}/{PUBLISHING}/file")
        return f"{folder}/{PUBLISHING}/file"

    def _place(self, path: str, new: Placed, old: Placed | None) -> None:
        for placed in filter(None, (new, old)):
            self.before_change(placed.source)
        staged, origin = self._staged(), os.path.realpath(self._origin(new.source))
        if new.target:
            os.symlink(new.target, staged)
        elif self._mode == "link":
            with suppress(OSError):
                os.link(origin, staged)
        if not os.path.lexists(staged):
            self._layout.storage.copy(origin, staged)
        os.makedirs(os.path.dirname(self._at(path)), exist_ok=True)
        os.replace(staged, self._at(path))

    def _read(self, path: str) -> bytes:
        return Path(self._at(path)).read_bytes()

    def _write(self, path: str, content: bytes) -> None:
        Path(staged := self._staged()).write_bytes(content)
        os.replace(staged, self._at(path))


def _is_alike(one: Placed, other: Placed) -> bool:
    return (one.sha256, one.mode, one.target) == (other.sha256, other.mode, other.target)


def _sha256(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _line(path: str, placed: Placed) -> bytes:
    """Return a file's line as `sha256sum` writes it."""
    escaped = path.replace("\\", r"\\").replace("\n", r"\n").replace("\r", r"\r")
    return os.fsencode(("" if escaped == path else "\\") + f"{placed.sha256}  {escaped}\n")
