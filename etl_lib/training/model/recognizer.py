"""Turns features into text, with a network and, if the model has one, its language model."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from etl_lib.audio.samples import as_stored, record_features
from etl_lib.loader.dataset import Dataset
from etl_lib.storage import Store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.training.model.backend import load_keras
from etl_lib.training.model.language import BeamSearch
from etl_lib.training.model.models import BLANK, Arrays, Design, read_card, read_language, read_weights

if TYPE_CHECKING:
    from etl_lib.training.model.network import Network

Key = tuple[str, str]  # a partition and an id. An id alone may repeat in another partition

_BATCH_FRAMES, _SHAPES = 20_000, 3


class Transcription(NamedTuple):
    text: str
    greedy: str  # without the language model


def best_path(logits: np.ndarray) -> np.ndarray:
    """Return the likeliest token of each frame, without repeats and blanks."""
    path = logits.argmax(axis=-1)
    return path[(path != BLANK) & (np.diff(path, prepend=BLANK) != 0)]


class Recognizer:
    def __init__(self, design: Design, network: "Network", language: Arrays | None = None) -> None:
        self.design, self._network, self._tokenizer = design, network, load_tokenizer(design.tokenizer)
        size = len(design.tokenizer.vocabulary)
        self._search = BeamSearch(language, size, design.search) if language and design.search else None

    def split(self, dataset: Dataset, name: str, devices: int = 1) -> dict[Key, Transcription]:
        """Transcribe a split from the dataset's records, which must hold the model's features."""
        shapes = {"batch_frames": _BATCH_FRAMES, "max_shapes": _SHAPES, "row_multiple": devices}
        return {
            (batch.columns["partition"][row], batch.id[row]): heard
            for batch in dataset.batches(name, columns=["partition"], **shapes)  # type: ignore[arg-type]
            for row, heard in self._rows(batch.feat, batch.feat_len)
        }

    def features(self, samples: np.ndarray) -> np.ndarray:
        return record_features(as_stored(samples) if self.design.rounded else samples, self.design.features)

    def utterance(self, feat: np.ndarray) -> Transcription:
        # Padded to a power of two, so that many utterances take few compilations.
        padded = np.zeros((1, 1 << (len(feat) - 1).bit_length(), *feat.shape[1:]), np.float32)
        padded[0, : len(feat)] = feat
        return next(self._rows(padded, np.array([len(feat)], np.int32)))[1]

    def _rows(self, feat: np.ndarray, frames: np.ndarray) -> Iterator[tuple[int, Transcription]]:
        logits = self._network.predict_on_batch((feat, frames))
        for row in np.flatnonzero(frames).tolist():
            own = logits[row, : -(-frames[row] // self.design.stride)]
            greedy = best_path(own)
            paths = (self._search(own) if self._search else greedy, greedy)
            yield row, Transcription(*(" ".join(self._tokenizer.decode(path).split()) for path in paths))


def open_recognizer(folder: Store) -> Recognizer:
    card = read_card(folder)
    weights, language = read_weights(folder, card), read_language(folder, card)
    if language and (language["tokens"] == BLANK).all():
        language = None  # all of its text has been erased, so it would only make every token less likely
    load_keras()
    from etl_lib.training.model.network import make_network

    network = make_network(card.design)
    network.assign(weights)
    return Recognizer(card.design, network, language)
