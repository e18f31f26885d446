"""CTC on one utterance. `costs` is float32 `[outputs, 1 + characters]`: negative log probabilities, the blank's first.

Everything stays in the log domain. Scaled probabilities underflow on a long transcript that does not fit.
"""

import numpy as np

from etl_lib.audio.machine_code import MachineCode

NEVER = np.float32(1e9)  # the cost of what cannot happen

_KERNEL = "etl_lib.listener.ctc_kernel"
_forward, _add_shares = MachineCode(_KERNEL, "forward"), MachineCode(_KERNEL, "add_shares")


def prefix_losses(costs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the CTC loss of the first n tokens, for each n from 0 to all of them."""
    return _states(costs, tokens, 2)[1]


def gradient(costs: np.ndarray, tokens: np.ndarray) -> np.ndarray:
    """Return the loss's gradient by the logits: the model's probabilities less those of the text's alignments."""
    costs, result = np.ascontiguousarray(costs, np.float32), np.zeros(costs.shape, np.float32)
    before, losses = _states(costs, tokens, len(costs) + 1)
    if losses[-1] < NEVER / 2:
        after, _ = _states(costs[::-1], tokens[::-1], len(costs) + 1)
        _add_shares(costs, np.ascontiguousarray(tokens, np.uint32), before, after, losses, result)
    return result


def _states(costs: np.ndarray, tokens: np.ndarray, kept: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the cost of n tokens after t outputs, and the prefixes' losses.

    The cost is at `[0, t % kept, n]` while in that token, and at `[1, t % kept, n]` while in a blank.
    """
    states, room = np.full((2, kept, len(tokens) + 1), NEVER), np.zeros((3, len(tokens) + 1), np.float32)
    _forward(np.ascontiguousarray(costs, np.float32), np.ascontiguousarray(tokens, np.uint32), states, room)
    return states, room[2]
