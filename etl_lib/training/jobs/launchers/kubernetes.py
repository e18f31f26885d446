"""Starts a Kubernetes Job of one pod."""

import json
import logging
import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from etl_lib.errors import UsageError
from etl_lib.settings.train import KubernetesSettings
from etl_lib.training.jobs.contract import Job
from etl_lib.training.jobs.launchers.status import ABSENT, LOG_LINES, Status, refusal

try:
    from kubernetes import client, config
    from urllib3.exceptions import HTTPError
except ImportError:
    raise UsageError("train.launcher=kubernetes needs the `kubernetes` package. Install that extra.") from None

log = logging.getLogger(__name__)

_LABEL = "speech-etl/job"
_GPU = "nvidia.com/gpu"
_TIMEOUT = 20  # seconds, for one request
_KEPT_SECONDS = 7 * 86400  # after its end, so that a late watcher still finds the result
# Reasons for which a container waits. After any other, such as a missing image or Secret, the kubelet tries again.
_STARTING, _STUCK = {None, "ContainerCreating", "PodInitializing"}, {"InvalidImageName"}
_SHARED_MEMORY = "/dev/shm"


def manifest(job: Job) -> dict[str, Any]:
    cluster = job.settings.kubernetes
    labels = {"app.kubernetes.io/name": "speech-etl", _LABEL: job.name}
    volumes: dict[str, dict[str, Any]] = {  # by the path at which each is mounted
        path: {"name": f"volume-{place}", "persistentVolumeClaim": {"claimName": claim}}
        for place, (claim, path) in enumerate(cluster.volumes.items())
    }
    memory = {"medium": "Memory", "sizeLimit": f"{job.settings.shared_memory_gb}Gi"}
    volumes.setdefault(_SHARED_MEMORY, {"name": "shared-memory", "emptyDir": memory})
    container = {
        "name": "train",
        "image": job.settings.image,
        "command": [_literal(word) for word in job.command()],
        "env": [{"name": name, "value": _literal(value)} for name, value in job.environment.items()],
        "envFrom": [{"secretRef": {"name": name}} for name in cluster.secrets],
        "resources": {
            "requests": {"cpu": cluster.cpu, "memory": cluster.memory},
            "limits": {_GPU: str(job.gpus)} if job.gpus else {},
        },
        "volumeMounts": [{"name": volume["name"], "mountPath": path} for path, volume in volumes.items()],
        "securityContext": {"allowPrivilegeEscalation": False},
        # A failed pod's status then holds its last lines, which outlive its node.
        "terminationMessagePolicy": "FallbackToLogsOnError",
    }
    pod = {
        "restartPolicy": "Never",
        "serviceAccountName": cluster.service_account,
        "nodeSelector": cluster.node_selector,
        "tolerations": [{"key": _GPU, "operator": "Exists", "effect": "NoSchedule"}] if job.gpus else [],
        "containers": [container],
        "volumes": list(volumes.values()),
    }
    evicted = {"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}
    return {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": job.name, "labels": labels, "annotations": {"speech-etl/output": job.output}},
        "spec": {
            # An evicted pod is replaced, and resumes. Any other failure is for the caller to show and retry.
            "backoffLimit": 0,
            "podFailurePolicy": {"rules": [evicted]},
            "activeDeadlineSeconds": math.ceil(job.settings.timeout_hours * 3600),
            "ttlSecondsAfterFinished": _KEPT_SECONDS,
            "template": {"metadata": {"labels": labels}, "spec": pod},
        },
    }


def _literal(text: str) -> str:
    """Escape the text: Kubernetes expands $(NAME) in commands and variables, and turns $$ into $."""
    return text.replace("$", "$$")


class KubernetesLauncher:
    def __init__(self, settings: KubernetesSettings, api: Any = None) -> None:
        """`api` is a `kubernetes.client.ApiClient`."""
        api = api or _connect()
        # The client's annotations deny that it takes a dict for a manifest, and call every field optional.
        self._jobs: Any = client.BatchV1Api(api)
        self._pods: Any = client.CoreV1Api(api)
        self._namespace, self._patience = settings.namespace, settings.patience_minutes
        self._waiting_since: dict[str, float] = {}  # by Job
        self.place = f"kubernetes {api.configuration.host} {settings.namespace}"

    def submit(self, job: Job) -> None:
        mounts = job.settings.kubernetes.volumes.values()
        if "://" not in job.dataset and not any(f"{job.dataset}/".startswith(f"{m.rstrip('/')}/") for m in mounts):
            # Not an error: some clusters add mounts of their own.
            log.warning("The pod may not see %s. Use a bucket, or mount it with train.kubernetes.volumes.", job.dataset)
        with _faults(f"create Job {job.name}"):
            self._jobs.create_namespaced_job(self._namespace, manifest(job), _request_timeout=_TIMEOUT)

    def status(self, name: str) -> Status:
        with _faults(f"read Job {name}"):
            try:
                job = self._jobs.read_namespaced_job(name, self._namespace, _request_timeout=_TIMEOUT)
            except client.ApiException as error:
                if error.status == 404:
                    return ABSENT
                raise
            selector = f"{_LABEL}={name}"
            pods = self._pods.list_namespaced_pod(self._namespace, label_selector=selector, _request_timeout=_TIMEOUT)
        pod = max(pods.items, key=lambda pod: pod.metadata.creation_timestamp, default=None)
        status = _status(job, pod)
        if status.phase != "running" or not (cause := self._why_waiting(job, pod)):
            self._waiting_since.pop(name, None)
            return status
        # Quotas free up, Secrets appear, and registries and webhooks come back, so these get time to pass.
        if time.monotonic() - self._waiting_since.setdefault(name, time.monotonic()) < 60 * self._patience:
            return Status(phase="running", detail=f"waiting for up to {self._patience:g} minutes, since {cause}")
        waited = f"That lasted for train.kubernetes.patience_minutes, which is {self._patience:g}"
        return Status(phase="failed", detail=f"{cause.rstrip('.')}. {waited}", stuck=True)

    def _why_waiting(self, job: Any, pod: Any) -> str | None:
        """Say why the Job has no pod, or its pod cannot start. Only the Job's events tell of a pod that was refused."""
        if pod and pod.status.phase != "Failed":  # an evicted pod stays, as a failed one
            waiting = _state(pod).waiting
            return _cannot_start(waiting) if waiting and waiting.reason not in _STARTING else None
        selector = f"involvedObject.uid={job.metadata.uid},reason=FailedCreate"
        with _faults(f"list the events of Job {job.metadata.name}"):
            try:
                events = self._pods.list_namespaced_event(
                    self._namespace, field_selector=selector, _request_timeout=_TIMEOUT
                ).items
            except client.ApiException as error:
                if error.status != 403:
                    raise
                return None  # an account that may not list events can still run jobs
        last = max(events, key=lambda event: event.last_timestamp or event.metadata.creation_timestamp, default=None)
        return f"its pod was refused: {last.message}" if last else None

    def cancel(self, name: str) -> None:
        with _faults(f"delete Job {name}"):
            try:  # without a policy the pod would be orphaned, and go on running
                self._jobs.delete_namespaced_job(
                    name, self._namespace, propagation_policy="Background", _request_timeout=_TIMEOUT
                )
            except client.ApiException as error:
                if error.status != 404:
                    raise


def _state(pod: Any) -> Any:
    containers = (pod.status.container_statuses if pod else None) or ()
    return next((container.state for container in containers if container.name == "train"), client.V1ContainerState())


def _cannot_start(waiting: Any) -> str:
    return f"its pod cannot start ({waiting.reason}): {waiting.message}"


def _status(job: Any, pod: Any) -> Status:
    ended = {condition.type: condition for condition in job.status.conditions or () if condition.status == "True"}
    state = _state(pod)
    if "Complete" in ended:
        return Status(phase="succeeded")
    if "Failed" in ended:
        if end := state.terminated:
            lines = "\n".join((end.message or "").splitlines()[-LOG_LINES:])
            return Status(phase="failed", detail=f"its exit status was {end.exit_code} ({end.reason})", log=lines)
        return Status(phase="failed", detail=ended["Failed"].message or ended["Failed"].reason or "no reason is given")
    if job.metadata.deletion_timestamp:
        return ABSENT
    if (waiting := state.waiting) and waiting.reason in _STUCK:
        return Status(phase="failed", detail=_cannot_start(waiting), stuck=True)
    if state.running:
        return Status(phase="running", detail="running")
    reasons = [
        condition.message
        for condition in (pod.status.conditions if pod else None) or ()
        if condition.reason == "Unschedulable"
    ]
    return Status(phase="running", detail=f"queued: {reasons[0]}" if reasons else "queued")


def _connect() -> Any:
    """Connect as kubectl does: by the kubeconfig file, or else as the pod that this runs in."""
    configuration = client.Configuration()
    files = os.environ.get("KUBECONFIG", "~/.kube/config")
    try:
        if any(os.path.exists(os.path.expanduser(file)) for file in files.split(os.pathsep)):
            config.load_kube_config(files, client_configuration=configuration)
        else:
            config.load_incluster_config(configuration)
    except config.ConfigException as error:
        raise UsageError(
            f"Found no Kubernetes cluster in {files} or around this process ({error}). Set KUBECONFIG."
        ) from None
    return client.ApiClient(configuration)


@contextmanager
def _faults(action: str) -> Iterator[None]:
    try:
        yield
    except client.ApiException as error:
        cause = str(error.reason)
        with suppress(ValueError, KeyError, TypeError):
            cause = json.loads(error.body or "")["message"]
        raise refusal("Kubernetes", action, error.status, cause) from None
    except HTTPError as error:
        raise refusal("Kubernetes", action, None, str(error)) from None
