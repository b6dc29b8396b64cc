"""A profile's `store` in S3. An entry is one object, which is written last and names the others."""

import errno
import os
from contextlib import suppress
from functools import cached_property

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from steps.files import FileState
from steps.s3.client import S3, Conflict
from steps.s3.transfer import Stored, fetch_file, in_parallel, store_files
from workflow.model.records import Result, Seen
from workflow.s3.mirror import Mirror
from workflow.state.store import Store


class _Entry(Struct):
    result: Result
    seen: list[Seen]
    # Its address starts from the store's.
    stored: Stored


class BucketStore(Store):
    """Its files are copied on the server, for results that are in S3 too."""

    has_folders = False

    @cached_property
    def _s3(self) -> S3:
        return S3()

    @cached_property
    def _entries(self) -> list[str]:
        return list(self._s3.listing(f"{self._folder}/entries"))

    def entries(self, fingerprint: str) -> list[str]:
        return [url for url in self._entries if url.startswith(f"{self._folder}/entries/{fingerprint}")]

    def put(self, result: Result, seen: list[Seen], source: str, variant: str) -> None:
        name = f"files/{result.fingerprint}-{os.urandom(6).hex()}"
        place = "", f"{self._folder}/{name}"
        stored = store_files(self._s3, source, place, result.files, result.untracked, self._storage.object_at)
        entry = msgspec.json.encode(_Entry(result, seen, replace(stored, url=name)))
        with suppress(Conflict):
            self._s3.write(
                f"{self._folder}/entries/{result.fingerprint}{variant and f'-{variant}'}", entry, replacing=""
            )
            return
        self._s3.delete(f"{stored.url}/{file}" for file in stored.files)

    def _entry(self, entry: str) -> _Entry:
        try:
            return msgspec.json.decode(self._s3.read(entry)[0], type=_Entry)
        except msgspec.DecodeError:
            raise OSError(0, "its record is damaged", entry) from None

    def read_entry(self, entry: str) -> tuple[Result, list[Seen]]:
        return (found := self._entry(entry)).result, found.seen

    def copy_out(self, entry: str, result: Result, destination: str) -> Result:
        stored = self._entry(entry).stored
        stored = replace(stored, url=f"{self._folder}/{stored.url}")
        files = {f"{stored.url}/{name}": (name, file) for name, file in stored.files.items()}
        if isinstance(self._storage, Mirror):
            listing = self._s3.listing(stored.url)
            for url, (_, file) in files.items():
                if url not in listing or (
                    listing[url].etag != file.etag and self._s3.download(url, None).digest != file.digest
                ):
                    raise OSError(errno.ESTALE, "it has changed since it was made", url)
            copied = {name: replace(file, etag=listing[url].etag) for url, (name, file) in files.items()}
            self._storage.place(replace(stored, files=copied), destination)
        else:
            for name in (".", *stored.empty_folders):
                os.makedirs(f"{destination}/{name}", exist_ok=True)
            in_parallel(
                lambda url: fetch_file(self._s3, files[url][1].at(url), f"{destination}/{files[url][0]}"),
                files,
            )

        def state_of(name: str) -> FileState:
            found = os.stat(f"{destination}/{name}")
            return FileState(
                stored.files[name].digest, found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino
            )

        return replace(result, files={name: state_of(name) for name in result.files})
