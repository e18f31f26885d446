"""CTC on one utterance. `costs` is float32 `[outputs, 1 + characters]`: negative log probabilities, the blank's first.

Everything stays in the log domain. Scaled probabilities underflow on a long transcript that does not fit.
"""

import numpy as np

from etl_lib.audio.lanes import compiled, inlined

NEVER = np.float32(1e9)  # the cost of what cannot happen

_NEGLIGIBLE = 12  # a state that costs this much more than the whole has no share worth computing


@inlined
def _either(one: float, other: float) -> float:
    """Return -log(exp(-one) + exp(-other)), within 0.02. A polynomial vectorises, where exp and log would not."""
    near = max(np.float32(1) - abs(one - other) * np.float32(0.18), np.float32(0))
    near *= near
    return min(one, other) - np.float32(0.693) * near * near  # type: ignore[return-value]


@compiled
def _forward(costs: np.ndarray, tokens: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cost of n tokens after t outputs, at `[t % kept, n]`: while in that token, and in a blank."""
    count = len(tokens)
    repeated, said = np.zeros(count, np.float32), np.empty(count, np.float32)
    for at in range(1, count):
        repeated[at] = NEVER * (tokens[at] == tokens[at - 1])  # a blank must stand between those
    in_token, in_blank = np.full((kept, count + 1), NEVER), np.full((kept, count + 1), NEVER)
    in_blank[0, 0] = 0
    for time in range(len(costs)):
        token, blank, now = in_token[time % kept], in_blank[time % kept], costs[time]
        next_token, next_blank = in_token[(time + 1) % kept][1:], in_blank[(time + 1) % kept]
        staying, silence = token[1:], now[0]
        for at in range(count):
            said[at] = now[tokens[at]]
        for at in range(count):
            next_token[at] = _either(_either(staying[at], blank[at]), token[at] + repeated[at]) + said[at]
        for at in range(count + 1):
            next_blank[at] = _either(token[at], blank[at]) + silence
    return in_token, in_blank


@compiled
def prefix_losses(costs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the CTC loss of the first n tokens, for each n from 0 to all of them."""
    in_token, in_blank = _forward(costs, tokens, np.int64(2))
    last = len(costs) % 2
    return np.array([_either(in_token[last, at], in_blank[last, at]) for at in range(len(tokens) + 1)])


@compiled
def gradient(costs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the loss's gradient by the logits: the model's probabilities less those of the text's alignments."""
    length, count = len(costs), len(tokens)
    in_token, in_blank = _forward(costs, tokens, length + 1)
    rest_token, rest_blank = _forward(costs[::-1].copy(), tokens[::-1].copy(), length + 1)
    loss, result = _either(in_token[length, count], in_blank[length, count]), np.zeros_like(costs)
    for time in range(length if loss < NEVER / 2 else 0):
        now, shares, total = costs[time], result[time], 1e-30
        for at in range(count + 1):
            excess = in_blank[time + 1, at] + rest_blank[length - time, count - at] - now[0] - loss
            if excess < _NEGLIGIBLE:
                shares[0] += np.exp(-excess)
        for at in range(count):
            excess = in_token[time + 1, at + 1] + rest_token[length - time, count - at] - now[tokens[at]] - loss
            if excess < _NEGLIGIBLE:
                shares[tokens[at]] += np.exp(-excess)
        for share in shares:
            total += share
        for token in range(len(now)):
            shares[token] = np.exp(-now[token]) - shares[token] / total
    return result
