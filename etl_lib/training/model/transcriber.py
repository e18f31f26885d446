"""Provides a stored model, ready to turn audio files into text."""

import numpy as np

from etl_lib.audio.decode import AudioFault, Segment, decode
from etl_lib.audio.framing import long_enough
from etl_lib.errors import DataError
from etl_lib.storage import locate, open_store
from etl_lib.training.model.models import CARD, list_models
from etl_lib.training.model.recognizer import open_recognizer

MAX_SECONDS = 3600


class Transcriber:
    def __init__(self, uri: str) -> None:
        """`uri` is a model's, or a dataset's for its newest built-in model."""
        folder = open_store(uri.removesuffix(CARD) or ".")
        if built_in := [model for model in list_models(folder) if model.run]:
            folder = open_store(built_in[-1].uri)
        self._recognizer = open_recognizer(folder)

    def transcribe(self, audio: str) -> str:
        return self._recognizer.utterance(self._read(audio)).text

    def _read(self, audio: str) -> np.ndarray:
        (store, name), features = locate(audio), self._recognizer.design.features
        if store.size(name) is None:
            raise DataError(f"{audio}: there is no such file.")
        with store.open(name) as file:
            ((_, clip),) = decode(file, [Segment()], features.sample_rate, MAX_SECONDS)
        if isinstance(clip := long_enough(clip, features.analysis), AudioFault):
            too_long = f"It is longer than {MAX_SECONDS} s. Cut it into parts."
            raise DataError(f"{audio}: {too_long if clip.reason == 'too_long' else clip.detail}")
        return self._recognizer.features(clip.samples)
