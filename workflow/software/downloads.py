"""Downloading inputs that are URLs, over HTTP, FTP or S3."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec
from msgspec.structs import replace

from steps.attempt import Fetched
from steps.files import FileState, files_below, read_state, status_of, write_atomically
from workflow.model.addresses import Checksum, split_checksum, without_secrets
from workflow.model.names import (
    download_name,
    download_path,
    first_release_download_path,
    is_s3,
    is_watched,
    without_password,
)
from workflow.model.software import ProvisionError
from workflow.state.objects import Objects

_PAUSES = (1, 2, 4, 8, 16)
_LONGEST_WAIT_SECONDS = 3600
_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_HOST = re.compile(r"\w+://([^/?#]*@)?(\[[^/\]]+\]|[^/:?#@]+)(:\d{0,5})?([/?#]|$)")
_MB = 10**6
# Called with the bytes so far and, if the server has said, the whole size.
OnProgress = Callable[[int, int | None], None]

_HTTP = ("aiohttp",)
_PACKAGES = {"http": _HTTP, "https": _HTTP, "ftp": (), "s3": ("obstore",)}
_SILENCE_SECONDS = 120


class Download:
    """The fetching of one URL into the results' own folder. It retries, and is skipped if the file is whole."""

    def __init__(self, own: str, url: str) -> None:
        self.url, self.path = url, download_path(own, url)
        self.label = f"download of {without_password(without_secrets(url))}"
        self._earlier = first_release_download_path(own, url)

    def states(self) -> dict[str, FileState]:
        return {self.path: _read_record(self.path)}

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        if self._is_whole():
            return
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        if self._take_over():
            return
        partial = f"{os.path.dirname(self.path)}.partial"
        try:
            for pause in (*_PAUSES, None):
                try:
                    self._fetch(partial, progress, stop)
                    break
                except Exception as error:  # Each protocol's library has errors of its own.
                    why, asked = without_secrets(cause(error)), getattr(error, "wait", 0)
                    if pause is None or stop.is_set() or is_final(error):
                        raise ProvisionError(why) from None
                    if asked > _LONGEST_WAIT_SECONDS:
                        raise ProvisionError(f"{why}, and asks for {asked:,.0f} s: run again then") from None
                    pause = max(pause, asked)
                    progress(f"{why}; trying again in {pause:.0f} s")
                    if stop.wait(pause):
                        raise ProvisionError("cancelled") from None
            self._verify(partial)
            os.replace(partial, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
        self._record_state(read_state(self.path))

    def _take_over(self) -> bool:
        """Link the file that the first release kept under the whole address, if that is intact."""
        with suppress(OSError, msgspec.DecodeError, ProvisionError):
            known = _read_record(self._earlier)
            if read_state(self._earlier).digest == known.digest:
                self._verify(self._earlier)
                os.link(self._earlier, self.path)
                self._record_state(read_state(self.path))
                return True
        return False

    def _record_state(self, state: FileState) -> None:
        write_atomically(f"{os.path.dirname(self.path)}.json", msgspec.json.encode(state))

    def _verify(self, file: str) -> None:
        if checksum := split_checksum(self.url)[1]:
            with open(file, "rb") as source:
                found = hashlib.file_digest(source, lambda: _hasher(checksum)).hexdigest()
            if found != checksum.value:
                raise ProvisionError(
                    f"its {checksum.algorithm} is {found}, and the address asks for {checksum.value}; "
                    "nothing was kept: check the address and the checksum"
                )

    def _is_whole(self) -> bool:
        with suppress(OSError, msgspec.DecodeError):
            known = _read_record(self.path)
            if known.matches(os.stat(self.path)):
                return True
            if (now := read_state(self.path)).digest == known.digest:
                self._record_state(now)
                return True
        return False

    def _fetch(self, partial: str, progress: Callable[[str], None], stop: Event) -> None:
        def watch(done: int, size: int | None) -> None:
            if stop.is_set():
                raise ProvisionError("cancelled")
            progress(f"{done / _MB:,.0f}" + (f" of {size / _MB:,.0f}" if size else "") + " MB")

        transfer(self.url, partial, watch)


class ObjectDownload:
    """The fetching of an object in S3 with its indexes, or of a folder, as `objects` has seen them in this run."""

    def __init__(self, own: str, url: str, objects: Objects) -> None:
        self._url, self.path, self._objects = url.rstrip("/"), download_path(own, url), objects
        self.label, self._record = f"download of {url}", f"{os.path.dirname(self.path)}.json"

    def sources(self) -> dict[str, Fetched]:
        """Return the object for each local path. All get one time, so that no index is older than its data."""
        members, found = self._objects.members(self._url), {}
        newest = max((state.seconds for state in members.values()), default=0) * 10**9
        for url, state in members.items():
            is_below = f"{url}/".startswith(f"{self._url}/")
            path = (
                self.path + url[len(self._url) :]
                if is_below
                else f"{os.path.dirname(self.path)}/{download_name(url)}"
            )
            found[path] = Fetched(url, state.size, newest, state.etag)
        return found

    def states(self) -> dict[str, FileState]:
        kept = self._kept()
        return {path: kept[one.url][1] for path, one in self.sources().items()}

    def _kept(self) -> dict[str, tuple[Fetched, FileState]]:
        with suppress(OSError, msgspec.DecodeError):
            return msgspec.json.decode(
                Path(self._record).read_bytes(), type=dict[str, tuple[Fetched, FileState]]
            )
        return {}

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        from steps.s3.transfer import fetch_file

        def watch(size: int, done: int) -> None:
            if stop.is_set():
                raise ProvisionError("cancelled")
            progress(f"{done / _MB:,.0f} of {size / _MB:,.0f} MB")

        try:
            if not (sources := self.sources()):
                raise ProvisionError("the server has no such file")
            earlier, kept = self._kept(), {}
            for name in files_below(folder) if os.path.isdir(folder := os.path.dirname(self.path)) else ():
                if f"{folder}/{name}" not in sources:
                    os.unlink(f"{folder}/{name}")
            for path, source in sources.items():
                was, state = earlier.get(source.url, (None, None))
                if not (was == source and state and (found := status_of(path)) and state.matches(found)):
                    state = fetch_file(
                        self._objects.s3, source, f"{folder}.partial", partial(watch, source.size)
                    )
                    os.makedirs(os.path.dirname(path), exist_ok=True)
                    os.replace(f"{folder}.partial", path)
                    state = replace(state, ctime_ns=os.stat(path).st_ctime_ns)
                kept[source.url] = source, state
        except OSError as error:
            raise ProvisionError(cause(error)) from None
        write_atomically(self._record, msgspec.json.encode(kept))


def download_of(own: str, url: str, objects: Objects) -> Download | ObjectDownload:
    return ObjectDownload(own, url, objects) if is_watched(url) else Download(own, url)


def _read_record(path: str) -> FileState:
    with open(f"{os.path.dirname(path)}.json", "rb") as file:
        return msgspec.json.decode(file.read(), type=FileState)


def _hasher(checksum: Checksum) -> Any:
    return hashlib.new(checksum.algorithm, usedforsecurity=False)


def _check_size(file: str, promised: int | None) -> None:
    if promised is not None and (size := os.path.getsize(file)) != promised:
        raise ConnectionError(f"it was cut short at {size:,} of {promised:,} bytes")


def why_not_fetchable(url: str) -> str | None:
    """Return what the user must do before the URL can be fetched, or None if it can be."""
    scheme = url.partition("://")[0].lower()
    if scheme not in _PACKAGES:
        return f"wf fetches {', '.join(_PACKAGES)}; download it yourself, and give its path"
    if not all(map(find_spec, _PACKAGES[scheme])):
        return "install wf's `remote` extra: pip install '.[remote]' in its folder"
    if scheme != "s3" and not _HOST.match(url):
        return "its host or port is malformed: percent-encode any / ? or # in a password, as in %2F"
    if checksum := split_checksum(url)[1]:
        if checksum.algorithm not in _ALGORITHMS:
            return f"a checksum is one of {', '.join(_ALGORITHMS)}, as in #sha256=HEX"
        digits = 2 * _hasher(checksum).digest_size
        if not re.fullmatch(f"[0-9a-f]{{{digits}}}", checksum.value):
            return f"write {digits} hexadecimal digits after #{checksum.algorithm}="
    return None


def transfer(url: str, file: str, watch: OnProgress) -> None:
    """Try once to copy a URL to a file."""
    if why := why_not_fetchable(url):
        raise ValueError(why)
    url, checksum = split_checksum(url)
    if (scheme := urlsplit(url).scheme) == "s3":
        _from_s3(url, file, watch)
    elif scheme == "ftp":
        _from_ftp(url, file, watch)
    else:
        from workflow.software import web

        if moved := web.fetch(url, file, watch, _SILENCE_SECONDS, has_checksum=bool(checksum)):
            _from_ftp(moved, file, watch)


def is_final(error: Exception) -> bool:
    """Return whether another try would fail in the same way."""
    import ftplib

    if getattr(error, "is_final", False):
        return True
    status = getattr(error, "status", None)
    if isinstance(status, int) and 400 <= status < 500:
        return status not in (408, 429)
    # A certificate that is not trusted is a ValueError too.
    return isinstance(error, FileNotFoundError | PermissionError | ValueError | ftplib.error_perm)


def cause(error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return "the server has no such file"
    if status := getattr(error, "status", None):
        return f"the server answered {status} {getattr(error, 'message', '')}".strip()
    if type(error).__name__ == "ClientPayloadError":
        return "it was cut short"
    if isinstance(error, EOFError):
        return "the server closed the connection"
    if isinstance(error, OSError) and is_s3(str(error.filename)):
        return str(error.strerror)
    return str(error) or type(error).__name__


def _from_ftp(url: str, file: str, watch: OnProgress) -> None:
    """Fetch with ftplib: fsspec's copying tells no progress, cannot be stopped, and does not notice a short file."""
    import ftplib

    # Sequencing centres put # in the names of files.
    parts = urlsplit(url, allow_fragments=False)
    path = unquote(parts.path)
    with closing(ftplib.FTP(timeout=_SILENCE_SECONDS)) as server, open(file, "wb") as sink:
        server.connect(parts.hostname or "", parts.port or ftplib.FTP_PORT)
        server.login(unquote(parts.username or ""), unquote(parts.password or ""))
        server.voidcmd("TYPE I")
        try:
            size = server.size(path)
        except ftplib.error_perm:
            size = None
        watch(0, size)
        with server.transfercmd(f"RETR {path}") as data:
            while block := data.recv(1 << 16):
                sink.write(block)
                watch(sink.tell(), size)
        # Firewalls drop the idle control connection, so its last word is not awaited for a whole file.
        if sink.tell() != size:
            server.voidresp()
    _check_size(file, size)


def _from_s3(url: str, file: str, watch: OnProgress) -> None:
    Objects().s3.download(url, file, watch=lambda done: watch(done, None))
