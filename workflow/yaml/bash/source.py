"""A script under the scanner: the place reached, the edits to make and what is known of each placeholder."""

import re
from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field

# Stands for a placeholder. It is the one character that no script can hold.
HOLE = "\0"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class ScriptError(Exception):
    """Placeholder `index` stands where its value cannot be kept as data."""

    def __init__(self, index: int, message: str, hint: str) -> None:
        super().__init__(index, message, hint)
        self.index, self.message, self.hint = index, message, hint

    def __str__(self) -> str:
        return self.message


def too_deep() -> ScriptError:
    return ScriptError(
        0, "the script is nested too deeply to read", "look for quotes or brackets that are never closed"
    )


def not_a_name(index: int) -> ScriptError:
    return ScriptError(
        index,
        "a placeholder cannot be the name of a shell variable",
        "use a fixed name, and the placeholder as its value: name=${{ ... }}",
    )


@dataclass(slots=True)
class Slot:
    alone: bool = False  # Bare and a whole word, where a list may stand.
    arithmetic: bool = False  # Bash evaluates it, so only a decimal integer is safe.
    comment: bool = False


@dataclass(slots=True)
class Word:
    """A shell word. `plain` has no quotes, "$" for an expansion, and a HOLE for each of `holes`."""

    plain: str = ""
    raw: str = ""
    holes: list[int] = field(default_factory=list)  # Those whose value becomes part of the word.
    bare: list[int] = field(default_factory=list)  # Those of them that are outside all quotes.
    elements: list[int] = field(default_factory=list)  # Those inside the brackets of name=(...).

    def absorb(self, inner: "Word") -> None:
        self.plain += "$" + HOLE * len(inner.holes)
        self.holes += inner.holes


@dataclass(slots=True)
class Findings:
    """What the scanners of a script and of the pieces nested in it have found."""

    slots: list[Slot]
    references: dict[int, str] = field(default_factory=dict)
    assigned: list[tuple[str, list[int]]] = field(default_factory=list)
    declared: list[tuple[str, list[int]]] = field(default_factory=list)
    integers: set[str] = field(default_factory=lambda: {"RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS"})
    namerefs: set[str] = field(default_factory=set)
    arrays: set[str] = field(default_factory=set)

    def evaluated(self, holes: Iterable[int]) -> None:
        for index in holes:
            self.slots[index].arithmetic = True

    def settle_assignments(self) -> None:
        """Done last, since a function may assign to a variable that is declared further down."""
        for name, holes in self.assigned:
            if holes and name in self.namerefs:
                raise not_a_name(holes[0])
            if name in self.integers:
                self.evaluated(holes)
        for name, holes in self.declared:
            if holes and name in self.arrays:
                raise ScriptError(
                    holes[0],
                    f'bash would read this value as code, because "{name}" is an array',
                    f"put it in unquoted brackets: {name}=( ${{{{ ... }}}} )",
                )


class ScriptSource:
    """The whole script, or a piece that bash reads by itself, whose first placeholder is number `first`."""

    def __init__(self, text: str, findings: Findings, first: int = 0) -> None:
        self.text, self.findings, self.first = text, findings, first
        self.at = 0
        self.holes = [found.start() for found in re.finditer(HOLE, text)]
        self.edits: list[tuple[int, int, str]] = []

    def peek(self, ahead: int = 0) -> str:
        return self.text[self.at + ahead : self.at + ahead + 1]

    def skip(self, literal: str) -> bool:
        found = self.text.startswith(literal, self.at)
        self.at += len(literal) * found
        return found

    def take(self, pattern: re.Pattern[str]) -> str:
        found = pattern.match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def index(self, position: int) -> int:
        """The number of the first placeholder at or after a position."""
        return self.first + bisect_left(self.holes, position)

    def refer(self, word: Word, before: str = "", after: str = "") -> int:
        """Pass the placeholder that is next, and spell it as its one word between `before` and `after`."""
        index = self.index(self.at)
        self.findings.slots[index] = Slot()
        self.findings.references[index] = f"{before}${{_wf{index}-}}{after}"
        word.plain += HOLE
        word.holes.append(index)
        self.at += 1
        return index

    def spread(self, word: Word) -> None:
        """The word is one of a list of words, so an absent value may leave none and a list several."""
        for index in word.bare:
            self.findings.references[index] = f'${{_wf{index}+"$_wf{index}"}}'
        if word.raw == HOLE:
            index = word.holes[0]
            self.findings.references[index] = f'"${{_wf{index}[@]}}"'
            self.findings.slots[index].alone = True

    def edited(self) -> str:
        """The text with its edits made, and its placeholders still holes."""
        pieces, done = [], 0
        for start, end, replacement in sorted(self.edits):
            pieces += [self.text[done:start], replacement]
            done = end
        return "".join(pieces) + self.text[done:]

    def rewritten(self) -> str:
        first, *rest = self.edited().split(HOLE)
        return first + "".join(self.findings.references[index] + text for index, text in enumerate(rest))
