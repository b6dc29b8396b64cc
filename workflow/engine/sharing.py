"""Taking generators' results from the store and giving them to it, in the background."""

import itertools
import os
import threading
from collections.abc import Callable
from functools import partial

from msgspec.structs import replace

from steps.attempt import WORK
from steps.files import digest_of
from steps.folders import remove_tree
from workflow.engine.graph import same_content
from workflow.model.records import Result, Seen
from workflow.state.digests import Post
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.store import Store


class Sharing:
    """Copies results out of the store and into it, each in a thread. `busy` counts the copies under way."""

    def __init__(
        self, layout: Layout, journal: Journal, run: str, post: Post, notify: Callable[[str], None]
    ) -> None:
        self._layout, self._journal, self._post, self._notify = layout, journal, post, notify
        self._attempts = (f"{run}/store-{number}" for number in itertools.count(1))
        self.busy = 0

    def fetch(
        self, store: Store, task: str, entry: str, stored: Result, then: Callable[[Result | None], None]
    ) -> None:
        """Copy a store's entry into a new attempt's folder, and call `then` with its record, or None if it is damaged."""
        attempt = next(self._attempts)

        def work() -> Callable[[], None]:
            try:
                copy = store.copy_out(entry, stored, work := f"{self._layout.attempt(attempt)}/{WORK}")
                result = replace(copy, task=task, attempt=attempt, reasons=[f"it was copied from {entry}"])
                self._layout.storage.keep(result, work)
            except OSError as error:
                remove_tree(self._layout.attempt(attempt))
                self._post(partial(self._warn_of_damage, task, entry, error))
                return partial(then, None)
            return partial(then, result)

        self._begin(work)

    def _warn_of_damage(self, task: str, entry: str, error: OSError) -> None:
        self._notify(
            f"warning: the store's copy of {task} cannot be used ({_cause(error)}), so it is built here. "
            f"Remove {entry} to have it replaced"
        )

    def offer(self, store: Store, result: Result, uses_name: bool, is_new: bool) -> None:
        """Copy a result into the store, unless that has one made from the same things. `is_new`: its task has just run."""
        entries = store.entries(result.fingerprint)
        for entry in entries:
            try:
                stored, _ = store.read_entry(entry)
            except OSError as error:
                if is_new:
                    self._warn_of_damage(result.task, entry, error)
                return
            is_alike = stored.seen is None or result.seen is None or stored.seen == result.seen
            if is_alike and (stored.task == result.task or not uses_name):
                if is_new and not same_content(stored, result):
                    self._notify(
                        f"warning: the store keeps another result of {result.task}, which projects will go on taking. "
                        f"Remove {entry} to have it replaced"
                    )
                return
        seen = [Seen(one, self._journal.seen[one]) for one in result.seen or ()]
        made_of = " ".join([result.task if uses_name else "", *(result.seen or ())])
        variant = digest_of(os.fsencode(made_of))[:8] if entries else ""

        def work() -> Callable[[], None]:
            try:
                store.put(result, seen, self._layout.current(result.task), variant)
            except OSError as error:
                return partial(
                    self._notify, f"warning: {result.task} could not be put in the store: {_cause(error)}"
                )
            return lambda: None

        self._begin(work)

    def _begin(self, work: Callable[[], Callable[[], None]]) -> None:
        def finish(callback: Callable[[], None]) -> None:
            self.busy -= 1
            callback()

        self.busy += 1
        threading.Thread(
            target=lambda: self._post(partial(finish, work())), name="wf-store", daemon=True
        ).start()


def _cause(error: OSError) -> str:
    return f"{error.filename}: {error.strerror}" if error.strerror else str(error)
