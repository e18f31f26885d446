"""Starts a Vertex AI custom job, through its REST API. That needs only google-auth, which gcsfs has brought already."""

import math
import os
from typing import Any

import google.auth
import requests
from google.auth.exceptions import DefaultCredentialsError, GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from etl_lib.errors import SpeechEtlError, UsageError
from etl_lib.settings.train import VertexSettings
from etl_lib.training.jobs.contract import Job
from etl_lib.training.jobs.launchers.status import ABSENT, LOG_LINES, Status, refusal

EMULATOR = "SPEECH_ETL_VERTEX_EMULATOR_HOST"  # a mock's URL, which is sent no credentials

_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_TIMEOUT = 20  # seconds, for one request
_FAILED, _CANCELLED = {"FAILED", "EXPIRED", "PARTIALLY_SUCCEEDED"}, {"CANCELLING", "CANCELLED"}

# For each accelerator, the machine types that hold each number of them. The first is the default.
_MACHINES = {
    "NVIDIA_L4": {
        1: [f"g2-standard-{cores}" for cores in (8, 4, 12, 16, 32)],
        **{count: [f"g2-standard-{12 * count}"] for count in (2, 4, 8)},
    },
    "NVIDIA_TESLA_A100": {**{count: [f"a2-highgpu-{count}g"] for count in (1, 2, 4, 8)}, 16: ["a2-megagpu-16g"]},
    "NVIDIA_A100_80GB": {count: [f"a2-ultragpu-{count}g"] for count in (1, 2, 4, 8)},
    "NVIDIA_H100_80GB": {8: ["a3-highgpu-8g"]},  # the smaller ones are not offered on demand
}
_NO_GPU = "n1-standard-8"


def _machine_type(vertex: VertexSettings, gpus: int) -> str:
    """Choose the machine type. One that is not in the table, such as an N1 with T4s, is left for Vertex AI to judge."""
    fitting = _MACHINES.get(vertex.accelerator, {}).get(gpus, []) if gpus else [_NO_GPU]
    fixed = {name: (count, gpu) for gpu, own in _MACHINES.items() for count, names in own.items() for name in names}
    wanted = f"train.gpus is {gpus} and train.vertex.accelerator is {vertex.accelerator}"
    if not vertex.machine_type and not fitting:
        counts = ", ".join(map(str, _MACHINES.get(vertex.accelerator, ())))
        remedy = f"Ask for one of {counts}, or set" if counts else "Set"
        raise UsageError(f"{wanted}, and no machine type is known to fit that. {remedy} train.vertex.machine_type.")
    if gpus and vertex.machine_type in fixed and vertex.machine_type not in fitting:
        count, gpu = fixed[vertex.machine_type]
        raise UsageError(f"{wanted}, but {vertex.machine_type} has {count} {gpu}. Unset train.vertex.machine_type.")
    return vertex.machine_type or fitting[0]


def custom_job(job: Job) -> dict[str, Any]:
    vertex = job.settings.vertex
    machine: dict[str, Any] = {"machineType": _machine_type(vertex, job.gpus or 0)}
    if job.gpus:
        machine |= {"acceleratorType": vertex.accelerator, "acceleratorCount": job.gpus}
    # Vertex refuses a variable with no value. Leaving one out would keep the image's value, so `env` empties it.
    emptied = [f"{name}=" for name, value in job.environment.items() if not value]
    filled = {name: value for name, value in job.environment.items() if value}
    container = {
        "imageUri": job.settings.image,
        "command": ["env", *emptied, *job.command()] if emptied else job.command(),
        # Vertex expands $(NAME) in a variable's value.
        "env": [{"name": name, "value": value.replace("$(", "$$(")} for name, value in filled.items()],
    }
    spec = {
        "workerPoolSpecs": [{"machineSpec": machine, "replicaCount": 1, "containerSpec": container}],
        "scheduling": {"timeout": f"{math.ceil(job.settings.timeout_hours * 3600)}s"},
    }
    account = {"serviceAccount": vertex.service_account} if vertex.service_account else {}
    return {"displayName": job.name, "labels": {"app": "speech-etl"}, "jobSpec": spec | account}


class VertexLauncher:
    """Vertex picks a job's id itself, so a job is found by its display name, which its claim made unique."""

    def __init__(self, settings: VertexSettings, credentials: Any = None) -> None:
        emulator = os.environ.get(EMULATOR)
        self._session = requests.Session() if emulator else AuthorizedSession(credentials or _default_credentials())
        self._api = f"{emulator or f'https://{settings.region}-aiplatform.googleapis.com'}/v1"
        self._logging = f"{emulator or 'https://logging.googleapis.com'}/v2"
        self._project = f"projects/{settings.project}"
        self._jobs = f"{self._api}/{self._project}/locations/{settings.region}/customJobs"
        self.place = f"vertex {settings.project} {settings.region}"

    def submit(self, job: Job) -> None:
        if not job.dataset.startswith("gs://"):
            raise UsageError(f"A Vertex AI job cannot see {job.dataset}. Keep the dataset on gs://.")
        self._call(f"create job {job.name}", "POST", self._jobs, json=custom_job(job))

    def status(self, name: str) -> Status:
        if not (found := self._find(name)):
            return ABSENT
        state = _state(found)
        if state == "SUCCEEDED":
            return Status(phase="succeeded")
        if state in _CANCELLED:
            return Status(phase="cancelled", detail="it has been cancelled")
        if state in _FAILED:
            detail = found.get("error", {}).get("message") or f"its state is {state.lower()}"
            return Status(phase="failed", detail=detail, log=self._last_lines(found))
        return Status(phase="running", detail=state.lower())

    def cancel(self, name: str) -> None:
        if (found := self._find(name)) and _state(found) not in {"SUCCEEDED", *_FAILED, *_CANCELLED}:
            self._call(f"cancel job {name}", "POST", f"{self._api}/{found['name']}:cancel", json={})

    def _find(self, name: str) -> dict[str, Any] | None:
        query = {"filter": f'display_name="{name}"'}
        while True:
            page = self._call(f"find job {name}", "GET", self._jobs, params=query)
            if page.get("customJobs") or not page.get("nextPageToken"):
                return next(iter(page.get("customJobs", ())), None)
            query["pageToken"] = page["nextPageToken"]

    def _last_lines(self, found: dict[str, Any]) -> str:
        job_id = found["name"].rpartition("/")[2]
        query = {
            "resourceNames": [self._project],
            "filter": f'resource.type="ml_job" resource.labels.job_id="{job_id}" timestamp>="{found["createTime"]}"',
            "orderBy": "timestamp desc",
            "pageSize": LOG_LINES,
        }
        try:
            entries = self._call("read its log", "POST", f"{self._logging}/entries:list", json=query).get("entries", [])
        except SpeechEtlError as error:  # the job's own failure is the news
            return f"({error})"
        lines = (entry.get("textPayload") or entry.get("jsonPayload", {}).get("message", "") for entry in entries[::-1])
        return "\n".join(str(line).rstrip() for line in lines)

    def _call(self, action: str, method: str, url: str, **options: Any) -> dict[str, Any]:
        try:
            response = self._session.request(method, url, timeout=_TIMEOUT, **options)
            if response.ok:
                return response.json()
        except (requests.RequestException, GoogleAuthError) as error:
            raise refusal("Vertex AI", action, None, str(error)) from None
        try:
            cause = response.json()["error"]["message"]
        except (ValueError, KeyError, TypeError):
            cause = f"{response.status_code} {response.reason}"
        raise refusal("Vertex AI", action, response.status_code, cause)


def _state(found: dict[str, Any]) -> str:
    return found.get("state", "QUEUED").removeprefix("JOB_STATE_")


def _default_credentials() -> Any:
    try:
        return google.auth.default(_SCOPES)[0]
    except DefaultCredentialsError:
        raise UsageError(
            "Found no Google credentials for Vertex AI. Run `gcloud auth application-default login`."
        ) from None
