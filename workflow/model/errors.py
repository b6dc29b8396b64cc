"""Mistakes in what the user wrote: where they are, what is wrong and how to mend it."""

import difflib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Position:
    """A place in a file. Lines and columns count from 1, and 0 is "not known"."""

    file: str
    line: int = 0
    column: int = 0
    length: int = 1


@dataclass(frozen=True, slots=True)
class Problem:
    message: str
    position: Position | None = None
    hint: str | None = None
    warning: bool = False


class PipelineError(Exception):
    """The input is wrong. `problems` has everything that was found."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        from workflow.model.describe import describe

        return "\n".join(describe(problem) for problem in self.problems)


def mistake(message: str, position: Position | None = None, hint: str | None = None) -> PipelineError:
    return PipelineError(Problem(message, position, hint))


class Problems:
    """Collects problems, so that one pass reports them all."""

    def __init__(self) -> None:
        self._found: dict[Problem, None] = {}

    def add(self, message: str, position: Position | None = None, hint: str | None = None) -> None:
        self._found[Problem(message, position, hint)] = None

    def warn(self, message: str, position: Position | None = None, hint: str | None = None) -> None:
        self._found[Problem(message, position, hint, warning=True)] = None

    def extend(self, problems: Iterable[Problem]) -> None:
        self._found.update(dict.fromkeys(problems))

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except PipelineError as error:
            self.extend(error.problems)

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self._found if not problem.warning]

    @property
    def warnings(self) -> list[Problem]:
        return [problem for problem in self._found if problem.warning]

    def raise_errors(self) -> None:
        if self.errors:
            raise PipelineError(*sorted(self._found, key=_reading_order))


def _reading_order(problem: Problem) -> tuple[str, int, int]:
    position = problem.position or Position("")
    return position.file, position.line, position.column


def suggest(name: str, known: Iterable[str]) -> str | None:
    """A hint for an unknown name: the nearest known one, or else all of them."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.casefold(), spellings, n=1):
        return f'did you mean "{spellings[close[0]]}"?'
    return f"choose from: {some(list(spellings.values()), 30)}" if spellings else None


def some(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    shown = separator.join(items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most:,} more"


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
