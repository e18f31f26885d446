import os
import platform
import re
import subprocess
import sys

import numpy as np
import pytest
import python_speech_features as psf
import soundfile
import soxr
from hypothesis import given, settings
from hypothesis import strategies as st

import etl_lib
from etl_lib.audio import psf as without_scipy
from etl_lib.audio.decode import Segment, decode
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import frame_geometry
from etl_lib.audio.reference import TOLERANCE, static_error
from etl_lib.settings import FeatureSettings

SPEECH = ["digits", "LibriSpeech", "commonvoice", "ljspeech", "nemo", "audiofolder"]
SIZES = [{}, {"dim": 39, "filters": 39}, {"kind": "fbank", "dim": 80}]


def noise(samples, seed=0):
    return np.random.default_rng(seed).normal(0, 3000, samples).astype(np.float32)


def clips(folder, rate, step=1):
    for path in sorted(path for path in folder.rglob("*") if path.suffix in (".wav", ".flac", ".mp3"))[::step]:
        samples, own_rate = soundfile.read(path, dtype="float32", always_2d=True)
        yield soxr.resample(samples.mean(axis=1) * 32768, own_rate, rate)


def error(samples, **options):
    analysis = FeatureSettings(**options).analysis
    return static_error(static_features(samples, analysis), samples, analysis)


@pytest.mark.parametrize("corpus", SPEECH)
def test_all_real_speech_gives_the_librarys_numbers(data, corpus):
    errors = [error(samples, **size) for samples in clips(data / corpus, 16000) for size in SIZES]
    assert errors
    assert max(errors) <= TOLERANCE


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000])
@pytest.mark.parametrize(
    ("window", "window_ms", "step_ms"), [("rectangular", 25, 10), ("hamming", 20, 12.5), ("hann", 50, 20)]
)
def test_real_speech_at_other_rates_and_windows(data, rate, window, window_ms, step_ms):
    shape = {"sample_rate": rate, "window": window, "window_ms": window_ms, "step_ms": step_ms}
    speech = [
        *clips(data / "digits", rate, 500),
        *clips(data / "commonvoice", rate, 40),
        *clips(data / "nemo", rate, 20),
    ]
    assert (
        max(error(samples, **shape, **size) for samples in speech for size in [*SIZES, {"dim": 40, "filters": 80}])
        <= TOLERANCE
    )


@settings(max_examples=60)
@given(
    samples=st.integers(1, 6000),
    kind=st.sampled_from(["mfcc", "fbank"]),
    filters=st.integers(1, 128),
    rate=st.sampled_from([8000, 16000, 22050, 48000]),
    window_ms=st.sampled_from([1, 16, 25, 32, 64]),
    step_ms=st.sampled_from([1, 10, 12.5, 80]),
)
def test_any_length_and_shape(samples, kind, filters, rate, window_ms, step_ms):
    shape = {"sample_rate": rate, "window_ms": window_ms, "step_ms": step_ms}
    assert error(noise(samples), kind=kind, filters=filters, **shape) <= TOLERANCE


@pytest.mark.parametrize(
    ("samples", "frames"), [(1, 1), (400, 1), (401, 2), (560, 2), (561, 3), (2800, 16), (2801, 17)]
)
def test_the_public_functions_match_the_librarys_defaults(samples, frames):
    signal = noise(samples).astype(np.int16)
    features = etl_lib.mfcc(signal, 16000)
    assert (features.shape, features.dtype) == ((frames, 13), np.float32)
    np.testing.assert_allclose(features, psf.mfcc(signal, 16000), atol=TOLERANCE)
    np.testing.assert_allclose(etl_lib.logfbank(signal), psf.logfbank(signal), atol=TOLERANCE)


@pytest.mark.parametrize(("subtype", "gain"), [("PCM_16", 1), ("PCM_16", 0.001), ("PCM_24", 1), ("FLOAT", 4)])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_what_soundfile_reads_gives_the_datasets_numbers(tmp_path, subtype, gain, dtype):
    soundfile.write(path := tmp_path / "clip.wav", noise(4000) * gain / 32768, 16000, subtype)
    with path.open("rb") as file:
        ((_, clip),) = decode(file, [Segment()], 16000, 60)
    for function, kind in ((etl_lib.mfcc, {}), (etl_lib.logfbank, {"kind": "fbank", "dim": 26})):
        expected = static_features(clip.samples, FeatureSettings(**kind).analysis)
        np.testing.assert_allclose(function(*soundfile.read(path, dtype=dtype)), expected, atol=1e-4)


@pytest.mark.parametrize(
    "signal", [noise(900), noise(900) / 300, np.sign(noise(900)), np.zeros(900), noise(900).astype(int).tolist()]
)
def test_the_int16_scale_is_kept_in_any_type(signal):
    np.testing.assert_allclose(etl_lib.mfcc(signal), psf.mfcc(np.array(signal, float)), atol=TOLERANCE)


@pytest.mark.parametrize(
    ("signal", "full_scale"),
    [(noise(900) / 2000, 1), (noise(900) / 2000, 32768), (noise(900).astype(np.int32) << 16, 2**31)],
)
def test_a_scale_in_doubt_must_be_given(signal, full_scale):
    with pytest.raises(etl_lib.UsageError, match="full_scale="):
        etl_lib.mfcc(signal)
    expected = psf.mfcc(signal.astype(float) * 32768 / full_scale)
    np.testing.assert_allclose(etl_lib.mfcc(signal, full_scale=full_scale), expected, atol=TOLERANCE)


def test_unsigned_samples_and_a_wrong_scale_are_refused():
    with pytest.raises(etl_lib.UsageError, match="silence is not 0"):
        etl_lib.logfbank(np.full(900, 128, np.uint8))
    with pytest.raises(etl_lib.UsageError, match="full_scale is 'int16'"):
        etl_lib.logfbank(noise(900), full_scale="int16")


HARD = {
    "digital silence": np.concatenate([noise(900), np.zeros(3000), noise(900)]),
    "all zeros": np.zeros(2000),
    "a constant": np.full(4000, 12000.0),
    "a loud low tone": 30000 * np.sin(np.arange(8000) * 2 * np.pi * 62.5 / 16000),
    "a loud high tone": 30000 * np.sin(np.arange(8000) * 2 * np.pi * 7000 / 16000),
    "a decay that pre-emphasis cancels": (30000 * 0.97 ** np.arange(2000)).astype(np.float32),
    "tiny": noise(3000).astype(float) * 1e-28,
    "huge": noise(3000).astype(float) * 1e25,
    "every other sample": noise(8000)[::2],
}


@pytest.mark.parametrize("name", HARD)
def test_signals_that_strain_float32(name):
    for size in SIZES:
        assert error(HARD[name], **size) <= TOLERANCE


@pytest.mark.parametrize("size", [*SIZES, {"kind": "kaldi_fbank", "dim": 80}, {"dim": 1}, {"step_ms": 10.0625}])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_frame_has_the_same_bits_in_any_lane_and_beside_any_frames(size, dtype):
    analysis = FeatureSettings(**size).analysis
    samples, step = noise(9000).astype(dtype), frame_geometry(analysis)[1]
    whole = static_features(samples, analysis)
    for first in range(1, 18):
        # A piece's first frame has no sample before it, and its last may be padded.
        inner = static_features(samples[first * step : 9000 - 37 * first], analysis)[1:-1]
        np.testing.assert_array_equal(inner, whole[first + 1 : first + 1 + len(inner)])


@pytest.mark.parametrize("signal", [[], np.zeros((100, 2)), ["a"], [1.0, np.nan] * 400, [np.inf] * 800])
def test_what_is_no_signal_is_refused(signal):
    with pytest.raises(etl_lib.DataError):
        etl_lib.mfcc(signal)


def test_the_comparison_notices_a_wrong_number():
    samples, analysis = noise(3000), FeatureSettings().analysis
    features = static_features(samples, analysis)
    features[7, 5] += 0.003
    assert static_error(features, samples, analysis) > TOLERANCE
    assert static_error(features[1:], samples, analysis) > TOLERANCE


def python(code, **environment):
    return subprocess.run(
        [sys.executable, "-c", code], env=os.environ | environment, check=True, capture_output=True, text=True
    ).stdout


def test_the_references_copy_of_the_library_gives_what_the_library_does():
    signal = noise(9000).astype(np.float64)
    for options in ({}, {"numcep": 39, "nfilt": 39, "winfunc": np.hamming}, {"numcep": 1, "nfilt": 1}):
        np.testing.assert_allclose(without_scipy.mfcc(signal, **options), psf.mfcc(signal, **options), atol=1e-9)
    assert psf.base.dct.__module__.startswith("scipy")


_CHECK = """
import numpy, etl_lib, python_speech_features as psf
signal = numpy.random.default_rng(0).normal(0, 3000, 9000).astype("f")
assert abs(etl_lib.mfcc(signal) - psf.mfcc(signal)).max() < 0.002
from etl_lib.audio.fft import first_passes
"""


@pytest.mark.slow
def test_with_nowhere_to_cache_it_compiles_anew_and_is_vectorised_on_the_plainest_target():
    """AVX2 on an x86 machine, NEON on an Arm one."""
    target, packed_multiply = {}, r"fml[as]\s+v\d+\.4s"
    if platform.machine() == "x86_64":
        target, packed_multiply = {"NUMBA_CPU_NAME": "haswell", "NUMBA_CPU_FEATURES": "+avx2,+fma"}, r"vfmadd\d+ps.*ymm"
    nowhere = "import etl_lib.code_cache, pathlib; etl_lib.code_cache._folders = lambda: [pathlib.Path('/dev/null/a')]"
    assembly = python(f"{nowhere}{_CHECK}print(*first_passes.inspect_asm().values())", **target)
    assert re.search(packed_multiply, assembly)
    assert "zmm" not in assembly
