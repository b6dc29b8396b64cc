"""What the engine asks of a download or an environment."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from threading import Event
from typing import Protocol

from msgspec import Struct

from steps.attempt import Attempt
from workflow.model.errors import Problem
from workflow.model.records import Used

# Mounting one of these would hide the image's own programs, or its places to write.
THE_IMAGES_OWN = re.compile(
    r"/|/(s?bin|dev|etc|home|lib\w*|opt|proc|root|run|sys|tmp|usr|var)|/var/tmp|/dev/shm"
    r"|/usr(/local)?(/(s?bin|lib\w*|share))?"
)
# Given the commands that would do a task's work, returns those to run in their place, which may use the terminal.
Shell = Callable[[str], str]


class ProvisionError(Exception):
    """A download or an environment cannot be had. Every task that needs it fails with this message."""


class Provision(Protocol):
    """Something to download or build before a task can start."""

    @property
    def label(self) -> str:
        """Its name in messages. Those with the same label are made once in a run."""

    def make(self, progress: Callable[[str], None], stop: Event) -> None:
        """Download or build it, in a background thread. Return at once, in silence, if it is already there."""


class InstallDirs(Struct, frozen=True):
    """The folders under which downloads and environments are kept."""

    # The results' own folder, .wf, and the profile's store.
    own: str
    store: str | None


class Software(Protocol):
    """A step's `conda`, `container` and `modules`."""

    def manifest(self, digest: Callable[[str], str]) -> Mapping[str, str]:
        """Return the software's entries in a task's manifest. `digest` gives that of a file or folder."""

    def problems(self, environment: Mapping[str, str]) -> Iterable[Problem]:
        """Yield what this host lacks for the software, and for the step's `tools`."""

    @property
    def is_contained(self) -> bool:
        """Whether tasks run in an image, and so inherit no variable."""

    @property
    def has_conda(self) -> bool: ...

    @property
    def pod_image(self) -> str:
        """The image that the back end is to start for its tasks, if any."""

    def search_path(self, environment: Mapping[str, str]) -> str:
        """Return the PATH on which tasks find the host's programs: empty if there is none, or it is not known."""

    def record(self, places: InstallDirs, with_image: bool = False) -> list[Used]:
        """Return the modules and installed conda packages, and if asked the image's digest, for a result's record."""

    def provisions(self, places: InstallDirs) -> Sequence[Provision]: ...

    def folders(self, places: InstallDirs) -> Sequence[str]:
        """Return the folders in which wf would keep the software, whichever programs this host has."""

    def wrap(
        self, attempt: Attempt, places: InstallDirs, reads: Sequence[str], shell: Shell | None = None
    ) -> Attempt:
        """Return the attempt changed to run inside the software. `reads` are the paths of all its inputs."""
