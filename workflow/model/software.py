"""What the engine asks of a download or an environment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from threading import Event
from typing import Protocol

from steps.attempt import Attempt
from workflow.model.errors import Problem
from workflow.model.records import Used


class ProvisionError(Exception):
    """It cannot be had. The message says why, and fails every task that needs it."""


class Provision(Protocol):
    @property
    def label(self) -> str:
        """Shown to the user. Provisions with one label are made once in a run."""

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        """Runs in a thread of its own. It returns at once, and says nothing, if it is already there."""


@dataclass(frozen=True)
class InstallDirs:
    # The results' own folder, .wf, and the profile's store.
    own: str
    store: str | None


class Software(Protocol):
    """A step's `conda`, `container` and `modules`."""

    def manifest(self, digest: Callable[[str], str]) -> Mapping[str, str]:
        """Its part of the fingerprint. `digest` gives that of a file or folder."""

    def problems(self, environment: Mapping[str, str]) -> Iterable[Problem]:
        """What is missing on this host. It answers for the step's `tools` too."""

    @property
    def is_contained(self) -> bool:
        """Whether it runs in an image, and inherits no variable."""

    def search_path(self, environment: Mapping[str, str]) -> str:
        """The PATH on which its tasks find the host's programs. Empty if there is none, or it is not known."""

    def record(self, places: InstallDirs, with_image: bool = False) -> list[Used]:
        """What it holds, as far as it has been got: its conda packages and, if asked, its image's digest."""

    def provisions(self, places: InstallDirs) -> Sequence[Provision]: ...

    def wrap(self, attempt: Attempt, places: InstallDirs, reads: Sequence[str]) -> Attempt:
        """The same attempt, inside the software. `reads` are the paths of all its inputs, tracked or not."""
