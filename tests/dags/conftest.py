"""One Airflow for all the tests here, started as `make ui` starts it, with a corpus file for each test."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests
import yaml

from etl_lib.cli.demo import DAG_ID, prepare
from tests.dags.account import Account
from tests.dags.corpora import CONSUMER, corpus_files
from tests.dags.stack import Airflow, import_once, parse_seldom
from tests.servers import free_port, is_listening, wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="package")
def folder(tmp_path_factory):
    """The DAG folder, which also holds the corpora and their datasets."""
    home = tmp_path_factory.mktemp("ui")
    prepare(home)
    parse_seldom(home)
    import_once(home)
    sample = home / "dags/sample.yaml"  # the demo's own test trains its listener
    sample.write_text(sample.read_text() + "checks.listen: false\n")
    for name, content in corpus_files().items():
        content["dag"]["id"] = name
        (home / "dags" / f"{name}.yaml").write_text(yaml.safe_dump(content))
    (home / "dags/broken.yaml").write_text("dag: {source: a, dataset: b}\nfeatures: {dim: many}\n")
    (home / "dags/consumer.py").write_text(CONSUMER)
    return home / "dags"


@pytest.fixture(scope="package")
def account(emulator):
    for name in ("scheduler", "keyed"):
        requests.post(f"{emulator}/storage/v1/b", json={"name": name}, timeout=10)
    with Account(emulator) as server:
        yield server
        server.shutdown()


@pytest.fixture(scope="package")
def airflow(folder, account):
    port, home = free_port(), folder.parent
    command = [sys.executable, ROOT / "scripts/ui.py", home, "--port", str(port)]
    environment = os.environ | {"STORAGE_EMULATOR_HOST": account.url}
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as ui:
        try:
            url, password = re.fullmatch(r"Open (\S+)/dags/.* password (\S+)\n", ui.stdout.readline()).groups()
            started = Airflow(url, password, prepare(home), home / "airflow/logs")
            wait_for(lambda: started.dag_ids() == {*corpus_files(), DAG_ID, "consumer"}, "the DAGs", 180, pause=1)
            yield started
        finally:
            ui.terminate()
    assert ui.returncode == 0
    assert not is_listening(port)
