"""Many small byte ranges, read in few requests."""

from collections.abc import Sequence
from typing import NamedTuple

from etl_lib.storage.store import Store
from etl_lib.threads import ordered_map


class Range(NamedTuple):
    path: str
    start: int
    end: int


def read_ranges(store: Store, ranges: Sequence[Range], max_gap: int = 0) -> list[memoryview]:
    """Return the bytes of each range, in the order given. Ranges at most `max_gap` apart share a request.

    A range past its file's end comes back short. A missing file raises FileNotFoundError with its path.
    """
    requests: list[Range] = []
    served_by = [0] * len(ranges)
    for place in sorted(range(len(ranges)), key=ranges.__getitem__):
        wanted = ranges[place]
        if requests and (last := requests[-1]).path == wanted.path and wanted.start - last.end <= max_gap:
            requests[-1] = last._replace(end=max(last.end, wanted.end))
        else:
            requests.append(wanted)
        served_by[place] = len(requests) - 1

    def read(request: Range) -> memoryview:
        try:
            return memoryview(store.read(*request))
        except FileNotFoundError:
            raise FileNotFoundError(request.path) from None

    answers = list(ordered_map(read, requests, min(store.parallel_requests, len(requests))))
    return [
        answers[number][wanted.start - requests[number].start : wanted.end - requests[number].start]
        for wanted, number in zip(ranges, served_by, strict=True)
    ]
