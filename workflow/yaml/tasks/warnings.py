"""Warnings: what the language allows, but is more often a slip that would give a wrong result."""

import itertools
import os
import re
from collections.abc import Iterator, Mapping

from workflow.model.errors import Position, Problem, suggest
from workflow.yaml.syntax.declaration import DeclaredStep, templates_in
from workflow.yaml.syntax.params import Params
from workflow.yaml.syntax.placeholders import Term
from workflow.yaml.tables.catalog import Catalog
from workflow.yaml.tables.table import StaticTable
from workflow.yaml.tasks.expansion import StepTasks
from workflow.yaml.tasks.formulas import Names

_BRACES = re.compile(r"(?<![$\w{'])\{\{? ?([\w.]+) ?\}\}?")
_SNAKEMAKE = re.compile(r"(in|out)put(\.\w+)?|(params|wildcards)\.\w+|threads")

_Warning = tuple[str, Position, str | None]


def find_warnings(steps: Mapping[str, StepTasks], names: Names) -> Iterator[Problem]:
    params, named = names.declaration.params, {name: step for name, step in names.steps.items() if step}
    for step in steps.values():
        checks = (_untracked_paths, _unmatched_text, _unjoined_when)
        found = [warning for check in checks for warning in check(step.declared, step.catalog)]
        found += [*_bare_braces(step.declared), *_misread_script(step.declared)]
        found += [*_wildcard_outputs(step.declared), *_flagged_switches(step.declared, params)]
        found += _filtered_later(step, named)
        yield from (Problem(*warning, warning=True) for warning in found)
        yield from _wrong_labels(step.declared, named, step.catalog)


def _static_owner(catalog: Catalog, column: str) -> StaticTable | None:
    table = catalog.owner(column) if catalog.has(column) else None
    return table if isinstance(table, StaticTable) else None


def _untracked_paths(step: DeclaredStep, catalog: Catalog) -> Iterator[_Warning]:
    for column in step.columns():
        if (table := _static_owner(catalog, column)) and column not in table.paths:
            place = table.columns.index(column)
            for row in itertools.islice((row for row in table.whole.rows if row[place]), 3):
                cell = row[place]
                if ("/" in cell or "." in cell) and os.path.isfile(
                    os.path.join(table.whole.base_of(row[-1]), cell)
                ):
                    message = f'column "{column}" holds paths of files, but is not in `paths`, so they are not tracked'
                    hint = f'add `paths: [{column}]` to table "{table.name}", or a changed file will go unnoticed'
                    yield message, table.whole.position(row[-1]), hint
                    break


def _unmatched_text(step: DeclaredStep, catalog: Catalog) -> Iterator[_Warning]:
    tests = step.when.parts if step.when else ()
    compared = [(*pair, when.position) for when in tests for pair in when.texts]
    for placeholder in step.placeholders():
        conditions = (one for term in placeholder.terms for one in term.conditions)
        compared += [(one.column, one.text, placeholder.position) for one in conditions if one.text]
    for column, text, at in compared:
        if (cells := catalog.cells(column, with_dropped=True)) and text not in cells:
            yield f'no row has {column} "{text}"', at, suggest(text, cells[:1000])


def _unjoined_when(step: DeclaredStep, catalog: Catalog) -> Iterator[_Warning]:
    is_own = step.when and all(one.position.call == step.position.call for one in step.when.parts)
    if step.when and is_own and step.each and all(map(catalog.has, [*step.each, *step.when.columns])):
        factors = catalog.join([*step.each, *step.when.columns])
        keyed = [factor for factor in factors if factor.places.keys() & step.each]
        if step.when.columns and not any(factor.places.keys() & step.when.columns for factor in keyed):
            ours, theirs = catalog.owner(next(iter(step.each))), catalog.owner(step.when.columns[0])
            message = f'table "{theirs.name}" shares no column with "{ours.name}", so this `when` keeps every task or none'
            yield message, step.when.position, "to join them, give the column one name with `rename`"


def _bare_braces(step: DeclaredStep) -> Iterator[_Warning]:
    paths = [path for output in step.outputs.values() for path in output.paths]
    for template in [*templates_in(step.inputs), *paths, *filter(None, [step.script])]:
        for match in (match for text in template.texts for match in _BRACES.finditer(text)):
            is_for_xargs = re.search(f"-I ?{re.escape(match[0])}", template.source)
            if (match[1] in step.each or _SNAKEMAKE.fullmatch(match[1])) and not is_for_xargs:
                name = match[1] if match[1] in step.each else "..."
                hint = f"a placeholder is written ${{{{ {name} }}}}"
                yield f"{match[0]} is plain text here", template.position, hint


def _wildcard_outputs(step: DeclaredStep) -> Iterator[_Warning]:
    for name, output in step.outputs.items():
        for path in () if output.is_glob else output.paths:
            if any("*" in text or "?" in text for text in path.texts):
                message = f'a path takes no wildcards, so "{name}" must be called exactly {path.source}'
                yield (
                    message,
                    path.position,
                    f'for all the files that match, write `{name}: {{glob: "{path.source}"}}`',
                )


def _flagged_switches(step: DeclaredStep, params: Params) -> Iterator[_Warning]:
    for placeholder in step.placeholders():
        if placeholder.filters and (first := placeholder.filters[0]).name == "flag":
            for term in placeholder.terms:
                param = params.get(term.name) if term.scope == "params" else None
                if param and param.type == "bool" and param.words:
                    message = f'this gives "{first.word} true" or "{first.word} false", never the flag alone'
                    hint = (
                        f"for a switch, write $(if ${{{{ params.{term.name} }}}}; then echo {first.word}; fi)"
                    )
                    yield message, placeholder.position, hint


def _filtered_later(step: StepTasks, steps: Mapping[str, StepTasks]) -> Iterator[_Warning]:
    """Warn of a needed output of a task that `when` may remove during the run, while this task stays."""
    own = step.declared.when.columns if step.declared.when else ()
    own_values = _values_tested(step.declared)
    for placeholder in step.declared.placeholders():
        term = placeholder.terms[-1]
        if not (target := steps.get(term.step or "")) or len(placeholder.terms) > 1:
            continue
        tested = target.declared.when.columns if target.declared.when else ()
        is_needed = not (term.optional or term.many or term.conditions) and set(target.each) <= set(step.each)
        late = [column for column in tested if step.catalog.owner(column).is_written]
        is_spared = set(late) <= set(own) or not set(step.awaits) <= set(target.awaits)
        is_spared &= _values_tested(target.declared) <= own_values
        if is_needed and not is_spared and not step.declared.is_wrong:
            message = f'this fails for each task of "{target.name}" that its `when` removes during the run'
            hint = (
                f'give step "{step.name}" the same `when`; or, if it may be absent, write ${{{{ {term}? }}}}'
            )
            yield message, placeholder.position, hint


def _values_tested(step: DeclaredStep) -> set[str]:
    return {one.label for gate in step.gates for one in gate.operands if one.terms[0].step}


def _misread_script(step: DeclaredStep) -> Iterator[_Warning]:
    if not (script := step.script):
        return
    if script.is_folded:
        hint = "start it with `run: |` to keep the lines apart, or with `run: >` if it is one command"
        yield "YAML joins the lines of this script into one command", script.position, hint
    if re.match(r"#!(?!.*\b(ba)?sh\b)", script.source):
        hint = "use `python`, or call the program"
        yield "`run` is always bash, whatever its first line says", script.position, hint


def _wrong_labels(step: DeclaredStep, steps: Mapping[str, StepTasks], catalog: Catalog) -> Iterator[Problem]:
    """Find a list with an item for each row beside a list of outputs that it does not line up with.

    It is an error, unless another list of rows is there for it to label.
    """
    lists = [
        (term, one.position)
        for one in (*step.placeholders(), *step.borrowed)
        for term in one.terms
        if term.many
    ]
    unlabelled = {
        term.scope for term, _ in lists if term.step in steps and _is_output(term, steps[term.scope])
    }
    unlabelled -= {
        term.scope for term, _ in lists if term.step in steps and not _is_output(term, steps[term.scope])
    }
    gathered = [steps[term.scope] for term, _ in lists if term.step in steps]
    for term, at in lists:
        for other in gathered if term.is_column and (table := _static_owner(catalog, term.name)) else ():
            if (
                table
                and other.name in unlabelled
                and term.name in other.each
                and term.name not in table.paths
                and not other.awaits
            ):
                place, key_place = table.columns.index(term.name), other.each.index(term.name)
                may_lose = other.spec.may_be_skipped or other.spec.may_be_removed
                if [row[place] for row in table.whole.rows] != [
                    task.key[key_place] for task in other.known_tasks()
                ]:
                    message = f'{term} has an item for each row, so it does not line up with the tasks of "{other.name}"'
                    hint = f"to label their outputs, write ${{{{ {other.name}.{term.name}[*] }}}}"
                    yield Problem(
                        message, at, hint, warning=len({one.name for one, _ in lists if one.is_column}) > 1
                    )
                elif may_lose:
                    message = f'{term} has an item for each row, so this fails if a task of "{other.name}" is left out'
                    hint = f"to label their outputs, write ${{{{ {other.name}.{term.name}[*] }}}}"
                    yield Problem(message, at, hint, warning=True)


def _is_output(term: Term, step: StepTasks) -> bool:
    return term.name in step.declared.outputs or term.name in step.declared.values
