"""The built-in job: train in rounds, score and save after each, and store the best round's model."""

import json
import logging
import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from typing import Any

import keras
import numpy as np

from etl_lib.catalog.version import Version
from etl_lib.errors import SpeechEtlError, UsageError
from etl_lib.loader.dataset import Dataset
from etl_lib.progress import Advance, track
from etl_lib.settings import TrainSettings
from etl_lib.storage import Store
from etl_lib.text.cells import to_csv
from etl_lib.training import backend
from etl_lib.training.checkpoint import CHECKPOINT, Checkpoint, load_checkpoint, save_checkpoint
from etl_lib.training.evaluate import Scorer, score
from etl_lib.training.events import write_scalars
from etl_lib.training.inputs import Inputs, open_for_epochs
from etl_lib.training.models import METRICS, Design, Effort, save_model
from etl_lib.training.network import Network, Objective
from etl_lib.training.novelty import leading_rate
from etl_lib.training.presets import PRESETS, Preset, checkpoint_steps
from etl_lib.training.transfer import carry_over, find_start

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
    optimizer.exclude_from_weight_decay(var_names=["bias", "gamma", "beta"])
    return optimizer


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
        chosen = settings.model_dump(include={"learning_rate", "batch_frames"}, exclude_none=True)
        preset = replace(PRESETS[settings.preset], **chosen)
        stored = version.settings.explicit()
        self.design = Design(
            architecture=preset.architecture,
            stride=stored.checks.stride,
            features=stored.features,
            text=stored.text,
            tokenizer=version.tokenizer_state,
        )
        self.inputs = Inputs(dataset, preset, self.design.stride, settings.seed, len(devices))
        frames = version.splits["train"].seconds * 1000 / stored.features.step_ms
        self.epochs = settings.epochs or preset.epochs_for(math.ceil(frames))
        self.steps = self.epochs * self.inputs.steps_an_epoch
        self.scored = [name for name, split in version.splits.items() if name != "train" and split.records]
        self.dev = tuple(name for name in self.scored if name.startswith("dev"))
        self.scorer = Scorer(store, version, dataset, len(devices))
        self.network = Network(self.design)
        self.optimizer = make_optimizer(preset, self.steps)
        self.objective = Objective(self.network, self.optimizer, backend.wants_xla(self.steps / preset.max_shapes))
        self.state = self._resume() or self._start()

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
                        name: np.array(each.numpy()) for name, each in self._training_state().items()
                    }
                    save_checkpoint(self.output, self.state)

    def finish(self) -> None:
        progress = self.state.progress
        if self.dev:
            log.info("Keeping step %s, the best on %s.", f"{progress.best_step:,}", " and ".join(self.dev))
        else:
            log.info("There is no dev split to choose by, so the last checkpoint is kept.")
        self.network.assign(self.state.best)
        metrics = {}
        for split in self.scored:
            table = self.scorer.hypotheses(self.network, split)
            self.output.write(f"hypotheses/{split}.csv", *to_csv(table.column_names, [table.sort_by("id")]))
            metrics[split] = asdict(score([table])) | {"hours": self.version.splits[split].seconds / 3600}
        self.output.write(METRICS, json.dumps(metrics, indent=1).encode())
        run = Effort(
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
        save_model(self.output, self.state.best, design=self.design, run=run, **origin)
        self.output.delete(CHECKPOINT)

    def _start(self) -> Checkpoint:
        state = Checkpoint()
        if uri := find_start(self.store, self.settings.start_from, self.design):
            log.info("Starting from the weights of %s.", uri)
            state.weights, state.progress.started_from = carry_over(uri, self.design, self.network.arrays()), uri
        else:
            mean, scale = self.inputs.statistics()
            state.weights = self.network.arrays() | {"mean": mean, "scale": scale}
        self.network.assign(state.weights)
        return state

    def _resume(self) -> Checkpoint | None:
        if state := load_checkpoint(self.output):
            log.info("Resuming at step %s.", f"{state.progress.step:,}")
            self.network.assign(state.weights)
            for name, variable in self._training_state().items():
                variable.assign(state.training[name])
        return state

    def _training_state(self) -> dict[str, keras.Variable]:
        """Without float16's loss scale, which finds itself again, so that a job can resume on other hardware."""
        seeds = [variable for block in self.network.blocks for variable in block.dropout.variables]
        return {str(place): variable for place, variable in enumerate([*self.optimizer.variables, *seeds])}

    def _fit(self, end: int, advance: Advance) -> dict[str, float]:
        progress, weights, faults = self.state.progress, self.state.weights, []

        def steps() -> Iterator[Any]:
            try:
                for step in self.inputs.steps(progress.step, end, weights["mean"], weights["scale"]):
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
        """Of equals the later wins, so with no dev split the last does."""
        progress = self.state.progress
        tables = {split: self.scorer.hypotheses(self.network, split) for split in self.dev}
        errors = (0.0, 0.0)
        if tables:
            total = score(list(tables.values()))
            errors = (getattr(total, leading_rate(self.version)), total.cer)
        if progress.best_errors is None or errors <= progress.best_errors:
            progress.best_errors, progress.best_step, self.state.best = errors, progress.step, self.state.weights
        scores = {split: score([table]) for split, table in tables.items()}
        return {f"{split}/{rate}": getattr(each, rate) for split, each in scores.items() for rate in ("wer", "cer")}

    def _report(self, scalars: dict[str, float]) -> None:
        step = self.state.progress.step
        write_scalars(self.output, step, scalars)
        rates = "".join(
            f", {split} WER {scalars[f'{split}/wer']:.1%} CER {scalars[f'{split}/cer']:.1%}" for split in self.dev
        )
        log.info("Step %s of %s: loss %.3f%s", f"{step:,}", f"{self.steps:,}", scalars["train/loss"], rates)
