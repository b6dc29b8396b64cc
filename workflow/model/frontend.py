"""The `Frontend` protocol: all that the engine asks of a language in which pipelines are written."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from steps.attempt import Resources
from workflow.model.errors import PipelineError, Problem, Problems, user_error
from workflow.model.records import Invocation, Result
from workflow.model.render import Rendering
from workflow.model.resources import asked_resources
from workflow.model.site import Site
from workflow.model.targets import Targets
from workflow.model.task import File, Later, Node, Step, Task, Value, leaves


class OutdatedResultError(PipelineError):
    """Raised by `Frontend.accept` for a result that running the task again would mend."""


class ConflictError(PipelineError):
    """Raised by `Frontend.accept` for a result that clashes with something else, which is as likely at fault."""


class ParamValue(Struct, frozen=True):
    """A param of the pipeline and its value, as the report shows them."""

    name: str
    value: str
    type: str = "text"
    help: str = ""


class Setting(Struct, frozen=True):
    """A step's key, with its final value and the place that set it."""

    value: str
    origin: str


class Frontend(Protocol):
    """A pipeline, as steps that expand into tasks. Its tasks hold the state of one pass, so it serves only one.

    A subclass must write `expand`, `script` and `again`. The other methods have defaults.
    """

    name: str
    # The project's folder. Paths in it are recorded relative to it, so that the project can move.
    folder: str
    steps: Mapping[str, Step]
    description: str = ""
    site: Site = Site()
    params: Sequence[ParamValue] = ()
    # The files that the pipeline is written in, the main one first. A crate holds a copy of them.
    files: Sequence[str] = ()
    # The files and sheets that its tables' patterns have found.
    found: Sequence[str] = ()
    # The file in the results folder that `summary` fills, if there is one.
    summary_file: str = ""
    # Whether `published` may yield anything.
    publishes: bool = False

    def expand(self, later: Later) -> Sequence[Task | Later]:
        """Return the tasks that `later` stands for, starting from each step's `root`.

        Make each with `Step.task`. If they depend on what other tasks have yet to write, raise `Pending`
        with those tasks: the engine runs them and calls this again. It may also call it twice for one `later`.
        """

    def script(self, task: Task, rendering: Rendering) -> str:
        """Return the bash script of a task whose step has no `function`. `rendering` turns values into words."""

    def again(self) -> "Frontend":
        """Return the same pipeline with no task expanded yet, for another pass of the same run."""

    def bind(self, task: Task) -> None:
        """Call `task.give` for a task that `expand` left without values, or one of whose `awaited` nodes has ended.

        May raise `Pending`, as `expand` does, or `LeftOut`.
        """
        raise NotImplementedError

    def likely_needs(self, node: Task | Later) -> Iterable[Node]:
        """Return what a node that still waits for a table or a gate will need, as far as that can be told already."""
        return node.needs if isinstance(node, Task) else ()

    def selector(self, where: str) -> Callable[[Task | Later], bool]:
        """Return the test for `--where`: whether a task is a target, or a `Later` may hold one. It may raise `Pending`."""
        raise user_error("this pipeline has no rows for --where to choose from")

    def published(self) -> Iterable[tuple[str, Value]]:
        """Yield each path to publish, with its output or list of outputs. One that ends in "/" is a folder for them."""
        return ()

    def summary(self, results: str) -> Mapping[str, bytes]:
        """Return `summary_file`, and any files that it names, by path in the results. May raise `Pending`."""
        return {}

    def inputs(self) -> Iterable[File]:
        """Yield the files and addresses that tasks are known to read, for `wf prepare`."""
        tasks = (task for step in self.steps.values() for task in step.tasks.values())
        return (leaf for task in tasks for leaf in leaves(task.values or ()) if isinstance(leaf, File))

    def settings(self, step: Step) -> Mapping[str, Setting]:
        """Return a step's final settings, for `wf plan --settings`."""
        return {}

    def vanished(self, earlier: Iterable[str]) -> list[str]:
        """Return those of the `earlier` inputs that the pipeline would still find by a pattern, had they not gone."""
        return []

    def columns(self) -> Collection[str]:
        """Return the names for which `cell` may be asked."""
        return ()

    def cell(self, step: Step, key: Mapping[str, str], column: str) -> str:
        """Return the one cell that a column has in all the rows of a key, or else ""."""
        return ""

    def requests(self, step: Step) -> Iterable[Resources]:
        """Return what a step's tasks will ask for, as far as that is known before a run. `wf doctor` tries them."""
        return (asked_resources(task) for task in step.tasks.values() if not task.lacks_values)

    def accept(self, task: Task, result: Result, folder: str, found_in: str, problems: Problems) -> None:
        """Read what the pipeline needs from a result of a step that `gives_tasks`, before the result is used.

        Its files are in `found_in` now, and belong in `folder`. Raise `PipelineError` if it cannot be used.
        """

    def is_still_true(self, step: Step, label: str, text: str) -> bool:
        """Return whether a stored manifest's entry, which this version no longer writes, still describes the files."""
        return False

    def check(self, targets: Targets, cpus: int | None, results: str | None) -> Iterable[Problem]:
        """Return what the targets lack on this host, such as an input or a program, before anything runs."""
        return ()

    def final_problems(self) -> Iterable[Problem]:
        """Return the errors that show only once a run of the whole pipeline has ended."""
        return ()

    def notes(self) -> Iterable[str]:
        """Return sentences for the top of a plan."""
        return ()

    def invocation(self, results: str) -> Invocation | None:
        """Return what `wf clean`, `wf logs` and `wf report` need to load the pipeline again, if they can."""
        return None


def check_before_run(
    frontend: Frontend,
    targets: Targets,
    forced: Iterable[str] = (),
    cpus: int | None = None,
    results: str | None = None,
) -> None:
    """Raise `PipelineError` with every unknown target, and everything that the targets lack."""
    problems, params = Problems(), [param.name for param in frontend.params]
    for named in (targets, Targets(forced)):
        problems.extend(named.unknown(frontend.steps, params))
    problems.extend(frontend.check(targets, cpus, results))
    problems.raise_errors()
