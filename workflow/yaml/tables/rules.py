"""A table's `where`, `unique` and `choices`, and the warning of reads that are listed twice."""

import os
import re
from collections.abc import Collection, Iterator, Sequence

from workflow.model.errors import Problem, plural, suggest, user_error
from workflow.model.names import locate
from workflow.model.task import Row
from workflow.yaml.sheets import split_list
from workflow.yaml.syntax.declaration import TableSpec
from workflow.yaml.tables.table import Part, Table, picker, show_cells, tested_columns

_READS = re.compile(r"\.(f(ast)?q|u?bam|cram|sra)(\.\w+)?$", re.IGNORECASE)
_OF_READS = re.compile(r"(^|[^a-z])(f(ast)?q|reads?|r|mate)[_-]?[12]?$", re.IGNORECASE)


def after_where(spec: TableSpec, columns: Sequence[str], part: Part) -> Part:
    """Return a part without the rows that its table's `where` drops."""
    for column, at in tested_columns(spec).items():
        if column not in columns:
            hint = suggest(column, columns)
            if spec.where and column in spec.where.columns:
                hint = f"for text, write '{column}'; `where` reads its own table's columns: {hint}"
            raise user_error(f'table "{spec.name}" has no column "{column}"', at, hint)
    if not (where := spec.where):
        return part
    cells = picker([columns.index(column) for column in where.columns])
    return part.keeping(lambda row: where.holds(cells(row)))


def after_dropping(table: Table, part: Part, other: Table, theirs: Part) -> Part:
    """Return a part without the rows that joined only to rows which another table has dropped."""
    if not (theirs.dropped and (shared := table.shared_with(other))):
        return part
    gone = set(map(other.cells(shared), theirs.dropped)) - set(map(other.cells(shared), theirs.rows))
    ours = table.cells(shared)
    return part.keeping(lambda row: None in (key := ours(row)) or key not in gone)


def broken_rules(table: Table, part: Part) -> Iterator[Problem]:
    """Yield an error for each `unique` and `choices` that the rows break, and a warning of reads that repeat."""
    spec = table.spec
    for column, allowed in spec.choices.items():
        place = table.columns.index(column)
        if wrong := [row for row in part.rows if row[place] and row[place] not in allowed]:
            more = f" (and so on, in {plural(len(wrong) - 1, 'more row')})" if len(wrong) > 1 else ""
            hint = f"choose from: {', '.join(allowed)}"
            yield Problem(f'{column} cannot be "{wrong[0][place]}"{more}', part.position(wrong[0][-1]), hint)
    alone = [column for group in spec.unique if len(group) == 1 for column in group]
    for group in (
        list(group) for group in spec.unique if len(group) > 1 or not table.paths.issuperset(group)
    ):
        cells = table.cells(group)
        shown = ((key, show_cells(group, key), row) for row in part.rows if any(key := cells(row)))
        hint = "mend or remove one" + (
            "; for a combination, write `unique: [[a, b]]`" if len(alone) > 1 else ""
        )
        yield from _repeats(shown, part, hint, is_warning=False)
    files = [column for column in table.own_columns if column in table.paths]
    strict = [column for column in files if column in alone]
    resolved = ((os.path.realpath(path), shown, row) for path, shown, row in _files(table, part, strict))
    yield from _repeats(resolved, part, "mend or remove one", is_warning=False)
    if len(strict) < len(files) and "glob" not in spec.keys.entries:
        reads = _files(table, part, files, only_reads=True)
        hint = "if that is a slip, mend it; `unique` makes it an error"
        yield from _repeats(reads, part, hint, is_warning=True)


def _files(
    table: Table, part: Part, columns: Collection[str], only_reads: bool = False
) -> Iterator[tuple[str, str, Row]]:
    places = [(table.columns.index(column), not only_reads or _OF_READS.search(column)) for column in columns]
    for row in part.rows if places else ():
        for place, is_taken in places:
            for path in (split_list(row[place]) or [row[place]]) if row[place] else ():
                if is_taken or _READS.search(path):
                    yield locate(path, part.base_of(row[-1])), f"the file {path}", row


def _repeats(
    found: Iterator[tuple[object, str, Row]], part: Part, hint: str, is_warning: bool
) -> Iterator[Problem]:
    """Yield one problem if any key is found twice. Each comes with its words for a message, and its row."""
    first: dict[object, Row] = {}
    repeats = []
    for key, shown, row in found:
        if key in first:
            repeats.append((shown, row, first[key]))
        first.setdefault(key, row)
    for shown, row, earlier in repeats[:1]:
        here, there = part.position(row[-1]), part.position(earlier[-1])
        where = f"also on line {there.line}" + ("" if there.file == here.file else f" of {there.file}")
        more = f" (and {plural(len(repeats) - 1, 'more repeat')})" if len(repeats) > 1 else ""
        yield Problem(
            f"{shown} is {'twice in this row' if row is earlier else where}{more}", here, hint, is_warning
        )
