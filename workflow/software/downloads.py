"""Downloading inputs that are URLs, over HTTP, FTP or S3."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec
from threading import Event
from typing import Any
from urllib.parse import unquote, urlsplit

import msgspec

from steps.files import FileState, read_state, write_atomically
from workflow.model.addresses import Checksum, split_checksum, without_secrets
from workflow.model.names import download_path, first_release_download_path, without_password
from workflow.model.software import ProvisionError

_PAUSES = (1, 2, 4, 8, 16)
_LONGEST_WAIT_SECONDS = 3600
_ALGORITHMS = ("md5", "sha1", "sha224", "sha256", "sha384", "sha512")
_HOST = re.compile(r"\w+://([^/?#]*@)?(\[[^/\]]+\]|[^/:?#@]+)(:\d{0,5})?([/?#]|$)")
_MB = 10**6
# Called with the bytes so far and, if the server has said, the whole size.
OnProgress = Callable[[int, int | None], None]

_HTTP = ("aiohttp",)
_PACKAGES = {"http": _HTTP, "https": _HTTP, "ftp": (), "s3": ("fsspec", "s3fs")}
_SILENCE_SECONDS = 120


class Download:
    """The fetching of one URL into the results' own folder. It retries, and is skipped if the file is whole."""

    def __init__(self, own: str, url: str) -> None:
        self.url, self.path = url, download_path(own, url)
        self.label = f"download of {without_password(without_secrets(url))}"
        self._earlier = first_release_download_path(own, url)

    def state(self) -> FileState:
        return _read_record(self.path)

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
            known = self.state()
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
    import fsspec

    system = fsspec.filesystem(
        "s3",
        skip_instance_cache=True,
        # In parallel parts, a file that lacks one would still have the right size.
        max_concurrency=1,
        # The mode "auto" asks the metadata service where this machine is.
        config_kwargs={"defaults_mode": "legacy", "read_timeout": _SILENCE_SECONDS},
        **_s3_credentials(),
    )
    # Its own retries go on in mid-file, even if the file has been replaced.
    system.retries = 1
    callback = fsspec.Callback(hooks={"watch": lambda size, value, **_: watch(value, size)})
    system.get_file(url.partition("://")[2], file, callback=callback)
    _check_size(file, callback.size)


def _s3_credentials() -> dict[str, object]:
    """Return keys from variables and ~/.aws only. Off the cloud, asking for a machine's role stalls and raises alarms."""
    import botocore.exceptions
    import botocore.session

    session = botocore.session.Session()
    session.set_config_variable("defaults_mode", "legacy")
    try:
        profiles, name, seen = session.full_config["profiles"], session.profile or "default", set()
        while name in profiles and name not in seen:
            seen.add(name)
            if profiles[name].get("credential_source", "Environment").lower() != "environment":
                raise PermissionError(
                    f"the AWS profile {name} uses this machine's role, which wf does not ask for: "
                    "export its keys with `aws configure export-credentials --format env`"
                )
            name = profiles[name].get("source_profile")
        for provider in ("iam-role", "container-role"):
            session.get_component("credential_provider").remove(provider)
        if not (found := session.get_credentials()):
            return {"anon": True}
        keys = found.get_frozen_credentials()
    except botocore.exceptions.BotoCoreError as error:
        raise PermissionError(f"the AWS credentials cannot be used: {error}") from None
    return {"key": keys.access_key, "secret": keys.secret_key, "token": keys.token}
