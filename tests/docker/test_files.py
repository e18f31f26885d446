"""The compose file and the Dockerfiles. test_celery.py runs the Airflow image's commands."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest

from etl_lib.storage import open_store
from etl_lib.training.jobs import contract
from etl_lib.training.model.models import read_card
from tests.corpus import Corpus
from tests.docker import images

pytestmark = pytest.mark.xdist_group("docker")

PINNED = r"[\w/-]+:\d+\.\d+[\w.-]*"


def test_services_are_pinned_unprivileged_and_published_on_loopback(services):
    for name, service in services.items():
        assert re.fullmatch(PINNED, service["image"]), name
        assert service["user"] not in ("root", "0"), name
        assert service["cap_drop"] == ["ALL"], name
    ports = {name: port["host_ip"] for name, service in services.items() for port in service.get("ports", ())}
    assert ports == {"api-server": "127.0.0.1", "gcs": "127.0.0.1"}
    release = tomllib.loads((images.ROOT / "pyproject.toml").read_text())["project"]["version"]
    assert services["worker"]["image"] == f"speech-etl-airflow:{release}"


def test_the_emulator_is_optional(compose, deployment):
    services = json.loads(compose(deployment).stdout)["services"]
    assert "gcs" not in services
    assert services["worker"]["environment"].get("STORAGE_EMULATOR_HOST") is None


def test_no_secret_has_a_default(compose, deployment, tmp_path):
    lines = (deployment / ".env").read_text().splitlines(keepends=True)
    assert len({line.partition("=")[2] for line in lines}) == len(lines) == 6
    shutil.copy(deployment / "compose.yaml", tmp_path)
    for missing in lines:
        (tmp_path / ".env").write_text("".join(line for line in lines if line != missing))
        done = compose(tmp_path)
        assert done.returncode != 0
        assert missing.partition("=")[0] in done.stderr


def test_secrets_are_private_and_never_replaced(deployment):
    before = (deployment / ".env").read_text()
    again = subprocess.run([sys.executable, deployment / "make_env.py"], capture_output=True, text=True)
    assert (again.returncode, (deployment / ".env").read_text()) == (1, before)
    assert "was left as it is" in again.stderr
    assert (deployment / ".env").stat().st_mode & 0o777 == 0o600


@pytest.mark.parametrize("name", ["airflow", "train"])
def test_images_are_pinned_and_unprivileged(name):
    last = dict(images.instructions(name))
    assert re.fullmatch(PINNED, last["FROM"])
    assert int(last["USER"]) > 0


@pytest.mark.usefixtures("compose")  # whoever has none builds no images, and is spared the wait
def test_the_training_images_commands_install_it_and_train(tmp_path):
    (tmp_path / "opt").mkdir()
    image = images.build("train", tmp_path / "opt")
    pins = re.findall(r"(?m)^[^#\n].*", (images.ROOT / "docker/cuda.txt").read_text())
    assert re.findall(r"\+ (nvidia\S+)", image.cuda) == pins

    Corpus(tmp_path / "corpus", 4, split="train").build(tmp_path / "dataset")
    job = {
        contract.DATASET: str(tmp_path / "dataset"),
        contract.VERSION: "1",
        contract.OUTPUT: str(tmp_path / "model"),
        contract.SETTINGS: '{"epochs": 1, "gpus": 0}',
    }
    done = subprocess.run(image.default_command, cwd=tmp_path, env=image.environment | job, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    assert read_card(open_store(tmp_path / "model")).run.epochs == 1
