"""Defines the CTC loss, in Keras operations alone.

`keras.ops.ctc_loss` under TensorFlow multiplies by a states x states matrix at every frame, which whole sentences
cannot afford. Here one pass over the frames finds how likely each token is at each frame. Those shares are the
gradient, so nothing is differentiated through the loop.
"""

from typing import Any

from keras import ops

from etl_lib.training.model.models import BLANK

Tensor = Any  # of whichever backend

_NEVER = -1e9  # the log of zero, but finite, so that differences are never NaN


def ctc_loss(logits: Tensor, lengths: Tensor, tokens: Tensor, token_lengths: Tensor) -> Tensor:
    """Return each row's negative log likelihood. It is 0 for a filler row, and for one too short for its tokens."""
    log_probs = ops.log_softmax(ops.cast(logits, "float32"))
    real = ops.arange(ops.shape(logits)[1])[None, :] < lengths[:, None]
    states = _with_blanks(tokens)
    token_of_state = ops.one_hot(states, logits.shape[-1], dtype="float32")
    emitted = ops.einsum("btv,bsv->bts", ops.stop_gradient(log_probs), token_of_state)
    through = ops.stop_gradient(_paths_through(emitted, real, states, token_lengths))

    likelihood = ops.logsumexp(through[:, 0], axis=-1)
    counted = (lengths > 0) & (likelihood > _NEVER / 2)
    shares = ops.where((real & counted[:, None])[:, :, None], ops.softmax(through), 0.0)
    expected = ops.sum(ops.einsum("bts,bsv->btv", shares, token_of_state) * log_probs, axis=(1, 2))
    # The value of the likelihood, with the gradient of the expected log probability, which is the same.
    return -(ops.where(counted, likelihood, 0.0) + (expected - ops.stop_gradient(expected)))


def _with_blanks(tokens: Tensor) -> Tensor:
    """Put a blank before, between and after the tokens, which gives the states that an alignment passes through."""
    pairs = ops.stack([ops.zeros_like(tokens) + BLANK, tokens], axis=-1)
    return ops.pad(ops.reshape(pairs, (ops.shape(tokens)[0], -1)), ((0, 0), (0, 1)), constant_values=BLANK)


def _paths_through(emitted: Tensor, real: Tensor, states: Tensor, token_lengths: Tensor) -> Tensor:
    """Return the log probability of all alignments that are in each state at each frame: [rows, frames, states]."""
    place = ops.zeros_like(states) + ops.arange(ops.shape(states)[1], dtype=states.dtype)[None, :]
    first, last = _allow(place == 0), _allow(place == 2 * token_lengths[:, None])
    emitted = ops.where(real[:, :, None], emitted, last[:, None, :])  # padding waits in the last blank
    # The backward pass is the forward pass with frames and states reversed, so both share one loop as extra rows.
    both = _forward(
        ops.concatenate([emitted, emitted[:, ::-1, ::-1]]),
        ops.concatenate([states, states[:, ::-1]]),
        ops.concatenate([first, last[:, ::-1]]),
    )
    forward, backward = ops.split(both, 2)
    return forward + backward[:, ::-1, ::-1] - emitted


def _forward(emitted: Tensor, states: Tensor, start: Tensor) -> Tensor:
    skip = _allow(states != _shifted(states, 2, BLANK))  # a blank may be left out only between different tokens

    def advance(before: Tensor, now: Tensor) -> tuple[Tensor, Tensor]:
        stay, move, jump = before, _shifted(before, 1, _NEVER), _shifted(before, 2, _NEVER) + skip
        top = ops.maximum(ops.maximum(stay, move), jump)
        after = now + top + ops.log(ops.exp(stay - top) + ops.exp(move - top) + ops.exp(jump - top))
        return after, after

    return ops.transpose(ops.scan(advance, start, ops.transpose(emitted, (1, 0, 2)))[1], (1, 0, 2))


def _shifted(values: Tensor, by: int, fill: float) -> Tensor:
    return ops.pad(values, ((0, 0), (by, 0)), constant_values=fill)[:, :-by]


def _allow(condition: Tensor) -> Tensor:
    return (1 - ops.cast(condition, "float32")) * _NEVER
