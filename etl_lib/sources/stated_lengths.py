"""Which rows' stated durations are worth holding against their files. Opening every file would cost too much."""

from collections import defaultdict

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import equals
from etl_lib.sources.cells import numbers

_EACH_KIND = 64  # of the rows of each kind of file
_MOST_KINDS = 4


class StatedLengths:
    """This keeps the whole files with the most bytes for each stated second: too short a duration shows there."""

    def __init__(self) -> None:
        self._kinds: dict[str, list[tuple[float, str, float, str]]] = defaultdict(list)

    def add(self, piece: pa.Table) -> None:
        piece = piece.select(["audio", "origin", "size", "start", "duration"]).filter(pc.equal(piece["reason"], ""))
        stated, size = numbers(piece["duration"], 0), np.array(piece["size"])
        density = size / np.where(stated > 0, stated, np.inf) * equals(piece["start"], "")
        kinds = pc.dictionary_encode(pc.utf8_slice_codeunits(piece["audio"], -3).combine_chunks())
        for number, kind in enumerate(kinds.dictionary[:100].to_pylist()):
            rows = np.flatnonzero((np.array(kinds.indices) == number) & (density > 0))
            rows = rows[np.argsort(-density[rows], kind="stable")[:_EACH_KIND]]
            audio, origins = (piece[name].take(rows).to_pylist() for name in ("audio", "origin"))
            found = zip(density[rows].tolist(), audio, stated[rows].tolist(), origins, strict=True)
            self._kinds[kind] = sorted([*self._kinds[kind], *found], key=lambda suspect: -suspect[0])[:_EACH_KIND]

    def suspects(self) -> list[tuple[str, float, str]]:
        """Return the audio, stated seconds and origin of each file that is worth opening."""
        commonest = sorted(self._kinds, key=lambda kind: (-len(self._kinds[kind]), kind))[:_MOST_KINDS]
        return [suspect[1:] for kind in commonest for suspect in self._kinds[kind]]
