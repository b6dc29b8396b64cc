"""Making, listing and deleting Jobs, through the API server."""

import json
import os
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from schedulers.backends.base import Backend, Batch, Ending, JobKey, JobState, Listed, Survey
from schedulers.backends.commands import BackendError, Full, Rejected, Unavailable
from schedulers.backends.kubernetes.spec import OURS, Json, Settings, job_for, job_name
from schedulers.profile import Profile
from schedulers.protocol import SchedulerError
from steps.job import JobFiles, touch
from steps.pod.worker import GIVEN

_SELECTOR = ",".join(map("=".join, OURS.items()))


class Kubernetes(Backend):
    """A job's id is its namespace and the name of its Job."""

    Settings = Settings
    runs_images = True

    def __init__(self, profile: Profile, settings: Any, environment: Mapping[str, str]) -> None:
        super().__init__(profile, settings, environment)
        if not find_spec("lightkube"):
            raise SchedulerError(
                "Kubernetes needs wf's `kubernetes` extra: pip install '.[kubernetes]' in its folder"
            )
        from lightkube import ConfigError, KubeConfig
        from lightkube.config import client_adapter

        path = os.path.expanduser(
            environment.get("KUBECONFIG", "").partition(os.pathsep)[0] or "~/.kube/config"
        )
        try:
            is_inside = "KUBERNETES_SERVICE_HOST" in environment and not os.path.exists(path)
            config = (KubeConfig.from_service_account() if is_inside else KubeConfig.from_file(path)).get(
                settings.context
            )
            assert config
            self._client = client_adapter.Client(config, client_adapter.ConnectionParams())
        except (ConfigError, OSError, ValueError) as error:
            raise SchedulerError(
                f"no Kubernetes cluster is set up here ({error}): check KUBECONFIG and the profile's kubernetes.context"
            ) from None
        self._namespace = settings.namespace or config.namespace
        self._waiting_since: dict[str, float] = {}

    def submit(self, batch: Batch, script: str) -> Sequence[str]:
        files, namespace = JobFiles(batch.folder, 1), self._namespace
        # The pod has a log of its own, whose end comes with its ending.
        touch(files.log)
        order, native = files.read_order(), self.native_options(batch.resources)
        if not self.settings.image:
            raise Rejected("set the profile's kubernetes.image to an image that has wf")
        job = job_for(batch, order, self.settings, native)
        if self.profile.queue and not batch.resources.queue:
            job["metadata"]["labels"]["kueue.x-k8s.io/queue-name"] = self.profile.queue
        entries = os.fsdecode(Path(files.environment).read_bytes()).split("\0")
        os.unlink(files.environment)
        given = {
            "version": version("wf-engine"),
            "worker": self._access_to_s3() if order.address else {},
            "tasks": dict(entry.split("=", 1) for entry in entries if entry),
        }
        made = self._ask("POST", _jobs_in(namespace), job, fieldValidation="Strict")
        # It belongs to the Job, so that it goes with that whatever becomes of wf.
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": job_name(batch),
            "uid": made["metadata"]["uid"],
        }
        about = {"name": job_name(batch), "labels": OURS, "ownerReferences": [owner]}
        try:
            secret = {"metadata": about, "immutable": True, "stringData": {GIVEN: json.dumps(given)}}
            self._ask("POST", f"/api/v1/namespaces/{namespace}/secrets", secret)
        except BackendError:
            with suppress(BackendError):
                self.release(batch)
            raise
        return [self._id_of(batch)]

    def _access_to_s3(self) -> dict[str, str]:
        from steps.s3.keys import Account

        try:
            account = Account(self.environment)
            keys = account.keys() if self.settings.send_keys and not self.settings.secret else {}
        except PermissionError as error:
            raise BackendError(str(error)) from None
        place = {"AWS_ENDPOINT_URL": account.endpoint, "AWS_REGION": account.region}
        return {name: value for name, value in place.items() if value} | keys

    def list(self, batches: Mapping[str, Batch]) -> dict[JobKey, Listed]:
        from schedulers.backends.kubernetes.states import Sighting, state_of

        @cache
        def items(path: str, **query: str) -> Any:
            return self._ask("GET", path, None, **query)["items"]

        @cache
        def by_job(path: str) -> dict[str, Json]:
            named = (
                (one["metadata"]["labels"].get("job-name", one["metadata"]["name"]), one)
                for one in items(path, labelSelector=_SELECTOR)
            )
            return dict(named)

        found, now = {}, time.monotonic()
        for batch in batches.values():
            namespace, name = (job_id := self._id_of(batch)).split("/")
            job, pod = (
                by_job(path).get(name, {})
                for path in (_jobs_in(namespace), f"/api/v1/namespaces/{namespace}/pods")
            )
            if job or pod:
                waited = now - self._waiting_since.setdefault(job_id, now)
                events = partial(items, f"/api/v1/namespaces/{namespace}/events")
                state, why = state_of(
                    Sighting(job, pod, batch.resources, waited, self.profile.grace, events, self._nodes)
                )
                found[batch.name, 1] = (
                    Listed(job_id, state, ending=why)
                    if isinstance(why, Ending)
                    else Listed(job_id, state, why)
                )
        live = {one.id for one in found.values() if one.state is not JobState.ENDED}
        self._waiting_since = {
            job_id: since for job_id, since in self._waiting_since.items() if job_id in live
        }
        self.user_has_jobs = bool(live)
        return found

    def _nodes(self) -> Any:
        with suppress(BackendError):
            return self._ask("GET", "/api/v1/nodes")["items"]
        return []

    def explain(self, batch: Batch, indices: Collection[int]) -> dict[int, Ending]:
        return {1: Ending("its Job was deleted")} if batch.ids else {}

    def cancel(self, ids: Collection[str]) -> None:
        for namespace, name in (one.split("/") for one in ids):
            # By default, its pod would run on.
            self._ask("DELETE", f"{_jobs_in(namespace)}/{name}", propagationPolicy="Background")

    def release(self, batch: Batch) -> None:
        # Whoever may not delete it has not been able to make it either.
        with suppress(*(() if batch.ids else (Rejected,))):
            self.cancel([self._id_of(batch)])

    def survey(self) -> Survey:
        self._ask("GET", _jobs_in(self._namespace), limit="1")
        return Survey(settings={"namespace": self._namespace}, notes=["  image: AN_IMAGE_THAT_HAS_WF"])

    def close(self) -> None:
        self._client.close()

    def _id_of(self, batch: Batch) -> str:
        return batch.ids[0] if batch.ids else f"{self._namespace}/{job_name(batch)}"

    def _ask(self, method: str, path: str, body: Json | None = None, **query: str) -> Json:
        import httpx2
        from lightkube import ConfigError

        try:
            answer = self._client.request(method, path, json=body, params=query)
        except (httpx2.HTTPError, ConfigError) as error:
            raise Unavailable(f"{self._client.base_url}: {error}") from None
        if answer.is_success or (method == "DELETE" and answer.status_code == 404):
            return dict(answer.json())
        said = answer.reason_phrase
        with suppress(ValueError, KeyError):
            said = answer.json()["message"]
        if (
            answer.status_code in (408, 429)
            or answer.status_code >= 500
            or "status unknown for quota" in said
        ):
            raise Unavailable(said)
        raise Full(said) if "exceeded quota" in said else Rejected(said)


def _jobs_in(namespace: str) -> str:
    return f"/apis/batch/v1/namespaces/{namespace}/jobs"
