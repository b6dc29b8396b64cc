"""The base of the bash scanner: a cursor in the text, the edits to make, and what was found."""

import re
from bisect import bisect_left
from collections.abc import Iterable

from msgspec import Struct, field

# Stands for a placeholder. It is the one character that no script can hold.
HOLE = "\0"
NAME = r"[A-Za-z_][A-Za-z0-9_]*"


class ScriptError(Exception):
    """Raised when placeholder `index` stands where its value cannot be kept as data."""

    def __init__(self, index: int, message: str, hint: str) -> None:
        super().__init__(index, message, hint)
        self.index, self.message, self.hint = index, message, hint

    def __str__(self) -> str:
        return self.message


def too_deep() -> ScriptError:
    hint = "look for quotes or brackets that are never closed"
    return ScriptError(0, "the script is nested too deeply to read", hint)


def not_a_name(index: int) -> ScriptError:
    hint = "use a fixed name, and the placeholder as its value: name=${{ ... }}"
    return ScriptError(index, "a placeholder cannot be the name of a shell variable", hint)


class Slot(Struct):
    """The place of one placeholder in a script, which decides what values it can take."""

    alone: bool = False  # Bare and a whole word, where a list may stand.
    arithmetic: bool = False  # Bash evaluates it, so only a decimal integer is safe.
    comment: bool = False  # In a comment, where any value will do.


class Word(Struct):
    """A shell word. `plain` has no quotes, "$" for an expansion, and a HOLE for each of `holes`."""

    plain: str = ""
    raw: str = ""
    holes: list[int] = []  # The placeholders whose values become part of it.
    bare: list[int] = []  # The `holes` that are outside all quotes.
    elements: list[int] = []  # The placeholders inside name=(...).

    def absorb(self, inner: "Word") -> None:
        """Add an expansion whose operand is `inner`, as in ${name:-inner}."""
        self.plain += "$" + HOLE * len(inner.holes)
        self.holes += inner.holes


class Findings(Struct):
    """What the scanners of a script and of the pieces nested in it have found."""

    slots: list[Slot]
    # The bash text that replaces each placeholder.
    references: dict[int, str] = {}
    # Variables with the placeholders in their values: all of them, and those set by `declare` and its like.
    assigned: list[tuple[str, list[int]]] = []
    declared: list[tuple[str, list[int]]] = []
    # The variables that are integers, references to other variables, and arrays.
    integers: set[str] = field(default_factory=lambda: {"RANDOM", "SRANDOM", "OPTIND", "HISTCMD", "SECONDS"})
    namerefs: set[str] = set()
    arrays: set[str] = set()

    def evaluated(self, holes: Iterable[int]) -> None:
        """Mark placeholders whose values bash will evaluate as arithmetic."""
        for index in holes:
            self.slots[index].arithmetic = True

    def settle_assignments(self) -> None:
        """Check the assignments. Call it last, since a variable may be declared below where it is set."""
        for name, holes in self.assigned:
            if holes and name in self.namerefs:
                raise not_a_name(holes[0])
            if name in self.integers:
                self.evaluated(holes)
        for name, holes in self.declared:
            if holes and name in self.arrays:
                hint = f"put it in unquoted brackets: {name}=( ${{{{ ... }}}} )"
                raise ScriptError(
                    holes[0], f'bash would read this value as code, because "{name}" is an array', hint
                )


class ScriptSource:
    """A cursor in a script, or in a piece that bash reads by itself. `first` numbers its first placeholder."""

    def __init__(self, text: str, findings: Findings, first: int = 0) -> None:
        self.text, self.findings, self.first = text, findings, first
        self.at = 0
        self.holes = [found.start() for found in re.finditer(HOLE, text)]
        self.edits: list[tuple[int, int, str]] = []  # Each is a start, an end and their replacement.
        self.not_arithmetic: set[int] = set()  # Places of a "((" or "[" that proved to be something else.

    def peek(self, ahead: int = 0) -> str:
        return self.text[self.at + ahead : self.at + ahead + 1]

    def skip(self, literal: str) -> bool:
        """Move past `literal` if it comes next, and return whether it did."""
        found = self.text.startswith(literal, self.at)
        self.at += len(literal) * found
        return found

    def take(self, pattern: re.Pattern[str]) -> str:
        """Move past a match of `pattern` at the cursor, and return its text, or ""."""
        found = pattern.match(self.text, self.at)
        if not found:
            return ""
        self.at = found.end()
        return found[0]

    def index(self, position: int) -> int:
        """Return the number of the first placeholder at or after a position."""
        return self.first + bisect_left(self.holes, position)

    def refer(self, word: Word, before: str = "", after: str = "") -> int:
        """Move past a placeholder, spell it as a reference between `before` and `after`, and return its number."""
        index = self.index(self.at)
        self.findings.slots[index] = Slot()
        self.findings.references[index] = f"{before}${{_wf{index}-}}{after}"
        word.plain += HOLE
        word.holes.append(index)
        self.at += 1
        return index

    def spread(self, word: Word) -> None:
        """Respell a word in a list of words, so that an absent value leaves no word and a list several."""
        for index in word.bare:
            self.findings.references[index] = f'${{_wf{index}+"$_wf{index}"}}'
        if word.raw == HOLE:
            index = word.holes[0]
            self.findings.references[index] = f'"${{_wf{index}[@]}}"'
            self.findings.slots[index].alone = True

    def edited(self) -> str:
        """Return the text with its edits made, and a HOLE still in place of each placeholder."""
        pieces, done = [], 0
        for start, end, replacement in sorted(self.edits):
            pieces += [self.text[done:start], replacement]
            done = end
        return "".join(pieces) + self.text[done:]

    def rewritten(self) -> str:
        """Return the finished script, with a reference in place of each placeholder."""
        first, *rest = self.edited().split(HOLE)
        return first + "".join(self.findings.references[index] + text for index, text in enumerate(rest))
