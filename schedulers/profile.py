"""The scheduler settings that belong to a site rather than to a pipeline."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class DrmaaSettings:
    """The profile's `drmaa` section: which library to load, and how the site spells a request."""

    # None: ask the library which system it belongs to.
    dialect: str | None = None
    library: str | None = None
    parallel_environment: str = "smp"
    mpi_environment: str = "mpi"
    memory_resource: str = "h_vmem"
    memory_per_slot: bool = True
    # LSF only: the site's LSF_UNIT_FOR_LIMITS.
    memory_unit: str = "MB"
    account: str | None = None


@dataclass(frozen=True)
class SlurmSettings:
    """The profile's `slurm` section."""

    account: str | None = None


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
    drmaa: DrmaaSettings = field(default_factory=DrmaaSettings)
    slurm: SlurmSettings = field(default_factory=SlurmSettings)
    gpus: GpuSettings = field(default_factory=GpuSettings)
    max_jobs: int | None = None
    # Seconds to wait for a file that another host wrote. NFS may hide one for 60 s by default.
    grace: float = 60.0

    @property
    def has_cluster(self) -> bool:
        return self.scheduler != "local"
