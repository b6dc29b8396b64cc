"""Getting a task's downloads and software, in the background, before it is handed to a lane."""

import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue

from workflow.model.names import is_url
from workflow.model.software import InstallDirs, Provision, ProvisionError
from workflow.model.task import File, Task, leaves
from workflow.software.downloads import Download
from workflow.state.digests import Post

_AT_ONCE = 4


@dataclass
class _Request:
    """A task that waits for downloads or environments, by their labels."""

    missing: set[str]
    # Gets why it failed, or None.
    then: Callable[[str | None], None]


class Provisioner:
    """Downloads inputs and builds environments in background threads, each once in a run."""

    def __init__(self, places: InstallDirs, post: Post, notify: Callable[[str], None]) -> None:
        self._places, self._post, self._notify = places, post, notify
        self._failures: dict[str, str | None] = {}
        self.awaited: dict[str, list[_Request]] = {}
        # The latest word from each that is being made.
        self.progress: dict[str, str] = {}
        self._queue: SimpleQueue[Provision | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._stop = threading.Event()

    def prepare(self, task: Task, then: Callable[[str | None], None]) -> None:
        """Get all that a task needs, and call `then` with None once it is there, or with the message of a failure."""
        software = task.step.software
        needs: list[Provision] = list(software.provisions(self._places)) if software else []
        files = (leaf for leaf in leaves(task.values or ()) if isinstance(leaf, File))
        needs += [Download(self._places.own, file.path) for file in files if is_url(file.path)]
        request = _Request({need.label for need in needs if need.label not in self._failures}, then)
        failure = next(filter(None, (self._failures.get(need.label) for need in needs)), None)
        if failure or not request.missing:
            then(failure)
            return
        for need in {need.label: need for need in needs if need.label in request.missing}.values():
            if need.label not in self.awaited:
                self._begin(need)
            self.awaited.setdefault(need.label, []).append(request)

    def _begin(self, provision: Provision) -> None:
        self._queue.put(provision)
        if len(self._threads) < _AT_ONCE:
            self._threads.append(threading.Thread(target=self._serve, name="wf-provision", daemon=True))
            self._threads[-1].start()

    def _serve(self) -> None:
        while (provision := self._queue.get()) and not self._stop.is_set():
            failure = None
            try:
                provision.make(partial(self._tell, provision.label), self._stop)
            except (ProvisionError, OSError) as error:
                failure = f"the {provision.label} failed: {error}"
            except Exception as error:  # Whatever went wrong, its tasks must end or the run would hang.
                failure = f"the {provision.label} failed: {error!r}"
            self._post(partial(self._finish, provision.label, failure))

    def _tell(self, label: str, text: str) -> None:
        if label not in self.progress or "trying again" in text:
            self._post(partial(self._notify, f"{label}: {text}"))
        self.progress[label] = text

    def _finish(self, label: str, failure: str | None) -> None:
        self._failures[label] = failure
        if self.progress.pop(label, None) and not failure:
            self._notify(f"{label}: ready")
        for request in self.awaited.pop(label):
            if label in request.missing:
                request.missing = set() if failure else request.missing - {label}
                if not request.missing and not self._stop.is_set():
                    request.then(failure)

    def close(self) -> None:
        self._stop.set()
        deadline = time.monotonic() + 10
        for _ in self._threads:
            self._queue.put(None)
        for thread in self._threads:
            thread.join(max(0.0, deadline - time.monotonic()))
