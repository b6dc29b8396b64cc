"""Talking to pods through S3: orders go out, and markers and receipts come back."""

import os
import time
from collections.abc import Collection
from pathlib import Path, PurePath

import msgspec
from msgspec.structs import replace

from schedulers.backends.base import Batch
from schedulers.cluster.spool import Exchange
from steps.job import INBOX, JobFiles, Mark, touch
from steps.pod.shipped import RECLAIMED, JobObjects
from steps.s3.transfer import in_parallel
from workflow.model.software import THE_IMAGES_OWN
from workflow.s3.mirror import Mirror

_POLL_SECONDS = 0.5


class S3Exchange(Exchange):
    """The exchange for a mirror's jobs folder. It changes nothing in S3 once another run may have the lock."""

    def __init__(self, mirror: Mirror, jobs: str) -> None:
        assert mirror.lease
        self._mirror, self._lease, self._s3, self._jobs = mirror, mirror.lease, mirror.s3, jobs
        self._address = f"{mirror.url}/.wf"
        self._collected_at = 0.0
        # By job: the markers that are in S3 and have been read, and the names of its attempts.
        self._markers: dict[str, set[str]] = {}
        self._attempts: dict[str, list[str]] = {}

    def _objects(self, batch_folder: str) -> JobObjects:
        return JobObjects(batch_folder, self._s3, self._address)

    def send(self, batch: Batch) -> None:
        order = (files := JobFiles(batch.folder, 1)).read_order()
        paths = {path for one in order.attempts if one.shipment for path in one.shipment.files}
        order = replace(
            order, address=self._address, folders=folders_for(paths, os.path.dirname(self._mirror.folder))
        )
        Path(files.order).write_bytes(content := msgspec.json.encode(order))
        self._mirror.has_sent_orders = True
        # First, so that any later run knows of the job.
        self._lease.save()
        self._s3.write(self._objects(batch.folder).order, content)

    def collect(self, keys: Collection[str], at_once: bool) -> None:
        if not keys or not (at_once or time.monotonic() > self._collected_at + _POLL_SECONDS):
            return
        self._lease.confirm(waits=True)
        news = []
        for url, state in self._s3.listing(f"{self._address}/{INBOX}").items():
            key, position, mark = (name := url.rpartition("/")[2]).rsplit(".", 2)
            if key in keys and url not in self._markers.setdefault(key, set()):
                self._markers[key].add(url)
                news += [] if state.size == len(RECLAIMED) else [(key, int(position), mark, name, url)]
        over = [(key, position, url) for key, position, mark, _, url in news if mark != Mark.STARTED]
        in_parallel(self._mirror.receive, [self._attempts_of(key)[position] for key, position, _ in over])
        for _, _, _, name, _ in news:
            touch(f"{self._jobs}/{INBOX}/{name}")
        # Their receipts stay, from which a later run learns as much.
        ended = [(key, url) for key, _, url in over if url.endswith(Mark.ENDED)]
        spent = [
            (key, one) for key, url in ended for one in (url, url.removesuffix(Mark.ENDED) + Mark.STARTED)
        ]
        self._s3.delete(url for _, url in spent)
        for key, url in spent:
            self._markers[key].discard(url)
        self._collected_at = time.monotonic()

    def _attempts_of(self, key: str) -> list[str]:
        if key not in self._attempts:
            attempts = JobFiles(f"{self._jobs}/{key.rpartition('.')[0]}", 1).read_order().attempts
            self._attempts[key] = [one.shipment.place[0] for one in attempts if one.shipment]
        return self._attempts[key]

    def reclaim(self, files: JobFiles, position: int) -> bool:
        self._lease.confirm(waits=True)
        objects = self._objects(os.path.dirname(files.order))
        self._markers.setdefault(files.key, set()).add(marker := objects.marker(position, Mark.STARTED))
        if not (is_ours := objects.reclaim(position)):
            self._markers[files.key].discard(marker)
        return is_ours

    def remove(self, batch: Batch) -> None:
        self._lease.confirm(waits=True)
        objects = self._objects(batch.folder)
        super().remove(batch)
        self._attempts.pop(objects.key, None)
        # Once no later run can take the job for a live one. Its order goes first, or a late pod could claim again.
        self._lease.doomed += [objects.order, objects.begun, *self._markers.pop(objects.key, ())]


def folders_for(paths: Collection[str], mirror: str) -> list[str]:
    """Return the few folders that a pod needs for files at these paths, and that hide the least of its image."""
    groups: dict[str, list[str]] = {}
    for path in paths:
        if not path.startswith((f"{mirror}/", "/tmp/")):
            above = [*map(str, reversed(PurePath(path).parents))]
            top = next((one for one in above[2:] if not THE_IMAGES_OWN.fullmatch(one)), above[-1])
            groups.setdefault(top, []).append(above[-1])
    return sorted(
        {*map(os.path.commonpath, groups.values()), *([] if mirror.startswith("/tmp/") else [mirror])}
    )
