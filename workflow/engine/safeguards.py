"""Stopping a command that would quietly undo finished work: for inputs that have gone, or a profile that was left out."""

from contextlib import suppress

from workflow.model.errors import PipelineError, abbreviate, plural, user_error
from workflow.model.frontend import Frontend
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path
from workflow.state.results import recorded_outcome
from workflow.state.status import last_invocation


def refuse_vanished_inputs(frontend: Frontend, journal: Journal) -> None:
    """Raise if a file that a table's pattern matched, and that a task was given, is no longer there."""
    if gone := frontend.vanished(journal.hashed):
        listed = abbreviate([display_path(path) for path in gone], 10, "\n    ")
        message = (
            f"a table has lost {plural(len(gone), 'file')} that results were made from, and without "
            f"{'it' if len(gone) == 1 else 'them'} those results would be dropped or made again:\n    {listed}"
        )
        hint = (
            "bring the files back; or keep the results as they are with `wf freeze`; "
            "or, to go on without the files, add --allow-missing to `wf run`"
        )
        raise user_error(message, hint=hint)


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
