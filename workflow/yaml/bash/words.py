"""Scanning the inside of a bash word: its quotes and expansions."""

import re
from abc import ABC, abstractmethod
from enum import Enum, auto
from typing import Self

from workflow.yaml.bash.guards import may_need_guards
from workflow.yaml.bash.source import HOLE, NAME, ScriptError, ScriptSource, Word, not_a_name, too_deep

# Each level of "((" is read twice, as arithmetic and as subshells, so depth multiplies the time.
MAX_BRACKETS = 100
ORDINARY = re.compile(r"[A-Za-z0-9_.,=-]+")
PARAMETER = re.compile(rf"[#!]?(?:{NAME}|[0-9]+|[@*#?!-]|\$(?![({{]))")
DEFAULT_OPERATOR = re.compile(r":?[-=+?]")
PATTERN_OPERATOR = re.compile(r"[#%/^,]")
BACKTICKED = re.compile(r"(?:[^`\\]|\\.?)*+", re.DOTALL)


class Quoting(Enum):
    BARE = auto()  # Outside all quotes.
    DOUBLE = auto()  # Inside "...".
    DOCUMENT = auto()  # In the body of a here-document.
    ARITHMETIC = auto()  # Inside $((...)), a subscript or the like.


class WordScanner(ScriptSource, ABC):
    """Scans words. A method that is named after a piece of syntax moves the cursor past one."""

    @abstractmethod
    def commands(self) -> None:
        """Scan to the end of the text."""

    @abstractmethod
    def substitution(self) -> bool:
        """Scan commands, up to and past the ")" that closes them. Return whether they are one pipeline."""

    def nested(self, text: str, start: int) -> Self:
        """Return a scanner for text that bash reads by itself, and that lies at `start` in this one's."""
        return type(self)(text, self.findings, self.index(start))

    def piece(self, word: Word, quoting: Quoting = Quoting.BARE) -> None:
        """Scan one character, placeholder, quoted string or expansion, and add it to `word`."""
        char = self.peek()
        quotes_count = quoting in (Quoting.BARE, Quoting.ARITHMETIC)
        if char == HOLE and quoting is Quoting.BARE:
            word.bare.append(self.refer(word, '"', '"'))
        elif char == HOLE:
            self.refer(word)
        elif char == "\\":
            self.escape(word)
        elif char == "`":
            self.backticks(word, quoting)
        elif quotes_count and self.skip("$'"):
            self.single_quotes(word, "$'")
        elif quotes_count and self.skip("'"):
            self.single_quotes(word, "'")
        elif quotes_count and (self.skip('"') or self.skip('$"')):
            self.until('"', word, Quoting.DOUBLE)
        elif char == "$":
            self.dollar(word, quoting)
        elif run := self.take(ORDINARY):
            word.plain += run
        else:
            word.plain += char
            self.at += 1

    def until(self, closer: str, word: Word, quoting: Quoting) -> None:
        while self.peek() and not self.skip(closer):
            self.piece(word, quoting)

    def bracketed(self, brackets: str, word: Word, quoting: Quoting) -> None:
        """Scan from just inside an opening bracket to just past its partner."""
        depth = 1
        while depth and (char := self.peek()):
            depth += (char == brackets[0]) - (char == brackets[1])
            if depth > MAX_BRACKETS:
                raise too_deep()
            self.piece(word, quoting)

    def escape(self, word: Word) -> None:
        escaped = self.peek(1)
        if escaped == HOLE:
            message = "a backslash just before a placeholder would break its quoting"
            raise ScriptError(self.index(self.at), message, "remove it, or write \\\\ for a backslash")
        word.plain += escaped.strip("\n")
        self.at += 1 + len(escaped)

    def single_quotes(self, word: Word, opener: str) -> None:
        while (char := self.peek()) and not self.skip("'"):
            if char == HOLE:
                self.refer(word, "'\"", f'"{opener}')
            elif char == "\\" and opener == "$'":
                self.escape(word)
            else:
                word.plain += char
                self.at += 1

    def backticks(self, word: Word, quoting: Quoting) -> None:
        """Scan `...`. Bash removes one level of backslashes from the text, and then reads it as a script."""
        start = self.at = self.at + 1
        text = self.take(BACKTICKED)
        if HOLE in text or may_need_guards(text):
            escapes = r'\\([$`\\"])' if quoting is Quoting.DOUBLE else r"\\([$`\\])"
            inner = self.nested(re.sub(escapes, r"\1", text), start)
            inner.commands()
            self.edits.append((start, self.at, re.sub(r"[`\\]", r"\\\g<0>", inner.edited())))
        self.skip("`")
        word.plain += "$"

    def dollar(self, word: Word, quoting: Quoting) -> None:
        start = self.at
        self.at += 1
        word.plain += "$"
        while self.skip("\\\n"):
            pass
        if self.peek() == HOLE:
            self.edits.append((start, start + 1, "\\$"))
        elif self.skip("{"):
            self.parameter(word, quoting)
        elif self.skip("["):
            self.arithmetic("[]")
        elif self.peek() == "(":
            if not self.arithmetic_if("((", ")"):
                self.skip("(")
                self.substitution()
        else:
            self.skip("$")

    def arithmetic(self, brackets: str) -> None:
        expression = Word()
        self.bracketed(brackets, expression, Quoting.ARITHMETIC)
        self.findings.evaluated(expression.holes)

    def arithmetic_if(self, opener: str, *followers: str) -> bool:
        """Scan "((...))" or "[...]=", or stay put and return False. Only its end tells it from subshells or a glob."""
        start, edits = self.at, len(self.edits)
        if start in self.not_arithmetic or not self.skip(opener):
            return False
        self.arithmetic("()" if opener == "((" else "[]")
        if any(map(self.skip, followers)):
            return True
        self.not_arithmetic.add(start)
        self.at = start
        del self.edits[edits:]
        return False

    def parameter(self, word: Word, quoting: Quoting) -> None:
        """Scan from just inside "${" to just past its "}"."""
        name = self.take(PARAMETER)
        if self.skip("["):
            self.arithmetic("[]")
        operand = Word()
        if operator := self.take(DEFAULT_OPERATOR):
            self.default_value(operand, quoting)
            if operator.endswith("="):
                self.findings.assigned.append((name, operand.holes))
            elif not operator.endswith("?"):
                word.bare += operand.bare
            word.absorb(operand)
        elif self.take(PATTERN_OPERATOR):
            # Even within "...", only quotes of its own keep a pattern, or the & of a replacement, literal.
            self.until("}", operand, Quoting.BARE)
            word.absorb(operand)
        elif self.skip(":"):
            self.until("}", operand, Quoting.ARITHMETIC)
            self.findings.evaluated(operand.holes)
        else:
            self.until("}", operand, Quoting.BARE)
            if operand.holes:
                raise not_a_name(operand.holes[0])

    def default_value(self, operand: Word, quoting: Quoting) -> None:
        if quoting in (Quoting.BARE, Quoting.ARITHMETIC):
            self.until("}", operand, quoting)
            return
        while self.peek() and not self.skip("}"):
            if self.skip('"'):
                self.until('"', operand, Quoting.DOUBLE)
            elif quoting is Quoting.DOUBLE and self.skip("$'"):
                self.single_quotes(operand, "$'")
            elif self.skip("'"):
                # Here single quotes hide a "}", but stay in the text and stop no expansion.
                self.until("'", operand, quoting)
            else:
                self.piece(operand, quoting)
