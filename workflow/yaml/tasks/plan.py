"""From a declaration to the tasks that can be known before a run, and every error that shows by then."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from workflow.model.errors import PipelineError, Position, Problems, TaskProblems
from workflow.model.graph import in_order
from workflow.model.task import Pending, Task
from workflow.yaml.syntax.declaration import Declaration
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tasks.binding import Binder
from workflow.yaml.tasks.expansion import Budget, StepTasks
from workflow.yaml.tasks.growth import TooLarge
from workflow.yaml.tasks.warnings import find_warnings


class Plan:
    """A pipeline's tables, steps and binders. Its tasks hold state, so each pass of the engine needs a new one."""

    def __init__(self, declaration: Declaration, problems: Problems) -> None:
        self.declaration = declaration
        self.folder = os.path.dirname(os.path.abspath(declaration.file))
        self.catalog = Catalog(declaration, problems)
        found = self._make_steps(problems)
        self.steps = {name: step for name, step in found.items() if step}
        self.specs = {name: step.spec for name, step in self.steps.items()}
        steps = self.steps.items()
        named = found | {name: self._without_keys(name) for name in found if name not in self.steps}
        self.binders = {name: Binder(step, named, declaration.params, problems) for name, step in steps}
        for name, stand_in in named.items():
            if stand_in and name not in self.steps:
                Binder(stand_in, named, declaration.params, problems)
        self._link_steps()
        try:
            order = in_order(self.specs)
        except PipelineError as error:
            problems.extend(error.problems)
            order = []
            for spec in self.specs.values():
                spec.needs = {}
        sound = {name for name in self.steps if not self.steps[name].declared.is_wrong}
        for spec in order:
            step = self.steps[spec.name]
            can_expand = spec.name in sound and found.keys() >= step.declared.upstream().keys()
            if not (can_expand and sound >= spec.needs.keys() and self._expand(step, problems)):
                sound.discard(spec.name)
        problems.extend(find_warnings(self.steps, declaration.params))

    def _without_keys(self, name: str) -> StepTasks:
        """Return a stand-in for a step whose `each` or `when` is wrong, so that the rest of it can be checked."""
        step = self.declaration.steps[name]
        keyless = replace(step, each={}, when=None, doubtful=step.doubtful | {"each"})
        return StepTasks(keyless, self.catalog, Budget())

    def _link_steps(self) -> None:
        """Complete each step's description for the engine, with its fields and its place in the graph."""
        for name, spec in self.specs.items():
            spec.fields, spec.needs = self.binders[name].fields, dict(self._needs(self.steps[name]))
            spec.takes_values_from = frozenset(table.step.name for table in self.binders[name].written)
        needed = {name for spec in self.specs.values() for name in spec.needs}
        followed = {name for step in self.steps.values() for name in step.declared.after}
        for name, spec in self.specs.items():
            spec.acts_elsewhere = name in followed or not spec.outputs
            spec.on_demand = name in needed and spec.is_generator

    def _make_steps(self, problems: Problems) -> dict[str, StepTasks | None]:
        found: dict[str, StepTasks | None] = dict.fromkeys(self.declaration.steps)
        budget = Budget()
        for name, step in self.declaration.steps.items():
            with suppress(AlreadyReported), problems.collecting():
                found[name] = StepTasks(step, self.catalog, budget)
        for table in self.catalog.written:
            if writer := found[table.step.name]:
                table.find_writer = writer.find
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
        for table in self.binders[step.name].written:
            if table.step.name in self.steps:
                yield table.step.name, step.declared.position
            else:
                self.binders[step.name].is_wrong = True
        yield from ((name, at) for name, at in step.declared.upstream().items() if name in self.steps)

    def _expand(self, step: StepTasks, problems: Problems) -> bool:
        """Make and bind a step's tasks. Return whether the keys are sound: wrong values hide no errors downstream."""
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
                hint = "if it may have no rows, write ? after it"
                problems.add(message + table.other_sources, table.spec.position, hint)
                return False
        for task in () if self.binders[step.name].is_wrong else nodes:
            try:
                if isinstance(task, Task):
                    self.binders[step.name].bind(task)
            except Pending:
                pass
            except TooLarge as error:
                problems.extend(error.problems)
                break
            except PipelineError as error:
                found.add(task, error)
        problems.extend(found.grouped())
        return True
