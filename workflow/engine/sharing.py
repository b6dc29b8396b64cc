"""Taking generators' results from the store and giving them to it, in the background."""

import itertools
import threading
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from msgspec.structs import replace

from steps.attempt import WORK
from steps.folders import remove_tree
from workflow.engine.machine import same_content
from workflow.planning.nodes import Task
from workflow.planning.values import File, leaves
from workflow.state.digests import Post
from workflow.state.layout import Layout
from workflow.state.records import Result
from workflow.state.store import Store


class Sharing:
    def __init__(
        self, folder: str | None, layout: Layout, run: str, post: Post, notify: Callable[[str], None]
    ) -> None:
        self._store, self._layout, self._post, self._notify = folder and Store(folder), layout, post, notify
        self._attempts = (f"{run}/store-{number}" for number in itertools.count(1))
        self._unusable: set[str] = set()
        self.busy = 0

    def _store_for(self, task: Task, fingerprint: str) -> Store | None:
        declared = task.step.declared
        if not self._store or not declared.is_generator or task.step.acts_elsewhere:
            return None
        # The fingerprint does not say what an untracked input holds, so another project's may differ.
        is_untracked = any(isinstance(leaf, File) and not leaf.tracked for leaf in leaves(task.values or ()))
        is_private = (
            declared.always or task.step.temp_outputs or is_untracked or fingerprint in self._unusable
        )
        return None if is_private else self._store

    def fetch(self, task: Task, fingerprint: str, then: Callable[[Result | None], None]) -> bool:
        """False if the store does not have it. The result is left in its attempt's folder."""
        store = self._store_for(task, fingerprint)
        if not store or not store.has(fingerprint):
            return False
        self._unusable.add(fingerprint)
        attempt = next(self._attempts)

        def work() -> Callable[[], None]:
            try:
                result = store.get(fingerprint, f"{self._layout.attempt(attempt)}/{WORK}")
            except OSError as error:
                remove_tree(self._layout.attempt(attempt))
                text = f"warning: the store's copy of {task.name} cannot be used ({_cause(error)}), so it will be built"
                self._post(
                    partial(self._notify, f"{text}. Remove {store.entry(fingerprint)} to have it replaced")
                )
                return partial(then, None)
            reasons = [f"it was copied from {store.entry(fingerprint)}"]
            return partial(then, replace(result, task=task.name, attempt=attempt, reasons=reasons))

        self._begin(work)
        return True

    def offer(self, task: Task, result: Result) -> None:
        store = self._store_for(task, result.fingerprint)
        if not store or store.has(result.fingerprint):
            return

        def work() -> Callable[[], None]:
            try:
                store.put(result, self._layout.current(task.name))
            except OSError as error:
                return partial(
                    self._notify, f"warning: {task.name} could not be put in the store: {_cause(error)}"
                )
            return lambda: None

        self._begin(work)

    def compare(self, task: Task, result: Result) -> None:
        """After a task has run although the store has an entry, as with --force."""
        store = self._store_for(task, result.fingerprint)
        with suppress(OSError):
            if store and not same_content(store.record(result.fingerprint), result):
                self._notify(
                    f"warning: the store keeps another result of {task.name}, which projects will go on taking. "
                    f"Remove {store.entry(result.fingerprint)} to have it replaced"
                )

    def _begin(self, work: Callable[[], Callable[[], None]]) -> None:
        def finish(sequel: Callable[[], None]) -> None:
            self.busy -= 1
            sequel()

        self.busy += 1
        threading.Thread(
            target=lambda: self._post(partial(finish, work())), name="wf-store", daemon=True
        ).start()


def _cause(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.strerror else str(error)
