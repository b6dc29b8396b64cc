"""Binding: a step's templates are compiled once into fields, which then give each of its tasks its values."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, cast

from workflow.model import limits
from workflow.model.errors import PipelineError, Position, Problem, Problems, suggest, user_error
from workflow.model.names import locate
from workflow.model.render import Rendering
from workflow.model.resources import asked_resources, iteration_limits
from workflow.model.task import (
    AfterRef,
    Field,
    File,
    Flagged,
    RuntimeValue,
    Task,
    Value,
    ValueList,
    items_of,
    join,
)
from workflow.yaml.bash import ScriptError, Slot, assignment, compile_script
from workflow.yaml.syntax.declaration import Tree, templates_in
from workflow.yaml.syntax.document import folder_of
from workflow.yaml.syntax.params import AlreadyReported, Param, Params, find_param
from workflow.yaml.syntax.placeholders import SCOPES, Placeholder, Template, Term
from workflow.yaml.tables.written import WrittenTable
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.growth import ITEM, Growth, TooLarge, check_size, combined, too_large, total_size
from workflow.yaml.tasks.matching import ColumnReader, ConditionMatcher, Matcher
from workflow.yaml.tasks.terms import Alias, Choice, Column, Constant, Reference, Scope, Source
from workflow.yaml.tasks.words import as_word, check_slot, decimal, list_in_text, output_path

_GIVEN = ("cpus", "memory_mb", "name", "attempt")
_GIVEN_TO_MPI = ("mpi", "ranks", "hostfile")
_NOT_ONE_WORD = (ValueList, Flagged, dict)
_OWN_SCOPES = ("in", "with", "out", "task")


class Formula(NamedTuple):
    """A compiled template. `is_list` is true if it is known, before any task, to give a list."""

    evaluate: Callable[[Scope], Value]
    is_list: bool = False
    growth: Growth = Growth()


@dataclass(frozen=True)
class ComputedField(Field):
    """A field of a step, with the formula for its value."""

    formula: Formula = dataclasses.field(kw_only=True)


class Binder:
    """Compiles one step's templates, and gives its tasks their values. In `steps`, None is a step with an error."""

    def __init__(
        self, step: StepTasks, steps: Mapping[str, StepTasks | None], params: Params, problems: Problems
    ) -> None:
        self._step, self._steps, self._catalog, self._params = step, steps, step.catalog, params
        self.fields: list[ComputedField] = []
        self.places: dict[str, int] = {}
        # The tables that its tasks may have to wait for.
        self.written: list[WrittenTable] = list(step.awaits)
        # The inputs that are written out in the step.
        self.fixed_files: list[File] = []
        self.body = ""
        # For each placeholder of the script, the field that holds its value.
        self.slots: list[tuple[int, Slot, Placeholder]] = []
        self.is_wrong = False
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
        for scope, names in self._named.items():
            for name in names:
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
        self._outputs = [self.places[f"out.{name}"] for name in declared.outputs if not self.is_wrong]
        self._pieces = sum(field.formula.growth.pieces for field in self.fields)
        self._refusal: Sequence[Problem] = ()
        # A value is given up at its first mistake, which would hide those after it.
        for placeholder in declared.placeholders() if self.is_wrong else ():
            for term in placeholder.terms:
                if term.name not in self._named.get(term.scope, ()):
                    self._guarded(problems, self._source, term, placeholder.position, False)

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
        """Give a task its values. Raises Pending if one depends on what another task has yet to write."""
        scope = self._evaluate(task)
        values = scope.values
        if len(scope.lists) > 1:
            scope.check_lists_line_up()
        for place, slot, placeholder in self.slots:
            if slot.arithmetic or isinstance(values[place], _NOT_ONE_WORD):
                check_slot(values[place], slot, placeholder, task)
        if len(self._outputs) > 1 and len({values[place] for place in self._outputs}) < len(self._outputs):
            hint = "rename one"
            raise user_error(f"two outputs of {task} have the same path", self._step.declared.position, hint)
        task.give(values)
        try:
            if self.has_varying_resources:
                asked_resources(task)
            if task.step.is_iterative:
                iteration_limits(task)
        except PipelineError:
            task.values = None
            raise

    def _evaluate(self, task: Task) -> Scope:
        step = self._step
        if self._refusal:
            raise TooLarge(*self._refusal)
        if self._pieces * len(step.tasks) > limits.STEP_PIECES:
            message = f'the values of all tasks of step "{step.name}" expand to more than the limit'
            raise too_large(f"{message} of {limits.STEP_PIECES:,} pieces", step.declared.position)
        scope = Scope(task, step.budget.room + limits.TASK_BYTES)
        try:
            for field in self.fields:
                scope.values.append(field.formula.evaluate(scope))
        except TooLarge as error:
            self._refusal = error.problems
            raise
        step.budget.room = min(step.budget.room, scope.room)
        return scope

    def script(self, task: Task, rendering: Rendering) -> str:
        """Return the task's script: an assignment for each placeholder, and then the body that refers to them."""
        assert task.values is not None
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
            formula = self._output(declared.outputs[name].path)
        else:
            formula = self._tree((declared.inputs if scope == "in" else declared.values)[name], scope == "in")
        self._compiling.pop()
        return self._add(label, formula)

    def _output(self, template: Template) -> Formula:
        if not (parts := [self._placeholder(one) for one in template.placeholders]):
            fixed = output_path(template, [])
            return Formula(lambda _: fixed)

        def evaluate(scope: Scope) -> Value:
            values = [part.evaluate(scope) for part in parts]
            scope.make_room([*template.texts, *values], template.position)
            return output_path(template, values)

        return Formula(evaluate, growth=combined((part.growth for part in parts), template.position))

    def _add_env(self, name: str, template: Template) -> None:
        self._add(f"env.{name}", self._text(template))

    def _add_resource(self, key: str, tree: Tree) -> None:
        formula = (
            self._text(tree) if isinstance(tree, Template) and key != "hosts" else self._tree(tree, False)
        )
        self._add(key, formula, is_fingerprinted=False)

    def _add_mpi_and_iterate(self) -> None:
        declared = self._step.declared
        if declared.iteration is not None:
            partitions = self._tree(declared.partitions, False).evaluate
            self._add("partitions", Formula(lambda scope: _flattened(items_of(partitions(scope)))))
            self._add("iterate", self._tree(declared.iteration, False), is_fingerprinted=False)
        if declared.mpi is not None:
            self._add("mpi", self._tree(declared.mpi, False), is_fingerprinted=False)
            # What the programs are is part of the script; how many ranks they have, and where, is not.
            programs = cast("list[dict[str, Tree]]", declared.mpi["programs"])
            keys = ("command", "env", "dir")
            what: list[Tree] = [{key: one[key] for key in keys if key in one} for one in programs]
            if what:
                self._add("programs", self._tree(what, False))

    def _add_after(self, name: str, at: Position) -> None:
        matcher = Matcher(self._step, self._target(name, at))
        self.written += matcher.written
        shared: dict[object, ValueList] = {}

        def runs(scope: Scope) -> ValueList:
            if (key := matcher.cache_key(scope.task)) not in shared:
                shared[key] = ValueList([AfterRef(task) for task in matcher.match(scope.task).tasks])
            return shared[key]

        self._add(f"after {name}", Formula(runs))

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
            self._add(label, self._placeholder(placeholder), is_fingerprinted=not is_alias)
        if self.fields[self.places[label]].formula.is_list and not (slot.alone or slot.comment):
            raise list_in_text(placeholder)
        self.slots.append((self.places[label], slot, placeholder))

    def _tree(self, tree: Tree, as_files: bool) -> Formula:
        if not isinstance(tree, Template):
            return self._collection(tree, as_files)
        if tree.sole:
            return self._placeholder(tree.sole, as_files)
        if as_files:
            file = File(locate(tree.source, folder_of(tree.position)), tree.position)
            self.fixed_files.append(file)
            return Formula(lambda _: file)
        return self._text(tree)

    def _collection(self, tree: list[Tree] | dict[str, Tree], as_files: bool) -> Formula:
        branches = [self._tree(one, as_files) for one in (tree.values() if isinstance(tree, dict) else tree)]
        at = next((template.position for template in templates_in(tree)), self._step.declared.position)

        def evaluate(scope: Scope) -> Value:
            values = [branch.evaluate(scope) for branch in branches]
            words, size = total_size(values)
            check_size(words, size, at)
            if isinstance(tree, dict):
                return dict(zip(tree, values, strict=True))
            if not as_files:
                return ValueList(values)
            scope.spend(words * ITEM, at)
            return _flattened(values)

        return Formula(evaluate, isinstance(tree, list), combined((one.growth for one in branches), at))

    def _text(self, template: Template) -> Formula:
        parts = [(self._placeholder(one), one) for one in template.placeholders]
        for formula, placeholder in parts:
            if formula.is_list:
                raise list_in_text(placeholder)

        def evaluate(scope: Scope) -> Value:
            pieces: list[Value] = [template.texts[0]]
            for (formula, placeholder), text in zip(parts, template.texts[1:], strict=True):
                if isinstance(value := formula.evaluate(scope), _NOT_ONE_WORD):
                    raise list_in_text(placeholder)
                pieces += [value, text] if value is not None else [text]
            if parts:
                scope.make_room(pieces, template.position)
            return None if template.sole and len(pieces) == 2 else join(pieces)

        return Formula(evaluate, growth=combined((formula.growth for formula, _ in parts), template.position))

    def _placeholder(self, placeholder: Placeholder, as_files: bool = False) -> Formula:
        if placeholder.filters and "task.mpi" in map(str, placeholder.terms):
            hint = 'for one word, write: words=(${{ task.mpi }}); tool "${words[*]}"'
            raise user_error("task.mpi takes no filter", placeholder.position, hint)
        term, *others = placeholder.terms
        is_plain = not (others or placeholder.filters or term.conditions or as_files)
        output = self._step.declared.outputs.get(term.name) if is_plain and term.scope == "out" else None
        if output and not output.path.placeholders:
            # Nearly every script has one of these, and it is the same for all tasks.
            word = as_word(output_path(output.path, []))
            return Formula(lambda _: word)
        sources = [self._source(term, placeholder.position, as_files) for term in placeholder.terms]
        choice = Choice(placeholder, sources)
        return Formula(choice.evaluate, choice.is_list, choice.growth)

    def _source(self, term: Term, at: Position, as_files: bool) -> Source:
        if term.step:
            return self._reference(term, at)
        if term.conditions:
            hint = "as in ${{ align.bam[sample=control] }}"
            message = f"conditions choose among a step's tasks, and {term.name} is not an output"
            raise user_error(message, at, hint)
        if term.is_column:
            if not self._catalog.has(term.name):
                self._catalog.owner(term.name, at, self._other_meaning(term.name))
            reader = ColumnReader(self._step, term.name, at)
            if as_files and reader.table.is_written and term.name not in reader.table.paths:
                hint = f'add `paths: [{term.name}]` to table "{reader.table.name}"'
                message = f"{term.name} is used as a file, but the step that writes it does not track it"
                raise user_error(message, at, hint)
            self.written += reader.query.written
            return Column(reader, term.name, term.many, as_files)
        if term.scope == "params":
            return _param(find_param(self._params, term.name, at), as_files)
        if term.scope == "task":
            if term.name in _GIVEN_TO_MPI:
                if self._step.declared.mpi is None:
                    message = f"task.{term.name} is only for a step with `mpi`"
                    raise user_error(message, at, "add `mpi: {ranks: 4}`")
                value = RuntimeValue(term.name)
                return Constant(ValueList([value]) if term.name == "mpi" else value)
            if term.name not in _GIVEN:
                raise user_error(f"there is no task.{term.name}", at, suggest(term.name, _GIVEN))
            is_unset = term.name == "memory_mb" and "memory" not in self._step.declared.resources
            absent = f'step "{self._step.name}" sets no `memory`'
            return Constant(None if is_unset and not term.optional else RuntimeValue(term.name), absent)
        if term.is_literal:
            return Constant(_as_files(term.name, at) if as_files else term.name, "none is absent")
        if not term.scope:
            return Constant(None, "none is absent")
        place = self._named_field(term.scope, term.name, at)
        label, (_, is_list, growth) = str(term).rstrip("?"), self.fields[place].formula
        if term.scope != "out":
            return Alias(
                label, place, is_list, growth, (lambda value: _as_files(value, at)) if as_files else None
            )
        if as_files:
            raise user_error("a task's own output cannot be its input", at)
        return Alias(label, place, is_list, growth, lambda value: as_word(str(value)))

    def _other_meaning(self, name: str) -> str | None:
        """Return a hint if a name that is no column is a param, a named value or a step."""
        for scope, names in {"params": self._params, **self._named}.items():
            if name in names:
                return f'did you mean "{scope}.{name}"?'
        if other := self._steps.get(name):
            return f'name one of its outputs, as in "{name}.{next(iter(other.declared.outputs), "x")}"'
        return None

    def _target(self, name: str, at: Position) -> StepTasks:
        if name not in self._steps and any(table.name == name for table in self._catalog.tables):
            hint = f'write the column alone, without "{name}."'
            raise user_error(f'"{name}" is a table, not a step', at, hint)
        if name not in self._steps:
            raise user_error(f'there is no step "{name}"', at, suggest(name, [*self._steps, *SCOPES]))
        if not (target := self._steps[name]):
            raise AlreadyReported
        return target

    def _require_keys(self, target: StepTasks) -> None:
        """Give up on matching the tasks of two steps, if the `each` or `when` of either has an error."""
        if "each" in self._step.declared.doubtful | target.declared.doubtful:
            raise AlreadyReported

    def _reference(self, term: Term, at: Position) -> Source:
        target, reader = self._target(term.scope, at), None
        if term.name not in target.declared.outputs:
            if not self._catalog.has(term.name):
                if "out" in target.declared.doubtful:
                    raise AlreadyReported
                hint = suggest(term.name, target.declared.outputs) or "add it to that step's `out`"
                raise user_error(f'step "{target.name}" has no output "{term.name}"', at, hint)
            self._require_keys(target)
            hint = f'it needs one value for each task of step "{target.name}"'
            reader = ColumnReader(target, term.name, at, hint)
            if term.name in reader.table.paths:
                message = f'"{term.name}" is a column of paths, not an output of step "{target.name}"'
                raise user_error(message, at, f"for the sheet's own files, write ${{{{ {term.name}[*] }}}}")
            self.written += reader.query.written
        self._require_keys(target)
        if term.conditions:
            matcher: Matcher = ConditionMatcher(self._step, target, term, self._params, at)
        else:
            matcher = Matcher(self._step, target)
        self.written += matcher.written
        return Reference(matcher, term, at, reader)


def _param(param: Param, as_files: bool) -> Source:
    if param.is_wrong:
        raise AlreadyReported
    values: list[Value] = list(param.words)
    if as_files or param.type in ("file", "dir"):
        values = [File(locate(word, param.base), param.position, param.track) for word in param.words if word]
    reason = f'param "{param.name}" is {"an empty list" if param.type == "list" else "not set"}'
    return Constant(ValueList(values) if param.type == "list" else values[0] if values else None, reason)


def _as_files(value: Value, at: Position) -> Value:
    if isinstance(value, str):
        return File(locate(value, folder_of(at)), at)
    return ValueList([_as_files(item, at) for item in value.items]) if isinstance(value, ValueList) else value


def _flattened(values: Sequence[Value]) -> ValueList:
    return ValueList([item for value in values for item in items_of(value) if item is not None])
