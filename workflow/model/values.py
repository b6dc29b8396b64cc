"""What placeholders stand for. Paths and digests are put in later, when the upstream tasks have ended."""

from collections.abc import Iterable, Iterator, Sequence

from msgspec import Struct

from workflow.model.errors import Position
from workflow.model.task import Group, Node, Task


class File(Struct, frozen=True, gc=False):
    """A file or folder that no task wrote."""

    path: str
    named_at: Position
    tracked: bool = True


class Made(Struct, frozen=True, gc=False):
    task: Task
    output: str


class Member(Struct, frozen=True, gc=False):
    """A file or folder among a task's results, named in a table that the task wrote."""

    task: Task
    path: str
    files: tuple[str, ...]
    # The outputs that it is part of.
    outputs: tuple[str, ...]


class Ran(Struct, frozen=True, gc=False):
    """For `after`: that this task ran, and which time."""

    task: Task


class Given(Struct, frozen=True, gc=False):
    """`task.cpus` and its like, which each attempt is given."""

    name: str


class Joined(Struct, frozen=True):
    parts: "Value"
    separator: str


class Flagged(Struct, frozen=True):
    parts: "Value"
    flag: str


class Lines(Struct, frozen=True):
    parts: "Value"


class Many(Group):
    """A list. Tasks that gather the same one share it, as one node with one digest."""

    __slots__ = ("is_partial", "items")

    def __init__(self, items: Sequence["Value"], is_partial: bool = False) -> None:
        producers = (leaf.task for leaf in leaves(items) if isinstance(leaf, Made | Member | Ran))
        super().__init__(list(dict.fromkeys(producers)))
        self.items, self.is_partial = items, is_partial


Leaf = str | File | Made | Member | Ran | Given
# None is absent.
Value = Leaf | Many | Joined | Flagged | Lines | dict[str, "Value"] | None

# Made once: `A | B` inside a call would be built again for every value of every task.
_WRAPPERS = (Joined, Flagged, Lines)
_NESTED = (*_WRAPPERS, Many, dict)
_OF_A_TASK = (Made, Member)
_FILES = (File, Made, Member)


def leaves(values: Iterable[Value], seen: set[Many] | None = None) -> Iterator[Leaf]:
    """With `seen`, a list that it holds is passed over."""
    for value in values:
        if not isinstance(value, _NESTED):
            if value is not None:
                yield value
        elif isinstance(value, Many):
            if seen is None or value not in seen:
                if seen is not None:
                    seen.add(value)
                yield from leaves(value.items, seen)
        else:
            yield from leaves(value.values() if isinstance(value, dict) else [value.parts], seen)


def needs_of(values: Iterable[Value]) -> Iterator[Node]:
    for value in values:
        if isinstance(value, str):
            continue
        if isinstance(value, _OF_A_TASK):
            yield value.task
        elif isinstance(value, Many):
            if value.tasks:
                yield value
        elif isinstance(value, _WRAPPERS):
            yield from needs_of([value.parts])
        elif isinstance(value, dict):
            yield from needs_of(value.values())


def outputs_used(task: Task) -> Iterator[tuple[Task, str]]:
    for leaf in leaves(task.values or ()):
        if isinstance(leaf, Made):
            yield leaf.task, leaf.output
        elif isinstance(leaf, Member):
            yield from ((leaf.task, output) for output in leaf.outputs)


def is_absent(value: Value) -> bool:
    return value is None or (isinstance(value, Many) and not value.items)


def items_of(value: Value) -> Sequence[Value]:
    return value.items if isinstance(value, Many) else () if value is None else (value,)


def join(parts: Sequence[Value], separator: str = "") -> Value:
    texts = [part for part in parts if isinstance(part, str)]
    return separator.join(texts) if len(texts) == len(parts) else Joined(Many(parts), separator)


def file_leaves(task: Task) -> list[File | Made | Member]:
    """In an order that only a change of fingerprint can alter."""
    values = task.values or ()
    ordered = [values[place] for place in task.step.binder.fingerprinted] if values else ()
    return [leaf for leaf in leaves(ordered) if isinstance(leaf, _FILES)]
