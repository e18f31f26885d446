"""The compiled part of `ctc.py`."""

import numpy as np

from etl_lib.audio.lanes import inlined, stage
from etl_lib.listener.ctc import NEVER

_NEGLIGIBLE = 12  # a state that costs this much more than the whole has no share worth computing


@inlined
def _either(one: float, other: float) -> float:
    """Return -log(exp(-one) + exp(-other)), within 0.02. A polynomial vectorises, where exp and log would not."""
    near = max(np.float32(1) - abs(one - other) * np.float32(0.18), np.float32(0))
    near *= near
    return min(one, other) - np.float32(0.693) * near * near  # type: ignore[return-value]


@stage
def forward(costs: np.ndarray, tokens: np.ndarray, states: np.ndarray, room: np.ndarray) -> int:
    """Fill the states, which start as NEVER. `room` is three rows of zeros, and gets the losses in its last."""
    count, kept, in_token, in_blank = len(tokens), states.shape[1], states[0], states[1]
    repeated, said, losses = room[0], room[1], room[2]
    for at in range(1, count):
        repeated[at] = NEVER * (tokens[at] == tokens[at - 1])  # a blank must stand between those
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
    for at in range(count + 1):
        losses[at] = _either(in_token[len(costs) % kept, at], in_blank[len(costs) % kept, at])
    return 0


@stage
def add_shares(
    costs: np.ndarray, tokens: np.ndarray, before: np.ndarray, after: np.ndarray, losses: np.ndarray, result: np.ndarray
) -> int:
    """Turn the result's zeros into the gradient. `after` has the states of the reversed outputs and tokens."""
    length, count, loss = len(costs), len(tokens), losses[len(tokens)]
    in_token, in_blank, rest_token, rest_blank = before[0], before[1], after[0], after[1]
    for time in range(length):
        now, shares, total = costs[time], result[time], 1e-30
        for at in range(count + 1):
            excess = in_blank[time + 1, at] + rest_blank[length - time, count - at] - now[0] - loss
            if excess < _NEGLIGIBLE:
                shares[0] += np.exp(-excess)
        for at in range(count):
            excess = in_token[time + 1, at + 1] + rest_token[length - time, count - at] - now[tokens[at]] - loss
            if excess < _NEGLIGIBLE:
                shares[tokens[at]] += np.exp(-excess)
        for token in range(len(now)):
            total += shares[token]
        for token in range(len(now)):
            shares[token] = np.exp(-now[token]) - shares[token] / total
    return 0
