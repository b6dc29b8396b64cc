"""The value of a placeholder for a task. Each term is a `Source`, and a `Choice` applies `or`, `?` and filters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from msgspec import Struct

from workflow.model import limits
from workflow.model.errors import Position, abbreviate, user_error
from workflow.model.task import (
    Flagged,
    Group,
    Joined,
    Lines,
    OutputRef,
    Pending,
    Row,
    Task,
    Value,
    ValueList,
    is_absent,
    items_of,
    join,
    leaves,
)
from workflow.yaml.syntax.placeholders import NOTHING, Placeholder, Term
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.growth import Growth, check_size, combined, size_of, too_large, total_size
from workflow.yaml.tasks.matching import ColumnReader, Matcher


class Found(Struct, frozen=True):
    """The value of one term for one task."""

    value: Value
    # For a list: how many absent items it has lost, and how many tasks `when` removed from it.
    gaps: int = 0
    dropped: int = 0


class Source(ABC):
    """A compiled term of a placeholder."""

    is_list = False
    growth = Growth()
    # The step or table that a list comes from. Lists of one origin line up, and text may label the others.
    origin: object = None
    is_labels = False

    @abstractmethod
    def find(self, task: Task, earlier: Sequence[Value]) -> Found:
        """Return the term's value for a task. `earlier` are the values of the fields before this one."""

    @abstractmethod
    def why_absent(self, task: Task) -> str:
        """Return the reason, for an error message, that the task has no value."""


class Constant(Source):
    """A term that is the same for every task: a literal, a param, or `task.cpus` and its like."""

    def __init__(self, value: Value, reason: str = "") -> None:
        self._found, self._reason, self.is_list = Found(value), reason, isinstance(value, ValueList)

    def find(self, task: Task, earlier: Sequence[Value]) -> Found:
        return self._found

    def why_absent(self, task: Task) -> str:
        return self._reason


class Alias(Source):
    """The value of `in.x`, `with.x` or `out.x`, which is an earlier field."""

    def __init__(
        self, label: str, place: int, is_list: bool, growth: Growth, convert: Callable[[Value], Value] | None
    ) -> None:
        self.growth = growth
        self._label, self._place, self.is_list, self._convert = label, place, is_list, convert

    def find(self, task: Task, earlier: Sequence[Value]) -> Found:
        value = earlier[self._place]
        is_partial = isinstance(value, ValueList) and value.is_partial
        return Found(self._convert(value) if self._convert else value, dropped=int(is_partial))

    def why_absent(self, task: Task) -> str:
        return f"{task} has no {self._label}"


class CachedSource(Source):
    """A term whose value is shared by tasks with one cache key, so a list is one node however many gather it."""

    def __init__(self, cache_key: Callable[[Task], Row] | None) -> None:
        self._cache_key = cache_key
        self._answers: dict[Row, Found] = {}

    def find(self, task: Task, earlier: Sequence[Value]) -> Found:
        if not self._cache_key:
            return self._work_out(task)
        key = self._cache_key(task)
        if (found := self._answers.get(key)) is None:
            found = self._work_out(task)
            if items_of(found.value):
                self._answers[key] = found
        return found

    @abstractmethod
    def _work_out(self, task: Task) -> Found: ...


class Column(CachedSource):
    """A column's cell in the task's rows or, with `[*]`, all of them."""

    def __init__(self, reader: ColumnReader, name: str, many: bool, as_files: bool) -> None:
        query = reader.query
        super().__init__((lambda task: query.relevant_cells(task.key)) if query.is_shared else None)
        self._reader, self._name, self._as_files = reader, name, as_files or name in reader.table.paths
        self.is_list, self.origin, self.is_labels = many, reader.table, not self._as_files

    def _work_out(self, task: Task) -> Found:
        reader = self._reader
        if not self.is_list:
            value = reader.files(reader.sole(task, as_files=True)) if self._as_files else reader.text(task)
            return Found(value)
        values = [reader.files(cell) if self._as_files else cell.text for cell in reader.cells(task)]
        items = [item for value in values for item in items_of(value)]
        return Found(ValueList(items, None in values), values.count(None))

    def why_absent(self, task: Task) -> str:
        cell = next((cell for cell in self._reader.cells(task) if not cell.text and cell.number), None)
        if not cell:
            return f'{task} has no {self._name}: table "{self._reader.table.name}" has no row for it'
        at = self._reader.table.part(cell.gained).position(cell.number)
        return f"{task} has no {self._name}: that cell is empty on line {at.line} of {at.file}"


class Reference(CachedSource):
    """An output of another step's tasks or, with `reader`, a column's value for each of them."""

    def __init__(self, matcher: Matcher, term: Term, at: Position, reader: ColumnReader | None) -> None:
        super().__init__(matcher.cache_key if matcher.is_shared else None)
        self._matcher, self._name, self._at, self._reader = matcher, term.name, at, reader
        self.is_list, self.origin, self.is_labels = term.many, matcher.target, reader is not None
        self._is_optional = not reader and matcher.target.declared.outputs[term.name].optional
        self._awaited: dict[Row, Group] = {}

    def _work_out(self, task: Task) -> Found:
        match = self._matcher.match(task)
        tasks, dropped = match.tasks, match.dropped
        if not tasks and not dropped:
            self._matcher.check_none(task)
        if len(tasks) > 1 and not self.is_list:
            each = f"one task for each {', '.join(task.step.each)}" if task.key else "one task"
            message = f'step "{task.step.name}" has {each}, but {task if task.key else "it"} has {len(tasks)}'
            hint = f"to take them all, write ${{{{ {self._matcher.target.name}.{self._name}[*] }}}}"
            raise user_error(f'{message} "{self._matcher.target.name}" tasks', self._at, hint)
        if self._is_optional and not all(one.result for one in tasks):
            raise Pending([self._awaited.setdefault(self._matcher.cache_key(task), Group(tasks))])
        if not self.is_list:
            return Found(self._value(tasks[0]) if tasks else None)
        values = [self._value(one) for one in tasks]
        present = [value for value in values if value is not None]
        gaps = len(values) - len(present)
        return Found(ValueList(present, bool(dropped or gaps)), gaps, dropped)

    def _value(self, task: Task) -> Value:
        if self._reader:
            return self._reader.text(task)
        is_missing = self._is_optional and task.result and self._name not in task.result.outputs
        return None if is_missing else OutputRef(task, self._name)

    def why_absent(self, task: Task) -> str:
        lacking = [one.name for one in self._matcher.match(task).tasks if self._value(one) is None]
        if not lacking:
            return self._matcher.why_none(task)
        return f"{abbreviate(lacking)} {'has no' if self._reader else 'did not write the optional output'} {self._name}"


@dataclass(slots=True)
class Scope:
    """One task's values so far, and the lists in them that must line up."""

    task: Task
    # How many more bytes of text and lists may be put together.
    room: int
    values: list[Value] = field(default_factory=list)
    lists: list[tuple[Source, Found, Placeholder]] = field(default_factory=list)

    def make_room(self, parts: Sequence[Value], at: Position, separator: str = "") -> None:
        """Raise an error if the text that these parts would be joined into is past a limit."""
        words, size = total_size(parts)
        check_size(words, size := size + words * len(separator), at)
        self.spend(size, at)

    def spend(self, size: int, at: Position) -> None:
        self.room -= size
        if self.room < 0:
            limit = f"{limits.BUILT_BYTES >> 30} GiB"
            raise too_large(f"the values of all tasks together expand to more than the limit of {limit}", at)

    def check_lists_line_up(self) -> None:
        """Raise an error if `?` dropped items from one of two lists that a script would pair by position."""
        for source, found, placeholder in self.lists:
            if found.gaps and (isinstance(source.origin, StepTasks) or not is_absent(found.value)):
                for other, labels, beside in self.lists:
                    is_beside = other.origin is source.origin and beside.label != placeholder.label
                    are_joined = _is_joined(placeholder) and _is_joined(beside)
                    is_paired = source.is_labels or other.is_labels or are_joined
                    if is_beside and is_paired and not is_absent(labels.value):
                        message = f"for {self.task}, ? shortened this list, so it no longer lines up with"
                        hint = "drop those rows with `when`, or let each file carry its own name"
                        raise user_error(f"{message} {beside.label}", placeholder.position, hint)


def _is_joined(placeholder: Placeholder) -> bool:
    """Return whether a placeholder uses `join`, as in `-1 a1,b1 -2 a2,b2`, where lists pair up by position."""
    return any(one.name == "join" for one in placeholder.filters)


class Choice:
    """A compiled placeholder: its first term that has a value, filtered. Absence is an error unless marked."""

    def __init__(self, placeholder: Placeholder, sources: Sequence[Source]) -> None:
        self._placeholder, self._sources = placeholder, sources
        last = placeholder.terms[-1]
        self._is_optional = last.optional or str(last) == NOTHING
        self.is_list = all(source.is_list for source in sources)
        self.growth = Growth(*map(max, zip(*(source.growth for source in sources), strict=True)))
        for one in placeholder.filters:
            self.is_list = one.name == "flag"
            self.growth = combined([self.growth], placeholder.position, 2 if self.is_list else 1)

    def evaluate(self, scope: Scope) -> Value:
        value = self._choose(scope)
        for one in self._placeholder.filters:
            if isinstance(value, dict):
                raise user_error(f"`{one.name}` takes a list, not a map", self._placeholder.position)
            if one.name == "lines":
                if any(isinstance(leaf, str) and "\n" in leaf for leaf in leaves([value])):
                    message = f"for {scope.task}, an item holds a line break, so `lines` would split it"
                    raise user_error(message, self._placeholder.position)
                value = Lines(value)
            elif is_absent(value):
                value = None if one.name == "join" else ValueList([])
            elif one.name == "flag":
                value = Flagged(value, one.word)
            elif isinstance(value, ValueList) and value.tasks:
                value = Joined(value, one.word)
            else:
                scope.make_room(items_of(value), self._placeholder.position, one.word)
                value = join(items_of(value), one.word)
            check_size(*size_of(value), self._placeholder.position)
        return value

    def _choose(self, scope: Scope) -> Value:
        task, placeholder, last = scope.task, self._placeholder, self._sources[-1]
        for source in self._sources:
            found = source.find(task, scope.values)
            may_be_absent = source is not last or self._is_optional
            # Where absence is allowed, a param set to "" counts as absent.
            value = None if may_be_absent and found.value == "" else found.value
            if source is not last and is_absent(value):
                continue
            if source is not last and (found.gaps or found.dropped):
                message = f"for {task}, the list before `or` is only partly there, so neither side is right"
                hint = "choose with `or` in a step that has a task for each"
                raise user_error(message, placeholder.position, hint)
            if not may_be_absent and (found.gaps or is_absent(value)):
                hint = f"if it may be absent, write ${{{{ {placeholder.label}? }}}}"
                reasons = ", and ".join(one.why_absent(task) for one in self._sources)
                raise user_error(reasons, placeholder.position, hint)
            if source.is_list and source.origin:
                scope.lists.append((source, found, placeholder))
            break
        return value
