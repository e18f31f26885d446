import numpy as np
import pytest

from etl_lib.listener import ctc
from etl_lib.listener.network import spelling
from etl_lib.listener.verdicts import CUT, FITS, UNSURE, WRONG, judge


@pytest.mark.slow
@pytest.mark.parametrize(("outputs", "count"), [(1, 1), (12, 5), (400, 150)])
def test_ctc_is_tensorflows(outputs, count):
    import tensorflow as tf

    random = np.random.default_rng(outputs)
    logits, tokens = tf.constant(3 * random.standard_normal((outputs, 6), np.float32)), random.integers(1, 6, count)
    with tf.GradientTape() as tape:
        tape.watch(logits)
        loss = tf.nn.ctc_loss(tokens[None], logits[None], [count], [outputs], logits_time_major=False, blank_index=0)
    costs, tokens = -tf.nn.log_softmax(logits).numpy(), tokens.astype(np.uint32)
    assert ctc.prefix_losses(costs, tokens)[-1] == pytest.approx(float(loss[0]), rel=0.01)
    assert ctc.gradient(costs, tokens) == pytest.approx(tape.gradient(loss, logits).numpy(), abs=0.06)


def test_a_text_with_no_room_in_its_audio_teaches_nothing():
    costs, tokens = np.full((4, 3), np.log(3), np.float32), np.array([1, 1, 1], np.uint32)  # it needs two blanks
    assert (ctc.prefix_losses(costs, tokens) > ctc.NEVER / 2).tolist() == [False, False, False, True]
    assert not ctc.gradient(costs, tokens).any()


def test_every_script_is_spelt_in_few_characters():
    assert spelling("Ça va, l'ami?") == "c\u0327a va l'ami"
    assert spelling("한") == "\u1112\u1161\u11ab"


def verdicts(*groups, cut=(), shift=0, least_level=0.0, is_long=False):
    ratio, peers = np.concat(groups), np.repeat(np.arange(len(groups)), list(map(len, groups)))
    looks_cut = np.isin(np.arange(len(ratio)), cut).astype(np.int8)  # as the index has it
    return judge(
        ratio, looks_cut, np.full(len(ratio), shift), np.full(len(ratio), is_long), peers, least_level
    ).tolist()


def test_a_long_transcript_that_does_not_fit_at_all_is_named_even_in_a_faint_voice():
    faint, unheard = [0.3, 0.4, 0.7, 1], [0.3, 0.6, 0.7, 1]
    assert verdicts(faint, unheard, is_long=True) == [FITS, UNSURE, UNSURE, WRONG, FITS, UNSURE, UNSURE, UNSURE]
    assert WRONG not in verdicts(faint)


def test_a_score_is_judged_among_its_peers():
    easy, harder, unheard = [0, 0, 0, 0.5], [0.3, 0.3, 0.75, 0.9], [0.2, 0.8, 0.9, 1]
    expected = [FITS, FITS, FITS, WRONG], [FITS, FITS, FITS, WRONG], [FITS, UNSURE, UNSURE, UNSURE]
    assert verdicts(easy, harder, unheard) == [each for group in expected for each in group]
    assert verdicts(easy, least_level=0.2) == [FITS] * 4


def test_a_neighbours_text_or_a_sudden_end_settles_a_doubt():
    assert verdicts([0.9, 1, 1], shift=1) == [WRONG] * 3
    assert verdicts([0, 0, 0.3, 0.3], cut=[0, 3]) == [FITS, FITS, FITS, CUT]
