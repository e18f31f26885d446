"""Defines the task that trains. The work is in `etl_lib.training`, imported when the task runs."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NoReturn

from airflow.sdk import BaseOperator, Context
from airflow.sdk.exceptions import AirflowSkipException

from etl_lib.errors import UsageError, quoting_no_data
from etl_lib.settings import Override, TrainSettings, read_overrides, resolve
from etl_lib.settings.train import FORM_KEYS
from speech_etl_airflow.outcomes import failing_at_once, say
from speech_etl_airflow.training_trigger import WAITING_TRY, TrainingTrigger, open_training

if TYPE_CHECKING:
    from etl_lib.training.jobs.run import Training, TrainResult


def train_settings(settings: Sequence[Override], form: Sequence[str]) -> TrainSettings:
    """Return a corpus file's `train.*`, under the `KEY=VALUE` texts of a trigger form."""
    for assignment in form:
        if (key := assignment.partition("=")[0].strip()) not in FORM_KEYS:
            raise UsageError(f"The trigger form cannot set {key!r}. It can set {', '.join(FORM_KEYS)}.")
    chosen = [override.model_copy(update={"origin": "The trigger form"}) for override in read_overrides(None, form)]
    return resolve([override for override in (*settings, *chosen) if override.key.startswith("train.")]).train


class TrainOperator(BaseOperator):
    """Trains on `job["version"]`, or skips if that is needless. A remote job is awaited by the triggerer."""

    template_fields = ("job",)

    def __init__(self, *, dataset: str, job: Any, settings: Sequence[Override] = (), **options: Any) -> None:
        super().__init__(**options)
        self.dataset, self.job, self.settings = dataset, job, settings
        self._training: Training | None = None

    def execute(self, context: Context) -> dict[str, Any]:
        from etl_lib.training.jobs.run import TrainResult

        began = time.time()
        with failing_at_once(), quoting_no_data(UsageError):
            settings = train_settings(self.settings, self.job["overrides"])
            self._training = open_training(self.dataset, settings)
            started = self._training.start(self.job["version"], self.job["again"])
        if isinstance(started, TrainResult):
            return self._report(started)
        self._wait(context, settings.model_dump(mode="json"), started.model_dump(), joined=started.created < began)

    def execute_complete(
        self, context: Context, event: dict[str, Any], settings: dict[str, Any], claim: dict[str, Any], joined: bool
    ) -> dict[str, Any]:
        from etl_lib.training.jobs.claims import Claim
        from etl_lib.training.jobs.launchers import Status

        status = Status(**event)
        # A cleared task can start again, and join its old job, before the triggerer has cancelled that job.
        if joined and status.phase in ("cancelled", "absent"):
            return self.execute(context)
        with failing_at_once(), quoting_no_data(UsageError):
            training = open_training(self.dataset, TrainSettings(**settings))
            if status.phase != "running":
                return self._report(training.finish(Claim(**claim), status))
            training.pin(Claim(**claim))  # here, since only a task has the storage's credentials
        self._wait(context, settings, claim, joined=False)

    def on_kill(self) -> None:
        if self._training:
            self._training.stop()

    def _wait(self, context: Context, settings: dict[str, Any], claim: dict[str, Any], joined: bool) -> NoReturn:
        from etl_lib.training.jobs.run import REPIN_SECONDS

        context["ti"].xcom_push(WAITING_TRY, context["ti"].try_number)
        self.defer(
            trigger=TrainingTrigger(self.dataset, settings, claim, until=time.time() + REPIN_SECONDS),
            method_name="execute_complete",
            kwargs={"settings": settings, "claim": claim, "joined": joined},
        )

    def _report(self, outcome: TrainResult) -> dict[str, Any]:
        from etl_lib.training.jobs.summary import describe

        if not outcome.trained:
            say(f"No training: {outcome.reason}")
            raise AirflowSkipException(
                f"{outcome.reason} The model is {outcome.model}." if outcome.model else outcome.reason
            )
        self.log.info("%s", describe(outcome))
        rates = [f"{split} WER {figures['wer']:.1%}" for split, figures in outcome.metrics.items() if "wer" in figures]
        say(f"Trained {outcome.model} on version {outcome.version}{': ' * bool(rates)}{', '.join(rates)}.")
        return outcome.model_dump(mode="json", include={"model", "version", "metrics"})
