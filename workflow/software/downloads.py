"""Downloading inputs that are URLs, over HTTP, FTP or S3."""

import os
import string
from collections.abc import Callable
from contextlib import closing, suppress
from importlib.util import find_spec
from threading import Event
from typing import Any
from urllib.parse import quote, unquote, urlsplit

import msgspec

from steps.files import FileState, read_state, write_atomically
from workflow.model.names import download_path, without_password
from workflow.model.software import ProvisionError

_PAUSES = (1, 2, 4, 8, 16)
_MB = 10**6
# Called with the bytes so far and, if the server has said, the whole size.
OnProgress = Callable[[int, int | None], None]

_HTTP = ("fsspec", "aiohttp")
_PACKAGES = {"http": _HTTP, "https": _HTTP, "ftp": (), "s3": ("fsspec", "s3fs")}
_SILENCE_SECONDS = 120


class Download:
    """The fetching of one URL into the results' own folder. It retries, and is skipped if the file is whole."""

    def __init__(self, own: str, url: str) -> None:
        self.url, self.path = url, download_path(own, url)
        self.label = f"download of {without_password(url)}"
        self._record = f"{os.path.dirname(self.path)}.json"

    def state(self) -> FileState:
        with open(self._record, "rb") as file:
            return msgspec.json.decode(file.read(), type=FileState)

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        if self._is_whole():
            return
        os.makedirs(os.path.dirname(self.path), exist_ok=True)
        partial = f"{os.path.dirname(self.path)}.partial"
        try:
            for pause in (*_PAUSES, None):
                try:
                    self._fetch(partial, progress, stop)
                    break
                except Exception as error:  # Each protocol's library has errors of its own.
                    if pause is None or stop.is_set() or is_final(error):
                        raise ProvisionError(cause(error)) from None
                    progress(f"{cause(error)}; trying again in {pause} s")
                    if stop.wait(pause):
                        raise ProvisionError("cancelled") from None
            os.replace(partial, self.path)
        finally:
            with suppress(FileNotFoundError):
                os.unlink(partial)
        write_atomically(self._record, msgspec.json.encode(read_state(self.path)))

    def _is_whole(self) -> bool:
        with suppress(OSError, msgspec.DecodeError):
            known = self.state()
            if known.matches(os.stat(self.path)):
                return True
            if (now := read_state(self.path)).digest == known.digest:
                write_atomically(self._record, msgspec.json.encode(now))
                return True
        return False

    def _fetch(self, partial: str, progress: Callable[[str], None], stop: Event) -> None:
        promised: list[int] = []

        def watch(done: int, size: int | None) -> None:
            if stop.is_set():
                raise ProvisionError("cancelled")
            promised[:] = [] if size is None else [size]
            progress(f"{done / _MB:,.0f}" + (f" of {size / _MB:,.0f}" if size else "") + " MB")

        transfer(self.url, partial, watch)
        if promised and (size := os.path.getsize(partial)) != promised[0]:
            raise ConnectionError(f"it was cut short at {size:,} of {promised[0]:,} bytes")


def why_not_fetchable(url: str) -> str | None:
    """Return what the user must do before the URL can be fetched, or None if it can be."""
    scheme = url.partition("://")[0].lower()
    if scheme not in _PACKAGES:
        return f"wf fetches {', '.join(_PACKAGES)}; download it yourself, and give its path"
    if not all(map(find_spec, _PACKAGES[scheme])):
        return "install wf's `remote` extra: pip install '.[remote]' in its folder"
    return None


def transfer(url: str, file: str, watch: OnProgress) -> None:
    """Try once to copy a URL to a file."""
    if why := why_not_fetchable(url):
        raise ValueError(why)
    {"ftp": _from_ftp, "s3": _from_s3}.get(urlsplit(url).scheme, _from_http)(url, file, watch)


def is_final(error: Exception) -> bool:
    """Return whether another try would fail in the same way."""
    import ftplib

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
    return str(error) or type(error).__name__


def _callback(watch: OnProgress) -> Any:
    import fsspec

    return fsspec.Callback(hooks={"watch": lambda size, value, **_: watch(value, size)})


def _from_http(url: str, file: str, watch: OnProgress) -> None:
    import aiohttp
    import fsspec

    # The bytes as they are stored, with a limit on silence and none on the whole.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=_SILENCE_SECONDS, sock_read=_SILENCE_SECONDS)
    system = fsspec.filesystem(
        "http",
        skip_instance_cache=True,
        # A signed URL must reach the server as it was written.
        encoded=True,
        client_kwargs={"timeout": timeout, "trust_env": True, "auto_decompress": False},
        headers={"Accept-Encoding": "identity"},
    )
    system.get_file(quote(url, safe=string.punctuation), file, callback=_callback(watch))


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

        def take(block: bytes) -> None:
            sink.write(block)
            watch(sink.tell(), size)

        server.retrbinary(f"RETR {path}", take, blocksize=1 << 16)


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
    system.get_file(url.partition("://")[2], file, callback=_callback(watch))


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
