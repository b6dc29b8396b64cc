"""A --force means that nothing begun before it may be reused, in this run or a later one."""

from steps.folders import remove_tree
from workflow.engine.options import Options
from workflow.model.frontend import Frontend
from workflow.model.records import Forced
from workflow.model.targets import Targets
from workflow.state.journal import Journal
from workflow.state.layout import Layout


class Forcing:
    """Notes in the journal which earlier results may not be reused."""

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
        self._certain = set(filter(forced.covers_name, known))
        if options.targets:
            tasks, open_steps = Targets(options.targets).reachable(frontend.steps)
            steps = {step.name for step in open_steps}
            others = self._certain - {task.name for task in tasks}
            self._certain -= others
            self._possible = {task for task in others if task.partition("/")[0] in steps}
            self._possible -= journal.forced.keys()
        journal.record(Forced(sorted(self._certain | self._possible), number=journal.forces + 1))

    def discard_checkpoints(self, layout: Layout) -> None:
        starts = {layout.checkpoint(task, "") for task in self._certain}
        for folder, start in layout.saved_checkpoints() if starts else ():
            if start in starts:
                remove_tree(folder)

    def release_unneeded(self) -> None:
        """Once the targets have succeeded."""
        if unneeded := self._possible & self._journal.forced.keys():
            self._journal.record(Forced(sorted(unneeded), is_due=False))
