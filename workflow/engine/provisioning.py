"""Getting a task's downloads and software, in the background, before it is handed to a lane."""

import os
import threading
import time
from collections.abc import Callable, Iterable
from functools import partial
from queue import SimpleQueue

from msgspec import Struct

from workflow.model.errors import Problems, user_error
from workflow.model.frontend import Frontend
from workflow.model.names import is_url
from workflow.model.software import InstallDirs, Provision, ProvisionError
from workflow.model.task import Task
from workflow.software.downloads import download_of
from workflow.state.digests import Post
from workflow.state.layout import Layout
from workflow.state.lock import Lock
from workflow.state.objects import Objects
from workflow.state.results import check_ownership

_AT_ONCE = 4


class _Request(Struct):
    """A task that waits for downloads or environments, by their labels."""

    missing: set[str]
    # Gets why it failed, or None.
    then: Callable[[str | None], None]


def get_now(need: Provision, notify: Callable[[str], None]) -> None:
    """Download or build something in this thread, unless it is there. Only the first word of its progress is told."""
    told: list[str] = []

    def tell(text: str) -> None:
        if not told:
            notify(f"{need.label}: {text}")
        told[:] = [text]

    try:
        need.make(tell, threading.Event())
    except ProvisionError as error:
        raise user_error(f"the {need.label} failed: {error}") from None


def prepare_all(frontend: Frontend, layout: Layout, notify: Callable[[str], None]) -> list[str]:
    """Get all the software and downloads that a pipeline is known to need, and return their labels."""
    check_ownership(layout, None, frontend.name)
    places, problems = InstallDirs(layout.own, frontend.site.store), Problems()
    software = [step.software for step in frontend.steps.values() if step.software]
    problems.extend(problem for one in software for problem in one.problems(os.environ))
    problems.raise_errors()
    needs: list[Provision] = [need for one in software for need in one.provisions(places)]
    objects = Objects()
    needs += [download_of(layout.own, file.path, objects) for file in frontend.inputs() if is_url(file.path)]
    distinct, lock = {need.label: need for need in needs}, Lock(layout, notify)
    try:
        for need in distinct.values():
            with problems.collecting():
                get_now(need, notify)
    finally:
        lock.release()
    problems.raise_errors()
    return list(distinct)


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

    def prepare(self, task: Task, files: Iterable[Provision], then: Callable[[str | None], None]) -> None:
        """Get a task's software and these `files`. Call `then` with None once all is there, or with why it is not."""
        software = task.step.software
        needs: list[Provision] = list(software.provisions(self._places)) if software else []
        needs += files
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
