"""Stores and reads models.

A model is JSON and plain arrays, so reading one needs no Keras and runs no stored code.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from functools import partial
from pathlib import PurePosixPath
from typing import Any, TypeVar

import numpy as np
from pydantic import BaseModel, Field, TypeAdapter, ValidationError

from etl_lib.catalog.files import DataFile, read_file
from etl_lib.errors import DataError, UsageError
from etl_lib.records.framing import crc32c
from etl_lib.settings import FeatureSettings, TextSettings
from etl_lib.storage import Store
from etl_lib.text.state import TokenizerState
from etl_lib.threads import ordered_map
from etl_lib.training.model.presets import Architecture

FORMAT = 2
BLANK = 0  # CTC's blank is the padding token, so it keeps its place when the vocabulary grows

CARD, WEIGHTS, METRICS = "model.json", "weights.npz", "metrics.json"
LANGUAGE = "language/ngrams.npz"  # not in the card: `forget` replaces it in one write, and it has checksums of its own

Arrays = dict[str, np.ndarray]
Metrics = dict[str, dict[str, int | float]]  # by split: `wer` and `cer` as fractions, and its size
Record = TypeVar("Record", bound=BaseModel)


class Search(BaseModel, frozen=True):
    """Says how a beam search weighs the language model. A model stores it, so new defaults change no stored model."""

    weight: float = Field(0.7, ge=0, le=10)
    bonus: float = Field(1.0, ge=-10, le=10)  # for each token, or the language model would favour short texts
    floor: float = Field(1e-6, gt=0, le=1)  # no token is less likely, so that clear speech can spell an unknown word
    width: int = Field(32, ge=1, le=1024)  # the most prefixes that are kept
    margin: float = Field(14, gt=0, le=1000)  # how far a prefix's score may lie below the best


class Design(BaseModel, frozen=True):
    """Holds all that is needed to make the network, and to turn audio into its input and its output into text."""

    architecture: Architecture
    stride: int = Field(ge=1)
    features: FeatureSettings
    rounded: bool = False  # whether the features that it learnt from were of samples rounded to 16 bits
    text: TextSettings
    tokenizer: TokenizerState
    blank: int = Field(BLANK, ge=BLANK, le=BLANK)
    search: Search | None = None  # without one, the model has no language model and decodes greedily


class RunSummary(BaseModel, frozen=True):
    """Records how the built-in job went."""

    epochs: int
    steps: int
    kept_step: int
    chosen_on: tuple[str, ...]  # the dev splits; with none, the last checkpoint was kept
    seconds: float
    input_wait: float  # the share of the training steps' time spent waiting for the loader
    backend: str
    devices: tuple[str, ...]
    precision: str
    started_from: str | None


class Card(BaseModel, frozen=True):
    """Describes a model. It is stored as `model.json`, which is written last."""

    format: int = FORMAT
    design: Design
    weights: DataFile
    dataset: str
    version: int
    settings: dict[str, Any]  # those of `train.*` that decided it, without defaults
    run: RunSummary


class Model(BaseModel, frozen=True):
    """Records a finished job in its dataset, whichever trainer ran."""

    format: int = FORMAT
    name: str = Field(pattern=r"^[0-9a-f]+-\d+$")
    uri: str = Field("", exclude=True)  # not stored, so that a dataset can be moved
    version: int
    created: datetime
    recipe: str  # a hash of the training settings
    metrics: Metrics
    run: RunSummary | None = None  # None for the user's own trainer


def output_uri(store: Store, name: str) -> str:
    return store.uri(f"models/{name}")


def find_model(store: Store, name: str) -> Model | None:
    try:
        model = read_record(store, f"models/finished/{name}.json", Model)
    except FileNotFoundError:
        return None
    return model.model_copy(update={"uri": output_uri(store, model.name)})


def list_models(store: Store) -> list[Model]:
    """Return a dataset's finished models, oldest first."""
    names = [PurePosixPath(path).stem for path in store.paths("models/finished") if path.endswith(".json")]
    found = ordered_map(partial(find_model, store), names, store.parallel_requests)
    return sorted(filter(None, found), key=lambda model: model.created)


def with_heirs(certain: Mapping[str, bool], starts: Mapping[str, str | None]) -> dict[str, bool]:
    """Extend what is known of some models to all that were started from them. `starts` has URIs, by name."""
    found = dict(certain)
    for name in starts:
        line = [name]
        while (start := starts.get(line[-1])) and (parent := PurePosixPath(start).name) not in line:
            line.append(parent)
        if known := [certain[ancestor] for ancestor in line if ancestor in certain]:
            found[name] = any(known)
    return found


def add_model(store: Store, model: Model) -> None:
    """Record the model. Raise FileExistsError if another watcher of the same job came first."""
    store.create(f"models/finished/{model.name}.json", model.model_dump_json(indent=1).encode())


def read_record(store: Store, path: str, kind: type[Record]) -> Record:
    try:
        fields = json.loads(store.read(path))
        if fields["format"] > FORMAT:
            raise UsageError(
                f"{store.uri(path)} has format {fields['format']}, but this release reads {FORMAT}. Upgrade."
            )
        return kind.model_validate(fields)
    except (ValueError, KeyError, TypeError):
        raise DataError(f"{store.uri(path)} is damaged. Restore it from a copy, or delete it.") from None


def save_model(output: Store, weights: Arrays, **card: Any) -> None:
    content = pack(weights)
    output.write(WEIGHTS, content)
    file = DataFile(path=WEIGHTS, size=len(content), crc32c=crc32c(content))
    output.write(CARD, Card(weights=file, **card).model_dump_json(indent=1).encode())


def read_card(folder: Store) -> Card:
    try:
        return read_record(folder, CARD, Card)
    except FileNotFoundError:
        raise UsageError(
            f"There is no model at {folder.root}: it has no {CARD}. Give the URI that `speech-etl train` printed."
        ) from None


def read_weights(folder: Store, card: Card) -> Arrays:
    remedy = "Restore it from a copy, or train with --again."
    try:
        return unpack(read_file(folder, card.weights.model_copy(update={"path": WEIGHTS}), remedy))
    except ValueError:
        raise DataError(f"{folder.uri(WEIGHTS)} holds something other than arrays of numbers. {remedy}") from None


def read_language(folder: Store, card: Card) -> Arrays | None:
    if not card.design.search:
        return None
    with suppress(FileNotFoundError, ValueError, KeyError):
        arrays = unpack(folder.read(LANGUAGE))
        is_whole = arrays["contexts"].shape == arrays["tokens"].shape == arrays["shares"].shape
        if is_whole and (arrays["tokens"] < len(card.design.tokenizer.vocabulary)).all():
            return arrays
    raise DataError(f"{folder.uri(LANGUAGE)} is missing or damaged. Restore it from a copy, or train with --again.")


def read_metrics(output: Store) -> Metrics:
    """Return what a trainer reported. The user's own need not report anything."""
    try:
        return TypeAdapter(Metrics).validate_json(output.read(METRICS))
    except FileNotFoundError:
        return {}
    except ValidationError:
        example = '{"test": {"wer": 0.1, "cer": 0.03}}'
        raise DataError(f"{output.uri(METRICS)} must hold numbers by split, such as {example}.") from None


def pack(arrays: Mapping[str, np.ndarray]) -> memoryview:
    file = io.BytesIO()
    np.savez(file, allow_pickle=False, **arrays)
    return file.getbuffer()


def unpack(content: bytes) -> Arrays:
    """Read what `pack` wrote. Raise ValueError if the bytes are damaged or hold a pickle."""
    try:
        with np.lib.npyio.NpzFile(io.BytesIO(content), allow_pickle=False) as arrays:
            return dict(arrays)
    except (zipfile.BadZipFile, EOFError) as error:
        raise ValueError(str(error)) from None
