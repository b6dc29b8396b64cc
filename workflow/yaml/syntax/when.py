"""The parser of `when`, which it compiles into a test of a row's cells."""

import operator
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from steps.values import parse_number
from workflow.model import limits
from workflow.model.errors import Position, user_error
from workflow.model.names import PRIVATE, qualified
from workflow.yaml.syntax.document import Scalar
from workflow.yaml.syntax.params import Param, find_param
from workflow.yaml.syntax.placeholders import Placeholder, Term, Tokens, term_named

Cells = Sequence[str | None]
Test = Callable[[Cells], bool]
_ORDERINGS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
_FALSE = ("", "false", "no", "0")
_FORMS = "write it like: status == '1' and (depth >= 10 or tissue in ['blood', 'skin']) and not params.fast"


class When(Struct, frozen=True):
    """A compiled `when`. `holds` takes the cells of `columns`, and returns whether the row is kept."""

    columns: tuple[str, ...]
    holds: Test
    position: Position
    # (column, text) of each test for equality, and (column, column) of each <, <=, > and >=.
    texts: tuple[tuple[str, str], ...]
    ordered: tuple[tuple[str, str], ...]
    # Those of `ordered` that are ordered as text even where both cells are numbers. Filled once tables are read.
    paired: set[tuple[str, str]]
    # If it is a conjunction of tests from several places: those.
    joined: "tuple[When, ...]" = ()

    @property
    def parts(self) -> "tuple[When, ...]":
        return self.joined or (self,)


class Gate(Struct, frozen=True):
    """A test of a `when` that is made for each task, since it reads a value. `holds` takes the text of `operands`."""

    operands: tuple[Placeholder, ...]
    holds: Test


class _Operand(Struct, frozen=True):
    """One side of a comparison. `is_truth` marks the words true and false, and `text` is set if it was quoted."""

    name: str
    read: Callable[[Cells], str | None]
    is_number: bool = False
    is_truth: bool = False
    text: str | None = None


def parse_when(
    scalar: Scalar, params: Mapping[str, Param], type_of: Callable[[Term], str | None] = lambda _: None
) -> tuple[When | None, list[Gate]]:
    """Return the part of a test that reads only rows, and the parts, joined to it by `and`, that read values.

    `type_of` gives the type of a step's output, or None if a term is no output.
    """
    if "${{" in scalar.text:
        raise user_error("a test takes no ${{ }}", scalar.position, _FORMS)
    tokens = Tokens(scalar.text, scalar.position, _FORMS)
    whole = _Parser(tokens, params, type_of)
    tests = [(whole, whole.either(0))]
    tokens.finish()
    if whole.late and not whole.has_alternatives:
        tokens, tests = Tokens(scalar.text, scalar.position, _FORMS), []
        while not tests or tokens.skip("and"):
            tests.append((parser := _Parser(tokens, params, type_of), parser.single(0)))
    whens, gates = [], []
    for parser, test in tests:
        if parser.late:
            terms = (
                replace(parser.late.get(name) or Term("", name), optional=True) for name in parser.columns
            )
            gates.append(Gate(tuple(Placeholder((term,), (), scalar.position) for term in terms), test))
        else:
            named = tuple(parser.columns), test, scalar.position, tuple(parser.texts), tuple(parser.ordered)
            whens.append(When(*named, parser.paired))
    return conjoined(whens), gates


def conjoined(whens: Sequence[When | None]) -> When | None:
    """Return the test that holds where all of these do."""
    parts = tuple(part for when in whens if when for part in when.parts)
    if len(parts) < 2:
        return parts[0] if parts else None
    columns = tuple(dict.fromkeys(column for part in parts for column in part.columns))
    tests = [(part.holds, [columns.index(column) for column in part.columns]) for part in parts]

    def holds(cells: Cells) -> bool:
        return all(test([cells[place] for place in places]) for test, places in tests)

    return When(columns, holds, parts[-1].position, (), (), set(), parts)


class _Parser:
    """A recursive-descent parser. `either` reads `or`, `_both` reads `and`, and `single` reads one test."""

    def __init__(
        self, tokens: Tokens, params: Mapping[str, Param], type_of: Callable[[Term], str | None]
    ) -> None:
        self.tokens, self._params, self._type_of = tokens, params, type_of
        # Those of `columns` that are values, or params that are known only for a task.
        self.late: dict[str, Term] = {}
        self.has_alternatives = False
        self.columns: dict[str, int] = {}
        self.texts: list[tuple[str, str]] = []
        self.ordered: list[tuple[str, str]] = []
        self.paired: set[tuple[str, str]] = set()

    def either(self, depth: int) -> Test:
        tests = [self._both(depth)]
        while self.tokens.skip("or"):
            self.has_alternatives |= not depth
            tests.append(self._both(depth))
        return tests[0] if len(tests) == 1 else lambda cells: any(test(cells) for test in tests)

    def _both(self, depth: int) -> Test:
        tests = [self.single(depth)]
        while self.tokens.skip("and"):
            tests.append(self.single(depth))
        return tests[0] if len(tests) == 1 else lambda cells: all(test(cells) for test in tests)

    def single(self, depth: int) -> Test:
        tokens = self.tokens
        if depth > limits.NESTING:
            message = f"this is nested deeper than the limit of {limits.NESTING} levels"
            raise user_error(message, tokens.position)
        if tokens.skip("not"):
            return _negated(self.single(depth + 1))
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
        if tokens.next.kind == "name" and self._late_type(tokens.next.value) == "list":
            listed = self._operand()
            return lambda cells: any(
                self._comparison(left, "==", _constant(item))(cells)
                for item in (listed.read(cells) or "").split("\n")
                if item
            )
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
        name, call = token.value, self.tokens.position.call
        if (kind := self._late_type(name)) == "":
            hint = "to test it, give that output a `type`, which makes it a value"
            raise user_error(f"{name} is a file", self.tokens.position, hint)
        if kind:
            self.late[name] = term_named(name, call)
        elif name.startswith("params."):
            param = self._param(name)
            text = " ".join(param.words) or None
            return _Operand(name, lambda _: text, param.type in ("int", "float"))
        else:
            name = qualified(name, call, PRIVATE)
        place = self.columns.setdefault(name, len(self.columns))
        return _Operand(name, operator.itemgetter(place), kind in ("int", "float"))

    def _late_type(self, name: str) -> str | None:
        """Return the type of a name that is read for each task; "" for a step's file, and None for any other name."""
        if name.startswith("params."):
            return param.type if (param := self._param(name)).is_late else None
        return self._type_of(term) if (term := term_named(name, self.tokens.position.call)).step else None

    def _param(self, name: str) -> Param:
        return find_param(
            self._params, term_named(name, self.tokens.position.call).name, self.tokens.position
        )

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
