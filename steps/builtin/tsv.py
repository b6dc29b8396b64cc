"""Reading and writing the tables of the built-in steps. A change here changes every module's results."""

import csv
import gzip
import re
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path

_NEEDS_QUOTES = {",": re.compile(r'[",\r\n]'), "\t": re.compile(r'^"|[\t\r\n]')}


def write_table(path: Path, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Write CSV if the name ends in .csv, and otherwise TSV."""
    if path.suffix == ".gz":
        raise SystemExit(f"{path}: tables are written uncompressed; take .gz off the name in `out`")
    with path.open("w", encoding="utf-8", newline="") as file:
        delimiter = _delimiter(path)
        for row in chain([header], rows):
            # A lone empty cell would read as a blank line.
            file.write((delimiter.join(_cell(value, delimiter) for value in row) or '""') + "\n")


def _cell(value: object, delimiter: str) -> str:
    """Return a cell, quoted only if it must be. csv.writer would quote `gene_id "a"` in TSV, which misleads awk."""
    text = str(value)
    if _NEEDS_QUOTES[delimiter].search(text):
        return '"' + text.replace('"', '""') + '"'
    return text


def read_table(path: Path) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with its line number, the header first. All have as many cells as the header."""
    rows = _rows(path)
    line, header = next(rows, (0, []))
    if not header:
        raise SystemExit(f"{path}: the file is empty; a table needs a header")
    if (name := repeated(header)) is not None:
        raise SystemExit(f"{path}: line {line}: two columns are called {name!r}")
    yield line, header
    for line, row in rows:
        if len(row) != len(header):
            raise SystemExit(f"{path}: line {line}: {len(row)} cells, but the header has {len(header)}")
        yield line, row


def repeated(names: Iterable[str]) -> str | None:
    return next((name for name, times in Counter(names).items() if times > 1), None)


def _delimiter(path: Path) -> str:
    return "," if path.name.lower().removesuffix(".gz").endswith(".csv") else "\t"


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
        # Strict, or a stray quote would swallow the rows after it.
        reader = csv.reader(file, delimiter=_delimiter(path), strict=True)
        try:
            yield from ((reader.line_num, row) for row in reader if row)
        except UnicodeDecodeError:
            raise SystemExit(f"{path}: not UTF-8 text; save it as UTF-8") from None
        except csv.Error as error:
            raise SystemExit(f"{path}: line {reader.line_num}: a quote is out of place ({error})") from None
        except (EOFError, gzip.BadGzipFile, zlib.error) as error:
            raise SystemExit(f"{path}: truncated or damaged: {error}") from None
