"""Decoding a long recording for the listener. Only a few seconds of its samples are held at a time."""

from collections.abc import Mapping
from typing import Any, BinaryIO, NamedTuple

import numpy as np
import xxhash

from etl_lib.audio.decode import AudioFault, stream_mono
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import frame_geometry
from etl_lib.columns.clips import open_listed, vanished
from etl_lib.listener.network import plain_cepstra
from etl_lib.listener.recordings.sound import Sound
from etl_lib.schema.rejects import Reason
from etl_lib.settings import Analysis
from etl_lib.storage.archives import Archives


class Heard(NamedTuple):
    sound: Sound
    seconds: float
    samples_hash: str


def hear(row: Mapping[str, Any], analysis: Analysis, archives: Archives, enough_seconds: float = np.inf) -> Heard:
    """Decode one channel of a row's whole file, or only its beginning. Raises AudioFault."""
    try:
        with open_listed(archives, row["audio"], row["size"], row["stamp"]) as file:
            try:
                return _decoded(file, row["channel"], analysis, enough_seconds)
            except AudioFault as error:  # the store would take it for a fault of its own
                fault = error
    except FileNotFoundError:
        fault = vanished()
    raise fault


def _decoded(file: BinaryIO, channel: int, analysis: Analysis, enough_seconds: float) -> Heard:
    (window, step, _), rate = frame_geometry(analysis), analysis.sample_rate
    blocks, waiting, count, state = [], np.zeros(0, np.float32), 0, xxhash.xxh3_64()
    for source_samples, samples in stream_mono(file, channel, rate):
        state.update(source_samples.data)
        waiting, count = np.concat([waiting, samples]), count + len(samples)
        if (frames := (len(waiting) - window) // step + 1) > 0:
            static = static_features(waiting[: (frames - 1) * step + window], analysis)
            blocks.append(plain_cepstra(static, analysis).astype(np.float16))
            waiting = waiting[frames * step :]
        if count >= enough_seconds * rate:
            break
    if not blocks:
        raise AudioFault(Reason.TOO_SHORT, "It is shorter than one frame. Replace the recording, or remove it.")
    return Heard(Sound(np.concat(blocks), rate / step), count / rate, state.hexdigest())
