"""Defines `demo` and `init`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from etl_lib.cli.dag_files import DAG_FILES, TEMPLATES, write_dag_file
from etl_lib.cli.screen import say
from etl_lib.errors import UsageError


def init(
    folder: Annotated[Path, typer.Argument(help="Airflow's DAG folder, or a folder in it.")] = Path("."),
    name: Annotated[str, typer.Option(help="The corpus's name, which names its YAML file and its DAG.")] = "my_corpus",
    source: Annotated[str, typer.Option(help="Where the corpus is.")] = "gs://my-bucket/raw/my_corpus",
    dataset: Annotated[str, typer.Option(help="Where its dataset goes.")] = "gs://my-bucket/datasets/my_corpus",
) -> None:
    """Write a DAG file and a corpus YAML for your own Airflow."""
    from etl_lib.storage import absolute, open_store

    if not re.fullmatch(r"\w[\w.-]{0,99}", name, re.ASCII):
        raise UsageError(f"{name!r} cannot name a DAG. Use up to 100 ASCII letters, digits and _ . -")
    store = open_store(folder)
    fields = {
        key: json.dumps(absolute(uri), ensure_ascii=False) for key, uri in (("source", source), ("dataset", dataset))
    }
    try:
        store.create(f"{name}.yaml", (TEMPLATES / "corpus.yaml").read_text("utf-8").format(**fields).encode())
    except FileExistsError:
        raise UsageError(f"{store.uri(f'{name}.yaml')} exists, and was left as it is. Choose another --name.") from None
    say(f"Wrote {store.uri(f'{name}.yaml')}: check its source, dataset and schedule.")
    for written in write_dag_file(store):
        say(f"Wrote {store.uri(written)}, which {DAG_FILES[written][1]}.")
    say(f"Airflow will show the DAG speech_etl_{name}.")


def demo(
    folder: Annotated[Path, typer.Argument(help="Where the corpus, the dataset and Airflow's files go.")] = Path(
        "speech-etl-demo"
    ),
) -> None:
    """Run the real DAG, on Airflow with SQLite, from synthetic speech to a model, and catch wrong transcripts."""
    from etl_lib.cli.demo import run_demo

    run_demo(folder.absolute())
