"""Back ends, one for each kind of batch system. Each is a plug-in, and `base.Backend` says what it must do."""

from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING

from schedulers.profile import Profile
from schedulers.protocol import SchedulerError

if TYPE_CHECKING:
    from importlib.metadata import EntryPoint

    from schedulers.backends.base import Backend

ENTRY_POINTS = "wf.backends"


@cache
def installed_backends() -> dict[str, "EntryPoint"]:
    """Return the entry points of all back ends, by name. None is imported."""
    from importlib.metadata import entry_points

    return {entry.name: entry for entry in sorted(entry_points(group=ENTRY_POINTS), key=lambda one: one.name)}


def scheduler_names() -> tuple[str, ...]:
    return ("local", *installed_backends())


def backend_class(name: str) -> "type[Backend]":
    from schedulers.backends.base import Backend

    if not (entry := installed_backends().get(name)):
        raise SchedulerError(f'no back end "{name}" is installed: choose {", ".join(scheduler_names())}')
    remedy = f"reinstall or upgrade {entry.dist.name if entry.dist else 'its package'}"
    try:
        loaded = entry.load()
    except Exception as error:
        raise SchedulerError(f'the back end "{name}" cannot be loaded ({error!r}): {remedy}') from error
    if not (isinstance(loaded, type) and issubclass(loaded, Backend)):
        raise SchedulerError(f'the back end "{name}" is {entry.value}, which is no Backend: {remedy}')
    if lacking := sorted(loaded.__abstractmethods__):
        raise SchedulerError(f'the back end "{name}" lacks {", ".join(lacking)}: {remedy}')
    return loaded


def open_backend(name: str, profile: Profile, environment: Mapping[str, str]) -> "Backend":
    """Return a back end that is ready for use, with its section of the profile. Raises SchedulerError."""
    made = backend_class(name)
    return made(profile, made.Settings(**profile.sections.get(name, {})), environment)
