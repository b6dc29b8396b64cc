"""Arguments become what their annotations say, or the error names the one that cannot."""

import datetime
import enum
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NewType, Optional, TypedDict

import msgspec
import pytest

from steps.python.conversion import ConversionError, convert


class Strand(enum.Enum):
    FORWARD = "+"
    REVERSE = "-"


@dataclass
class Trim:
    quality: int
    adapter: str = "AGATC"


class Span(NamedTuple):
    start: int
    end: int


class Limits(TypedDict):
    depth: float


@pytest.mark.parametrize(
    ("value", "annotation", "expected"),
    [
        ("010", Any, "010"),
        ("010", str, "010"),
        ("010", int, 10),
        ("-1_000", int, -1000),
        ("1e6", int, 1_000_000),
        ("9" * 30, int, int("9" * 30)),
        (".5", float, 0.5),
        ("3", float, 3.0),
        ("No", bool, False),
        ("false", bool, False),
        ("1", bool, True),
        ("ACGT", bytes, b"ACGT"),
        ("1.10", Decimal, Decimal("1.10")),
        ("1/3", Fraction, Fraction(1, 3)),
        ("2024-02-29", datetime.date, datetime.date(2024, 2, 29)),
        (None, int, None),
        ("5", Optional[int], 5),  # noqa: UP045
        ("auto", int | Literal["auto"], "auto"),
        ("2", Literal[1, 2], 2),
        ("-", Strand, Strand.REVERSE),
        ("FORWARD", Strand, Strand.FORWARD),
        ("7", NewType("Depth", int), 7),
        ("7", Annotated[int, "a note"], 7),
        (["7"], "list[int] | None", [7]),
        (Path("/a"), Any, Path("/a")),
        (Path("/a"), str, "/a"),
        (Path("/a"), str | Path, Path("/a")),
        ("a", Path, Path("a")),
        (["1", None], Sequence[int | None], [1, None]),
        (["1", "2"], tuple[int, ...], (1, 2)),
        (["1", "2"], tuple[str, float], ("1", 2.0)),
        (["1", "1"], set[int], {1}),
        ({"1": ["2"]}, Mapping[int, list[float]], {1: [2.0]}),
        ({"quality": "20"}, Trim, Trim(20)),
        ({"start": "1", "end": "9"}, Span, Span(1, 9)),
        ({"depth": "3"}, Limits, {"depth": 3.0}),
    ],
)
def test_values_are_converted(value, annotation, expected):
    assert repr(convert(value, annotation, {})) == repr(expected)


@pytest.mark.parametrize(
    ("value", "annotation", "message"),
    [
        ("1.5", int, '"x" must be a whole number, not "1.5"'),
        ("1,5", float, '"x" must be a number'),
        ("maybe", bool, '"x" must be true, false, yes or no'),
        ("1/0", Fraction, '"x" must be a Fraction'),
        ("abc", deque, '"x" must be a deque'),
        ("abc", list[str], '"x" must be a list, not "abc"'),
        ([Path("a")], Path, '"x" must be a path, not a list'),
        (["1", "b"], list[int] | None, '"x[1]" must be a whole number'),
        (["1"], tuple[int, int], "must have 2 items, not 1"),
        ("up", Strand, "must be one of +, -, FORWARD, REVERSE"),
        ({"quality": "1", "adaptor": "A"}, Trim, 'has no field "adaptor"; Trim has quality, adapter'),
        ({}, Limits, 'needs the field "depth"'),
        ("0", Annotated[int, msgspec.Meta(gt=0)], "is out of range"),
    ],
)
def test_nothing_is_rounded_split_or_dropped(value, annotation, message):
    with pytest.raises(ConversionError) as caught:
        convert(value, annotation, {})
    assert message in caught.value.about("x")
