"""Results in S3, as a folder on this host that the engine works on as on any other.

Each attempt's files are objects that never move, and the journal says which of them are results. The folder is
built afresh for each command: the state's files, and a placeholder for each object that is still as it was stored.
"""

import os
import re
import stat
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from contextlib import ExitStack, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from steps.attempt import RECORD, WORK, Fetched, ObjectState, Outcome
from steps.files import FileState, digest_of, files_below, status_of, write_atomically
from steps.folders import remove_tree
from steps.s3.client import S3
from steps.s3.transfer import (
    Receipt,
    Stored,
    StoredFile,
    fetch_file,
    in_parallel,
    is_placeholder,
    put_placeholder,
    send_receipt,
    store_files,
)
from workflow.model.errors import user_error
from workflow.model.names import MIRROR
from workflow.model.records import Result
from workflow.s3.lease import Lease
from workflow.s3.state import State
from workflow.state.history import read_attempts, read_run, run_numbers
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.lock import Holder
from workflow.state.storage import MIRRORS, Storage

# In the state: a `Stored` for each result, of which the last for an attempt counts.
_STORED = "stored.jsonl"
_ATTEMPT = re.compile(r"(?:\.wf/attempts/(\d+-\w{6})/|[^~]*~(\d+-\w{6})-)((?:store-)?\d+)\b")


class Mirror(Storage):
    """Its methods are as `Storage` describes them. Only one that was opened to write has a `lease`."""

    def __init__(self, url: str, notify: Callable[[str], None]) -> None:
        self.url, self._notify, self.s3 = url, notify, S3(notify=notify)
        self._state, self.folder, self._is_ours = State(self.s3, f"{url}/.wf"), "", False
        self.lease: Lease | None = None
        # A job's order may hold a password in an address, which is then not left in the state's history.
        self.has_sent_orders = False
        self.stored: dict[str, Stored] = {}
        self._ever_stored: dict[str, Stored] = {}
        self._placeholders: dict[int, tuple[str, StoredFile]] = {}
        # When each file ceased to be a placeholder, by the monotonic clock.
        self.fetched_at: dict[str, float] = {}
        self._fetching: defaultdict[str, threading.Lock] = defaultdict(threading.Lock)

    def open(self, use: str) -> None:
        start = f"{os.path.realpath(tempfile.gettempdir())}/{MIRROR}{digest_of(self.url.encode())[:12]}"
        if use in ("state", "reads"):
            top, self._is_ours = tempfile.mkdtemp(prefix=f"{start}-"), True
        else:
            # The same on every host, as a rule, since tools write their inputs' paths into their outputs.
            top = next(
                path
                for path in (start, f"{start}-{os.getuid()}", f"{start}-{os.urandom(4).hex()}")
                if _is_free(path)
            )
        folder, head = f"{top}/results", self._state.read_head()
        if MIRRORS.setdefault(folder, self) is not self:
            raise user_error(f"this process is already using {self.url}")
        self.folder, self.layout = folder, Layout(folder)
        if not (self._is_ours or head.number) and (
            found := next(self.s3.pages(self.url, f"{self.url}/.wf0"), None)
        ):
            message = f"{self.url} is not a results folder of wf's: it holds {min(found)}"
            raise user_error(message, hint="choose another with -o")
        if not head.number and use in ("writes", "cancels"):
            raise user_error(f"no run is recorded in {self.url}", hint="check the address")
        if not self._is_ours:
            self.lease = Lease(self.s3, self._state, self.layout, use == "cancels", self._notify)
            self.has_cancelled = self.lease.has_cancelled
            remove_tree(top)
            os.mkdir(top, 0o700)
            self._is_ours = True
        os.makedirs(f"{self.layout.jobs}/inbox")
        os.makedirs(self.layout.lock)
        self._state.restore(self.layout.own, (self._state.head.folder, folder))
        if self.lease:
            self._state.head.folder = folder
            # So that the run's id, which names its objects, has a number that no earlier one had.
            Path(self.layout.lock, str(self._state.head.number - 1)).write_bytes(
                msgspec.json.encode(Holder(is_released=True))
            )
            self.lease.start()
        if use != "state":
            self._restore_results(Journal(self.layout))

    def close(self) -> None:
        if MIRRORS.get(self.folder) is not self:
            return
        top = os.path.dirname(self.folder)
        with ExitStack() as last:
            last.callback(MIRRORS.pop, self.folder)
            last.callback(remove_tree, gone := f"{top}-{os.urandom(4).hex()}")
            if self.lease:
                # Last, since the next run on this host has the same folder.
                last.callback(self.lease.release)
            if self._is_ours:
                last.callback(_move_away, top, gone)
            if self.lease:
                self.lease.finish(self.has_sent_orders)

    def hurry(self) -> None:
        self.s3.give_up()

    def _restore_results(self, journal: Journal) -> None:
        lines = (
            Path(self.layout.own, _STORED).read_bytes().split(b"\n")[:-1]
            if os.path.exists(f"{self.layout.own}/{_STORED}")
            else []
        )
        known = {one.attempt: one for one in map(msgspec.json.Decoder(Stored).decode, lines)}
        self._ever_stored = known
        placed = {result.attempt: folder for result, folder in journal.placed(self.layout)}
        kept = [one for one in known.values() if one.attempt in placed or one.is_edited]
        self.stored = {one.attempt: replace(one, url=f"{self.url}/{one.url}") for one in kept}
        if self.lease and len(lines) > 2 * len(kept) + 100:
            write_atomically(f"{self.layout.own}/{_STORED}", msgspec.json.Encoder().encode_lines(kept))
        listing = self.s3.listing(self.url, f"{self.url}/.wf0") if placed else {}
        for attempt, folder in placed.items():
            if attempt in self.stored:
                self.place(self._checked(self.stored[attempt], listing), folder, listing)
        for attempt in (*placed, *(failed.attempt for failed in journal.failed.values())):
            os.makedirs(self.layout.attempt(attempt), exist_ok=True)
        begun = {one.attempt for one in journal.begun.values() if one.is_job}
        runs = {attempt.partition("/")[0] for attempt in begun}
        receipts = {url for run in runs for url in self.s3.listing(self.receipt_of(run))}
        in_parallel(self.receive, [attempt for attempt in begun if self.receipt_of(attempt) in receipts])

    def _checked(self, stored: Stored, listing: dict[str, ObjectState]) -> Stored:
        """Read the objects that have been written again, as all are in a copy, and note which are as they were."""
        files, is_edited = dict(stored.files), stored.is_edited
        for name, file in stored.files.items():
            if (found := listing.get(url := f"{stored.url}/{name}")) and found.etag != file.etag:
                is_same = found.size == file.size and self.s3.download(url, None).digest == file.digest
                files[name], is_edited = (
                    replace(file, etag=found.etag) if is_same else file,
                    is_edited or not is_same,
                )
        if (checked := replace(stored, files=files, is_edited=is_edited)) != stored:
            self.note(checked)
        return checked

    def place(self, stored: Stored, folder: str, listing: dict[str, ObjectState] | None = None) -> None:
        """Put placeholders in a folder. Given a `listing`, one that is gone gets none, and one that differs another size."""
        for name in (".", *stored.empty_folders):
            os.makedirs(_inside(folder, name), exist_ok=True)
        for name, file in stored.files.items():
            url, size = f"{stored.url}/{name}", file.size
            if listing is not None:
                if url not in listing:
                    continue
                size += listing[url].etag != file.etag
            self._placeholders[put_placeholder(_inside(folder, name), size, file.mtime_ns).st_ino] = url, file

    def note(self, stored: Stored) -> None:
        self.stored[stored.attempt] = stored
        with open(f"{self.layout.own}/{_STORED}", "ab", buffering=0) as file:
            file.write(
                msgspec.json.encode(replace(stored, url=stored.url.removeprefix(f"{self.url}/"))) + b"\n"
            )

    def place_for(self, task: str, attempt: str) -> tuple[str, str]:
        """Return an attempt's name with the address of its outputs."""
        return attempt, f"{self.url}/{task}~{attempt.replace('/', '-')}"

    def receipt_of(self, attempt: str) -> str:
        return f"{self.url}/.wf/attempts/{attempt}"

    def receive(self, attempt: str) -> None:
        """Make the folder of a pod's attempt from its receipt, as its worker would have on a shared disk."""
        folder = self.layout.attempt(attempt)
        if (
            os.path.exists(f"{folder}/{RECORD}")
            or not (receipt := self._unpack(attempt))
            or not receipt.outcome
        ):
            return
        theirs, ours = (
            msgspec.json.encode(path.removesuffix(f".wf/attempts/{attempt}"))[1:-1]
            for path in (receipt.folder, folder)
        )
        outcome = msgspec.json.decode(
            msgspec.json.encode(receipt.outcome).replace(theirs, ours), type=Outcome
        )
        if receipt.stored and not receipt.stored.url.startswith(f"{self.url}/"):
            # These results are a copy, and the pod wrote to the original.
            return
        if receipt.stored:
            self.note(receipt.stored)
            self.place(receipt.stored, f"{folder}/{WORK}")
            _restamp(outcome.files, f"{folder}/{WORK}")
        write_atomically(f"{folder}/{RECORD}", msgspec.json.encode(outcome))

    def _unpack(self, attempt: str) -> Receipt | None:
        try:
            receipt = msgspec.json.decode(self.s3.read(self.receipt_of(attempt))[0], type=Receipt)
        except FileNotFoundError:
            return None
        os.makedirs(folder := self.layout.attempt(attempt), exist_ok=True)
        for name, text in receipt.texts.items():
            Path(_inside(folder, name)).write_bytes(text)
        return receipt

    def send(self, task: str, attempt: str, outcome: Outcome) -> None:
        """Store all that an attempt on this host has left."""
        folder, stored = self.layout.attempt(attempt), None
        if not outcome.failure:
            place = self.place_for(task, attempt)
            self.note(
                stored := store_files(self.s3, f"{folder}/{WORK}", place, outcome.files, outcome.untracked)
            )
        send_receipt(self.s3, self.receipt_of(attempt), folder, outcome, stored)

    def holder(self) -> tuple[int, bytes] | None:
        if self.lease:
            return None
        return self._state.read_head().number, msgspec.json.encode(self._state.head.holder)

    def confirm(self, at_once: bool = False) -> None:
        if self.lease and at_once:
            self.lease.save()
        elif self.lease:
            self.lease.confirm(waits=False)

    def refresh_status(self) -> None:
        if not self.lease:
            self._state.read_head()
            self._state.restore_status()

    def restamp(self, results: Iterable[tuple[Result, str]]) -> None:
        for result, folder in results if self._placeholders else ():
            _restamp(result.files, folder)

    def object_at(self, path: str) -> tuple[str, StoredFile] | None:
        return (
            self._placeholders[found.st_ino] if (found := status_of(path)) and is_placeholder(found) else None
        )

    def fetch(self, paths: Iterable[str]) -> None:
        def fetch(path: str) -> None:
            with self._fetching[path]:
                if known := self.object_at(path):
                    url, file = known
                    partial = f"{self.layout.own}/{os.urandom(6).hex()}.partial"
                    if file.content:
                        Path(partial).write_bytes(file.content)
                        os.utime(partial, ns=(file.mtime_ns, file.mtime_ns))
                    else:
                        fetch_file(self.s3, file.at(url), partial)
                    self.fetched_at[path] = float("inf")
                    os.replace(partial, os.path.realpath(path))
                    self.fetched_at[path] = time.monotonic()

        below = (
            [f"{path}/{name}" for name in files_below(path)] if os.path.isdir(path) else [path]
            for path in paths
        )
        in_parallel(fetch, [path for some in below for path in some if self.object_at(path)])

    def fetch_logs(self, attempt: str) -> None:
        for name in receipt.long_texts if (receipt := self._unpack(attempt)) else ():
            self.s3.download(
                f"{self.receipt_of(attempt)}.{name}", _inside(self.layout.attempt(attempt), name)
            )

    def copy(self, path: str, to: str) -> None:
        if known := self.object_at(path):
            fetch_file(self.s3, known[1].at(known[0]), to)
        else:
            super().copy(path, to)

    def digest_of(self, path: str) -> str:
        return (
            self.s3.download(known[0], None).digest
            if (known := self.object_at(path))
            else super().digest_of(path)
        )

    def keep(self, result: Result, work: str) -> None:
        place = self.place_for(result.task, result.attempt)
        self.note(stored := store_files(self.s3, work, place, result.files, result.untracked, self.object_at))
        for name, file in stored.files.items():
            if self.object_at(path := f"{work}/{name}"):
                self._placeholders[os.stat(path).st_ino] = f"{stored.url}/{name}", file

    def delete(self, attempt: str, files: Collection[str] | None = None) -> None:
        if (stored := self.stored.get(attempt)) and not stored.is_edited:
            self.discard([f"{stored.url}/{name}" for name in (stored.files if files is None else files)])
        self.discard([self.receipt_of(attempt)] if files is None else [])

    def discard(self, urls: Iterable[str]) -> None:
        if self.lease:
            self.lease.doomed += urls

    def leftovers(self, kept: Collection[str], has_jobs: bool) -> dict[str, int]:
        numbers, head = run_numbers(self.layout), self._state.head
        found: dict[str, int] = {}
        runs = {record.attempts for number in numbers if (record := read_run(self.layout, number))}
        succeeded = {
            one.attempt
            for number in numbers
            for one in read_attempts(self.layout, number)
            if one.state == "succeeded"
        }
        for url, state in self.s3.listing(self.url).items():
            if named := _ATTEMPT.match(name := url.removeprefix(f"{self.url}/")):
                run = named[1] or named[2]
                stored = self._ever_stored.get(attempt := f"{run}/{named[3]}")
                # Beside what a task wrote, there may be a file of the user's.
                is_ours = name[named.end() + 1 :] in stored.files if stored else attempt not in succeeded
                is_edited = attempt in self.stored and self.stored[attempt].is_edited
                is_left = (
                    run in runs and attempt not in kept and (bool(named[1]) or (is_ours and not is_edited))
                )
            elif name.startswith(".wf/state/"):
                segment = name.rpartition("/")[2]
                is_left = segment not in head.segments and not segment.startswith(f"{head.number}-")
            else:
                is_left = not has_jobs and name.startswith(
                    (".wf/inputs/", ".wf/orders/", ".wf/inbox/", ".wf/cancel-")
                )
            found |= {url: state.size} if is_left else {}
        return found

    def stand_in(self, path: str, source: Fetched) -> None:
        """Put a placeholder for an input in S3 where this host would download it."""
        with suppress(FileExistsError):
            file = StoredFile(source.size, source.mtime_ns, source.etag, "", "")
            self._placeholders[put_placeholder(path, source.size, source.mtime_ns).st_ino] = source.url, file

    def write_summary(self, name: str, content: bytes | None) -> None:
        def addressed(found: re.Match[str]) -> str:
            task = inside = msgspec.json.decode(found[0]).removeprefix(f"{self.folder}/")
            while task and task not in results:
                task = task.rpartition("/")[0]
            url = (
                self.stored[results[task].attempt].url + inside[len(task) :]
                if task
                else f"{self.url}/{inside}"
            )
            return msgspec.json.encode(url).decode()

        if content is None:
            self.s3.delete([f"{self.url}/{name}"])
            return
        self.confirm(at_once=True)
        results, start = (
            Journal(self.layout).results,
            re.escape(msgspec.json.encode(self.folder).decode()[:-1]),
        )
        self.s3.write(
            f"{self.url}/{name}",
            os.fsencode(re.sub(rf'{start}/(?:[^"\\]|\\.)*"', addressed, os.fsdecode(content))),
        )


def mirror_of(layout: Layout) -> Mirror:
    assert isinstance(layout.storage, Mirror)
    return layout.storage


def _move_away(folder: str, to: str) -> None:
    with suppress(FileNotFoundError):
        os.rename(folder, to)


def _is_free(path: str) -> bool:
    """Return whether a path in the temporary folder is unused, or a folder of this user's."""
    with suppress(FileNotFoundError):
        return stat.S_ISDIR((found := os.lstat(path)).st_mode) and found.st_uid == os.getuid()
    return True


def _inside(folder: str, name: str) -> str:
    if not f"{(path := os.path.normpath(f'{folder}/{name}'))}/".startswith(f"{folder}/"):
        raise OSError(0, f"a record names {name}, which is outside its folder")
    return path


def _restamp(files: dict[str, FileState], folder: str) -> None:
    for name, state in files.items():
        if (found := status_of(f"{folder}/{name}")) and is_placeholder(found) and found.st_size == state.size:
            files[name] = FileState(
                state.digest, state.size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
            )
