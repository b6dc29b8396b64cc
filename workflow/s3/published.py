"""A published tree in S3."""

from functools import cached_property

from steps.attempt import ObjectState
from steps.s3.client import S3
from workflow.state.objects import state_of
from workflow.state.published import Placed, Tree


class BucketTree(Tree):
    """Lists its objects once. One that has another ETag than it was given is read, to see whether it is the same."""

    @cached_property
    def _s3(self) -> S3:
        return S3()

    @cached_property
    def _listing(self) -> dict[str, ObjectState]:
        return self._s3.listing(self.folder)

    def _stamp_at(self, path: str) -> tuple[int, ...]:
        return (found.size, state_of("", found).inode) if (found := self._listing.get(self._at(path))) else ()

    def _is_file(self, path: str) -> bool:
        return self._at(path) in self._listing

    def _sha256_at(self, path: str) -> str:
        return self._s3.download(self._at(path), None).sha256

    def _is_within(self, path: str) -> bool:
        return True

    def _holds(self, path: str, placed: Placed) -> bool:
        return self._is_file(path) and self._sha256_at(path) == placed.sha256

    def _unlink(self, path: str) -> None:
        self._layout.storage.confirm()
        self._s3.delete([self._at(path)])
        del self._listing[self._at(path)]

    def _tidy(self) -> None:
        """Nothing is staged, since an object shows whole or not at all."""

    def _prune(self, path: str) -> None:
        """There are no folders."""

    def _place(self, path: str, new: Placed, old: Placed | None) -> None:
        self._layout.storage.confirm()
        origin, url = self._origin(new.source), self._at(path)
        if known := self._layout.storage.object_at(origin):
            self._s3.copy(known[1].at(known[0]), url)
        else:
            self._s3.upload(origin, url)
        self._look_again(url)

    def _read(self, path: str) -> bytes:
        return self._s3.read(self._at(path))[0]

    def _write(self, path: str, content: bytes) -> None:
        self._s3.write(self._at(path), content)
        self._look_again(self._at(path))

    def _look_again(self, url: str) -> None:
        if found := self._s3.stat(url):
            self._listing[url] = found
