"""The built-in job, and the commands that start it and use its model."""

import csv
import io
import json
import os
import pickle
import shutil
import signal
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import keras
import numpy as np
import pytest

from etl_lib import build, open_dataset
from etl_lib.catalog.history import open_version
from etl_lib.errors import DataError, UsageError
from etl_lib.settings import TrainSettings
from etl_lib.storage import open_store
from etl_lib.training.evaluation.comparison import compare
from etl_lib.training.evaluation.evaluate import evaluate
from etl_lib.training.jobs import contract
from etl_lib.training.model import inputs, models, trainer
from etl_lib.training.model.checkpoint import CHECKPOINT, load_checkpoint
from etl_lib.training.model.presets import PRESETS, Architecture
from etl_lib.training.model.recognizer import Transcription
from etl_lib.training.model.transcriber import Transcriber
from etl_lib.training.model.transfer import carry_over, find_start
from tests.corpus import Corpus, wav
from tests.histories.commands import succeed
from tests.servers import running, wait_for

pytestmark = pytest.mark.xdist_group("job")

WITHOUT_TENSORFLOW = "import sys; sys.modules['tensorflow'] = None"


def cli(*arguments, **environment):
    command = [Path(sys.executable).with_name("speech-etl"), *arguments]
    return subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)


def weights_of(folder):
    store = open_store(folder)
    return models.read_weights(store, models.read_card(store))


@pytest.fixture(autouse=True)
def _no_log_level(monkeypatch):
    """Importing TensorFlow has set one, which commands would take for the user's."""
    monkeypatch.delenv("TF_CPP_MIN_LOG_LEVEL", raising=False)


@pytest.fixture
def job(monkeypatch):
    """Runs the job in this process, with a network of one block, which is quick to trace."""
    tiny = Architecture(channels=16, kernel=3, dilations=(1,), dropout=0.1, expansion=1)
    monkeypatch.setitem(PRESETS, "small", replace(PRESETS["small"], architecture=tiny))

    def run(dataset, output, **settings):
        store, settings = open_store(dataset), TrainSettings(**{"epochs": 2, "batch_frames": 150} | settings)
        trainer.train_model(store, open_version(store), open_store(output), settings)
        return models.read_card(open_store(output))

    yield run
    keras.config.set_dtype_policy("float32")


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """Eight sounds, each with a text, learnt through the command line on JAX where TensorFlow cannot be imported."""
    pytest.importorskip("jax", reason="JAX is not installed")
    folder = tmp_path_factory.mktemp("trained")
    corpus = Corpus(folder / "corpus", 8, split="train", text=lambda number: "abcdefgh"[number] + " x")
    corpus.add("v", "w", split="dev", text="a x")
    corpus.add("=y", "z", split="test", text="Two  words!")
    corpus.build(folder / "dataset")
    (folder / "sitecustomize.py").write_text(WITHOUT_TENSORFLOW)
    environment = {"PYTHONPATH": str(folder), "KERAS_BACKEND": "jax"}
    result = cli("train", folder / "dataset", "--set", "train.epochs=120", "--json", **environment)
    assert result.returncode == 0, result.stderr
    return folder, json.loads(result.stdout), result.stderr


def test_train_reports_each_split_and_stores_its_hypotheses_and_logs(trained):
    import jiwer
    import tensorflow as tf

    _, outcome, stderr = trained
    model, run = Path(outcome["model"]), outcome["run"]
    assert (run["backend"], run["steps"], run["chosen_on"], run["precision"]) == ("jax", 120, ["dev"], "float32")
    assert 0 < run["input_wait"] < 1
    assert all(line.startswith(("Training", "Step", "Keeping")) for line in stderr.splitlines())
    assert set(outcome["metrics"]) == {"dev", "test"}
    with (model / "hypotheses/test.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [(row["id"], row["reference"]) for row in rows] == [("'=y", "two words"), ("z", "two words")]
    texts = ["two words"] * 2, [row["hypothesis"] for row in rows]
    figures = {"wer": jiwer.wer(*texts), "cer": jiwer.cer(*texts), "utterances": 2, "words": 4, "hours": 1 / 3600}
    assert {name: outcome["metrics"]["test"][name] for name in figures} == pytest.approx(figures)
    assert set(outcome["metrics"]["test"]) == {*figures, "greedy_wer", "greedy_cer"}

    events = [
        event for path in sorted(model.glob("logs/*")) for event in tf.compat.v1.train.summary_iterator(str(path))
    ]
    scalars = {event.step: {v.tag: v.simple_value for v in event.summary.value} for event in events if event.step}
    assert (events[0].file_version, list(scalars)) == ("brain.Event:2", [100, 120])
    assert set(scalars[120]) == {"train/loss", "train/learning_rate", "train/input_wait", "dev/wer", "dev/cer"}
    assert scalars[120]["train/loss"] < scalars[100]["train/loss"]
    assert scalars[120]["train/learning_rate"] < scalars[100]["train/learning_rate"]


def test_a_second_train_says_that_it_gives_the_stored_result(trained):
    folder, outcome, _ = trained
    (folder / "corpus.yaml").write_text("dag: {source: a, dataset: b}\ntrain: {epochs: 120}\n")
    result = cli("train", folder / "dataset", "--config", folder / "corpus.yaml")
    assert result.stdout.startswith(f"Stored model of version 1: {outcome['model']}\n")
    assert "WER" in result.stdout
    assert (result.stdout.splitlines()[-1], outcome["comparison"]["verdict"]) == ("First model.", "first model")
    assert "--again" in result.stderr
    wrong = cli("train", folder / "dataset", "--set", "features.dim=20")
    assert (wrong.returncode, "takes only train.*" in wrong.stderr) == (2, True)


def test_a_copied_model_transcribes_under_the_other_backend_and_passes_over_bad_files(trained, tmp_path):
    folder, outcome, _ = trained
    model = shutil.copytree(outcome["model"], tmp_path / "model")
    clips = sorted(folder.glob("corpus/u*.wav"))
    result = cli(
        "transcribe", model, tmp_path / "absent.wav", folder / "corpus/metadata.csv", *clips, KERAS_BACKEND="tensorflow"
    )
    heard = dict(line.split("\t") for line in result.stdout.splitlines())
    assert list(heard) == list(map(str, clips))
    assert sum(text == f"{letter} x" for letter, text in zip("abcdefgh", heard.values(), strict=True)) >= 6
    absent, unreadable, last = result.stderr.splitlines()
    assert ("absent.wav: there is no such file" in absent, "metadata.csv" in unreadable) == (True, True)
    assert (result.returncode, last) == (1, "Error: 2 of 10 files could not be transcribed.")
    assert Transcriber(str(folder / "dataset")).transcribe(str(clips[0])) == heard[str(clips[0])]


def test_a_model_of_kaldis_filter_banks_hears_a_file_as_it_heard_its_record(job, corpus, tmp_path):
    corpus.build(tmp_path / "dataset", {"features": {"kind": "kaldi_fbank", "dim": 40}})
    job(tmp_path / "dataset", tmp_path / "model", epochs=1)
    transcriber, batch = Transcriber(str(tmp_path / "model")), open_dataset(tmp_path / "dataset").batches("test")[0]
    clip = corpus.store.uri(f"{batch.id[0]}.wav")
    np.testing.assert_array_equal(transcriber._read(clip), batch.feat[0])
    assert set(transcriber.transcribe(clip)) <= set(open_dataset(tmp_path / "dataset").vocabulary)
    corpus.add("click", seconds=0.02)
    with pytest.raises(DataError, match="lasts 20 ms, and kaldi_fbank needs a whole window of 25 ms"):
        transcriber.transcribe(corpus.store.uri("click.wav"))


def test_records_without_features_train_a_model_that_hears_a_file_as_it_heard_its_record(job, corpus, tmp_path):
    corpus.add("narrow", audio=wav("narrow", rate=8000), split="test")
    corpus.build(tmp_path / "dataset", {"shards.features": False})
    assert job(tmp_path / "dataset", tmp_path / "model", epochs=1).run.steps > 0
    (utterance,) = open_dataset(tmp_path / "dataset").utterances("test", where="id = 'narrow'")
    np.testing.assert_array_equal(Transcriber(str(tmp_path / "model"))._read(utterance["audio"]), utterance["feat"])


def test_a_damaged_or_foreign_model_is_refused_and_never_run(trained, tmp_path):
    model = open_store(shutil.copytree(trained[1]["model"], tmp_path / "model"))
    card = json.loads(model.read("model.json"))

    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    file = io.BytesIO()
    np.savez(file, mean=np.array([Trap()]))
    for content in (file.getvalue(), pickle.dumps(Trap())):
        model.write("weights.npz", content)
        with pytest.raises(DataError, match=r"weights\.npz is damaged"):
            Transcriber(model.root)
        listed = {"path": "weights.npz", "size": len(content), "crc32c": models.crc32c(content)}
        model.write("model.json", json.dumps(card | {"weights": listed}).encode())
        with pytest.raises(DataError, match="other than arrays of numbers"):
            Transcriber(model.root)
    assert not (tmp_path / "ran").exists()
    model.write("model.json", json.dumps(card | {"format": 99}).encode())
    with pytest.raises(UsageError, match="has format 99"):
        Transcriber(model.root)
    with pytest.raises(UsageError, match="There is no model at"):
        Transcriber(str(tmp_path / "nothing"))


def test_a_killed_job_resumes_at_its_last_checkpoint(corpus, bucket, tmp_path):
    corpus.build(dataset := f"{bucket}/dataset")
    settings = TrainSettings(epochs=20, batch_frames=150, checkpoint_steps=7)
    job = contract.Job("", dataset, 1, f"{bucket}/model", settings)
    output, command, environment = open_store(job.output), job.command(sys.executable), os.environ | job.environment
    with running(command, env=environment) as process:
        wait_for(lambda: output.size(CHECKPOINT), "a checkpoint", 120, pause=0.02)
        process.send_signal(signal.SIGKILL)
    step = load_checkpoint(output).progress.step
    lines = subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stderr.splitlines()
    assert lines[0] == f"Resuming at step {step}."
    assert next(line for line in lines if line.startswith("Step")).startswith(f"Step {step + 7} of 60")
    assert all(line.startswith(("Resuming", "Training", "Step", "Keeping")) for line in lines)
    assert (models.read_card(output).run.steps, output.size(CHECKPOINT)) == (60, None)


def test_resuming_within_an_epoch_gives_the_weights_of_an_unbroken_run(job, tmp_path, monkeypatch, caplog):
    Corpus(tmp_path / "corpus", 8, split="train").build(dataset := tmp_path / "dataset")
    save = trainer.save_checkpoint

    def save_and_copy(output, checkpoint):
        save(output, checkpoint)
        if checkpoint.progress.step == 4:  # an epoch has three
            save(open_store(tmp_path / "resumed"), checkpoint)

    monkeypatch.setattr(trainer, "save_checkpoint", save_and_copy)
    open_store(tmp_path / "whole").write(CHECKPOINT, b"damaged")
    whole = job(dataset, tmp_path / "whole", epochs=3, checkpoint_steps=4)
    job(dataset, tmp_path / "resumed", epochs=3, checkpoint_steps=4)
    assert len(list(tmp_path.glob("resumed/logs/*"))) == 2
    for name, expected in weights_of(tmp_path / "whole").items():
        np.testing.assert_allclose(weights_of(tmp_path / "resumed")[name], expected, atol=1e-6)
    assert (whole.run.chosen_on, whole.run.kept_step) == ((), 9)


def test_resuming_on_another_number_of_devices_keeps_each_steps_utterances(job, tmp_path, monkeypatch):
    Corpus(tmp_path / "corpus", 8, split="train").build(dataset := tmp_path / "dataset")
    store, output = open_store(dataset), open_store(tmp_path / "model")
    version, settings = open_version(store), TrainSettings(epochs=2, batch_frames=150)

    def steps(*devices):
        started = trainer.Trainer(store, version, open_dataset(dataset), output, settings, devices)
        started.state.training = {name: variable.numpy() for name, variable in started._training_state().items()}
        trainer.save_checkpoint(output, started.state)
        weights = started.state.weights
        return list(started.inputs.steps(0, started.steps, weights["mean"], weights["scale"], len(devices)))

    for (before, _), (after, weights) in zip(steps("cpu:0"), steps("cpu:0", "cpu:1"), strict=True):
        assert (len(before[0]), len(after[0]), weights[3]) == (3, 4, 0)
        for alone, shared in zip(before, after, strict=True):
            np.testing.assert_array_equal(alone, shared[:3])


def test_the_best_checkpoint_is_chosen_on_the_dev_splits_alone(job, corpus, tmp_path, monkeypatch):
    corpus.add("other", split="dev-other")
    corpus.build(dataset := tmp_path / "dataset")
    weights, scored, save = {}, set(), trainer.save_checkpoint

    hear = trainer.Trainer._transcribe

    def best_at_the_second_checkpoint(*arguments):
        keys, references, _ = hear(*arguments)
        if len(weights) < 3:
            scored.update(name for _, name in keys)
        return keys, references, [Transcription(*[text * (len(weights) == 1)] * 2) for text in references]

    def remember(output, checkpoint):
        weights[checkpoint.progress.step] = checkpoint.weights["logits.kernel"]
        save(output, checkpoint)

    monkeypatch.setattr(trainer.Trainer, "_transcribe", best_at_the_second_checkpoint)
    monkeypatch.setattr(trainer, "save_checkpoint", remember)
    card = job(dataset, tmp_path / "model", checkpoint_steps=2)
    kept = weights_of(tmp_path / "model")["logits.kernel"]
    assert (card.run.kept_step, sorted(card.run.chosen_on)) == (4, ["dev", "dev-other"])
    assert [(kept == array).all() for array in weights.values()] == [False, True, False]
    assert scored == {"u000", "u006", "other"}


def test_starting_from_an_earlier_model_after_the_vocabulary_has_grown(job, corpus, dataset, tmp_path):
    old, before = job(dataset, tmp_path / "old"), weights_of(tmp_path / "old")
    corpus.add("accents", split="train", text="é ñ")
    corpus.build(dataset)
    new = job(dataset, tmp_path / "new", start_from=str(tmp_path / "old"), learning_rate=1e-9, seed=1)
    after, known = weights_of(tmp_path / "new"), len(old.design.tokenizer.vocabulary)
    assert (after["logits.bias"].shape, new.run.started_from) == ((2, known + 2), str(tmp_path / "old"))
    for name, expected in before.items():
        np.testing.assert_allclose(after[name][..., : expected.shape[-1]], expected, atol=1e-6)

    swapped = old.design.tokenizer.model_copy(update={"vocabulary": ("", "b", "a")})
    fresh = {"logits.kernel": np.zeros((16, 2, 3)), "logits.bias": np.zeros((2, 3))}
    carried = carry_over(str(tmp_path / "old"), old.design.model_copy(update={"tokenizer": swapped}), fresh)
    assert (carried["logits.kernel"][..., 1:] == before["logits.kernel"][..., [2, 1]]).all()
    with pytest.raises(UsageError, match=r"another checks\.stride"):
        find_start(
            open_store(dataset),
            TrainSettings(start_from=str(tmp_path / "old")),
            old.design.model_copy(update={"stride": 3}),
        )


def test_latest_is_the_newest_model_that_fits(trained):
    folder, outcome, _ = trained
    store, design = open_store(folder / "dataset"), models.read_card(open_store(outcome["model"])).design
    latest = TrainSettings(start_from="latest")
    assert find_start(store, latest, design) == outcome["model"]
    assert find_start(store, latest, design.model_copy(update={"stride": 3})) is None
    assert find_start(store, latest.model_copy(update={"preset": "large"}), design) is None


def test_a_released_model_stands_after_an_upgrade_and_goes_on_in_its_own_architecture(job, tmp_path):
    zipfile.ZipFile(Path(__file__).parents[1] / "formats/1.zip").extractall(tmp_path)
    (old,) = models.list_models(store := open_store(tmp_path / "dataset"))
    stored = cli("train", store.root, "--version", "2", "--set", "train.epochs=20")
    assert stored.stdout.startswith(f"Stored model of version 2: {old.uri}")
    (result,) = evaluate(store, [old.name], 2, "test", None)["results"]
    assert (result["cer"], result["greedy_cer"]) == (old.metrics["test"]["cer"],) * 2

    card = job(store.root, tmp_path / "next", start_from="latest", learning_rate=1e-9)
    assert card.design.architecture == models.read_card(open_store(old.uri)).design.architecture
    np.testing.assert_allclose(
        weights_of(tmp_path / "next")["stem.kernel"], weights_of(old.uri)["stem.kernel"], atol=1e-6
    )


def test_a_model_is_scored_on_a_later_version_even_of_other_features(trained, tmp_path):
    folder, outcome, _ = trained
    store, name = open_store(shutil.copytree(folder / "dataset", tmp_path / "dataset")), Path(outcome["model"]).name
    same = evaluate(store, [name], None, "dev", None)["results"][0]
    assert {rate: same[rate] for rate in ("wer", "cer", "greedy_wer")}.items() <= outcome["metrics"]["dev"].items()
    learnt = evaluate(store, [outcome["model"]], None, "train", None)
    assert "was trained on 8 of the 8 utterances" in learnt["warnings"][0]

    build(folder / "corpus", store.root, settings={"features.dim": 20})
    assert evaluate(store, [name], None, "train", None)["results"][0]["cer"] == learnt["results"][0]["cer"] < 0.3
    newer = models.Model(
        **models.find_model(store, name).model_dump() | {"name": "a-1", "version": 2, "created": "2999-01-01T00:00Z"}
    )
    shutil.copytree(outcome["model"], models.output_uri(store, newer.name))
    models.add_model(store, newer)
    found = compare(store, newer)
    assert (found.verdict, found.against, found.new) == ("no clear change", name, outcome["metrics"]["test"]["wer"])


@pytest.mark.parametrize("has_expired", [False, True])
def test_forget_learns_the_language_model_again_without_the_words(trained, tmp_path, has_expired):
    folder, outcome, _ = trained
    store = open_store(shutil.copytree(folder / "dataset", tmp_path / "dataset"))
    model = open_store(models.output_uri(store, Path(outcome["model"]).name))
    if has_expired:
        build(folder / "corpus", store.root, settings={"text.replace": {"a": "é"}})
        succeed("expire", store.root, "--keep", "1")
    store.write(stray := f"models/dead0123456789ab-1/{models.LANGUAGE}", model.read(models.LANGUAGE))

    def letters():
        card = models.read_card(model)
        return {card.design.tokenizer.vocabulary[token] for token in models.read_language(model, card)["tokens"]}

    before = letters()
    succeed("forget", store.root, "--id", "u007", "--yes")
    assert (before - letters(), store.size(stray)) == ({"h"}, None)
    assert Transcriber(model.root).transcribe(str(folder / "corpus/u000.wav")) == "a x"
    model.delete(models.LANGUAGE)
    with pytest.raises(DataError, match=r"ngrams\.npz is missing or damaged"):
        Transcriber(model.root)


def test_a_language_model_loses_a_dropped_partition_when_that_expires(trained, tmp_path):
    folder, outcome, _ = trained
    store = open_store(shutil.copytree(folder / "dataset", tmp_path / "dataset"))
    model = open_store(models.output_uri(store, Path(outcome["model"]).name))
    build(folder / "corpus", store.root, partition="later")
    succeed("drop", store.root, "--partition", "main", "--yes")
    succeed("expire", store.root, "--keep", "1")
    assert set(models.read_language(model, models.read_card(model))["tokens"]) <= {models.BLANK}
    # The network alone hears the letters. It is the language model that knew of the space.
    assert Transcriber(model.root).transcribe(str(folder / "corpus/u000.wav")).replace(" ", "") == "ax"


@pytest.mark.parametrize("precision", ["mixed_bfloat16", "mixed_float16"])
def test_mixed_precision_learns_and_stores_float32(job, corpus, tmp_path, precision):
    settings = {"checks.stride": 3, "features.kind": "fbank", "features.deltas": False, "features.normalize": "none"}
    corpus.build(tmp_path / "dataset", settings)
    card = job(tmp_path / "dataset", tmp_path / "model", precision=precision, epochs=4)
    weights = weights_of(tmp_path / "model")
    assert (card.run.precision, card.design.stride) == (precision, 3)
    assert {array.dtype for array in weights.values()} == {np.dtype("float32")}
    assert weights["logits.bias"].any()  # it starts at zero


def test_a_fault_in_the_loader_reaches_the_caller_as_itself(job, dataset, tmp_path, monkeypatch):
    start = trainer.Trainer._start

    def start_then_lose_the_shards(self, progress):
        state = start(self, progress)
        for shard in Path(dataset).glob("shards/**/*.tfrecord*"):
            shard.write_bytes(bytes(shard.stat().st_size))
        return state

    monkeypatch.setattr(trainer.Trainer, "_start", start_then_lose_the_shards)
    with pytest.raises(DataError, match="shards/"):
        job(dataset, tmp_path / "model")


@pytest.mark.parametrize(("room", "epochs_read"), [(10**9, 1), (100, 3)])
def test_a_remote_dataset_is_read_once_if_it_is_small(tmp_path, bucket, proxy, monkeypatch, room, epochs_read):
    monkeypatch.setattr(inputs, "_MOST_CACHED_BYTES", room)
    Corpus(tmp_path / "corpus", 6, split="train").build(bucket)
    store = open_store(bucket)
    with inputs.open_for_epochs(store, open_version(store)) as dataset:
        proxy.requests.clear()
        assert sum(batch.feat_len.astype(bool).sum() for _ in range(3) for batch in dataset.batches("train")) == 18
    assert sum(".tfrecord" in path for _, path in proxy.requests) == 6 * epochs_read


def test_a_job_that_streams_reads_runs_of_records(job, tmp_path, bucket, proxy, monkeypatch):
    monkeypatch.setattr(inputs, "_MOST_CACHED_BYTES", 100)
    Corpus(tmp_path / "corpus", 12, split="train").build(bucket)
    proxy.requests.clear()
    job(bucket, tmp_path / "model", epochs=2)
    assert 2 <= sum(".tfrecord" in path for _, path in proxy.requests) < 12
