"""A results folder for a notebook: outputs and values by key, as lists of dicts that pandas takes."""

import os
import warnings
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from steps.values import parse_truth
from workflow.model.errors import abbreviate, plural, suggest, user_error
from workflow.model.frontend import Frontend
from workflow.model.manifest import TYPE_OF, key_in
from workflow.model.records import Result
from workflow.report.history import Cells, Line, attempt_table
from workflow.report.provenance import Provenance
from workflow.state.layout import Layout

_TYPES: dict[str, Callable[[Any], object]] = {"int": int, "float": float, "bool": parse_truth}


class Results:
    """The results that were in a folder when this was made. It only reads."""

    def __init__(self, layout: Layout, load: Callable[[], Frontend]) -> None:
        self._layout, self._load, self._provenance = layout, load, Provenance(layout, load)
        self._cells = Cells(layout, self._provenance.journal, load)
        self._by_step: dict[str, list[Result]] = {}
        for task, result in self._provenance.journal.results.items():
            self._by_step.setdefault(task.partition("/")[0], []).append(result)
        self.steps: tuple[str, ...] = tuple(self._by_step)

    def table(self, step: str, columns: Sequence[str] = ()) -> list[Line]:
        """Return a dict for each result of a step: its key, any other `columns`, each output, and `outdated`."""
        results = self._of(step)
        self._warn_of(results)
        lines = []
        for result in results:
            key = key_in(result)
            cells = key | {
                name: self._cells.of(result.task, key, name) or None
                for name in ([columns] if isinstance(columns, str) else columns)
            }
            outputs = {
                f"out.{name}" if name in (*cells, "outdated") else name: self._output(result, name)
                for name in result.paths
            }
            lines.append(cells | outputs | {"outdated": self._outdated.get(result.task)})
        return lines

    def get(self, step: str, output: str, /, **key: object) -> Any:
        """Return one task's output: a path, a list of paths, or a value. It is None if it was not written, or is gone."""
        wanted = {column: str(cell) for column, cell in key.items()}
        results = self._of(step)
        found = [one for one in results if wanted.items() <= key_in(one).items()]
        if len(found) != 1:
            example = ", ".join(f"{column}={cell!r}" for column, cell in key_in(results[0]).items())
            hint = f"give a whole key, such as {example}" if example else "it has no key"
            raise user_error(f"step {step} has {plural(len(found), 'result')} for {wanted}", hint=hint)
        if output not in found[0].paths:
            raise user_error(f'step {step} has no output "{output}"', hint=suggest(output, found[0].paths))
        self._warn_of(found)
        return self._output(found[0], output)

    def attempts(self, columns: Sequence[str] = ()) -> list[Line]:
        """Return the lines of `wf tasks`."""
        return attempt_table(
            self._layout, self._load, columns=[columns] if isinstance(columns, str) else columns
        )

    @cached_property
    def _outdated(self) -> dict[str, str]:
        if obstacle := self._provenance.obstacle:
            warnings.warn(
                f"wf cannot tell which results are outdated, as the pipeline no longer loads: {obstacle}",
                stacklevel=1,
            )
        return self._provenance.outdated()

    def _of(self, step: str) -> list[Result]:
        """Return a step's results in the order of the pipeline's rows, and then any that it no longer has."""
        if step not in self._by_step:
            raise user_error(f'step "{step}" has no result', hint=suggest(step, self._by_step))
        frontend, outdated = self._provenance.frontend, self._outdated
        tasks = frontend.steps[step].tasks.values() if frontend and step in frontend.steps else ()
        ranks = {task.name: task.rank for task in tasks}
        return sorted(
            self._by_step[step],
            key=lambda one: (one.task in outdated and one.task not in ranks, ranks.get(one.task, ())),
        )

    def _warn_of(self, results: list[Result]) -> None:
        if outdated := [
            f"{one.task} ({self._outdated[one.task]})" for one in results if one.task in self._outdated
        ]:
            warnings.warn(f"outdated: {abbreviate(outdated, 3)}", stacklevel=3)

    def _output(self, result: Result, name: str) -> Any:
        if name in result.values:
            parse = _TYPES.get(result.manifest.get(f"{TYPE_OF}{name}", ""))
            return parse(result.values[name]) if parse else result.values[name]
        if name not in result.outputs:
            return None
        paths = [Path(self._layout.current(result.task), path) for path in result.paths_of(name)]
        self._layout.storage.fetch(
            str(path)
            for path in (
                *paths,
                *(Path(self._layout.current(result.task), one) for one in result.outputs[name]),
            )
        )
        return None if not all(map(os.path.exists, paths)) else paths if name in result.lists else paths[0]
