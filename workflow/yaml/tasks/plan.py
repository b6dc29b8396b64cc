"""From a declaration to the tasks that can be known now, with every mistake that shows before a run."""

import os
from collections.abc import Iterator

from workflow.model.errors import PipelineError, Position, Problem, Problems, counted
from workflow.model.graph import StepGraph
from workflow.model.task import Pending, Task
from workflow.yaml.syntax.declaration import Declaration
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tasks.binding import Binder
from workflow.yaml.tasks.expansion import Budget, StepTasks
from workflow.yaml.tasks.mpi_request import iteration_limits
from workflow.yaml.tasks.resources import asked_resources
from workflow.yaml.tasks.warnings import suspicions


class Plan:
    """Good for one run, whose state its tasks then hold."""

    def __init__(self, declaration: Declaration, problems: Problems) -> None:
        self.declaration = declaration
        self.folder = os.path.dirname(os.path.abspath(declaration.file))
        self.catalog = Catalog(declaration, problems)
        found = self._make_steps(problems)
        self.steps = {name: step for name, step in found.items() if step}
        for step in self.steps.values():
            step.binder = Binder(step, found, step.catalog, declaration.params, problems)
        self.graph = StepGraph({name: {} for name in self.steps})
        with problems.collecting():
            self.graph = StepGraph({name: dict(self._needs(step)) for name, step in self.steps.items()})
            sound = {name for name in self.steps if not self.steps[name].declared.is_wrong}
            for name in self.graph.order:
                step = self.steps[name]
                can_expand = name in sound and found.keys() >= step.declared.upstream().keys()
                if not (
                    can_expand and sound >= self.graph.edges[name].keys() and self._expand(step, problems)
                ):
                    sound.discard(name)
        problems.extend(suspicions(self.steps))
        needed = {name for needs in self.graph.edges.values() for name in needs}
        followed = {name for step in self.steps.values() for name in step.declared.after}
        for name, step in self.steps.items():
            step.acts_elsewhere = name in followed or not step.declared.outputs
        # These run only when a task that is wanted needs them.
        self.on_demand = {name for name in needed if self.steps[name].declared.is_generator}

    def _make_steps(self, problems: Problems) -> dict[str, StepTasks | None]:
        found: dict[str, StepTasks | None] = dict.fromkeys(self.declaration.steps)
        budget = Budget()
        for name, step in self.declaration.steps.items():
            try:
                with problems.collecting():
                    found[name] = StepTasks(step, self.catalog, budget)
            except AlreadyReported:
                pass
        for table in self.catalog.written:
            if writer := found[table.step.name]:
                table.writer = writer
            for source in table.sources.values():
                output = table.step.outputs[source.output]
                if output.temp and not source.pattern:
                    message = f'table "{table.name}" is read from a temp output, but every run needs its rows'
                    problems.add(message, table.spec.position, "write the sheet as an output of its own")
                if (source.pattern or source.rest) and not output.path.source.endswith("/"):
                    message = f"{table.step.name}.{source.output} is not a folder"
                    problems.add(message, table.spec.position, "a folder output's path ends in /")
        return found

    def _needs(self, step: StepTasks) -> Iterator[tuple[str, Position]]:
        for table in step.binder.written:
            if table.step.name in self.steps:
                yield table.step.name, step.declared.position
            else:
                step.binder.is_wrong = True
        yield from ((name, at) for name, at in step.declared.upstream().items() if name in self.steps)

    def _expand(self, step: StepTasks, problems: Problems) -> bool:
        """Whether its keys could be worked out. Mistakes in its values do not hide those downstream."""
        if not all(table.step.name in self.steps for table in step.awaits):
            return False
        found = TaskProblems()
        try:
            nodes = step.expand(step.root)
        except Pending:
            return True
        except PipelineError as error:
            problems.extend(error.problems)
            return False
        for table in () if nodes or step.each else step.writes:
            if not table.may_be_absent:
                message = f'table "{table.name}" has no source: `when` removed step "{step.name}"'
                problems.add(
                    message + table.other_sources,
                    table.spec.position,
                    "if it may have no rows, write ? after it",
                )
                return False
        for task in () if step.binder.is_wrong else nodes:
            try:
                if isinstance(task, Task):
                    bind(task)
            except Pending:
                pass
            except PipelineError as error:
                found.add(task, error)
        problems.extend(found.grouped())
        return True


def bind(task: Task) -> None:
    task.step.binder.bind(task)
    try:
        if task.step.binder.has_varying_resources:
            asked_resources(task)
        if task.step.declared.iteration is not None:
            iteration_limits(task)
    except PipelineError:
        task.values = None
        raise


class TaskProblems:
    """A mistake that many tasks meet at one place is told once."""

    def __init__(self) -> None:
        self._found: dict[tuple[Position | None, str | None], tuple[Problem, set[object]]] = {}

    def add(self, task: object, error: PipelineError) -> None:
        for problem in error.problems:
            self._found.setdefault((problem.position, problem.hint), (problem, set()))[1].add(task)

    def grouped(self) -> Iterator[Problem]:
        for problem, tasks in self._found.values():
            more = f" (likewise for {counted(len(tasks) - 1, 'more task')})" if len(tasks) > 1 else ""
            yield Problem(problem.message + more, problem.position, problem.hint)
