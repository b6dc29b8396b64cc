"""The parser of `when`, which it compiles into a test of a row's cells."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from workflow.model import limits
from workflow.model.errors import Position, user_error
from workflow.model.units import parse_number
from workflow.yaml.syntax.document import Scalar
from workflow.yaml.syntax.params import Param, find_param
from workflow.yaml.syntax.placeholders import Tokens

Cells = Sequence[str | None]
Test = Callable[[Cells], bool]
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FALSE = ("", "false", "no", "0")
_FORMS = "write it like: status == '1' and (depth >= 10 or tissue in ['blood', 'skin']) and not params.fast"


@dataclass(frozen=True)
class When:
    """A compiled `when`. `holds` takes the cells of `columns`, and returns whether the row is kept."""

    columns: tuple[str, ...]
    holds: Test
    position: Position
    # (column, text) of each test for equality, and (column, column) of each <, <=, > and >=.
    texts: tuple[tuple[str, str], ...]
    ordered: tuple[tuple[str, str], ...]
    # Those of `ordered` that are ordered as text even where both cells are numbers. Filled once tables are read.
    paired: set[tuple[str, str]]


@dataclass(frozen=True)
class _Operand:
    """One side of a comparison. `is_truth` marks the words true and false, and `text` is set if it was quoted."""

    name: str
    read: Callable[[Cells], str | None]
    is_number: bool = False
    is_truth: bool = False
    text: str | None = None


def parse_when(scalar: Scalar, params: Mapping[str, Param]) -> When:
    if "${{" in scalar.text:
        raise user_error("`when` takes no ${{ }}", scalar.position, _FORMS)
    parser = _Parser(Tokens(scalar.text, scalar.position, _FORMS), params)
    test = parser.either(0)
    parser.tokens.finish()
    return When(
        tuple(parser.columns),
        test,
        scalar.position,
        tuple(parser.texts),
        tuple(parser.ordered),
        parser.paired,
    )


class _Parser:
    """A recursive-descent parser. `either` reads `or`, `_both` reads `and`, and `_single` reads one test."""

    def __init__(self, tokens: Tokens, params: Mapping[str, Param]) -> None:
        self.tokens, self._params = tokens, params
        self.columns: dict[str, int] = {}
        self.texts: list[tuple[str, str]] = []
        self.ordered: list[tuple[str, str]] = []
        self.paired: set[tuple[str, str]] = set()

    def either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self.tokens.skip("or"):
            tests.append(self._both(depth))
        return tests[0] if len(tests) == 1 else lambda cells: any(test(cells) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self._single(depth)]
        while self.tokens.skip("and"):
            tests.append(self._single(depth))
        return tests[0] if len(tests) == 1 else lambda cells: all(test(cells) for test in tests)

    def _single(self, depth: int) -> Test:
        tokens = self.tokens
        if depth > limits.NESTING:
            message = f"this is nested deeper than the limit of {limits.NESTING} levels"
            raise user_error(message, tokens.position)
        if tokens.skip("not"):
            return _negated(self._single(depth + 1))
        if tokens.skip("("):
            test = self.either(depth + 1)
            tokens.require(")")
            return test
        left = self._operand()
        for mark in ("==", "!=", *_ORDERINGS):
            if tokens.skip(mark):
                return self._comparison(left, mark, self._operand())
        if tokens.skip("not"):
            tokens.require("in")
            return _negated(self._membership(left))
        if tokens.skip("in"):
            return self._membership(left)
        if tokens.skip("="):
            raise user_error("a comparison is written ==", tokens.position, _FORMS)
        if left.name not in self.columns and not left.name.startswith("params.") and not left.is_truth:
            hint = "for several, write: sample in ['a', 'b']"
            raise user_error(f"{left.name} alone is not a test", tokens.position, hint)
        return lambda cells: _holds(left, cells)

    def _membership(self, left: _Operand) -> Test:
        tokens = self.tokens
        if tokens.next.kind == "name" and tokens.next.value.startswith("params."):
            param = self._param(tokens.take("name", wanted="a list").value)
            if param.type != "list":
                hint = "give it `type: list`"
                raise user_error(f"params.{param.name} is not a list", tokens.position, hint)
            options = [_constant(word) for word in param.words]
        else:
            tokens.require("[")
            options = []
            while not tokens.skip("]"):
                options.append(self._operand())
                if tokens.next.value != "]":
                    tokens.require(",")
        tests = [self._comparison(left, "==", option) for option in options]
        return lambda cells: any(test(cells) for test in tests)

    def _operand(self) -> _Operand:
        token = self.tokens.take("name", "text", "number", wanted="a column, a param, 'text' or a number")
        if token.kind != "name":
            is_number = token.kind == "number"
            return replace(_constant(token.value, is_number), text=None if is_number else token.value)
        if token.value.lower() in ("true", "false"):
            return replace(_constant(token.value), is_truth=True)
        if token.value.startswith("params."):
            param = self._param(token.value)
            text = " ".join(param.words) or None
            return _Operand(token.value, lambda _: text, param.type in ("int", "float"))
        place = self.columns.setdefault(token.value, len(self.columns))
        return _Operand(token.value, operator.itemgetter(place))

    def _param(self, name: str) -> Param:
        return find_param(self._params, name.removeprefix("params."), self.tokens.position)

    def _comparison(self, left: _Operand, mark: str, right: _Operand) -> Test:
        position, as_numbers = self.tokens.position, left.is_number or right.is_number

        def read(operand: _Operand, cells: Cells) -> Any:
            text = operand.read(cells) or None
            try:
                return parse_number(text) if as_numbers and text else text
            except ValueError:
                hint = "mend the cell, or put the number in quotes to compare as text"
                message = f'{operand.name} is "{text}", which is not a number'
                raise user_error(message, position, hint) from None

        if left.is_truth or right.is_truth:
            if mark in _ORDERINGS:
                raise user_error("true and false have no order", position, "use == or !=")
            return lambda cells: (_holds(left, cells) == _holds(right, cells)) == (mark == "==")
        if mark not in _ORDERINGS:
            for one, other in ((left, right), (right, left)):
                if other.text and one.name in self.columns:
                    self.texts.append((one.name, other.text))
            return lambda cells: (read(left, cells) == read(right, cells)) == (mark == "==")
        if left.name in self.columns and right.name in self.columns:
            self.ordered.append((left.name, right.name))
        may_be_numbers = not as_numbers and left.text is None and right.text is None

        def ordered(cells: Cells) -> bool:
            values = read(left, cells), read(right, cells)
            if None in values:
                return False
            if may_be_numbers and (left.name, right.name) not in self.paired:
                with suppress(ValueError):
                    values = parse_number(values[0]), parse_number(values[1])
            return bool(_ORDERINGS[mark](*values))

        return ordered


def _holds(operand: _Operand, cells: Cells) -> bool:
    return (operand.read(cells) or "").lower() not in _FALSE


def _constant(text: str, is_number: bool = False) -> _Operand:
    return _Operand(repr(text), lambda _: text, is_number)


def _negated(test: Test) -> Test:
    return lambda cells: not test(cells)
