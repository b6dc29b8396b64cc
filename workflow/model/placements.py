"""Placing MPI tasks before a run, to find what cannot work and to show the rest."""

import shutil
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from schedulers.backends import backend_class
from schedulers.combined import Lane, route
from schedulers.local.pool import usable_cpus
from steps.attempt import Mpi, Resources
from steps.mpi.launchers import USUAL
from steps.mpi.layout import HostfileError, describe, lay_out, local_hosts
from steps.mpi.placement import MpiError
from workflow.model.errors import PipelineError, Position, Problem
from workflow.model.render import Rendering
from workflow.model.resources import asked_resources, capped, placing_of
from workflow.model.site import Site
from workflow.model.task import Task


def placement_problems(
    tasks: Iterable[Task], site: Site, cpus: int | None, environment: Mapping[str, str]
) -> Iterator[Problem]:
    """Yield the reasons why MPI tasks could not start, trying each distinct request once. `cpus` is the pool's."""
    seen: set[object] = set()
    for task in tasks:
        if not task.step.has_ranks or task.lacks_values:
            continue
        try:
            asked, mpi = _request(task, site)
            if task.step not in seen:
                seen.add(task.step)
                yield from _launcher_problems(task, site, environment)
            if (request := (task.step, asked, repr(mpi))) not in seen:
                seen.add(request)
                _check(task, asked, mpi, site, cpus, environment)
        except PipelineError as error:
            yield from error.problems
        except HostfileError as error:
            yield Problem(error.reason, Position(site.hostfile or "", error.line), error.hint)
        except MpiError as error:
            yield Problem(f"for {task}, {error.message}", task.step.position, error.hint)


def placement_text(task: Task, site: Site, cpus: int | None) -> str | None:
    """Return where a task's ranks would go if no other task ran, or None if a cluster chooses."""
    if not task.step.has_ranks or task.lacks_values or _is_job(task, site):
        return None
    try:
        return f"ranks {describe(_placed(*_request(task, site), site, cpus))}"
    except (MpiError, PipelineError):
        return None


def _request(task: Task, site: Site) -> tuple[Resources, Mpi]:
    return capped(asked_resources(task), site.most), placing_of(
        task, Rendering(task, "", "", {"attempt": 1, "name": task.name})
    )


def _is_job(task: Task, site: Site) -> bool:
    return route(task.step.kind, site.profile) is Lane.CLUSTER


def _placed(asked: Resources, mpi: Mpi, site: Site, cpus: int | None) -> list[list[str]]:
    cpus = cpus or usable_cpus()
    if not site.hostfile:
        asked = replace(asked, cpus=min(asked.cpus, cpus))
    return lay_out(local_hosts(site.hostfile, cpus), asked, mpi)


def _check(
    task: Task, asked: Resources, mpi: Mpi, site: Site, cpus: int | None, environment: Mapping[str, str]
) -> None:
    if not _is_job(task, site):
        _placed(asked, mpi, site, cpus)
        return
    assert asked.span
    backend = backend_class(name := site.profile.scheduler)
    if found := backend.refuses_ranks(
        asked.span, backend.Settings(**site.profile.sections.get(name, {})), environment
    ):
        raise MpiError(*found)


def _launcher_problems(task: Task, site: Site, environment: Mapping[str, str]) -> Iterator[Problem]:
    step = task.step
    name, is_job = f'step "{task.step.name}"', _is_job(task, site)
    if site.launcher[:1] == ("srun",) and not is_job:
        message = f"{name} runs on this host, and srun can start ranks only in a Slurm job"
        yield Problem(message, step.position, "remove the profile's `launcher`, or name another")
        return
    # A step's own software may bring a launcher.
    if step.software or "PATH" in step.env:
        return
    candidates = site.launcher[:1] or (*USUAL, *(["srun"] if is_job else []))
    if not any(shutil.which(one, path=environment.get("PATH")) for one in candidates):
        what = f"the launcher {site.launcher[0]}" if site.launcher else "an MPI launcher, such as mpirun"
        hint = "install Open MPI or MPICH, load its module, or set the profile's `launcher`"
        yield Problem(f"{name} needs {what}, which is not on PATH", step.position, hint)
