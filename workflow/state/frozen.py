"""Which results are final, and the digests of their inputs, which may therefore leave the disk.

It is a file of its own, so that a pipeline can be loaded with it, and no damaged line of the journal can thaw a result.
"""

from collections.abc import Callable, Collection
from functools import partial
from pathlib import Path

import msgspec
from msgspec import Raw, Struct

from steps.files import restored, storable, write_atomically
from workflow.model.errors import user_error
from workflow.model.records import Result
from workflow.state.found import meanings_of, stored_path
from workflow.state.layout import Layout, display_path


class Frozen(Struct, gc=False):
    """One frozen result. This is stored: add fields with defaults, and never rename or remove one."""

    user: str
    at: float
    # The digest of each input that no task wrote. Its path starts from the `project`'s folder.
    inputs: dict[str, str]
    # A copy of its line in the journal.
    result: Raw
    project: str

    @classmethod
    def of(cls, result: Result, user: str, at: float, inputs: dict[str, str], project: str) -> "Frozen":
        relative = {stored_path(path, project): digest for path, digest in inputs.items()}
        return cls(user, at, relative, Raw(msgspec.json.encode(result)), storable(project))

    def recorded_result(self) -> Result:
        return msgspec.json.decode(self.result, type=Result)


def read_frozen(layout: Layout) -> dict[str, Frozen]:
    """Return the frozen results, by task."""
    try:
        return msgspec.json.decode(Path(layout.frozen).read_bytes(), type=dict[str, Frozen])
    except (FileNotFoundError, NotADirectoryError):
        return {}
    except msgspec.DecodeError as error:
        hint = (
            "restore it from a backup; or delete it, which unfreezes every result, and type `wf freeze` again"
        )
        raise user_error(f"{display_path(layout.frozen)} is damaged ({error})", hint=hint) from None


def write_frozen(layout: Layout, frozen: dict[str, Frozen]) -> None:
    write_atomically(layout.frozen, msgspec.json.encode(frozen), durable=True)


def archived_in(layout: Layout) -> Callable[[str], Collection[str]]:
    """Return a function from the project's folder to the inputs that may have left the disk."""
    return partial(frozen_inputs, read_frozen(layout))


def frozen_inputs(frozen: dict[str, Frozen], project: str) -> dict[str, str]:
    """Return the digest of every frozen result's inputs, by absolute path."""
    return {
        path: digest
        for one in frozen.values()
        for name, digest in one.inputs.items()
        for path in meanings_of(name, (restored(one.project), project))
    }
