"""Stretches of a recording: what is left of some without others, and whether a cut takes in one of them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple, Self

ENDLESS = 1e9  # seconds; stands for a file's end
EDGE_SECONDS = 0.3  # cuts are often padded by this much, which gives them a neighbour's silence and none of its words
_SHORTEST = 0.05  # seconds


class Stretch(NamedTuple):
    start: float = 0
    end: float = ENDLESS
    channel: int = -1  # -1 is all of them

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> Self:
        """Return the stretch that a row of a listing or of the index covers."""
        return cls(row["start"], row["end"] if row["end"] >= 0 else ENDLESS, row["channel"])

    def shared_seconds(self, other: Self) -> float:
        if self.channel != other.channel and min(self.channel, other.channel) >= 0:
            return 0
        return max(0, round(min(self.end, other.end) - max(self.start, other.start), 6))

    def reaches(self, other: Self) -> bool:
        """Tell whether the two share more than an edge, or more than half of either."""
        return self.shared_seconds(other) > min(EDGE_SECONDS, *((end - start) / 2 for start, end, _ in (self, other)))


def without(stretches: Iterable[Stretch], others: Iterable[Stretch]) -> set[Stretch]:
    """Return the pieces of the stretches that none of the others covers."""
    left = set(stretches)
    for other in set(others):
        for cut in [stretch for stretch in left if stretch.shared_seconds(other)]:
            pieces = cut._replace(end=other.start), cut._replace(start=other.end)
            left = left - {cut} | {piece for piece in pieces if piece.end - piece.start >= _SHORTEST}
    return left
