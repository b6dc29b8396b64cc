"""A dry run: the same state machine and the same judge, with nothing written."""

from collections import defaultdict
from collections.abc import Callable
from operator import attrgetter
from queue import SimpleQueue

from msgspec import Struct

from schedulers.combined import route
from workflow.engine.forcing import Forcing
from workflow.engine.judge import FIRST_TIME, TaskJudge, revival_reason
from workflow.engine.machine import Complain, Judge, Machine, Run
from workflow.engine.options import Options
from workflow.engine.recovery import finished_meanwhile
from workflow.engine.tally import Tally
from workflow.pipeline import Pipeline
from workflow.planning.manifest import UNKNOWN, name_of
from workflow.planning.nodes import Prefix, State, Task
from workflow.planning.plan import TaskProblems
from workflow.planning.targets import Targets
from workflow.problems import PipelineError, Problems, some
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.records import Shelved
from workflow.state.results import check_ownership

_NEW = [FIRST_TIME]


class StepPreview(Struct):
    lane: str
    description: str
    # The tasks that would run, and those that would if something upstream changes, each with its reasons.
    run: dict[str, list[str]] = {}
    maybe: dict[str, list[str]] = {}
    reused: list[str] = []
    # The tables that must be written before all its tasks are known.
    awaits: list[str] = []
    # For MPI tasks that would run on hosts that are known: where their ranks go.
    placements: dict[str, str] = {}


class Preview(Struct):
    # Those that the targets need.
    steps: dict[str, StepPreview]
    joins: list[str]


class Previewer:
    def __init__(self, pipeline: Pipeline, options: Options, checks_surroundings: bool = True) -> None:
        self._targets = targets = Targets(options.targets)
        self.plan = (
            pipeline.checked_plan(targets, options.force, options.cpus, options.results)
            if checks_surroundings
            else pipeline.fresh_plan()
        )
        self._site, self._cpus = pipeline.site, options.cpus
        layout = Layout(options.results)
        journal = Journal(layout)
        check_ownership(layout, journal, pipeline.name)
        for result, _ in finished_meanwhile(layout, journal):
            journal.record(Shelved(result.task))
            journal.record(result)
        Forcing(self.plan, journal, options)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self._digests = Digests(journal, layout, self._events.put)
        self._digests.on_read = self._resume
        self._judge = TaskJudge(self.plan, layout, journal, self._digests, Targets(options.force), Problems())
        self.machine = Machine(self.plan, targets, Tally(), deletes_early=False)
        self._parked: defaultdict[str, list[Task]] = defaultdict(list)
        self._reasons: dict[Task, list[str]] = {}
        self._reused: dict[Task, None] = {}
        # The attempts whose results would be reused, or might.
        self.useful: set[str] = set()
        # Of each task that would run or might: its fingerprint, or "" if that is not known yet.
        self.fingerprints: dict[str, str] = {}
        has_cluster = pipeline.site.profile.has_cluster
        self._steps = {
            name: StepPreview(route(step.declared.kind, has_cluster).value, step.declared.description)
            for name, step in self.plan.steps.items()
        }

    def preview(self) -> Preview:
        mistakes = TaskProblems()
        try:
            while (action := self.machine.next_action()) or self._parked:
                if isinstance(action, Judge):
                    self._decide(action.task)
                elif isinstance(action, Run):
                    self._would_run(action.task)
                elif isinstance(action, Complain):
                    mistakes.add(action.node, action.error)
                elif not action:
                    self._events.get()()
        finally:
            self._digests.close()
        if problems := list(mistakes.grouped()):
            raise PipelineError(*problems)
        for task in sorted(self._reused, key=lambda task: task.rank):
            self._steps[task.step.name].reused.append(task.name)
        for node in self.machine.undecided:
            step = self._steps[node.step.name]
            if isinstance(node, Prefix):
                step.awaits = [table.name for table in node.step.awaits]
            elif self._judge.is_new(node):
                step.run[node.name] = _NEW
            else:
                step.maybe[node.name] = ["its inputs are known only once the tasks before it have run"]
        self._add_possibly_needed()
        if not self.machine.undecided and (problems := list(self._targets.unknown(self.plan, has_run=True))):
            raise PipelineError(*problems)
        return Preview(self._shown_steps(), list(self.plan.catalog.joins()))

    def _add_possibly_needed(self) -> None:
        above = {node.step.name for node in self.machine.undecided}
        for name in reversed(self.plan.graph.order):
            if name in above:
                above.update(self.plan.graph.edges[name])
                for task in self.plan.steps[name].tasks.values():
                    if task.state is State.UNWANTED:
                        self._steps[name].maybe[task.name] = ["a task that is not known yet may need it"]

    def _shown_steps(self) -> dict[str, StepPreview]:
        shown = {}
        for name in self.plan.graph.order:
            step = self._steps[name]
            if (
                step.run
                or step.maybe
                or step.reused
                or step.awaits
                or not self._targets
                or name in self._targets.steps
            ):
                tasks = [
                    task.name for task in sorted(self.plan.steps[name].tasks.values(), key=attrgetter("rank"))
                ]
                step.run = {task: step.run[task] for task in tasks if task in step.run}
                step.maybe = {task: step.maybe[task] for task in tasks if task in step.maybe}
                shown[name] = step
        return shown

    def _resume(self, path: str) -> None:
        for task in self._parked.pop(path, ()):
            self._decide(task)

    def _decide(self, task: Task) -> None:
        if self._judge.is_new(task):
            self._reasons[task] = _NEW
            self.machine.outdated(task)
            return
        try:
            verdict = self._judge.verdict(task)
        except PipelineError as error:
            self.machine.refuse(task, error)
            return
        if isinstance(verdict, str):
            self._parked[verdict].append(task)
        elif found := verdict.reusable:
            self._reused[task] = None
            self.useful.add(found.result.attempt)
            self.machine.reusable(task, found.result, found.condition.gone)
        elif verdict.possible:
            self.fingerprints[task.name] = ""
            self.useful.update(result.attempt for result in verdict.possible)
            labels = [label for label, value in verdict.manifest.items() if value == UNKNOWN]
            names = some([name_of(label).removeprefix("after ") for label in labels])
            self._steps[task.step.name].maybe[task.name] = [f"only if {names} comes out differently"]
            self.machine.assume(task)
        else:
            self.fingerprints[task.name] = "" if UNKNOWN in verdict.manifest.values() else verdict.fingerprint
            self._reasons[task] = verdict.reasons
            self.machine.outdated(task)

    def _would_run(self, task: Task) -> None:
        consumer = self.machine.revived.get(task)
        self._reused.pop(task, None)
        reasons = [revival_reason(consumer)] if consumer else self._reasons.pop(task)
        self._steps[task.step.name].run[task.name] = reasons
        if task.step.declared.mpi is not None:
            from workflow.planning.placements import placement_text

            if text := placement_text(task, self._site, self._cpus):
                self._steps[task.step.name].placements[task.name] = text
        self.machine.assume(task)
