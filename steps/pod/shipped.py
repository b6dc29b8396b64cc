"""A pod's worker when the results are in S3: it fetches each task's inputs, and stores its outputs."""

import errno
import os
import threading
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from steps.attempt import WORK, Attempt, Failure, Fetched, Outcome, Shipment
from steps.files import FileState, status_of
from steps.folders import remove_tree
from steps.job import INBOX, JobFiles, Mark, Order
from steps.pod.base import PodWorker
from steps.pod.withheld import Withheld
from steps.run.execute import Runner
from steps.s3.client import S3, Conflict
from steps.s3.transfer import fetch_file, in_parallel, send_receipt, store_files

# A finished task is worth a long wait for S3.
_PATIENCE_SECONDS = 3600
_PROGRESS_SECONDS = 15
# The content of a claim that the controller has made. A worker's is longer.
RECLAIMED = b"-"


class JobObjects(JobFiles):
    """A job's files as objects below `address`. An attempt's claim is also the marker that it has started."""

    def __init__(self, batch_folder: str, s3: S3, address: str) -> None:
        super().__init__(batch_folder, 1)
        self._s3, self._inbox, self._token = s3, f"{address}/{INBOX}", os.urandom(8)
        self.order, self.begun = f"{address}/orders/{self.key}", f"{address}/orders/{self.key}.begun"

    def read_order(self) -> Order:
        return msgspec.json.decode(self._s3.read(self.order)[0], type=Order)

    def begin(self, memory_mb: int | None) -> bool:
        return self._create(self.begun, self._token)

    def claim(self, position: int) -> bool:
        return self._create(self.marker(position, Mark.STARTED), self._token)

    def reclaim(self, position: int) -> bool:
        return self._create(self.marker(position, Mark.STARTED), RECLAIMED)

    def mark(self, position: int, mark: Mark) -> None:
        self._s3.write(self.marker(position, mark), b"")

    def _create(self, url: str, content: bytes) -> bool:
        with suppress(Conflict):
            return bool(self._s3.write(url, content, replacing=""))
        return False


class ShippedWorker(PodWorker):
    """Keeps on its disk only what the running task needs, at the paths that the controller gave."""

    def __init__(self, batch_folder: str, address: str, variables: dict[str, str]) -> None:
        self._s3 = S3(_PATIENCE_SECONDS, print, is_known=True)
        super().__init__(files := JobObjects(batch_folder, self._s3, address), files.read_order(), variables)
        self._fetched: dict[str, tuple[Fetched, FileState]] = {}
        self._made: list[str] = []

    def _run_claimed(self, runner: Runner, position: int, attempt: Attempt) -> None:
        shipment = attempt.shipment
        assert shipment
        os.makedirs(attempt.folder)
        outcome, stored = None, None
        try:
            attempt, withheld = self._with_inputs(attempt, shipment), Withheld(shipment.withheld)
            try:
                outcome = self._run_with_progress(runner, attempt, shipment)
            finally:
                opened = withheld.close()
            if outcome and opened:
                said = (
                    f"it opened {opened.partition('/results/')[2]}, which a pod gets only if it is declared"
                )
                outcome = replace(outcome, failure=Failure.INPUT, message=said)
            elif outcome and not outcome.failure:
                work = f"{attempt.folder}/{WORK}"
                stored = store_files(self._s3, work, shipment.place, outcome.files, outcome.untracked)
        except InterruptedError:
            pass
        except OSError as error:
            kind = Failure.INPUT if error.errno in (errno.ESTALE, errno.ENOENT) else Failure.SYSTEM
            message = f"{error.filename or 'its files'} could not be moved: {error.strerror}"
            outcome = replace(outcome or Outcome(host=runner.host), failure=kind, message=message)
        send_receipt(self._s3, shipment.receipt, attempt.folder, outcome, stored)
        self._files.mark(position, Mark.ENDED if outcome else Mark.STOPPED)
        for folder in filter(None, (attempt.folder, attempt.checkpoint)):
            remove_tree(folder)

    def _with_inputs(self, attempt: Attempt, shipment: Shipment) -> Attempt:
        """Put an attempt's files in place, and return it with their states on this disk."""
        for path, (source, state) in [*self._fetched.items()]:
            if shipment.files.get(path) != source or not (
                (found := status_of(path)) and state.matches(found)
            ):
                self._made.append(path)
                del self._fetched[path]
        while self._made:
            Path(self._made.pop()).unlink(missing_ok=True)

        def watch(_: int) -> None:
            if self._interrupted:
                raise InterruptedError

        def fetch(path: str) -> None:
            self._fetched[path] = (
                shipment.files[path],
                fetch_file(self._s3, shipment.files[path], path, watch),
            )

        in_parallel(fetch, shipment.files.keys() - self._fetched.keys())
        self._made += [*shipment.texts, *shipment.links, *shipment.withheld]
        for folder in {*shipment.folders, *map(os.path.dirname, self._made)}:
            os.makedirs(folder, exist_ok=True)
        for path, content in shipment.texts.items():
            Path(path).write_bytes(content)
        for path, target in shipment.links.items():
            os.symlink(target, path)
        return replace(attempt, inputs={path: self._fetched[path][1] for path in attempt.inputs})

    def _run_with_progress(self, runner: Runner, attempt: Attempt, shipment: Shipment) -> Outcome | None:
        """Run an attempt, and now and then send the end of its log, unless that may still hold a secret."""
        ended = threading.Event()

        def report() -> None:
            while not (ended.wait(_PROGRESS_SECONDS) or attempt.secrets or attempt.hidden):
                with suppress(OSError):
                    send_receipt(self._s3, shipment.receipt, attempt.folder, None)

        (thread := threading.Thread(target=report, daemon=True)).start()
        try:
            return self._execute(runner, attempt)
        finally:
            ended.set()
            thread.join()
