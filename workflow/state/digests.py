"""The digests of files. Each file is read once, and a large one in the background."""

import os
import stat
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from queue import SimpleQueue

from msgspec.structs import replace

from steps import nfs
from steps.attempt import ObjectState
from steps.files import FileState, digest_of, files_below, is_litter, is_text, read_state
from workflow.model.names import is_s3
from workflow.model.records import Hashed
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.objects import Objects, state_of

_BACKGROUND_BYTES = 1 << 20
_READERS = 4

# Has a call made on the thread that owns the state.
Post = Callable[[Callable[[], None]], None]
Reader = Callable[[str, os.stat_result, Callable[[FileState | None], None]], None]


class Digests:
    """Gives files' digests, from the journal where `stat` shows no change. Only one thread may use it.

    For a large file that must be read, a method returns None and sets `awaited`. `on_read` is called with the
    path once it has been read, and the caller then asks again.
    """

    def __init__(self, journal: Journal, layout: Layout, post: Post, reads_large: bool = True) -> None:
        """Unless `reads_large`, a large file that the journal does not know is never read, and has no digest."""
        self._reads_large = reads_large
        self._results, self._storage = f"{layout.results}/", layout.storage
        self._journal, self._post = journal, post
        self.on_read: Callable[[str], None] = lambda _: None
        # Files of more than so many bytes are given to this reader, which answers None if it cannot do it.
        self.elsewhere: tuple[int, Reader] | None = None
        # The last path that could not be answered for, because it is being read.
        self.awaited: str | None = None
        self._reading: set[str] = set()
        self._read: dict[str, FileState | OSError] = {}
        self._requests: SimpleQueue[str | None] = SimpleQueue()
        self._reread: set[str] = set()
        self._threads = 0
        # Inputs as they were first seen in this run, and the files in those that are folders.
        self.inputs: dict[str, FileState] = {}
        self.folders: dict[str, list[str]] = {}
        # Large inputs that had to be read, with no digest; and those whose times changed before they had been.
        self._unread: dict[str, FileState] = {}
        self.unsteady: set[str] = set()
        self._stamps: dict[str, str] = {}
        self._folder_digests: dict[str, str] = {}
        self._folder_waits: dict[str, str | None] = {}
        self._littered: dict[str, list[str]] = {}
        self._rewritten: set[str] = set()
        # The digests of frozen results' inputs, which stand for those that have left the disk; and those that have.
        self.archived: Mapping[str, str] = {}
        self.absent: set[str] = set()
        self.executables: set[str] = set()
        self.objects = Objects()

    def state(self, path: str, found: os.stat_result) -> FileState | None:
        """Read a small file now. For a large one, return None until it has been read in the background."""
        if found.st_size <= _BACKGROUND_BYTES:
            return read_state(path)
        if not self._reads_large:
            return None
        known = self._read.get(path)
        if isinstance(known, OSError):
            raise known
        # A file that is still growing would otherwise be read for ever. Whoever uses it will notice.
        if known and (known.matches(found) or known.inode == found.st_ino):
            return known
        self.awaited = path
        if path not in self._reading:
            self._reading.add(path)
            if self.elsewhere and found.st_size > self.elsewhere[0]:
                self.elsewhere[1](
                    path, found, lambda state: self._take(path, state) if state else self._read_here(path)
                )
            else:
                self._read_here(path)
        return None

    def _read_here(self, path: str) -> None:
        self._requests.put(path)
        if self._threads < min(_READERS, len(self._reading)):
            self._threads += 1
            threading.Thread(target=self._serve, name="wf-hash", daemon=True).start()

    def of_input(self, path: str) -> str | None:
        """Return the digest of an input file, or of a folder's names and contents, as first seen in this run."""
        if path in self.archived and path not in self.inputs and not os.path.exists(path):
            self.absent.add(path)
            return self.archived[path]
        if path in self.inputs:
            return self.inputs[path].digest
        if path in self._folder_digests:
            return self._folder_digests[path]
        found, real = nfs.stat(path, follow_links=False), path
        if stat.S_ISLNK(found.st_mode):
            found = nfs.stat(real := os.path.realpath(path))
        if real.startswith(self._results):
            raise OSError(0, "it is among this run's results, so refer to the step's output instead", path)
        if stat.S_ISDIR(found.st_mode):
            return self._of_folder(path)
        if not stat.S_ISREG(found.st_mode) and path != os.devnull:
            raise OSError(0, "it is a pipe or a device, whose content cannot be tracked", path)
        known = self._journal.hashed.get(path)
        state = known.state if known and known.state.matches(found) else self.state(path, found)
        if found.st_mode & stat.S_IXUSR:
            self.executables.add(path)
        if not state:
            self._unread.setdefault(
                path, FileState("", found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
            )
            return None
        if path in self._unread and not self._unread[path].matches(found):
            self.unsteady.add(path)
        if known and known.state.mtime_ns != state.mtime_ns:
            self._rewritten.add(path)
        stamp = _kept_stamp(known, state)
        if state.size > _BACKGROUND_BYTES:
            # A file that was written to while it was read may have given the digest of its later content.
            stamp = stamp or (_stamp_of(state) if state.matches(found) else "")
            self._stamps[path] = stamp or state.digest
        if known != (line := Hashed(path, state, stamp)) and is_text(path):
            self._journal.record(line)
        self.inputs[path] = state
        return state.digest

    def state_of_input(self, path: str) -> FileState:
        """Return an input file as it was first seen in this run. Its digest is empty while it is being read."""
        return self.inputs.get(path) or self._unread[path]

    def is_read(self, folder: str) -> bool:
        return folder in self._folder_digests

    def stamp(self, path: str) -> str:
        """Return what stands for an input's digest in a provisional manifest: for a large file, one of its `stat`.

        It sets `awaited` only for a file that has had a stamp, and is being read to see whether that still holds.
        """
        awaited, digest = self.awaited, self.of_input(path)
        self.awaited = awaited
        if (names := self.folders.get(path)) is not None:
            return _digest_of_folder(names, [self.stamp(f"{path}/{name}") for name in names])
        if digest is not None:
            return self._stamps.get(path, digest)
        if (
            (known := self._journal.hashed.get(path))
            and known.stamp
            and known.state.size == self._unread[path].size
        ):
            self.awaited = path
        return _stamp_of(self._unread[path])

    def still_holds(self, path: str) -> bool | None:
        """Return whether an input is sure to hold what it did when first seen, or None while it is read again."""
        first, found = self.inputs.get(path) or self._unread.get(path), nfs.status_of(path)
        if not (first and found) or path in self.unsteady or found.st_mtime_ns != first.mtime_ns:
            return False
        if first.matches(found):
            return True
        if not first.digest:
            return False
        self._reread.discard(path)
        with suppress(OSError):
            return None if (digest := self.of_file(path, found)) is None else digest == first.digest
        return False

    @property
    def left_to_read(self) -> list[int]:
        """The sizes of the inputs that are being read, or wait to be."""
        return [self._unread[path].size for path in self._reading if path in self._unread]

    def of_file(self, path: str, found: os.stat_result) -> str | None:
        """Return the digest of what a file holds now, or "" if it keeps changing. It is not fixed for the run."""
        if stored := self._storage.object_at(path):
            return stored[1].digest
        known = self._journal.hashed.get(path)
        if known and known.state.matches(found):
            return known.state.digest
        if isinstance(read := self._read.get(path), FileState) and not read.matches(found):
            # One that is being written has no content to speak of.
            if path in self._reread:
                return ""
            self._reread.add(path)
            del self._read[path]
        if not (state := self.state(path, found)):
            return None
        if is_text(path):
            self._journal.record(Hashed(path, state, _kept_stamp(known, state)))
        return state.digest

    def of_object(self, url: str, found: ObjectState) -> str | None:
        """Return the digest of what an object in S3 holds. It is read if it has been written since it last was."""
        known, wanted = self._journal.hashed.get(url), state_of("", found)
        if known and replace(known.state, digest="") == wanted:
            return known.state.digest
        if isinstance(read := self._read.get(url), OSError):
            raise read
        if read:
            self._journal.record(Hashed(url, read))
            return read.digest
        if self._reads_large:
            self.awaited = url
            if url not in self._reading:
                self._reading.add(url)
                self._read_here(url)
        return None

    def read_again(self, path: str) -> None:
        """Make the next run read a file again, because a task found that it was not as its digest says."""
        if known := self._journal.hashed.get(path):
            self._journal.record(replace(known, state=replace(known.state, inode=0)))

    def was_rewritten(self, path: str) -> bool:
        """Return whether an input has been written to since an earlier run read it, whatever it now holds."""
        return not self._rewritten.isdisjoint(
            [path, *(f"{path}/{name}" for name in self.folders.get(path, ()))]
        )

    def with_litter(self, path: str) -> str | None:
        """Return an input's digest as the first release took it, with the litter in a folder."""
        return self._of_names(path, self._littered[path]) if path in self._littered else self.of_input(path)

    def has_litter(self, path: str) -> bool:
        return path in self._littered

    def _of_folder(self, path: str) -> str | None:
        if (awaited := self._folder_waits.get(path)) in self._reading:
            self.awaited = awaited
            return None
        if path not in self.folders:
            names = sorted(files_below(path, with_litter=True))
            self.folders[path] = [name for name in names if not is_litter(name)]
            if len(names) > len(self.folders[path]):
                self._littered[path] = names
        if digest := self._of_names(path, self.folders[path]):
            self._folder_digests[path] = digest
        else:
            self._folder_waits[path] = self.awaited
        return digest

    def _of_names(self, folder: str, names: list[str]) -> str | None:
        digests = [self.of_input(f"{folder}/{name}") for name in names]
        return None if None in digests else _digest_of_folder(names, digests)

    def close(self) -> None:
        for _ in range(self._threads):
            self._requests.put(None)

    def _serve(self) -> None:
        while path := self._requests.get():
            self._answer(path)

    def _answer(self, path: str) -> None:
        try:
            self._post(partial(self._take, path, (self.objects.read if is_s3(path) else read_state)(path)))
        except OSError as error:
            self._post(partial(self._take, path, error))

    def _take(self, path: str, state: FileState | OSError) -> None:
        self._reading.discard(path)
        self._read[path] = state
        if path in self._unread:
            # At once, since only times that have held until now show that this is what was first seen.
            with suppress(OSError):
                self.of_input(path)
        self.on_read(path)


def _stamp_of(state: FileState) -> str:
    return digest_of(f"{state.size} {state.mtime_ns} {state.ctime_ns} {state.inode}".encode())


def _kept_stamp(known: Hashed | None, state: FileState) -> str:
    return known.stamp if known and known.state.digest == state.digest else ""


def _digest_of_folder(names: Sequence[str], digests: Sequence[str | None]) -> str:
    return digest_of(
        os.fsencode("\0".join(f"{name}\0{digest}" for name, digest in zip(names, digests, strict=True)))
    )


def last_known_digest(journal: Journal, path: str, archived: Mapping[str, str]) -> str:
    """Return the digest that an input had when a run last read it, or "" if that is not known. Nothing is read."""
    if known := journal.hashed.get(path):
        return known.state.digest
    if path in archived or os.path.isfile(path):
        return archived.get(path, "")
    below = sorted(files_below(path)) if os.path.isdir(path) else _once_below(journal, path)
    lines = [journal.hashed.get(f"{path}/{name}") for name in below]
    return _digest_of_folder(below, [line.state.digest if line else None for line in lines])


def _once_below(journal: Journal, folder: str) -> list[str]:
    return sorted(path.removeprefix(f"{folder}/") for path in journal.hashed if path.startswith(f"{folder}/"))
