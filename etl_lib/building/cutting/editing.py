"""Which of a recording's cuts still hold after its text has been edited. It needs no audio."""

from collections.abc import Sequence
from difflib import SequenceMatcher
from itertools import accumulate, pairwise
from typing import NamedTuple

_MOST_CORRECTED = 3  # words of a piece that keeps its times
_ROOM_SECONDS = 1  # with less between two pieces, words that are added there must be spoken in one of them


class Span(NamedTuple):
    """A stretch of a recording, and the words that go with it."""

    start: float  # in seconds
    end: float
    first: int  # the position of its first word in the text
    last: int  # and of the one after its last
    is_piece: bool = True  # or else it is left out


def still_cut(whole: Span, spans: Sequence[Span], before: Sequence[str], now: Sequence[str]) -> list[Span]:
    """Return those spans of the words `before` that hold for the words `now`, with their positions among those."""
    earliest, latest, changed = _follow(before, now)
    kept = [whole._replace(end=whole.start, last=0), whole._replace(start=whole.end, first=whole.last)]
    for span in spans:
        if span.first in latest and span.last in earliest:
            first, last = latest[span.first], max(earliest[span.last], latest[span.first])
            edits = changed[span.last] - changed[span.first] + max(last - first - (span.last - span.first), 0)
            if (edits <= _MOST_CORRECTED and first < last) if span.is_piece and span.first < span.last else not edits:
                kept.insert(-1, span._replace(first=first, last=last))
    # Words that have no span are sought between their neighbours, and in a neighbour that was left out or is very near.
    opened = set[Span]()
    for pair in (pair for pair in pairwise(kept) if pair[0].last < pair[1].first):
        left_out = [span for span in pair if not span.is_piece]
        opened.update(left_out or (pair if pair[1].start - pair[0].end < _ROOM_SECONDS else ()))
    return [span for span in kept[1:-1] if span not in opened]


def _follow(before: Sequence[str], now: Sequence[str]) -> tuple[dict[int, int], dict[int, int], list[int]]:
    """Return where each place between two old words is now, and how many words have changed before each place.

    A place has an earliest and a latest position, which differ if words were added there. In a rewrite it has none.
    """
    head = _in_common(before, now)
    tail = _in_common(before[head:][::-1], now[head:][::-1])
    pairs = [(at, at) for at in range(head + 1)]
    is_changed = [False] * len(before)
    matcher = SequenceMatcher(None, before[head : len(before) - tail], now[head : len(now) - tail])
    for kind, *edges in matcher.get_opcodes():
        old, old_end, new, new_end = (head + edge for edge in edges)
        is_changed[old:old_end] = [kind != "equal"] * (old_end - old)
        if old_end - old == new_end - new or kind == "delete":
            pairs += [(at, min(new + at - old, new_end)) for at in range(old, old_end)]
        pairs.append((old_end, new_end))
    pairs += [(len(before) - back, len(now) - back) for back in range(tail, -1, -1)]
    return dict(reversed(pairs)), dict(pairs), list(accumulate(is_changed, initial=0))


def _in_common(one: Sequence[str], other: Sequence[str]) -> int:
    """Count the words with which both begin."""
    differing = (at for at, (word, its) in enumerate(zip(one, other, strict=False)) if word != its)
    return next(differing, min(len(one), len(other)))
