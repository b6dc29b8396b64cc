"""The scheduler settings that belong to a site rather than to a pipeline."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class GpuSettings:
    """The profile's `gpus` section."""

    # A cluster's options, with {gpus} and {gpu_type} in them.
    request: str | None = None
    typed_request: str | None = None
    # Those that the pool hands out.
    devices: tuple[str, ...] = ()


@dataclass(frozen=True)
class Profile:
    """Which scheduler a run uses, and what every job asks of it. `native` has options to pass on as is."""

    scheduler: str = "local"
    queue: str | None = None
    native: str | None = None
    # The values for each back end's `Settings`, by its name.
    sections: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    gpus: GpuSettings = field(default_factory=GpuSettings)
    max_jobs: int | None = None
    # Seconds to wait for a file that another host wrote. NFS may hide one for 60 s by default.
    grace: float = 60.0
    # The fewest seconds between two listings of the jobs, and between two tries at a queue that is full.
    poll_interval: float = 0.0
    # What a cluster takes off this host: generators, and the hashing of files of more than this many bytes.
    offloads_generators: bool = False
    offloads_hashing_over: int | None = None
    # As the back end's attribute.
    runs_images: bool = False

    @property
    def image(self) -> str:
        """The image of jobs whose step has none, if jobs run in images."""
        return str(self.sections.get(self.scheduler, {}).get("image") or "") if self.runs_images else ""

    @property
    def has_cluster(self) -> bool:
        return self.scheduler != "local"

    @property
    def request(self) -> str:
        """All that the profile asks for every job, as one text that can be compared."""
        return repr((self.queue, self.native, sorted(self.sections.get(self.scheduler, {}).items())))
