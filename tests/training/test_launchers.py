"""The remote launchers: Kubernetes against a real API server, and Vertex AI against a mock."""

import json
import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from etl_lib.catalog.leases import live_leases
from etl_lib.errors import UsageError
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.jobs import run
from etl_lib.training.jobs.contract import JobError
from etl_lib.training.jobs.run import Training, train
from tests.servers import free_port, wait_for
from tests.training.test_run import REPORT, pins

KUBERNETES = {"launcher": "kubernetes", "image": "example/trainer:1"}
VERTEX = {"launcher": "vertex", "image": "example/trainer:1", "vertex": {"project": "speech"}}
FAIL = "[print('line', n) for n in range(100)]; sys.exit('out of patience')"


@pytest.fixture
def remote(corpus, bucket):
    corpus.build(f"{bucket}/dataset")
    return f"{bucket}/dataset"


@pytest.fixture(params=["cluster", "vertex"])
def service(request):
    service = request.getfixturevalue(request.param)
    service.settings = KUBERNETES if request.param == "cluster" else VERTEX
    return service


def train_on(service, dataset, settings):
    before = service.live()
    with ThreadPoolExecutor(1) as pool:
        waiting = pool.submit(train, dataset, None, settings)
        new = wait_for(lambda: [job for job in service.live() if job not in before] or waiting.done(), "the job")
        if not waiting.done():
            service.run(*new)
        return waiting.result()


def test_own_trainer_runs_with_its_words_unchanged(service, remote, own_trainer):
    odd = "$(SPEECH_ETL_VERSION) costs $$5"
    outcome = train_on(service, remote, own_trainer(REPORT, "{dataset}", odd, **service.settings))
    assert (outcome.trained, outcome.metrics) == (True, {"test": {"wer": 0.25, "cer": 0.125}})
    assert json.loads(open_store(outcome.model).read("seen.json")) == [[remote, odd], remote, "1"]
    assert not pins(remote)
    assert not train(remote, None, own_trainer(REPORT, "{dataset}", odd, **service.settings)).trained


def test_a_retry_joins_the_job_which_stays_pinned_unwatched(service, remote, own_trainer):
    settings = own_trainer(timeout_hours=10, **service.settings)
    claim = Training(remote, settings).start(None)
    (pin,) = live_leases(open_store(remote), "train").values()
    assert pin.version == 1
    assert pin.until > time.time() + 10 * 3600
    assert Training(remote, settings).start(None, again=True) == claim
    (job,) = service.live()
    service.run(job)  # it ends with nobody watching
    assert train(remote, None, settings).trained
    assert (len(service.live()), own_trainer.runs()) == (1, 1)


def test_rival_runs_submit_one_job(service, remote, own_trainer):
    with ThreadPoolExecutor(4) as pool:
        claims = set(pool.map(lambda _: Training(remote, own_trainer(**service.settings)).start(None), range(4)))
    assert (len(claims), len(service.live())) == (1, 1)


def test_a_failure_shows_the_last_lines_and_a_retry_is_a_new_job(service, remote, own_trainer):
    settings = own_trainer(FAIL, **service.settings)
    with pytest.raises(JobError, match=r"(?s)status (was|of) 1.*line 98\nline 99") as failure:
        train_on(service, remote, settings)
    assert "line 50" not in str(failure.value)
    assert not pins(remote)
    claim = Training(remote, settings).start(None)
    assert (claim.number, claim.model[-2:], len(service.live())) == (2, "-1", 2)


def test_cancelling_ends_the_job_and_its_pin(service, remote, own_trainer):
    training = Training(remote, own_trainer(**service.settings))
    claim = training.start(None)
    training.cancel(claim)
    training.cancel(claim)
    assert (service.live(), pins(remote)) == ([], set())
    with pytest.raises(JobError, match="cancelled"):
        training.finish(claim, training.poll(claim))
    assert training.start(None).number == 2


def test_a_job_whose_output_was_refused_is_run_again(vertex, remote, own_trainer):
    settings = own_trainer(REPORT + "output.write('metrics.json', b'[]')", **VERTEX)
    Training(remote, settings).start(None)
    vertex.run(*vertex.jobs)
    assert Training(remote, settings).start(None).number == 2


def test_the_job_asks_kubernetes_for_gpus_and_finding_none_is_an_error(cluster, dataset, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
    place = {"node_selector": {"pool": "l4"}, "volumes": {"speech": dataset}, "service_account": "trainer"}
    with pytest.raises(UsageError, match=r"train\.gpus is 1, but \w+ finds 0"):
        train_on(cluster, dataset, TrainSettings(**KUBERNETES, kubernetes=place, timeout_hours=2))
    (job,) = cluster.live()
    pod = job.spec.template.spec
    assert pod.containers[0].resources.limits == {"nvidia.com/gpu": "1"}
    assert (job.spec.active_deadline_seconds, pod.node_selector, pod.service_account_name) == (
        7200,
        {"pool": "l4"},
        "trainer",
    )
    assert (pod.volumes[0].persistent_volume_claim.claim_name, pod.containers[0].volume_mounts[0].mount_path) == (
        "speech",
        dataset,
    )


def test_the_built_in_job_trains_on_kubernetes_from_a_bucket(cluster, remote):
    outcome = train_on(cluster, remote, TrainSettings(**KUBERNETES, gpus=0, epochs=1))
    assert (outcome.run.epochs, outcome.metrics["test"]["utterances"]) == (1, 2)
    assert not cluster.live()[0].spec.template.spec.containers[0].resources.limits


def cannot_pull(cluster, job):
    cluster.add_pod(job, {"waiting": {"reason": "ImagePullBackOff", "message": "no example/trainer:1"}})
    return "cannot start (ImagePullBackOff): no example/trainer:1"


def lacks_a_secret(cluster, job):
    cause = "failed to sync secret cache: timed out waiting for the condition"
    cluster.add_pod(job, {"waiting": {"reason": "CreateContainerConfigError", "message": cause}})
    return cause


def over_quota(cluster, job):
    """As the Job controller tells of it."""
    cause = 'Error creating: pods "a" is forbidden: exceeded quota: gpus, requested: requests.nvidia.com/gpu=1'
    subject = {"kind": "Job", "namespace": "default", "name": job.metadata.name, "uid": job.metadata.uid}
    event = {"metadata": {"generateName": "e"}, "involvedObject": subject, "reason": "FailedCreate", "message": cause}
    cluster.core.create_namespaced_event("default", event | {"type": "Warning"})
    return cause


@pytest.mark.parametrize("hinder", [cannot_pull, lacks_a_secret, over_quota])
def test_a_pod_that_cannot_start_shows_why_and_fails_only_if_that_lasts(cluster, dataset, hinder):
    patient = Training(dataset, TrainSettings(**KUBERNETES))
    claim = patient.start(None)
    assert patient.poll(claim).detail == "queued"
    cause = hinder(cluster, *cluster.live())
    assert (patient.poll(claim).phase, cause in patient.poll(claim).detail) == ("running", True)

    hasty = Training(dataset, TrainSettings(**KUBERNETES, kubernetes={"patience_minutes": 0.001}))
    with pytest.raises(JobError, match=re.escape(cause)):
        hasty.finish(claim, wait_for(lambda: (seen := hasty.poll(claim)).phase == "failed" and seen, "the failure"))
    assert not cluster.live()


@pytest.mark.parametrize(
    ("reason", "minutes", "stuck"), [("ContainerCreating", 0, False), ("InvalidImageName", 9, True)]
)
def test_patience_is_not_for_a_normal_start_nor_for_a_hopeless_one(cluster, dataset, reason, minutes, stuck):
    training = Training(dataset, TrainSettings(**KUBERNETES, kubernetes={"patience_minutes": minutes}))
    claim = training.start(None)
    cluster.add_pod(*cluster.live(), {"waiting": {"reason": reason}})
    assert training.poll(claim).stuck == stuck


def test_a_refusal_that_has_passed_is_forgotten(cluster, dataset):
    training = Training(dataset, TrainSettings(**KUBERNETES, kubernetes={"patience_minutes": 0}))
    claim = training.start(None)
    over_quota(cluster, *cluster.live())
    cluster.add_pod(*cluster.live(), {"running": {}})
    assert training.poll(claim).detail == "running"


def test_the_pod_gets_shared_memory_and_its_secrets_by_name(cluster, dataset):
    Training(dataset, TrainSettings(**KUBERNETES, kubernetes={"secrets": "hub, s3"}, shared_memory_gb=2)).start(None)
    pod = cluster.live()[0].spec.template.spec
    (volume,), (mount,) = pod.volumes, pod.containers[0].volume_mounts
    assert (volume.empty_dir.medium, volume.empty_dir.size_limit) == ("Memory", "2Gi")
    assert (mount.name, mount.mount_path) == (volume.name, "/dev/shm")
    assert [source.secret_ref.name for source in pod.containers[0].env_from] == ["hub", "s3"]


def test_a_remote_trainer_gets_its_variables(service, remote, own_trainer):
    code = REPORT + "output.write('home', (os.environ['HF_HOME'] + os.environ['EMPTY']).encode())"
    outcome = train_on(service, remote, own_trainer(code, env={"HF_HOME": "/a $b", "EMPTY": ""}, **service.settings))
    assert open_store(outcome.model).read("home") == b"/a $b"
    with pytest.raises(ValueError, match=r"use train\.kubernetes\.secrets"):
        own_trainer(secrets="HF_TOKEN", **service.settings)


@pytest.mark.parametrize(
    ("gpus", "place", "expected"),
    [
        (None, {}, "g2-standard-8"),
        (0, {}, "n1-standard-8"),
        (4, {}, "g2-standard-48"),
        (2, {"accelerator": "NVIDIA_A100_80GB"}, "a2-ultragpu-2g"),
        (2, {"accelerator": "NVIDIA_TESLA_T4", "machine_type": "n1-highmem-16"}, "n1-highmem-16"),
        (3, {}, UsageError("one of 1, 2, 4, 8")),
        (2, {"machine_type": "g2-standard-32"}, UsageError("g2-standard-32 has 1 NVIDIA_L4")),
        (1, {"accelerator": "NVIDIA_TESLA_T4"}, UsageError("Set train.vertex.machine_type")),
    ],
)
def test_vertex_gets_a_machine_that_fits_the_gpus_or_no_request(vertex, remote, gpus, place, expected):
    training = Training(remote, TrainSettings(**VERTEX | {"vertex": {"project": "speech", **place}}, gpus=gpus))
    if isinstance(expected, str):
        training.start(None)
        assert vertex.jobs[0].job_spec.worker_pool_specs[0].machine_spec.machine_type == expected
    else:
        with pytest.raises(UsageError, match=str(expected)):
            training.start(None)
        assert (vertex.jobs, pins(remote)) == ([], set())


def test_kubernetes_faults_name_their_cause(cluster, dataset, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match='namespaces "nowhere" not found'):
        train(dataset, None, TrainSettings(**KUBERNETES, kubernetes={"namespace": "nowhere"}))
    assert not pins(dataset)
    config = json.loads(cluster.kubeconfig.read_text())
    config["clusters"][0]["cluster"]["server"] = f"https://127.0.0.1:{free_port()}"
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(UsageError, match="Set KUBECONFIG"):
        train(dataset, None, TrainSettings(**KUBERNETES))
    (tmp_path / "config").write_text(json.dumps(config))
    with pytest.raises(JobError, match="Could not ask Kubernetes to create"):
        train(dataset, None, TrainSettings(**KUBERNETES))


def test_the_vertex_request(vertex, remote):
    place = {"project": "speech", "region": "europe-west4", "machine_type": "g2-standard-24", "service_account": "a@b"}
    claim = Training(remote, TrainSettings(**VERTEX | {"vertex": place}, gpus=2, epochs=3, timeout_hours=2)).start(None)
    (job,) = vertex.jobs
    (pool,) = job.job_spec.worker_pool_specs
    machine, container = pool.machine_spec, pool.container_spec
    assert job.name.startswith("projects/speech/locations/europe-west4/")
    assert (machine.machine_type, machine.accelerator_type.name) == ("g2-standard-24", "NVIDIA_L4")
    assert (machine.accelerator_count, pool.replica_count) == (2, 1)
    assert (job.job_spec.service_account, job.job_spec.scheduling.timeout.total_seconds()) == ("a@b", 7200)
    assert (container.image_uri, container.command) == ("example/trainer:1", ["python", "-m", "etl_lib.training.job"])
    assert {variable.name: variable.value for variable in container.env} == {
        "SPEECH_ETL_DATASET": remote,
        "SPEECH_ETL_VERSION": "1",
        "SPEECH_ETL_OUTPUT": f"{remote}/models/{claim.model}",
        "SPEECH_ETL_TRAIN": '{"epochs":3,"gpus":2}',
    }


def test_a_vertex_job_whose_answer_was_lost_is_joined(vertex, remote):
    vertex.faults = [("POST", 503, True)]
    with pytest.raises(JobError, match="Fault 503"):
        Training(remote, TrainSettings(**VERTEX)).start(None)
    assert Training(remote, TrainSettings(**VERTEX)).start(None).number == 1
    assert (len(vertex.jobs), pins(remote)) == (1, {1})


def test_watching_outlasts_a_short_outage_only(vertex, remote, monkeypatch):
    monkeypatch.setattr(run, "_MOST_FAILED_POLLS", 2)
    training = Training(remote, TrainSettings(**VERTEX))
    claim = training.start(None)
    vertex.faults = [("GET", 503, False)] * 3
    assert [training.poll(claim).phase for _ in range(2)] == ["running"] * 2
    with pytest.raises(JobError, match="Fault 503"):
        training.poll(claim)


def test_vertex_refusals_are_not_passing_faults(vertex, remote, dataset):
    vertex.faults = [("POST", 403, False)]
    with pytest.raises(UsageError, match=r"refused to create job .*Fault 403"):
        train(remote, None, TrainSettings(**VERTEX))
    with pytest.raises(UsageError, match="Keep the dataset on gs://"):
        train(dataset, None, TrainSettings(**VERTEX))
