"""Inputs that are URLs."""

import os
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from threading import Event
from urllib.parse import unquote, urlsplit

import msgspec

from steps.files import FileState, digest_of, read_state, write_atomically
from workflow.planning.names import encode
from workflow.provisions.protocol import ProvisionError

# The package that fsspec needs for each scheme.
_PACKAGES = {"http": "aiohttp", "https": "aiohttp", "ftp": "fsspec", "s3": "s3fs"}
_PAUSES = (1, 2, 4, 8, 16)
_BLOCK = 1 << 20


def why_not_fetchable(url: str) -> str | None:
    scheme = url.partition("://")[0].lower()
    if scheme not in _PACKAGES:
        return f"wf fetches {', '.join(_PACKAGES)}; download it yourself, and give its path"
    if not (find_spec("fsspec") and find_spec(_PACKAGES[scheme])):
        return "install wf's `remote` extra: pip install '.[remote]' in its folder"
    return None


def download_path(own: str, url: str) -> str:
    """It keeps its name, because tools go by the ending."""
    name = unquote(url.partition("?")[0].rstrip("/").rpartition("/")[2])
    return f"{own}/downloads/{digest_of(url.encode())}/{encode(name) or 'download'}"


class Download:
    def __init__(self, own: str, url: str) -> None:
        self.url, self.path = url, download_path(own, url)
        self.label = f"download of {url}"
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
                    if pause is None or _is_final(error):
                        raise ProvisionError(_cause(error)) from None
                    progress(f"{_cause(error)}; trying again in {pause} s")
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
        import fsspec

        class Watcher(fsspec.Callback):  # type: ignore[misc]
            def call(self, *_: object, **__: object) -> None:
                if stop.is_set():
                    raise InterruptedError
                progress(
                    f"{self.value / _BLOCK:,.0f}"
                    + (f" of {self.size / _BLOCK:,.0f}" if self.size else "")
                    + " MB"
                )

        system, path = fsspec.url_to_fs(self.url, skip_instance_cache=True, **_options(self.url))
        watcher = Watcher()
        system.get_file(path, partial, callback=watcher)
        if not os.path.isfile(partial):
            raise IsADirectoryError(0, "it is a folder, and only files can be fetched")
        if watcher.size and (size := os.path.getsize(partial)) != watcher.size:
            raise ConnectionError(f"it was cut short at {size:,} of {watcher.size:,} bytes")


def _options(url: str) -> dict[str, object]:
    scheme = urlsplit(url).scheme
    if scheme == "s3":
        import botocore.session

        return {"anon": botocore.session.get_session().get_credentials() is None}
    if scheme == "ftp":
        return {"timeout": 120}
    import aiohttp

    # The bytes as they are stored, with a limit on silence and none on the whole.
    timeout = aiohttp.ClientTimeout(total=None, sock_connect=60, sock_read=120)
    client = {"timeout": timeout, "trust_env": True, "auto_decompress": False}
    return {"client_kwargs": client, "headers": {"Accept-Encoding": "identity"}}


def _is_final(error: Exception) -> bool:
    import ftplib

    status = getattr(error, "status", 500)
    is_refusal = isinstance(status, int) and 400 <= status < 500 and status not in (408, 429)
    final = (
        FileNotFoundError,
        PermissionError,
        IsADirectoryError,
        InterruptedError,
        ValueError,
        ftplib.error_perm,
    )
    return is_refusal or isinstance(error, final)


def _cause(error: Exception) -> str:
    return (
        "the server has no such file"
        if isinstance(error, FileNotFoundError)
        else str(error) or type(error).__name__
    )
