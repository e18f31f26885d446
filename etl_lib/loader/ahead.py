"""Fetches one rank's records of a windowed epoch in spans, a request each, and holds them until their steps come."""

import os
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from etl_lib.loader.reader import RecordReader
from etl_lib.loader.shared_spans import LABEL_BYTES, SharedSpans, shared_spans
from etl_lib.loader.window import WindowPlan
from etl_lib.loader.workers import siblings
from etl_lib.threads import map_ahead

_MOST_GAP = 2**19  # reading through this many unwanted bytes costs about what another request would
_REQUESTS = 16  # in flight
_REACH = 32  # threads and a DataLoader's workers ask for steps out of turn, but by less than this
_STEPS_TO_FOLLOW = 5  # after a jump, a window is worth fetching only once this many have been asked for in order

Held = dict[int, bytes]  # by row


class _Spans:
    """Groups a rank's records from step `first` on into spans, which are runs of bytes that one request fetches.

    Rows are numbered in the order of their use, and spans in the order in which they are first needed.
    """

    def __init__(self, plan: WindowPlan, rank: int, reader: RecordReader, first: int) -> None:
        start, end = plan.start[first:] + rank, np.minimum(plan.end[first:], len(plan.items))
        counts = np.maximum(-((start - end) // plan.world_size), 0)
        self.first, self._bounds = first, np.append(0, np.cumsum(counts))
        within = np.arange(self._bounds[-1]) - np.repeat(self._bounds[:-1], counts)
        slots = np.repeat(start, counts) + within * plan.world_size
        self._reader, self._items, run = reader, plan.items[slots], plan.run[slots]

        offset, size = reader.offset[self._items], reader.length[self._items]
        self._rows = rows = np.lexsort((offset, run))
        opens = np.ones(len(rows), bool)
        opens[1:] = (np.diff(run[rows]) != 0) | (np.diff(offset[rows]) - size[rows[:-1]] > _MOST_GAP)
        edges = np.flatnonzero(opens)
        first_row = np.minimum.reduceat(rows, edges)
        order = np.argsort(first_row)
        self._edges = np.stack([edges, np.append(edges, len(rows))[1:]], axis=1)[order]

        # A window's first steps need nearly all of its spans. Find the most bytes that any step needs to have
        # been fetched and not yet used, and always keep that many. The next window then arrives while this one is used.
        self._before = fetched = np.append(0, np.cumsum(np.add.reduceat(size[rows], edges)[order]))
        used = np.append(0, np.cumsum(size))[self._bounds[:-1]]
        needed = fetched[np.searchsorted(first_row[order], self._bounds[1:])]
        self._due = np.searchsorted(fetched, used + (needed - used).max(initial=0), "right") - 1

    def __len__(self) -> int:
        return len(self._edges)

    def rows(self, step: int) -> range:
        return range(*self._bounds[step - self.first : step - self.first + 2])

    def due(self, step: int) -> int:
        """Return how many spans are to have come by this step."""
        return int(self._due[step - self.first])

    def fetching(self, shared: SharedSpans | None) -> Iterator[Held]:
        # Passes that go on at once, as over two datasets, start at different places in the shared file.
        start = int.from_bytes(self._reader.label(self._items[:1])[:4]) if shared and len(self) else 0
        positions = (start + self._before[:-1] + LABEL_BYTES * np.arange(len(self))).tolist()
        spans = zip((self._rows[slice(*edges)] for edges in self._edges), positions, strict=True)
        return map_ahead(partial(_fetch, self._reader, self._items, shared), spans, _REQUESTS, _REQUESTS, wait=False)


def _fetch(reader: RecordReader, items: np.ndarray, shared: SharedSpans | None, span: tuple[np.ndarray, int]) -> Held:
    rows, position = span
    fetch = partial(reader.read_span, own := items[rows])
    records = shared.get(position, reader.label(own), reader.length[own].tolist(), fetch) if shared else fetch()
    return dict(zip(rows.tolist(), records, strict=True))


@dataclass
class _Pass:
    spans: _Spans
    coming: Iterator[Held]
    oldest: int  # the steps before it were taken or passed over
    latest: int
    fetched: int = 0
    held: Held = field(default_factory=dict)
    taken: set[int] = field(default_factory=set)
    process: int = field(default_factory=os.getpid)

    def expects(self, step: int) -> bool:
        return self.oldest <= step <= self.latest + _REACH and step not in self.taken

    def take(self, step: int) -> list[bytes]:
        while self.fetched < self.spans.due(step):
            self.held |= next(self.coming)
            self.fetched += 1
        self.taken.add(step)
        self.latest = max(self.latest, step)
        while self.oldest < step - _REACH:  # another worker took it
            for row in () if self.oldest in self.taken else self.spans.rows(self.oldest):
                del self.held[row]
            self.taken.discard(self.oldest)
            self.oldest += 1
        return [self.held.pop(row) for row in self.spans.rows(step)]


class ReadAhead:
    """Fetches records before their steps come.

    It follows whoever asks for the steps roughly in order, from any thread, and starts again after a jump.
    """

    def __init__(self, plan: WindowPlan, rank: int, reader: RecordReader, first: int) -> None:
        self._plan, self._rank, self._reader, self._first = plan, rank, reader, first
        self._pass: _Pass | None = None
        self._unexpected: list[int] = []  # the last steps asked for, while no pass expected them and they came in order
        self._locks: dict[int, threading.Lock] = {}  # by process, since a fork may copy one while it is held

    def __reduce__(self) -> tuple:
        return ReadAhead, (self._plan, self._rank, self._reader, self._first)

    def take(self, step: int) -> list[bytes]:
        """Return the step's records, unchecked; or none, if it is cheaper to read them one by one."""
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            current = self._pass if self._pass and self._pass.process == os.getpid() else None
            if not current and 0 <= step - self._first < _REACH:
                current = self._begin(self._first, step)
            elif not (current and current.expects(step)):
                follows = self._unexpected and 0 < step - self._unexpected[-1] <= _REACH
                self._unexpected = [*self._unexpected, step] if follows else [step]
                if len(self._unexpected) < _STEPS_TO_FOLLOW:
                    return []
                current = self._begin(step, step)
            self._pass, self._unexpected = None, []  # put back only after a success, so that a retry starts anew
            records = current.take(step)
            # A worker's pass ends at its own last step, though it holds records for the others' steps.
            is_over = (others := siblings()) and step + others.workers >= len(self._plan)
            self._pass = current if not is_over and (current.held or current.fetched < len(current.spans)) else None
            return records

    def _begin(self, first: int, step: int) -> _Pass:
        spans = _Spans(self._plan, self._rank, self._reader, first)
        others = siblings() if self._reader.is_remote else None
        return _Pass(spans, spans.fetching(shared_spans(others.name) if others else None), first, step)
