"""The corpus files that the tests' Airflow is started with."""

import os
import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import yaml

from etl_lib.catalog import history
from etl_lib.storage import open_store
from etl_lib.training.jobs.contract import OUTPUT
from tests.corpus import Corpus

# The end of the last daily interval, placed so that no other interval ends while the tests run.
LAST_END = (datetime.now(UTC) - timedelta(hours=12)).replace(minute=0, second=0, microsecond=0)
DAILY = f"0 {LAST_END.hour} * * *"

# The user's own trainer, which here does nothing: these tests are about when training starts.
IDLE_TRAINER = {"command": ["true"]}
# One that uses storage, and is careless with its environment.
_TELLING_TRAINER = """
import json, os
from etl_lib.storage import open_store
key = json.loads(os.environ["SPEECH_ETL_GCS_KEY"])
print(json.dumps(key), key, key["private_key"], sep="\\n")
open_store(os.environ["{output}"]).write("metrics.json", b'{{"test": {{"wer": 0.25, "cer": 0.125}}}}')
"""
# One that hears the southern accent only once it has a second version to learn from.
_LEARNING_TRAINER = """
import sys, etl_lib
from etl_lib.storage import open_store
rows = etl_lib.open_dataset(sys.argv[1]).table("test").to_pylist()
heard = [row["id"] + "," + row["text"] * (sys.argv[2] == "2" or row["accent"] == "north") for row in rows]
open_store(sys.argv[3]).write("hypotheses/test.csv", "\\n".join(["id,hypothesis", *heard]).encode())
"""
_EXAMPLE = Path(__file__).parents[2] / "examples/finetune_whisper.py"
_WHISPER = f"{sys.executable} {_EXAMPLE} {{dataset}} {{output}} --version {{version}} --epochs 1"
_TEACHER = yaml.safe_load(_EXAMPLE.with_name("teacher.yaml").read_text())
_PLACED_TEACHER = {"call": f"{_EXAMPLE.with_name('teacher.py')}:Teacher", "queue": "gpu"}
_SLACK = {"connection": "slack", "events": "stopped"}

CONSUMER = """
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset

with DAG("consumer", schedule=[Asset("gs://keyed/dataset")], is_paused_upon_creation=False, tags={"speech-etl"}):
    EmptyOperator(task_id="publish")
"""


def corpus_files():
    def dated(name, **options):
        return {"source": f"{name}/{{date:%Y-%m-%d}}", "dataset": f"{name}-dataset", **options}

    def backfilled(name):
        dag = dated(name, schedule=DAILY, start_date="2024-03-01")
        return {"dag": dag, "source": {"lookback_days": 0}, "train": IDLE_TRAINER}

    digits = Path(os.environ.get("SPEECH_ETL_TEST_DATA", "absent"), "digits").resolve()
    return {
        "digits": {
            "dag": {"source": str(digits), "dataset": "gs://scheduler/digits", "units_per_task": 2},
            "checks": {"listen": False},
            "train": {"epochs": 8},
        },
        "whisper": {"dag": dated("whisper"), "shards": {"audio": True}, "train": {"command": _WHISPER}},
        "teacher": {
            **_TEACHER,
            "dag": dated("teacher"),
            "functions": {"teacher": _TEACHER["functions"]["teacher"] | _PLACED_TEACHER},
            "train": {"epochs": 1},
        },
        "learning": {
            "dag": {"source": "learning", "dataset": "learning-dataset"},
            "train": {"command": [sys.executable, "-c", _LEARNING_TRAINER, "{dataset}", "{version}", "{output}"]},
        },
        "calls": {
            "dag": {"source": "calls", "dataset": "calls-dataset", "train": False},
            "source": {"layout": "audio", "cut_seconds": 5},
        },
        "bad": {"dag": {"source": "bad", "dataset": "bad-dataset"}},
        "backfill": backfilled("backfill"),
        "failing": backfilled("failing"),
        "misdated": backfilled("misdated"),
        "late": {"dag": dated("late", schedule=DAILY, train=False), "source": {"lookback_days": 4}},
        "marked": {"dag": dated("marked", train=False), "source": {"ready": "_SUCCESS", "ready_timeout_hours": 0.004}},
        "keyed": {
            "dag": {"source": "keyed", "dataset": "gs://keyed/dataset", "connection": "storage", "retry_seconds": 1},
            "train": {"command": [sys.executable, "-c", _TELLING_TRAINER.format(output=OUTPUT)]},
        },
        "miskeyed": {"dag": {"source": "keyed", "dataset": "gs://keyed/empty", "connection": "changing"}},
        "form": {"dag": {"source": "form", "dataset": "form-dataset", "train": False}, "train": IDLE_TRAINER},
        "alerts": {
            "dag": {
                "source": "alerts/{date:%Y-%m-%d}",
                "dataset": "s3://alerts/dataset",
                "connection": "s3",
                "keep_versions": 1,
                "retry_seconds": 0,
                "notify": ["hook", {"connection": "mail", "to": "a@example.invalid"}, _SLACK],
            },
            "train": IDLE_TRAINER,
        },
        "silent": {
            "dag": dated(
                "silent", schedule=DAILY, train=False, keep_versions=1, notify="absent, hook", silent_days=1e-6
            ),
            "source": {"lookback_days": 0},
        },
        "mistyped": {"dag": {"source": "mistyped", "dataset": "mistyped-dataset"}},
        "page": {"dag": {"source": "page", "dataset": "page <i>dataset"}},
    }


def delivery(folder, day):
    corpus = Corpus(folder / str(day))
    corpus.add(f"{day}-a", f"{day}-b", split="train")
    return corpus


def partitions(dataset):
    return list(history.read_version(open_store(dataset)).partitions)
