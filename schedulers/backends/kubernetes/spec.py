"""The profile's `kubernetes` section, and the Job that one pack of attempts becomes."""

import argparse
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

from schedulers.backends.base import Batch
from schedulers.backends.commands import BackendError
from steps.job import Order
from steps.observing.watch import OBSERVER_INSIDE
from steps.pod.sidecar import SERVE
from steps.pod.worker import GIVEN

Json = dict[str, Any]
OURS = {"app.kubernetes.io/managed-by": "wf"}
WORKER, TASK = "worker", "task"
# What the worker has for itself. Beside a task's container, its CPU time comes out of the task's request.
_WORKER_MB, _WORKER_MILLICPUS = 256, 50
_NOBODY = 65534
# For the Jobs of a run that nobody resumes.
_KEPT_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Settings:
    """The profile's `kubernetes` section."""

    image: Annotated[str | None, "An image that has Python and this version of wf"] = None
    python: Annotated[str, "That Python, in the image"] = "python3"
    context: Annotated[str | None, "A context of the kubeconfig"] = None
    namespace: Annotated[str | None, "The namespace of the Jobs"] = None
    service_account: Annotated[str | None, "The pods' service account"] = None
    volumes: Annotated[str, "PATH=CLAIM for each volume, or PATH alone for a folder of the node"] = ""
    user: Annotated[int | None, "The id of the pods' user"] = None
    secret: Annotated[str | None, "A Secret whose keys become the worker's variables"] = None
    send_keys: Annotated[bool, "Whether pods get your own keys to S3"] = True
    gpu_resource: Annotated[str, "The resource that stands for a GPU"] = "nvidia.com/gpu"
    gpu_label: Annotated[str, "The nodes' label that gives a `gpu_type`"] = "nvidia.com/gpu.product"


class _Options(argparse.ArgumentParser):
    """Reads `native`."""

    def __init__(self) -> None:
        super().__init__(add_help=False, allow_abbrev=False)
        for name in ("--select", "--tolerate", "--label", "--annotation", "--pull-secret"):
            self.add_argument(name, action="append", default=[])
        for name in ("--disk", "--priority-class"):
            self.add_argument(name)

    def error(self, message: str) -> NoReturn:
        known = ", ".join(option for action in self._actions for option in action.option_strings)
        raise BackendError(
            f"`native` has {message.removeprefix('unrecognized arguments: ')}; Kubernetes takes {known}"
        )


def job_name(batch: Batch) -> str:
    return batch.name.lower().replace("_", "-")


def job_for(batch: Batch, order: Order, settings: Settings, native: Sequence[str]) -> Json:
    """Return a batch's Job. It holds no secret. Raises BackendError for what no pod can do."""
    if batch.exclusive:
        raise BackendError("Kubernetes gives no pod a node to itself: ask for all of a node's `cpus` instead")
    asked, options, name = batch.resources, _Options().parse_args(native), job_name(batch)
    volumes = _volumes(batch, order, settings)
    shared: Json = {
        "volumeMounts": [{"name": f"v{number}", "mountPath": path} for number, path in enumerate(volumes)],
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    words = [settings.python, "-P", "-m", "steps.pod.worker", batch.folder, *filter(None, [order.address])]
    worker = shared | {
        "name": WORKER,
        "image": settings.image,
        "command": _literal(words),
        "env": [{"name": GIVEN, "valueFrom": {"secretKeyRef": {"name": name, "key": GIVEN}}}],
        "envFrom": [{"secretRef": {"name": settings.secret}}] if settings.secret else [],
    }
    more = {settings.gpu_resource: asked.gpus, "ephemeral-storage": options.disk}
    if image := order.attempts[0].image:
        task = shared | {"name": TASK, "image": image, "command": _literal(["bash", "-c", SERVE])}
        task["resources"] = _resources(1000 * asked.cpus - _WORKER_MILLICPUS, asked.memory_mb, more)
        containers = [worker | {"resources": _resources(_WORKER_MILLICPUS, _WORKER_MB, {})}, task]
    else:
        memory_mb = asked.memory_mb and asked.memory_mb + _WORKER_MB
        containers = [worker | {"resources": _resources(1000 * asked.cpus, memory_mb, more)}]
    user = settings.user if settings.user is not None else _NOBODY if order.address else os.getuid()
    on_hosts = {"key": "kubernetes.io/hostname", "operator": "In", "values": asked.hosts}
    choice = {
        "requiredDuringSchedulingIgnoredDuringExecution": {
            "nodeSelectorTerms": [{"matchExpressions": [on_hosts]}]
        }
    }
    pod = {
        "restartPolicy": "Never",
        "containers": containers,
        "volumes": [{"name": f"v{number}", **source} for number, source in enumerate(volumes.values())],
        # So that the worker can watch and end the task, and is not process 1.
        "shareProcessNamespace": True,
        "securityContext": {
            "runAsUser": user,
            "runAsNonRoot": user != 0,
            "runAsGroup": _NOBODY if order.address else os.getgid(),
            "supplementalGroups": [] if order.address else os.getgroups(),
            "seccompProfile": {"type": "RuntimeDefault"},
        },
        "serviceAccountName": settings.service_account,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "nodeSelector": _pairs(options.select)
        | ({settings.gpu_label: asked.gpu_type} if asked.gpu_type else {}),
        "affinity": {"nodeAffinity": choice} if asked.hosts else None,
        "tolerations": [{"key": key, "operator": "Exists"} for key in options.tolerate],
        "priorityClassName": options.priority_class,
        "imagePullSecrets": [{"name": one} for one in options.pull_secret],
    }
    labels = _pairs(options.label) | OURS
    annotations = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"} | _pairs(options.annotation)
    queued = {"kueue.x-k8s.io/queue-name": asked.queue} if asked.queue else {}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": name, "labels": labels | queued},
        "spec": {
            "backoffLimit": 0,
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            # An evicted pod is deleted. This leaves word of it in the Job.
            "podFailurePolicy": {
                "rules": [{"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}]
            },
            "template": {"metadata": {"labels": labels, "annotations": annotations}, "spec": pod},
        },
    }


def _volumes(batch: Batch, order: Order, settings: Settings) -> dict[str, Json]:
    """Return each volume's source by its path."""
    found: dict[str, Json] = {path: {"emptyDir": {}} for path in ("/tmp", OBSERVER_INSIDE, *order.folders)}
    found["/dev/shm"] = {"emptyDir": {"medium": "Memory"}}
    shared = {os.path.normpath(path): claim for path, claim in _pairs(settings.volumes.split()).items()}
    for path, claim in shared.items():
        found[path] = (
            {"persistentVolumeClaim": {"claimName": claim}} if claim else {"hostPath": {"path": path}}
        )
    inside = tuple(f"{path}/" for path in shared)
    if order.address:
        for path in (path for path in order.folders if f"{path}/".startswith(inside)):
            found[path] = {"emptyDir": {}}
    elif not batch.folder.startswith(inside):
        remedy = "give -o s3://BUCKET/PREFIX, or a folder on one of the profile's kubernetes.volumes"
        raise BackendError(f"no pod can see the results: {remedy}")
    for path in (
        path for one in order.attempts for path in (*one.untracked, *(() if order.address else one.inputs))
    ):
        if not f"{os.path.realpath(path)}/".startswith(inside):
            raise BackendError(f"no pod can see {path}: put it on one of the profile's kubernetes.volumes")
    return found


def _resources(millicpus: int, memory_mb: int | None, more: Json) -> Json:
    limits = {
        name: str(amount)
        for name, amount in {"memory": memory_mb and f"{memory_mb}Mi", **more}.items()
        if amount
    }
    return {"requests": {"cpu": f"{millicpus}m", **limits}, "limits": limits}


def _pairs(words: Sequence[str]) -> dict[str, str]:
    return {name: value for name, _, value in (word.partition("=") for word in words)}


def _literal(words: list[str]) -> list[str]:
    """Kubernetes expands `$(NAME)` and `$$` in a command."""
    return [re.sub(r"\$", "$$", word) for word in words]
