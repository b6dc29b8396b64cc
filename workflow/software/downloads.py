"""Inputs that are URLs."""

import os
from collections.abc import Callable
from contextlib import suppress
from threading import Event

import msgspec

from steps.files import FileState, read_state, write_atomically
from workflow.model.names import download_path, without_password
from workflow.model.software import ProvisionError
from workflow.software.transfers import cause, is_final, transfer, why_not_fetchable

__all__ = ["Download", "why_not_fetchable"]

_PAUSES = (1, 2, 4, 8, 16)
_MB = 10**6


class Download:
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
