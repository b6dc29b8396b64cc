"""The parser of text with ${{ placeholders }} in it, and the tokenizer that it shares with `when`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from workflow.model.errors import PipelineError, Position, Problems, suggest, user_error
from workflow.model.names import PRIVATE, qualified
from workflow.yaml.syntax.document import Scalar

SCOPES = ("params", "in", "with", "out", "task")
NOTHING = "none"
_TAKES_WORD = {"flag": True, "join": True, "lines": False}
_OPENING = re.compile(r"\$\{\{")
_INSIDE = re.compile(r"""((?:'[^'\n]*'|"[^"\n]*"|[^}'"])*+)\}\}""")
_FORMS = (
    "placeholders look like ${{ sample }}, ${{ align.bam[*] }} or ${{ fastq_2? | flag('-2') }}; "
    "a column with spaces in its name needs `rename`"
)
_TOKEN = re.compile(
    r"""\s*(?:
        (?P<text>'[^']*'|"[^"]*")
      | (?P<number>-?(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]{1,3})?(?![\w.]))
      | (?P<name>\w[\w-]*(?:\.\w[\w-]*)*)
      | (?P<mark>==|!=|<=|>=|\S)
    )""",
    re.VERBOSE,
)


class Token(NamedTuple):
    """A word of an expression. Its kind is "text", "number", "name", "mark" or "end"."""

    kind: str
    value: str


class Tokens:
    """The tokens of an expression that have yet to be parsed. `hint` goes with any syntax error."""

    def __init__(self, source: str, position: Position, hint: str) -> None:
        self.position = position
        self._hint = hint
        self._rest = [_token(match) for match in _TOKEN.finditer(source.rstrip())][::-1]

    @property
    def next(self) -> Token:
        return self._rest[-1] if self._rest else Token("end", "")

    def skip(self, word: str) -> bool:
        """Consume the next token if it is this unquoted word, and return whether it was."""
        if self.next.value != word or self.next.kind == "text":
            return False
        self._rest.pop()
        return True

    def require(self, word: str) -> None:
        if not self.skip(word):
            raise self.unexpected(f'"{word}"')

    def take(self, *kinds: str, wanted: str) -> Token:
        """Consume and return the next token, which must be of one of these kinds. `wanted` words the error."""
        if self.next.kind not in kinds:
            raise self.unexpected(wanted)
        return self._rest.pop()

    def finish(self) -> None:
        if self._rest:
            raise self.unexpected("the end")

    def unexpected(self, wanted: str) -> PipelineError:
        found = f'"{self.next.value}"' if self._rest else "nothing more"
        return user_error(f"expected {wanted} here, but found {found}", self.position, self._hint)


def _token(match: re.Match[str]) -> Token:
    kind = match.lastgroup or ""
    return Token(kind, match[kind][1:-1] if kind == "text" else match[kind])


class Condition(Struct, frozen=True):
    """A condition in brackets: a column must equal `name`'s value or `text`. With neither (`=*`), it may be anything."""

    column: str
    name: str | None = None
    text: str | None = None

    def __str__(self) -> str:
        return f"{self.column}={self.name or ('*' if self.text is None else _quoted(self.text))}"


class Term(Struct, frozen=True):
    """One alternative in a placeholder: `scope.name[*, conditions]?`. A column or a literal has no scope."""

    scope: str
    name: str
    many: bool = False
    conditions: tuple[Condition, ...] = ()
    optional: bool = False
    is_literal: bool = False

    @property
    def is_column(self) -> bool:
        return not self.scope and not self.is_literal and self.name != NOTHING

    @property
    def step(self) -> str | None:
        """Return the name of the step that the term refers to, if it refers to one."""
        return self.scope if self.scope and self.scope not in SCOPES else None

    def __str__(self) -> str:
        """Return one spelling, whatever the spacing. It labels the value in a manifest, so it must not change."""
        if self.is_literal:
            return _quoted(self.name)
        inside = ", ".join(["*"] * self.many + [str(condition) for condition in self.conditions])
        name = f"{self.scope}.{self.name}" if self.scope else self.name
        return name + (f"[{inside}]" if inside else "") + "?" * self.optional


class Filter(Struct, frozen=True):
    """A filter such as `| join(',')`, and its argument."""

    name: str
    word: str = ""


class Placeholder(Struct, frozen=True):
    """What is inside `${{ }}`: terms separated by `or`, and then filters."""

    terms: tuple[Term, ...]
    filters: tuple[Filter, ...]
    position: Position

    @property
    def label(self) -> str:
        return " or ".join(map(str, self.terms))


class Template(Struct, frozen=True):
    """Text with placeholders. `texts` stand before, between and after them."""

    source: str
    texts: tuple[str, ...]
    placeholders: tuple[Placeholder, ...]
    position: Position
    # It was typed on several lines with no quotes, | or >, which YAML makes one.
    is_folded: bool = False

    @property
    def sole(self) -> Placeholder | None:
        """Return the placeholder if the template is one placeholder and nothing else."""
        is_sole = len(self.placeholders) == 1 and not "".join(self.texts).strip()
        return self.placeholders[0] if is_sole else None


def parse_template(scalar: Scalar, problems: Problems) -> Template:
    """Parse a scalar's placeholders. One that is wrong is reported, and stays as text."""
    source, texts, placeholders = scalar.text, [], []
    if scalar.set_by:
        return Template(source, (source,), (), scalar.position)
    places = _openings(scalar)
    done = 0
    for opening in _OPENING.finditer(source):
        place = next(places, scalar.position)
        if opening.start() < done:
            continue
        with problems.collecting():
            inside = _INSIDE.match(source, opening.end())
            if not inside:
                hint = "close it with }}, and any quote in it; for the text itself, write ${{ '${{' }}"
                raise user_error("this placeholder is not closed", place, hint)
            position = place.at(place.line, place.column, inside.end() - opening.start())
            placeholders.append(_placeholder(Tokens(inside[1], position, _FORMS)))
            texts.append(source[done : opening.start()])
            done = inside.end()
    is_folded = len(scalar.lines) > 1 and scalar.lines[0][scalar.position.column - 1 :][:1] not in "|>'\"&"
    return Template(source, (*texts, source[done:]), tuple(placeholders), scalar.position, is_folded)


def _openings(scalar: Scalar) -> Iterator[Position]:
    start = scalar.position
    for offset, line in enumerate(scalar.lines):
        for opening in _OPENING.finditer(line, 0 if offset else start.column - 1):
            yield start.at(start.line + offset, opening.start() + 1, 3)


def _placeholder(tokens: Tokens) -> Placeholder:
    terms = [_term(tokens)]
    while tokens.skip("or"):
        terms.append(_term(tokens))
    filters = []
    while tokens.skip("|"):
        name = tokens.take("name", wanted="flag, join or lines").value
        if name not in _TAKES_WORD:
            raise user_error(f'there is no filter "{name}"', tokens.position, suggest(name, _TAKES_WORD))
        word = ""
        if _TAKES_WORD[name]:
            tokens.require("(")
            word = tokens.take("text", wanted="text in quotes").value
            tokens.require(")")
        filters.append(Filter(name, word))
    tokens.finish()
    return Placeholder(tuple(terms), tuple(filters), tokens.position)


def _term(tokens: Tokens) -> Term:
    first = tokens.take("name", "text", "number", wanted="a name")
    if first.kind != "name":
        return Term("", first.value, is_literal=True)
    named, many, conditions = term_named(first.value, tokens.position.call), False, []
    if tokens.skip("["):
        while True:
            if tokens.skip("*"):
                many = True
            else:
                conditions.append(_condition(tokens))
            if not tokens.skip(","):
                break
        tokens.require("]")
    if len({condition.column for condition in conditions}) < len(conditions):
        raise user_error("a column has two conditions here", tokens.position, "keep one")
    return Term(named.scope, named.name, many, tuple(conditions), tokens.skip("?"))


def term_named(typed: str, call: str) -> Term:
    """Return the term for a name as it is typed. In a `call`, its step, param or column is that sub-pipeline's."""
    scope, _, name = typed.partition(".") if "." in typed else ("", "", typed)
    if not scope:
        return Term("", name if name == NOTHING else qualified(name, call, PRIVATE))
    if scope in SCOPES:
        return Term(scope, qualified(name, call) if scope == "params" else name)
    return Term(qualified(scope, call), name)


def _condition(tokens: Tokens) -> Condition:
    call = tokens.position.call
    column = qualified(tokens.take("name", wanted="* or a condition such as status='1'").value, call, PRIVATE)
    tokens.require("=")
    if tokens.skip("*"):
        return Condition(column)
    kind, value = tokens.take("name", "text", "number", wanted="a column, a param, 'text' or *")
    if kind != "name":
        return Condition(column, text=value)
    is_param = value.startswith("params.")
    return Condition(
        column, name=str(term_named(value, call)) if is_param else qualified(value, call, PRIVATE)
    )


def _quoted(text: str) -> str:
    return f'"{text}"' if "'" in text else f"'{text}'"
