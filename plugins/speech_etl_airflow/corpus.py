"""Provides a corpus YAML file, as the DAG needs it. Reading one touches no storage."""

import os
import re
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import Self

from airflow.sdk import Asset
from croniter import croniter

from etl_lib.building.runtime.dates import first_day, is_dated
from etl_lib.errors import UsageError
from etl_lib.settings import DagSettings, Override, Settings, read_overrides, resolve

TAG = "speech-etl"

_PRESETS = {"@quarterly": "0 0 1 */3 *"}  # Airflow's own, which croniter lacks


@dataclass(frozen=True)
class CorpusFile:
    path: Path
    dag: DagSettings
    settings: Settings
    overrides: tuple[Override, ...]  # only what the file says, so that the rest still comes from the current version

    @classmethod
    def read(cls, path: Path) -> Self:
        overrides = tuple(read_overrides(path))
        settings = resolve(overrides)
        if settings.dag is None:
            raise UsageError(f"{path}: dag.source and dag.dataset are missing. `speech-etl init` writes an example.")
        corpus = cls(path, settings.dag, settings, overrides)
        corpus._check()
        return corpus

    @property
    def dag_id(self) -> str:
        return self.dag.id or "speech_etl_" + re.sub(r"[^\w.-]", "_", self.path.stem)

    @property
    def source(self) -> str:
        return self._beside_file(self.dag.source)

    @property
    def dataset(self) -> str:
        return self._beside_file(self.dag.dataset)

    @property
    def dated(self) -> bool:
        return is_dated(self.dag.source)

    @property
    def asset(self) -> Asset:
        """Return the dataset's asset.

        Its `extra` tells the datasets page where to read, since the API server has no corpus files.
        """
        uri = self.dataset if "://" in self.dataset else Path(self.dataset).as_uri()
        extra = {"dataset": self.dataset, "connection": self.dag.connection, "file": str(self.path)}
        return Asset(uri, extra={**extra, "dated": self.dated})

    @property
    def models_asset(self) -> Asset:
        return Asset(f"{self.asset.uri}/models")

    def _beside_file(self, uri: str) -> str:
        """A task's working folder is arbitrary, so a relative path starts at the YAML file."""
        if "://" in (uri := uri.removeprefix("file://")):
            return re.sub("^s3a://", "s3://", re.sub("^gcs://", "gs://", uri)).rstrip("/")
        return os.path.abspath(self.path.parent / os.path.expanduser(uri))

    def _check(self) -> None:
        """Refuse what would otherwise fail every run, or fail in Airflow without naming its key."""
        if (schedule := self.dag.schedule) and not croniter.is_valid(_PRESETS.get(schedule, schedule)):
            raise self._wrong("schedule", 'Give a cron expression such as "0 3 * * *" or "@daily", or leave it out.')
        if is_dated(self.dataset):
            raise self._wrong("dataset", "All dates go into one dataset, so only dag.source takes a date pattern.")
        if self.dataset == self.source or self.dataset.endswith(":"):
            raise self._wrong("dataset", "Give the dataset a folder of its own.")
        if self.dag.retention_days and not self.dated:
            raise self._wrong("retention_days", "It goes by the partitions' dates, so dag.source needs a date pattern.")
        if self.dated:
            try:
                first_day(self.source, date(2000, 6, 15))
            except UsageError as error:
                raise self._wrong("source", str(error)) from None

    def _wrong(self, key: str, remedy: str) -> UsageError:
        return UsageError(f"{self.path}: dag.{key} cannot be {getattr(self.dag, key)!r}. {remedy}")


def corpus_paths(folder: str | Path) -> list[Path]:
    files = Path(folder).glob("[!.]*")
    return sorted(path for path in files if path.suffix.lower() in (".yaml", ".yml") and path.is_file())
