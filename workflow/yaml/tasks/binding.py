"""Binding: a step's templates are compiled once into fields, which then give each of its tasks its values."""

from collections.abc import Callable, Mapping, Sequence
from typing import cast

from workflow.model import limits
from workflow.model.errors import PipelineError, Position, Problem, Problems, suggest, user_error
from workflow.model.render import Rendering
from workflow.model.resources import asked_resources, iteration_limits
from workflow.model.staging import ALONE, PASTED
from workflow.model.task import (
    Awaited,
    Field,
    LeftOut,
    Node,
    Pending,
    Task,
    Value,
    ValueList,
    give_all,
    items_of,
    leaves,
    needs_of,
)
from workflow.yaml.bash import ScriptError, Slot, assignment, compile_script
from workflow.yaml.syntax.declaration import DeclaredOutput, Tree, templates_in
from workflow.yaml.syntax.params import AlreadyReported
from workflow.yaml.syntax.placeholders import Placeholder, Template, Term
from workflow.yaml.tables.written import WrittenTable
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.formulas import NOT_ONE_WORD, Compiler, Names, files_for, flattened
from workflow.yaml.tasks.gates import Gates
from workflow.yaml.tasks.growth import TooLarge, combined, too_large
from workflow.yaml.tasks.terms import (
    AbsentError,
    Alias,
    Batch,
    Formula,
    NotPlain,
    Scope,
    Source,
    fixed,
    of_parts,
)
from workflow.yaml.tasks.words import as_word, check_slot, decimal, list_in_text, output_path

_OWN_SCOPES = ("in", "with", "out", "task")


class ComputedField(Field, frozen=True, kw_only=True):
    """A field of a step, with the formula for its value."""

    formula: Formula


class Binder(Compiler):
    """Compiles one step's templates, and gives its tasks their values."""

    def __init__(self, step: StepTasks, names: Names, problems: Problems) -> None:
        super().__init__(step, names)
        self.fields: list[ComputedField] = []
        self.places: dict[str, int] = {}
        self.body = ""
        # For each placeholder of the script, the field that holds its value.
        self.slots: list[tuple[int, Slot, Placeholder]] = []
        self.is_wrong = False
        self._gates: Gates | None = None
        self._compiling: list[str] = []
        # The labels of the named values that have an error.
        self._failed: set[str] = set()
        declared = step.declared
        self._named: dict[str, Mapping[str, object]] = {
            "in": declared.inputs,
            "with": declared.values,
            "out": declared.outputs,
        }
        is_templated = any(one.placeholders for one in templates_in(declared.resources))
        self.has_varying_resources = is_templated or declared.mpi is not None
        for scope, named in self._named.items():
            for name in named:
                self._guarded(problems, self._named_field, scope, name, declared.position)
        for name, template in declared.env.items():
            self._guarded(problems, self._add_env, name, template)
        for key, tree in declared.resources.items():
            self._guarded(problems, self._add_resource, key, tree)
        for name, position in declared.after.items():
            self._guarded(problems, self._add_after, name, position)
        self._guarded(problems, self._add_mpi_and_iterate)
        if declared.script:
            self._guarded(problems, self._add_script, declared.script, problems)
        for template in templates_in(declared.values) if declared.runner and not self.is_wrong else ():
            for one in template.placeholders:
                late = {name for name, param in self._names.declaration.params.items() if param.is_late}
                if any(
                    term.is_column or term.step or (term.scope == "params" and term.name in late)
                    for term in one.terms
                ):
                    label = f"{PASTED}{len(self.fields)}{ALONE if template.sole else ''}"
                    self._guarded(
                        problems,
                        lambda *given: self._add(given[0], self.placeholder(given[1]), False),
                        label,
                        one,
                    )
        if declared.gates:
            self._guarded(problems, self._add_gates)
        self._outputs = [self.places[f"out.{name}"] for name in declared.outputs if not self.is_wrong]
        self._pieces = sum(field.formula.growth.pieces for field in self.fields)
        self._refusal: Sequence[Problem] = ()
        tested = map(self._catalog.owner, declared.when.columns if declared.when else ())
        self._tested_tables = [table for table in tested if isinstance(table, WrittenTable)]
        # A value is given up at its first mistake, which would hide those after it.
        for placeholder in declared.placeholders() if self.is_wrong else ():
            for term in placeholder.terms:
                if term.name not in self._named.get(term.scope, ()):
                    self._guarded(problems, self.source, term, placeholder.position, False)

    def _guarded(self, problems: Problems, action: Callable[..., object], *arguments: object) -> None:
        self._compiling.clear()
        try:
            action(*arguments)
        except PipelineError as error:
            problems.extend(error.problems)
            self.is_wrong = True
        except AlreadyReported:
            self.is_wrong = True
        self._failed.update(self._compiling)

    def bind(self, task: Task) -> None:
        """Give a task its values. Raises Pending if none can be assumed for one yet, and LeftOut if it is not to run."""
        if self._refusal:
            raise TooLarge(*self._refusal)
        scope = Scope(task, self._step.budget.room + limits.TASK_BYTES)
        if self._tested_tables:
            self.require_writers(task, self._tested_tables)
        gate: Sequence[Node] = self._gates.undecided(scope) if self._gates else ()
        try:
            self._evaluate(scope)
        except (AbsentError, Pending, LeftOut) as error:
            if gate:
                # It may be removed, and then needs nothing.
                raise Pending(gate) from None
            if isinstance(error, AbsentError):
                self.require_writers(task)
            raise
        self._check(scope)
        task.give(scope.values, (*scope.sources, *scope.awaited))
        task.awaited, task.gate = scope.awaited, gate
        try:
            if self.has_varying_resources and not self._awaits_resources(task):
                asked_resources(task)
            if task.step.is_iterative and not task.lacks_values:
                iteration_limits(task)
        except PipelineError:
            task.values = None
            raise

    def bind_all(self, tasks: Sequence[Task]) -> bool:
        """Do as `bind` for all these tasks at once, if their values are plain and sound. Return whether they were."""
        step = self._step
        has_more_to_check = (
            self._gates
            or self._tested_tables
            or self.has_varying_resources
            or step.spec.is_iterative
            or any(slot.arithmetic for _, slot, _ in self.slots)
            or self._pieces * len(step.tasks) > limits.STEP_PIECES
        )
        if has_more_to_check or not (self.fields and tasks):
            return False
        batch = Batch(tasks, Scope(tasks[0], step.budget.room))
        try:
            for field in self.fields:
                batch.columns.append(field.formula.for_all(batch))
        except (NotPlain, PipelineError, Pending, LeftOut):
            return False
        paths = zip(*(batch.columns[place] for place in self._outputs), strict=True)
        if len(self._outputs) > 1 and any(len(set(own)) < len(own) for own in paths):
            return False
        step.budget.room = batch.scope.room
        give_all(tasks, batch.columns)
        return True

    def known_needs(self, task: Task) -> list[Node]:
        """Return the nodes to which those of a task's values refer that can be worked out already."""
        scope = Scope(task, likely=(likely := list[Task]()))
        for field in self.fields:
            try:
                scope.values.append(field.formula.evaluate(scope))
            except (PipelineError, Pending, LeftOut):
                scope.values.append(Awaited(task))
        return [node for node in (*likely, *needs_of(scope.values)) if node is not task]

    def _awaits_resources(self, task: Task) -> bool:
        labels = [*task.step.resources, *(["mpi"] if task.step.has_ranks else [])] if task.awaited else []
        return any(isinstance(leaf, Awaited) for leaf in leaves(map(task.value, labels)))

    def _evaluate(self, scope: Scope) -> None:
        step = self._step
        if self._pieces * len(step.tasks) > limits.STEP_PIECES:
            message = f'the values of all tasks of step "{step.name}" expand to more than the limit'
            raise too_large(f"{message} of {limits.STEP_PIECES:,} pieces", step.declared.position)
        try:
            for field in self.fields:
                scope.values.append(field.formula.evaluate(scope))
        except TooLarge as error:
            self._refusal = error.problems
            raise
        step.budget.room = min(step.budget.room, scope.room)

    def _check(self, scope: Scope) -> None:
        task, values = scope.task, scope.values
        if len(scope.lists) > 1:
            scope.check_lists_line_up()
        for place, slot, placeholder in self.slots:
            if slot.arithmetic or isinstance(values[place], NOT_ONE_WORD):
                check_slot(values[place], slot, placeholder, task)
        if len(self._outputs) > 1 or (self._outputs and isinstance(values[self._outputs[0]], ValueList)):
            paths = [path for place in self._outputs for path in items_of(values[place])]
            if len(set(paths)) < len(paths):
                message = f"two outputs of {task} have the same path"
                raise user_error(message, self._step.declared.position, "rename one")

    def script(self, task: Task, rendering: Rendering) -> str:
        """Return the task's script: an assignment for each placeholder, and then the body that refers to them."""
        assert task.values is not None
        if runner := self._step.declared.runner:
            return runner.script(
                task, {label: task.values[place] for label, place in self.places.items()}, rendering
            )
        lines = []
        for index, (place, slot, _) in enumerate(self.slots):
            words = rendering.words(task.values[place])
            if slot.arithmetic:
                words = [decimal(word) or "0" for word in words]
            lines.append(assignment(index, words))
        return "\n".join([*lines, self.body])

    def _add(self, label: str, formula: Formula, is_fingerprinted: bool = True) -> int:
        self.places[label] = len(self.fields)
        self.fields.append(ComputedField(label, is_fingerprinted, formula=formula))
        return self.places[label]

    def _named_field(self, scope: str, name: str, at: Position) -> int:
        label, declared = f"{scope}.{name}", self._step.declared
        if label in self.places:
            return self.places[label]
        if label in self._failed or (name not in self._named[scope] and scope in declared.doubtful):
            raise AlreadyReported
        if name not in self._named[scope]:
            hint = suggest(name, self._named[scope]) or f"add it to `{scope}`"
            raise user_error(f'step "{declared.name}" has no {label}', at, hint)
        if label in self._compiling or len(self._compiling) > limits.NESTING:
            raise user_error(f"{label} is defined by itself: {' → '.join([*self._compiling, label])}", at)
        self._compiling.append(label)
        if scope == "out":
            formula = self._output(declared.outputs[name])
        else:
            formula = self.tree((declared.inputs if scope == "in" else declared.values)[name], scope == "in")
        self._compiling.pop()
        return self._add(label, formula)

    def _output(self, output: DeclaredOutput) -> Formula:
        paths = [self._path(template, output.is_glob) for template in output.paths]
        if output.is_glob or not output.is_files:
            return paths[0]
        growth = combined((path.growth for path in paths), output.paths[0].position)
        return Formula(lambda scope: ValueList([path.evaluate(scope) for path in paths]), True, growth)

    def _path(self, template: Template, is_glob: bool) -> Formula:
        if not (parts := [self.placeholder(one) for one in template.placeholders]):
            return fixed(output_path(template, []))

        def put_together(scope: Scope, values: Sequence[Value]) -> Value:
            if scope.awaited and (
                unknown := [one.task for one in leaves(values) if isinstance(one, Awaited)]
            ):
                raise Pending(unknown)
            scope.make_room([*template.texts, *values], template.position)
            return output_path(template, values, is_glob)

        return of_parts(parts, put_together, template.position)

    def _add_env(self, name: str, template: Template) -> None:
        self._add(f"env.{name}", self.text(template))

    def _add_resource(self, key: str, tree: Tree) -> None:
        formula = self.text(tree) if isinstance(tree, Template) and key != "hosts" else self.tree(tree, False)
        self._add(key, formula, is_fingerprinted=False)

    def _add_mpi_and_iterate(self) -> None:
        declared = self._step.declared
        if declared.iteration is not None:
            partitions = self.tree(declared.partitions, False).evaluate
            self._add("partitions", Formula(lambda scope: flattened(items_of(partitions(scope)))))
            self._add("iterate", self.tree(declared.iteration, False), is_fingerprinted=False)
        if declared.mpi is not None:
            self._add("mpi", self.tree(declared.mpi, False), is_fingerprinted=False)
            # What the programs are is part of the script; how many ranks they have, and where, is not.
            programs = cast("list[dict[str, Tree]]", declared.mpi["programs"])
            keys = ("command", "env", "dir")
            what: list[Tree] = [{key: one[key] for key in keys if key in one} for one in programs]
            if what:
                self._add("programs", self.tree(what, False))

    def _add_after(self, name: str, at: Position) -> None:
        self._add(f"after {name}", self.after(name, at))

    def _add_gates(self) -> None:
        self._gates, compiler = self._names.gates_of(self._step)
        self._take_uses(compiler)
        self.outputs += compiler.outputs
        self._step.is_ruled_out = self._gates.fail_at_once
        self._step.spec.may_be_removed = compiler.names_steps or len(compiler.written) > len(
            self._step.awaits
        )

    def _add_script(self, script: Template, problems: Problems) -> None:
        try:
            compiled = compile_script(script.texts)
        except ScriptError as error:
            at = script.placeholders[error.index].position if script.placeholders else script.position
            raise user_error(error.message, at, error.hint) from None
        self.body = compiled.body
        for placeholder, slot in zip(script.placeholders, compiled.slots, strict=True):
            self._guarded(problems, self._add_slot, placeholder, slot)

    def _add_slot(self, placeholder: Placeholder, slot: Slot) -> None:
        filters = (f" | {one.name}" + (f"({one.word!r})" if one.word else "") for one in placeholder.filters)
        label = f"${{{{ {placeholder.label}{''.join(filters)} }}}}"
        if label not in self.places:
            is_alias = all(term.scope in _OWN_SCOPES for term in placeholder.terms)
            self._add(label, self.placeholder(placeholder), is_fingerprinted=not is_alias)
        if self.fields[self.places[label]].formula.is_list and not (slot.alone or slot.comment):
            raise list_in_text(placeholder)
        self.slots.append((self.places[label], slot, placeholder))

    def placeholder(self, placeholder: Placeholder, as_files: bool = False) -> Formula:
        term, *others = placeholder.terms
        is_plain = not (others or placeholder.filters or term.conditions or as_files)
        output = self._step.declared.outputs.get(term.name) if is_plain and term.scope == "out" else None
        if output and not (output.is_files or output.paths[0].placeholders):
            # Nearly every script has one of these, and it is the same for all tasks.
            return fixed(as_word(output_path(output.paths[0], [])))
        return super().placeholder(placeholder, as_files)

    def _alias(self, term: Term, at: Position, as_files: bool) -> Source:
        place = self._named_field(term.scope, term.name, at)
        label, (_, is_list, growth, _) = str(term).rstrip("?"), self.fields[place].formula
        if term.scope != "out":
            return Alias(
                label, place, is_list, growth, (lambda value: files_for(value, at)) if as_files else None
            )
        if as_files:
            raise user_error("a task's own output cannot be its input", at)
        if self._step.declared.outputs[term.name].is_glob:
            raise user_error(
                f"{label} is a pattern, whose files are known only afterwards", at, "write their names out"
            )
        return Alias(label, place, is_list, growth, _as_words)


def _as_words(paths: Value) -> Value:
    return (
        ValueList([as_word(str(path)) for path in paths.items])
        if isinstance(paths, ValueList)
        else as_word(str(paths))
    )
