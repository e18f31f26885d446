"""A stored model, ready to turn audio files into text."""

import numpy as np

from etl_lib.audio.decode import AudioFault, Segment, decode
from etl_lib.audio.dynamics import finish
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import long_enough
from etl_lib.errors import DataError
from etl_lib.storage import locate, open_store
from etl_lib.text.tokenizers import load_tokenizer
from etl_lib.training.backend import load_keras
from etl_lib.training.models import CARD, list_models, read_card, read_weights

MAX_SECONDS = 3600


class Transcriber:
    def __init__(self, uri: str) -> None:
        """`uri` is a model's, or a dataset's for its newest built-in model."""
        folder = open_store(uri.removesuffix(CARD) or ".")
        if built_in := [model for model in list_models(folder) if model.run]:
            folder = open_store(built_in[-1].uri)
        card = read_card(folder)
        weights = read_weights(folder, card)
        load_keras()
        from etl_lib.training.network import Network

        self._features, self._tokenizer = card.design.features, load_tokenizer(card.design.tokenizer)
        self._network = Network(card.design)
        self._network.assign(weights)

    def transcribe(self, audio: str) -> str:
        from etl_lib.training.evaluate import recognize

        feat = self._read(audio)
        # Padded to a power of two, so that many files take few compilations.
        padded = np.zeros((1, 1 << (len(feat) - 1).bit_length(), *feat.shape[1:]), np.float32)
        padded[0, : len(feat)] = feat
        return recognize(self._network, self._tokenizer, padded, np.array([len(feat)], np.int32))[0]

    def _read(self, audio: str) -> np.ndarray:
        store, name = locate(audio)
        if store.size(name) is None:
            raise DataError(f"{audio}: there is no such file.")
        with store.open(name) as file:
            ((_, clip),) = decode(file, [Segment()], self._features.sample_rate, MAX_SECONDS)
        if isinstance(clip := long_enough(clip, self._features.analysis), AudioFault):
            too_long = f"It is longer than {MAX_SECONDS} s. Cut it into parts."
            raise DataError(f"{audio}: {too_long if clip.reason == 'too_long' else clip.detail}")
        return finish(static_features(clip.samples, self._features.analysis), self._features)
