"""The settings of a site, which come from its profile."""

from dataclasses import dataclass, field

from msgspec import Struct

from schedulers.profile import Profile

# The container runtimes, in the order in which they are looked for.
RUNTIMES = ("apptainer", "singularity", "podman", "docker")


class Caps(Struct, frozen=True):
    """The most that any task may ask for. None is no limit."""

    cpus: int | None = None
    memory_mb: int | None = None
    seconds: int | None = None


@dataclass(frozen=True)
class Site:
    """Where and how a pipeline runs. docs/reference/clusters.md explains each setting."""

    profile: Profile = field(default_factory=Profile)
    # The profile's `store` if it is a folder; and also if it is in S3, where it holds only results.
    store: str | None = None
    result_store: str | None = None
    update_interval: float = 5.0
    hostfile: str | None = None
    launcher: tuple[str, ...] = ()
    runtime: str | None = None
    runtime_options: tuple[str, ...] = ()
    # The profile's `max`.
    most: Caps = field(default_factory=Caps)
    publish_mode: str = "link"
    on_end: str | None = None
    # No step gets its `conda` or `container`.
    uses_host_software: bool = False
