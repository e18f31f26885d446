"""Runs the built-in job: trains in rounds, scores and saves after each, and stores the best round's model."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import keras
import numpy as np
import pyarrow as pa

from etl_lib.catalog.version import Version
from etl_lib.errors import SpeechEtlError, UsageError
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.table import Rows
from etl_lib.progress import Advance, track
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings import TrainSettings
from etl_lib.storage import Store, open_store
from etl_lib.text.cells import to_csv
from etl_lib.training.evaluation.rates import RATES, count_errors
from etl_lib.training.jobs.novelty import leading_rate
from etl_lib.training.model import backend
from etl_lib.training.model.checkpoint import CHECKPOINT, Checkpoint, Progress, load_checkpoint, save_checkpoint
from etl_lib.training.model.events import write_scalars
from etl_lib.training.model.inputs import Inputs, is_streamed, open_for_epochs
from etl_lib.training.model.language import learn_language, training_texts
from etl_lib.training.model.models import (
    LANGUAGE,
    METRICS,
    Arrays,
    Design,
    RunSummary,
    Search,
    pack,
    read_card,
    save_model,
)
from etl_lib.training.model.network import Objective, make_network
from etl_lib.training.model.presets import PRESETS, Preset, checkpoint_steps
from etl_lib.training.model.recognizer import Key, Recognizer, Transcription
from etl_lib.training.model.transfer import carry_over, find_start

log = logging.getLogger(__name__)

_WARM_UP = 0.1  # the share of the steps over which the learning rate rises


def train_model(store: Store, version: Version, output: Store, settings: TrainSettings) -> None:
    devices = backend.choose_devices(settings.gpus)
    precision = backend.best_precision(devices) if settings.precision == "auto" else settings.precision
    keras.config.set_dtype_policy(precision)
    keras.utils.set_random_seed(settings.seed)
    with backend.spread_over(devices), open_for_epochs(store, version) as dataset:
        trainer = Trainer(store, version, dataset, output, settings, devices)
        log.info(
            "Training the %s model (%s weights) for %s epochs of %s steps, with %s on %s in %s.",
            *(settings.preset, f"{trainer.network.count_params():,}", trainer.epochs),
            *(f"{trainer.inputs.steps_an_epoch:,}", keras.backend.backend(), ", ".join(devices), precision),
        )
        trainer.train()
        trainer.finish()


def make_optimizer(preset: Preset, steps: int) -> keras.Optimizer:
    rising = math.ceil(_WARM_UP * steps)
    rate = keras.optimizers.schedules.CosineDecay(
        preset.learning_rate / 25, max(steps - rising, 1), warmup_target=preset.learning_rate, warmup_steps=rising
    )
    optimizer = keras.optimizers.AdamW(rate, preset.weight_decay, beta_2=0.98)
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta", "taps"])
    return optimizer


def _distinct_words(store: Store, version: Version, preset: Preset) -> int:
    """Count the distinct words in the training transcripts, up to the number past which the schedule gets no longer."""
    words, is_unspaced = set[str](), leading_rate(version) == "cer"
    for text in training_texts(store, version):
        words.update(text if is_unspaced else text.split())
        if preset.frames_for(len(words)) >= preset.most_frames:
            break
    return len(words)


class Trainer:
    def __init__(
        self,
        store: Store,
        version: Version,
        dataset: Dataset,
        output: Store,
        settings: TrainSettings,
        devices: Sequence[str],
    ) -> None:
        self.store, self.version, self.output, self.settings, self.devices = store, version, output, settings, devices
        self.dataset = dataset
        chosen = settings.model_dump(include={"learning_rate"}, exclude_none=True)
        preset = replace(PRESETS[settings.preset], **chosen)
        stored = version.settings.explicit()
        self.design = Design(
            architecture=preset.architecture.at(stored.checks.stride * stored.features.step_ms),
            stride=stored.checks.stride,
            features=stored.features,
            rounded=not stored.shards.features,
            text=stored.text,
            tokenizer=version.tokenizer_state,
            search=Search(),
        )
        saved = load_checkpoint(output)
        progress = saved.progress if saved else self._first_progress()
        self.design = self.design.model_copy(update={"architecture": progress.architecture})
        frames = math.ceil(version.splits["train"].seconds * 1000 / stored.features.step_ms)
        self.epochs = settings.epochs or preset.epochs_for(frames, _distinct_words(store, version, preset))
        preset = replace(preset, batch_frames=settings.batch_frames or preset.batch_for(self.epochs * frames))
        shapes = preset.shapes_for(self.epochs * frames)
        streamed = is_streamed(store, version)
        rows = progress.row_multiple = progress.row_multiple or len(devices)
        self.inputs = Inputs(dataset, preset, shapes, self.design.stride, settings.seed, rows, streamed)
        self.steps = self.epochs * self.inputs.steps_an_epoch
        self.scored = [
            name for name, split in version.splits.items() if name not in ("train", UNLABELLED) and split.records
        ]
        self.dev = tuple(name for name in self.scored if name.startswith("dev"))
        self.network = make_network(self.design)
        self.optimizer = make_optimizer(preset, self.steps)
        self.objective = Objective(self.network, self.optimizer, backend.wants_xla(self.steps / shapes))
        self.state = self._resume(saved) if saved else self._start(progress)

    def train(self) -> None:
        progress = self.state.progress
        with track("Training", max(self.steps - progress.step, 0), "steps") as advance:
            for end in checkpoint_steps(self.steps, self.settings):
                if end > progress.step:
                    began = time.perf_counter()
                    scalars = self._fit(end, advance) | self._keep_if_best()
                    self._report(scalars)
                    progress.seconds += time.perf_counter() - began
                    self.state.training = {
                        name: np.array(variable.numpy()) for name, variable in self._training_state().items()
                    }
                    save_checkpoint(self.output, self.state)

    def finish(self) -> None:
        progress = self.state.progress
        if self.dev:
            log.info("Keeping step %s, the best on %s.", f"{progress.best_step:,}", " and ".join(self.dev))
        else:
            log.info("There is no dev split to choose by, so the last checkpoint is kept.")
        self.network.assign(self.state.best)
        language, metrics = learn_language(training_texts(self.store, self.version), self.design.tokenizer), {}
        for split in self.scored:
            keys, references, heard = self._transcribe(split, language)
            texts, greedy = map(list, zip(*heard, strict=True))
            table = pa.table({"id": [name for _, name in keys], "reference": references, "hypothesis": texts})
            if len(set(table["id"].to_pylist())) < len(table):  # an id stands in several partitions
                table = table.append_column("partition", pa.array([partition for partition, _ in keys]))
            self.output.write(f"hypotheses/{split}.csv", *to_csv(table.column_names, [table.sort_by("id")]))
            errors, unaided = count_errors(references, texts), count_errors(references, greedy)
            size = {"utterances": len(keys), "words": int(errors.lengths["wer"].sum())}
            metrics[split] = errors.rates() | {f"greedy_{rate}": unaided.rate(rate) for rate in RATES} | size
            metrics[split]["hours"] = self.version.splits[split].seconds / 3600
        self.output.write(METRICS, json.dumps(metrics, indent=1).encode())
        run = RunSummary(
            epochs=self.epochs,
            steps=progress.step,
            kept_step=progress.best_step,
            chosen_on=self.dev,
            seconds=progress.seconds,
            input_wait=progress.wait_seconds / progress.step_seconds,
            backend=keras.backend.backend(),
            devices=tuple(self.devices),
            precision=keras.config.dtype_policy().name,
            started_from=progress.started_from,
        )
        origin = {"dataset": self.store.root, "version": self.version.number, "settings": self.settings.recipe}
        self.output.write(LANGUAGE, pack(language))
        save_model(self.output, self.state.best, design=self.design, run=run, **origin)
        self.output.delete(CHECKPOINT)

    def _transcribe(
        self, split: str, language: Arrays | None = None
    ) -> tuple[list[Key], list[str], list[Transcription]]:
        """Transcribe a split. The references are the index's texts, since tokens may have lost a character."""
        heard = Recognizer(self.design, self.network, language).split(self.dataset, split, len(self.devices))
        rows = Rows(self.store, self.version, split).read(["partition", "id", "text"]).to_pydict()
        keys = list(zip(rows["partition"], rows["id"], strict=True))
        return keys, rows["text"], [heard[key] for key in keys]

    def _first_progress(self) -> Progress:
        """A model that is started from keeps its own architecture."""
        if not (uri := find_start(self.store, self.settings, self.design)):
            return Progress(architecture=self.design.architecture)
        card = read_card(open_store(uri))
        return Progress(architecture=card.design.architecture, started_from=uri)

    def _start(self, progress: Progress) -> Checkpoint:
        state = Checkpoint(progress)
        if uri := progress.started_from:
            log.info("Starting from the weights of %s.", uri)
            state.weights = carry_over(uri, self.design, self.network.arrays())
        else:
            mean, scale = self.inputs.statistics()
            state.weights = self.network.arrays() | {"mean": mean, "scale": scale}
        self.network.assign(state.weights)
        return state

    def _resume(self, state: Checkpoint) -> Checkpoint:
        log.info("Resuming at step %s.", f"{state.progress.step:,}")
        self.network.assign(state.weights)
        for name, variable in self._training_state().items():
            variable.assign(state.training[name])
        return state

    def _training_state(self) -> dict[str, keras.Variable]:
        """Return the variables to save beside the weights.

        Leave out float16's loss scale, which soon adapts again, so that a job can resume on other hardware.
        """
        seeds = [variable for block in self.network.blocks for variable in block.dropout.variables]
        return {str(place): variable for place, variable in enumerate([*self.optimizer.variables, *seeds])}

    def _fit(self, end: int, advance: Advance) -> dict[str, float]:
        progress, weights, faults = self.state.progress, self.state.weights, []

        def steps() -> Iterator[Any]:
            try:
                for step in self.inputs.steps(progress.step, end, weights["mean"], weights["scale"], len(self.devices)):
                    yield step
                    advance(1)
            except SpeechEtlError as error:  # TensorFlow would wrap it in an error of its own
                faults.append(error)

        began, waited = time.perf_counter(), self.inputs.waited
        try:
            feed = backend.feed(steps, self.design.features.frame_shape)
            history = self.objective.fit(feed, shuffle=False, verbose=0).history
        finally:
            if faults:
                raise faults[0] from None
        seconds, waited = time.perf_counter() - began, self.inputs.waited - waited
        if not math.isfinite(loss := history["loss"][0]):
            raise UsageError(f"Training diverged before step {end:,}: the loss is {loss}. Lower train.learning_rate.")
        progress.step, self.state.weights = end, self.network.arrays()
        progress.step_seconds += seconds
        progress.wait_seconds += waited
        rate = float(self.optimizer.learning_rate)
        return {"train/loss": loss, "train/learning_rate": rate, "train/input_wait": waited / seconds}

    def _keep_if_best(self) -> dict[str, float]:
        """Keep these weights if greedy decoding finds them the best on the dev splits.

        Of equals the later wins, so with no dev split the last does.
        """
        progress, references, texts, scalars = self.state.progress, list[str](), list[str](), dict[str, float]()
        for split in self.dev:
            _, said, heard = self._transcribe(split)
            references, texts = references + said, texts + (greedy := [result.greedy for result in heard])
            scalars |= {f"{split}/{rate}": value for rate, value in count_errors(said, greedy).rates().items()}
        total = count_errors(references, texts)
        errors = (total.rate("cer"), total.rate("wer"))
        if progress.best_errors is None or errors <= progress.best_errors:
            progress.best_errors, progress.best_step, self.state.best = errors, progress.step, self.state.weights
        return scalars

    def _report(self, scalars: dict[str, float]) -> None:
        step = self.state.progress.step
        write_scalars(self.output, step, scalars)
        rates = "".join(
            f", {split} greedy WER {scalars[f'{split}/wer']:.1%} CER {scalars[f'{split}/cer']:.1%}"
            for split in self.dev
        )
        log.info("Step %s of %s: loss %.3f%s", f"{step:,}", f"{self.steps:,}", scalars["train/loss"], rates)
