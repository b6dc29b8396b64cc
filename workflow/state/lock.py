"""One controller for a results folder, with no file locks and no trust in another host's clock.

Whoever creates the file with the next number holds the lock, and keeps rewriting it as a heartbeat.
"""

import os
import socket
import stat
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil
from msgspec import Struct

from steps import nfs
from workflow.model.errors import BusyError, Problem
from workflow.state.layout import Layout, display_path
from workflow.state.remedies import NO_ROOM

BEAT_SECONDS = 1.0
# How long a controller on another host may be silent before it is taken for dead.
PATIENCE_SECONDS = 15.0
_SHARED = stat.S_ISGID | stat.S_IWGRP


class Holder(Struct):
    """The content of a lock file: which process holds the lock, and its heartbeat."""

    host: str = "another host"
    pid: int = 0
    # Tells this process from any other that has had its pid, here or in a container.
    birth: str = ""
    # The lock's folder. A copy of the results has a copy of the lock, which binds nobody.
    inode: int = 0
    run: str = ""
    beats: int = 0
    is_released: bool = False


class LockLost(Exception):
    """Another run has taken the lock, or the results folder has gone."""


def _birth(pid: int) -> str:
    with suppress(psutil.Error, OSError):
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_ZOMBIE:
            return f"{_process_table()} {process.create_time() - psutil.boot_time():.2f}"
    return ""


def _process_table() -> str:
    with suppress(OSError):
        return os.readlink("/proc/self/ns/pid")
    return "-"


def own_holder(inode: int, run: str) -> Holder:
    return Holder(socket.gethostname(), os.getpid(), _birth(os.getpid()), inode, run)


def _latest(layout: Layout) -> tuple[int, Holder | None]:
    if elsewhere := layout.storage.holder():
        return elsewhere[0], msgspec.json.decode(elsewhere[1], type=Holder | None)
    try:
        number = max((int(name) for name in os.listdir(layout.lock) if name.isdecimal()), default=0)
    except (FileNotFoundError, NotADirectoryError):
        return 0, None
    return number, _read(f"{layout.lock}/{number}") if number else None


def _read(path: str) -> Holder:
    try:
        with open(path, "rb") as file:
            return msgspec.json.decode(file.read(), type=Holder)
    except (FileNotFoundError, msgspec.DecodeError):
        return Holder()


def live_holder(layout: Layout, notify: Callable[[str], None]) -> Holder | None:
    """Return the holder of the lock if it is alive. For one on another host, this waits for a heartbeat."""
    return _watch(layout, notify)[1]


def _watch(layout: Layout, notify: Callable[[str], None]) -> tuple[int, Holder | None]:
    first, began, has_told = _latest(layout), time.monotonic(), False
    while True:
        number, holder = _latest(layout)
        if not holder or holder.is_released:
            return number, None
        if holder.host == socket.gethostname() and holder.birth.startswith(f"{_process_table()} "):
            is_live = holder.birth == _birth(holder.pid)
            is_live = is_live and (bool(layout.storage.url) or holder.inode == os.stat(layout.lock).st_ino)
            return number, holder if is_live else None
        if holder.pid and (number, holder) != first:
            return number, holder
        # A file with nothing in it is one whose maker has not written yet, or never could.
        if time.monotonic() > began + (PATIENCE_SECONDS if holder.pid else 3 * BEAT_SECONDS):
            return number, None
        if time.monotonic() > began + 3 * BEAT_SECONDS and not has_told:
            has_told = True
            notify(f"waiting up to {PATIENCE_SECONDS:.0f} s for a sign of life from the run on {holder.host}")
        time.sleep(0.1)


def busy(layout: Layout, holder: Holder) -> BusyError:
    message = f"another wf is using {display_path(layout.results)}: pid {holder.pid} on host {holder.host}"
    return BusyError(
        Problem(message, hint="wait for it, end it with `wf cancel`, or choose another folder with -o")
    )


def request_cancel(layout: Layout, holder: Holder) -> None:
    """Ask the run that holds the lock to stop. It notices at its next heartbeat."""
    with open(f"{layout.lock}/cancel-{holder.run}", "wb"):
        pass


def _open_to_group(results: str) -> int | None:
    """Let the group write what it may read, if the results lie in a folder that is set up for it. Return the old umask."""
    nearest = next(folder for folder in (Path(results), *Path(results).parents) if folder.exists())
    if nearest.stat().st_mode & _SHARED != _SHARED:
        return None
    earlier = os.umask(0o077)
    os.umask(earlier if earlier & stat.S_IRGRP else earlier & ~stat.S_IWGRP)
    return earlier


class Lock:
    """The lock on a results folder. Making one takes it, or raises if a live run has it. `run` is this run's id."""

    def __init__(self, layout: Layout, notify: Callable[[str], None], sets_umask: bool = True) -> None:
        """With `sets_umask`, what this process makes in a group's folder until the release is the group's to change too."""
        self._folder, self._storage = layout.lock, layout.storage
        self.on_cancel: Callable[[], None] = lambda: None
        self._umask = _open_to_group(layout.results) if sets_umask else None
        try:
            os.makedirs(self._folder, exist_ok=True)
            while not self._take(layout, notify):
                pass
        except BaseException:
            self._restore_umask()
            raise
        nfs.forget()
        if self._follows_another_host():
            nfs.refresh_folders(layout.results)
        for name in os.listdir(self._folder):
            if name not in (str(self._number), f"cancel-{self.run}"):
                with suppress(OSError):
                    os.unlink(f"{self._folder}/{name}")
        self._confirmed = time.time()
        self._ended = threading.Event()
        self._thread = threading.Thread(target=self._beat, name="wf-lock", daemon=True)
        self._thread.start()

    def _take(self, layout: Layout, notify: Callable[[str], None]) -> bool:
        last, holder = _watch(layout, notify)
        if holder:
            raise busy(layout, holder)
        self._number = last + 1
        self._path, self.run = f"{self._folder}/{self._number}", f"{self._number}-{os.urandom(3).hex()}"
        self._holder = own_holder(os.stat(self._folder).st_ino, self.run)
        try:
            self._write(os.O_CREAT | os.O_EXCL)
        except FileExistsError:
            return False
        except OSError as error:
            if error.errno not in NO_ROOM or not self._write_over_earlier():
                raise OSError(error.errno, error.strerror, self._path) from None
        return _latest(layout)[0] == self._number

    def _follows_another_host(self) -> bool:
        """Return whether another host held the lock so recently that this one may still see the results as they were."""
        earlier = f"{self._folder}/{self._number - 1}"
        with suppress(OSError):
            # Both times are by the file server's clock.
            is_recent = os.stat(self._path).st_mtime - os.stat(earlier).st_mtime < nfs.CACHED_SECONDS
            return is_recent and _read(earlier).host != self._holder.host
        return False

    def _write_over_earlier(self) -> bool:
        """Give our empty lock file the space of an earlier one, on a full disk. Return whether that worked."""
        for name in os.listdir(self._folder) if os.path.exists(self._path) else ():
            if name.isdecimal() and int(name) < self._number:
                with suppress(OSError):
                    self._write(path=f"{self._folder}/{name}")
                    os.rename(f"{self._folder}/{name}", self._path)
                    return True
        return False

    def _write(self, flags: int = 0, path: str | None = None) -> None:
        # In place and at one length, which works on a full disk.
        descriptor = os.open(path or self._path, os.O_WRONLY | flags, 0o666)
        try:
            os.write(descriptor, msgspec.json.encode(self._holder).ljust(512))
        finally:
            os.close(descriptor)

    def _is_ours(self) -> bool:
        return not nfs.has_appeared(f"{self._folder}/{self._number + 1}") and os.path.exists(self._path)

    def _beat(self) -> None:
        while not self._ended.wait(BEAT_SECONDS):
            now = time.time()
            if not self._is_ours():
                return
            with suppress(OSError):
                self._holder.beats += 1
                self._write()
                self._confirmed = now
                if nfs.has_appeared(request := f"{self._folder}/cancel-{self.run}"):
                    os.unlink(request)
                    self.on_cancel()

    def confirm(self) -> None:
        """Raise `LockLost` if the lock is no longer ours. Call it before any change; it is free while beats are regular."""
        self._storage.confirm()
        if abs(time.time() - self._confirmed) > 2 * BEAT_SECONDS and not self._is_ours():
            raise LockLost(
                "this run lost its lock: another took over, or the results folder was moved or removed"
            )

    def release(self) -> None:
        self._ended.set()
        self._thread.join()
        self._holder.is_released = True
        with suppress(OSError):
            self._write()
        self._restore_umask()

    def _restore_umask(self) -> None:
        if self._umask is not None:
            os.umask(self._umask)
