"""Whether a task that is ready can be reused and, if not, why. It changes nothing on disk."""

from collections.abc import Collection
from dataclasses import dataclass, field

from workflow.planning.manifest import UNKNOWN, Describer, fingerprint
from workflow.planning.nodes import Task
from workflow.planning.plan import Plan
from workflow.planning.reasons import differences
from workflow.planning.table import Part
from workflow.planning.targets import Targets
from workflow.planning.written import Untracked, WrittenTable
from workflow.problems import PipelineError, Problems, mistake, some
from workflow.state.digests import Digests
from workflow.state.inspection import Condition, inspect
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.records import Manifest, Result
from workflow.state.results import locate

FIRST_TIME = "it has no result yet"


class Unpartnered(PipelineError):
    pass


@dataclass(slots=True)
class Found:
    result: Result
    folder: str
    condition: Condition


@dataclass(slots=True)
class Verdict:
    manifest: Manifest
    fingerprint: str
    reusable: Found | None = None
    # The current result, if a hand has changed it.
    edited: Found | None = None
    reasons: list[str] = field(default_factory=list)
    is_forced: bool = False
    # In a dry run: results that stand if what would run first writes the same bytes.
    possible: list[Result] = field(default_factory=list)


class TaskJudge:
    def __init__(
        self,
        plan: Plan,
        layout: Layout,
        journal: Journal,
        digests: Digests,
        forced: Targets,
        problems: Problems,
    ) -> None:
        self._plan, self._layout, self._journal, self._digests = plan, layout, journal, digests
        self._forced, self._problems = forced, problems
        self.describer = Describer(plan.folder, lambda path: digests.of_input(path) or UNKNOWN)

    def is_new(self, task: Task) -> bool:
        """Nothing is known of it, so it must run, whatever its inputs hold."""
        return not (task.name in self._journal.stale or self._has_current_attempt(task))

    def _has_current_attempt(self, task: Task) -> bool:
        name, journal = task.name, self._journal
        return name in journal.results or name in journal.failed or name in journal.begun

    def verdict(self, task: Task, has_run: bool = False) -> Verdict | str:
        """Or the path of a file that must be read first. `has_run`: earlier in this same run."""
        self._digests.awaited = None
        try:
            manifest = self.describer.manifest(task)
            verdict = Verdict(manifest, fingerprint(manifest))
            if not self._digests.awaited:
                self._weigh(task, verdict, has_run)
        except OSError as error:
            raise mistake(
                f"{task.name} cannot read {error.filename}: {error.strerror}", task.step.declared.position
            ) from None
        return self._digests.awaited or verdict

    def _weigh(self, task: Task, verdict: Verdict, has_run: bool) -> None:
        current, stale = self._journal.results.get(task.name), self._journal.stale.get(task.name, [])
        found = self._look(task, current) if current else None
        if found and found.condition.edited:
            verdict.edited = found
        if not has_run and (task.step.declared.always or (self._forced and self._forced.covers(task))):
            verdict.is_forced = not task.step.declared.always or self._forced.covers(task)
            verdict.reasons = ["--force" if verdict.is_forced else "its step has `always: true`"]
            return
        if task.name in self._journal.forced and (current or stale):
            verdict.reasons = ["an earlier --force has yet to be carried out (--unforce drops it)"]
            return
        if found and found.condition.is_intact and found.result.fingerprint == verdict.fingerprint:
            try:
                read_tables(self._plan, self._layout, task, found.result, found.folder, self._problems)
                verdict.reusable = found
            except Untracked as error:
                verdict.reasons = [error.problems[0].message]
            return
        verdict.reasons = self._reasons(task, verdict.manifest, found, stale)
        stale = self._restorable(task, stale)
        for result in reversed(stale):
            if result.fingerprint == verdict.fingerprint:
                shelved = self._inspect(task, result, self._layout.shelf(result))
                try:
                    if shelved.condition.is_intact and not self._digests.awaited:
                        read_tables(self._plan, self._layout, task, result, shelved.folder, self._problems)
                        verdict.reusable = shelved
                        return
                except Unpartnered:
                    # Another table is as likely at fault, and running it again would only write the same.
                    raise
                except PipelineError:
                    verdict.reasons = ["the table that it wrote cannot be used"]
        if UNKNOWN in verdict.manifest.values():
            intact = [found.result] if found and found.condition.is_intact else []
            verdict.possible = [
                old for old in intact + stale if not differences(old.manifest, verdict.manifest)
            ]

    def _restorable(self, task: Task, stale: list[Result]) -> list[Result]:
        """What a task did outside its folder may have been undone by a later attempt."""
        if not task.step.acts_elsewhere:
            return stale
        return [] if self._has_current_attempt(task) else stale[-1:]

    def _look(self, task: Task, result: Result) -> Found:
        found = self._inspect(task, result, self._layout.current(task.name))
        condition = found.condition
        if not condition.is_intact or condition.gone or condition.restamped:
            folder = locate(self._layout, result)
            return found if folder == found.folder else self._inspect(task, result, folder)
        return found

    def _inspect(self, task: Task, result: Result, folder: str) -> Found:
        condition = inspect(result, folder, task.step.temp_outputs, self._digests.state)
        if len(result.outputs) < len(result.paths):
            # It may have been optional then.
            required = (name for name, output in task.step.declared.outputs.items() if not output.optional)
            unwritten = result.paths.keys() - result.outputs.keys()
            condition.missing += [result.paths[name] for name in required if name in unwritten]
        return Found(result, folder, condition)

    def _reasons(
        self, task: Task, manifest: Manifest, found: Found | None, stale: Collection[Result]
    ) -> list[str]:
        reasons = []
        if failed := self._journal.failed.get(task.name):
            reasons.append(f"its last attempt did not succeed ({failed.message.partition(':')[0]})")
        elif task.name in self._journal.begun:
            reasons.append("its last attempt did not finish")
        if found and found.condition.edited:
            reasons.append(f"its result was changed: {some(found.condition.edited)}")
        elif found and found.condition.missing:
            reasons.append(f"its result is missing {some(found.condition.missing)}")
        if last := found.result if found else next(reversed(list(stale)), None):
            reasons += differences(last.manifest, manifest)
        return reasons or ["its earlier result is no longer whole" if stale else FIRST_TIME]


def read_tables(
    plan: Plan, layout: Layout, task: Task, result: Result, found_in: str, problems: Problems
) -> None:
    """Give the tables that it writes their rows: all of them or, with an error, none."""
    parts: dict[WrittenTable, Part] = {}
    for table in task.step.writes:
        parts[table] = table.read(task, result, layout.current(task.name), found_in, problems)
        if lone := list(plan.catalog.check_part(table, task.key, parts[table])):
            raise Unpartnered(*lone)
    for table, part in parts.items():
        table.parts[task.key] = part


def revival_reason(consumer: Task) -> str:
    return f"its temp output is gone, and {consumer.name} needs it"
