"""The value of a placeholder for a task. Each term is a `Source`, and a `Choice` applies `or`, `?` and filters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

from msgspec import Struct

from workflow.model import limits
from workflow.model.errors import PipelineError, Position, Problem, user_error
from workflow.model.task import (
    File,
    Flagged,
    Joined,
    LeftOut,
    Lines,
    Node,
    OutputRef,
    Pending,
    Row,
    RuntimeValue,
    Task,
    Value,
    ValueList,
    is_absent,
    items_of,
    join,
    leaves,
    needs_of,
)
from workflow.yaml.syntax.placeholders import NOTHING, Placeholder
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.growth import Growth, check_size, combined, size_of, too_large, total_size
from workflow.yaml.tasks.matching import ColumnReader


class AbsentError(PipelineError):
    """A value is absent, and its placeholder does not say what should then happen."""


class Found(Struct, frozen=True):
    """The value of one term for one task."""

    value: Value
    # For a list: how many absent items it has lost, and how many tasks `when` removed from it.
    gaps: int = 0
    dropped: int = 0
    # For a list: how many tasks or rows it matched, and the keys of those that were left out during the run.
    matched: int = 0
    lost: tuple[Row, ...] = ()
    # The nodes that it was taken from, where the value does not show them; and those that may yet change it.
    sources: Sequence[Node] = ()
    awaited: Sequence[Node] = ()
    # A skipped task that it lacks.
    cause: Task | None = None
    # The lists that went into it.
    lists: "Sequence[Listed]" = ()


class Listed(NamedTuple):
    """A list among a task's values, with where it is from and where it is written."""

    source: "Source"
    found: Found
    placeholder: Placeholder


class Scope(Struct):
    """The state of working out one task's values: those so far, what they came from (see `Found`), and the size left."""

    task: Task
    # How many more bytes of text and lists may be put together.
    room: int = limits.BUILT_BYTES
    # For publishing: a value stands for its file, and nothing is waited for.
    wants_files: bool = False
    values: list[Value] = []
    lists: list[Listed] = []
    sources: tuple[Node, ...] = ()
    awaited: tuple[Node, ...] = ()
    cause: Task | None = None
    # If this is a list, a reference that must wait adds the task that it is likely to find.
    likely: list[Task] | None = None

    def note(self, found: Found) -> None:
        self.sources, self.awaited = (*self.sources, *found.sources), (*self.awaited, *found.awaited)
        self.cause = self.cause or found.cause
        self.lists += found.lists

    def found(self, value: Value) -> Found:
        """Return a value that was worked out in this scope, for use in another."""
        dropped = int(isinstance(value, ValueList) and value.is_partial)
        return Found(value, 0, dropped, 0, (), self.sources, self.awaited, self.cause, self.lists)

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
        """Raise an error if one of two lists that a script would pair by position has lost items."""
        for one in self.lists:
            source, found, placeholder = one
            if found.gaps and (isinstance(source.origin, StepTasks) or not is_absent(found.value)):
                for other in self.lists:
                    is_beside = (
                        other.source.origin is source.origin and other.placeholder.label != placeholder.label
                    )
                    is_paired = _are_paired(one, other) or source.is_values != other.source.is_values
                    if is_beside and is_paired and not is_absent(other.found.value):
                        message = f"for {self.task}, ? shortened this list, so it no longer lines up with"
                        hint = "drop those rows with `when`, or let each file carry its own name"
                        raise user_error(f"{message} {other.placeholder.label}", placeholder.position, hint)
            if found.lost and not (source.is_labels or is_absent(found.value)):
                self._check_after_loss(one)

    def _check_after_loss(self, short: Listed) -> None:
        source, found, placeholder = short
        if any(one.source.is_labels and one.source.origin is source.origin for one in self.lists):
            return
        for other in self.lists:
            is_same_loss = found.lost == other.found.lost
            is_beside = other.source.origin is not source.origin and other.found.matched == found.matched
            if is_beside and _are_paired(short, other) and not is_same_loss:
                assert isinstance(source.origin, StepTasks)
                message = f"tasks were left out of this list, so it no longer lines up with {other.placeholder.label}"
                label = f"${{{{ {source.origin.name}.{next(iter(source.origin.each), 'sample')}[*] }}}}"
                raise user_error(
                    message, placeholder.position, f"label each list by its own step, as in {label}"
                )


def _are_paired(one: Listed, other: Listed) -> bool:
    """Return whether one list labels the other, or both use `join`, as in `-1 a1,b1 -2 a2,b2`."""
    are_joined = all(any(it.name == "join" for it in each.placeholder.filters) for each in (one, other))
    return one.source.is_labels or other.source.is_labels or are_joined


class NotPlain(Exception):
    """A value is absent, is a list or may yet change, so its step's tasks must be bound one by one."""


class Batch(Struct):
    """The state of working out the values of all a step's tasks at once: a column for each field so far."""

    tasks: Sequence[Task]
    # One for all the tasks. Only its `room` is kept up.
    scope: Scope
    columns: list[list[Value]] = []


def _not_plain(batch: Batch) -> list[Value]:
    raise NotPlain


class Formula(NamedTuple):
    """A compiled template. `is_list` is true if it is known, before any task, to give a list."""

    evaluate: Callable[[Scope], Value]
    is_list: bool = False
    growth: Growth = Growth()
    # Gives what `evaluate` would for each task, far sooner, if each has one word or file. Or raises NotPlain.
    for_all: Callable[[Batch], list[Value]] = _not_plain


def fixed(value: Value) -> Formula:
    return Formula(lambda _: value, for_all=lambda batch: [value] * len(batch.tasks))


def of_parts(
    parts: Sequence[Formula], put_together: Callable[[Scope, Sequence[Value]], Value], at: Position
) -> Formula:
    """Return the formula for one word that is made of the values of others."""

    def for_all(batch: Batch) -> list[Value]:
        rows = zip(*(part.for_all(batch) for part in parts), strict=True)
        return _plain([put_together(batch.scope, values) for values in rows])

    growth = combined((part.growth for part in parts), at)
    return Formula(
        lambda scope: put_together(scope, [part.evaluate(scope) for part in parts]), False, growth, for_all
    )


def _plain(values: list[Value]) -> list[Value]:
    if len(kinds := set(map(type, values))) != 1 or not kinds <= {str, File, OutputRef, RuntimeValue}:
        raise NotPlain
    return values


class Source(ABC):
    """A compiled term of a placeholder."""

    is_list = False
    growth = Growth()
    # The step or table that a list comes from. Lists of one origin line up, and text may label the others.
    origin: object = None
    is_labels = False
    # It has one value for each task, which may serve as a label too.
    is_values = False

    @abstractmethod
    def find(self, scope: Scope) -> Found:
        """Return the term's value for a task."""

    @abstractmethod
    def why_absent(self, task: Task) -> str:
        """Return the reason, for an error message, that the task has no value."""

    def find_all(self, batch: Batch) -> list[Value]:
        """Return the term's value for each task. Raises NotPlain if one is incomplete, or may yet change."""
        values, scope = [], batch.scope
        for scope.task in batch.tasks:
            found = self.find(scope)
            if found.sources or found.awaited or found.lists or found.cause or found.gaps or found.dropped:
                raise NotPlain
            values.append(found.value)
        return values


class Constant(Source):
    """A term that is the same for every task: a literal, a param, or `task.cpus` and its like."""

    def __init__(self, value: Value, reason: str = "") -> None:
        self._found, self._reason, self.is_list = Found(value), reason, isinstance(value, ValueList)

    def find(self, scope: Scope) -> Found:
        return self._found

    def find_all(self, batch: Batch) -> list[Value]:
        return [self._found.value] * len(batch.tasks)

    def why_absent(self, task: Task) -> str:
        return self._reason


class Alias(Source):
    """The value of `in.x`, `with.x` or `out.x`, which is an earlier field."""

    def __init__(
        self, label: str, place: int, is_list: bool, growth: Growth, convert: Callable[[Value], Value] | None
    ) -> None:
        self.growth = growth
        self._label, self._place, self.is_list, self._convert = label, place, is_list, convert

    def find(self, scope: Scope) -> Found:
        value = scope.values[self._place]
        is_partial = isinstance(value, ValueList) and value.is_partial
        return Found(self._convert(value) if self._convert else value, dropped=int(is_partial))

    def find_all(self, batch: Batch) -> list[Value]:
        values = batch.columns[self._place]
        return list(map(self._convert, values)) if self._convert else values

    def why_absent(self, task: Task) -> str:
        return f"{task} has no {self._label}"


class CachedSource(Source):
    """A term whose value is shared by tasks with one cache key, so a list is one node however many gather it."""

    def __init__(self, cache_key: Callable[[Task], Row] | None) -> None:
        self._cache_key = cache_key
        self._answers: dict[Row, Found] = {}

    def find(self, scope: Scope) -> Found:
        if not self._cache_key or scope.wants_files:
            return self._work_out(scope)
        key = self._cache_key(scope.task)
        found = self._answers.get(key)
        if found is None or (found.awaited and any(node.has_news for node in found.awaited)):
            found = self._work_out(scope)
            if items_of(found.value):
                self._answers[key] = found
        return found

    @abstractmethod
    def _work_out(self, scope: Scope) -> Found: ...


class Column(CachedSource):
    """A column's cell in the task's rows or, with `[*]`, all of them."""

    def __init__(self, reader: ColumnReader, name: str, many: bool, as_files: bool) -> None:
        query = reader.query
        super().__init__((lambda task: query.relevant_cells(task.key)) if query.is_shared else None)
        self._reader, self._name, self._as_files = reader, name, as_files or name in reader.table.paths
        self.is_list, self.origin, self.is_labels = many, reader.table, not self._as_files

    def _work_out(self, scope: Scope) -> Found:
        reader, task = self._reader, scope.task
        if not self.is_list:
            value = reader.files(reader.sole(task, as_files=True)) if self._as_files else reader.text(task)
            return Found(value)
        values = [reader.files(cell) if self._as_files else cell.text for cell in reader.cells(task)]
        items = [item for value in values for item in items_of(value)]
        return Found(ValueList(items, None in values), values.count(None), matched=len(values))

    def find_all(self, batch: Batch) -> list[Value]:
        return self._reader.of_all(batch.tasks, self._as_files) or super().find_all(batch)

    def why_absent(self, task: Task) -> str:
        cell = next((cell for cell in self._reader.cells(task) if not cell.text and cell.number), None)
        if not cell:
            return f'{task} has no {self._name}: table "{self._reader.table.name}" has no row for it'
        at = self._reader.table.part(cell.gained).position(cell.number)
        return f"{task} has no {self._name}: that cell is empty on line {at.line} of {at.file}"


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

    def for_all(self, batch: Batch) -> list[Value]:
        if self._placeholder.filters or self._sources[0].is_list:
            raise NotPlain
        values = _plain(self._sources[0].find_all(batch))
        if type(values[0]) is str and "" in values:
            raise NotPlain
        return values

    def _choose(self, scope: Scope) -> Value:
        task, placeholder, last = scope.task, self._placeholder, self._sources[-1]
        for source in self._sources:
            found = source.find(scope)
            if found.sources or found.lists:
                scope.note(found)
            may_be_absent = source is not last or self._is_optional
            # Where absence is allowed, a param set to "" counts as absent.
            value = None if may_be_absent and found.value == "" else found.value
            if source is not last and is_absent(value):
                continue
            if source is not last and found.awaited and any(needs_of(self._later(source, scope))):
                raise Pending(found.awaited)
            is_short = (
                source is not last and found.cause and not all(map(is_absent, self._later(source, scope)))
            )
            if source is not last and (found.gaps or found.dropped or (is_short and source.is_list)):
                message = f"for {task}, the list before `or` is only partly there, so neither side is right"
                hint = "choose with `or` in a step that has a task for each"
                raise user_error(message, placeholder.position, hint)
            if not may_be_absent and (found.gaps or is_absent(value)):
                if scope.cause and is_absent(value):
                    raise LeftOut(scope.cause)
                hint = f"if it may be absent, write ${{{{ {placeholder.label}? }}}}"
                reasons = ", and ".join(one.why_absent(task) for one in self._sources)
                raise AbsentError(Problem(reasons, placeholder.position, hint))
            if source.is_list and source.origin:
                scope.lists.append(Listed(source, found, placeholder))
            break
        return value

    def _later(self, chosen: Source, scope: Scope) -> Iterator[Value]:
        """Yield the values of the alternatives after the chosen one, which may be needed if that is left out."""
        for source in () if scope.wants_files else self._sources[self._sources.index(chosen) + 1 :]:
            with suppress(PipelineError, LeftOut):
                yield source.find(scope).value
