import io

import numpy as np
import soundfile

from etl_lib.audio.decode import Segment, decode
from etl_lib.checks.sound import MAX_APART


def is_apart(left, right, segment=Segment(0.5, 3)):  # noqa: B008
    soundfile.write(file := io.BytesIO(), np.column_stack([left, right]), 16000, format="WAV")
    [(_, clip)] = decode(file, [segment], 16000, 300)
    return clip.apart > MAX_APART


def test_two_voices_are_apart_and_one_voice_at_two_microphones_is_not(data):
    paths = sorted((data / "LibriSpeech").rglob("*.flac"))[::4]
    voices = [samples for path in paths if len(samples := soundfile.read(path, 48000)[0]) == 48000]
    hiss = np.random.default_rng(0).normal(0, 3e-4, 48000)
    assert len(voices) > 20
    assert np.mean(list(map(is_apart, voices, voices[1:]))) >= 0.9
    for voice in voices:
        further = 0.4 * np.roll(voice, 90) + 0.2 * np.roll(voice, 700) + hiss
        assert not any(is_apart(voice, other) for other in (voice, further, hiss, 0 * hiss))
    assert not is_apart(voices[0], voices[1], Segment(channel=1))
