"""How large values grow. Names that repeat other names, and chains of filters, can double a value at each turn."""

from collections.abc import Iterable
from typing import NamedTuple

from workflow.model import limits
from workflow.model.errors import PipelineError, Position, Problem
from workflow.model.task import File, Flagged, Joined, Lines, OutputRef, Value, ValueList

# What an item costs beside its text, in bytes.
ITEM = 16


class TooLarge(PipelineError):
    """A value is past a limit. The step's other tasks are not tried, since each would be as slow to refuse."""


def too_large(message: str, at: Position) -> TooLarge:
    hint = "look for names or filters that repeat each other; keep long text in a file, and pass its path"
    return TooLarge(Problem(message, at, hint))


class Growth(NamedTuple):
    """What the pipeline's text shows of a value: the pieces that it has with all names put in, and their nesting."""

    pieces: int = 1
    depth: int = 0


def combined(parts: Iterable[Growth], at: Position, times: int = 1) -> Growth:
    """Return the growth of a value that holds each of these parts so many times. Raise if it is past a limit."""
    parts = list(parts) or [Growth()]
    whole = Growth(times * sum(part.pieces for part in parts), 1 + max(part.depth for part in parts))
    if whole.pieces > limits.VALUE_PIECES:
        raise too_large(f"this value expands to more than the limit of {limits.VALUE_PIECES:,} pieces", at)
    if whole.depth > limits.VALUE_DEPTH:
        raise too_large(f"this value is nested more deeply than the limit of {limits.VALUE_DEPTH} levels", at)
    return whole


def size_of(value: Value) -> tuple[int, int]:
    """Return about how many words and bytes a value has when it is written out, without writing it."""
    if isinstance(value, str):
        return 1, len(value)
    if isinstance(value, OutputRef):
        return 1, ITEM
    if isinstance(value, ValueList):
        if value.size is None:
            value.size = total_size(value.items)
        return value.size
    if isinstance(value, File):
        return 1, len(value.path)
    if isinstance(value, dict):
        return total_size(value.values())
    if not isinstance(value, Joined | Flagged | Lines):
        return 1, ITEM
    words, size = size_of(value.parts)
    if isinstance(value, Flagged):
        return 2 * words, size + words * len(value.flag)
    return 1, size + words * (len(value.separator) if isinstance(value, Joined) else 1)


def total_size(values: Iterable[Value]) -> tuple[int, int]:
    words = size = 0
    for value in values:
        more = size_of(value)
        words, size = words + more[0], size + more[1]
    return words, size


def check_size(words: int, size: int, at: Position) -> None:
    if size + words * ITEM > limits.VALUE_BYTES:
        raise too_large(f"this value expands to more than the limit of {limits.VALUE_BYTES >> 20} MiB", at)
