"""Sheets and patterns that are in S3."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

from workflow.model.errors import Position, user_error
from workflow.model.names import is_s3
from workflow.state.objects import Objects, require_s3
from workflow.yaml.sheets.records import MAX_BYTES


@contextmanager
def _explained(what: str, at: Position) -> Iterator[Objects]:
    require_s3(at)
    try:
        yield Objects()
    except OSError as error:
        raise user_error(f"cannot read {what}: {error.strerror or error}", at) from None


@contextmanager
def local_copy(path: str, at: Position) -> Iterator[str]:
    """Yield a sheet's path, or for one in S3 that of a copy."""
    if not is_s3(path):
        yield path
        return

    def watch(size: int) -> None:
        if size > MAX_BYTES:
            raise user_error(f"the sheet {path} is over the limit of {MAX_BYTES // 10**6} MB", at)

    with tempfile.TemporaryDirectory(prefix="wf-sheet-") as folder:
        with _explained(f"the sheet {path}", at) as objects:
            objects.s3.download(path, copy := f"{folder}/{os.path.basename(path)}", watch=watch)
        yield copy


def objects_below(folder: str, at: Position) -> list[str]:
    with _explained(folder, at) as objects:
        return list(objects.s3.listing(folder))
