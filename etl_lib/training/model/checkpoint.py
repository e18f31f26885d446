"""Stores a job's whole state, as one file that each checkpoint replaces atomically."""

import logging
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from etl_lib.storage import Store
from etl_lib.training.model.models import FORMAT, Arrays, pack, unpack
from etl_lib.training.model.presets import Architecture

log = logging.getLogger(__name__)

CHECKPOINT = "checkpoint.npz"
_GROUPS = ("weights", "training", "best")


class Progress(BaseModel):
    format: int = FORMAT
    architecture: Architecture
    step: int = 0
    row_multiple: int | None = None  # the number of devices that the job began on, which decides what a step holds
    best_step: int = 0
    best_errors: tuple[float, float] | None = None  # on the dev splits, CER and WER
    seconds: float = 0  # in all
    step_seconds: float = 0  # in training steps
    wait_seconds: float = 0  # of those, waiting for the loader
    started_from: str | None = None


@dataclass
class Checkpoint:
    progress: Progress
    weights: Arrays = field(default_factory=dict)
    training: Arrays = field(default_factory=dict)  # the optimizer's state and dropout's seeds
    best: Arrays = field(default_factory=dict)


def save_checkpoint(output: Store, checkpoint: Checkpoint) -> None:
    arrays = {f"{group}/{name}": array for group in _GROUPS for name, array in getattr(checkpoint, group).items()}
    output.write(CHECKPOINT, pack(arrays | {"progress": np.array(checkpoint.progress.model_dump_json())}))


def load_checkpoint(output: Store) -> Checkpoint | None:
    try:
        arrays = unpack(output.read(CHECKPOINT))
        checkpoint = Checkpoint(Progress.model_validate_json(str(arrays.pop("progress"))))
    except FileNotFoundError:
        return None
    except (ValueError, KeyError):
        log.warning("%s cannot be read, so training starts anew.", output.uri(CHECKPOINT))
        return None
    for key, array in arrays.items():
        group, _, name = key.partition("/")
        getattr(checkpoint, group)[name] = array
    return checkpoint
