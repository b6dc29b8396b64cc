"""`wf logs PATH`: which task made a file, whether it is still as it was made, and from what."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import PurePath

from steps.files import read_state
from workflow.model.errors import abbreviate, user_error
from workflow.model.frontend import Frontend
from workflow.model.records import Result
from workflow.model.task import File
from workflow.report.provenance import Provenance, files_in, given
from workflow.state.journal import Journal
from workflow.state.layout import Layout, display_path

_MOST_FILES = 200


@dataclass
class FileOrigin:
    layout: Layout
    journal: Journal
    result: Result
    path: str
    # The path within the task's folder.
    inside: str


def find_origin(typed: str) -> FileOrigin | None:
    """The path itself says which results folder it is in. It may be a link to a result."""
    for path in map(PurePath, dict.fromkeys((os.path.abspath(typed), os.path.realpath(typed)))):
        for root in path.parents:
            if os.path.isfile((layout := Layout(root)).journal):
                journal = Journal(layout)
                shelved = {layout.stale_folder(old): old for olds in journal.stale.values() for old in olds}
                below = path.relative_to(root)
                for folder in (below, *below.parents):
                    if result := journal.results.get(str(folder)) or shelved.get(layout.current(str(folder))):
                        return FileOrigin(layout, journal, result, str(path), str(below.relative_to(folder)))
    return None


def describe_origin(origin: FileOrigin, load: Callable[[Layout], Frontend]) -> Iterator[str]:
    result = origin.result
    yield f"{display_path(origin.path)} {_standing(origin)}"
    provenance = Provenance(origin.layout, lambda: load(origin.layout))
    is_current = origin.journal.results.get(result.task) is result
    found = [
        one for one in provenance.trace(result.task, reads_large=True) if one.result.attempt == result.attempt
    ]
    confirmed = found[0].confirmed() if found else {}
    for label, name, text in given(result.manifest):
        if files := files_in(confirmed.get(label)):
            yield f"  {name}:"
            for file in files[:_MOST_FILES]:
                maker = "" if isinstance(file, File) else f", made by {file.task.name}"
                untracked = ", not tracked" if isinstance(file, File) and not file.tracked else ""
                yield f"    {display_path(provenance.path_of(file))}{maker}{untracked}"
            if len(files) > _MOST_FILES:
                yield f"    and {len(files) - _MOST_FILES:,} more"
        else:
            yield f"  {name} = {text}"
    if not is_current:
        yield "this result is outdated, and has been set aside"
    elif provenance.obstacle:
        yield f"inputs are shown by name and digest, because the pipeline no longer loads: {provenance.obstacle}"
    elif not found:
        yield "inputs are shown by name and digest, because the pipeline no longer leads to this task"
    elif changes := found[0].changes:
        yield f"since then: {abbreviate(changes, separator='; ')}"


def _standing(origin: FileOrigin) -> str:
    result, path = origin.result, origin.path
    if state := result.files.get(origin.inside):
        if not os.path.isfile(path):
            return f"was made by {result.task}, and has since been deleted"
        if state.matches(os.stat(path)) or read_state(path).digest == state.digest:
            return f"was made by {result.task}"
        return f"has been CHANGED since {result.task} made it"
    if origin.inside in result.untracked:
        return f"was left by {result.task}. It is not an output, so changes to it are not tracked"
    names = (*result.files, *result.untracked, *result.paths.values())
    if origin.inside == "." or any(name.startswith(f"{origin.inside}/") for name in names):
        return f"is a folder that {result.task} made"
    hint = f"it made: {abbreviate(sorted(result.files)) or 'no file'}"
    raise user_error(f"{display_path(path)} was not made by {result.task}, whose folder this is", hint=hint)
