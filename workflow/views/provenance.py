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

from workflow.engine.judge import read_tables
from workflow.engine.machine import Judge, Machine, Run
from workflow.engine.tally import Tally
from workflow.pipeline import Pipeline
from workflow.planning.manifest import UNKNOWN, Describer, name_of
from workflow.planning.nodes import Task
from workflow.planning.plan import Plan
from workflow.planning.reasons import differences
from workflow.planning.targets import Targets
from workflow.planning.values import File, Made, Member, Value, leaves
from workflow.problems import PipelineError, Problems, mistake
from workflow.state.digests import Digests
from workflow.state.journal import Journal
from workflow.state.layout import Layout
from workflow.state.records import Manifest, Result
from workflow.state.status import last_invocation

_USERINFO = re.compile(r"(?<=://)[^/\s@]*@")
_QUERY = re.compile(r'(://[^\s?"]*)\?[^\s"]+')


@dataclass(slots=True)
class Traced:
    """A result, beside its task as the pipeline has it today."""

    task: Task
    result: Result
    today: Manifest

    @property
    def changes(self) -> list[str]:
        return [] if self.today == self.result.manifest else differences(self.result.manifest, self.today)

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
        return pipeline.fresh_plan()

    def trace(self, *targets: str, reads_inputs: bool) -> Iterator[Traced]:
        """The results that the targets need, upstream first. Call it once: the plan is then spent.

        Unless it `reads_inputs`, no input file is opened, and none is confirmed or found to have changed.
        """
        if not self.plan:
            return
        posted: SimpleQueue[Callable[[], None]] = SimpleQueue()
        digests = Digests(self.journal, self.layout, posted.put)

        def digest(path: str) -> str:
            with contextlib.suppress(OSError):
                while reads_inputs:
                    if found := digests.of_input(path):
                        return found
                    posted.get()()
            return UNKNOWN

        describer, wanted = Describer(self.plan.folder, digest), Targets(targets)
        machine = Machine(self.plan, wanted, Tally(), deletes_early=False)
        with contextlib.closing(digests):
            while action := machine.next_action():
                if isinstance(action, Run):
                    machine.assume(action.task)
                elif isinstance(action, Judge):
                    task = action.task
                    if result := self._result_of(self.plan, task):
                        machine.reusable(task, result, set())
                        if not wanted or wanted.covers(task):
                            yield Traced(task, result, describer.manifest(task))
                    else:
                        machine.outdated(task)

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
