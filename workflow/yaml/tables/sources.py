"""Reading a table from its source: a `file`, many `files`, `values` or a `glob`."""

import itertools
import math
import os
from collections.abc import Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from steps.files import natural_key
from workflow.model import limits
from workflow.model.errors import Position, Problems, suggest, user_error
from workflow.model.names import PRIVATE, is_s3, is_url, locate, qualified
from workflow.model.task import Row
from workflow.yaml.syntax.declaration import Declaration, TableSpec
from workflow.yaml.syntax.document import Entries, Items, Scalar, folder_of
from workflow.yaml.syntax.params import AlreadyReported, fixed_param
from workflow.yaml.syntax.placeholders import Placeholder, Term, parse_template
from workflow.yaml.tables.globs import Pattern, Searches, glob_header, glob_rows
from workflow.yaml.tables.rules import after_where
from workflow.yaml.tables.stack import Stack
from workflow.yaml.tables.table import (
    Part,
    Spellings,
    StaticTable,
    Table,
    declared_columns,
    numbered,
    select_columns,
    sheet_of,
    tested_columns,
)
from workflow.yaml.tables.written import TableSource, WrittenTable

_SOURCES = ("file", "files", "values", "glob")


class _Location(Struct):
    """A path or a cell, with its params filled in."""

    # Text as typed alternates with params' values. There are none if it is only an optional param that is unset.
    pieces: list[str]
    base: str
    position: Position
    # The step's output that it starts with, if any, and the placeholder that names that.
    term: Term | None = None
    placeholder: Placeholder | None = None


class TableReader:
    """Makes the `Table` for each of a pipeline's table declarations."""

    def __init__(self, declaration: Declaration, problems: Problems, searches: Searches) -> None:
        self._declaration, self._problems, self._searches = declaration, problems, searches
        self._spellings = Spellings(_mentioned(declaration))

    def read(self, spec: TableSpec) -> list[Table]:
        """Return the declared table or, for `values` whose columns multiply, one table for each column."""
        given = [key for key in _SOURCES if key in spec.keys.entries]
        if len(given) != 1:
            raise user_error(
                f'table "{spec.name}" must have one of file, files, values and glob', spec.position
            )
        source, at = given[0], spec.keys.key_positions
        node = spec.keys.entries[source]
        for key in ("section", "header"):
            if spec.keys.scalar(key) and source not in ("file", "files"):
                raise user_error(f"`{key}` is only for a table from a `file`", at[key])
        if not spec.has_header and (not spec.columns or spec.rename):
            hint = "list them in order, as in `columns: [family, sample]`, with no `rename`"
            raise user_error(
                "a sheet with no header takes the names of its columns from `columns`", at["header"], hint
            )
        if spec.keys.scalar("base") and (source == "glob" or not spec.paths):
            raise user_error(
                "`base` is only for the `paths` of a `file` or of `values`", at["base"], "remove it"
            )
        if node.is_empty if isinstance(node, Scalar) else isinstance(node, Entries) and not node.entries:
            raise user_error(f'`{source}` of table "{spec.name}" is empty', at[source])
        if source == "glob":
            return [
                self._from_glob(
                    spec, {spec.column("path"): node} if isinstance(node, Scalar) else _scalars(node)
                )
            ]
        if source == "files":
            return [self._from_files(spec)]
        if isinstance(node, Scalar):
            return [self._from_file(spec, self._location(node))]
        return [self._from_rows(spec, node)] if isinstance(node, Items) else self._from_columns(spec, node)

    def _static(
        self, spec: TableSpec, header: Sequence[str], found: Part, at: Position, files: Sequence[str] = ()
    ) -> StaticTable:
        selected = select_columns(spec, header, found.rows, at, self._spellings, self._problems, files)
        names, rows = numbered(spec, *selected, at)
        whole = replace(found, rows=rows, base=self._base(spec) or found.base)
        return StaticTable(spec, names, [*spec.paths, *files], after_where(spec, names, whole))

    def _base(self, spec: TableSpec) -> str | None:
        """Return the folder that a table's `base` names, if any."""
        typed = spec.keys.scalar("base")
        if not typed or not (location := self._location(typed, may_be_output=False)).pieces:
            return None
        if not (is_s3(folder := locate("".join(location.pieces), location.base)) or os.path.isdir(folder)):
            hint = "`base: .` is the folder of the pipeline"
            raise user_error(f"the folder {folder} does not exist", typed.position, hint)
        return folder

    def _written(self, spec: TableSpec, location: _Location, sources: dict[str, TableSource]) -> Table:
        assert location.term and location.placeholder
        if base := spec.keys.scalar("base"):
            raise user_error(
                "the paths in a table that a step writes start from its sheet", base.position, "remove this"
            )
        table = WrittenTable(spec, self._declaration.steps[location.term.scope], sources, self._spellings)
        terms = location.placeholder.terms
        if self._declaration.followed(terms[-1]) != location.term:
            hint = "put the param first"
            raise user_error("a step's output must come last here", location.placeholder.position, hint)
        table.may_be_absent = location.term.optional
        table.other_sources = "".join(f", and {term} is not set" for term in terms[:-1])
        return table

    def _from_file(self, spec: TableSpec, location: _Location) -> Table:
        if location.term:
            if spec.columns is None:
                hint = "list them, as in `columns: [chunk]`, so that mistakes show before anything runs"
                message = f'a step writes table "{spec.name}", so it needs `columns`'
                raise user_error(message, spec.position, hint)
            source = TableSource(location.term.name, "".join(location.pieces), None)
            return self._written(spec, location, {"": source})
        if not location.pieces:
            return _without_rows(spec)
        shown = _shown(path := _sheet_at(location))
        sheet = sheet_of(spec, path, shown, self._spellings.mentioned, self._problems)
        found = Part(sheet.rows, shown, sheet.lines, os.path.dirname(path))
        table = self._static(spec, sheet.header, found, Position(shown, sheet.header_line))
        table.repeated = sheet.repeated if spec.columns is None else frozenset()
        return table

    def _from_files(self, spec: TableSpec) -> Table:
        sheets: dict[str, tuple[str, dict[str, str]]] = {}
        for location in (one for scalar in spec.keys.scalars("files") for one in self._locations(scalar)):
            pattern = Pattern(location.pieces, location.position)
            found: list[tuple[dict[str, str], str]]
            if not any(mark in typed for typed in location.pieces[::2] for mark in "{*?"):
                found = [({}, _sheet_at(location))]
            elif not (
                found := pattern.matches(
                    self._searches.find(pattern, location.base, are_sheets=True), self._problems
                )
            ):
                hint = f"it was looked for in {location.base}"
                raise user_error(f"no file matches {pattern.shown}", location.position, hint)
            for captures, path in sorted(found, key=lambda match: natural_key(match[1])):
                path = locate(path, location.base)
                if os.path.realpath(path) in sheets:
                    raise user_error(
                        f"the sheet {_shown(path)} is named twice", location.position, "remove one"
                    )
                sheets[os.path.realpath(path)] = path, captures
        if not sheets:
            return _without_rows(spec)
        stack = Stack(spec, self._spellings, self._base(spec), self._problems)
        for path, captures in sheets.values():
            with self._problems.collecting():
                stack.add(path, _shown(path), captures)
        if len(stack.read) < len(sheets):
            raise AlreadyReported
        return stack.table()

    def _locations(self, scalar: Scalar) -> list[_Location]:
        """Return where a path or a pattern leads; for a list param, where each of its items does."""
        if not (sole := parse_template(scalar, self._problems).sole):
            return [self._location(scalar, may_be_output=False)]
        _, words, base = self._choose(sole, may_be_output=False)
        # A param may hold a pattern, so its words count as typed.
        return [_Location([word], base or folder_of(scalar.position), scalar.position) for word in words]

    def _from_glob(self, spec: TableSpec, typed: dict[str, Scalar]) -> Table:
        locations = {column: self._location(scalar) for column, scalar in typed.items()}
        first = next(iter(locations.values()))
        for location in locations.values():
            if str(location.term) != str(first.term) or location.base != first.base:
                raise user_error("patterns that pair up must start from the same place", location.position)
            if first.term and not location.pieces[0].startswith("/"):
                raise user_error("write a folder output, then /, then the pattern", location.position)
        if first.term:
            sources = {}
            for column, at in locations.items():
                pattern = Pattern([at.pieces[0][1:], *at.pieces[1:]], at.position)
                sources[column] = TableSource(first.term.name, "", pattern)
            return self._written(spec, first, sources)
        patterns = {column: Pattern(at.pieces, at.position) for column, at in locations.items()}
        header = glob_header(patterns)
        rows = glob_rows(patterns, lambda one: self._searches.find(one, first.base), self._problems)
        if not rows:
            shown = "".join(first.pieces)
            raise user_error(f"no file matches {shown}", first.position, f"it was looked for in {first.base}")
        found = Part(rows, first.position.file, [first.position.line] * len(rows), first.base)
        return self._static(spec, header, found, first.position, list(patterns))

    def _from_rows(self, spec: TableSpec, node: Items) -> Table:
        maps = [item for item in node.items if isinstance(item, Entries)]
        named = dict.fromkeys(column for row in maps for column in row.entries)
        header = list(named) or declared_columns(spec)
        lines: dict[Row, int] = {}
        for item in maps:
            cells = {column: self._text(scalar) for column, scalar in _scalars(item).items()}
            row = tuple(cells.get(column) or None for column in header)
            if row in lines:
                message = f"this row is there twice, on lines {lines[row]} and {item.position.line}"
                raise user_error(message, item.position, "remove one")
            lines[row] = item.position.line
        found = Part(list(lines), node.position.file, list(lines.values()), folder_of(node.position))
        return self._static(spec, header, found, node.position)

    def _from_columns(self, spec: TableSpec, node: Entries) -> list[Table]:
        columns = {name: self._column(node, name) for name in node.entries}
        is_whole = (
            spec.number
            or spec.rename
            or spec.partial
            or spec.columns is not None
            or spec.optional
            or tested_columns(spec)
        )
        if len(columns) > 1 and not is_whole:
            # As separate tables, their product is never held in memory. The catalog calls `multiplied` if it must be.
            return [self._product(spec, {name: column}, node, alone=True) for name, column in columns.items()]
        return [self._product(spec, columns, node)]

    def multiplied(self, spec: TableSpec) -> Table:
        """Return `values` as one table, which holds the product of its columns."""
        node = spec.keys.section("values")
        return self._product(spec, {name: self._column(node, name) for name in node.entries}, node)

    def _product(
        self, spec: TableSpec, columns: dict[str, tuple[list[str], str]], node: Entries, alone: bool = False
    ) -> Table:
        lists = [[cell or None for cell in cells] for cells, _ in columns.values()]
        size, most = math.prod(map(len, lists)), limits.JOINED_ROWS
        if size > most:
            message = f'table "{spec.name}" would have {size:,} rows, over the limit of {most:,}'
            raise user_error(message, spec.position, "put each column in a table of its own")
        name = next((name for name in columns if name in spec.paths), next(iter(columns)))
        if alone:
            for unknown in spec.paths.keys() - node.entries.keys():
                hint = suggest(unknown, node.entries)
                raise user_error(f'table "{spec.name}" has no column "{unknown}"', spec.paths[unknown], hint)
            paths = {column: at for column, at in spec.paths.items() if column == name}
            spec = replace(spec, name=f"{spec.name}.{name}", paths=paths)
        at, (_, base) = node.key_positions[name], columns[name]
        found = Part(list(itertools.product(*lists)), at.file, [at.line] * size, base)
        return self._static(spec, list(columns), found, at)

    def _column(self, node: Entries, name: str) -> tuple[list[str], str]:
        """Return the cells of one column of `values`, and the folder that they start from if they are paths."""
        cells: list[str] = []
        base = folder_of(node.position)
        for scalar in node.scalars(name):
            if sole := parse_template(scalar, self._problems).sole:
                _, words, origin = self._choose(sole, may_be_output=False)
                cells += words
                base = origin or base
            else:
                cells.append(self._text(scalar))
        seen: set[str] = set()
        for cell in cells:
            if cell in seen:
                raise user_error(f'"{cell}" is in {name} twice', node.key_positions[name], "remove one")
            seen.add(cell)
        return cells, base

    def _text(self, scalar: Scalar) -> str:
        return "".join(self._location(scalar, may_be_output=False).pieces)

    def _location(self, scalar: Scalar, may_be_output: bool = True) -> _Location:
        template = parse_template(scalar, self._problems)
        location = _Location([template.texts[0]], folder_of(scalar.position), scalar.position)
        for placeholder, text in zip(template.placeholders, template.texts[1:], strict=True):
            is_first = location.pieces == [""] and not location.term
            term, words, base = self._choose(placeholder, may_be_output and is_first)
            if term:
                location.term, location.placeholder, location.pieces = term, placeholder, [text]
            elif len(words) > 1:
                message = f"{placeholder.label} is a list, and one value is needed"
                raise user_error(message, placeholder.position)
            elif not words and template.sole:
                location.pieces = []
            else:
                location.pieces += ["".join(words), text]
                location.base = base if is_first and base else location.base
        return location

    def _choose(self, placeholder: Placeholder, may_be_output: bool) -> tuple[Term | None, list[str], str]:
        """Return what a placeholder means: a step's output, or else words and the folder where they were typed."""
        at, steps = placeholder.position, self._declaration.steps
        terms = [self._origin(term) for term in placeholder.terms]
        for term in terms:
            is_known = term.is_literal or term.scope == "params" or (term.step and may_be_output)
            if not is_known or term.conditions or term.many or placeholder.filters:
                hint = "a table takes ${{ params.x }}, and its `file` or `glob` may start with ${{ step.output }}"
                raise user_error(f"{term} cannot be used here", at, hint)
            if term.scope == "params":
                fixed_param(self._declaration.params, term.name, at)
            if term.step in self._declaration.calls:
                hint = "it must be in that pipeline's `outputs`, as one output of one of its steps"
                raise user_error(f"{term} cannot be a table's source", at, hint)
            if term.step and term.step not in steps:
                known = [*steps, "params"]
                raise user_error(f'there is no step "{term.step}"', at, suggest(term.step, known))
            if term.step and term.name not in (outputs := steps[term.step].outputs):
                if steps[term.step].is_wrong:
                    raise AlreadyReported
                message = f'step "{term.step}" has no output "{term.name}"'
                raise user_error(message, at, suggest(term.name, outputs))
        for term in terms:
            if term.step:
                return term, [], ""
            if term.is_literal:
                return None, [term.name], ""
            if (param := self._declaration.params[term.name]).words:
                return None, list(param.words), param.base
        if not placeholder.terms[-1].optional:
            hint = "set it, or write ? after it for a table with no rows"
            raise user_error(f"{placeholder.label} is not set", at, hint)
        return None, [], ""

    def _origin(self, term: Term) -> Term:
        """Return the output of a step that a term stands for, across calls, or else the term itself."""
        origin = self._declaration.followed(term)
        return origin if origin.step in self._declaration.steps else term


def _without_rows(spec: TableSpec) -> Table:
    columns = list(dict.fromkeys([*declared_columns(spec), *tested_columns(spec)]))
    return StaticTable(spec, columns, spec.paths, Part([], spec.position.file, (), ""))


def _sheet_at(location: _Location) -> str:
    path = locate("".join(location.pieces), location.base)
    if not is_s3(path) and (is_url(path) or not os.path.exists(path)):
        hint = "download it first" if is_url(path) else "a path is relative to the file that it is written in"
        raise user_error(f"the sheet {path} does not exist", location.position, hint)
    return path


def _shown(path: str) -> str:
    return path if is_url(path) else min(os.path.relpath(path), path, key=len)


def _scalars(node: object) -> dict[str, Scalar]:
    assert isinstance(node, Entries)
    return {name: value for name, value in node.entries.items() if isinstance(value, Scalar)}


def _mentioned(declaration: Declaration) -> Iterator[str]:
    """Yield every name that the pipeline uses as a column."""
    for spec in declaration.tables.values():
        yield from (*declared_columns(spec), *tested_columns(spec))
        yield from (column for group in spec.number.values() for column in group)
    for path, _ in declaration.publish:
        yield from (term.name for one in path.placeholders for term in one.terms if term.is_column)
    outputs = {name: set(step.outputs) for name, step in declaration.steps.items()}
    outputs |= {name: set(call.values) for name, call in declaration.calls.items()}
    for step in (*declaration.steps.values(), *declaration.calls.values(), *declaration.arguments.values()):
        yield from step.columns()
        for placeholder in step.placeholders():
            for term in placeholder.terms:
                if term.step in outputs and term.name not in outputs[term.scope]:
                    yield qualified(term.name, placeholder.position.call, PRIVATE)
