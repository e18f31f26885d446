import kaldi_native_fbank as knf
import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

import etl_lib
from etl_lib.audio.features import static_features
from etl_lib.audio.reference import TOLERANCE, filter_bank_error, static_error
from etl_lib.audio.tables import mel_filters
from etl_lib.settings import FeatureSettings
from tests.audio.test_features import HARD, SPEECH, clips, noise
from tests.corpus import Corpus, reasons


def kaldi(samples, sample_rate=16000, dim=None, window_ms=25, step_ms=10):
    options = knf.FbankOptions()
    frame = options.frame_opts
    frame.dither, frame.samp_freq, frame.frame_length_ms, frame.frame_shift_ms = 0, sample_rate, window_ms, step_ms
    options.mel_opts.num_bins = dim or options.mel_opts.num_bins
    bank = knf.OnlineFbank(options)
    bank.accept_waveform(sample_rate, samples.tolist())
    bank.input_finished()
    return np.reshape([bank.get_frame(n) for n in range(bank.num_frames_ready)], (-1, options.mel_opts.num_bins))


def error(samples, **options):
    """The larger of the distances from kaldi-native-fbank and from the reference that validation uses."""
    analysis = FeatureSettings(kind="kaldi_fbank", **options).analysis
    ours = static_features(samples, analysis)
    errors = [static_error(ours, samples, analysis)]
    if analysis.dim >= 3 and mel_filters(analysis).any(axis=1).all():  # Kaldi refuses any other
        errors.append(filter_bank_error(ours, kaldi(samples, **options)))
    return max(errors)


@pytest.mark.parametrize("corpus", SPEECH)
def test_real_speech_gives_kaldis_numbers(data, corpus):
    speech = list(clips(data / corpus, 16000, 100 if corpus == "digits" else 8))
    assert max(error(samples, dim=dim) for samples in speech for dim in (None, 80)) <= TOLERANCE


@pytest.mark.parametrize("rate", [8000, 11025, 22050, 44100, 48000])
@pytest.mark.parametrize(("dim", "window_ms", "step_ms"), [(80, 25, 10), (40, 20, 12.5), (128, 50, 20)])
def test_real_speech_at_other_rates_and_windows(data, rate, dim, window_ms, step_ms):
    speech = [*clips(data / "digits", rate, 1000), *clips(data / "nemo", rate, 40)]
    shape = {"sample_rate": rate, "dim": dim, "window_ms": window_ms, "step_ms": step_ms}
    assert max(error(samples, **shape) for samples in speech) <= TOLERANCE


@settings(max_examples=150)
@given(
    samples=st.integers(1, 6000),
    dim=st.integers(1, 40) | st.integers(1, 256),
    rate=st.sampled_from([4000, 8000, 16000, 22050, 44100]),
    window_ms=st.sampled_from([1, 2, 16, 25, 32, 64]),
    step_ms=st.sampled_from([1, 10, 12.5, 80]),
)
def test_any_length_and_shape(samples, dim, rate, window_ms, step_ms):
    assert error(noise(samples), dim=dim, sample_rate=rate, window_ms=window_ms, step_ms=step_ms) <= TOLERANCE


STRAINS = HARD | {
    "a faint sound on a large mean": noise(8000) / 3000 + 20000,
    "a tone above every filter": 30000.0 * (-1) ** np.arange(4000),
    "a step": np.repeat([0.0, 9000, -300], 1500),
}


@pytest.mark.parametrize("name", STRAINS)
def test_signals_that_strain_float32_pass_validation(name):
    analysis = FeatureSettings(kind="kaldi_fbank", dim=80).analysis
    assert static_error(static_features(STRAINS[name], analysis), STRAINS[name], analysis) <= TOLERANCE


def test_silence_has_kaldis_floor_and_a_wrong_number_is_noticed():
    samples, analysis = STRAINS["digital silence"], FeatureSettings(kind="kaldi_fbank").analysis
    assert error(samples) <= TOLERANCE
    features = static_features(samples, analysis)
    features[1, 20] += 0.003
    assert static_error(features, samples, analysis) > TOLERANCE


def test_a_build_rejects_what_is_shorter_than_a_window_and_ignores_the_window_setting(tmp_path):
    corpus = Corpus(tmp_path / "corpus", 30, split="train")
    corpus.add("short", seconds=399 / 16000, split="test")
    corpus.add("one-frame", seconds=400 / 16000, split="test")
    features = {"kind": "kaldi_fbank", "dim": 80, "normalize": "none", "deltas": False}
    corpus.build(tmp_path / "dataset", {"features": features})
    assert reasons(tmp_path / "dataset") == {"short": "too_short"}

    corpus.build(tmp_path / "dataset", {"features": features | {"window": "hann"}})
    dataset = etl_lib.open_dataset(tmp_path / "dataset")
    assert (dataset.version, dataset.batches("test")[0].feat_len.tolist()) == (1, [1])
    batch = dataset.batches("train")[0]
    samples, _ = soundfile.read(tmp_path / "corpus" / f"{batch.id[0]}.wav", dtype="int16")
    assert filter_bank_error(batch.feat[0, :, :, 0], kaldi(samples, dim=80)) <= TOLERANCE
