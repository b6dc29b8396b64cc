"""Whether work that is handed over had been done already."""

import os
from collections import Counter
from pathlib import Path

from simulation.design import covers, step_of, text_at
from simulation.jobs import MALFORMED
from simulation.model import require
from steps.attempt import WORK
from workflow.state.journal import Journal


class Ledger:
    def __init__(self, project):
        self._project = project
        # Each job that has yet to end, and each that succeeded, with all that it was made from.
        self._open, self._done = {}, {}
        self.latest, self._attempts = {}, Counter()
        self._edits, self._ended_unwatched = 0, set()

    def submitted(self, job):
        design, name = self._project.design, step_of(job.task)
        identity = self._identity(job)
        if not design.steps[name].runs_always:
            for earlier in [earlier for earlier, made_of in self._done.items() if made_of == identity]:
                may_be_undone = design.acts_elsewhere(name) and earlier is not self.latest[job.task]
                require(may_be_undone or not self._would_serve(earlier, job), f"{job.task} runs needlessly")
        self._open[job], self.latest[job.task] = identity, job
        self._attempts[name] += 1

    def ended(self, job):
        identity = self._open.pop(job, None)
        if identity and not job.outcome.failure and identity == self._identity(job):
            self._done[job] = identity

    def _identity(self, job):
        """The checkpoint's name stands for what is declared."""
        sources, ingredients, accesses = job.read()
        if job.has_begun and (ingredients, accesses) != (job.ingredients, job.accesses):
            return None
        if "unobserved" in job.script:
            # It is held to all that it might have read.
            ingredients["near"] = self._edits, [self._attempts[step_of(task)] for task in sources]
        return job.task, job.attempt.checkpoint, ingredients

    def _would_serve(self, earlier, job):
        """It is on record or it outlived the controller, and it still has all that is asked for."""
        layout = self._project.layout
        journal, folders = Journal(layout), {}
        records = filter(None, [journal.results.get(job.task), *journal.stale.get(job.task, ())])
        if any(used.value.startswith("@") for one in records for used in journal.used_by(one.seen)):
            # The run ended before it had read a large file, which is then known only by its time.
            return False
        if result := journal.results.get(job.task):
            folders[layout.attempt(result.attempt)] = layout.current(job.task)
        folders |= {
            layout.attempt(old.attempt): layout.stale_folder(old) for old in journal.stale.get(job.task, ())
        }
        if earlier in self._ended_unwatched:
            folders.setdefault(earlier.attempt.folder, f"{earlier.attempt.folder}/{WORK}")
        if not (folder := folders.get(earlier.attempt.folder)) or not os.path.isdir(folder):
            return False
        required = {one.path for one in job.attempt.outputs.values() if not one.optional}
        is_whole = {*required, *earlier.outcome.files} <= {*os.listdir(folder)}
        return is_whole and text_at(Path(folder, "sheet.csv")) != MALFORMED

    def run_begins(self):
        self._ended_unwatched = self._done.keys() & self._project.lanes.left.values()

    def edited(self):
        """wf cannot tell what a file held when a job read it, if it was written to before that is on record."""
        self._edits += 1
        self._open = {job: made_of for job, made_of in self._open.items() if not job.accesses}
        for job in [job for job in self._done if job.accesses]:
            if os.path.isdir(work := f"{job.attempt.folder}/{WORK}") and not os.path.islink(work):
                del self._done[job]

    def forget(self, targets=None):
        for jobs in (self._open, self._done):
            for job in [job for job in jobs if targets is None or covers(targets, job.task)]:
                del jobs[job]
