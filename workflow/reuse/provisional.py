"""Starting a task before its large inputs have been hashed.

Its manifest is then provisional: in place of each large input's digest it has a stamp of that file's size, times
and inode. Once a file has been read with those unchanged, the digest takes the stamp's place.
"""

import re
from collections import Counter
from collections.abc import Callable
from typing import TypeVar

from msgspec.structs import replace

from steps.attempt import Attempt, Failure, Outcome, Usage
from steps.inputs import declared_inputs
from workflow.model.errors import abbreviate
from workflow.model.manifest import UNKNOWN, Describer, fingerprint
from workflow.model.records import Begun, Manifest, Result
from workflow.model.task import File, Task, file_leaves
from workflow.reuse.surroundings import Surroundings

_Record = TypeVar("_Record", bound=Result | Begun)
# Code that has one of these waits: a checkpoint is named by the fingerprint, and a hard link or a mode alters a stamp.
_NEEDS_DIGESTS = re.compile(r"(?i:checkpoint)|\b(ln\b(?! +-\w*s)|cp +-\w*l|chmod|chgrp|os\.link|hardlink)")
# More tasks than this wait for an input folder's digest, since each that starts early costs a `stat` of all its files.
_MOST_READERS_OF_A_FOLDER = 32


class Provisional:
    """Writes provisional manifests, and completes them. `digest` gives an input's digest, as for a `Describer`."""

    def __init__(self, now: Surroundings, digest: Callable[[str], str]) -> None:
        self._now, self._digest = now, digest
        self._describers: dict[int, Describer] = {}
        self._saved = {start for _, start in now.layout.saved_checkpoints()}
        self._readers: Counter[str] = Counter()
        # Tasks that must wait for digests, because an input was touched under an attempt that started early.
        self.barred: set[Task] = set()

    def allows(self, task: Task) -> bool:
        """Return whether a task may start before its inputs are hashed. It may not if their digests could save it work."""
        now, name = self._now, task.name
        results = (*filter(None, [now.journal.results.get(name)]), *now.journal.stale.get(name, ()))
        job = now.journal.begun.get(name)
        if any(one.accepted or not one.is_provisional for one in results) or name in now.journal.frozen:
            return False
        if job and job.is_job:
            return job.is_provisional
        if task in self.barred or task.step.is_iterative or _NEEDS_DIGESTS.search(task.step.code):
            return False
        files = (leaf.path for leaf in file_leaves(task) if isinstance(leaf, File))
        self._readers.update(folders := [path for path in files if path in now.digests.folders])
        is_crowded = any(self._readers[folder] > _MOST_READERS_OF_A_FOLDER for folder in folders)
        return not (is_crowded or now.layout.storage.url or now.layout.checkpoint(name, "") in self._saved)

    def manifest(self, task: Task) -> Manifest:
        digests = self._now.digests
        # A describer remembers lists, which no longer hold once a stamp has changed.
        if (changes := len(digests.unsteady)) not in self._describers:
            self._describers[changes] = Describer(
                self._now.frontend.folder, self._digest, stamp=digests.stamp
            )
        return self._describers[changes].manifest(task)

    def fingerprint(self, task: Task) -> str:
        return fingerprint(self.manifest(task))

    def fingerprint_of_checkpoint(self, task: Task) -> str | None:
        """Return a task's provisional fingerprint, if it has any checkpoint from an earlier run."""
        has_one = self._saved and self._now.layout.checkpoint(task.name, "") in self._saved
        return self.fingerprint(task) if has_one else None

    def reviewed(self, attempt: Attempt, outcome: Outcome) -> tuple[Outcome, bool]:
        """Return an attempt's outcome, and whether it failed only because unread inputs may have changed.

        Its worker could check only their sizes and times. Ask again later if `Digests.awaited` is set afterwards.
        """
        digests, self._now.digests.awaited = self._now.digests, None
        unread = [path for path, state in declared_inputs(attempt).items() if not state.digest]
        if outcome.failure is Failure.INPUT:
            return outcome, outcome.usage == Usage() and set(outcome.changed_inputs) <= set(unread)
        if outcome.failure or not (changed := [path for path in unread if not digests.still_holds(path)]):
            return outcome, False
        message = f"its input {abbreviate(changed, 1)} may have changed while it ran, so no result was kept"
        return replace(outcome, failure=Failure.INPUT, message=message), True

    def completed(self, task: Task, record: _Record, whole: Manifest) -> _Record:
        """Return a provisional record with the entries of the task's `whole` manifest wherever its stamps still hold."""
        try:
            stamped = self.manifest(task)
        except OSError:
            return record
        manifest = {
            label: whole[label] if text == stamped.get(label) and whole[label] != UNKNOWN else text
            for label, text in record.manifest.items()
        }
        with_stamps = (label for label, text in stamped.items() if text != whole[label])
        is_left = any(manifest.get(label) != whole[label] for label in with_stamps)
        return replace(record, manifest=manifest, fingerprint=fingerprint(manifest), is_provisional=is_left)
