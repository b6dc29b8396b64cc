"""Scanning bash's commands and here-documents, as far as is needed to tell what each word is for."""

import re
from typing import NamedTuple

from workflow.yaml.bash.builtins import ASSIGNMENT, simple_command, variable_name
from workflow.yaml.bash.guards import AFTER_JOB, at_start_of_substitution
from workflow.yaml.bash.source import HOLE, NAME, Findings, ScriptError, Word, not_a_name
from workflow.yaml.bash.words import Quoting, WordScanner

METACHARACTERS = " \t\n;&|()<>"
WORD_END = r"(?![^ \t\n;&|()<>])"
BLANKS = re.compile(r"(?:[ \t]|\\\n)+")
KEYWORD = re.compile(
    r"(?:if|then|elif|else|fi|while|until|do|done|time(?:[ \t]+-p)?|coproc(?:[ \t]+\w+(?=[ \t]+\{))?"
    rf"|[{{}}!]|case|for|select|function|\[\[){WORD_END}"
)
IN = re.compile(rf"in{WORD_END}")
ESAC = re.compile(rf"esac{WORD_END}")
END_OF_TEST = re.compile(rf"\]\]{WORD_END}")
OPERATOR = re.compile(r"&&|\|[|&]?|[;&]")
END_OF_CLAUSE = re.compile(r";;&|;;|;&")
REDIRECTION = re.compile(rf"(?:[0-9]+|\{{{NAME}\}})?(?:<<<|<<-|<<|>>|[<>]&|<>|>\||[<>](?!\())|&>>?")
SUBSCRIPTED = re.compile(rf"{NAME}(?=\[)")
RANGE_END = rf"[-A-Za-z0-9{HOLE}]+"
BRACE_RANGE = re.compile(rf"\{{{RANGE_END}(?:\.\.{RANGE_END}){{1,2}}\}}")
NUMERIC_TESTS = {"-eq", "-ne", "-lt", "-le", "-gt", "-ge"}
LINE = re.compile(r"[^\n]*")
CONTINUED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*+", re.DOTALL)


class HereDocument(NamedTuple):
    """A here-document whose body is still to come. `start` and `end` locate the delimiter after its <<."""

    delimiter: str
    quoted: bool
    strips_tabs: bool
    start: int
    end: int


class CommandScanner(WordScanner):
    """Scans a script. Every method moves forward or stops at the end, so a broken script cannot hang it."""

    def __init__(self, text: str, findings: Findings, first: int = 0) -> None:
        super().__init__(text, findings, first)
        self.documents: list[HereDocument] = []
        self.in_substitution = False
        self.command_count = self.pipe_count = 0

    def commands(self) -> None:
        self.command_list()
        while self.skip(")"):
            self.command_list()

    def substitution(self) -> bool:
        outer = self.documents, self.in_substitution, self.command_count, self.pipe_count
        self.documents, self.in_substitution, self.command_count, self.pipe_count = [], True, 0, 0
        self.command_list()
        self.skip(")")
        is_pipeline = self.command_count == self.pipe_count + 1 > 1
        self.documents, self.in_substitution, self.command_count, self.pipe_count = outer
        return is_pipeline

    def command_list(self, in_case: bool = False) -> None:
        """Scan up to a ")" that nothing here opened, or to the end of a case clause."""
        while (char := self.next_token(newlines=True)) and char != ")":
            if in_case and (self.take(END_OF_CLAUSE) or ESAC.match(self.text, self.at)):
                return
            if char in ";&|" and not REDIRECTION.match(self.text, self.at):
                operator = self.take(OPERATOR)
                self.pipe_count += operator in ("|", "|&")
                if operator == "&":
                    self.edits.append((self.at, self.at, AFTER_JOB))
                continue
            self.command_count += 1
            if char == "(":
                if not self.arithmetic_if("((", ")"):
                    self.at += 1
                    self.command_list()
                    self.skip(")")
            elif keyword := self.take(KEYWORD):
                self.after_keyword(keyword)
            else:
                simple_command(self, self.command_words())

    def next_token(self, newlines: bool = False) -> str:
        """Skip blanks and comments, and if asked line ends and here-documents. Return the next character."""
        while True:
            self.take(BLANKS)
            if self.peek() == "#":
                first = self.index(self.at)
                self.take(LINE)
                for index in range(first, self.index(self.at)):
                    self.findings.slots[index].comment = True
                    self.findings.references[index] = f'"${{_wf{index}-}}"'
            if not (newlines and self.skip("\n")):
                return self.peek()
            while self.documents:
                self.here_document(self.documents.pop(0))

    def at_word(self) -> bool:
        return self.peek() not in METACHARACTERS or self.text.startswith(("<(", ">("), self.at)

    def command_words(self) -> list[Word]:
        words: list[Word] = []
        assigning = True
        while self.next_token():
            if operator := self.take(REDIRECTION):
                self.redirection(operator.lstrip("0123456789"))
            elif self.at_word():
                words.append(self.word(assigning=assigning))
                assigning = assigning and bool(ASSIGNMENT.match(words[-1].raw))
            else:
                break
        return words

    def word(self, assigning: bool = False, regex: bool = False) -> Word:
        """Scan one word. `assigning` allows name[subscript]=, and `regex` is for the right side of =~."""
        word, start = Word(), self.at
        if assigning and (name := self.take(SUBSCRIPTED)):
            word.plain = name + ("[]=" if self.arithmetic_if("[", "=", "+=") else "")
        while char := self.peek():
            last = self.text[self.at - 1] if self.at > start else " "
            if self.skip("<(") or self.skip(">("):
                inside = self.at
                guard = at_start_of_substitution(char == ">", self.substitution())
                self.edits.append((inside, inside, guard))
            elif char == "(" and (regex or last in "?*+@!"):
                self.piece(word)
                self.bracketed("()", word, Quoting.BARE)
            elif char == "(" and last == "=":
                self.at += 1
                word.elements += self.array()
            elif char not in METACHARACTERS or (regex and char == "|"):
                self.refuse_brace_range()
                self.piece(word)
            else:
                break
        word.raw = self.text[start : self.at].replace("\\\n", "")
        return word

    def refuse_brace_range(self) -> None:
        found = BRACE_RANGE.match(self.text, self.at)
        if found and HOLE in found[0]:
            message = "a placeholder cannot be part of a range in braces: bash would leave the braces as text"
            raise ScriptError(self.index(self.at), message, "write $(seq 1 ${{ ... }})")

    def array(self) -> list[int]:
        """Scan the rest of name=(...), and return the placeholders in it."""
        holes = []
        while self.next_token(newlines=True) and not self.skip(")"):
            if self.arithmetic_if("[", "=", "+="):
                holes += self.word().holes
            elif self.at_word():
                element = self.word()
                self.spread(element)
                holes += element.holes
            else:
                self.at += 1
        return holes

    def redirection(self, operator: str) -> None:
        self.next_token()
        start = self.at
        target = self.word()
        if operator.endswith(("<<", "<<-")) and not operator.endswith("<<<"):
            if HOLE in target.raw:
                message = "a placeholder cannot be the delimiter of a here-document"
                hint = "use a fixed word, such as <<END; to give the value as input, write <<< ${{ ... }}"
                raise ScriptError(self.index(start), message, hint)
            quoted = any(char in target.raw for char in "'\"\\")
            delimiter = _delimiter_of(target.raw)
            self.documents.append(HereDocument(delimiter, quoted, operator.endswith("-"), start, self.at))

    def after_keyword(self, keyword: str) -> None:
        if keyword == "[[":
            self.test()
        elif keyword == "case":
            self.case()
        elif keyword in ("for", "select", "function") and self.next_token() != "(":
            name = self.word()
            if name.holes:
                raise not_a_name(name.holes[0])
            if keyword != "function" and self.next_token(newlines=True) and self.take(IN):
                for word in self.command_words():
                    self.spread(word)
                    self.findings.assigned.append((name.plain, word.holes))

    def test(self) -> None:
        """Scan the rest of [[ ... ]]."""
        previous = Word()
        while self.next_token(newlines=True) and not self.take(END_OF_TEST):
            regex = previous.raw == "=~"
            if previous.raw not in ("=", "==", "!=") and self.skip("!("):  # Negation, not a pattern.
                continue
            if not (self.at_word() or (regex and self.peek() in "(|")):
                self.at += 1
                previous = Word()
                continue
            word = self.word(regex=regex)
            if word.raw in NUMERIC_TESTS:
                self.findings.evaluated(previous.holes)
            if previous.raw in NUMERIC_TESTS:
                self.findings.evaluated(word.holes)
            elif previous.raw in ("-v", "-R"):
                variable_name(self.findings, word)
            previous = word

    def case(self) -> None:
        self.next_token()
        self.word()
        self.next_token(newlines=True)
        self.take(IN)
        while self.next_token(newlines=True) and not self.take(ESAC):
            while self.next_token() and not self.skip(")"):
                if self.at_word():
                    self.word()
                else:
                    self.at += 1
            self.command_list(in_case=True)

    def here_document(self, document: HereDocument) -> None:
        """Scan a body and its closing line. A quoted one with placeholders is unquoted, so that they expand."""
        start = self.at
        end = self.skip_body(document)
        body = self.text[start:end]
        if HOLE in body or (not document.quoted and "<(" in body):
            inner = self.nested(re.sub(r"[$`\\]", r"\\\g<0>", body) if document.quoted else body, start)
            while inner.peek():
                inner.piece(Word(), Quoting.DOCUMENT)
            self.edits.append((start, end, inner.edited()))
            if document.quoted:
                # The user's delimiter may need its quotes, as 'END OF TEXT' does.
                delimiter = "_WF_END"
                while delimiter in body:
                    delimiter += "_"
                self.edits.append((document.start, document.end, delimiter))
                if end < len(self.text):
                    self.edits.append((end, self.at, delimiter))
        self.skip("\n")

    def skip_body(self, document: HereDocument) -> int:
        """Move just past the closing delimiter, and return where its line starts."""
        while self.peek():
            start = self.at
            raw = self.take(LINE if document.quoted else CONTINUED_LINE)
            line = raw.replace("\\\n", "")
            if document.strips_tabs and line != document.delimiter:
                line = line.lstrip("\t")
            if line == document.delimiter:
                return start
            if self.in_substitution and line.startswith(document.delimiter + ")"):
                self.at -= len(line) - len(document.delimiter)
                return start
            self.skip("\n")
        return self.at


def _delimiter_of(raw: str) -> str:
    """Return the word after << without its quotes. Nothing in it is expanded."""
    quoted = r"""\\\n|\\(.)|\$?'([^']*)'|\$?"((?:[^"\\]|\\.)*)\""""
    return re.sub(
        quoted, lambda found: found[1] or found[2] or re.sub(r'\\([$`"\\])', r"\1", found[3] or ""), raw
    )
