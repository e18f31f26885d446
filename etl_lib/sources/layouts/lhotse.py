"""Lhotse: recordings with supervisions, or cuts of one recording each. An utterance is a supervision."""

import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources import kept
from etl_lib.sources.listed import Entry, Listed, from_list, malformed
from etl_lib.sources.tabular.headers import own_columns
from etl_lib.sources.tabular.json_lines import JSON_NAME, NOT_AN_OBJECT, objects, scalars, text_of
from etl_lib.sources.tabular.lines import files_that_fit, head
from etl_lib.sources.tree import Tree

SIGN = "recordings and supervisions, or cuts, as .jsonl or .jsonl.gz"
USUAL = r"(recordings|cuts|feats|features)[^/]*\.jsonl?(\.gz)?$"
_KEYS = {
    "cuts": {"supervisions"},
    "recordings": {"sources", "sampling_rate"},
    "supervisions": {"recording_id", "start"},
}
_ROUNDING = 1e-3  # seconds
_MISSHAPEN = (AttributeError, KeyError, OverflowError, TypeError, ValueError)
_NOT_LHOTSE = "It lacks a field that Lhotse writes, or has one of another type. Write the manifest again."

Row = dict[str, Any]
Found = tuple[Entry, Row]  # an utterance, and its fields that may be kept


class _Recording(NamedTuple):
    files: tuple[tuple[str, tuple[int, ...]], ...]  # each path, with the channels that it holds
    duration: float
    refusal: str | None  # why it cannot be read


def find(tree: Tree) -> list[str]:
    found = files_that_fit(tree, tree.lists(JSON_NAME), lambda path: bool(_kind(tree, path)))
    # A plain table may have a column recording_id too.
    is_alone = all(_kind(tree, path) == "supervisions" and not _partners(tree, path, "recordings") for path in found)
    return [] if is_alone and not any("supervisions" in path for path in found) else found


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    kinds = {kind: [path for path in found if _kind(tree, path) == kind] for kind in _KEYS}
    if tree.list_file and kinds["recordings"]:
        kinds["supervisions"] = _partners(tree, tree.list_file, "supervisions")
    if not kinds["supervisions"] and not kinds["cuts"]:
        raise DataError(f"{tree.store.uri(found[0])}: no supervisions lie beside these recordings. Add them there.")
    for path in kinds["supervisions"]:
        yield _supervisions(tree, path)
    if not kinds["supervisions"]:  # else the cuts were made from them, and would only repeat them
        yield from (Listed(from_list(path, _once(_entries(tree, path, _cut))), path) for path in kinds["cuts"])


def _kind(tree: Tree, path: str) -> str | None:
    keys = set(re.findall(r'"(\w+)"\s*:', "".join(head(tree, path))))
    return next((kind for kind, needed in _KEYS.items() if needed <= keys and "audio_filepath" not in keys), None)


def _partners(tree: Tree, path: str, kind: str) -> list[str]:
    """Return the file of that kind whose name matches this one's, or else all of that kind in its folder."""
    folder, name = posixpath.split(path)
    beside = [other for other in tree.matching(JSON_NAME).to_pylist() if posixpath.dirname(other) == folder]
    fitting = files_that_fit(tree, beside, lambda other: _kind(tree, other) == kind)
    twin = posixpath.join(folder, re.sub("recordings|supervisions", kind, name))
    return [twin] if twin in fitting else fitting


def _supervisions(tree: Tree, path: str) -> Listed:
    if not (partners := _partners(tree, path, "recordings")):
        raise DataError(f"{tree.store.uri(path)}: no recordings lie beside these supervisions. Add them there.")
    recordings: dict[str, _Recording] = {}
    tree.account.lists |= {partner: {} for partner in partners}
    for _, row in (numbered for partner in partners for numbered in objects(tree, partner)):
        try:
            recordings.setdefault(text_of((row or {})["id"]), _recording(row or {}))
        except _MISSHAPEN:
            continue  # its supervisions get the reject

    def entries(line: int, row: Row) -> list[Found]:
        if recording := recordings.get(text_of(row["recording_id"])):
            return [(_entry(line, row, recording, 0), _custom(row))]
        detail = f"Its recording is absent from {partners[0]}, or malformed there. Correct that file."
        return [(Entry(line, id=text_of(row["id"]), reason=Reason.MISSING_AUDIO, detail=detail), _custom(row))]

    return Listed(from_list(path, _entries(tree, path, entries)), path)


def _entries(tree: Tree, path: str, convert: Callable[[int, Row], list[Found]]) -> Iterator[Entry]:
    @lru_cache(maxsize=64)
    def keys_for(names: tuple[str, ...]) -> dict[str, str]:
        return {key: names[place] for key, place in kept.choose(tree, path, names).items()}

    tree.account.lists[path] = {}
    for line, row in objects(tree, path):
        try:
            found = [(malformed(line, NOT_AN_OBJECT), {})] if row is None else convert(line, row)
        except _MISSHAPEN:
            found = [(malformed(line, _NOT_LHOTSE), {})]
        for entry, fields in found:
            yield _with_raw_text(tree, entry, fields)._replace(kept=scalars(fields, keys_for(tuple(fields))))


def _with_raw_text(tree: Tree, entry: Entry, custom: Row) -> Entry:
    """Add the transcript as typed, which the product's own export has among a supervision's custom fields."""
    raw_text, chosen = custom.get("raw_text"), tree.settings.text_column
    if not isinstance(raw_text, str) or not own_columns(list(custom)) or chosen == "text":
        return entry
    return entry._replace(text=raw_text) if chosen == "raw_text" else entry._replace(raw_text=raw_text)


def _custom(row: Row) -> Row:
    """Return the custom fields of a cut or a supervision, and the latter's gender."""
    custom = row["custom"] if isinstance(row.get("custom"), dict) else {}
    return custom | {"gender": row["gender"]} if row.get("gender") else custom


def _once(entries: Iterable[Entry]) -> Iterator[Entry]:
    """Yield each supervision once, though Lhotse repeats it in every cut that it overlaps."""
    seen = set()
    for entry in entries:
        if (key := hash(entry[1:-1])) not in seen or entry.reason:
            seen.add(key)
            yield entry


def _cut(line: int, cut: Row) -> list[Found]:
    name = text_of(cut["id"])
    if not cut.get("recording"):
        detail = "It is a mixed or padding cut, or has features only. Give cuts of one recording."
        return [(malformed(line, detail, name), _custom(cut))]
    if not cut["supervisions"]:
        detail = "The cut has no supervision. Add one."
        return [(Entry(line, id=name, reason=Reason.MISSING_TRANSCRIPT, detail=detail), _custom(cut))]
    recording, inherited = _recording(cut["recording"]), {"id": name, "channel": cut.get("channel")}
    return [
        (_entry(line, inherited | supervision, recording, float(cut["start"])), _custom(cut) | _custom(supervision))
        for supervision in cut["supervisions"]
    ]


def _recording(row: Row) -> _Recording:
    sources, refusal = row["sources"], None
    if any(source["type"] not in ("file", "url") for source in sources):
        refusal = "Its recording is not a file, and commands are never run. Save the audio as files."
    elif any(transform["name"] != "Resample" for transform in row.get("transforms") or ()):
        refusal = "Its recording has transforms, which are not applied. Give the manifests from before augmentation."
    files = tuple((text_of(source["source"]), tuple(map(_whole, source["channels"]))) for source in sources)
    return _Recording(() if refusal else files, float(row["duration"]), refusal)


def _whole(number: str) -> int:
    return int(float(number))


def _entry(line: int, supervision: Row, recording: _Recording, offset: float) -> Entry:
    cells: Row = {name: text_of(supervision.get(name)) for name in ("id", "text", "speaker", "language")}
    if recording.refusal:
        return Entry(line, **cells, reason=Reason.UNREADABLE, detail=recording.refusal)
    stated = supervision.get("channel") or "0"
    wanted = set(map(_whole, stated if isinstance(stated, list) else [stated]))
    for audio, channels in recording.files:
        if wanted == set(channels):
            cells["audio"] = audio
        elif len(wanted) == 1 and wanted <= set(channels):
            cells |= {"audio": audio, "channel": str(channels.index(min(wanted)))}
    if "audio" not in cells:
        detail = "Its channels are not one channel, or all channels, of one file. Choose one channel."
        return Entry(line, **cells, reason=Reason.BAD_SEGMENT, detail=detail)
    start, duration = offset + float(supervision["start"]), float(supervision["duration"])
    if not (abs(start) < _ROUNDING and abs(duration - recording.duration) < _ROUNDING):
        cells |= {"start": f"{start:.6f}", "duration": f"{duration:.6f}"}
    return Entry(line, **cells)
