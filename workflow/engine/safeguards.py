"""Stopping a command that would quietly undo finished work: for inputs that have gone, or a profile that was left out."""

import os
from collections.abc import Collection
from contextlib import suppress

from workflow.model.errors import PipelineError, abbreviate, plural, user_error
from workflow.model.frontend import Frontend
from workflow.model.task import File, leaves
from workflow.state.found import read_found, write_found
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.results import recorded_outcome
from workflow.state.status import last_invocation


class FoundFiles:
    """What the pipeline's patterns found for earlier runs. `lost` has what they no longer find, each with its readers."""

    def __init__(self, frontend: Frontend, layout: Layout, journal: Journal) -> None:
        self._layout, self._journal = layout, journal
        self._earlier = (
            read_found(layout, frontend.folder) if frontend.found or os.path.exists(layout.found) else {}
        )
        # The first release noted only the digests of the files that it read.
        known = {path: list[str]() for path in journal.hashed} if self._earlier is None else self._earlier
        self.lost = {path: known.get(path, []) for path in frontend.vanished(known)}

    def refuse_losses(self) -> None:
        """Raise if a lost file is one that a result in place was made from, or may have been."""
        results = self._journal.results
        if not (
            gone := [
                path
                for path, tasks in self.lost.items()
                if results and (not tasks or not results.keys().isdisjoint(tasks))
            ]
        ):
            return
        lines = (
            f"{display_path(path)}" + (f", for {abbreviate(self.lost[path], 2)}" if self.lost[path] else "")
            for path in gone
        )
        message = (
            f"a table has lost {plural(len(gone), 'file')} that results were made from, and without "
            f"{'it' if len(gone) == 1 else 'them'} those results would be dropped or made again:\n    "
            + abbreviate(list(lines), 10, "\n    ")
        )
        hint = (
            "bring the files back; or keep the results as they are with `wf freeze`, which needs every sheet in its place; "
            "or, to go on without the files, add --allow-missing to `wf run`"
        )
        raise user_error(message, hint=hint)

    def let_go(self, settled: Collection[str] | None) -> None:
        """Stop guarding the results of these tasks, which a run has brought up to date; or with None, all."""
        left = (
            {path: [task for task in tasks if task not in settled] for path, tasks in self.lost.items()}
            if settled is not None
            else {}
        )
        self.lost = {path: tasks for path, tasks in left.items() if tasks or not self.lost[path]}

    def note(self, frontend: Frontend) -> None:
        """Record what the patterns find now, with the tasks that are known to read it, and what is still lost."""
        if not (frontend.found or self._earlier):
            return
        readers: dict[str, list[str]] = {path: [] for path in frontend.found}
        for task in (task for step in frontend.steps.values() for task in step.tasks.values()):
            for leaf in leaves(task.values or ()):
                if type(leaf) is File and leaf.path in readers and task.name not in readers[leaf.path][-1:]:
                    readers[leaf.path].append(task.name)
        if (readers := readers | self.lost) != self._earlier:
            write_found(self._layout, frontend.folder, readers)
            self._earlier = readers


def refuse_ending_jobs(frontend: Frontend, layout: Layout, journal: Journal) -> None:
    """Raise if the last run has jobs left, and this one lacks the profile or scheduler that it needs to adopt them."""
    jobs = [begun for begun in journal.begun.values() if begun.is_job and not recorded_outcome(layout, begun)]
    if not jobs or not (now := frontend.invocation(layout.results)):
        return
    from schedulers.cluster.spool import load_batches, open_attempts

    folders = {layout.attempt(begun.attempt) for begun in jobs}
    held = [
        (batch, attempt.task)
        for batch in load_batches(layout.jobs)
        for _, attempts in open_attempts(batch)
        for attempt in attempts.values()
        if attempt.folder in folders
    ]
    last = None
    with suppress(PipelineError):
        last = last_invocation(layout)
    if not held or not last:
        return
    if held[0][0].backend == frontend.site.profile.scheduler:
        is_left_out = bool(last.profiles) and not now.profiles
    else:
        is_left_out = not now.scheduler
    if is_left_out:
        had = [f"--profile {path}" for path in last.profiles] + (
            [f"--scheduler {last.scheduler}"] if last.scheduler else []
        )
        whose = f"{user}'s " if (user := held[0][0].user) else "the "
        message = (
            f"{whose}last run had {' '.join(had) or 'a cluster'}, and has {plural(len(held), 'task')} left in jobs "
            f"({abbreviate([task for _, task in held], 3)}), which this run could end"
        )
        raise user_error(message, hint="`wf resume` adopts them; or end them first with `wf cancel`")
