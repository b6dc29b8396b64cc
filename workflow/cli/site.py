"""The commands' work on a site: trying it with a pipeline's requests, and writing its first profile."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, closing

from msgspec.structs import replace

from schedulers.backends import installed_backends, open_backend
from schedulers.backends.base import Queue, Survey
from schedulers.backends.commands import BackendError
from schedulers.cluster.doctor import Finding, Trial, diagnose
from schedulers.combined import Lane, route
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.attempt import Kind, Resources
from workflow.model.errors import abbreviate, plural, user_error
from workflow.model.frontend import Frontend
from workflow.model.resources import capped
from workflow.model.units import show_memory, show_seconds
from workflow.state.layout import Layout
from workflow.state.results import check_ownership


def trials_for(frontend: Frontend) -> tuple[list[Trial], list[str]]:
    """Return the kinds of request that a pipeline's jobs will make, and the steps whose requests are not known yet.

    Where a step's tasks differ only in memory and time, the most of each is tried.
    """
    steps: dict[tuple[Resources, Kind, str], list[str]] = {}
    unknown, site = [], frontend.site
    for step in frontend.steps.values():
        if route(step.kind, site.profile) is not Lane.CLUSTER:
            continue
        largest: dict[Resources, Resources] = {}
        for asked in (capped(one, site.most) for one in frontend.requests(step)):
            most = largest.setdefault(shape := replace(asked, memory_mb=None, seconds=None), asked)
            memory_mb, seconds = (
                max(getattr(asked, name) or 0, getattr(most, name) or 0) for name in ("memory_mb", "seconds")
            )
            largest[shape] = replace(asked, memory_mb=memory_mb or None, seconds=seconds or None)
        unknown += [step.name] if (step.awaits or step.tasks) and not largest else []
        for asked in largest.values():
            steps.setdefault(
                (
                    asked,
                    Kind.EXCLUSIVE if step.kind is Kind.EXCLUSIVE else Kind.STANDARD,
                    step.software.pod_image if step.software else "",
                ),
                [],
            ).append(step.name)
    return [
        Trial(f"{abbreviate(names, 3)} ({_described(*request)})", *request)
        for request, names in steps.items()
    ], unknown


def findings_on(profile: Profile, layout: Layout, trials: list[Trial], seconds: float) -> Iterator[Finding]:
    """Try the place of the results if that is in S3, and then the cluster if there is one."""
    remote = None
    with ExitStack() as undo:
        if layout.storage.url:
            from workflow.s3 import doctor
            from workflow.s3.mirror import mirror_of

            yield from doctor.try_server(mirror := mirror_of(layout))
            remote = doctor.for_test_jobs(mirror)
            undo.callback(doctor.tidy, mirror)
        if not profile.has_cluster:
            yield Finding(
                True,
                "the scheduler is local, so there is no cluster to try; name one with --scheduler or --profile",
            )
        elif remote and not profile.runs_images:
            yield Finding(False, f"the jobs of {profile.scheduler} need the results on a shared file system")
        else:
            check_ownership(layout, None, "")
            yield from diagnose(profile, layout.jobs, trials, seconds, remote=remote)


def _described(asked: Resources, kind: Kind, image: str) -> str:
    parts = (
        image,
        asked.span and f"{plural(asked.span.ranks or 0, 'rank')} of",
        plural(asked.cpus, "CPU"),
        asked.memory_mb and show_memory(asked.memory_mb),
        asked.seconds and show_seconds(asked.seconds),
        asked.gpus and plural(asked.gpus, f"{asked.gpu_type or ''} GPU".strip()),
        kind is Kind.EXCLUSIVE and "a whole node",
        asked.queue and f"queue {asked.queue}",
        asked.hosts and f"on {abbreviate(asked.hosts, 3)}",
        asked.native,
    )
    return ", ".join(str(part) for part in parts if part).replace(" of, ", " of ")


def first_profile(scheduler: str | None) -> tuple[str, str]:
    """Return the name of this host's scheduler, and a profile for it. With none named, each back end is tried."""
    # Last, because a library is often installed beside a system that has a back end of its own.
    names = (
        [scheduler]
        if scheduler
        else sorted(
            installed_backends(), key=lambda name: (name == "kubernetes", name == "drmaa", name != "slurm")
        )
    )
    reasons = []
    for name in names:
        try:
            with closing(open_backend(name, Profile(name), os.environ)) as backend:
                return name, "\n".join(_profile_lines(name, backend.survey())) + "\n"
        except (SchedulerError, BackendError) as error:
            reasons.append(f"\n  {name}: {error}")
    raise user_error(
        f"no scheduler answers on this host{''.join(reasons)}", hint="run this on the cluster's login node"
    )


def _profile_lines(scheduler: str, survey: Survey) -> Iterator[str]:
    yield "# From what the site says of itself. Try it: wf doctor PIPELINE --profile THIS_FILE"
    yield f"scheduler: {scheduler}"
    if named := survey.queues:
        yield "\n# The queues, and the most that a job can have on one node of each:"
        width = max(len(queue.name) for queue in named)
        yield from (f"#   {queue.name:<{width}}  {_limits(queue)}".rstrip() for queue in named)
        default = next((queue for queue in named if queue.is_default), None)
        yield f"queue: {_word(default.name)}" if default else f"# queue: {_word(named[0].name)}"
    usable = [queue for queue in survey.queues if queue.is_open] or survey.queues
    # One queue with no limit is enough for there to be none.
    cpus, memory_mb, seconds = (
        max(amounts, default=0) if all(amounts := [getattr(queue, name) or 0 for queue in usable]) else 0
        for name in ("cpus", "memory_mb", "seconds")
    )
    caps = {"cpus": cpus, "memory": memory_mb and f"{memory_mb}M", "time": seconds and _duration(seconds)}
    if any(caps.values()):
        yield "\n# The most that any queue gives. Larger requests, and doubled ones, are cut to it."
        yield "max: {" + ", ".join(f"{key}: {value}" for key, value in caps.items() if value) + "}"
    if survey.max_jobs:
        yield f"\n# The site's limit on your jobs. Lower it to leave room for your other work.\nmax_jobs: {survey.max_jobs}"
    if survey.settings:
        yield f"\n{scheduler}:"
        yield from (f"  {key}: {_word(value)}" for key, value in survey.settings.items())
    yield from (f"# {note}" for note in survey.notes)
    yield "\n# Where the login node must be spared:\n# offload: {generators: true, hashing_over: 1G}\n# poll_interval: 60s"


def _limits(queue: Queue) -> str:
    parts = (
        queue.cpus and plural(queue.cpus, "CPU"),
        queue.memory_mb and show_memory(queue.memory_mb),
        queue.seconds and _duration(queue.seconds),
        queue.gpus,
        queue.is_default and "the default",
        not queue.is_open and "closed now",
    )
    return ", ".join(str(part) for part in parts if part)


def _duration(seconds: int) -> str:
    return next(
        f"{seconds // size}{unit}"
        for unit, size in (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))
        if not seconds % size
    )


def _word(value: str | bool) -> str:
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.-]*", value) else json.dumps(value)
