"""For results in S3: getting each task its files, in a pod or on this host, and storing what it wrote here."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from threading import Event

from msgspec.structs import replace

from schedulers.combined import is_in_pod
from schedulers.protocol import Ended, Listener
from schedulers.protocol import Event as LaneEvent
from steps.attempt import WORK, Attempt, Failure, Fetched, How, Outcome, PythonCall, Shipment
from steps.companions import is_index, is_part
from steps.files import read_state, restored
from workflow.model.addresses import without_secrets
from workflow.model.names import is_url, is_watched, without_password
from workflow.model.software import Provision, ProvisionError
from workflow.model.task import File, Task, file_leaves
from workflow.reuse.surroundings import Surroundings, matches
from workflow.s3.mirror import Mirror
from workflow.software.containers import THE_IMAGES_OWN
from workflow.software.downloads import Download, ObjectDownload


@dataclass(frozen=True)
class _Transfer:
    """A `Provision` that moves files."""

    label: str
    work: Callable[[], None]

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        try:
            self.work()
        except OSError as error:
            raise ProvisionError(f"{error.filename}: {error.strerror}") from None


class Shipper:
    """Serves one pass. A pod gets objects, so a file of this host's is first stored under its digest."""

    def __init__(self, mirror: Mirror, sent: dict[str, dict[str, Fetched]], now: Surroundings) -> None:
        """`sent` lasts for the run. It has the objects that stand for each of this host's inputs, by their paths."""
        self._mirror, self._sent, self._now, self._layout = mirror, sent, now, now.layout
        self._listing = cache(_by_stem)

    def ships(self, task: Task) -> bool:
        return is_in_pod(task.step.kind, self._now.frontend.site.profile)

    def needs(self, task: Task, downloads: list[Download | ObjectDownload]) -> Iterator[Provision]:
        """Yield what must be moved before a task starts, given the downloads that it would need on this host."""
        if not self.ships(task):
            yield from downloads
            for result in (leaf.task.result for leaf in file_leaves(task) if not isinstance(leaf, File)):
                assert result
                folder = self._layout.current(result.task)
                yield _Transfer(
                    f"fetching of {result.task} ({result.attempt})", partial(self._mirror.fetch, [folder])
                )
            return
        # One that is not there fails as it would on this host.
        yield from (one for one in downloads if isinstance(one, ObjectDownload) and not one.sources())
        for leaf in file_leaves(task):
            if isinstance(leaf, File) and leaf.tracked and not is_watched(leaf.path):
                yield _Transfer(
                    f"upload of {without_password(without_secrets(leaf.path))}",
                    partial(self._send, leaf.path),
                )

    def _send(self, path: str) -> None:
        """Store an input of this host's, with its indexes."""
        digests, s3 = self._now.digests, self._mirror.s3
        if is_url(path):
            (download := Download(self._layout.own, path)).make(lambda _: None, Event())
            states = download.states()
        elif path in digests.folders:
            states = {f"{path}/{name}": digests.inputs[f"{path}/{name}"] for name in digests.folders[path]}
        else:
            folder, name = os.path.split(path)
            if THE_IMAGES_OWN.fullmatch(folder) and folder not in ("/tmp", "/root", "/home"):
                raise OSError(0, "a pod has its image's own folder there, so put the file in another", path)
            near = self._listing(folder).get(name.partition(".")[0], ())
            indexes = (f"{folder}/{one}" for one in near if is_index(one, name) or is_part(one, name))
            states = {one: read_state(one) for one in indexes} | {path: digests.inputs[path]}
        sent = {}
        for file, state in states.items():
            url = f"{self._mirror.url}/.wf/inputs/{state.digest}"
            if not s3.stat(url) and s3.upload(file, url)[1].digest != state.digest:
                s3.delete([url])
                raise OSError(0, "it has changed since this run began", file)
            sent[file] = Fetched(url, state.size, state.mtime_ns, "", state.digest, os.access(file, os.X_OK))
        self._sent[path] = sent

    def with_shipment(self, task: Task, name: str, attempt: Attempt) -> Attempt:
        """Return an attempt of this name with all that its pod must know of its files."""
        mirror, layout = self._mirror, self._layout
        shipment = Shipment(
            mirror.place_for(task.name, name), mirror.receipt_of(name), folders=[*attempt.input_folders]
        )
        shipment.folders.append(layout.checkpoints)
        producers = {}
        for leaf in file_leaves(task):
            if not isinstance(leaf, File):
                assert leaf.task.result
                producers[leaf.task.name] = leaf.task.result.attempt
            elif is_watched(leaf.path):
                shipment.files.update(
                    ObjectDownload(layout.own, leaf.path, self._now.digests.objects).sources()
                )
            elif leaf.tracked:
                shipment.files.update(self._sent[leaf.path])
        for producer, made_by in producers.items():
            stored, folder = mirror.stored[made_by], layout.current(producer)
            declared: dict[str, list[str]] = {}
            for file in (file for file in stored.files if f"{folder}/{file}" in attempt.inputs):
                declared.setdefault(_stem(file), []).append(file)
            for file, record in stored.files.items():
                is_needed = (path := f"{folder}/{file}") in attempt.inputs or any(
                    is_index(file, data) or is_part(file, data) for data in declared.get(_stem(file), ())
                )
                if is_needed and os.path.exists(path):
                    shipment.files[path] = record.at(f"{stored.url}/{file}")
                elif os.path.exists(path):
                    shipment.withheld[path] = record.size
            shipment.folders.extend(f"{folder}/{one}" for one in stored.empty_folders)
            shipment.links[f"{layout.attempt(made_by)}/{WORK}"] = folder
        if isinstance(call := attempt.command, PythonCall) and call.sources:
            shipment.texts[call.sources] = Path(call.sources).read_bytes()
        return replace(attempt, shipment=shipment)

    def unsent(self, task: Task, outcome: Outcome) -> str:
        """Return why an attempt's success does not count, if it used a file that it did not declare and so did not get."""
        for access in outcome.accesses or ():
            path, is_shipped = restored(access.path), self.ships(task)
            if is_shipped and access.how is How.MISSED and os.path.isfile(path):
                return f"it looked for {path}, which a pod gets only if it is declared"
            if (
                is_shipped
                and access.how is How.LISTED
                and not path.startswith(self._layout.results)
                and os.path.isdir(path)
            ):
                lacking = set(os.listdir(path)) - {*map(restored, access.names)}
                if access.patterns and (names := [one for one in lacking if matches(one, access.patterns)]):
                    return f"it looked for {path}/{min(names)}, which a pod gets only if it is declared"
            if not is_shipped and access.how is How.READ and self._mirror.object_at(path):
                return f"it read {path}, which is fetched from S3 only if it is declared"
        return ""


class Uploads:
    """Passes events on. The end of an attempt on this host waits until all that it left is in S3."""

    def __init__(self, mirror: Mirror, listener: Listener) -> None:
        self._mirror, self._listener = mirror, listener
        self._pool = ThreadPoolExecutor(4, "wf-upload")

    def __call__(self, event: LaneEvent) -> None:
        if isinstance(event, Ended) and not event.attempt.shipment and os.path.isdir(event.attempt.folder):
            self._pool.submit(self._send, event.attempt, event.outcome)
        else:
            self._listener(event)

    def _send(self, attempt: Attempt, outcome: Outcome) -> None:
        try:
            self._mirror.send(
                attempt.task, attempt.folder.removeprefix(f"{self._mirror.layout.attempts}/"), outcome
            )
        except Exception as error:  # Whatever went wrong, the task must end or the run would hang.
            if not outcome.failure:
                why = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else repr(error)
                outcome = replace(
                    outcome, failure=Failure.SYSTEM, message=f"its outputs could not be stored ({why})"
                )
        self._listener(Ended(attempt, outcome))


def _stem(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/{name.partition('.')[0]}"


def _by_stem(folder: str) -> dict[str, list[str]]:
    found: dict[str, list[str]] = {}
    for entry in os.scandir(folder):
        if entry.is_file():
            found.setdefault(entry.name.partition(".")[0], []).append(entry.name)
    return found
