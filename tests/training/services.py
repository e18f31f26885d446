"""A real Kubernetes API server and a mock of Vertex AI, on loopback. Neither runs a job: the test does."""

import json
import os
import re
import secrets
import subprocess
import sys
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import requests

from tests.servers import free_port, running, wait_for


def run_container(command, variables):
    """As a container would run it, with this environment's Python standing in for the image."""
    path = f"{os.path.dirname(sys.executable)}{os.pathsep}{os.environ['PATH']}"
    environment = os.environ | variables | {"PATH": path}
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def expanded(text, variables):
    """Kubernetes's rule for $(NAME) and $$."""
    return re.sub(r"\$\$|\$\((\w+)\)", lambda match: variables.get(match[1], match[0]) if match[1] else "$", text)


@contextmanager
def kube_apiserver(folder):
    """Yields the path of a kubeconfig file."""
    from cryptography.hazmat.primitives import serialization as pem
    from cryptography.hazmat.primitives.asymmetric import ec

    key, token = folder / "accounts.key", secrets.token_hex()
    private = ec.generate_private_key(ec.SECP256R1())
    key.write_bytes(private.private_bytes(pem.Encoding.PEM, pem.PrivateFormat.TraditionalOpenSSL, pem.NoEncryption()))
    (folder / "tokens.csv").write_text(f"{token},test,test,system:masters\n")
    clients, peers, port = f"http://127.0.0.1:{free_port()}", f"http://127.0.0.1:{free_port()}", free_port()
    etcd = {
        "data-dir": folder / "etcd",
        "listen-client-urls": clients,
        "advertise-client-urls": clients,
        "listen-peer-urls": peers,
        "initial-advertise-peer-urls": peers,
        "initial-cluster": f"default={peers}",
        "unsafe-no-fsync": "true",
    }
    api = {
        "etcd-servers": clients,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": folder,
        "token-auth-file": folder / "tokens.csv",
        "authorization-mode": "RBAC",
        "service-account-key-file": key,
        "service-account-signing-key-file": key,
        "service-account-issuer": "test",
        "service-cluster-ip-range": "10.0.0.0/24",
        "disable-admission-plugins": "ServiceAccount",  # no controller makes the default account
    }
    url, certificate = f"https://127.0.0.1:{port}", str(folder / "apiserver.crt")

    def is_ready():
        with suppress(OSError):
            headers = {"Authorization": f"Bearer {token}"}
            return requests.get(f"{url}/api/v1/namespaces/default", headers=headers, verify=certificate, timeout=5).ok

    config = {
        "apiVersion": "v1",
        "clusters": [{"name": "test", "cluster": {"server": url, "certificate-authority": certificate}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "current-context": "test",
    }
    (folder / "kubeconfig").write_text(json.dumps(config))
    with (
        open(folder / "log", "w") as log,
        running(["etcd", *(f"--{name}={value}" for name, value in etcd.items())], log),
        running(["kube-apiserver", *(f"--{name}={value}" for name, value in api.items())], log) as server,
    ):
        wait_for(is_ready, f"kube-apiserver, whose log is {log.name}", 90)
        yield folder / "kubeconfig"
        server.kill()  # it is slow to stop gracefully


class Cluster:
    """Plays the Job controller and the kubelet."""

    def __init__(self, kubeconfig):
        from kubernetes import client, config

        api = config.new_client_from_config(str(kubeconfig))
        self.kubeconfig, self.batch, self.core = kubeconfig, client.BatchV1Api(api), client.CoreV1Api(api)

    def live(self):
        return self.batch.list_namespaced_job("default").items

    def clear(self):
        self.batch.delete_collection_namespaced_job("default", propagation_policy="Background")

    def add_pod(self, job, state):
        template, name = job.spec.template, job.metadata.name
        self.core.create_namespaced_pod(
            "default", {"metadata": {"name": name, "labels": template.metadata.labels}, "spec": template.spec}
        )
        container = {"name": "train", "image": "", "imageID": "", "ready": False, "restartCount": 0, "state": state}
        self.core.patch_namespaced_pod_status(name, "default", {"status": {"containerStatuses": [container]}})

    def run(self, job):
        (container,) = job.spec.template.spec.containers
        variables = {}
        for variable in container.env:
            variables[variable.name] = expanded(variable.value or "", variables)
        result = run_container([expanded(word, variables) for word in container.command], variables)
        end = {"exitCode": result.returncode, "reason": "Error" if result.returncode else "Completed"}
        if result.returncode and container.termination_message_policy == "FallbackToLogsOnError":
            end["message"] = result.stdout[-2048:]
        self.add_pod(job, {"terminated": end})
        now = job.metadata.creation_timestamp
        if result.returncode:
            status, kinds = {"failed": 1}, ("FailureTarget", "Failed")
        else:
            status, kinds = {"succeeded": 1, "completionTime": now}, ("SuccessCriteriaMet", "Complete")
        status |= {"startTime": now, "conditions": [{"type": kind, "status": "True"} for kind in kinds]}
        self.batch.patch_namespaced_job_status(job.metadata.name, "default", {"status": status})


class Vertex(ThreadingHTTPServer):
    """Reads each request, and writes each answer, with Google's own client types, which refuse an unknown field."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _VertexHandler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.jobs, self.logs = [], {}
        self.faults = []  # (HTTP method, status, whether the request still takes effect) for the next requests

    @contextmanager
    def serving(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        with self:
            try:
                yield self
            finally:
                self.shutdown()

    def live(self):
        return [job for job in self.jobs if job.state.name != "JOB_STATE_CANCELLED"]

    def run(self, job):
        container = job.job_spec.worker_pool_specs[0].container_spec
        result = run_container(list(container.command), {variable.name: variable.value for variable in container.env})
        self.logs[job.name.rpartition("/")[2]] = result.stdout.splitlines()
        if result.returncode:
            job.error = {"code": 3, "message": f"The replica exited with a non-zero status of {result.returncode}."}
        job.state = "JOB_STATE_FAILED" if result.returncode else "JOB_STATE_SUCCEEDED"

    def answer(self, method, path, query, body):
        from google.cloud.aiplatform_v1 import types
        from google.cloud.logging_v2 import types as logs

        if (method, path) == ("POST", "/v2/entries:list"):
            request = logs.ListLogEntriesRequest.from_json(body)
            lines = self.logs[re.search(r'resource\.labels\.job_id="(\d+)"', request.filter)[1]]
            lines = (lines[::-1] if request.order_by == "timestamp desc" else lines)[: request.page_size]
            return logs.ListLogEntriesResponse(entries=[{"json_payload": {"message": line}} for line in lines])
        jobs, cancelled = re.fullmatch(
            r"/v1/(projects/[^/]+/locations/[^/]+/customJobs)(?:/(\d+):cancel)?", path
        ).groups()
        if cancelled:
            self.jobs[int(cancelled)].state = "JOB_STATE_CANCELLED"
            return types.CustomJob()
        if method == "POST":
            job = types.CustomJob.from_json(body)
            if not all(variable.value for variable in job.job_spec.worker_pool_specs[0].container_spec.env):
                raise _Invalid("Field: job_spec.worker_pool_specs[0].container_spec.env; Required field is not set.")
            job.name, job.state, job.create_time = f"{jobs}/{len(self.jobs)}", "JOB_STATE_QUEUED", {"seconds": 1}
            self.jobs.append(job)
            return job
        request = types.ListCustomJobsRequest(**query)
        wanted = re.fullmatch(r'display_name="(.+)"', request.filter)[1]
        return types.ListCustomJobsResponse(custom_jobs=[job for job in self.jobs if job.display_name == wanted])


class _Invalid(Exception):
    """A request that Vertex AI answers with 400."""


class _VertexHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        url, faults = urlsplit(self.path), self.server.faults
        query = {name: values[0] for name, values in parse_qs(url.query).items()}
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        _, status, lands = faults.pop(0) if faults and faults[0][0] == self.command else (None, 200, True)
        problem = f"Fault {status}"
        if lands:
            try:
                answer = self.server.answer(self.command, url.path, query, body)
                text = type(answer).to_json(answer, use_integers_for_enums=False)
            except _Invalid as error:
                status, problem = 400, str(error)
        self.send_response(status)
        self.end_headers()
        self.wfile.write((text if status == 200 else json.dumps({"error": {"message": problem}})).encode())

    do_POST = do_GET

    def log_message(self, *arguments):
        pass
