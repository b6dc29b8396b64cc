"""Tables from `glob`, whose rows are the captures in the names of files."""

import glob
import os
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence

from steps.files import is_litter, is_text, natural_key
from workflow.model.errors import Position, Problems, abbreviate, user_error
from workflow.model.names import PRIVATE, is_s3, locate, qualified
from workflow.model.task import Row
from workflow.yaml.tables.in_s3 import objects_below
from workflow.yaml.tables.table import show_cells

_SPECIAL = re.compile(r"(\{[^{}]*\}|\*+|\?|[{}])")


class Pattern:
    """A glob such as `reads/{sample}.fq`. Its `pieces` alternate between pattern and params' literal text."""

    def __init__(self, pieces: Sequence[str], position: Position) -> None:
        self.position, self.shown = position, "".join(pieces)
        self.captures: list[str] = []
        self.wildcard = ""
        self._expression = ""
        # Its text up to the first wildcard, once that has been met.
        self._start: str | None = None
        self._literal = ""
        for number, piece in enumerate(pieces):
            for place, token in enumerate([piece] if number % 2 else _SPECIAL.split(piece)):
                if place % 2:
                    self._start = self._literal if self._start is None else self._start
                    self._add_special(token)
                else:
                    self._literal += token
                    self._add(glob.escape(token), re.escape(token))
        # The folders that it starts with.
        self._typed = "".join((self._literal if self._start is None else self._start).rpartition("/")[:2])
        self._greedy = re.compile(self._expression, re.DOTALL)
        self._lazy = re.compile(self._expression.replace("[^/]+)", "[^/]+?)"), re.DOTALL)

    def _add(self, wildcard: str, expression: str) -> None:
        self.wildcard += wildcard
        self._expression += expression

    def _add_special(self, token: str) -> None:
        # As in a shell, a wildcard never matches the dot that starts a hidden file's name.
        visible = r"(?!\.)" if self.wildcard[-1:] in ("", "/") else ""
        name = token[1:-1]
        if token in ("*", "?"):
            self._add(token, visible + ("[^/]*" if token == "*" else "[^/]"))
        elif not re.fullmatch(r"[A-Za-z_][\w-]*", name):
            hint = "write a column's name in braces, as in reads/{sample}.fq; * and ? match within one folder"
            raise user_error(f'a pattern cannot have "{token}"', self.position, hint)
        elif (name := qualified(name, self.position.call, PRIVATE)) in self.captures:
            self._add("*", f"(?:\\{self.captures.index(name) + 1})")
        else:
            self.captures.append(name)
            self._add("*", f"{visible}([^/]+)")

    def on_disk(self, base: str) -> list[str]:
        """Return the paths that may match. Refuse an unreadable folder, whose samples `glob` would silently skip."""
        if is_s3(top := locate(self._typed or ".", base)):
            return [
                path for path in self.among(objects_below(top, self.position), base) if not is_litter(path)
            ]
        parts = self.wildcard.rstrip("/").split("/")
        for depth in range(1, len(parts)):
            needed = os.X_OK | (os.R_OK if glob.has_magic(parts[depth]) else 0)
            for folder in glob.iglob("/".join(parts[:depth]) + "/", root_dir=base):
                if not os.access(os.path.join(base, folder), needed):
                    hint = "ask its owner for access, or make the pattern leave it out"
                    message = f"you may not read {folder}, which {self.shown} could match in"
                    raise user_error(message, self.position, hint)
        found = glob.glob(self.wildcard, root_dir=base)
        return found if is_litter(self.wildcard) else [path for path in found if not is_litter(path)]

    def among(self, paths: Iterable[str], base: str) -> set[str]:
        """Return, as `on_disk` would, what the pattern matches among these absolute paths and the folders above them."""
        typed = self._typed
        top = f"{locate(typed or '.', base).rstrip('/')}/"
        depth, ending = (
            self.wildcard.rstrip("/").count("/") + 1 - typed.count("/"),
            "/" * self.wildcard.endswith("/"),
        )
        parts = (path[len(top) :].split("/")[:depth] for path in paths if path.startswith(top))
        return set(filter(self._greedy.fullmatch, {f"{typed}{'/'.join(some)}{ending}" for some in parts}))

    def matches(self, paths: Iterable[str], problems: Problems) -> list[tuple[dict[str, str], str]]:
        """Return the captures and the path of each match, and warn if a name can be split in several ways."""
        found = [match for path in sorted(paths) if (match := self._greedy.fullmatch(path))]
        for match in found:
            if not is_text(match[0]) or re.search("[\0-\x1f]", match[0]):
                raise user_error(f"the name {match[0]!a} is not plain text", self.position, "rename the file")
        for match in found if len(self.captures) > 1 else ():
            if (other := self._lazy.fullmatch(match[0])) and other.groups() != match.groups():
                read = show_cells(self.captures, match.groups())
                message = f"{match[0]} can be split in several ways, and was read as {read}"
                problems.warn(message, self.position, "if that is wrong, list the files in a sheet")
                break
        return [(dict(zip(self.captures, match.groups(), strict=True)), match[0]) for match in found]


class Searches:
    """Finds the files of a pipeline's patterns, and remembers them. `archived` paths count as being on the disk."""

    def __init__(self, archived: Collection[str] = ()) -> None:
        self.archived = archived
        self.found: list[str] = []
        self._made: list[tuple[Pattern, str, set[str]]] = []

    def find(self, pattern: Pattern, base: str, are_sheets: bool = False) -> set[str]:
        found = set(pattern.on_disk(base))
        if self.archived and not are_sheets:
            found |= pattern.among(self.archived, base)
        self.found += (locate(path, base) for path in sorted(found))
        self._made.append((pattern, base, found))
        return found

    def vanished(self, earlier: Iterable[str]) -> list[str]:
        lost = (
            locate(path, base)
            for pattern, base, found in self._made
            for path in pattern.among(earlier, base) - found
        )
        return sorted({path for path in lost if not os.path.lexists(path)}, key=natural_key)


def glob_header(patterns: Mapping[str, Pattern]) -> list[str]:
    """Return a glob table's columns: the captures, and then one column of files for each pattern."""
    first, *others = patterns.values()
    for pattern in others:
        if set(pattern.captures) != set(first.captures):
            message = "patterns that pair up must have the same captures"
            hint = f"the first has {', '.join(first.captures) or 'none'}"
            raise user_error(message, pattern.position, hint)
    for column in patterns.keys() & first.captures:
        hint = "rename the capture"
        raise user_error(f'"{column}" names both a capture and the file', first.position, hint)
    return [*first.captures, *patterns]


def glob_rows(
    patterns: Mapping[str, Pattern], candidates: Callable[[Pattern], Iterable[str]], problems: Problems
) -> list[Row]:
    """Return a row for each file that matches or, given several patterns, for each set with the same captures."""
    captures = next(iter(patterns.values())).captures
    found: dict[Row, dict[str, list[str]]] = {}
    for column, pattern in patterns.items():
        for cells, path in pattern.matches(candidates(pattern), problems):
            found.setdefault(tuple(cells[name] for name in captures), {}).setdefault(column, []).append(path)
    if len(patterns) == 1:
        rows = [(*key, path) for key, files in found.items() for paths in files.values() for path in paths]
        return sorted(rows, key=_natural)
    for column, pattern in patterns.items():
        if lone := [next(iter(files.values()))[0] for files in found.values() if column not in files]:
            message = f"no file matches {pattern.shown} to pair with {abbreviate(lone, 20)}"
            raise user_error(message, pattern.position, "add the missing file, or move the lone one away")
        for key, files in found.items():
            if len(paths := files[column]) > 1:
                message = f"{show_cells(captures, key)} has several files for {column}: {abbreviate(paths)}"
                hint = "capture the part in which they differ, such as {lane}"
                raise user_error(message, pattern.position, hint)
    rows = [(*key, *(files[column][0] for column in patterns)) for key, files in found.items()]
    return sorted(rows, key=_natural)


def _natural(row: Row) -> list[tuple[list[str | int], str]]:
    return list(map(natural_key, row))
