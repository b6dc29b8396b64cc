"""`wf plan`: a dry run, with the same task graph and the same decisions as a run, that writes nothing."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from itertools import chain
from operator import attrgetter
from queue import SimpleQueue

from msgspec import Struct

from schedulers.combined import route
from schedulers.counts import TaskCounter
from workflow.engine.forcing import Forcing
from workflow.engine.graph import JudgeBatch, JudgeTask, ReportError, StartTask, TaskGraph
from workflow.engine.options import Options
from workflow.engine.recovery import finished_meanwhile, of_another_each
from workflow.engine.safeguards import FoundFiles
from workflow.model.errors import PipelineError, Problems, TaskProblems, abbreviate
from workflow.model.frontend import Frontend, Setting, check_before_run
from workflow.model.graph import in_order
from workflow.model.manifest import UNKNOWN
from workflow.model.records import Begun, Result, Shelved
from workflow.model.targets import Targets
from workflow.model.task import (
    Group,
    Later,
    Node,
    State,
    Task,
    outputs_used,
    tasks_in,
)
from workflow.reuse import judge
from workflow.reuse.decision import FIRST_TIME, Candidate, Maybe, MustRun, NeedDigest, Use
from workflow.reuse.judge import NeedTasks, Verdict, remake_reason
from workflow.reuse.recording import Recorder
from workflow.reuse.surroundings import Surroundings
from workflow.reuse.sweep import KnownTasks
from workflow.reuse.unchanged import Unchanged
from workflow.reuse.versions import Versions
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.results import check_ownership

_NEW = [FIRST_TIME]
_MAY_BE_NEEDED = "a task that is not known yet may need it"


class StepPreview(Struct):
    """What a run would do with one step's tasks."""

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
    # The tasks that a `when` on a value removes.
    removed: list[str] = []
    # The tasks whose results are final, each with the reasons for which it would otherwise run.
    frozen: dict[str, list[str]] = {}
    notes: list[str] = []
    # With --settings: its final keys, each with where it came from.
    settings: dict[str, Setting] = {}


class Preview(Struct):
    """What a run would do, as `wf plan --json` prints it."""

    # Those that the targets need.
    steps: dict[str, StepPreview]
    joins: list[str]


class Previewer:
    """Works out a plan. A task that would run is taken as done, with outputs whose content is unknown."""

    def __init__(self, frontend: Frontend, options: Options, checks_surroundings: bool = True) -> None:
        self.frontend, self._targets = frontend, (targets := options.targets_in(frontend))
        if checks_surroundings:
            check_before_run(frontend, targets, options.force, options.cpus, options.results)
        self._site, self._cpus = frontend.site, options.cpus
        layout = Layout(options.results)
        self.journal = journal = Journal(layout)
        check_ownership(layout, journal, frontend.name)
        if not options.allow_missing:
            FoundFiles(frontend, layout, journal).refuse_losses()
        if journal.frozen:
            of_another_each(frontend, journal)
        self._events: SimpleQueue[Callable[[], None]] = SimpleQueue()
        self.digests = Digests(journal, layout, self._events.put)
        self.digests.on_read = self._resume
        now = Surroundings(self.frontend, layout, journal, self.digests)
        for result, _ in finished_meanwhile(Recorder(now, Versions(asks=False))):
            journal.record(Shelved(result.task))
            journal.record(result)
        Forcing(self.frontend, journal, options)
        self.judge = judge.Judge(now, Targets(options.force), Problems())
        self.graph = TaskGraph(
            self.frontend,
            targets,
            TaskCounter(),
            deletes_early=False,
            frozen=journal.frozen,
            has_batches=True,
        )
        self._unchanged = Unchanged(self.judge)
        self._parked: defaultdict[str, list[Task]] = defaultdict(list)
        self._reasons: dict[Task, list[str]] = {}
        self._reused: dict[Task, None] = {}
        # Tasks that might run, and those that would only to remake a temp output, each for which task.
        self._doubtful: list[Task] = []
        self._remade: dict[Task, Task] = {}
        # The attempts whose results would be reused, or might.
        self.useful: set[str] = set()
        # Of each task that would run or might: its fingerprint, or "" if that is not known yet.
        self.fingerprints: dict[str, str] = {}
        # Where those tasks' checkpoints are, if an attempt wrote one before its inputs had been hashed.
        self.early_checkpoints: set[str] = set()
        self._saved = {start for _, start in layout.saved_checkpoints()}
        profile = frontend.site.profile
        self._steps = {
            name: StepPreview(route(step.kind, profile).value, step.description, notes=step.notes)
            for name, step in self.frontend.steps.items()
        }

    def preview(self) -> Preview:
        """Return the plan. Call it once. Raises `PipelineError` for errors that a run would meet."""
        errors = TaskProblems()
        try:
            while (action := self.graph.next_action()) or self._parked:
                if isinstance(action, JudgeTask):
                    self._decide(action.task)
                elif isinstance(action, JudgeBatch):
                    self._decide_batch(action.tasks)
                elif isinstance(action, StartTask):
                    self._would_run(action.task)
                elif isinstance(action, ReportError):
                    errors.add(action.node, action.error)
                elif not action:
                    self._events.get()()
        finally:
            self.digests.close()
        if problems := list(errors.grouped()):
            raise PipelineError(*problems)
        for node in self.graph.undecided:
            step = self._steps[node.step.name]
            if isinstance(node, Later):
                step.awaits = list(node.step.awaits)
            elif self.judge.is_new(node) and not node.step.may_be_removed:
                step.run[node.name] = _NEW
            else:
                step.maybe[node.name] = ["its inputs are known only once the tasks before it have run"]
        self._doubt_rows(self._follow_temp_outputs(self._add_possibly_needed()))
        self._doubt_behind_gates()
        for name in self.journal.frozen:
            if (shown := self._steps.get(name.partition("/")[0])) and shown.maybe.pop(name, None):
                shown.frozen.setdefault(name, [])
                shown.reused.append(name)
        for task in sorted(self._reused, key=lambda task: task.rank):
            self._steps[task.step.name].reused.append(task.name)
        for task in sorted(self.graph.left_out, key=lambda task: task.rank):
            if task.name not in self._steps[task.step.name].maybe:
                self._steps[task.step.name].removed.append(task.name)
        if not self.graph.undecided and (
            problems := list(self._targets.unknown(self.frontend.steps, (), has_run=True))
        ):
            raise PipelineError(*problems)
        return Preview(self._shown_steps(), list(self.frontend.notes()))

    def _add_possibly_needed(self) -> set[str]:
        """List as `maybe` the tasks that unknown ones may need. Return the steps at or above the unknown ones."""
        above = {node.step.name for node in self.graph.undecided}
        known_tasks, needed = KnownTasks(self.frontend), set[str]()
        for step in reversed(in_order(self.frontend.steps)):
            if (name := step.name) in above:
                above.update(step.needs)
                needed.update(step.needs)
                if known_tasks.is_open(step):
                    self._steps[name].awaits = list(step.awaits)
                for task in step.tasks.values() if name in needed or step.awaits else ():
                    if task.state is State.UNWANTED:
                        self._steps[name].maybe[task.name] = [_MAY_BE_NEEDED]
        return above

    def _follow_temp_outputs(self, above_unknown: set[str]) -> list[Task]:
        """List as `maybe` the reused tasks whose temp outputs may be needed again, and all that read those.

        A temp output that is made again may differ. Return the tasks that may so run after others have relied
        on them.
        """
        gone, steps = self.graph.temp.gone, self.frontend.steps.values()
        if not any(step.temp_outputs for step in steps):
            return []
        changing = [*self._remade, *(task for task in self._doubtful if task.step.temp_outputs)]
        known = set(changing)

        def doubt(task: Task, reason: str) -> None:
            if task in self._reused or task.is_gone:
                self._reused.pop(task, None)
                self._steps[task.step.name].maybe[task.name] = [reason]
            if task not in known:
                known.add(task)
                changing.append(task)

        def doubt_producers(task: Task, was_done: bool = False) -> None:
            """Nothing keeps a temp output for a task that `was_done`."""
            for producer, output in outputs_used(task):
                if output in gone.get(producer, ()):
                    doubt(producer, f"its temp output is gone, and {task.name} may need it")
                elif was_done and output in producer.step.temp_outputs:
                    doubt(producer, f"its temp output may be gone by the time that {task.name} needs it")

        for task in self._doubtful:
            doubt_producers(task)
        for task in [task for task, outputs in gone.items() if outputs and task.step.name in above_unknown]:
            doubt(task, f"its temp output is gone, and {_MAY_BE_NEEDED}")
        uncertain = [step for step in steps if step.temp_outputs and step.name in above_unknown]
        for step in uncertain if changing or len(uncertain) > 1 else ():
            for task in step.tasks.values():
                doubt(task, f"its temp output may be deleted before {_MAY_BE_NEEDED}")
        readers = self._readers() if changing else {}
        for task in changing:
            doubt_producers(task, was_done=True)
            for reader in readers.get(task, ()):
                doubt(reader, f"only if {task.name} comes out differently")
            for step in steps if task.step.gives_tasks else ():
                if tables := [table for table, writer in step.awaits.items() if writer == task.step.name]:
                    self._steps[step.name].awaits = self._steps[step.name].awaits or tables
                if task.step.name in step.takes_values_from:
                    for reader in step.tasks.values():
                        doubt(reader, f"only if {task.name} comes out differently")
        return changing

    def _doubt_rows(self, changing: list[Task]) -> None:
        """Move tasks from `run` to `maybe` if their table or a value may be written again, and differently."""
        sources = {name for step in self.frontend.steps.values() for name in step.takes_values_from}
        writers = {task.step.name for task in changing if task.step.name in sources and task.result}
        # The steps below such a table, each with its writer.
        below: dict[str, str] = {}
        for spec in in_order(self.frontend.steps) if writers else ():
            inherited = filter(None, map(below.get, spec.needs))
            if writer := next(chain(sorted(writers & spec.takes_values_from), inherited), None):
                below[spec.name] = writer

        doubted: dict[Task, str] = {}
        for name, writer in below.items():
            for task in self.frontend.steps[name].tasks.values():
                if task.name in self._steps[name].run and (
                    task.step.awaits or task.step.may_be_removed or not self.judge.is_new(task)
                ):
                    doubted[task] = writer
        for task, consumer in reversed(self._remade.items()):
            if consumer in doubted and task.step.name not in writers:
                doubted[task] = doubted[consumer]
        for task, writer in doubted.items():
            step = self._steps[task.step.name]
            step.maybe[task.name] = [
                *step.run.pop(task.name),
                f"unless {writer} writes something else this time",
            ]

    def _doubt_behind_gates(self) -> None:
        """Move tasks from `run` to `maybe` if they are wanted only for tasks that a `when` may yet remove."""
        steps, targets = self.frontend.steps, self._targets
        if not any(step.may_be_removed for step in steps.values()):
            return
        roots = (task for step in targets.wanted_steps(steps) for task in step.tasks.values())
        nodes: list[Node] = [task for task in roots if not targets or targets.surely_covers(task)]
        nodes += (node for node in self.graph.pending_on if isinstance(node, Later))
        sure = set(nodes)
        for node in nodes:
            needs = [*self.graph.pending_on.get(node, ()), *(node.tasks if isinstance(node, Group) else ())]
            if isinstance(node, Task):
                needs += node.gate or node.needs
            nodes += (new := set(needs) - sure)
            sure |= new
        for task, consumer in self._remade.items():
            if consumer not in sure:
                sure.discard(task)
        for step in steps.values():
            preview = self._steps[step.name]
            for task in (
                task for task in step.tasks.values() if task.name in preview.run and task not in sure
            ):
                preview.maybe[task.name] = [
                    *preview.run.pop(task.name),
                    "if a `when` keeps a task that needs it",
                ]

    def _readers(self) -> dict[Task, list[Task]]:
        readers = defaultdict(list)
        for task in (task for step in self.frontend.steps.values() for task in step.tasks.values()):
            if task.state is not State.DONE and not task.is_gone:
                continue
            seen = task.result.seen if task.result else None
            others = map(self.judge.now.task_named, self.judge.comparer.producers(seen))
            for producer in {*tasks_in(task.needs), *filter(None, others)}:
                readers[producer].append(task)
        return readers

    def _shown_steps(self) -> dict[str, StepPreview]:
        shown = {}
        for name in (step.name for step in in_order(self.frontend.steps)):
            step = self._steps[name]
            if (
                step.run
                or step.maybe
                or step.reused
                or step.removed
                or step.awaits
                or not self._targets
                or self._targets.names_step(name)
            ):
                ranked = sorted(self.frontend.steps[name].tasks.values(), key=attrgetter("rank"))
                tasks = list(map(attrgetter("name"), ranked))
                step.run, step.maybe = _ordered(step.run, tasks), _ordered(step.maybe, tasks)
                shown[name] = step
        return shown

    def _resume(self, path: str) -> None:
        for task in self._parked.pop(path, ()):
            self._decide(task)

    def verdict(self, task: Task) -> Verdict:
        return self.judge.verdict(task)

    def _decide_batch(self, tasks: list[Task]) -> None:
        step, results = tasks[0].step, self._unchanged.among(tasks) if self.journal.results else {}
        self._reused.update(dict.fromkeys(results))
        self.useful.update(result.attempt for result in results.values())
        self.graph.all_reusable(results)
        if not (self._saved or step.has_ranks):
            new = self.judge.new_among(tasks)
            self.judge.describer.will_run.update(new if step.acts_elsewhere else ())
            self._steps[step.name].run.update(dict.fromkeys(map(attrgetter("name"), new), _NEW))
            self.graph.all_assumed(new)

    def _decide(self, task: Task) -> None:
        if task.gate:
            deciding = abbreviate([one.name for one in tasks_in(task.gate)])
            earlier = (self.journal.results.get(task.name), *self.journal.stale.get(task.name, ()))
            self._might_run(task, f"its `when` waits for {deciding}", filter(None, earlier))
            return
        # The fingerprint of a task that has no record is needed only to tell whether its checkpoint is of use.
        has_checkpoint = self._saved and self.judge.now.layout.checkpoint(task.name, "") in self._saved
        if self.judge.is_new(task) and not has_checkpoint:
            self._reasons[task] = _NEW
            self.graph.outdated(task)
            return
        try:
            verdict = self.verdict(task)
        except PipelineError as error:
            self.graph.refuse(task, error)
            return
        decided, wanted = verdict.decision, verdict.wanted
        if isinstance(decided, MustRun) and (
            stamped := self.judge.provisional.fingerprint_of_checkpoint(task)
        ):
            self.early_checkpoints.add(self.judge.now.layout.checkpoint(task.name, stamped))
        if isinstance(decided, NeedDigest):
            self._parked[decided.path].append(task)
        elif isinstance(decided, NeedTasks):
            self.graph.defer(task, decided.tasks)
        elif isinstance(decided, Use):
            if wanted.is_frozen:
                self._steps[task.step.name].frozen[task.name] = [*decided.despite]
            self._would_reuse(task, decided.candidate)
        elif isinstance(decided, Maybe):
            reason = f"only if {abbreviate(decided.doubts)} comes out differently"
            self._might_run(task, reason, (candidate.record for candidate in decided.candidates))
        else:
            self.fingerprints[task.name] = "" if UNKNOWN in wanted.manifest.values() else wanted.fingerprint
            self._reasons[task] = decided.reasons
            self.graph.outdated(task)

    def _might_run(self, task: Task, reason: str, useful: Iterable[Result | Begun]) -> None:
        self.fingerprints[task.name] = ""
        self.useful.update(record.attempt for record in useful)
        self._steps[task.step.name].maybe[task.name] = [reason]
        self._doubtful.append(task)
        self.graph.assume(task)

    def _would_reuse(self, task: Task, found: Candidate) -> None:
        assert isinstance(found.record, Result)
        self._reused[task] = None
        self.useful.add(found.record.attempt)
        self.judge.now.found_in[task.name] = found.folder
        self.graph.reusable(task, found.record, found.inspection.gone if found.inspection else set())

    def _would_run(self, task: Task) -> None:
        consumer = self.graph.remaking.get(task)
        self._reused.pop(task, None)
        if consumer:
            try:
                self.judge.require_runnable(task, [remake_reason(consumer)])
            except PipelineError as error:
                self.graph.refuse(task, error)
                return
            self._remade[task] = consumer
        else:
            self.judge.describer.will_run.add(task)
        reasons = [remake_reason(consumer)] if consumer else self._reasons.pop(task)
        self._steps[task.step.name].run[task.name] = reasons
        if task.step.has_ranks:
            from workflow.model.placements import placement_text

            if text := placement_text(task, self._site, self._cpus):
                self._steps[task.step.name].placements[task.name] = text
        self.graph.assume(task)


def _ordered(reasons: dict[str, list[str]], tasks: list[str]) -> dict[str, list[str]]:
    is_in_order = not reasons or list(reasons) == tasks
    return reasons if is_in_order else {task: reasons[task] for task in tasks if task in reasons}
