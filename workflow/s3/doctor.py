"""`wf doctor` for results in S3: whether the server keeps the promises that wf relies on."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from schedulers.cluster.doctor import Finding, Remote
from steps.attempt import Attempt, Shipment
from steps.s3.client import Conflict
from workflow.s3.exchange import S3Exchange
from workflow.s3.mirror import Mirror

_NAME = "doctor"


def try_server(mirror: Mirror) -> Iterator[Finding]:
    s3, url = mirror.s3, f"{mirror.url}/.wf/{_NAME}/{os.urandom(4).hex()}"
    try:
        first = s3.write(url, b"1", replacing="")
        s3.write(url, b"2", replacing=first)
        for replacing in ("", first):
            with suppress(Conflict):
                s3.write(url, b"3", replacing)
        is_guarded, is_listed = s3.read(url)[0] == b"2", url in s3.listing(os.path.dirname(url))
        s3.delete([url])
    except OSError as error:
        yield Finding(
            False, f"{mirror.url}: {error.strerror}", "wf must get, put, list and delete objects there"
        )
        return
    yield Finding(is_listed, f"this host can write, read, list and delete below {mirror.url}")
    hint = (
        None
        if is_guarded
        else "two runs could both take the lock: use a server that honours If-Match and If-None-Match"
    )
    yield Finding(is_guarded, "the server refuses a write whose condition fails", hint)


def for_test_jobs(mirror: Mirror) -> Remote:
    def ships(attempt: Attempt) -> Attempt:
        name = f"{_NAME}/{attempt.task}"
        shipment = Shipment((name, f"{mirror.url}/.wf/{name}"), mirror.receipt_of(name))
        return replace(attempt, folder=mirror.layout.attempt(name), shipment=shipment)

    return Remote(mirror.url, partial(S3Exchange, mirror), ships)


def tidy(mirror: Mirror) -> None:
    for folder in (f"{mirror.url}/.wf/{_NAME}", mirror.receipt_of(_NAME)):
        mirror.s3.delete(mirror.s3.listing(folder))
