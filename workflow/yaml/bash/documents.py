"""Here-documents: where one ends, and how a quoted one comes to hold variable references."""

import re
from dataclasses import dataclass

from workflow.yaml.bash.source import HOLE, Word
from workflow.yaml.bash.words import Quoting, WordScanner

LINE = re.compile(r"[^\n]*")
CONTINUED_LINE = re.compile(r"(?:[^\n\\]|\\.?)*+", re.DOTALL)


@dataclass(frozen=True, slots=True)
class Document:
    """One whose operator has been read. `start` and `end` are those of its delimiter there."""

    delimiter: str
    quoted: bool
    strips_tabs: bool
    start: int
    end: int


def delimiter_of(raw: str) -> str:
    """The word after << without its quotes. Nothing in it is expanded."""
    quoted = r"""\\\n|\\(.)|\$?'([^']*)'|\$?"((?:[^"\\]|\\.)*)\""""
    return re.sub(
        quoted, lambda found: found[1] or found[2] or re.sub(r'\\([$`"\\])', r"\1", found[3] or ""), raw
    )


def scan_document(scanner: WordScanner, document: Document, in_substitution: bool) -> None:
    """Pass the body, which starts where the scanner is, and the line that ends it."""
    start = scanner.at
    end = _pass_body(scanner, document, in_substitution)
    body = scanner.text[start:end]
    if HOLE in body:
        inner = scanner.nested(re.sub(r"[$`\\]", r"\\\g<0>", body) if document.quoted else body, start)
        while inner.peek():
            inner.piece(Word(), Quoting.DOCUMENT)
        scanner.edits.append((start, end, inner.edited()))
        if document.quoted:
            # The user's delimiter may need its quotes, as 'END OF TEXT' does.
            delimiter = "_WF_END"
            while delimiter in body:
                delimiter += "_"
            scanner.edits.append((document.start, document.end, delimiter))
            if end < len(scanner.text):
                scanner.edits.append((end, scanner.at, delimiter))
    scanner.skip("\n")


def _pass_body(scanner: WordScanner, document: Document, in_substitution: bool) -> int:
    """Stop just past the closing delimiter, and return where its line starts."""
    while scanner.peek():
        start = scanner.at
        raw = scanner.take(LINE if document.quoted else CONTINUED_LINE)
        line = raw.replace("\\\n", "")
        if document.strips_tabs and line != document.delimiter:
            line = line.lstrip("\t")
        if line == document.delimiter:
            return start
        if in_substitution and line.startswith(document.delimiter + ")"):
            scanner.at -= len(line) - len(document.delimiter)
            return start
        scanner.skip("\n")
    return scanner.at
