"""Tables whose rows are written by a step's tasks, one part for each, and the files that their paths refer to."""

import glob
import os
import re
from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from steps.attempt import WORK
from steps.companions import base_of, is_companion
from steps.files import files_below
from steps.outputs import folder_prefix
from workflow.model.errors import Position, Problem, Problems, abbreviate, user_error
from workflow.model.frontend import OutdatedResultError
from workflow.model.names import is_url, locate
from workflow.model.records import Result
from workflow.model.task import File, OutputFileRef, OutputRef, Pending, Row, Task, Value, file_leaves
from workflow.state.storage import at_hand
from workflow.yaml.sheets import split_list
from workflow.yaml.syntax.declaration import DeclaredStep, TableSpec
from workflow.yaml.tables.globs import Pattern, glob_header, glob_rows
from workflow.yaml.tables.rules import after_where, broken_rules
from workflow.yaml.tables.table import (
    Part,
    Spellings,
    Table,
    declared_columns,
    numbered,
    picker,
    select_columns,
    sheet_of,
    show_cells,
)

NO_ROWS = Part([], "", (), "")
# A task that wrote `$PWD/x` means its results, wherever they now are.
_PRIVATE = re.compile(rf".*/\.wf/attempts/[^/]+/[^/]+/{WORK}/")


class ResultFiles:
    """The files of one task's result, indexed so that a path finds its folder's files or its companions."""

    def __init__(self, task: Task, result: Result) -> None:
        self._task, self._result = task, result
        self._paths = self._unnamed = sorted(result.files)
        self._outputs = {name: set(members) for name, members in result.outputs.items()}
        self._stems: Counter[str] = Counter()

    def set_named(self, paths: Iterable[str]) -> None:
        """Note the files that a cell names, so that none is taken for a companion (such as an index) of another."""
        named = set(paths)
        self._unnamed = [path for path in self._paths if path not in named]
        self._stems = Counter(map(_stem_of, named))

    def at(self, path: str) -> OutputFileRef:
        """Return a reference to a file with its companions, or to a folder with all that is in it."""
        if path in self._result.files:
            files = (path, *(other for other in self._beside(path) if other != path))
        else:
            files = tuple(_starting(self._paths, f"{path}/"))
        outputs = (name for name, members in self._outputs.items() if not members.isdisjoint(files))
        return OutputFileRef(self._task, path, files, tuple(outputs))

    def _beside(self, path: str) -> Iterator[str]:
        if self._result.seen is not None:
            return (
                other for other in _starting(self._unnamed, f"{base_of(path)}.") if is_companion(other, path)
            )
        # The fingerprints of the tasks that read a result of the first release hold these files.
        start = _stem_of(path) if self._stems[_stem_of(path)] < 2 else os.path.splitext(path)[0]
        return (other for other in _starting(self._unnamed, f"{start}.") if "/" not in other[len(start) :])


def _starting(paths: list[str], start: str) -> Iterator[str]:
    """Yield those of a sorted list of paths that begin with `start`."""
    following = (paths[at] for at in range(bisect_left(paths, start), len(paths)))
    return takewhile(lambda path: path.startswith(start), following)


def _stem_of(path: str) -> str:
    folder, slash, name = path.rstrip("/").rpartition("/")
    return folder + slash + name[:1] + name[1:].partition(".")[0]


class Writer:
    """A task that wrote a part of a table. Resolves that part's paths to its own files or to inputs it passes on."""

    def __init__(self, task: Task, result: Result, folder: str) -> None:
        self._task, self._result, self._folder = task, result, folder
        self.own = ResultFiles(task, result)
        self._others: dict[Task, ResultFiles] = {}

    def inside(self, path: str) -> str | None:
        """Return the path relative to the task's results, or None if it is outside them."""
        if private := _PRIVATE.match(path):
            return path[private.end() :]
        return path.removeprefix(f"{self._folder}/") if path.startswith(f"{self._folder}/") else None

    def vouches_for(self, paths: Iterable[str]) -> bool:
        """Return whether the paths were tracked. A result from before the table had `paths` tracks only outputs."""
        return self._result.reads is not None or all(map(self._is_in_output, paths))

    def _is_in_output(self, path: str) -> bool:
        result, inside = self._result, self.inside(path)
        if inside in result.files:
            return True
        folders = (folder_prefix(one) for one in result.paths.values() if one.endswith("/"))
        return inside is not None and f"{inside}/".startswith(tuple(folders))

    def resolve(self, path: str) -> File | OutputRef | OutputFileRef | None:
        """Return the result or the input that a path refers to, or None if it is neither."""
        if (inside := self.inside(path)) is not None:
            return self.own.at(inside)
        above = path
        while above.strip("/"):
            if found := self._inputs.get(above):
                if above == path and not isinstance(found, Task):
                    return found
                below = path[len(above) + 1 :]
                if isinstance(found, File):
                    return replace(found, path=f"{found.path}/{below}")
                if isinstance(found, Task) and found.result:
                    if found not in self._others:
                        self._others[found] = ResultFiles(found, found.result)
                    return self._others[found].at(below)
            above = above.rpartition("/")[0]
        return None

    @cached_property
    def _inputs(self) -> dict[str, File | OutputRef | OutputFileRef | Task]:
        """Map the paths that the task's inputs and their producers had when it ran: the project may have moved."""
        found: dict[str, File | OutputRef | OutputFileRef | Task] = {}
        given = file_leaves(self._task)
        for path, leaf in zip(self._result.resolved_reads, given, strict=False):
            if isinstance(leaf, File) and not is_url(leaf.path):
                found[path] = replace(leaf, path=os.path.realpath(leaf.path))
        for path, leaf in zip(self._result.reads or [], given, strict=False):
            found[path] = leaf
            if not isinstance(leaf, File) and leaf.task.result:
                inside = leaf.path if isinstance(leaf, OutputFileRef) else leaf.task.result.paths[leaf.output]
                found.setdefault(path.removesuffix(f"/{inside.rstrip('/')}"), leaf.task)
        return found


class TableSource(Struct, frozen=True):
    """An output of the writing step, and the path (`rest`) or the pattern that follows it in the table's source."""

    output: str
    rest: str
    pattern: Pattern | None


class WrittenTable(Table):
    """A table whose `file` or `glob` is in a step's output, so that its rows are known only during the run."""

    # Set by `Plan`. Returns the task that writes the rows for a key, or None if `when` removed it.
    find_writer: Callable[[Row], Task | None]
    is_written = True
    # For a writer with no task: whether the source is marked `?`, and the error's words on its alternatives.
    may_be_absent = False
    other_sources = ""

    def __init__(
        self, spec: TableSpec, step: DeclaredStep, sources: Mapping[str, TableSource], spellings: Spellings
    ) -> None:
        """Declare the table. `sources` has one sheet under the name "", or a pattern for each column of files."""
        self.step, self.sources, self._spellings = step, sources, spellings
        self._patterns = {column: source.pattern for column, source in sources.items() if source.pattern}
        self._found = glob_header(self._patterns) if self._patterns else []
        self.gained = tuple(step.each)
        own = declared_columns(spec)
        if spec.columns is None:
            own = [name for name in self._found if name not in spec.rename.values()] + own
        columns = dict.fromkeys([*self.gained, *own, *self._patterns])
        after_where(spec, list(columns), NO_ROWS)
        super().__init__(spec, list(columns), [*spec.paths, *self._patterns])
        self.parts: dict[Row, Part] = {}
        self._writers: dict[Row, Writer] = {}

    def part(self, gained: Row) -> Part:
        if (part := self.parts.get(gained)) is not None:
            return part
        if (task := self.find_writer(gained)) and not task.is_gone:
            raise Pending([task])
        return NO_ROWS

    def read(self, task: Task, result: Result, folder: str, found_in: str, problems: Problems) -> Part:
        """Read the part that a task wrote. Its results belong in `folder`, and are now in `found_in`."""
        if any(source.output not in result.outputs for source in self.sources.values()):
            return NO_ROWS
        source = next(iter(self.sources.values()))
        inside = os.path.normpath(f"{result.paths[source.output]}{source.rest}")
        if self._patterns:
            at, base = Position(self.spec.position.file, self.spec.position.line), f"{folder}/{inside}"
            header, rows = self._found, glob_rows(self._patterns, partial(self._candidates, result), problems)
            if not rows and (files := result.outputs[source.output]):
                shown = next(iter(self._patterns.values())).shown
                problems.warn(f"no file of {task.name} matches {shown}", at, f"it wrote {abbreviate(files)}")
            for pattern in self._patterns.values():
                if empty := _empty_matches(pattern, f"{found_in}/{inside}"):
                    message = f"{task.name} left {abbreviate(empty)} with no file in it, so there is no row for that"
                    problems.warn(message, at, "have the step put a file there, or remove the folder")
            lines: Sequence[int] = [at.line] * len(rows)
        else:
            shown, base = os.path.relpath(f"{found_in}/{inside}"), os.path.dirname(f"{folder}/{inside}")
            if not os.path.isfile(f"{found_in}/{inside}"):
                message = f'it did not write the sheet {inside} for table "{self.name}"'
                raise user_error(message, self.spec.position)
            if self.spec.has_header and not os.path.getsize(f"{found_in}/{inside}"):
                hint = f"even with no rows, write the header: {', '.join(self.spec.columns or ())}"
                raise user_error(f'the sheet for table "{self.name}" is an empty file', Position(shown), hint)
            sheet = sheet_of(self.spec, at_hand(f"{found_in}/{inside}"), shown, self.columns, problems)
            at = Position(shown, sheet.header_line)
            header, rows, lines = sheet.header, sheet.rows, sheet.lines
        header, rows = self._with_key(task, header, rows, lines, at)
        always = [*self.gained, *self._patterns]
        names, rows = numbered(
            self.spec, *select_columns(self.spec, header, rows, at, self._spellings, problems, always), at
        )
        pick = picker([*map(names.index, self.columns), len(names)])
        part = Part([pick(row) for row in rows], at.file, lines, os.path.normpath(base))
        part, broken = after_where(self.spec, self.columns, part), Problems()
        broken.extend(broken_rules(self, part))
        broken.raise_errors()
        problems.extend(broken.warnings)
        self._writers[task.key] = writer = Writer(task, result, folder)
        self._check_files(part, writer, found_in)
        return part

    def _with_key(
        self, task: Task, header: Sequence[str], rows: list[Row], lines: Sequence[int], at: Position
    ) -> tuple[list[str], list[Row]]:
        ours = [self._spellings.ours(name) for name in header]
        added = {}
        for column, cell in zip(self.gained, task.key, strict=True):
            if column not in ours:
                added[column] = cell
                continue
            for row, line in zip(rows, lines, strict=True):
                if (written := row[ours.index(column)]) != cell:
                    shown = show_cells([column], (written,))
                    message = f"this row has {shown}, but the task for {task} wrote it"
                    raise user_error(message, Position(at.file, line), "leave that column out: rows gain it")
        return [*header, *added], [(*row, *added.values()) for row in rows]

    def _check_files(self, part: Part, writer: Writer, found_in: str) -> None:
        def exists(path: str) -> bool:
            if (inside := writer.inside(path)) is not None:
                return bool(writer.own.at(inside).files) or os.path.isdir(f"{found_in}/{inside}")
            found = writer.resolve(path)
            if isinstance(found, OutputFileRef | OutputRef):
                return isinstance(found, OutputRef) or bool(found.files)
            return is_url(path) or os.path.exists(found.path if found else path)

        places = [(column, self.columns.index(column)) for column in self.paths]
        cells = [(column, row[at], row[-1]) for column, at in places for row in part.rows if row[at]]
        named = (path for _, cell, _ in cells for path in (cell, *(split_list(cell) or ())))
        writer.own.set_named(filter(None, (writer.inside(locate(path, part.base)) for path in named)))
        typed = [(column, cell, number) for column, cell, number in cells if column not in self._patterns]
        listed = (path for _, cell, _ in typed for path in split_list(cell) or [cell])
        if not writer.vouches_for(locate(path, part.base) for path in listed):
            message = f'the files of table "{self.name}" were not tracked when it ran'
            raise OutdatedResultError(Problem(message))
        for column, cell, number in typed:
            if not exists(locate(cell, part.base)):
                paths = split_list(cell)
                if paths is None or not all(exists(locate(path, part.base)) for path in paths):
                    hint = "a path in a table is relative to the folder of its sheet"
                    message = f'{column} is "{cell}", which does not exist'
                    raise user_error(message, part.position(number), hint)

    def _candidates(self, result: Result, pattern: Pattern) -> set[str]:
        """Return the files and folders in an output, from its record, because a temp output may be gone."""
        output = next(source.output for source in self.sources.values() if source.pattern is pattern)
        prefix = folder_prefix(result.paths[output])
        found: set[str] = set()
        for path in result.outputs[output]:
            if path.startswith(prefix):
                parts = path.removeprefix(prefix).split("/")
                found.update("/".join(parts[:length]) for length in range(1, len(parts) + 1))
                found.update("/".join(parts[:length]) + "/" for length in range(1, len(parts)))
        return found

    def _file(self, path: str, position: Position, gained: Row) -> Value:
        return self._writers[gained].resolve(path) or File(path, position)


def _empty_matches(pattern: Pattern, base: str) -> list[str]:
    """Return the matching folders that hold no file. A result records only files, so these get no row."""
    if not pattern.wildcard.endswith(("/", "*")):
        return []
    folders = glob.glob(pattern.wildcard.rstrip("/") + "/", root_dir=base)
    return sorted(folder for folder in folders if not any(files_below(f"{base}/{folder}")))
