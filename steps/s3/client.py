"""The S3 client. It takes `s3://` addresses, waits out an outage, and raises only OSError."""

import errno
import hashlib
import os
import re
import threading
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import count
from typing import Any, NamedTuple, TypeVar

from blake3 import blake3
from obstore import exceptions
from obstore.store import S3Store

from steps.attempt import Fetched, ObjectState
from steps.files import DIGEST_BYTES
from steps.s3.keys import KEYS, Account

_Answer = TypeVar("_Answer")
# S3 takes 10,000 parts, and copies no more than 5 GiB in one request.
_LEAST_PART, _MOST_PARTS, _MOST_COPIED = 8 << 20, 9000, 5 << 30
_PAGE = 1000
# For a server that has never answered, whose address is more likely wrong.
_FIRST_PATIENCE = 4.0


class Conflict(OSError):
    """An object is not in the state that a request depended on."""


class Hashes(NamedTuple):
    """The digests of an object's content."""

    digest: str
    sha256: str


class S3:
    """Any thread may use it. `patience` is the seconds of an outage that it waits out, after telling `notify`."""

    def __init__(
        self, patience: float = 300, notify: Callable[[str], None] = lambda _: None, is_known: bool = False
    ) -> None:
        """`is_known`: the server has answered before, so its first silence too is an outage."""
        self._patience, self._notify, self._has_answered, self._is_down = patience, notify, is_known, False
        self._stores: dict[str, S3Store] = {}
        self._lock = threading.Lock()

    @cached_property
    def account(self) -> Account:
        return Account()

    def stat(self, url: str) -> ObjectState | None:
        with suppress(FileNotFoundError):
            return _state_of(self._ask(url, lambda store, key: store.head(key)))
        return None

    def read(self, url: str) -> tuple[bytes, str]:
        """Return a small object's content and its ETag."""

        def get(store: S3Store, key: str) -> tuple[bytes, str]:
            etag = (found := store.get(key)).meta["e_tag"] or ""
            return bytes(found.bytes()), etag

        return self._ask(url, get)

    def write(self, url: str, content: bytes, replacing: str | None = None) -> str:
        """Store an object, and return its ETag. Raise `Conflict` unless it replaces that ETag or, for "", nothing."""
        mode: Any = "overwrite" if replacing is None else {"e_tag": replacing} if replacing else "create"
        try:
            return (
                self._ask(url, lambda store, key: store.put(key, content, mode=mode, use_multipart=False))[
                    "e_tag"
                ]
                or ""
            )
        except Conflict:
            # A try whose answer was lost may have stored it.
            with suppress(FileNotFoundError):
                if (found := self.read(url))[0] == content:
                    return found[1]
            raise

    def pages(self, folder: str, after: str = "") -> Iterator[dict[str, ObjectState]]:
        """Yield the objects below a folder by their addresses, in order, from the one that follows `after`."""
        top = "/".join(folder.split("/")[:3])

        def page(store: S3Store, key: str) -> Any:
            return next(store.list(key or None, offset=_split(after)[1] or None, chunk_size=_PAGE), [])

        while found := self._ask(folder, page):
            yield {f"{top}/{one['path']}": _state_of(one) for one in found}
            if len(found) < _PAGE:
                return
            after = f"{top}/{found[-1]['path']}"

    def listing(self, folder: str, after: str = "") -> dict[str, ObjectState]:
        return {url: state for page in self.pages(folder, after) for url, state in page.items()}

    def delete(self, urls: Iterable[str]) -> None:
        """Delete objects of one bucket."""
        # A server answers once for a name that is given twice, which the library takes for an error.
        if chosen := list(dict.fromkeys(urls)):
            self._ask(chosen[0], lambda store, _: store.delete([_split(url)[1] for url in chosen]))

    def upload(self, path: str, url: str) -> tuple[str, Hashes]:
        """Store a file, which shows whole or not at all. Return its ETag, and the digests of what was sent."""

        def chunks() -> Iterator[bytes]:
            with open(path, "rb") as file:
                while chunk := file.read(_LEAST_PART):
                    if not self._patience and file.tell() > _LEAST_PART:
                        raise InterruptedError(errno.EINTR, "it was stopped", path)
                    yield chunk

        return self._put(url, chunks, os.path.getsize(path))

    def download(
        self, url: str, path: str | None, etag: str = "", watch: Callable[[int], None] = lambda _: None
    ) -> Hashes:
        """Copy an object to a file, or only hash it. Raise `Conflict` if it no longer has that ETag."""

        def get(store: S3Store, key: str) -> Hashes:
            hasher = _Hasher()
            with open(path or os.devnull, "wb") as file:
                for chunk in hasher.passing(_chunks(store, key, etag)):
                    file.write(chunk)
                    watch(hasher.size)
            return hasher.result()

        return self._ask(url, get)

    def copy(self, source: Fetched, url: str) -> str:
        """Copy an object, on the server if it can. Return the copy's ETag. Raise `Conflict` if the source has another."""
        bucket, key = _split(source.url)
        if bucket != _split(url)[0] or source.size > _MOST_COPIED:
            return self._put(url, lambda: _chunks(self._store(source.url), key, source.etag), source.size)[0]
        self._ask(
            source.url,
            lambda store, _: store.get(key, options={"head": True, "if_match": f'"{source.etag}"'}),
        )
        self._ask(source.url, lambda store, _: store.copy(key, _split(url)[1]))
        return _state_of(self._ask(url, lambda store, key: store.head(key))).etag

    def give_up(self) -> None:
        """End the uploads that are under way, and wait for no outage any more."""
        self._patience = 0

    def _put(self, url: str, chunks: Callable[[], Iterator[bytes]], size: int) -> tuple[str, Hashes]:
        def put(store: S3Store, key: str) -> tuple[str, Hashes]:
            content, part = (hasher := _Hasher()).passing(chunks()), max(_LEAST_PART, size // _MOST_PARTS)
            done = store.put(
                key, content if size > part else b"".join(content), chunk_size=part, max_concurrency=3
            )
            return (done["e_tag"] or "").strip('"'), hasher.result()

        return self._ask(url, put)

    def _ask(self, url: str, request: Callable[[S3Store, str], _Answer]) -> _Answer:
        began = time.monotonic()
        for tries in count():
            try:
                answer = request(self._store(url), _split(url)[1])
                self._has_answered, self._is_down = True, False
                return answer
            except PermissionError as refusal:
                raise (
                    refusal if refusal.filename else PermissionError(errno.EKEYREJECTED, str(refusal), url)
                ) from None
            except (exceptions.BaseError, FileNotFoundError, ConnectionError, ValueError) as raised:
                if isinstance(raised, FileNotFoundError) and raised.filename:
                    raise
                error = _translated(raised, url)
            self._has_answered |= error.errno != errno.EHOSTUNREACH
            patience = self._patience if self._has_answered else _FIRST_PATIENCE
            if error.errno != errno.EHOSTUNREACH or time.monotonic() - began > patience:
                break
            if self._has_answered and not self._is_down and tries:
                self._is_down = True
                self._notify(f"{error.strerror}; wf waits for up to {patience:.0f} s")
            time.sleep(min(4.0, 0.25 * 2**tries))
        raise error

    def _store(self, url: str) -> S3Store:
        with self._lock:
            if (bucket := _split(url)[0]) not in self._stores:
                account = self.account
                region = (not account.endpoint and _region_of(bucket)) or account.region or "us-east-1"
                config: Any = {"region": region} | (
                    {"endpoint": account.endpoint} if account.endpoint else {}
                )
                self._stores[bucket] = S3Store(
                    bucket,
                    config=config | ({} if account.keys() else {"skip_signature": True}),
                    credential_provider=self._credential if account.keys() else None,
                    client_options={"allow_http": True, "timeout": timedelta(days=7), "read_timeout": "120s"},
                    retry_config={"max_retries": 1},
                )
            return self._stores[bucket]

    def _credential(self) -> Any:
        names, keys = ("access_key_id", "secret_access_key", "token"), self.account.keys()
        # Those of a role are renewed, so it is to ask again soon.
        return dict(
            zip(names, map(keys.get, KEYS), strict=True), expires_at=datetime.now(UTC) + timedelta(minutes=10)
        )


class _Hasher:
    def __init__(self) -> None:
        self._ours, self._sha256, self.size = blake3(), hashlib.sha256(), 0

    def passing(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        for chunk in chunks:
            self._ours.update(chunk)
            self._sha256.update(chunk)
            self.size += len(chunk)
            yield chunk

    def result(self) -> Hashes:
        return Hashes(self._ours.hexdigest(DIGEST_BYTES), self._sha256.hexdigest())


def _chunks(store: S3Store, key: str, etag: str) -> Iterator[bytes]:
    found = store.get(key, options={"if_match": f'"{etag}"'} if etag else None)
    left = found.meta["size"]
    for chunk in found.stream(1 << 20):
        left -= len(chunk)
        yield bytes(chunk)
    if left:
        raise ConnectionError("it was cut short")


def _split(url: str) -> tuple[str, str]:
    bucket, _, key = url[len("s3://") :].partition("/")
    return bucket, key.rstrip("/")


def _state_of(meta: Any) -> ObjectState:
    # Whole seconds, since only a listing has more.
    return ObjectState(meta["size"], (meta["e_tag"] or "").strip('"'), int(meta["last_modified"].timestamp()))


def _region_of(bucket: str) -> str:
    """Ask AWS where a bucket is. It says so even as it refuses."""
    try:
        answer = urllib.request.urlopen(
            urllib.request.Request(f"https://s3.amazonaws.com/{bucket}", method="HEAD"), timeout=10
        )
    except urllib.error.HTTPError as refusal:
        answer = refusal
    except OSError:
        return ""
    with answer:
        return str(answer.headers.get("x-amz-bucket-region", ""))


def _translated(error: Exception, url: str) -> OSError:
    """Return an error in few words. A server's whole answer may hold the key's id, so only its code is kept."""
    text = str(error)
    code = "".join(f" ({one})" for one in re.findall(r"<Code>(\w+)</Code>", text)[:1])
    status = "".join(re.findall(r"status code: (\d+)", text)[:1])
    if "NoSuchBucket" in code:
        return OSError(errno.ENODEV, "there is no such bucket: make it first, or check its name", url)
    if isinstance(error, FileNotFoundError | exceptions.NotFoundError) or status == "404":
        return FileNotFoundError(errno.ENOENT, "the server has no such file", url)
    if isinstance(error, exceptions.AlreadyExistsError | exceptions.PreconditionError):
        return Conflict(errno.ESTALE, "it has been replaced", url)
    if isinstance(error, exceptions.PermissionDeniedError | exceptions.UnauthenticatedError) or status in (
        "401",
        "403",
    ):
        return PermissionError(
            errno.EKEYREJECTED, f"S3 refuses access{code}: check the AWS_* variables or ~/.aws", url
        )
    if isinstance(error, ValueError | exceptions.InvalidPathError):
        return OSError(errno.EINVAL, "S3 takes no name with //, .. or a control character", url)
    if status and status not in ("408", "429") and (status < "500" or status == "501"):
        return OSError(errno.EIO, f"S3 answered {status}{code}", url)
    said = f"it answered {status}{code}" if status else text.partition("\n")[0].rpartition(" - ")[2]
    return OSError(errno.EHOSTUNREACH, f"S3 does not answer ({said})", url)
