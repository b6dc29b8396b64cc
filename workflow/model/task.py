"""Steps, their tasks and the values that tasks are given: the graph that a front end builds and the engine runs.

A value that refers to another task, such as `OutputRef`, is an edge of the graph. It is symbolic: its path and its
digest are filled in once that task has ended.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from itertools import repeat
from typing import Any, cast

from msgspec import Struct

from steps.attempt import Kind
from workflow.model.errors import Position
from workflow.model.names import encode, task_name, task_names
from workflow.model.records import Manifest, Result
from workflow.model.software import Software

# A table's cells: text, None if absent, or a row's number in the table's own numbering column.
Row = tuple[Any, ...]


class Output(Struct, frozen=True):
    """An output of a step. Its path is the value of the field `out.NAME`."""

    optional: bool = False
    temp: bool = False
    # For a value: its type.
    type: str = ""
    # It is a list of files: those that its field names, or those that match the pattern in its field.
    is_files: bool = False
    is_glob: bool = False


class Field(Struct, frozen=True):
    """The name of one of the values that each of a step's tasks has.

    The engine gives meaning to `out.NAME`, `env.NAME` and the keys of `Step.resources`; other labels are free.
    """

    label: str
    is_fingerprinted: bool = True


@dataclass(frozen=True)
class PythonCode:
    """The function of a Python step, or the class of an `iterate` step."""

    module: str
    name: str
    # Goes first on sys.path. None for an installed package.
    root: str | None
    # The text of the project's modules as they were fingerprinted, by absolute path.
    sources: dict[str, str] = field(repr=False)

    @property
    def is_built_in(self) -> bool:
        return self.root is None and self.module.startswith("steps.builtin.")


@dataclass(eq=False)
class Step:
    """What a step's tasks share. Attributes that have no comment are as the pipeline's keys of those names."""

    name: str
    # What its tasks do, as fingerprint entries: {"script": DIGEST}, for example.
    recipe: Manifest
    fields: Sequence[Field] = ()
    outputs: Mapping[str, Output] = field(default_factory=dict)
    # Those of them that other steps, tables or the published tree take.
    used_outputs: frozenset[str] = frozenset()
    # The names of the parts of its tasks' keys.
    each: tuple[str, ...] = ()
    # Its keys are only places in a list, so they are not fingerprinted, and a result follows its inputs to another key.
    is_positional: bool = False
    # The steps that it needs, each with the place that says so.
    needs: Mapping[str, Position | None] = field(default_factory=dict)
    # What must be written before all its tasks are known: names for messages, each with the step that writes it.
    awaits: Mapping[str, str] = field(default_factory=dict)
    # The steps from whose results the front end takes its tasks' keys or values.
    takes_values_from: frozenset[str] = frozenset()
    # The front end reads its results with `Frontend.accept`; and takes from them paths, which may be its inputs'.
    gives_tasks: bool = False
    gives_paths: bool = False
    # It is there for what it does outside its folder, so a copy of its result cannot stand in for running it.
    acts_elsewhere: bool = False
    # Its tasks run only when a task that is wanted needs them.
    on_demand: bool = False
    # The text of its script or modules, in which the engine looks for variables, paths and commands.
    code: str = ""
    # Whether its tasks can learn their own names, which their fingerprints leave out.
    uses_name: bool = False
    # Whether they are told their `memory`, and so may use as much as they get.
    uses_memory: bool = False
    function: PythonCode | None = None
    # The labels of the fields that are the function's arguments, less what comes up to the first dot.
    arguments: tuple[str, ...] = ()
    is_iterative: bool = False
    has_ranks: bool = False
    # The resources that it asks for, such as "cpus", each with the place that does.
    resources: Mapping[str, Position] = field(default_factory=dict)
    # The names of the variables that it sets, and the PATH if that is one: empty if it differs between tasks.
    env: tuple[str, ...] = ()
    own_path: str | None = None
    kind: Kind = Kind.STANDARD
    # Its results may be shared through the store. A profile may change `kind`, but not this.
    is_generator: bool = False
    always: bool = False
    retries: int = 0
    # It has `on_failure: skip`.
    skips_failures: bool = False
    # Whether a task of it can turn out, during a run, to be skipped; and to be removed.
    may_be_skipped: bool = False
    may_be_removed: bool = False
    pack: int | None = None
    secrets: tuple[str, ...] = ()
    tools: tuple[str, ...] = ()
    software: Software | None = None
    description: str = ""
    # Short lines on what is special about it, for plans, graphs and reports.
    notes: list[str] = field(default_factory=list)
    position: Position | None = None
    # The tasks that are known so far, by key.
    tasks: "dict[Row, Task]" = field(default_factory=dict, init=False)

    def task(self, key: tuple[str, ...] = (), rank: Row = ()) -> "Task":
        """Return the task with this key, which is made the first time. `rank` orders tasks for display."""
        if key not in self.tasks:
            self.tasks[key] = Task(self, key, rank)
        return self.tasks[key]

    def add_tasks(self, ranks: Mapping[tuple[str, ...], Row]) -> "list[Task]":
        """Make and return a task for each of these keys, which are new."""
        tasks = list(map(Task, repeat(self), ranks, ranks.values(), task_names(self.name, ranks)))
        self.tasks.update(zip(ranks, tasks, strict=True))
        return tasks

    @cached_property
    def root(self) -> "Later":
        """Stands for all its tasks, until the front end has expanded it."""
        return Later(self, {})

    @cached_property
    def places(self) -> dict[str, int]:
        """The index of each field in a task's values, by label."""
        return {one.label: place for place, one in enumerate(self.fields)}

    @cached_property
    def fingerprinted(self) -> list[int]:
        """The indexes of the fields that are in the fingerprint, sorted by label."""
        return [place for _, place in sorted(self.places.items()) if self.fields[place].is_fingerprinted]

    @cached_property
    def temp_outputs(self) -> frozenset[str]:
        return frozenset(name for name, output in self.outputs.items() if output.temp)


class State(Enum):
    """How far a node of the graph has come in this pass."""

    # No target needs it, so far.
    UNWANTED = auto()
    # It is wanted, and waits for the nodes that it needs.
    WAITING = auto()
    # It is ready, and whether it can be reused is being decided.
    JUDGING = auto()
    # It must run, and has been handed on for that.
    SUBMITTED = auto()
    # It succeeded or was reused. In a dry run: also if it would run, or might.
    DONE = auto()
    FAILED = auto()
    # It cannot run, because a node that it needs failed or its values could not be worked out.
    BLOCKED = auto()
    # Its failure is tolerated, or it needs a task whose failure is. Other tasks go on without it.
    SKIPPED = auto()
    # Its `when` turned out not to hold.
    REMOVED = auto()


# Looking a member up takes as long as the rest of making a task.
_UNWANTED = State.UNWANTED


class Node:
    """Something that can wait and be waited for: a task, a group of tasks, or tasks that are not known yet."""

    __slots__ = ("missing", "state", "waiters")

    def __init__(self) -> None:
        self.state = State.UNWANTED
        # How many nodes it still waits for, and those that wait for it.
        self.missing = 0
        self.waiters: list[Node] | None = None

    @property
    def is_gone(self) -> bool:
        """Whether it was left out of the run, so that its outputs are absent."""
        return self.state is State.SKIPPED or self.state is State.REMOVED

    @property
    def has_news(self) -> bool:
        """Whether values that were given before it ended must be worked out again."""
        return False


class Task(Node):
    """One run of a step, for one key. Its name is also the path of its results."""

    __slots__ = ("awaited", "gate", "key", "name", "needs", "rank", "result", "step", "values")

    def __init__(self, step: Step, key: tuple[str, ...], rank: Row, name: str = "") -> None:
        self.state, self.missing, self.waiters = _UNWANTED, 0, None
        self.step, self.key, self.name, self.rank = step, key, name or task_name(step.name, key), rank
        # One for each of its step's fields. None until it has been given them.
        self.values: Sequence[Value] | None = None
        self.needs: Sequence[Node] = ()
        # Those of its needs whose ending may change its values; and those that decide whether it is removed.
        self.awaited: Sequence[Node] = ()
        self.gate: Sequence[Node] = ()
        # Set once it is done, unless it is done only in a dry run.
        self.result: Result | None = None

    def give(self, values: "list[Value]", sources: Iterable[Node] = ()) -> None:
        """Set its values. It then needs the tasks that they refer to, and the `sources` that they were taken from."""
        self.values, self.needs = values, tuple(dict.fromkeys([*needs_of(values), *sources]))

    @property
    def has_news(self) -> bool:
        return self.result is not None or self.is_gone

    @property
    def lacks_values(self) -> bool:
        """Whether it has no values yet, or some that another task has yet to write."""
        return self.values is None or bool(
            self.awaited and any(type(one) is Awaited for one in leaves(self.values))
        )

    def value(self, label: str) -> "Value":
        assert self.values is not None
        return self.values[self.step.places[label]]

    def output_paths(self) -> dict[str, str]:
        """Return each output's path inside the task's folder. A folder's ends in "/", and a list's are joined."""
        return {name: ", ".join(map(str, items_of(self.value(f"out.{name}")))) for name in self.step.outputs}

    def __str__(self) -> str:
        named = ", ".join(f"{column} {cell}" for column, cell in zip(self.step.each, self.key, strict=True))
        return named or f'step "{self.step.name}"'

    def must_rebind(self) -> bool:
        """Return whether something that it awaits has news, so that its values may have changed."""
        return any(node.has_news for node in self.awaited)


class Group(Node):
    """A node that is done when all its tasks are done or gone. Many can wait for it at the cost of one edge each."""

    __slots__ = ("_has_news", "tasks")

    def __init__(self, tasks: Sequence[Task]) -> None:
        super().__init__()
        self.tasks = tasks
        self._has_news: bool | None = None

    @property
    def has_news(self) -> bool:
        if self._has_news is None and self.state is State.DONE:
            self._has_news = any(task.has_news for task in self.tasks)
        return bool(self._has_news)


class Later(Node):
    """The tasks of a step that are not known yet, and whose keys will have these cells."""

    __slots__ = ("cells", "step")

    def __init__(self, step: Step, cells: dict[str, str | None]) -> None:
        super().__init__()
        self.step, self.cells = step, cells

    def may_hold(self, parts: Sequence[str]) -> bool:
        """Return whether it could come to hold a task whose name has these parts after the step's."""
        pairs = zip(self.step.each, parts, strict=False)
        return all(encode(self.cells[column] or "") == part for column, part in pairs if column in self.cells)


class Pending(Exception):
    """Raised by a front end when its answer depends on what these nodes have yet to write."""

    def __init__(self, nodes: Sequence[Node]) -> None:
        self.nodes = nodes


class LeftOut(Exception):
    """Raised by a front end for a task that needs the skipped task `cause` or, with none, whose `when` fails."""

    def __init__(self, cause: Task | None = None) -> None:
        self.cause = cause


class File(Struct, frozen=True, gc=False):
    """An input file or folder that no task wrote, or a URL."""

    path: str
    named_at: Position | None = None
    tracked: bool = True


class OutputRef(Struct, frozen=True, gc=False):
    """One output of another task."""

    task: Task
    output: str


class OutputFileRef(Struct, frozen=True, gc=False):
    """A file or folder among another task's results: an item of a list, or one that a table which it wrote names."""

    task: Task
    path: str
    files: tuple[str, ...]
    # The outputs that it is part of.
    outputs: tuple[str, ...]


class Awaited(Struct, frozen=True, gc=False):
    """Stands for what is known only once another task has ended: a value, a list's files, or with no `output` a label."""

    task: Task
    output: str = ""


class AfterRef(Struct, frozen=True, gc=False):
    """For `after`: stands for one particular run of another task, and for none of its files."""

    task: Task


class RuntimeValue(Struct, frozen=True, gc=False):
    """A value such as `task.cpus`, which is known only for an attempt and is not fingerprinted."""

    name: str


class Joined(Struct, frozen=True):
    """Values joined into one word."""

    parts: "Value"
    separator: str


class Flagged(Struct, frozen=True):
    """Values, each with a flag before it."""

    parts: "Value"
    flag: str


class Lines(Struct, frozen=True):
    """Values written to a file, one a line. It stands for that file's path."""

    parts: "Value"


class ValueList(Group):
    """A list of values. Tasks that gather the same list share it, as one node with one digest."""

    __slots__ = ("is_partial", "items", "size")

    def __init__(self, items: Sequence["Value"], is_partial: bool = False) -> None:
        found = items if set(map(type, items)).isdisjoint(_NESTED) else leaves(items, set())
        producers = [leaf.task for leaf in found if isinstance(leaf, _FROM_A_TASK)]
        super().__init__(list(dict.fromkeys(producers)))
        self.items, self.is_partial = items, is_partial
        # Its words and bytes, once a front end has measured it.
        self.size: tuple[int, int] | None = None


Leaf = str | File | OutputRef | OutputFileRef | Awaited | AfterRef | RuntimeValue
# None is absent.
Value = Leaf | ValueList | Joined | Flagged | Lines | dict[str, "Value"] | None

# Made once: `A | B` inside a call would be built again for every value of every task.
_WRAPPERS = (Joined, Flagged, Lines)
_NESTED = (*_WRAPPERS, ValueList, dict)
_OF_A_TASK = (OutputRef, OutputFileRef, Awaited)
_FROM_A_TASK = (*_OF_A_TASK, AfterRef)
_FILES = (File, OutputRef, OutputFileRef)


def leaves(values: Iterable[Value], seen: set[ValueList] | None = None) -> Iterator[Leaf]:
    """Yield the plain values inside these, at any depth. A list in `seen` is skipped, and any other is added to it."""
    for value in values:
        if not isinstance(value, _NESTED):
            if value is not None:
                yield value
        elif isinstance(value, ValueList):
            if seen is None or value not in seen:
                if seen is not None:
                    seen.add(value)
                yield from leaves(value.items, seen)
        else:
            yield from leaves(value.values() if isinstance(value, dict) else [value.parts], seen)


def needs_of(values: Iterable[Value]) -> Iterator[Node]:
    """Yield the tasks and lists that these values refer to."""
    for value in values:
        if isinstance(value, str):
            continue
        if isinstance(value, _OF_A_TASK):
            yield value.task
        elif isinstance(value, ValueList):
            if value.tasks:
                yield value
        elif isinstance(value, _WRAPPERS):
            yield from needs_of([value.parts])
        elif isinstance(value, dict):
            yield from needs_of(value.values())


def give_all(tasks: Sequence[Task], columns: Sequence[Sequence[Value]]) -> None:
    """Do as `Task.give` for many tasks. Each field has a column, whose values are leaves of one type."""
    producers: list[list[Task]] = []
    for column in columns:
        if isinstance(column[0], OutputRef):
            found = [one.task for one in cast("Sequence[OutputRef]", column)]
            producers += [found] if found not in producers else []
    needs = zip(*producers, strict=True) if producers else repeat((), len(tasks))
    for task, values, own in zip(tasks, zip(*columns, strict=True), needs, strict=True):
        task.values, task.needs = values, own


def input_files(tasks: Iterable[Task]) -> list[File]:
    """Return the files that these tasks are given and that no task writes. A list that several share is taken once."""
    files: list[File] = []
    seen, kinds = set[ValueList](), {File, *_NESTED}
    for value in [value for task in tasks for value in task.values or () if type(value) in kinds]:
        if type(value) is File:
            files.append(value)
        else:
            files += (leaf for leaf in leaves([value], seen) if type(leaf) is File)
    return files


def tasks_in(nodes: Iterable[Node]) -> list[Task]:
    """Return the tasks that these nodes are, or hold."""
    members = (node.tasks if isinstance(node, Group) else [node] for node in nodes)
    return list(dict.fromkeys(one for some in members for one in some if isinstance(one, Task)))


def outputs_used(task: Task) -> Iterator[tuple[Task, str]]:
    """Yield each output of another task that a task's values refer to."""
    for leaf in leaves(task.values or ()):
        if isinstance(leaf, OutputRef | Awaited):
            yield leaf.task, leaf.output
        elif isinstance(leaf, OutputFileRef):
            yield from ((leaf.task, output) for output in leaf.outputs)


def is_absent(value: Value) -> bool:
    return value is None or (isinstance(value, ValueList) and not value.items)


def items_of(value: Value) -> Sequence[Value]:
    return value.items if isinstance(value, ValueList) else () if value is None else (value,)


def join(parts: Sequence[Value], separator: str = "") -> Value:
    texts = [part for part in parts if isinstance(part, str)]
    return separator.join(texts) if len(texts) == len(parts) else Joined(ValueList(parts), separator)


def file_leaves(task: Task) -> list[File | OutputRef | OutputFileRef]:
    """Return a task's input files, in an order that only a change of its fingerprint can alter."""
    values = task.values or ()
    ordered = [values[place] for place in task.step.fingerprinted] if values else ()
    return [leaf for leaf in leaves(ordered) if isinstance(leaf, _FILES)]
