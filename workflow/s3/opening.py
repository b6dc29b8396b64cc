"""Opening results, a store or a published tree, which may each be a folder or in S3."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Literal

from workflow.model.errors import user_error
from workflow.model.names import is_s3, is_url
from workflow.state.layout import Layout
from workflow.state.objects import require_s3
from workflow.state.published import Tree
from workflow.state.store import Store

# What a command does with results: it reads only their state, or their files too; it changes them, and may
# be the first to; or it first ends any run.
Use = Literal["state", "reads", "writes", "starts", "cancels"]


@contextmanager
def opened(results: str | os.PathLike[str], use: Use, notify: Callable[[str], None]) -> Iterator[str]:
    """Yield a results folder as it is, or for an address in S3 a mirror. One that is to be changed is locked meanwhile."""
    if not is_url(text := os.fspath(results)):
        if text.startswith("s3:/"):
            raise user_error(
                f"{text} has lost a slash", hint="give an address in S3 as text, and not as a Path"
            )
        yield text
        return
    if not is_s3(text) or not text.removeprefix("s3://").strip("/").partition("/")[2]:
        raise user_error(f"results cannot be kept at {text}", hint="name a folder, or s3://BUCKET/PREFIX")
    require_s3()
    from workflow.s3.mirror import Mirror

    with closing(Mirror(text.rstrip("/"), notify)) as mirror:
        try:
            mirror.open(use)
        except OSError as error:
            raise user_error(f"cannot use {text}: {error.strerror or error}") from None
        yield mirror.folder


def open_store(place: str, layout: Layout) -> Store:
    if not is_s3(place):
        return Store(place, layout.storage)
    require_s3()
    from workflow.s3.store import BucketStore

    return BucketStore(place, layout.storage)


def open_tree(place: str, layout: Layout, mode: str) -> Tree:
    if not is_s3(place):
        return Tree(layout, place, mode)
    require_s3()
    from workflow.s3.published import BucketTree

    return BucketTree(layout, place, mode)
