"""Whether a run needs a new listener, and which transcripts each utterance is heard against."""

from importlib.util import find_spec

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import codes, equals, with_columns
from etl_lib.catalog.version import Listener, Part, Version
from etl_lib.columns.function import DECOYS, LISTENING, NEIGHBOURS
from etl_lib.columns.keys import hash_names

LEAST_SECONDS = 600  # of speech, for a first listener
MOST_SECONDS = 8 * 3600  # that a listener learns from

_GROWTH = 4  # with this many times the speech, a new listener is clearly better
_GROWTH_IF_DEAF = 1.5


def can_learn() -> bool:
    return find_spec("tensorflow") is not None


def made_for(version: Version) -> str:
    """What a listener depends on, beside the speech that it learnt from."""
    return f"{hash_names([repr((LISTENING.key(version), version.settings.features.analysis))])[0]:016x}"


def listener_of(version: Version) -> Listener | None:
    """The stored one, unless the features or the recipe have changed since."""
    return version.listener if version.listener and version.listener.made_for == made_for(version) else None


def needs_new_listener(version: Version, new_seconds: float = 0) -> bool:
    """`new_seconds` have new audio or text, which may be the correction that a deaf listener was waiting for."""
    seconds, listener = sum(part.seconds for part in version.parts), listener_of(version)
    if not version.settings.checks.listen or seconds < LEAST_SECONDS or not can_learn():
        return False
    if not listener:
        return True
    if listener.file:
        return min(seconds, MOST_SECONDS) >= _GROWTH * listener.seconds
    return max(seconds, listener.seconds + new_seconds) >= _GROWTH_IF_DEAF * listener.seconds


def has_yet_to_listen(version: Version) -> bool:
    """Whether a build would listen to something, even if its source were unchanged."""
    listener = listener_of(version)
    can_hear = version.settings.checks.listen and listener and listener.file
    return needs_new_listener(version) or bool(can_hear and any(is_waiting(part, [""]) for part in version.parts))


def waiting_fits(new_listener: bool) -> list[str]:
    """The rows with these are listened to. What one listener could not tell is put only to a new one."""
    return ["", "unsure"] if new_listener else [""]


def is_waiting(part: Part, fits: list[str]) -> bool:
    return part.accepted > sum(count for fit, count in (part.fits or {}).items() if fit not in fits)


def with_rivals(rows: pa.Table) -> pa.Table:
    """All of a part's rows, each with the texts of its DECOYS and NEIGHBOURS. Where there is none, it is empty."""
    texts = pa.concat_arrays([rows["text"].combine_chunks(), pa.array([""], rows["text"].type)])
    rivals = dict(zip(DECOYS, _decoys(rows), strict=True))
    origin = pc.extract_regex(rows["origin"], r"(?s)^(?P<file>.*?)(?P<line>\d{0,15})$")
    line = pc.utf8_lpad(pc.struct_field(origin, "line"), 15, "0")
    keys = pa.table({"file": pc.struct_field(origin, "file"), "line": line})
    order = np.asarray(pc.sort_indices(keys, [("file", "ascending"), ("line", "ascending")]), np.int64)
    for shift, name in NEIGHBOURS.items():
        rivals[name] = _at(order, np.argsort(order) + shift, len(rows))
    return with_columns(rows, pa.table({name: texts.take(at) for name, at in rivals.items()}))


def _decoys(rows: pa.Table) -> list[np.ndarray]:
    """For each decoy, the row that has its text: the distinct texts of one language that are nearest in length."""
    (text, texts), language = codes(rows["text"]), codes(rows["language"])[0]
    usable = (~equals(rows["text"], "")).nonzero()[0]
    firsts = usable[np.unique(text[usable], return_index=True)[1]]
    # By a hash within each length, since texts that sort together begin alike.
    lengths, hashes = np.asarray(pc.utf8_length(rows["text"])), hash_names(texts)[text]
    order = firsts[np.lexsort((hashes[firsts], lengths[firsts], language[firsts]))]
    rank = np.zeros(len(texts), np.int64)
    rank[text[order]] = np.arange(len(order))
    start = (rank[text] - 1).clip(0, max(len(order) - len(DECOYS) - 1, 0))
    return [_at(order, start + step + (start + step >= rank[text]), len(rows)) for step in range(len(DECOYS))]


def _at(values: np.ndarray, positions: np.ndarray, outside: int) -> np.ndarray:
    return np.append(values, outside)[np.where((positions < 0) | (positions >= len(values)), len(values), positions)]
