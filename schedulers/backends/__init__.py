"""One back end for each kind of batch system. `base.Backend` says what a new one must implement."""

from collections.abc import Mapping

from schedulers.backends.base import Backend
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError


def open_backend(name: str, profile: Profile, environment: Mapping[str, str]) -> Backend:
    """Return the back end of this name. Each is imported only when it is used."""
    if name == "slurm":
        from schedulers.backends.slurm import Slurm

        return Slurm(profile, environment)
    if name == "drmaa":
        from schedulers.backends.drmaa.backend import Drmaa

        return Drmaa(profile, environment)
    raise SchedulerError(f'"{name}" is not a cluster scheduler: choose drmaa or slurm')
