"""Errors in what the user wrote, with their place and remedy, and the helpers that word messages."""

import difflib
import linecache
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from msgspec import Struct

from workflow.model.addresses import without_secrets

_WIDTH = 160
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Position(Struct, frozen=True, gc=False):
    """A place in a file. Lines and columns count from 1, and 0 is "not known"."""

    file: str
    line: int = 0
    column: int = 0
    length: int = 1
    # In a sub-pipeline: the name of the call that it was read for, such as `qc`, and that call's place.
    call: str = ""
    caller: "Position | None" = None

    def at(self, line: int, column: int, length: int = 1) -> "Position":
        """Return another place in the same file."""
        return Position(self.file, line, column, length, self.call, self.caller)


@dataclass(frozen=True, slots=True)
class Problem:
    """One error or warning for the user. `hint` is the remedy."""

    message: str
    position: Position | None = None
    hint: str | None = None
    warning: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "message", without_secrets(self.message))
        object.__setattr__(self, "hint", self.hint and without_secrets(self.hint))
        if self.hint and self.position and (call := re.escape(self.position.call)):
            # A remedy has names as they are typed there.
            typed = re.sub(
                rf"(?<![\w./-]){call}[.:](?!\w+=| )|(?<=params\.){call}\.|(?<=\w\.){call}:", "", self.hint
            )
            object.__setattr__(self, "hint", typed)


class PipelineError(Exception):
    """The user's input is wrong. `problems` has everything that was found."""

    def __init__(self, *problems: Problem) -> None:
        super().__init__(*problems)
        self.problems = problems

    def __str__(self) -> str:
        return "\n".join(describe(problem) for problem in self.problems)


class BusyError(PipelineError):
    """Another wf is using the results folder."""


def user_error(message: str, position: Position | None = None, hint: str | None = None) -> PipelineError:
    """Return a `PipelineError` with one problem."""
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
        """Collect the problems of a `PipelineError` that the block raises, and go on."""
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
    """Return a hint for an unknown name: the nearest known one, or else all of them."""
    spellings = {candidate.casefold(): candidate for candidate in known}
    if close := difflib.get_close_matches(name.casefold(), spellings, n=1):
        return f'did you mean "{spellings[close[0]]}"?'
    return f"choose from: {abbreviate(list(spellings.values()), 30)}" if spellings else None


def abbreviate(items: Sequence[str], most: int = 5, separator: str = ", ") -> str:
    """Join the first few items, and say how many more there are."""
    shown = separator.join(items[:most])
    return shown if len(items) <= most else f"{shown}{separator}and {len(items) - most:,} more"


def plural(number: int, noun: str) -> str:
    """Return a number with its noun, as in "2 tasks"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def describe(problem: Problem) -> str:
    """Return a problem as it is printed: its place, the line itself, and the remedy."""
    at = problem.position
    place = ":".join(str(part) for part in (at.file, at.line, at.column) if part) if at else ""
    lines = [f"{place or 'wf'}: {'warning: ' if problem.warning else ''}{problem.message}"]
    if at and at.line and "\n" not in problem.message:
        lines += _excerpt(at)
    while at and (caller := at.caller):
        lines.append(f'      in "{at.call}", called from {caller.file}:{caller.line}:{caller.column}')
        at = caller
    if problem.hint:
        lines.append(f"      = {problem.hint}")
    return printable("\n".join(lines))


def _excerpt(at: Position) -> list[str]:
    linecache.checkcache(at.file)
    line = without_secrets(linecache.getline(at.file, at.line)).rstrip().replace("\t", " ")
    if not line or "\0" in line:
        return []
    start = max(0, at.column - _WIDTH // 2) if len(line) > _WIDTH else 0
    shown = line[start : start + _WIDTH]
    lines = [f"{at.line:>5} | {shown}"]
    if at.column:
        indent = at.column - 1 - start
        lines.append(f"      | {' ' * indent}{'^' * max(1, min(at.length, len(shown) - indent))}")
    return lines


def printable(text: str) -> str:
    """Escape control characters, so that a name or a log cannot move the cursor or retitle the terminal."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


class TaskProblems:
    """Collects the errors of tasks, so that one that many tasks meet at one place is told once."""

    def __init__(self) -> None:
        self._found: dict[tuple[Position | None, str | None], tuple[Problem, set[object]]] = {}

    def add(self, task: object, error: PipelineError) -> None:
        for problem in error.problems:
            self._found.setdefault((problem.position, problem.hint), (problem, set()))[1].add(task)

    def grouped(self) -> Iterator[Problem]:
        for problem, tasks in self._found.values():
            more = f" (likewise for {plural(len(tasks) - 1, 'more task')})" if len(tasks) > 1 else ""
            yield Problem(problem.message + more, problem.position, problem.hint)
