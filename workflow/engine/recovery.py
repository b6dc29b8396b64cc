"""Taking over from a controller that did not finish."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import suppress

from steps import processes
from steps.attempt import WORK, Outcome
from steps.files import FileState, digest_of
from steps.folders import remove_tree
from workflow.model.records import Begun, Result
from workflow.reuse.recording import Recorder
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.results import recorded_outcome


def result_of(begun: Begun, outcome: Outcome, work: str, recorder: Recorder) -> Result:
    """The journal is told of what it used, and has yet to be told of the result."""
    step, seen = recorder.now.frontend.steps.get(begun.task.partition("/")[0]), None
    if begun.outset and step:
        lines = recorder.seen(step, begun.outset, outcome)
        seen = [line.id for line in lines]
        for line in lines:
            recorder.now.journal.record_seen(line)
    untracked = {}
    for path in outcome.untracked:
        with suppress(FileNotFoundError):
            found = os.lstat(f"{work}/{path}")
            untracked[path] = FileState("", found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino)
    return Result(
        begun.task,
        begun.attempt,
        begun.fingerprint,
        begun.manifest,
        begun.paths,
        outcome.files,
        outcome.outputs,
        untracked,
        outcome.usage,
        outcome.host,
        begun.reasons,
        outcome.live,
        begun.reads,
        begun.resolved_reads,
        forces=begun.forces,
        seen=seen,
    )


def finished_meanwhile(recorder: Recorder) -> Iterator[tuple[Result, str]]:
    """The jobs that succeeded with nobody watching, each with the folder that it wrote."""
    layout = recorder.now.layout
    for begun in [begun for begun in recorder.now.journal.begun.values() if begun.fingerprint]:
        outcome, work = recorded_outcome(layout, begun), f"{layout.attempt(begun.attempt)}/{WORK}"
        if outcome and not outcome.failure and os.path.isdir(work):
            yield result_of(begun, outcome, work, recorder), work


def scratch_folder(layout: Layout, run: str) -> str:
    """A copy of the results has the same runs, and must not take their scratch for its own."""
    return f"{tempfile.gettempdir()}/wf-{digest_of(os.fsencode(layout.results))[:8]}-{run}"


def end_orphans(layout: Layout, journal: Journal) -> int:
    """End the processes of local attempts that were never seen to end. Returns how many tasks had any."""
    local = [begun.attempt for begun in journal.begun.values() if not begun.fingerprint]
    if not local:
        return 0
    folders, found = set(map(layout.attempt, local)), set()

    def is_ours(marker: str) -> bool:
        found.update({marker} & folders)
        return marker in folders

    processes.terminate(lambda: processes.family((), is_ours))
    for run in {attempt.partition("/")[0] for attempt in local}:
        remove_tree(scratch_folder(layout, run))
    return len(found)
