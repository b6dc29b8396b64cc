"""For results in S3: getting each task its files, in a pod or on this host, and storing what it wrote here."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from threading import Event

from msgspec import Struct
from msgspec.structs import replace

from schedulers.combined import is_in_pod
from schedulers.protocol import Ended, Listener
from schedulers.protocol import Event as LaneEvent
from steps.attempt import WORK, Attempt, Failure, Fetched, How, Outcome, PythonCall, Shipment
from steps.companions import is_index, is_part
from steps.files import digest_of, read_state, restored
from workflow.model.addresses import without_secrets
from workflow.model.names import is_url, is_watched, without_password
from workflow.model.software import THE_IMAGES_OWN, Provision, ProvisionError
from workflow.model.task import File, OutputRef, Task, file_leaves
from workflow.reuse.surroundings import Surroundings
from workflow.s3.mirror import Mirror
from workflow.software.downloads import Download, ObjectDownload
from workflow.state.layout import display_path


class _Transfer(Struct, frozen=True):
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
        # When each task on this host had all its files.
        self._began: dict[Task, float] = {}

    def ships(self, task: Task) -> bool:
        return is_in_pod(task.step.kind, self._now.frontend.site.profile)

    def needs(self, task: Task, downloads: list[Download | ObjectDownload]) -> Iterator[Provision]:
        """Yield what must be moved before a task starts, given the downloads that it would need on this host."""
        if not self.ships(task):
            yield from downloads
            for task_name, (needed, others) in self._of_producers(task).items():
                # Where tasks run on this host as a rule, one may read all that another wrote, as in a folder.
                paths = [*needed, *(() if self._now.frontend.site.profile.has_cluster else others)]
                made_by = self._now.journal.results[task_name].attempt
                label = f"fetching of {task_name} ({digest_of(repr([made_by, paths]).encode())[:8]})"
                yield _Transfer(label, partial(self._mirror.fetch, paths))
            return
        for download in (one for one in downloads if isinstance(one, ObjectDownload)):
            # One that is not there fails as it would on this host.
            yield from () if download.sources() else [download]
            # WDL measures and reads inputs as it works out a command.
            for path, source in download.sources().items():
                self._mirror.stand_in(path, source)
        for leaf in file_leaves(task):
            if isinstance(leaf, File) and leaf.tracked and not is_watched(leaf.path):
                yield _Transfer(
                    f"upload of {without_password(without_secrets(leaf.path))}",
                    partial(self._send, leaf.path),
                )

    def _of_producers(self, task: Task) -> dict[str, tuple[dict[str, Fetched], dict[str, Fetched]]]:
        """Return, for each task whose results this one takes, the files that it needs and the others, by path."""
        declared: dict[Task, dict[str, list[str]]] = {}
        for leaf in (leaf for leaf in file_leaves(task) if not isinstance(leaf, File)):
            assert leaf.task.result
            by_stem = declared.setdefault(leaf.task, {})
            for file in leaf.task.result.outputs[leaf.output] if isinstance(leaf, OutputRef) else leaf.files:
                by_stem.setdefault(_stem(file), []).append(file)
        found: dict[str, tuple[dict[str, Fetched], dict[str, Fetched]]] = {}
        for producer, by_stem in declared.items():
            assert producer.result
            stored, names = (
                self._mirror.stored[producer.result.attempt],
                {one for some in by_stem.values() for one in some},
            )
            needed, others = found[producer.name] = {}, {}
            for file, record in stored.files.items():
                alike = by_stem.get(_stem(file), ())
                is_needed = file in names or any(
                    is_index(file, data) or is_part(file, data) for data in alike
                )
                if os.path.exists(path := f"{self._layout.current(producer.name)}/{file}") or file in names:
                    (needed if is_needed else others)[path] = record.at(f"{stored.url}/{file}")
        return found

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
        """Return an attempt of this name with all that its pod, if it has one, must know of its files."""
        if not self.ships(task):
            self._began[task] = time.monotonic()
            return attempt
        mirror, layout = self._mirror, self._layout
        shipment = Shipment(
            mirror.place_for(task.name, name), mirror.receipt_of(name), folders=[*attempt.input_folders]
        )
        shipment.folders.append(layout.checkpoints)
        for leaf in (leaf for leaf in file_leaves(task) if isinstance(leaf, File)):
            if is_watched(leaf.path):
                shipment.files.update(
                    ObjectDownload(layout.own, leaf.path, self._now.digests.objects).sources()
                )
            elif leaf.tracked:
                shipment.files.update(self._sent[leaf.path])
        for producer, (needed, others) in self._of_producers(task).items():
            made_by, folder = self._now.journal.results[producer].attempt, layout.current(producer)
            shipment.files.update(needed)
            shipment.withheld.update((path, (one.size, one.mtime_ns)) for path, one in others.items())
            shipment.folders.extend(f"{folder}/{one}" for one in mirror.stored[made_by].empty_folders)
            shipment.links[f"{layout.attempt(made_by)}/{WORK}"] = folder
        if isinstance(call := attempt.command, PythonCall) and call.sources:
            shipment.texts[call.sources] = Path(call.sources).read_bytes()
        return replace(attempt, shipment=shipment)

    def unsent(self, task: Task, outcome: Outcome, changes: Callable[[], Sequence[str]]) -> str:
        """Return why an attempt's success does not count, if it used a file that it did not declare and so did not get.

        `changes` gives how this host's folders differ from what the attempt found in them.
        """
        began, paths = (
            self._began.pop(task, None),
            [(one.how, restored(one.path)) for one in outcome.accesses or ()],
        )
        if began is not None:
            for path in (path for how, path in paths if how in (How.READ, How.RAN)):
                if self._mirror.object_at(path) or self._mirror.fetched_at.get(path, began) > began:
                    return f"it read {display_path(path)}, which is fetched from S3 only if it is declared"
            return ""
        if missed := [path for how, path in paths if how is How.MISSED and os.path.isfile(path)]:
            return f"it looked for {missed[0]}, which a pod gets only if it is declared"
        if any(how is How.LISTED for how, _ in paths) and (found := changes()):
            return f"on this host {found[0]}, and a pod gets only those that are declared"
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
