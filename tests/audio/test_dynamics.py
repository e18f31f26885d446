import numpy as np
import pytest
import python_speech_features as psf

from etl_lib.audio.dynamics import finish, finish_each
from etl_lib.audio.reference import delta, dynamics_error
from etl_lib.settings import FeatureSettings


@pytest.mark.parametrize("frames", [1, 2, 3, 5, 200])
@pytest.mark.parametrize("normalize", ["utterance", "none"])
@pytest.mark.parametrize("deltas", [True, False])
def test_matches_the_librarys_deltas(frames, normalize, deltas):
    settings = FeatureSettings(normalize=normalize, deltas=deltas)
    static = np.random.default_rng(frames).normal(20, 9, (frames, 13)).astype(np.float32)
    feat = finish(static, settings)
    assert feat.shape == (frames, 13, 3 if deltas else 1)
    assert dynamics_error(feat, static, settings) < 1e-4


@pytest.mark.parametrize("frames", [1, 2, 3, 5, 200])
def test_the_references_deltas_are_the_librarys(frames):
    static = np.random.default_rng(frames).normal(20, 9, (frames, 13))
    np.testing.assert_allclose(delta(static), psf.delta(static, 2), atol=1e-12)


@pytest.mark.parametrize("settings", [{}, {"deltas": False}, {"normalize": "none"}], ids=str)
def test_utterances_that_are_finished_together_do_not_reach_into_each_other(settings):
    settings, random = FeatureSettings(**settings), np.random.default_rng(0)
    statics = [random.normal(frames, 9, (frames, 13)).astype(np.float32) for frames in (40, 1, 0, 2, 3000, 1500, 5, 90)]
    for static, feat in zip(statics, finish_each(statics, settings), strict=True):
        np.testing.assert_array_equal(feat, finish(static, settings), strict=True)


def test_a_constant_column_becomes_zero_and_the_others_standard():
    static = np.random.default_rng(0).normal(size=(97, 13)).astype(np.float32)
    static[:, 4] = -36.04365
    feat = finish(static, FeatureSettings())
    assert not feat[:, 4].any()
    np.testing.assert_allclose(np.delete(feat[:, :, 0], 4, axis=1).std(axis=0), 1, atol=1e-5)
    np.testing.assert_allclose(feat[:, :, 0].mean(axis=0), 0, atol=1e-5)
