"""table.concat and table.matrix: gathering tables by column name and row id, never by position."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from steps.builtin.tsv import read_table, repeated, write_table

VERSION = 1  # Stands for this code in fingerprints: raise it when results change.

Cell = tuple[str, int, int, str]  # row id, which table, line, value


def concat(
    tables: list[Path], table: Path, labels: list[str] | None = None, label_column: str = "sample"
) -> None:
    """Put tables with the same columns one below the other, in the first one's column order."""
    _check_labels(tables, labels)
    _, header = next(read_table(tables[0]))
    if labels and label_column in header:
        raise SystemExit(f"{tables[0]}: already has a column {label_column!r}; set another `label_column`")

    def rows() -> Iterator[list[str]]:
        for index, path in enumerate(tables):
            lines = read_table(path)
            _, columns = next(lines)
            order = _positions(path, columns, header)
            if extra := [column for column in columns if column not in header]:
                raise SystemExit(f"{path}: has a column {extra[0]!r}, which {tables[0]} lacks")
            label = [labels[index]] if labels else []
            yield from (label + [row[position] for position in order] for _, row in lines)

    write_table(table, [label_column, *header] if labels else header, rows())


def matrix(
    tables: list[Path],
    labels: list[str],
    id_column: str,
    value_column: str,
    table: Path,
    fill: str | None = None,
) -> None:
    """Put one column of each table side by side. Rows come in the order in which their ids first appear."""
    _check_labels(tables, labels)
    if (name := repeated([id_column, *labels])) is not None:
        raise SystemExit(f"two columns would be called {name!r}; give each table a label of its own")

    def cells() -> Iterator[Cell]:
        for index, path in enumerate(tables):
            lines = read_table(path)
            id_at, value_at = _positions(path, next(lines)[1], [id_column, value_column])
            for line, row in lines:
                if not row[id_at]:
                    raise SystemExit(f"{path}: line {line}: {id_column!r} is empty")
                yield row[id_at], index, line, row[value_at]

    def rows() -> Iterator[list[str | None]]:
        for row_id, group in groupby(_sorted_by_id(cells()), itemgetter(0)):
            values: dict[int, str] = {}
            for _, index, line, value in group:
                if index in values:
                    raise SystemExit(f"{tables[index]}: line {line}: {id_column} {row_id!r} is there twice")
                values[index] = value
            if fill is None and len(values) < len(tables):
                lacking = next(path for index, path in enumerate(tables) if index not in values)
                raise SystemExit(
                    f"{lacking}: has no {id_column} {row_id!r}, which {tables[min(values)]} has; "
                    "to allow that, set `fill` to the value that stands in"
                )
            yield [row_id, *(values.get(index, fill) for index in range(len(tables)))]

    write_table(table, [id_column, *labels], rows())


def _sorted_by_id(cells: Iterable[Cell]) -> Iterator[Cell]:
    # A database with no name is a private file in $TMPDIR, so memory does not grow with the tables.
    with closing(sqlite3.connect("")) as scratch:
        scratch.execute("CREATE TABLE cells (id, source, line, value)")
        scratch.executemany("INSERT INTO cells VALUES (?, ?, ?, ?)", cells)
        scratch.execute("CREATE TABLE ids (id PRIMARY KEY, place) WITHOUT ROWID")
        scratch.execute("INSERT OR IGNORE INTO ids SELECT id, rowid FROM cells ORDER BY rowid")
        yield from scratch.execute(
            "SELECT cells.* FROM cells JOIN ids USING (id) ORDER BY place, cells.rowid"
        )


def _check_labels(tables: list[Path], labels: list[str] | None) -> None:
    if not tables:
        raise SystemExit("`tables` is empty, so there is nothing to gather")
    if labels is not None and len(labels) != len(tables):
        raise SystemExit(f"{len(tables)} tables but {len(labels)} labels; take both from the same step")


def _positions(path: Path, header: list[str], wanted: list[str]) -> list[int]:
    if missing := [column for column in wanted if column not in header]:
        raise SystemExit(f"{path}: has no column {missing[0]!r}; it has {', '.join(map(repr, header))}")
    return [header.index(column) for column in wanted]
