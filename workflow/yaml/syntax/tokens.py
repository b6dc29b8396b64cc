"""The words of placeholders and of `when`."""

import re
from typing import NamedTuple

from workflow.model.errors import PipelineError, Position, user_error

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
    kind: str
    value: str


_END = Token("end", "")


class Tokens:
    def __init__(self, source: str, position: Position, hint: str) -> None:
        self.position = position
        self._hint = hint
        self._rest = [_token(match) for match in _TOKEN.finditer(source.rstrip())][::-1]

    @property
    def next(self) -> Token:
        return self._rest[-1] if self._rest else _END

    def skip(self, word: str) -> bool:
        if self.next.value != word or self.next.kind == "text":
            return False
        self._rest.pop()
        return True

    def require(self, word: str) -> None:
        if not self.skip(word):
            raise self.unexpected(f'"{word}"')

    def take(self, *kinds: str, wanted: str) -> Token:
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
