"""Finding the words of a text in a recording, where some of the text is not spoken and some speech has no text.

The best path is sought a minute at a time, among the words that the anchors allow. So the time that it takes follows
the recording's length, and its memory does not.
"""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from etl_lib.audio.lanes import compiled
from etl_lib.listener.ctc import NEVER, prefix_losses
from etl_lib.listener.network import Network, best_tokens
from etl_lib.listener.recordings.anchors import find_anchors

# Each is a multiple of what one token of a wrong text costs, so that they hold for weak listeners and strong ones.
_FOUND = 0.85  # gained for each token of the text that is found
_GAP = 18  # paid for leaving the text, however many words and how much speech are then passed over

_WINDOW, _OVERLAP = 2000, 250  # in outputs
_REACH = 1500  # the most tokens by which a word may lie from the nearest anchor
_LONGEST_WORD = 200  # tokens. Like one with no known letter, a longer word is passed over
_SAMPLED, _SAMPLE_TOKENS = 40, 100  # stretches on which the cost of a wrong text is measured


class Found(NamedTuple):
    word: int  # its position in the text
    start: int  # the frame of its first letter
    end: int  # the frame after its last
    follows: bool  # whether it comes straight after the word before, with no gap


def find_words(network: Network, costs: np.ndarray, words: Sequence[str], unit: float) -> list[list[Found]]:
    """Return the runs of words that are spoken with no gap between them. Both their words and their times rise.

    `unit` is the `cost_of_a_wrong_token`.
    """
    space = np.array(network.space, np.uint32)
    spelled = {word: np.concat([network.tokens(word), space]) for word in set(words)}
    known = np.flatnonzero([len(space) < len(spelled[word]) <= _LONGEST_WORD for word in words])
    times, heard = best_tokens(costs)
    if not len(known) or not len(heard):
        return []
    tokens = [spelled[words[at]] for at in known.tolist()]
    text, edges = np.concat(tokens), np.cumsum([0, *map(len, tokens)])
    anchors = np.concat([[(0, 0)], find_anchors(heard, text), [(len(heard) - 1, len(text))]])
    anchors[:, 0] = times[anchors[:, 0]]
    found = list[Found]()
    for start in range(0, len(costs), _WINDOW):
        first, last = max(start - _OVERLAP, 0), start + _WINDOW + _OVERLAP
        chosen = _candidates(anchors, edges, first, last)
        own = [tokens[at] for at in chosen]
        path = best_path(
            costs[first:last].astype(np.float32),
            np.concat(own),
            np.cumsum([0, *map(len, own)]),
            len(space),
            np.float32(_FOUND * unit),
            np.float32(_GAP * unit),
        )
        spoken = [
            Found(chosen[at], (first + begin) * network.stride, (first + end) * network.stride, bool(follows))
            for at, begin, end, follows in path[::-1].tolist()
        ]
        own_time = range(start * network.stride, (start + _WINDOW + _OVERLAP // 4) * network.stride)
        _extend(found, [word for word in spoken if word.start in own_time])
    return [[word._replace(word=int(known[word.word])) for word in run] for run in _runs(found)]


def _runs(found: Sequence[Found]) -> list[list[Found]]:
    runs = [[word] for word in found[:1]]
    for before, word in pairwise(found):
        if word.follows and word.word == before.word + 1:
            runs[-1].append(word)
        else:
            runs.append([word])
    return runs


def _extend(found: list[Found], later: list[Found]) -> None:
    """Add a window's words. Where it disagrees with the window before, it has seen more of what follows."""
    while found and later and (found[-1].word >= later[0].word or found[-1].start >= later[0].start):
        found.pop()
    found += later


def _candidates(anchors: np.ndarray, edges: np.ndarray, first: int, last: int) -> list[int]:
    """Return the words that may be spoken between two outputs. One wrong anchor on either side does no harm."""
    before, after = anchors[:, 0].searchsorted([first, last])
    places = anchors[max(before - 2, 0) : after + 2, 1]
    ranges = np.stack([places - _REACH, places + _REACH], axis=1).clip(places[0] - 100, places[-1] + 100)
    words = np.unique(np.concat([np.arange(low, high + 1) for low, high in edges.searchsorted(ranges)]))
    return np.unique(words.clip(0, len(edges) - 2)).tolist()


def cost_of_a_wrong_token(costs: np.ndarray, text: np.ndarray) -> float:
    """Try the text backwards on some stretches of speech."""
    times, losses = best_tokens(costs)[0], []
    if not (count := min(_SAMPLE_TOKENS, len(times), len(text))):
        return 1
    for number, at in enumerate(np.unique(np.linspace(0, len(times) - count, _SAMPLED, dtype=int))):
        stretch = costs[max(times[at] - 2, 0) : times[at + count - 1] + 3][: 10 * _WINDOW].astype(np.float32)
        losses.append(prefix_losses(stretch, np.resize(np.roll(text, -number * count)[:count][::-1], count))[-1])
    return float(np.clip(np.median(losses) / count, 1, 20))


@compiled
def best_path(
    costs: np.ndarray, text: np.ndarray, edges: np.ndarray, spaces: int, gain: float, toll: float
) -> np.ndarray:
    """Return the words on the best path, the last first: each one's number, start, end, and whether it `follows`.

    Beside CTC's states there is a gap before each word. The path begins and ends in one. It may go from any word's last
    letter to any later gap, for the `toll`.
    """
    length, count, words = len(costs), len(text), len(edges) - 1
    repeated, said = np.zeros(count, np.float32), np.empty(count, np.float32)
    for at in range(1, count):
        repeated[at] = NEVER * (text[at] == text[at - 1])
    # Each state is for having begun so many tokens.
    in_token, in_blank = np.full((2, count + 1), NEVER), np.full((2, count + 1), NEVER)
    in_gap, left_from = np.zeros(words + 1, np.float32), np.zeros((length, words + 1), np.int32)
    came = np.empty((length, count), np.uint8)  # to the token, 1: from a blank, 2: a token, 3: a gap. 4: to its blank
    for time in range(length):
        token, blank, now, steps = in_token[time % 2], in_blank[time % 2], costs[time], came[time]
        next_token, next_blank = in_token[1 - time % 2][1:], in_blank[1 - time % 2][1:]
        staying, waiting, silence = token[1:], blank[1:], now[0]
        for at in range(count):
            said[at] = now[text[at]]
        for at in range(count):
            direct = token[at] + repeated[at]
            entering = min(blank[at], direct) - gain
            step = np.uint8(2) if direct < blank[at] else np.uint8(1)
            step = step if entering < staying[at] else np.uint8(0)
            steps[at] = step | (np.uint8(4) if staying[at] < waiting[at] else np.uint8(0))
            next_token[at] = min(entering, staying[at]) + said[at]
            next_blank[at] = min(staying[at], waiting[at]) + silence
        leaving, left = NEVER, 0
        for word in range(words):
            resuming = in_gap[word] - gain + said[edges[word]]
            if resuming < next_token[edges[word]]:
                next_token[edges[word]] = resuming
                steps[edges[word]] |= 3
        for word in range(1, words + 1):
            cost = next_token[edges[word] - 1 - spaces] + toll
            if cost < leaving:
                leaving, left = cost, word
            if leaving < in_gap[word]:
                in_gap[word], left_from[time, word] = leaving, left
    return _traced(came, left_from, edges, spaces)


@compiled
def _traced(came: np.ndarray, left_from: np.ndarray, edges: np.ndarray, spaces: int) -> np.ndarray:
    path, found = np.zeros((len(edges), 4), np.int64), 0
    word, at, is_gap, is_blank = len(edges) - 1, 0, True, False
    for time in range(len(came) - 1, -1, -1):
        if is_gap:
            if not left_from[time, word]:
                continue
            word = left_from[time, word] - 1
            at, is_gap, is_blank = edges[word + 1] - 1 - spaces, False, False
        step = came[time, at]
        if is_blank:
            is_blank = step < 4
            continue
        if at == edges[word + 1] - 1 - spaces and not path[found, 2]:
            path[found, 2] = time + 1
        if step & 3:
            is_gap, is_blank = step & 3 == 3, step & 3 == 1
            if at == edges[word]:
                path[found, 0], path[found, 1], path[found, 3] = word, time, not is_gap
                found, word = found + 1, word - (not is_gap)
            at -= 1
    return path[:found]
