"""Inputs in S3: which objects there are, as first seen in a run, from as few requests as will do."""

import threading
from bisect import bisect_left
from contextlib import suppress
from functools import cached_property
from importlib.util import find_spec
from itertools import takewhile
from typing import TYPE_CHECKING

from steps.attempt import ObjectState
from steps.companions import base_of, is_index, is_part
from steps.files import FileState, digest_of, is_litter
from workflow.model.errors import Position, user_error

if TYPE_CHECKING:
    from steps.s3.client import S3

_END = "\U0010ffff"


def require_s3(at: Position | None = None) -> None:
    if not find_spec("obstore"):
        raise user_error("S3 needs wf's `s3` extra", at, "in wf's folder: pip install '.[s3]'")


def state_of(digest: str, found: ObjectState) -> FileState:
    """Return an object's digest as the journal keeps a file's, with its ETag in place of an inode."""
    return FileState(digest, found.size, found.seconds, 0, int(digest_of(found.etag.encode())[:15], 16))


class Objects:
    """Answers from listings, each of which also serves the 1,000 objects that come next. Any thread may use it."""

    def __init__(self) -> None:
        self._states: dict[str, ObjectState] = {}
        self._sorted: list[str] = []
        # The folders that have been listed, each with the first address and the last that are known in it.
        self._ranges: list[tuple[str, str, str]] = []
        self._members: dict[str, dict[str, ObjectState]] = {}
        self._last, self._lock = "", threading.Lock()

    @cached_property
    def s3(self) -> "S3":
        from steps.s3.client import S3

        require_s3()
        return S3()

    def members(self, url: str) -> dict[str, ObjectState]:
        """Return by address an object and its indexes, or all that lies below a folder; nothing if it is not there."""
        with self._lock:
            if (url := url.rstrip("/")) not in self._members:
                self._members[url] = self._find(url)
            return self._members[url]

    def stat(self, url: str) -> ObjectState | None:
        return self.members(url).get(url)

    def read(self, url: str) -> FileState:
        found = self.stat(url)
        assert found
        return state_of(self.s3.download(url, None, found.etag).digest, found)

    def _find(self, url: str) -> dict[str, ObjectState]:
        try:
            near = self._between(base_of(url), f"{base_of(url)}/") if url.count("/") > 2 else {}
            # A console makes an empty object for each folder, whose final "/" a listing does not show.
            if url in near and (near[url].size or self.s3.stat(url)):
                return {
                    one: state
                    for one, state in near.items()
                    if one == url or is_index(one, url) or is_part(one, url)
                }
            below = self._between(f"{url}/", f"{url}0")
            kept = {one: state for one, state in below.items() if not is_litter(one[len(url) :])}
            return {one: state for one, state in kept.items() if state.size or self.s3.stat(one)}
        except (PermissionError, FileNotFoundError):
            # Many a bucket may be read and not listed.
            return {url: state} if (state := self.s3.stat(url)) else {}

    def _between(self, first: str, last: str) -> dict[str, ObjectState]:
        own = first.rpartition("/")[0]
        if not any(
            first.startswith(f"{top}/") and start <= first and last <= end for top, start, end in self._ranges
        ):
            parts = takewhile(
                lambda pair: pair[0] == pair[1], zip(self._last.split("/"), own.split("/"), strict=False)
            )
            shared, self._last = "/".join(part for part, _ in parts), own
            with suppress(PermissionError):
                if shared.count("/") >= 2 and shared != own:
                    self._list(shared, first, last)
                    own = ""
            if own:
                self._list(own, first, last)
        start, end = (bisect_left(self._sorted, one) for one in (first, last))
        return {url: self._states[url] for url in self._sorted[start:end]}

    def _list(self, top: str, first: str, last: str) -> None:
        start, end = first[:-1].rstrip("./"), _END
        for page in self.s3.pages(top, start if start.startswith(f"{top}/") else ""):
            self._states = page | self._states
            if max(page) >= last:
                end = max(page)
                break
        self._ranges.append((top, first, end))
        self._sorted = sorted(self._states)
