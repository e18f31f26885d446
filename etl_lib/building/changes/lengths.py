"""How long audio lasts, by its files' headers."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa

from etl_lib.arrow import values_of
from etl_lib.audio.decode import probe_seconds
from etl_lib.columns.clips import open_audio
from etl_lib.schema.findings import Notice
from etl_lib.storage.archives import Archives
from etl_lib.threads import ordered_map
from etl_lib.wording import plural

_HEADERS_READ = 128
# A duration is clearly short past both. Rounding, and an MP3's padding, stay well within them.
_SHORT_SECONDS, _SHORT_SHARE = 0.5, 0.1


def estimate_seconds(rows: pa.Table, archives: Archives) -> float:
    """Add up the segments' lengths, and estimate those of whole files from their sizes and a sample of headers."""
    start, end, size = (np.asarray(rows[name]) for name in ("start", "end", "size"))
    whole = (end < 0).nonzero()[0]
    near = whole[np.fromiter(map(archives.is_near, values_of(rows["audio"].take(whole))), bool)]
    sample = near[:: max(1, -(-len(near) // _HEADERS_READ))]
    lengths = np.array(_probed(rows["audio"].take(sample).to_pylist(), archives))
    per_byte = (lengths - start[sample]).clip(0).sum() / max(size[sample].sum(), 1)
    return float((end - start)[end >= 0].sum() + per_byte * size[whole].sum())


def short_durations(stated: Sequence[tuple[str, float, str]], archives: Archives) -> Iterator[Notice]:
    """Warn of stated durations that are clearly short. Each row gives its audio, its stated seconds and its origin."""
    stated = [row for row in stated if archives.is_near(row[0])]
    short = [
        (length - seconds, origin, seconds, length)
        for (_, seconds, origin), length in zip(stated, _probed([row[0] for row in stated], archives), strict=True)
        if length - seconds > max(_SHORT_SECONDS, _SHORT_SHARE * length)
    ]
    if short:
        _, origin, seconds, length = max(short)
        message = (
            f"The duration of at least {plural(len(short), 'row')} is clearly shorter than its file, such as "
            f"{seconds:g} s of {length:.1f} s at {origin}. All of the file was read, but NeMo reads only that much. "
            "Set source.cut_to_duration=true to do as NeMo does, or correct the durations."
        )
        yield Notice(check="short_durations", topic="durations", message=message)


def _probed(uris: Sequence[str], archives: Archives) -> list[float]:
    return list(ordered_map(partial(_probe, archives), uris, 8))


def _probe(archives: Archives, uri: str) -> float:
    with suppress(FileNotFoundError), open_audio(uri, archives) as file:
        return probe_seconds(file) or 0
    return 0
