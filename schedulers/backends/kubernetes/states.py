"""Telling from a Job, its pod and their events whether it waits, runs or has ended, and why."""

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from lightkube.utils.quantity import parse_quantity

from schedulers.backends.base import Ending, JobState, limit_ending
from schedulers.backends.kubernetes.spec import TASK, WORKER, Json
from steps.attempt import Failure, Resources

State = tuple[JobState, str | Ending]
# A Job's Secret is made a moment after it.
_SETTLING_SECONDS = 15
_NO_SUCH_IMAGE = re.compile(
    r"not found|manifest unknown|denied|[Uu]nauthorized|no such host|no match for platform"
)
_NEVER_ALLOWED = re.compile(r"is forbidden|is invalid|denied the request")
_GROWING = ("TriggeredScaleUp", "Nominated")


@dataclass(frozen=True)
class Sighting:
    """One job as a listing shows it. Either of `job` and `pod` may be empty."""

    job: Json
    pod: Json
    asked: Resources
    # For how many seconds wf has seen it waiting, and how long a cause may last before it is believed.
    waited: float
    grace: float
    # These ask the server. `nodes` is empty for a user who may not list them.
    events: Callable[[], list[Json]]
    nodes: Callable[[], list[Json]]


def state_of(seen: Sighting) -> State:
    """Return a job's state, with the reason that it waits or how it ended. A pod knows sooner and better than its Job."""
    pod, status = seen.pod, seen.pod.get("status", {})
    if not pod:
        return _without_pod(seen)
    is_over, is_deleted = (
        status.get("phase") in ("Succeeded", "Failed"),
        "deletionTimestamp" in pod["metadata"],
    )
    ends = {name: state["terminated"] for name, state in _containers(status) if "terminated" in state}
    evicted = _condition(status, "DisruptionTarget")
    # A pod on a dead node is never seen to end.
    is_silent = evicted.get("reason") in ("DeletionByTaintManager", "DeletionByPodGC")
    if is_over or is_silent or WORKER in ends or ends.get(TASK, {}).get("exitCode"):
        return JobState.ENDED if is_over else JobState.STUCK, _ending(seen, ends, evicted, is_deleted)
    waiting = [(name, state["waiting"]) for name, state in _containers(status) if "waiting" in state]
    if is_deleted or (status.get("phase") == "Running" and not waiting):
        return JobState.RUNNING, ""
    if unplaced := _condition(status, "PodScheduled", "False"):
        return _unplaced(seen, unplaced.get("message", "").partition(". ")[0])
    for name, why in waiting:
        if why.get("reason") not in ("ContainerCreating", "PodInitializing"):
            return _unstarted(seen, _image_of(pod, name), why.get("reason", ""), why.get("message", ""))
    if seen.waited > _SETTLING_SECONDS and (said := _latest(seen, "FailedMount", "FailedCreatePodSandBox")):
        return JobState.HELD if seen.waited > seen.grace else JobState.QUEUED, said
    return JobState.QUEUED, "its pod is starting"


def _without_pod(seen: Sighting) -> State:
    status = seen.job.get("status", {})
    if failed := _condition(status, "Failed") or _condition(status, "FailureTarget"):
        endings = {
            "PodFailurePolicy": Ending("its pod was evicted", Failure.PREEMPTED),
            "DeadlineExceeded": limit_ending(Failure.TIME, seen.asked, "the Job's deadline"),
        }
        return JobState.ENDED, endings.get(failed.get("reason", ""), Ending("its pod was deleted"))
    if status.get("succeeded"):
        return JobState.ENDED, Ending("its pod has ended", killed=False)
    if seen.job["spec"].get("suspend"):
        return JobState.QUEUED, "its Job is suspended, as it is while it waits in a queue"
    if not (said := _latest(seen, "FailedCreate").removeprefix("Error creating: ")):
        return JobState.QUEUED, "its pod has not been made yet"
    if quota := re.search(r"exceeded quota.*requested: (\S+), used: \S+, limited: (\S+)", said):
        requested, limited = (
            dict(one.split("=") for one in amounts.split(",")) for amounts in quota.groups()
        )
        if all(_amount(amount) <= _amount(limited[name]) for name, amount in requested.items()):
            return JobState.QUEUED, said.partition("forbidden: ")[2]
    elif "status unknown for quota" in said or not _NEVER_ALLOWED.search(said):
        return JobState.QUEUED, said
    hint = ". Set the profile's kubernetes.user" if "runAsUser=0" in said else ""
    hint = ". Give the step a `memory`" if re.search(r"must specify .*memory", said) else hint
    return _refused(said.partition("forbidden: ")[2] or said, hint)


def _ending(seen: Sighting, ends: dict[str, Json], evicted: Json, is_deleted: bool) -> Ending:
    status = seen.pod["status"]
    if evicted:
        return Ending(
            f"its pod was evicted ({evicted.get('message') or evicted.get('reason')})", Failure.PREEMPTED
        )
    if status.get("reason") == "Evicted":
        return Ending(
            f"its pod ran out of disk: ask for more with `native: --disk SIZE` ({status.get('message', '').strip()})",
            Failure.SYSTEM,
        )
    if status.get("reason") == "DeadlineExceeded":
        return limit_ending(Failure.TIME, seen.asked, "the pod's deadline")
    if status.get("reason"):
        return Ending(f"the node turned its pod away ({status['reason']}: {status.get('message', '')})")
    if is_deleted:
        return Ending("its pod was deleted")
    for name, end in ends.items():
        if end.get("reason") == "StartError":
            needed = "bash" if name == TASK else "Python, as the profile's kubernetes.python"
            cause = end.get("message", "").rpartition("process: ")[2]
            return Ending(
                f"the image {_image_of(seen.pod, name)} cannot start, and needs {needed} ({cause})",
                Failure.REFUSED,
            )
        if end.get("reason") == "OOMKilled" and end["exitCode"]:
            return limit_ending(Failure.MEMORY, seen.asked, "Kubernetes says OOMKilled")
    name, end = next(
        ((name, end) for name, end in sorted(ends.items()) if end["exitCode"]), (WORKER, {"exitCode": 0})
    )
    said = "".join(str(end.get("message", "")).strip().splitlines()[-1:])
    if re.search(r"No module named|build the image again", said):
        return Ending(
            f"the image {_image_of(seen.pod, WORKER)} lacks this version of wf, or an extra ({said})",
            Failure.REFUSED,
        )
    return Ending(
        f"its {name} container exited with {end['exitCode']}{said and f' ({said})'}",
        killed=bool(end["exitCode"]),
    )


def _unplaced(seen: Sighting, said: str) -> State:
    """A cluster may grow, so a pod is given the grace before the nodes that there are count."""
    if seen.waited < seen.grace or _latest(seen, *_GROWING):
        return JobState.QUEUED, said
    needs: dict[str, Decimal] = {}
    for container in seen.pod["spec"]["containers"]:
        for name, amount in container["resources"].get("requests", {}).items():
            needs[name] = needs.get(name, Decimal()) + _amount(amount)
    offers = [node["status"].get("allocatable", {}) for node in seen.nodes()]
    fits = any(
        all(amount <= _amount(offer.get(name, "0")) for name, amount in needs.items()) for offer in offers
    )
    if offers and not fits:
        return _refused(f"no node is large enough ({said})")
    return JobState.QUEUED if fits and "Insufficient" in said else JobState.HELD, said


def _unstarted(seen: Sighting, image: str, reason: str, message: str) -> State:
    if reason in ("InvalidImageName", "ErrImageNeverPull") or "ImagePull" in reason:
        is_final = "ImagePull" not in reason or _NO_SUCH_IMAGE.search(message) or seen.waited > 5 * seen.grace
        said = f"the image {image} cannot be pulled ({message or reason})"
        return _refused(said) if is_final else (JobState.QUEUED, said)
    if f'secret "{seen.job.get("metadata", {}).get("name")}" not found' not in message:
        return (
            _refused(message or reason)
            if reason == "CreateContainerConfigError" or seen.waited > seen.grace
            else (JobState.QUEUED, message)
        )
    if seen.waited > _SETTLING_SECONDS:
        return JobState.STUCK, Ending("the run that made it died before it had made its Secret")
    return JobState.QUEUED, "its pod is starting"


def _refused(said: str, hint: str = "") -> State:
    return JobState.STUCK, Ending(f"its pod cannot start: {said}{hint}", Failure.REFUSED)


def _latest(seen: Sighting, *reasons: str) -> str:
    ours = {one["metadata"]["uid"] for one in (seen.job, seen.pod) if one}
    found = [
        one
        for one in seen.events()
        if one["involvedObject"].get("uid") in ours and one.get("reason") in reasons
    ]
    return str(max(found, key=lambda one: one.get("lastTimestamp") or "").get("message", "")) if found else ""


def _condition(status: Json, kind: str, value: str = "True") -> Json:
    return next(
        (one for one in status.get("conditions", ()) if (one["type"], one["status"]) == (kind, value)), {}
    )


def _containers(status: Json) -> Iterator[tuple[str, Json]]:
    return (
        (one["name"], one.get("state", {}))
        for one in status.get("containerStatuses", ())
        if one["name"] in (WORKER, TASK)
    )


def _image_of(pod: Json, container: str) -> str:
    return str(next(one["image"] for one in pod["spec"]["containers"] if one["name"] == container))


def _amount(text: str) -> Decimal:
    return parse_quantity(text) or Decimal()
