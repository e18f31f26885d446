"""Trains one version: decides whether to, claims it, launches the job, and records its model.

It never imports Keras.
"""

import logging
import time
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel

from etl_lib.catalog.history import open_version, read_version
from etl_lib.catalog.leases import hold
from etl_lib.catalog.version import Version
from etl_lib.errors import DataError, SpeechEtlError, StorageError
from etl_lib.schema.rows import UNLABELLED
from etl_lib.settings import TrainSettings
from etl_lib.storage import absolute, open_store
from etl_lib.training.jobs import claims
from etl_lib.training.jobs.claims import Claim
from etl_lib.training.jobs.contract import ERROR, Job, JobError, read_error
from etl_lib.training.jobs.launchers import LocalLauncher, RemoteLauncher, Status, remote_launcher
from etl_lib.training.jobs.novelty import leading_rate, new_hours, recipe_key, training_key
from etl_lib.training.model import models
from etl_lib.training.model.transfer import LATEST

log = logging.getLogger(__name__)

POLL_SECONDS = 10.0
REPIN_SECONDS = 6 * 3600
_MOST_FAILED_POLLS = 30  # in a row
_CLAIM_POLL_SECONDS = 1.0
_SUBMIT_SECONDS = 60  # for which a claimed job may be unknown to its launcher


class TrainResult(BaseModel, frozen=True):
    model: str | None  # the new model's URI, or that of the one that made training needless; None with no train split
    version: int  # that the model was trained on
    metrics: models.Metrics
    trained: bool
    reason: str | None = None  # why not
    leading: Literal["wer", "cer"] = "wer"
    run: models.RunSummary | None = None


def train(dataset: str, version: int | None, settings: TrainSettings, again: bool = False) -> TrainResult:
    """Train on a version, or the current one, and wait for the result. Raises JobError if the job fails."""
    training = Training(dataset, settings)
    started = training.start(version, again)
    if isinstance(started, TrainResult):
        return started
    try:
        while (status := training.poll(started)).phase == "running":
            time.sleep(POLL_SECONDS)
            with suppress(StorageError):  # the lease that was last written still has hours to run
                training.pin(started)
    except KeyboardInterrupt:
        training.cancel(started)
        raise
    return training.finish(started, status)


class Training:
    """Offers the stages of `train`, for a caller that waits for a remote job in its own way.

    `credentials` are those of the remote launcher's client library; without them it finds its own.
    """

    def __init__(self, dataset: str, settings: TrainSettings, credentials: Any = None) -> None:
        if settings.start_from not in (None, LATEST):
            settings = settings.model_copy(update={"start_from": absolute(str(settings.start_from))})
        self.store, self.settings = open_store(dataset), settings
        self.local = LocalLauncher()
        self.remote = None if settings.launcher == "local" else remote_launcher(settings, credentials)
        self._said: str | None = None
        self._stopped = False
        self._failed_polls = 0

    def start(self, number: int | None, again: bool = False) -> TrainResult | Claim:
        """Return the outcome or, while a remote job runs, its claim."""
        number = read_version(self.store, number).number
        with hold(self.store, "train", version=number):
            version = open_version(self.store, number)  # after the lease: it may have expired meanwhile
            if "train" not in version.splits or not version.splits["train"].records:
                if UNLABELLED in version.splits and version.splits[UNLABELLED].records:
                    reason = f"Version {number} has no train split yet: its audio in {UNLABELLED} has no transcripts."
                    return TrainResult(model=None, version=number, metrics={}, trained=False, reason=reason)
                summary = f"Version {number} of {self.store.root} has no train split."
                raise DataError(f"{summary} Add training data.", summary=summary)
            key, stored = training_key(version, self.settings), models.list_models(self.store)
            same = [model for model in stored if model.name.startswith(f"{key}-")]
            if not again and (needless := self._needless(version, stored, same)):
                return needless
            attempt = max((int(model.name.partition("-")[2]) for model in same), default=0) + 1
            return self._claim(f"{key}-{attempt}", version)

    def poll(self, claim: Claim) -> Status:
        """Return a remote job's status. This touches no storage."""
        try:
            status = self._launcher.status(claim.job)
            self._failed_polls = 0
        except JobError as error:  # the job goes on, even while its service's API fails
            self._failed_polls += 1
            if self._failed_polls > _MOST_FAILED_POLLS:
                raise
            return Status(phase="running", detail=str(error))
        if status.phase == "running":
            self._say(f"Job {claim.job} on {claim.place}: {status.detail}")
        return status

    def pin(self, claim: Claim) -> None:
        """Keep a remote job's version for as long as the job may yet run, whether or not anyone watches. Time in a
        queue may not count towards its timeout, so a watcher calls this at least every REPIN_SECONDS."""
        claims.lease_of(self.store, claim).renew(self.settings.timeout_hours * 3600 + 2 * REPIN_SECONDS)

    def finish(self, claim: Claim, status: Status) -> TrainResult:
        """Record the model of a remote job that has ended, or raise what went wrong."""
        try:
            return self._conclude(claim, status)
        finally:
            if status.stuck:
                self._launcher.cancel(claim.job)
            claims.lease_of(self.store, claim).release()

    def cancel(self, claim: Claim) -> None:
        self._launcher.cancel(claim.job)
        claims.lease_of(self.store, claim).release()
        log.info("Cancelled job %s on %s.", claim.job, claim.place)

    def stop(self) -> None:
        """Make a running `start` end its job and raise. A signal handler may call this."""
        self._stopped = True
        self.local.stop()

    @property
    def _launcher(self) -> RemoteLauncher:
        assert self.remote, "only a remote job outlives `start`"
        return self.remote

    def _needless(self, version: Version, stored: list[models.Model], same: list[models.Model]) -> TrainResult | None:
        if same:
            reason = "These shards have already been trained on with these settings."
            return self._outcome(same[-1], reason)
        recipe, least = recipe_key(self.settings), self.settings.min_new_hours
        earlier = [model for model in stored if model.recipe == recipe and model.version < version.number]
        if least and earlier:
            model = max(reversed(earlier), key=lambda model: model.version)
            if (hours := new_hours(self.store, model.version, version)) is not None and hours < least:
                change = f"Only {hours:.3g} hours are new or changed since version {model.version}"
                return self._outcome(model, f"{change}, and train.min_new_hours is {least:g}.")
        return None

    def _claim(self, name: str, version: Version) -> TrainResult | Claim:
        place = self.remote.place if self.remote else "local"
        while not self._stopped:
            last = claims.last_claim(self.store, name)
            state = self._state_of(last, place) if last else "dead"
            # Look for the model after the job's state. It is recorded before the job's lease ends, so in this order a
            # job that has just finished is never taken for dead.
            if model := models.find_model(self.store, name):
                return self._outcome(model, "Another run has just trained on these shards with these settings.")
            if last and state == "joinable":
                log.info("Joining job %s, which is already on %s.", last.job, place)
                self.pin(last)
                return last
            if last and state == "busy":
                self._say(f"Waiting for another run, whose job ({last.place}) has claimed these shards and settings.")
                time.sleep(_CLAIM_POLL_SECONDS)
                continue
            claim = Claim(model=name, number=last.number + 1 if last else 1, place=place, version=version.number)
            if claims.take(self.store, claim):
                if last:
                    claims.lease_of(self.store, last).release()
                return self._launch(claim)
        raise JobError("Training was stopped before its job started.")

    def _state_of(self, claim: Claim, place: str) -> Literal["joinable", "busy", "dead"]:
        if self.remote and claim.place == place:
            status = self.remote.status(claim.job)
            if status.phase == "running" or (status.phase == "succeeded" and not self._rejected(claim)):
                return "joinable"
            if status.stuck:
                self.remote.cancel(claim.job)
            if status.phase != "absent" or time.time() > claim.created + _SUBMIT_SECONDS:
                return "dead"
        return "busy" if claims.is_leased(self.store, claim) else "dead"

    def _rejected(self, claim: Claim) -> bool:
        """Tell whether a job that ended well left output that cannot be recorded, so that joining it is no use."""
        try:
            self._model_of(claim)
        except StorageError:
            raise
        except SpeechEtlError:
            return True
        return False

    def _launch(self, claim: Claim) -> TrainResult | Claim:
        job = Job(claim.job, self.store.root, claim.version, models.output_uri(self.store, claim.model), self.settings)
        open_store(job.output).delete(ERROR)
        if not self.remote:
            with claims.heartbeat(self.store, claim):
                return self._conclude(claim, self.local.run(job))
        self.pin(claim)
        try:
            self.remote.submit(job)
        except SpeechEtlError:
            claims.lease_of(self.store, claim).release()
            raise
        log.info("Started job %s on %s.", claim.job, claim.place)
        if self._stopped:
            self.cancel(claim)
        return claim

    def _conclude(self, claim: Claim, status: Status) -> TrainResult:
        if status.phase != "succeeded":
            lines = f" Its last lines were:\n{status.log.rstrip()}" if status.log.strip() else ""
            account = read_error(open_store(models.output_uri(self.store, claim.model)))
            summary = f"The training job failed: {status.detail.rstrip('.')}."
            raise account or JobError(summary + lines, summary=summary)
        model = self._model_of(claim)
        with suppress(FileExistsError):
            models.add_model(self.store, model)
        return self._outcome(model)

    def _model_of(self, claim: Claim) -> models.Model:
        output = open_store(models.output_uri(self.store, claim.model))
        return models.Model(
            name=claim.model,
            uri=output.root,
            version=claim.version,
            created=datetime.now(UTC),
            recipe=recipe_key(self.settings),
            metrics=models.read_metrics(output),
            run=None if self.settings.command else models.read_card(output).run,
        )

    def _outcome(self, model: models.Model, reason: str | None = None) -> TrainResult:
        leading = leading_rate(read_version(self.store, model.version))
        kept = model.model_dump(include={"version", "metrics", "run"})
        return TrainResult(model=model.uri, trained=reason is None, reason=reason, leading=leading, **kept)

    def _say(self, message: str) -> None:
        if message != self._said:
            self._said = message
            log.info("%s", message)
