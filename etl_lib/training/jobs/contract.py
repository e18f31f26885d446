"""Describes what passes between a launcher and a trainer: a command and variables one way, and a stored error the
other.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from etl_lib.errors import DataError, SpeechEtlError, StorageError, UsageError
from etl_lib.settings import TrainSettings
from etl_lib.storage import Store

DATASET, VERSION, OUTPUT, SETTINGS = (f"SPEECH_ETL_{name}" for name in ("DATASET", "VERSION", "OUTPUT", "TRAIN"))
ERROR = "error.json"

_ERRORS = {kind.__name__: kind for kind in (UsageError, DataError, StorageError)}
_FOR_LAUNCHERS = {
    "command",
    "image",
    "launcher",
    "timeout_hours",
    "connection",
    "kubernetes",
    "vertex",
    "min_new_hours",
    "env",
    "secrets",
    "shared_memory_gb",
}


class JobError(SpeechEtlError):
    """The job failed, was stopped or could not be reached. Trying again joins it, or resumes from its checkpoint."""

    summary = "The training job was stopped, or its service could not be reached. The log says which."


@dataclass(frozen=True)
class Job:
    name: str
    dataset: str
    version: int
    output: str
    settings: TrainSettings

    @property
    def gpus(self) -> int | None:
        """Return how many GPUs to use. None takes whatever this machine has. A remote job must ask for a number."""
        return 1 if self.settings.gpus is None and self.settings.launcher != "local" else self.settings.gpus

    def command(self, python: str = "python") -> list[str]:
        values = {"dataset": self.dataset, "version": str(self.version), "output": self.output}
        words = self.settings.command or (python, "-m", "etl_lib.training.job")
        return [re.sub(r"\{(dataset|version|output)\}", lambda match: values[match[1]], word) for word in words]

    @property
    def environment(self) -> dict[str, str]:
        # Only what was set, so that an image of another release understands it.
        settings = self.settings.model_copy(update={"gpus": self.gpus})
        chosen = settings.model_dump_json(exclude=_FOR_LAUNCHERS, exclude_defaults=True)
        variables = {DATASET: self.dataset, VERSION: str(self.version), OUTPUT: self.output, SETTINGS: chosen}
        return self.settings.env | variables | ({"CUDA_VISIBLE_DEVICES": "-1"} if self.gpus == 0 else {})


def write_error(output: Store, error: SpeechEtlError) -> None:
    with suppress(StorageError):  # the log has it too
        fields = {"kind": type(error).__name__, "message": str(error), "summary": error.summary}
        output.write(ERROR, json.dumps(fields).encode())


def read_error(output: Store) -> SpeechEtlError | None:
    """Return the built-in job's own account of why it stopped, which tells bad data from a passing fault."""
    try:
        stored = json.loads(output.read(ERROR))
        return _ERRORS[stored["kind"]](stored["message"], summary=stored.get("summary"))
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        return None
