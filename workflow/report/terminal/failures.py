"""Failed tasks, in groups that failed alike."""

import os
import shlex
from collections.abc import Iterator, Sequence
from textwrap import indent

from steps.attempt import LOG, SCRIPT, WORK
from steps.run.logs import log_tail
from workflow.model.errors import abbreviate, plural
from workflow.state.layout import display_path
from workflow.state.status import TaskFailure

_HINTS = {
    "memory": "raise its `memory`, or give it `retries`: each one doubles it",
    "time": "raise its `time`, or give it `retries`: each one doubles it",
    "input": "a step must not write to its inputs: copy the file first. If you changed it, run again",
}


def describe_failures(failures: Sequence[TaskFailure]) -> Iterator[str]:
    groups: dict[tuple[str, str, int | None], list[TaskFailure]] = {}
    for failure in failures:
        groups.setdefault((failure.task.partition("/")[0], failure.kind, failure.exit_status), []).append(
            failure
        )
    for (step, kind, _), group in groups.items():
        first, folder = group[0], display_path(group[0].folder)
        lines = [f"{first.task} failed: {first.message}"]
        if len(group) > 1:
            keys = abbreviate([failure.task.partition("/")[2] for failure in group], 20)
            lines = [
                f"{plural(len(group), 'task')} of step {step} failed: {keys}",
                f"  {first.task}: {first.message}",
            ]
        if folder and (tail := log_tail(first.folder)):
            lines.append(indent("\n".join(line[-300:] for line in tail), "    | ", lambda _: True))
        if folder and os.path.exists(f"{folder}/{LOG}"):
            lines.append(f"  log: {folder}/{LOG}")
        if folder and os.path.isdir(f"{folder}/{WORK}"):
            lines.append(f"  to rerun it by hand: cd {shlex.quote(f'{folder}/{WORK}')} && bash ../{SCRIPT}")
        if kind in _HINTS:
            lines.append(f"  = {_HINTS[kind]}")
        yield "\n".join(lines)
