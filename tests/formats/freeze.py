"""`python -m tests.formats.freeze` stores a sample of the current format, which no later release may fail to open."""

import json
import os
import tempfile
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import requests
import xxhash

import etl_lib
from etl_lib.catalog.history import open_version
from etl_lib.catalog.version import FORMAT
from etl_lib.maintenance.annotate import annotate
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.model import backend, models, presets
from etl_lib.training.model.language import BeamSearch
from tests import servers
from tests.corpus import Corpus


def observe(folder):
    """What a user gets from the stored files, as JSON: exact values, and a model's outputs."""
    exact = {}
    for number in (1, 2, 3):
        dataset = etl_lib.open_dataset(folder / "dataset", number)
        exact[f"version {number}"] = sorted(
            [split, name, dataset.decode(token), xxhash.xxh3_64_hexdigest(feat[:frames].tobytes())]
            for split in dataset.splits
            for batch in dataset.batches(split)
            for name, feat, frames, token in zip(batch.id, batch.feat, batch.feat_len, batch.token, strict=True)
            if frames
        )
    if (newest := etl_lib.open_dataset(folder / "dataset")).version > 3:
        exact["added columns"] = newest.table().select(["id", "letters", "rating"]).to_pylist()
    (batch,) = etl_lib.open_records(str(folder / "table.tfrecord")).batches()
    exact["table"] = {name: [str(column.dtype), column.tolist()] for name, column in batch.items()}

    backend.load_keras()
    from etl_lib.training.model.network import make_network

    (model,) = models.list_models(open_store(folder / "dataset"))
    card = models.read_card(output := open_store(model.uri))
    network = make_network(card.design)
    network.assign(models.read_weights(output, card))
    feat = np.sin(np.arange(12 * 39, dtype=np.float32)).reshape(1, 12, 13, 3)
    exact["metrics"] = model.metrics
    if card.design.search:
        search = BeamSearch(
            models.read_language(output, card), len(card.design.tokenizer.vocabulary), card.design.search
        )
        exact["searched"] = search(
            np.sin(np.arange(20.0)[:, None] * np.arange(len(card.design.tokenizer.vocabulary))) * 3
        )
    return {"exact": exact, "logits": network.predict_on_batch((feat, np.array([12], np.int32))).tolist()}


def letters(batch):
    return {"letters": [len(text) for text in batch["text"]]}


def make(bucket):
    """Versions with a reject, two partitions, both tokenizers and added columns; a model; and a toolkit's table."""
    dataset = f"{bucket}/kept/dataset"
    corpus = Corpus(f"{bucket}/corpus", 12, split=lambda number: ["dev", "test", "train"][min(number, 2)], seconds=0.2)
    corpus.add("broken", audio=b"not audio", split="train")
    corpus.build(dataset)
    Corpus(f"{bucket}/more", 2, split="train", text="да, é", seconds=0.2).build(dataset, partition="more")
    train(dataset)
    corpus.build(dataset, {"text.tokenizer": "bpe"})
    corpus.build(dataset, {"functions.letters": {"call": "tests.formats.freeze:letters", "inputs": "text"}})
    open_store(bucket).write("said.csv", b"id,rating\nu003,good\n")
    annotate(open_store(dataset), f"{bucket}/said.csv", False, {})
    columns = {"name": ["a", "é"], "flag": [True, False], "visits": [[3, 14], []], "pair": np.eye(2)}
    etl_lib.write_records(f"{bucket}/kept/table.tfrecord", columns)


def train(dataset):
    """Through the real launcher, with a network small enough to commit."""
    from etl_lib.training.jobs import run
    from etl_lib.training.jobs.launchers import LocalLauncher, Status
    from etl_lib.training.model import trainer

    def in_this_process(_, job):
        store = open_store(job.dataset)
        trainer.train_model(store, open_version(store, job.version), open_store(job.output), job.settings)
        return Status(phase="succeeded")

    tiny = presets.Architecture(channels=8, kernel=3, dilations=(1, 1), dropout=0.1, expansion=2)
    presets.PRESETS["small"], LocalLauncher.run = replace(presets.PRESETS["small"], architecture=tiny), in_this_process
    run.train(dataset, None, TrainSettings(epochs=20))


def main():
    os.environ.update(servers.OFFLINE_GCS)
    # Made on the emulator, so that its files name no folder of the machine that made it.
    with servers.gcs() as url, tempfile.TemporaryDirectory() as folder:
        os.environ["STORAGE_EMULATOR_HOST"] = url
        requests.post(f"{url}/storage/v1/b", json={"name": "example"}, timeout=10).raise_for_status()
        make("gs://example")
        kept = open_store("gs://example/kept")
        with zipfile.ZipFile(Path(__file__).with_name(f"{FORMAT}.zip"), "x", zipfile.ZIP_DEFLATED) as archive:
            for path in kept.paths(""):
                archive.writestr(path, kept.read(path))
            archive.extractall(folder)
            archive.writestr("expected.json", json.dumps(observe(Path(folder))))


if __name__ == "__main__":
    main()
