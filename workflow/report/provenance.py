"""Working out what made the results, and from what, without writing anything.

Only the journal says what happened, and it names inputs briefly. So their paths come from the pipeline as it is
today, and are believed only where they give the very text that the journal has.
"""

import contextlib
import os
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from queue import SimpleQueue

from schedulers.counts import TaskCounter
from workflow.engine.graph import JudgeTask, StartTask, TaskGraph
from workflow.model.errors import PipelineError, Problems, user_error
from workflow.model.frontend import Frontend, ParamValue
from workflow.model.manifest import UNKNOWN, name_of
from workflow.model.records import Manifest, Result
from workflow.model.targets import Targets
from workflow.model.task import File, OutputFileRef, OutputRef, Task, Value, leaves
from workflow.reuse import judge
from workflow.reuse.anchors import Anchors
from workflow.reuse.decision import Maybe, NeedDigest, Origin, Use, objections
from workflow.reuse.judge import NeedTasks, Verdict
from workflow.reuse.surroundings import Surroundings
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.status import last_invocation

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
        """Return today's values that the journal shows the task to have had, by their labels in the manifest."""
        return {
            label: value
            for label, place in self.task.step.places.items()
            if label in self.today and self.today[label] == self.result.manifest.get(label)
            for value in [(self.task.values or [])[place]]
        }


@dataclass
class Setting:
    """A param of the last run, and where its value is from."""

    param: ParamValue
    source: str


class Provenance:
    """The results of a folder, beside the pipeline that made them as it is today."""

    def __init__(self, layout: Layout, load: Callable[[], Frontend]) -> None:
        self.layout, self.journal, self._invocation = layout, Journal(layout), last_invocation(layout)
        self.anchors = anchors_of_last_run(layout)
        self.frontend: Frontend | None = None
        # Why `load` failed to give the pipeline, if it did. Less can be said without it.
        self.obstacle = ""
        try:
            frontend = load()
            if self.journal.header and frontend.name != self.journal.header.pipeline:
                raise user_error(f'its file is now the pipeline "{frontend.name}"')
            self.frontend = frontend
        except PipelineError as error:
            self.obstacle = next(problem.message for problem in error.problems if not problem.warning)
        except OSError as error:
            self.obstacle = f"{error.filename}: {error.strerror}"

    def settings(self) -> list[Setting]:
        """Return the params. Only those that were typed are recorded; the others are read again, and say so."""
        last = self._invocation
        given = last.params.items() if last else ()
        typed = {name: shlex.join(value) if isinstance(value, list) else value or "" for name, value in given}
        paths = (*reversed(last.params_files), last.pipeline) if last else ()
        files = [os.path.basename(path) for path in paths if path]
        source = f"{' or '.join(files) or 'the pipeline'}, read for this report"
        params = {name: ParamValue(name, value) for name, value in typed.items()}
        params |= {param.name: param for param in (self.frontend.params if self.frontend else ())}
        return [
            Setting(
                replace(param, value=without_credentials(typed.get(name, param.value))),
                "--set" if name in typed else source,
            )
            for name, param in params.items()
        ]

    def trace(self, *targets: str, reads_large: bool) -> Iterator[Traced]:
        """Yield the results that the targets need, upstream first. Call it only once, as it uses up the plan.

        Each is judged as a run would judge it, but against the results upstream as they are. An input that
        cannot be read, or is large and has been touched unless it `reads_large`, is taken to be unchanged.
        """
        if not self.frontend:
            return
        posted: SimpleQueue[Callable[[], None]] = SimpleQueue()
        digests = Digests(self.journal, self.layout, posted.put, reads_large)

        def digest(path: str) -> str:
            with contextlib.suppress(OSError):
                return digests.of_input(path) or UNKNOWN
            return UNKNOWN

        now, wanted = Surroundings(self.frontend, self.layout, self.journal, digests), Targets(targets)
        judging = judge.Judge(now, Targets(()), Problems(), digest)
        graph = TaskGraph(self.frontend, wanted, TaskCounter(), deletes_early=False)
        with contextlib.closing(digests):
            while action := graph.next_action():
                if isinstance(action, StartTask):
                    # Those that followed it were made without it.
                    was_skipped = action.task.step.skips_failures and action.task.name in self.journal.failed
                    (graph.tolerated if was_skipped else graph.assume)(action.task)
                elif isinstance(action, JudgeTask):
                    task = action.task
                    verdict = self._verdict(judging, task, posted)
                    if verdict and isinstance(verdict.decision, NeedTasks):
                        graph.defer(task, verdict.decision.tasks)
                    elif verdict and (result := self._result_of(self.frontend, task)):
                        graph.reusable(task, result, set())
                        if not wanted or wanted.covers(task):
                            anchors = judging.comparer.anchors_of(task)
                            yield Traced(task, result, verdict.wanted.manifest, _changes(verdict), anchors)
                    else:
                        graph.outdated(task)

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

    def _result_of(self, frontend: Frontend, task: Task) -> Result | None:
        result = self.journal.results.get(task.name)
        try:
            if result and task.step.gives_tasks:
                folder = self.layout.current(task.name)
                frontend.accept(task, result, folder, folder, Problems())
        except (PipelineError, OSError):
            return None
        return result

    def path_of(self, file: File | OutputRef | OutputFileRef) -> str:
        if isinstance(file, File):
            return file.path
        assert file.task.result
        path = file.task.result.paths[file.output] if isinstance(file, OutputRef) else file.path
        return os.path.normpath(f"{self.layout.current(file.task.name)}/{path}")


def anchors_of_last_run(layout: Layout) -> Anchors:
    """Return what recorded paths are relative to, without loading the pipeline."""
    last = last_invocation(layout)
    file = os.path.abspath(os.path.join(last.typed_in(layout.results), last.pipeline)) if last else ""
    return Anchors(os.path.dirname(file) or os.getcwd(), layout.results)


def _changes(verdict: Verdict) -> list[str]:
    decided = verdict.decision
    candidates = decided.candidates if isinstance(decided, Maybe) else []
    if isinstance(decided, Use):
        candidates = [decided.candidate]
    if not verdict.latest or any(candidate.origin is Origin.CURRENT for candidate in candidates):
        return []
    return objections(verdict.wanted, verdict.latest)


def files_in(value: Value) -> list[File | OutputRef | OutputFileRef]:
    return [leaf for leaf in leaves([value]) if isinstance(leaf, File | OutputRef | OutputFileRef)]


def given(manifest: Manifest) -> Iterator[tuple[str, str, str]]:
    """Yield the label, name and recorded text of each manifest entry that is an input or a setting, and not code."""
    for label, text in manifest.items():
        name = name_of(label)
        if label not in ("script", "function", "each", "key") and not name.startswith(("code ", "out.")):
            yield label, name, text


def without_credentials(text: str) -> str:
    """Return the text without its URLs' passwords and queries, since reports are passed around."""
    return _QUERY.sub(r"\1?…", _USERINFO.sub("", text)) if "://" in text else text
