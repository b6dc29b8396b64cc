"""`wf verify`: reading results again, to find what a disk or a person has changed."""

import os
from collections.abc import Callable, Collection, Sequence
from concurrent.futures import ThreadPoolExecutor

from msgspec import Struct

from steps.files import FileState
from workflow.model.names import SUMS
from workflow.model.records import Result
from workflow.model.targets import Targets
from workflow.state.inspection import inspect
from workflow.state.layout import Layout, display_path
from workflow.state.published import Tree


class Fault(Struct):
    """A file that is not as its task wrote it."""

    path: str
    task: str
    # "changed", "missing", "added" to a folder output, or why it cannot be read.
    problem: str


class Verification(Struct):
    """How much was read, and what is wrong."""

    files: int = 0
    bytes: int = 0
    published: int = 0
    faults: list[Fault] = []


def verify(
    layout: Layout, results: Sequence[Result], temp_of: Callable[[str], Collection[str]]
) -> Verification:
    """Read every tracked file of these results, whatever its size and times say. `temp_of` gives a task's temp outputs."""
    found, files = Verification(), []
    for result in results:
        folder = layout.current(result.task)
        inspection = inspect(result, folder, temp_of(result.task), lambda *_: None)
        problems = dict.fromkeys(inspection.missing, "missing")
        problems |= {path: "changed" if path in result.files else "added" for path in inspection.edited}
        found.faults += (
            Fault(display_path(f"{folder}/{path}"), result.task, why) for path, why in problems.items()
        )
        files += [
            (f"{folder}/{path}", result.task, state)
            for path, state in result.files.items()
            if path not in problems and os.path.exists(f"{folder}/{path}")
        ]
    with ThreadPoolExecutor(4) as pool:
        try:
            found.faults += filter(None, pool.map(lambda file: _fault_of(layout, *file), files))
        finally:
            pool.shutdown(cancel_futures=True)
    found.files, found.bytes = len(files), sum(state.size for _, _, state in files)
    return found


def verify_published(tree: Tree, targets: Targets, found: Verification) -> None:
    """Read the published files of the targets, or all and their list of checksums, and add to `found`."""
    paths = [path for path, source in tree.sources.items() if not targets or targets.covers_name(source.task)]
    found.published = len(paths)
    for path, problem in tree.problems([*paths, SUMS] if paths and not targets and tree.has_sums else paths):
        task = tree.sources[path].task if path in tree.sources else ""
        found.faults.append(Fault(display_path(f"{tree.folder}/{path}"), task, problem))


def _fault_of(layout: Layout, path: str, task: str, state: FileState) -> Fault | None:
    try:
        return (
            None
            if layout.storage.digest_of(path) == state.digest
            else Fault(display_path(path), task, "changed")
        )
    except OSError as error:
        return Fault(display_path(path), task, f"cannot be read: {error.strerror}")
