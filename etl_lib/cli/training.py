"""Defines `train` and `transcribe`."""

import logging
from typing import Annotated

import typer

from etl_lib.cli.options import ConfigOption, DatasetArgument, JsonOption, SetOption, VersionOption
from etl_lib.cli.screen import printable, say_json
from etl_lib.errors import DataError, UsageError

log = logging.getLogger(__name__)


def train(
    dataset: DatasetArgument,
    version: VersionOption = None,
    config: ConfigOption = None,
    assignments: SetOption = None,
    again: Annotated[bool, typer.Option("--again", help="Train even if this data has been trained on.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Train a model on one version, and report its error rates and whether it beats the best earlier one."""
    from etl_lib.settings import read_overrides, resolve
    from etl_lib.storage import open_store
    from etl_lib.training.evaluation.comparison import verdict_on
    from etl_lib.training.jobs import run
    from etl_lib.training.jobs.summary import describe

    overrides = read_overrides(config, assignments or ())
    for override in overrides:
        if override.origin == "--set" and not override.key.startswith("train."):
            raise UsageError(f"--set {override.key}: `train` takes only train.* settings. Change it with `build`.")
    settings = resolve([override for override in overrides if override.key.startswith("train.")]).train
    outcome = run.train(dataset, version, settings, again)
    if not outcome.trained:
        log.info("Nothing was trained. %s%s", outcome.reason, " Add --again to train anyway." * bool(outcome.model))
    if outcome.model and not as_json:  # at once, since the comparison may transcribe a whole split
        print(printable(describe(outcome)), flush=True)
    verdict = verdict_on(open_store(dataset), outcome.model) if outcome.model else None
    if as_json:
        comparison = verdict.model_dump(mode="json", exclude={"format"}) if verdict else None
        say_json(outcome.model_dump(mode="json") | {"comparison": comparison})
    elif verdict:
        print(printable(str(verdict)))


def transcribe(
    model: Annotated[str, typer.Argument(metavar="MODEL", help="A model's URI, or a dataset's for its newest model.")],
    audio: Annotated[list[str], typer.Argument(metavar="AUDIO...", help="Audio files: paths, or gs:// or s3:// URIs.")],
) -> None:
    """Print each audio file's name, a tab, and its text."""
    from etl_lib.training.model.transcriber import Transcriber

    transcriber, failed = Transcriber(model), 0
    for name in audio:
        try:
            print(printable(name), printable(transcriber.transcribe(name)), sep="\t", flush=True)
        except DataError as error:
            log.error("%s", error)
            failed += 1
    if failed:
        raise DataError(f"{failed} of {len(audio)} files could not be transcribed.")
