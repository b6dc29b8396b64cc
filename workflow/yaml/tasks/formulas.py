"""Compiling templates into formulas: finding what each name in a placeholder means for one step."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar, cast

from msgspec import Struct
from msgspec.structs import replace

from workflow.model.errors import Position, suggest, user_error
from workflow.model.names import PRIVATE, locate, qualified
from workflow.model.task import (
    File,
    Flagged,
    LeftOut,
    RuntimeValue,
    State,
    Task,
    Value,
    ValueList,
    is_absent,
    items_of,
    join,
)
from workflow.yaml.syntax.declaration import Declaration, Tree, templates_in
from workflow.yaml.syntax.document import folder_of
from workflow.yaml.syntax.params import AlreadyReported, Param, find_param
from workflow.yaml.syntax.placeholders import SCOPES, Placeholder, Template, Term
from workflow.yaml.tables.written import WrittenTable
from workflow.yaml.tasks.calls import Argument, CallReference
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.gates import Gates
from workflow.yaml.tasks.growth import ITEM, check_size, combined, total_size
from workflow.yaml.tasks.matching import ColumnReader, ConditionMatcher, Matcher
from workflow.yaml.tasks.references import LabelReference, OutputReference, RunReference
from workflow.yaml.tasks.terms import (
    AbsentError,
    Choice,
    Column,
    Constant,
    Formula,
    Scope,
    Source,
    fixed,
    of_parts,
)
from workflow.yaml.tasks.words import list_in_text

_Made = TypeVar("_Made")
NOT_ONE_WORD = (ValueList, Flagged, dict)
_GIVEN = ("cpus", "memory_mb", "name", "attempt")
_GIVEN_TO_MPI = ("mpi", "ranks", "hostfile")


class Names(Struct):
    """The steps, calls and arguments that placeholders can name, with their formulas and gates, each compiled once."""

    declaration: Declaration
    # Steps and calls; and arguments, by the names of their params. None is one that has an error.
    steps: Mapping[str, StepTasks | None]
    arguments: Mapping[str, StepTasks | None]
    _compiled: dict[tuple[object, ...], Any] = {}

    def gates_of(self, owner: StepTasks) -> "tuple[Gates, Compiler]":
        """Return the gates of a step or a call, and what compiled them."""

        def make(compiler: Compiler) -> Gates:
            return Gates(
                [(gate, list(map(compiler.placeholder, gate.operands))) for gate in owner.declared.gates]
            )

        return self._once(owner, ("its `when`",), make)

    def compiled(self, owner: StepTasks, name: str, as_files: bool) -> "tuple[Formula, Compiler]":
        """Return the formula for one of the `values` of a call or an argument, and what compiled it."""
        tree = owner.declared.values[name]
        return self._once(owner, (f'"{name}"', as_files), lambda compiler: compiler.borrowed(tree, as_files))

    def _once(
        self, owner: StepTasks, what: tuple[object, ...], make: "Callable[[Compiler], _Made]"
    ) -> "tuple[_Made, Compiler]":
        if (key := (owner, *what)) not in self._compiled:
            self._compiled[key], compiler = None, Compiler(owner, self)
            try:
                made = make(compiler)
            finally:
                del self._compiled[key]
            self._compiled[key] = made, compiler
        if not self._compiled[key]:
            raise user_error(
                f'for step "{owner.name}", {what[0]} is defined by itself', owner.declared.position
            )
        return cast("tuple[_Made, Compiler]", self._compiled[key])


class Compiler:
    """Compiles templates for the tasks of one step, and notes what they use."""

    def __init__(self, step: StepTasks, names: Names) -> None:
        self._step, self._names, self._catalog, self._params = (
            step,
            names,
            step.catalog,
            names.declaration.params,
        )
        # The tables that its tasks may have to wait for, and those on which the tasks that they match depend.
        self.written: list[WrittenTable] = list(step.awaits)
        self.written_above: list[WrittenTable] = []
        # The inputs that are written out, and the outputs of steps that are named.
        self.fixed_files: list[File] = []
        self.outputs: list[tuple[StepTasks, str]] = []
        self.names_steps = False
        self._writers: dict[StepTasks, Matcher] = {}

    def require_writers(self, task: Task, tables: Sequence[WrittenTable] = ()) -> None:
        """Raise LeftOut if the tasks that would have written this one's rows of a table were all skipped.

        It looks at `tables`, or else at every table that the templates depend on.
        """
        for table in tables or dict.fromkeys([*self.written, *self.written_above]):
            if (writer := self._names.steps[table.step.name]) and writer.spec.may_be_skipped:
                if writer not in self._writers:
                    self._writers[writer] = Matcher(self._step, writer)
                writers = self._writers[writer].match(task).tasks
                if writers and all(one.state is State.SKIPPED for one in writers):
                    raise LeftOut(writers[0])

    def borrowed(self, tree: Tree, as_files: bool) -> Formula:
        """Return the formula for a value that other steps' tasks take. It is skipped with the writers of its rows."""
        formula = self.tree(tree, as_files)

        def evaluate(scope: Scope) -> Value:
            try:
                return formula.evaluate(scope)
            except AbsentError:
                self.require_writers(scope.task)
                raise

        return formula._replace(evaluate=evaluate)

    def after(self, name: str, at: Position) -> Formula:
        matcher = Matcher(self._step, self.target(name, at))
        self.written += matcher.written
        source = RunReference(matcher, Term(name, "", many=True), at)

        def runs(scope: Scope) -> Value:
            scope.note(found := source.find(scope))
            if found.cause and is_absent(found.value):
                raise LeftOut(found.cause)
            return found.value

        return Formula(runs)

    def tree(self, tree: Tree, as_files: bool) -> Formula:
        if not isinstance(tree, Template):
            return self._collection(tree, as_files)
        if tree.sole:
            return self.placeholder(tree.sole, as_files)
        if as_files and tree.placeholders:
            text = self.text(tree)
            return text._replace(
                evaluate=lambda scope: files_for(text.evaluate(scope), tree.position),
                for_all=lambda batch: [files_for(one, tree.position) for one in text.for_all(batch)],
            )
        if as_files:
            file = File(locate(tree.source, folder_of(tree.position)), tree.position)
            self.fixed_files.append(file)
            return fixed(file)
        return self.text(tree)

    def _collection(self, tree: list[Tree] | dict[str, Tree], as_files: bool) -> Formula:
        branches = [self.tree(one, as_files) for one in (tree.values() if isinstance(tree, dict) else tree)]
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
            return flattened(values)

        return Formula(evaluate, isinstance(tree, list), combined((one.growth for one in branches), at))

    def text(self, template: Template) -> Formula:
        parts = [(self.placeholder(one), one) for one in template.placeholders]
        for formula, placeholder in parts:
            if formula.is_list:
                raise list_in_text(placeholder)

        def put_together(scope: Scope, values: Sequence[Value]) -> Value:
            pieces: list[Value] = [template.texts[0]]
            for (_, placeholder), value, text in zip(parts, values, template.texts[1:], strict=True):
                if isinstance(value, NOT_ONE_WORD):
                    raise list_in_text(placeholder)
                pieces += [value, text] if value is not None else [text]
            scope.make_room(pieces, template.position)
            return None if template.sole and len(pieces) == 2 else join(pieces)

        if not parts:
            return fixed(template.texts[0])._replace(growth=combined((), template.position))
        return of_parts([formula for formula, _ in parts], put_together, template.position)

    def placeholder(self, placeholder: Placeholder, as_files: bool = False) -> Formula:
        if placeholder.filters and "task.mpi" in map(str, placeholder.terms):
            hint = 'for one word, write: words=(${{ task.mpi }}); tool "${words[*]}"'
            raise user_error("task.mpi takes no filter", placeholder.position, hint)
        sources = [self.source(term, placeholder.position, as_files) for term in placeholder.terms]
        choice = Choice(placeholder, sources)
        return Formula(choice.evaluate, choice.is_list, choice.growth, choice.for_all)

    def source(self, term: Term, at: Position, as_files: bool) -> Source:
        if term.step:
            return self._reference(term, at, as_files)
        if term.conditions:
            hint = "as in ${{ align.bam[sample=control] }}"
            message = f"conditions choose among a step's tasks, and {term.name} is not an output"
            raise user_error(message, at, hint)
        if term.is_column:
            return self._column(term, at, as_files)
        if term.scope == "params":
            return self._param(find_param(self._params, term.name, at), as_files)
        if term.scope == "task":
            return self._of_task(term, at)
        if term.is_literal:
            return Constant(files_for(term.name, at) if as_files else term.name, "none is absent")
        return self._alias(term, at, as_files) if term.scope else Constant(None, "none is absent")

    def _alias(self, term: Term, at: Position, as_files: bool) -> Source:
        raise user_error(f"{term} can be used only in a step that runs something", at, "write the value out")

    def _column(self, term: Term, at: Position, as_files: bool) -> Source:
        if not self._catalog.has(term.name):
            self._catalog.owner(term.name, at, self._other_meaning(term.name, at.call))
        reader = ColumnReader(self._step, term.name, at)
        if as_files and reader.table.is_written and term.name not in reader.table.paths:
            hint = f'add `paths: [{term.name}]` to table "{reader.table.name}"'
            message = f"{term.name} is used as a file, but the step that writes it does not track it"
            raise user_error(message, at, hint)
        self.written += reader.query.written
        return Column(reader, term.name, term.many, as_files)

    def _other_meaning(self, column: str, call: str) -> str | None:
        """Return a hint if a name that is no column is a param, a named value or a step."""
        name, declared = column.rpartition(PRIVATE)[2], self._step.declared
        if qualified(name, call) in self._params:
            return f'did you mean "params.{name}"?'
        for scope, names in (("in", declared.inputs), ("with", declared.values), ("out", declared.outputs)):
            if name in names and declared.name in self._names.declaration.steps:
                return f'did you mean "{scope}.{name}"?'
        if other := self._names.steps.get(qualified(name, call)):
            return f'name one of its outputs, as in "{name}.{next(iter(self._outputs_of(other)), "x")}"'
        if call and self._catalog.has(name):
            return f"a sub-pipeline does not see its caller's columns: pass {name} as a param"
        return None

    def _param(self, param: Param, as_files: bool) -> Source:
        if param.is_wrong:
            raise AlreadyReported
        values: list[Value] = list(param.words)
        is_file = param.type in ("file", "dir")
        if as_files or is_file:
            values = [
                File(locate(word, param.base), param.position, param.track) for word in param.words if word
            ]
        value = ValueList(values) if param.type == "list" else values[0] if values else None
        if param.name not in self._names.arguments:
            return Constant(
                value, f'param "{param.name}" is {"an empty list" if param.type == "list" else "not set"}'
            )
        if not (owner := self._names.arguments[param.name]):
            raise AlreadyReported
        self._require_keys(owner)
        return Argument(self._step, owner, self._borrow(owner, param.name, as_files or is_file), param, value)

    def _borrow(self, owner: StepTasks, name: str, as_files: bool) -> Formula:
        formula, other = self._names.compiled(owner, name, as_files)
        self._take_uses(other)
        self.fixed_files += other.fixed_files
        self.outputs += other.outputs
        return formula

    def _take_uses(self, other: "Compiler") -> None:
        self.names_steps |= other.names_steps
        self.written += [table for table in dict.fromkeys(other.written) if table not in self.written]
        self.written_above += dict.fromkeys(other.written_above)

    def _of_task(self, term: Term, at: Position) -> Source:
        declared = self._step.declared
        if term.name in _GIVEN_TO_MPI:
            if declared.mpi is None:
                raise user_error(
                    f"task.{term.name} is only for a step with `mpi`", at, "add `mpi: {ranks: 4}`"
                )
            value = RuntimeValue(term.name)
            return Constant(ValueList([value]) if term.name == "mpi" else value)
        if term.name not in _GIVEN:
            raise user_error(f"there is no task.{term.name}", at, suggest(term.name, _GIVEN))
        is_unset = term.name == "memory_mb" and "memory" not in declared.resources
        absent = f'step "{self._step.name}" sets no `memory`'
        return Constant(None if is_unset and not term.optional else RuntimeValue(term.name), absent)

    def target(self, name: str, at: Position) -> StepTasks:
        steps = self._names.steps
        if name not in steps and any(table.name == name for table in self._catalog.tables):
            raise user_error(
                f'"{name}" is a table, not a step', at, f'write the column alone, without "{name}."'
            )
        if name not in steps:
            known = [one for one in steps if one and one.rpartition(".")[0] == at.call]
            raise user_error(f'there is no step "{name}"', at, suggest(name, [*known, *SCOPES]))
        if not (target := steps[name]):
            raise AlreadyReported
        return target

    def _require_keys(self, target: StepTasks) -> None:
        """Give up on matching the tasks of two steps, if the `each` or `when` of either has an error."""
        if "each" in self._step.declared.doubtful | target.declared.doubtful:
            raise AlreadyReported

    def _outputs_of(self, target: StepTasks) -> Mapping[str, object]:
        return (
            target.declared.values
            if target.name in self._names.declaration.calls
            else target.declared.outputs
        )

    def _reference(self, term: Term, at: Position, as_files: bool) -> Source:
        target, self.names_steps = self.target(term.scope, at), True
        reader = None if term.name in self._outputs_of(target) else self._label_reader(target, term, at)
        self._require_keys(target)
        if term.conditions:
            matcher: Matcher = ConditionMatcher(self._step, target, term, self._params, at)
        else:
            matcher = Matcher(self._step, target)
        self.written += matcher.written
        self.written_above += target.awaits
        if target.name in self._names.declaration.calls:
            return self._of_call(matcher, term, at, reader, as_files)
        if reader:
            return LabelReference(matcher, term, at, reader)
        self.outputs.append((target, term.name))
        if as_files and target.declared.outputs[term.name].type:
            raise user_error(
                f"{term} is a value, not a file", at, "put it under `with`, or remove its `type`"
            )
        return OutputReference(matcher, term, at)

    def _label_reader(self, target: StepTasks, term: Term, at: Position) -> ColumnReader:
        column, is_call = qualified(term.name, at.call, PRIVATE), target.name in self._names.declaration.calls
        if not self._catalog.has(column):
            if "out" in target.declared.doubtful:
                raise AlreadyReported
            remedy = "add it to that pipeline's `outputs`" if is_call else "add it to that step's `out`"
            if target.declared.runner and "#" in target.declared.keys.text("use"):
                remedy = "a step gets no struct, map or pair from a WDL task: call both tasks from WDL"
            hint = remedy if "." in term.name else suggest(term.name, self._outputs_of(target)) or remedy
            raise user_error(f'step "{target.name}" has no output "{term.name}"', at, hint)
        self._require_keys(target)
        reader = ColumnReader(target, column, at, f'it needs one value for each task of step "{target.name}"')
        if column in reader.table.paths:
            message = f'"{term.name}" is a column of paths, not an output of step "{target.name}"'
            raise user_error(message, at, f"for the sheet's own files, write ${{{{ {term.name}[*] }}}}")
        self.written += reader.query.written
        return reader

    def _of_call(
        self, matcher: Matcher, term: Term, at: Position, reader: ColumnReader | None, as_files: bool
    ) -> Source:
        call = matcher.target
        gates, of_gates = self._names.gates_of(call)
        self._take_uses(of_gates)
        declared = self._step.declared
        named = (
            one for placeholder in (*declared.placeholders(), *declared.beside) for one in placeholder.terms
        )
        gathered = {one.name: None for one in named if one.many and one.scope == call.name and term.many}
        others = gathered.keys() & call.declared.values.keys() - {term.name}
        together = [self._names.compiled(call, name, False)[0] for name in sorted(others)]
        origin = self._names.declaration.followed(replace(term, many=False, conditions=()))
        step = self._names.declaration.steps.get(origin.scope)
        is_value = origin.is_column or bool(
            step and origin.name in step.outputs and step.outputs[origin.name].type
        )
        source = CallReference(
            matcher, term, at, gates, reader or self._borrow(call, term.name, as_files), together
        )
        source.is_values = is_value
        return source


def files_for(value: Value, at: Position) -> Value:
    """Return a value with each text in it taken as the path of a file, from the folder of `at`."""
    if isinstance(value, str):
        return File(locate(value, folder_of(at)), at)
    return ValueList([files_for(item, at) for item in value.items]) if isinstance(value, ValueList) else value


def flattened(values: Sequence[Value]) -> ValueList:
    return ValueList([item for value in values for item in items_of(value) if item is not None])
