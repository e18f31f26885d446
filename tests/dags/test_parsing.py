"""Parsing the DAG files, as Airflow's DAG processor and every task do."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from etl_lib.building.planning.units import UNIT_ROWS
from etl_lib.building.runtime.scratch import Scratch
from etl_lib.building.runtime.tasks import write_tasks
from etl_lib.settings import KEYS, DagSettings
from etl_lib.storage import open_store

pytestmark = pytest.mark.xdist_group("parsing")

ROOT = Path(__file__).parents[2]
PARSE = """
import json, sys
from airflow.dag_processing.dagbag import DagBag
from airflow.plugins_manager import get_plugin_info
from airflow.serialization.serialized_objects import DagSerialization

bag = DagBag(sys.argv[1])
dags = {
    name: {
        "tasks": dag.task_ids,
        "groups": [
            (group.label, [task.task_id for task in group.topological_sort()])
            for group in DagSerialization.from_dict(DagSerialization.to_dict(dag)).task_group.topological_sort()
        ],
        "params": {name: dag.params.get_param(name).dump() for name in dag.params},
        "doc": dag.doc_md,
        "asset": dag.get_task("publish").outlets[0].uri,
        "serialized": DagSerialization.to_dict(dag),
    }
    for name, dag in bag.dags.items()
}
plugins = [plugin["name"] for plugin in get_plugin_info()]
found = {"dags": dags, "errors": bag.import_errors, "plugins": plugins, "modules": list(sys.modules)}
json.dump(found, open(sys.argv[2], "w"), default=str)
"""
SOUND = {
    "plain.yaml": "dag: {source: raw, dataset: 'data set/'}",
    "Daily drops.YML": (
        "\ufeffdag:\r\n  source: gs://raw/{date:%Y-%m-%d}\r\n  dataset: gcs://sets/daily/\r\n"
        "  schedule: '@quarterly'\r\n  keep_versions: 3\r\n  notify: hook\r\n  retention_days: 400\r\n"
        "source: {ready: _SUCCESS}"
    ),
    "._plain.yaml": "\0",
}
# Each file's content, and what its error must say after the file's name.
BROKEN = {
    "typo": ("dag: {source: a, dataset: b, shedule: '@daily'}", "no setting dag.shedule. Did you mean dag.schedule?"),
    "value": ("dag: {source: a, dataset: b}\nfeatures.dim: -1", "features.dim cannot be '-1'"),
    "incomplete": ("dag: {source: a}", "dag.dataset"),
    "empty": ("", "dag.source and dag.dataset are missing"),
    "syntax": ("dag:\n  schedule: @daily", "line 2: not valid YAML"),
    "cron": ("dag: {source: a, dataset: b, schedule: '61 * * * *'}", "dag.schedule cannot be '61 * * * *'"),
    "hourly": ("dag: {source: 'a/{date:%H}', dataset: b}", "dag.source cannot be"),
    "dated_dataset": ("dag: {source: a, dataset: 'b/{date}'}", "dag.dataset cannot be"),
    "undated": ("dag: {source: a, dataset: b, retention_days: 9}", "dag.source needs a date pattern"),
    "same": ("dag: {source: a, dataset: a/}", "dag.dataset cannot be"),
    "no_bucket": ("dag: {source: a, dataset: 'gs://'}", "dag.dataset cannot be"),
    "partition": ("dag: {source: a, dataset: b, partition: a/b}", "dag.partition cannot be"),
    "twin": ("dag: {source: a, dataset: b, id: speech_etl_plain}", "plain.yaml has the DAG id speech_etl_plain too"),
    "refused": ("dag: {source: a, dataset: 'airflow://b'}", "Airflow refuses its dag section"),
}


@pytest.fixture(scope="module")
def parsed(tmp_path_factory):
    home = tmp_path_factory.mktemp("parsing")
    folder = shutil.copytree(ROOT / "dags", home / "dags")
    for name, content in (SOUND | {f"{name}.yaml": case[0] for name, case in BROKEN.items()}).items():
        (folder / name).write_bytes(content.encode())
    subprocess.run([sys.executable, "-m", "etl_lib", "init", folder, "--name", "template"], check=True)
    environment = {key: value for key, value in os.environ.items() if not key.startswith("AIRFLOW")}
    command = [sys.executable, "-c", PARSE, folder, home / "found.json"]
    done = subprocess.run(command, env=environment | {"AIRFLOW_HOME": str(home)}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((home / "found.json").read_text()) | {"folder": folder}


def test_each_sound_file_gives_its_dag(parsed):
    dags = parsed["dags"]
    assert set(dags) == {"speech_etl_plain", "speech_etl_Daily_drops", "speech_etl_template"}
    steps = {"manifest", "extract", "parts", "judge", "learn", "listen", "plan", "shard", "validate", "publish"}
    steps |= {"choose_version", "train", "compare", "done"}
    assert set(dags["speech_etl_plain"]["tasks"]) == steps
    optional = {"retire", "wait_for_source", "look_back", "recheck", "expire", "notify", "notify_model"}
    assert set(dags["speech_etl_Daily_drops"]["tasks"]) == steps | optional
    assert dags["speech_etl_plain"]["asset"] == f"file://{parsed['folder']}/data%20set"
    assert dags["speech_etl_Daily_drops"]["asset"] == "gs://sets/daily"


def test_the_tasks_are_grouped_into_five_steps(parsed):
    """The order is the one that Airflow's UI works out, which would fail if the groups made a cycle."""
    assert [(label, set(tasks)) for label, tasks in parsed["dags"]["speech_etl_Daily_drops"]["groups"]] == [
        ("1. Manifest", {"retire", "wait_for_source", "manifest"}),
        ("2. Features", {"extract", "parts", "judge", "learn", "listen"}),
        ("3. Shards", {"plan", "shard"}),
        ("4. Validation", {"validate", "publish", "look_back", "recheck"}),
        ("5. Training", {"choose_version", "train", "compare"}),
        ("Finish", {"expire", "notify", "notify_model", "done"}),
    ]


@pytest.mark.parametrize("name", BROKEN)
def test_each_broken_file_is_named_with_its_key(parsed, name):
    ((file, error),) = parsed["errors"].items()
    assert Path(file).name == "speech_etl_check.py"
    (line,) = (line for line in error.splitlines() if f"{parsed['folder']}/{name}.yaml" in line)
    assert BROKEN[name][1] in line


def test_parsing_and_the_plugin_import_nothing_heavy(parsed):
    assert "speech_etl" in parsed["plugins"]
    heavy = {"tensorflow", "keras", "numba", "gcsfs", "soundfile", "etl_lib.catalog", "speech_etl_airflow.page"}
    assert heavy.isdisjoint(parsed["modules"])


def test_a_dag_holds_no_address_in_memory(parsed):
    """Airflow would take each parse for a new version of the DAG."""
    assert " at 0x" not in json.dumps(parsed["dags"])


def test_every_task_param_and_key_is_described(parsed):
    manual = (ROOT / "docs/reference/airflow.md").read_text()
    for dag in parsed["dags"].values():
        for task in set(dag["tasks"]) - {"done"}:
            assert f"`{task}`" in dag["doc"]
            assert f"`{task}`" in manual
        for name, param in dag["params"].items():
            assert param["description"]
            assert param["schema"]["type"]
            assert f"`{name}`" in manual
    listed = re.findall(r"^\| `(dag\.\w+)`", (ROOT / "docs/reference/settings.md").read_text(), re.MULTILINE)
    assert set(listed) == {key for key in KEYS if key.startswith("dag.")}


@pytest.mark.parametrize(("name", "template"), [("speech_etl_corpora", "corpora"), ("speech_etl_check", "check")])
def test_init_writes_the_repositorys_dag_files(name, template):
    assert (ROOT / f"etl_lib/cli/templates/{template}.py.txt").read_text() == (ROOT / f"dags/{name}.py").read_text()


@pytest.mark.parametrize(
    ("utterances", "in_a_unit", "tasks"),
    [(1_000_000, UNIT_ROWS, 62), (1_000_000, 50, 254), (10_000, UNIT_ROWS, 1), (1, 1, 1)],
)
def test_work_is_grouped_within_airflows_mapping_limit(tmp_path, utterances, in_a_unit, tasks):
    """Short clips fill a unit by their number, and long ones by their bytes: then there are 20,000 units."""
    rows = pa.table({"unit": np.arange(utterances) // in_a_unit, "part": np.zeros(utterances, int)})
    default = DagSettings(source="a", dataset="b").units_per_task
    sizes = write_tasks(Scratch(open_store(tmp_path), "run", None, None), "extract", [rows], [], default).sizes
    assert (sum(sizes), len(sizes)) == (utterances, tasks)
