"""What made the results, and from what. It writes nothing.

The journal is the only witness. It names inputs briefly, so their paths come from the pipeline as it is today,
and are believed only where they give the very text that the journal has.
"""

import contextlib
import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from queue import SimpleQueue

from workflow.engine.counts import Tally
from workflow.engine.graph import Judge, Machine, Run
from workflow.model.errors import PipelineError, Problems, mistake
from workflow.model.manifest import UNKNOWN, name_of
from workflow.model.records import Manifest, Result
from workflow.model.targets import Targets
from workflow.model.task import Task
from workflow.model.values import File, Made, Member, Value, leaves
from workflow.reuse import judge
from workflow.reuse.anchors import Anchors
from workflow.reuse.decision import Maybe, NeedDigest, Origin, Use, objections
from workflow.reuse.judge import NeedTasks, Verdict, read_tables
from workflow.reuse.surroundings import Surroundings
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.status import last_invocation
from workflow.yaml.pipeline import Pipeline
from workflow.yaml.tasks.plan import Plan

_USERINFO = re.compile(r"(?<=://)[^/\s@]*@")
_QUERY = re.compile(r'(://[^\s?"]*)\?[^\s"]+')


@dataclass(slots=True)
class Traced:
    """A result, beside its task as the pipeline has it today."""

    task: Task
    result: Result
    today: Manifest
    # Why a run would not reuse it.
    changes: list[str]
    anchors: Anchors

    def confirmed(self) -> dict[str, Value]:
        """The values that the task is known to have had, by their labels in the manifest."""
        return {
            label: value
            for label, place in self.task.step.binder.places.items()
            if label in self.today and self.today[label] == self.result.manifest.get(label)
            for value in [(self.task.values or [])[place]]
        }


class Provenance:
    def __init__(self, layout: Layout, journal: Journal) -> None:
        self.layout, self.journal = layout, journal
        self.invocation = last_invocation(layout)
        self._typed_in = self.invocation.typed_in(layout)
        self.plan: Plan | None = None
        self._store: str | None = None
        self.anchors = Anchors(
            os.path.dirname(os.path.abspath(self.typed(self.invocation.pipeline) or "")), layout.results
        )
        # Why there is no plan.
        self.obstacle = ""
        try:
            self.plan = self._load()
        except PipelineError as error:
            self.obstacle = next(problem.message for problem in error.problems if not problem.warning)
        except OSError as error:
            self.obstacle = f"{error.filename}: {error.strerror}"

    def typed(self, path: str | None) -> str | None:
        """A path that was typed for the last run, made absolute."""
        return path and os.path.join(self._typed_in, path)

    def _load(self) -> Plan:
        last = self.invocation
        file, profile = os.path.join(self._typed_in, last.pipeline), self.typed(last.profile)
        with contextlib.chdir(self._typed_in):
            # A site's profile may not have come along with a copy of the project.
            profile = profile if profile and os.path.exists(profile) else None
            pipeline = Pipeline(file, last.params, self.typed(last.params_file), profile, None)
        if self.journal.header and pipeline.name != self.journal.header.pipeline:
            raise mistake(f'{last.pipeline} is now the pipeline "{pipeline.name}"')
        self._store = pipeline.site.store
        return pipeline.fresh_plan()

    def trace(self, *targets: str, reads_large: bool) -> Iterator[Traced]:
        """The results that the targets need, upstream first. Call it once: the plan is then spent.

        Each is judged as a run would judge it, but against the results upstream as they are. An input that
        cannot be read, or is large and has been touched unless it `reads_large`, is taken to be unchanged.
        """
        if not self.plan:
            return
        posted: SimpleQueue[Callable[[], None]] = SimpleQueue()
        digests = Digests(self.journal, self.layout, posted.put, reads_large)

        def digest(path: str) -> str:
            with contextlib.suppress(OSError):
                return digests.of_input(path) or UNKNOWN
            return UNKNOWN

        now, wanted = (
            Surroundings(self.plan, self.layout, self.journal, digests, self._store),
            Targets(targets),
        )
        judging = judge.Judge(now, Targets(()), Problems(), digest)
        machine = Machine(self.plan, wanted, Tally(), deletes_early=False)
        with contextlib.closing(digests):
            while action := machine.next_action():
                if isinstance(action, Run):
                    machine.assume(action.task)
                elif isinstance(action, Judge):
                    task = action.task
                    verdict = self._verdict(judging, task, posted)
                    if verdict and isinstance(verdict.decision, NeedTasks):
                        machine.defer(task, verdict.decision.tasks)
                    elif verdict and (result := self._result_of(self.plan, task)):
                        machine.reusable(task, result, set())
                        if not wanted or wanted.covers(task):
                            anchors = judging.comparer.anchors_of(task)
                            yield Traced(task, result, verdict.wanted.manifest, _changes(verdict), anchors)
                    else:
                        machine.outdated(task)

    def _verdict(
        self, judging: judge.Judge, task: Task, posted: SimpleQueue[Callable[[], None]]
    ) -> Verdict | None:
        with contextlib.suppress(PipelineError):
            while task.name in self.journal.results:
                verdict = judging.verdict(task, has_run=True)
                if not isinstance(verdict.decision, NeedDigest):
                    return verdict
                posted.get()()
        return None

    def _result_of(self, plan: Plan, task: Task) -> Result | None:
        result = self.journal.results.get(task.name)
        try:
            if result and task.step.writes:
                read_tables(plan, self.layout, task, result, self.layout.current(task.name), Problems())
        except (PipelineError, OSError):
            return None
        return result

    def path_of(self, file: File | Made | Member) -> str:
        if isinstance(file, File):
            return file.path
        assert file.task.result
        path = file.task.result.paths[file.output] if isinstance(file, Made) else file.path
        return os.path.normpath(f"{self.layout.current(file.task.name)}/{path}")


def _changes(verdict: Verdict) -> list[str]:
    decided = verdict.decision
    standing = (
        [decided.candidate]
        if isinstance(decided, Use)
        else decided.candidates
        if isinstance(decided, Maybe)
        else []
    )
    if not verdict.latest or any(candidate.origin is Origin.CURRENT for candidate in standing):
        return []
    return objections(verdict.wanted, verdict.latest)


def files_in(value: Value) -> list[File | Made | Member]:
    return [leaf for leaf in leaves([value]) if isinstance(leaf, File | Made | Member)]


def given(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    """What a task was given, as opposed to what it is: each entry's label, its name and its recorded text."""
    for label, text in manifest.items():
        name = name_of(label)
        if label not in ("script", "function", "each", "key") and not name.startswith(("code ", "out.")):
            yield label, name, text


def without_credentials(text: str) -> str:
    """Reports are passed around, and a URL may hold a password or a signature."""
    return _QUERY.sub(r"\1?…", _USERINFO.sub("", text)) if "://" in text else text
