import shutil
import sys

import pytest

from etl_lib.settings import TrainSettings
from etl_lib.training.jobs import run
from tests.corpus import Corpus
from tests.training import services


def _split(number):
    return {0: "dev", 1: "test"}.get(number % 6, "train")


@pytest.fixture
def corpus(tmp_path):
    return Corpus(tmp_path / "corpus", 12, split=_split)


@pytest.fixture
def dataset(corpus, tmp_path):
    corpus.build(tmp_path / "dataset")
    return str(tmp_path / "dataset")


@pytest.fixture
def own_trainer(tmp_path):
    """Makes the settings that run some lines of Python as the user's trainer. `runs()` counts its starts."""
    marks = tmp_path / "starts"
    marks.touch()

    def settings(code="", *arguments, **more):
        script = f"import json, os, sys, time; print(os.getpid(), file=open({str(marks)!r}, 'a'), flush=True)\n{code}"
        return TrainSettings(command=(sys.executable, "-c", script, *arguments), **more)

    settings.pids = lambda: [int(line) for line in marks.read_text().split()]
    settings.runs = lambda: len(settings.pids())
    return settings


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    pytest.importorskip("kubernetes", reason="the Kubernetes client is not installed")
    if not (shutil.which("kube-apiserver") and shutil.which("etcd")):
        pytest.skip("kube-apiserver and etcd are not on PATH; conda-forge has kubernetes-server and etcd")
    with services.kube_apiserver(tmp_path_factory.mktemp("kubernetes")) as path:
        yield path


@pytest.fixture
def cluster(kubeconfig, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(kubeconfig))
    monkeypatch.setattr(run, "POLL_SECONDS", 0.1)
    cluster = services.Cluster(kubeconfig)
    cluster.clear()
    yield cluster
    cluster.clear()  # which ends any wait that a failed test left behind


@pytest.fixture
def vertex(monkeypatch):
    pytest.importorskip("google.cloud.aiplatform_v1", reason="Google's client types are not installed")
    monkeypatch.setattr(run, "POLL_SECONDS", 0.1)
    with services.Vertex().serving() as mock:
        monkeypatch.setenv("SPEECH_ETL_VERTEX_EMULATOR_HOST", mock.url)
        yield mock
