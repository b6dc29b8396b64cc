"""A --force means that nothing begun before it may be reused, in this run or a later one."""

from steps.folders import remove_tree
from workflow.engine.options import Options
from workflow.model.frontend import Frontend
from workflow.model.records import Forced
from workflow.model.targets import Targets
from workflow.reuse.decision import Wanted
from workflow.state.journal import Journal
from workflow.state.layout import Layout


class Forcing:
    """Carries out --force and --unforce. Making one notes in the journal whose earlier attempts may not be reused."""

    def __init__(self, frontend: Frontend, journal: Journal, options: Options) -> None:
        self._journal = journal
        self._certain: set[str] = set()
        # Which tasks of a written table the targets need shows only during the run.
        self._possible: set[str] = set()
        if options.unforce and journal.forced:
            journal.record(Forced(sorted(journal.forced), is_due=False))
        if not (forced := Targets(options.force)):
            return
        known = {*journal.results, *journal.stale, *journal.failed, *journal.begun}
        # The store may have a result of a task that has never run here.
        generators = (step for step in frontend.steps.values() if step.is_generator)
        known.update(task.name for step in generators for task in step.tasks.values())
        self._certain = set(filter(forced.covers_name, known - journal.frozen.keys()))
        if targets := options.targets_in(frontend):
            tasks, open_steps = targets.reachable(frontend.steps)
            steps = {step.name for step in open_steps}
            others = self._certain - {task.name for task in tasks}
            self._certain -= others
            self._possible = {task for task in others if task.partition("/")[0] in steps}
        tasks_reached = sorted(self._certain | self._possible)
        # Those that an earlier force left stay due, whatever this run's targets need.
        self._possible -= journal.forced.keys()
        journal.record(Forced(tasks_reached, number=journal.forces + 1))

    def discard_checkpoints(self, layout: Layout) -> None:
        starts = {layout.checkpoint(task, "") for task in self._certain}
        for folder, start in layout.saved_checkpoints() if starts else ():
            if start in starts:
                remove_tree(folder)

    def launches(self, task: Wanted, layout: Layout, is_shared: bool) -> None:
        """Finish a force for a task that is about to start, if it was unknown or had a live job when the force began."""
        journal = self._journal
        if is_shared and task.forced == "--force" and task.last_force < journal.forces:
            # Its table had not been written when the force began.
            journal.record(Forced([task.name], number=journal.forces))
        job = journal.begun.get(task.name)
        if job and job.is_job and job.forces < task.last_force:
            # It went on after the force, and may have written its checkpoint again.
            remove_tree(layout.checkpoint(task.name, job.fingerprint))

    def release_unneeded(self) -> None:
        """Undo the force for tasks that the targets turned out not to need. Call it once they have succeeded."""
        if unneeded := self._possible & self._journal.forced.keys():
            self._journal.record(Forced(sorted(unneeded), is_due=False))
