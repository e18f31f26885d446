"""Runs `speech-etl demo`: in an Airflow home of its own it builds the sample, trains, and takes a faulty delivery."""

import logging
import os
import re
import shutil
import subprocess
import sys
import time
from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path

from etl_lib.catalog import history
from etl_lib.cli.dag_files import write_dag_file
from etl_lib.cli.screen import say, say_summary, say_table
from etl_lib.errors import DataError, UsageError
from etl_lib.report.summary import summarize
from etl_lib.storage import open_store
from etl_lib.training.model.models import Model, list_models
from etl_lib.training.model.transcriber import Transcriber

log = logging.getLogger(__name__)

DAG_ID = "speech_etl_sample"
_CORPUS_YAML = """dag:
  source: ../sample/corpus
  dataset: ../dataset
  retries: 0
train:
  epochs: 20
"""


def prepare(folder: Path) -> dict[str, str]:
    """Lay out the demo's folder, keeping what the user has changed there. Returns the environment for its Airflow."""
    if missing := [name for name in ("airflow", "keras") if find_spec(name) is None]:
        raise UsageError(f"The demo needs {' and '.join(missing)}. Install speech-etl with its `all` extra.")
    store = open_store(folder)
    if store.size("dags/sample.yaml") is None:
        if folder.is_dir() and any(folder.iterdir()):
            raise UsageError(f"{folder} holds other files. Give the demo a new or empty folder.")
        store.write("dags/sample.yaml", _CORPUS_YAML.encode())
    write_dag_file(open_store(folder / "dags"))
    if not (folder / "sample").exists():
        shutil.copytree(str(files("etl_lib") / "sample"), folder / "sample", copy_function=shutil.copyfile)
    # None of the user's own Airflow settings: they could point the demo at a production database.
    return {name: value for name, value in os.environ.items() if not name.startswith("AIRFLOW")} | {
        "AIRFLOW_HOME": str(folder / "airflow"),
        "AIRFLOW__CORE__DAGS_FOLDER": str(folder / "dags"),
        "AIRFLOW__CORE__LOAD_EXAMPLES": "false",
        "AIRFLOW__DATABASE__SQL_ALCHEMY_SESSION_MAKER": "speech_etl_airflow.sqlite.session_maker",
        "AIRFLOW__LOGGING__COLORED_CONSOLE_LOG": "false",
    }


def run_demo(folder: Path) -> None:
    started, environment = time.monotonic(), prepare(folder)
    log.info("The demo works in %s. Airflow's whole log is airflow.log there.", folder)
    log.info("Setting up Airflow on SQLite.")
    _airflow(folder, environment, "db", "migrate")
    log.info("Running the DAG %s on synthetic speech.", DAG_ID)
    _airflow(folder, environment, "dags", "test", DAG_ID)

    store = open_store(folder / "dataset")
    say()
    say_summary(summarize(store, history.read_version(store)))
    if models := list_models(store):
        _say_model(models[-1], folder / "sample" / "unheard")
    if _deliver(folder / "sample" / "second-drop", folder / "sample" / "corpus"):
        say()
        log.info("More clips have come, with three wrong transcripts. Running the DAG again, without training.")
        _airflow(folder, environment, "dags", "test", DAG_ID, "--conf", '{"train": false}')
        say()
        say_summary(summarize(store, history.read_version(store)))
        say("\nOpen that report in a browser, to play the clips that it names.")
    say()
    say(f"Done in {time.monotonic() - started:.0f} s.")
    say(f"To see a refresh, change a transcript in {folder / 'sample/corpus/metadata.csv'} and run this again.")


def _deliver(delivery: Path, corpus: Path) -> bool:
    """Move the delivery's recordings and rows into the corpus, if that has yet to happen."""
    if not (table := delivery / "metadata.csv").exists():
        return False
    for recording in delivery.glob("*.opus"):
        recording.rename(corpus / recording.name)
    rows = (corpus / table.name).read_bytes().splitlines() + table.read_bytes().splitlines()[1:]
    (corpus / table.name).write_bytes(b"\n".join([*rows, b""]))
    table.unlink()
    return True


def _airflow(folder: Path, environment: dict[str, str], *arguments: str) -> None:
    """Run an Airflow command. Its output goes to the log file, and our own lines in it to the screen as well."""
    command = [sys.executable, "-m", "airflow", *arguments]
    options = {"env": environment, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "errors": "replace"}
    with (folder / "airflow.log").open("a") as file, subprocess.Popen(command, text=True, **options) as process:  # type: ignore[call-overload]
        for line in process.stdout:
            file.write(line)
            if task := re.search(r"\[DAG TEST\] starting task_id=(\w+)", line):
                log.info("Task %s", task[1])
            elif ours := re.search(r"\[(?:info|warning) *\] (.*?) +\[(?:etl_lib|speech_etl_airflow)\.", line):
                log.info("  %s", ours[1])
            elif "AirflowFailException: " in line:
                log.error("  %s", line.partition("AirflowFailException: ")[2].rstrip())
    if process.returncode:
        raise DataError(f"`airflow {' '.join(arguments)}` failed. The cause is near the end of {file.name}")


def _say_model(model: Model, clips: Path) -> None:
    say(f"Model       {model.uri}")
    for split, figures in model.metrics.items():
        say(f"            {split}: WER {figures['wer']:.1%}, CER {figures['cer']:.1%} (synthetic speech)")
    say("\nTranscriptions of clips that the model has not heard:")
    transcriber = Transcriber(model.uri)
    say_table(
        ("clip", "text"), [(clip.name, transcriber.transcribe(str(clip))) for clip in sorted(clips.iterdir())], (0, 1)
    )
