"""Many records at once, as columns. The bytes are those of `example`, with no Python work for each value."""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import google_crc32c
import numpy as np
import pyarrow as pa

from etl_lib.records import wire
from etl_lib.records import wire_arrays as arrays
from etl_lib.records.example import (
    BYTES,
    FEATURE_LISTS,
    FEATURES,
    FLOATS,
    INTEGERS,
    ITEM,
    KEY,
    NOT_AN_EXAMPLE,
    UNPACKED,
    VALUE,
)
from etl_lib.records.framing import DamagedRecord, header, mask
from etl_lib.records.wire_arrays import Malformed, Spans
from etl_lib.storage import Bytes


class Values(NamedTuple):
    """This holds one feature of many records."""

    flat: pa.Array  # int64, float32 or large_binary: all records' values, one after another
    counts: np.ndarray  # how many each record has
    step: int | None = None  # for a feature list: how many each step has, or 1 if that varies


class BadRow(DamagedRecord):
    def __init__(self, row: int, problem: str) -> None:
        super().__init__(problem)
        self.row = row


def encode(columns: Mapping[str, Values]) -> pa.Array:
    """Return each row's payload: a SequenceExample if any column has steps, and otherwise an Example."""
    context = [
        _entries(name, _features(values.flat, values.counts)) for name, values in columns.items() if not values.step
    ]
    lists = [_entries(name, _steps(values, values.step)) for name, values in columns.items() if values.step]
    head = arrays.field(FEATURES, arrays.joined(*context)) if context else b"".join(wire.field(FEATURES, []))
    return arrays.joined(head, arrays.field(FEATURE_LISTS, arrays.joined(*lists))) if lists else head


def frame(payloads: pa.Array) -> memoryview:
    """Return the payloads as they lie in a TFRecord file."""
    sizes, size_of = np.unique(np.diff(arrays.buffers_of(payloads)[1]), return_inverse=True)
    headers = pa.array([header(size) for size in sizes.tolist()], arrays.BINARY).take(size_of)
    checksums = np.fromiter(map(google_crc32c.value, payloads.to_pylist()), np.uint64, len(payloads))
    footers = arrays.strings(mask(checksums).astype("<u4").view(np.uint8), 4 * np.arange(len(payloads) + 1))
    return arrays.buffers_of(arrays.joined(headers, payloads, footers))[0].data


def _entries(name: str, values: pa.Array) -> pa.Array:
    return arrays.field(ITEM, arrays.joined(b"".join(wire.field(KEY, [name.encode()])), arrays.field(VALUE, values)))


def _steps(values: Values, step: int) -> pa.Array:
    features = _features(values.flat, np.full(len(values.flat) // step, step))
    return arrays.grouped(arrays.field(ITEM, features), arrays.offsets_of(values.counts // step))


def _features(flat: pa.Array, counts: np.ndarray) -> pa.Array:
    offsets = arrays.offsets_of(counts)
    if flat.type == arrays.BINARY:
        return arrays.field(BYTES, arrays.grouped(arrays.field(ITEM, flat), offsets))
    if flat.type == pa.float32():
        return arrays.field(FLOATS, arrays.field(ITEM, arrays.strings(flat.to_numpy().view(np.uint8), 4 * offsets)))
    return arrays.field(INTEGERS, arrays.field(ITEM, arrays.grouped(arrays.varints(flat.to_numpy()), offsets)))


def decode(payloads: Sequence[Bytes], wanted: Collection[str] | None = None) -> dict[str, Values]:
    """Return the features and feature lists that any of the records has.

    One of no kind has a `flat` of Arrow's null type.

    A record that lacks one has no values of it. Raises BadRow.
    """
    data = np.frombuffer(b"".join([*payloads, arrays.SLACK]), np.uint8)
    edges = arrays.offsets_of(np.fromiter(map(len, payloads), np.int64, len(payloads)))
    columns: dict[str, Values] = {}
    try:
        halves = arrays.fields(data, Spans(edges[1:], edges[1:], edges[:-1], edges[1:]))
        for half in (FEATURES, FEATURE_LISTS):
            for name, values in _decode_map(data, halves.where(halves.tag == half), wanted).items():
                if name in columns:
                    raise BadRow(0, f"{name!r} is both a feature and a feature list, in this record or ones after it")
                columns[name] = _decode_column(data, name, values, len(payloads), has_steps=half == FEATURE_LISTS)
    except Malformed as fault:
        raise BadRow(int(np.searchsorted(edges, fault.at, "right")) - 1, NOT_AN_EXAMPLE) from None
    return columns


def _inside(data: np.ndarray, messages: Spans, *tags: int) -> Spans:
    """Return the messages' fields that have one of the tags. Each belongs to its message's owner."""
    found = arrays.fields(data, messages)
    if not (chosen := np.isin(found.tag, tags, kind="sort")).all():
        found = found.where(chosen)
    return found._replace(owner=messages.owner[found.owner])


def _last_of_each(owners: np.ndarray) -> np.ndarray:
    return np.diff(owners, append=-1) != 0


def _decode_map(data: np.ndarray, maps: Spans, wanted: Collection[str] | None) -> dict[str, Spans]:
    """Return, for each key, its values' messages, owned by their records.

    Of a key that a record has twice, the last counts.
    """
    entries = _inside(data, maps, ITEM)
    inside = arrays.fields(data, entries)
    keys, values = inside.where(inside.tag == KEY), inside.where(inside.tag == VALUE)
    keys = keys.where(_last_of_each(keys.owner))
    names, found = keys.read(data).dictionary_encode(), {}
    for number, raw in enumerate(names.dictionary.to_pylist()):
        named = keys.owner[names.indices.to_numpy() == number]
        try:
            name = raw.decode()
        except UnicodeDecodeError:
            raise Malformed(int(entries.start[named[0]])) from None
        if wanted is None or name in wanted:
            counts = np.zeros(len(entries.owner), bool)
            counts[named[_last_of_each(entries.owner[named])]] = True
            chosen = values.where(counts[values.owner])
            found[name] = chosen._replace(owner=entries.owner[chosen.owner])
    return found


def _decode_column(data: np.ndarray, name: str, messages: Spans, rows: int, has_steps: bool) -> Values:
    features = _inside(data, messages, ITEM) if has_steps else messages
    lists = _inside(data, features._replace(owner=np.arange(len(features.owner))), BYTES, FLOATS, INTEGERS)
    if not len(lists.tag):
        return Values(pa.nulls(0), np.zeros(rows, np.int64), 1 if has_steps else None)
    kind = int(lists.tag[0])
    if (others := lists.owner[lists.tag != kind]).size:
        raise BadRow(int(features.owner[others[0]]), f"{name!r} holds another kind of value than it did before")
    runs = _inside(data, lists, ITEM, UNPACKED[kind])
    flat, counts = _decode_runs(data, runs, kind)
    sizes = np.bincount(runs.owner, counts, len(features.owner)).astype(np.int64)
    step = (max(int(sizes[0]), 1) if (sizes == sizes[0]).all() else 1) if has_steps else None
    return Values(flat, np.bincount(features.owner, sizes, rows).astype(np.int64), step)


def _decode_runs(data: np.ndarray, runs: Spans, kind: int) -> tuple[pa.Array, np.ndarray]:
    """Return all the values, and how many each run has."""
    content, sizes = runs.read(data), runs.end - runs.start
    if kind == BYTES:
        return content, np.ones(len(sizes), np.int64)
    packed, offsets = arrays.buffers_of(content)
    cut = sizes % 4 != 0 if kind == FLOATS else (sizes > 0) & (data[runs.end - 1] > 127)
    if cut.any():
        raise Malformed(int(runs.start[cut][0]))
    if kind == FLOATS:
        return pa.array(packed.view("<f4")), sizes // 4
    ends = np.flatnonzero(packed < 128) + 1
    values, _, sound = arrays.read_varints(packed, np.append(0, ends)[:-1])
    if not sound.all():
        raise Malformed(int(runs.start[np.searchsorted(offsets, ends[~sound][0]) - 1]))
    return pa.array(values.view(np.int64)), np.diff(np.searchsorted(ends, offsets, "right"))
