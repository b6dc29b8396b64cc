"""A --force lasts until its tasks have succeeded, or a run that was cut short would leave old and new mixed."""

from workflow.engine.options import Options
from workflow.planning.checks import reachable
from workflow.planning.plan import Plan
from workflow.planning.targets import Targets
from workflow.state.journal import Journal
from workflow.state.records import Forced


def note_forcing(plan: Plan, journal: Journal, options: Options) -> None:
    if options.unforce and journal.forced:
        journal.record(Forced(sorted(journal.forced), is_due=False))
    if forced := Targets(options.force):
        known = journal.results.keys() | journal.stale.keys()
        if options.targets:
            known &= {task.name for task in reachable(plan, Targets(options.targets))[0]}
        journal.record(Forced(sorted(filter(forced.covers_name, known))))
