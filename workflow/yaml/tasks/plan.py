"""From a declaration to the tasks that can be known before a run, and every error that shows by then."""

import os
from collections.abc import Collection, Iterator
from contextlib import suppress

from msgspec.structs import replace

from workflow.model.errors import PipelineError, Position, Problems, TaskProblems
from workflow.model.graph import in_order
from workflow.model.task import LeftOut, Pending, Task
from workflow.yaml.syntax.declaration import Declaration, DeclaredStep
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.syntax.placeholders import Term
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tasks.binding import Binder
from workflow.yaml.tasks.expansion import Budget, StepTasks
from workflow.yaml.tasks.formulas import Compiler, Names
from workflow.yaml.tasks.growth import TooLarge
from workflow.yaml.tasks.publication import Publication
from workflow.yaml.tasks.settings import notes_on
from workflow.yaml.tasks.terms import AbsentError, Scope
from workflow.yaml.tasks.warnings import find_warnings


class Plan:
    """A pipeline's tables, steps and binders. Its tasks hold state, so each pass of the engine needs a new one."""

    def __init__(self, declaration: Declaration, problems: Problems, archived: Collection[str] = ()) -> None:
        """`archived` are inputs that count as being there."""
        self.declaration = declaration
        self.folder = os.path.dirname(os.path.abspath(declaration.file))
        self.catalog = Catalog(declaration, problems, archived)
        found = self._make_steps(problems)
        self.steps = {name: step for name, step in found.items() if step}
        self.specs = {name: step.spec for name, step in self.steps.items()}
        found |= {name: self._keys_of(call, Budget(), problems) for name, call in declaration.calls.items()}
        declared = declaration.steps | declaration.calls
        stand_ins = {name: self._without_keys(declared[name]) for name, step in found.items() if not step}
        arguments = {
            name: self._keys_of(one, Budget(), problems) for name, one in declaration.arguments.items()
        }
        self.names = names = Names(declaration, found | stand_ins, arguments)
        self.binders = {name: Binder(step, names, problems) for name, step in self.steps.items()}
        for name in stand_ins.keys() & declaration.steps.keys():
            Binder(stand_ins[name], names, problems)
        self._check_calls(problems)
        self.publication = Publication(names, problems)
        self._link_steps()
        found = {name: step for name, step in found.items() if step or name in declaration.steps}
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
            spec.may_be_skipped = spec.skips_failures or any(
                self.specs[name].may_be_skipped for name in spec.needs
            )
            can_expand = spec.name in sound and found.keys() >= step.declared.upstream().keys()
            if not (can_expand and sound >= spec.needs.keys() and self._expand(step, problems)):
                sound.discard(spec.name)
        if not problems.errors:
            self._check_arguments(problems)
            self.publication.check(problems)
        problems.extend(find_warnings(self.steps, names))

    def _keys_of(self, step: DeclaredStep, budget: Budget, problems: Problems) -> StepTasks | None:
        with suppress(AlreadyReported), problems.collecting():
            return StepTasks(step, self.catalog, budget)
        return None

    def _without_keys(self, step: DeclaredStep) -> StepTasks:
        """Return a stand-in for a step whose `each` or `when` is wrong, so that the rest of it can be checked."""
        keyless = replace(step, each={}, when=None, gates=[], doubtful=step.doubtful | {"each"})
        return StepTasks(keyless, self.catalog, Budget())

    def _check_calls(self, problems: Problems) -> None:
        """Compile every argument and every entry of `outputs`, also those that no step uses."""
        calls = (self.names.steps[name] for name in self.declaration.calls)
        for owner in filter(None, (*calls, *self.names.arguments.values())):
            for name in owner.declared.values:
                with suppress(AlreadyReported), problems.collecting():
                    self.names.compiled(owner, name, False)

    def _check_arguments(self, problems: Problems) -> None:
        """Work out each argument for the keys that are known, since the tasks that use it may not be."""
        found = TaskProblems()
        for name, owner in self.names.arguments.items():
            assert owner
            source = Compiler(owner, self.names).source(
                Term("params", name), self.declaration.params[name].position, False
            )
            for task in owner.known_tasks():
                try:
                    source.find(Scope(task))
                except (Pending, LeftOut, AbsentError):
                    pass
                except PipelineError as error:
                    found.add(task.key, error)
        problems.extend(found.grouped())

    def _link_steps(self) -> None:
        """Complete each step's description for the engine, with its fields and its place in the graph."""
        for name, spec in self.specs.items():
            binder = self.binders[name]
            spec.fields, spec.needs = binder.fields, dict(self._needs(self.steps[name]))
            read = ((step.name, step.declared.outputs[output]) for step, output in binder.outputs)
            late = (step for step, output in read if output.type or output.is_files)
            spec.takes_values_from = frozenset([*(table.step.name for table in binder.written), *late])
        used = {(step.name, output) for binder in self.binders.values() for step, output in binder.outputs}
        used |= {
            (table.step.name, one.output) for table in self.catalog.written for one in table.sources.values()
        }
        of_calls = (one for call in self.declaration.calls.values() for one in call.placeholders())
        used |= {
            (term.scope, term.name)
            for one in (*of_calls, *(one for _, one in self.declaration.publish))
            for term in one.terms
        }
        needed = {name for spec in self.specs.values() for name in spec.needs}
        followed = {name for step in self.steps.values() for name in step.declared.after}
        for name, spec in self.specs.items():
            declared, published = self.steps[name].declared, self.publication.paths_by_step.get(name, [])
            spec.used_outputs = frozenset(output for output in spec.outputs if (name, output) in used)
            spec.acts_elsewhere = name in followed or not spec.outputs
            spec.on_demand = name in needed and (spec.is_generator or declared.on_demand) and not published
            spec.notes = list(notes_on(declared, published))

    def _make_steps(self, problems: Problems) -> dict[str, StepTasks | None]:
        budget = Budget()
        found = {name: self._keys_of(step, budget, problems) for name, step in self.declaration.steps.items()}
        for table in self.catalog.written:
            if writer := found[table.step.name]:
                table.find_writer = writer.find
            for source in table.sources.values():
                output = table.step.outputs[source.output]
                if output.temp and not source.pattern:
                    message = f'table "{table.name}" is read from a temp output, but every run needs its rows'
                    problems.add(message, table.spec.position, "write the sheet as an output of its own")
                if output.is_files or output.type:
                    hint = "have the step write a sheet, or a folder for a `glob` table"
                    message = f"{table.step.name}.{source.output} is a {'value' if output.type else 'list of files'}"
                    problems.add(f"{message}, which cannot be a table's source", table.spec.position, hint)
                elif (source.pattern or source.rest) and not output.paths[0].source.endswith("/"):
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
            # If the `when` is a call's, the table's users go too.
            tests = step.declared.when.parts if step.declared.when else ()
            if not table.may_be_absent and all(
                one.position.call == table.spec.position.call for one in tests
            ):
                message = f'table "{table.name}" has no source: `when` removed step "{step.name}"'
                hint = "if it may have no rows, write ? after it"
                problems.add(message + table.other_sources, table.spec.position, hint)
                return False
        binder, tasks = self.binders[step.name], [node for node in nodes if isinstance(node, Task)]
        for task in () if binder.is_wrong or binder.bind_all(tasks) else tasks:
            try:
                binder.bind(task)
            except (Pending, LeftOut):
                pass
            except TooLarge as error:
                problems.extend(error.problems)
                break
            except PipelineError as error:
                found.add(task, error)
        problems.extend(found.grouped())
        return True
