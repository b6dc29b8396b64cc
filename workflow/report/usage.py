"""What results were made with, from their records: undeclared files and variables, software and its versions."""

import os
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from workflow.model.records import Acceptance, Result, Used, UsedKind
from workflow.reuse.anchors import Anchors
from workflow.reuse.surroundings import ABSENT, UNSTEADY, is_command
from workflow.reuse.versions import stated_version
from workflow.state.journal import Journal

_HEADINGS = {
    UsedKind.FILE: "read",
    UsedKind.OBJECT: "read",
    UsedKind.IMAGE: "ran in",
    UsedKind.LISTING: "listed",
    UsedKind.PRESENCE: "looked for",
    UsedKind.VARIABLE: "variable",
    UsedKind.PROGRAM: "program",
    UsedKind.PACKAGE: "Python package",
    UsedKind.SOFTWARE: "loaded",
    UsedKind.NOTED: "ran with",
}


@dataclass
class Tool:
    """One version of a program, package or image that made some results."""

    name: str
    # Empty if it is not known.
    version: str
    path: str
    # The tasks whose results it made, by step.
    tasks: dict[str, list[str]] = field(default_factory=dict)
    # Why there is no version.
    doubt: str = ""


def describe_use(journal: Journal, result: Result, anchors: Anchors) -> Iterator[str]:
    """Yield a line for each thing that a result's task used without declaring it."""
    yield from map(describe_acceptance, result.accepted)
    used = journal.used_by(result.seen)
    if result.seen is None:
        yield "an earlier version of wf made it, and did not record what it used"
    for one in used:
        if one.kind is UsedKind.UNOBSERVED:
            what = f"{one.name} read" if one.name else "it read"
            yield f"wf could not see which files {what}, and tracks those that it names or that lie beside an input"
    order = list(_HEADINGS)
    listed = sorted((one for one in used if one.kind in _HEADINGS), key=lambda one: order.index(one.kind))
    if listed:
        yield "it used, without declaring:"
    plain = [one.name for one in listed if one.kind is UsedKind.NOTED and not one.version]
    others = (one for one in listed if one.kind is not UsedKind.NOTED or one.version)
    yield from dict.fromkeys(f"  {_HEADINGS[one.kind]} {_described(one, anchors)}" for one in others)
    if plain:
        yield f"  {_HEADINGS[UsedKind.NOTED]} {', '.join(dict.fromkeys(plain))}"


def describe_acceptance(acceptance: Acceptance) -> str:
    when = time.strftime("%Y-%m-%d %H:%M %Z", time.localtime(acceptance.at))
    return f"accepted by {acceptance.user} on {when}, although {'; '.join(acceptance.reasons)}"


def _described(used: Used, anchors: Anchors) -> str:
    is_program = used.kind is UsedKind.PROGRAM and is_command(used.name)
    notes = [
        used.value if used.kind is UsedKind.IMAGE else used.version,
        _file_of(used, anchors) if is_program else "",
    ]
    if used.value in (ABSENT, UNSTEADY):
        notes.append("it changed meanwhile" if used.value == UNSTEADY else "absent")
    noted = ", ".join(filter(None, notes))
    return _name_of(used, anchors) + (f" ({noted})" if noted else "")


def _name_of(used: Used, anchors: Anchors) -> str:
    return used.name if used.kind in (UsedKind.NOTED, UsedKind.VARIABLE) else anchors.shown(used.name)


def _file_of(used: Used, anchors: Anchors) -> str:
    return anchors.shown(used.detail) if used.detail else ""


def tools_of(journal: Journal, results: Iterable[Result], anchors: Anchors) -> list[Tool]:
    """Return a Tool for each version of each program, package or image that made any of these results."""
    by_set: dict[str, list[str]] = {}
    older: dict[str, list[str]] = {}
    for result in results:
        if result.seen is None:
            older.setdefault(result.task.partition("/")[0], []).append(result.task)
        for one in result.seen or ():
            by_set.setdefault(one, []).append(result.task)
    tools: dict[tuple[str, ...], Tool] = {}
    for one, tasks in by_set.items():
        for used in journal.used_by([one]):
            if used.kind is UsedKind.PROGRAM or used.version or used.name.startswith("module "):
                tool = _tool(used, anchors)
                tool = tools.setdefault((tool.name, tool.version, tool.path, used.value), tool)
                for task in tasks:
                    tool.tasks.setdefault(task.partition("/")[0], []).append(task)
    for step, tasks in older.items():
        for name, (path, mtime_ns) in journal.tools[step].files.items() if step in journal.tools else ():
            key = name, "", path, str(mtime_ns)
            tools[key] = tools.get(key) or _unrecorded_tool(name, path, mtime_ns)
            tools[key].tasks[step] = tasks
    return [tools[key] for key in sorted(tools)]


def _tool(used: Used, anchors: Anchors) -> Tool:
    name, version, path = _name_of(used, anchors), used.version, _file_of(used, anchors)
    if used.kind is UsedKind.SOFTWARE:
        package, _, version = used.version.partition(" ")
        name, path = f"R package {package}", os.path.dirname(os.path.dirname(name))
    elif used.kind is UsedKind.PACKAGE:
        name = f"Python package {name}"
    has_digest = not version and len(used.value) == 32
    doubt = f"its content's digest starts with {used.value[:12]}" if has_digest else ""
    return Tool(name, version, path, doubt=doubt)


def _unrecorded_tool(name: str, path: str, mtime_ns: int) -> Tool:
    """Return a Tool from a first-release journal, which noted only the file that the step last ran with."""
    is_same = os.path.exists(path) and os.stat(path).st_mtime_ns == mtime_ns
    version = stated_version(path) if is_same else ""
    doubt = "it was not recorded" + (version and f"; the step last ran with {version}")
    return Tool(name, "", path, doubt=doubt)
