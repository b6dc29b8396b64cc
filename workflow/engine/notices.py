"""Telling the user, once for each step, what its tasks used without declaring."""

import os
import re
from collections.abc import Callable, Iterable

from workflow.model.errors import abbreviate
from workflow.model.records import Used, UsedKind
from workflow.model.task import Task
from workflow.reuse.anchors import RESULTS, Anchors

# A notice names fewer files than this. `wf logs` has the rest.
_ENOUGH = 4


class Undeclared:
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify = notify
        self._told: set[tuple[str, UsedKind]] = set()

    def mention(self, task: Task, used: Iterable[Used], anchors: Anchors) -> None:
        """Not of an input's companions, such as its index, which nobody is expected to declare."""
        step = task.step.name
        found: dict[UsedKind, list[Used]] = {}
        for one in used:
            is_news = one.kind in _ADVICE and (step, one.kind) not in self._told
            is_news &= one.kind is not UsedKind.FILE or len(found.get(one.kind, ())) < _ENOUGH
            if is_news and not (
                one.kind is UsedKind.FILE and anchors.is_companion(anchors.path_of(one.name))
            ):
                found.setdefault(one.kind, []).append(one)
        for kind, items in found.items():
            if text := _ADVICE[kind](task, items, anchors):
                self._told.add((step, kind))
                self._notify(f'step "{step}" {text}')


def _of_files(task: Task, files: list[Used], anchors: Anchors) -> str:
    names = [anchors.shown(one.name) for one in files]
    more = " and more" if len(names) == _ENOUGH else ""
    text = f"read {', '.join(names[: _ENOUGH - 1])}{more} without declaring it, and reruns if that changes"
    if files[0].name.startswith(RESULTS):
        producer = files[0].name.removeprefix(RESULTS).partition("/")[0]
        return f"{text}. To declare it, make it an output of {producer} and write ${{{{ {producer}.NAME }}}}"
    label = re.sub(r"\W+", "_", os.path.basename(names[0]).partition(".")[0]).lstrip("_0123456789") or "file"
    path = names[0] if re.fullmatch(r"[\w./-]+", names[0]) else "'" + names[0].replace("'", "''") + "'"
    return f"{text}. To declare it, add `in: {{{label}: {path}}}`"


def _of_variables(task: Task, variables: list[Used], anchors: Anchors) -> str:
    if not (names := [one.name for one in variables if one.name in os.environ]):
        return ""
    return (
        f"inherits {abbreviate(names, 3)} from your shell, and reruns if that changes. "
        f'To declare it, add `env: {{{names[0]}: "${{{{ params.{names[0].lower()} }}}}"}}` and that param'
    )


def _of_unobserved(task: Task, programs: list[Used], anchors: Anchors) -> str:
    what = abbreviate([one.name for one in programs if one.name], 3) or "its tasks"
    return f"is only partly tracked: wf cannot see which files {what} read, so declare them all"


_ADVICE = {UsedKind.FILE: _of_files, UsedKind.VARIABLE: _of_variables, UsedKind.UNOBSERVED: _of_unobserved}
