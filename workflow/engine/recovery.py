"""Taking over what earlier runs left: finished jobs, orphaned processes, and results that no task will ask about."""

import os
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

from steps import processes
from steps.attempt import WORK, Outcome
from steps.files import FileState, digest_of
from steps.folders import remove_tree
from workflow.model.errors import abbreviate, user_error
from workflow.model.frontend import Frontend
from workflow.model.manifest import each_entry
from workflow.model.names import encode
from workflow.model.records import Begun, Result
from workflow.model.task import Later, State, Step
from workflow.reuse.recording import Recorder
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.results import recorded_outcome


def result_of(begun: Begun, outcome: Outcome, work: str, recorder: Recorder) -> Result:
    """Return the record of an attempt that succeeded. What it used is journalled here; the caller journals the rest."""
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
        begun.paths | outcome.paths,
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
        values=outcome.values,
        lists=outcome.lists,
        is_provisional=begun.is_provisional,
    )


def finished_meanwhile(recorder: Recorder) -> Iterator[tuple[Result, str]]:
    """Yield the result of each job that succeeded while no wf was running, with the folder that it wrote."""
    layout = recorder.now.layout
    for begun in [begun for begun in recorder.now.journal.begun.values() if begun.is_job]:
        outcome, work = recorded_outcome(layout, begun), f"{layout.attempt(begun.attempt)}/{WORK}"
        is_wanted = begun.task not in recorder.now.journal.frozen
        if is_wanted and outcome and not outcome.failure and os.path.isdir(work) and not os.path.islink(work):
            yield result_of(begun, outcome, work, recorder), work


def scratch_folder(layout: Layout, run: str) -> str:
    """Return the folder for a run's local scratch. It differs for a copy of the results, which has the same runs."""
    return f"{tempfile.gettempdir()}/wf-{digest_of(os.fsencode(layout.results))[:8]}-{run}"


def end_orphans(layout: Layout, journal: Journal) -> int:
    """End the processes of local attempts that were never seen to end. Return how many tasks had any."""
    local = [begun.attempt for begun in journal.begun.values() if not begun.is_job]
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


def of_another_each(frontend: Frontend, journal: Journal) -> list[str]:
    """Return the tasks whose results were made when their step had another `each`, so that their folders may clash."""
    each = {name: each_entry(step).get("each") for name, step in frontend.steps.items()}
    found = [
        task
        for task, result in journal.results.items()
        if (step := task.partition("/")[0]) in each and result.manifest.get("each") != each[step]
    ]
    if frozen := [task for task in found if task in journal.frozen]:
        step = frozen[0].partition("/")[0]
        message = f'step "{step}" has another `each` now, so its frozen results are in the way: {abbreviate(frozen, 3)}'
        raise user_error(
            message, frontend.steps[step].position, f"give the step a new name, or type `wf unfreeze {step}`"
        )
    return found


def under_blocked(laters: Iterable[Later], journal: Journal) -> Iterator[str]:
    """Yield the tasks with results that a table might have named, had the task that writes it succeeded."""
    blocked: defaultdict[Step, defaultdict[tuple[int, ...], set[tuple[str, ...]]]]
    blocked = defaultdict(lambda: defaultdict(set))
    for later in laters:
        places = tuple(map(later.step.each.index, later.cells))
        blocked[later.step][places].add(tuple(encode(cell or "") for cell in later.cells.values()))
    for step, by_places in blocked.items():
        settled = {task.name for task in step.tasks.values() if task.state is State.DONE}
        for task in [
            task for task in journal.results if task.partition("/")[0] == step.name and task not in settled
        ]:
            parts = task.split("/")[1:]
            if any(tuple(parts[place] for place in places) in cells for places, cells in by_places.items()):
                yield task
