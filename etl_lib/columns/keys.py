"""A part's keys: the few narrow columns that checks across the whole dataset read.

Ids, speakers and transcripts are there only as hashes. The values of a kept column are there as text, if they are few,
and so are the commonest words that have notation.
"""

from collections import Counter
from collections.abc import Iterator
from enum import IntEnum
from functools import cache, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from etl_lib.arrow import among, codes, equals, flags, join, values_of, with_columns
from etl_lib.catalog.version import Partition, SplitRule
from etl_lib.columns.registry import FUNCTIONS
from etl_lib.schema.added import typed_text
from etl_lib.schema.hashes import hash_cells, hash_names
from etl_lib.schema.kept import filled_in
from etl_lib.schema.rows import AUDIO_LAYOUT, UNLABELLED
from etl_lib.settings import TextSettings
from etl_lib.text.notation import MAY_HAVE_NOTATION, notation_finder, spells_numbers

FEW_VALUES = 50  # a kept column with more, or with longer ones, is not summed by its values
_VALUE_CHARACTERS = 200
_WORD_BYTES = 12  # in a script without spaces, four characters
_ROWS_AT_ONCE = 2048  # their code points stay in the processor's cache
_NAME = pa.string()
_SUM = pa.struct([("name", _NAME), ("value", _NAME), ("utterances", pa.int64()), ("seconds", pa.float64())])
_NOTATION = pa.struct([("kind", pa.int8()), ("word", _NAME), ("times", pa.int64())])
_WORDS_A_NOTATION = 10
_DURATION = pa.struct([("seconds", pa.float32()), ("utterances", pa.int64())])
_PACE = pa.struct([("corpus", pa.uint64()), ("width", pa.int8()), ("rate", pa.float32()), ("utterances", pa.int64())])

KEYS = pa.schema(
    [
        ("part", pa.int64()),
        ("row", pa.int32()),  # in the part
        ("partition", _NAME),
        ("corpus", pa.uint64()),  # one language of one partition, with all dated partitions counting as one
        ("id_hash", pa.uint64()),
        ("samples", pa.uint64()),  # the first half of their hash
        ("sentence", pa.uint64()),  # a hash of the normalised text
        ("speaker", pa.uint64()),  # a hash; 0 if unknown
        ("split", _NAME),
        ("own_split", pa.bool_()),  # whether the corpus named the split
        ("placed_by", pa.int8()),  # a PlacedBy
        ("segment", pa.bool_()),  # whether it is only a stretch or a channel of its file
        ("recording", pa.uint64()),  # a hash of the file's path; 0 for a whole file with a known speaker
        ("file", pa.uint64()),  # a hash of the file's name and size, for bare audio and held-out segments; else 0
        ("cut_from", pa.uint64()),  # a hash of that id; 0 unless it is a stretch of the source's row
        ("cut_inputs", pa.uint64()),  # a hash that tells the recordings apart that were cut; else 0
        ("cut_seconds", pa.float64()),
        ("cut_silent", pa.float64()),
        ("reason", _NAME),
        ("seconds", pa.float64()),
        ("characters", pa.int32()),
        ("rate", pa.float32()),  # characters a second, to one decimal
        ("width", pa.int8()),  # bytes to a character, which tell the English rows of a mixed corpus from the Chinese
        ("one_word", pa.bool_()),
        ("markup", pa.int32()),  # how many notations its transcript has
        ("level", pa.float32()),
        ("tilt", pa.float32()),
        ("apart", pa.float32()),
        ("swing", pa.float32()),  # null if unknown
        ("arrival", pa.int32()),
        ("clipped", pa.float32()),
        ("source_rate", pa.int32()),
        *(field for function in FUNCTIONS for field in function.keys),
        ("vouched", pa.bool_()),  # whether a person has said to keep it
        ("lapsed", _NAME),
        ("warned", _NAME),
        ("pack", _NAME),
        ("block", _NAME),
        ("stored", pa.bool_()),  # whether its block holds the record as it should be now
        # In the part's first row alone: how often each code point occurs in its accepted text.
        ("alphabet", pa.list_(pa.struct([("point", pa.int32()), ("times", pa.int64())]))),
        # Likewise: how often each kind of notation occurs, by its word. An empty word stands for the rarer ones.
        ("notations", pa.list_(_NOTATION)),
        # Likewise: the accepted rows by each value of each kept column. One null value stands for too many.
        ("sums", pa.list_(_SUM)),
        # Likewise: how many accepted rows have each length, and each rate among their peers.
        ("durations", pa.list_(_DURATION)),
        ("paces", pa.list_(_PACE)),
    ]
)
_DISTINCT = ("id_hash", "samples", "sentence", "recording")


class PlacedBy(IntEnum):
    """What chose a row's split."""

    CORPUS = 0
    SPEAKER = 1
    RECORDING = 2  # or its id, if it has its file to itself
    SHARED_SPEAKER = 3  # its id, since the speakers were too few
    UTTERANCE = 4  # its id, as split.by asked
    NOTHING = 5  # it came as bare audio, which is for training or else unlabelled


def placed_by(rows: pa.Table, rule: SplitRule) -> np.ndarray:
    if rule.keeps_speakers_whole:
        is_shared = np.isin(hash_cells(rows["speaker"]), np.array(rule.shared or (), np.uint64))
        ways = np.where(is_shared, PlacedBy.SHARED_SPEAKER, PlacedBy.SPEAKER)
        ways[equals(rows["speaker"], "")] = PlacedBy.RECORDING
    else:
        ways = np.full(len(rows), PlacedBy[rule.by.upper()])
    ways[is_piece(rows) & (ways != PlacedBy.SPEAKER)] = PlacedBy.RECORDING
    return np.where(equals(rows["own_split"], ""), ways, PlacedBy.CORPUS)


def is_piece(rows: pa.Table) -> np.ndarray:
    return ~equals(rows["cut_from"], "") if "cut_from" in rows.column_names else np.zeros(len(rows), bool)


def is_segment(rows: pa.Table) -> np.ndarray:
    return (np.asarray(rows["start"]) > 0) | (np.asarray(rows["end"]) >= 0) | (np.asarray(rows["channel"]) >= 0)


def samples_key(rows: pa.Table) -> np.ndarray:
    hashes = rows["samples_hash"].combine_chunks()
    return np.frombuffer(hashes.buffers()[1], "<u8", 2 * len(hashes), 16 * hashes.offset)[::2]


def make_keys(part: int, rows: pa.Table, partition: Partition, rule: SplitRule, settings: TextSettings) -> pa.Table:
    text, name = rows["text"], "" if partition.dated else rows["partition"][0].as_py()
    (language, languages), anonymous, segment = codes(rows["language"]), equals(rows["speaker"], ""), is_segment(rows)
    recording = np.zeros(len(rows), np.uint64)
    is_bare = among(rows["split"], ["train", UNLABELLED]) & (partition.layout == AUDIO_LAYOUT)
    recording[anonymous | segment | is_bare] = hash_cells(rows["audio"].filter(anonymous | segment | is_bare))
    characters, size = np.asarray(pc.utf8_length(text)), np.asarray(pc.binary_length(text))
    good, seconds = equals(rows["reason"], ""), np.asarray(rows["seconds"])
    times = code_point_counts(text.filter(good))
    alphabet = pa.StructArray.from_arrays([times.nonzero()[0], times[times > 0]], ["point", "times"])
    columns = {
        "part": np.full(len(rows), part),
        "row": np.arange(len(rows)),
        "corpus": hash_names(f"{name}/{locale}" for locale in languages)[language],
        "samples": samples_key(rows),
        "sentence": hash_names(values_of(text)),
        "speaker": np.where(anonymous, 0, hash_cells(rows["speaker"])),
        "own_split": ~equals(rows["own_split"], ""),
        "placed_by": np.where(is_bare, PlacedBy.NOTHING, placed_by(rows, rule)),
        "vouched": equals(rows["decision"], "keep"),
        "segment": segment,
        "recording": recording,
        "file": _file_keys(rows, is_bare | (segment & ~equals(rows["split"], "train"))),
        **{key: np.where(equals(rows[key], ""), 0, hash_cells(rows[key])) for key in ("cut_from", "cut_inputs")},
        "characters": characters,
        "rate": (characters / np.where(seconds, seconds, np.inf)).round(1),
        "width": np.rint(size / np.maximum(characters, 1)),
        "one_word": ~flags(pc.match_substring(text, " ")) & (size <= _WORD_BYTES),
        # Rounded well below what a check could notice, so that few distinct values are stored.
        "level": np.asarray(rows["level"]).round(1),
        "tilt": np.asarray(rows["tilt"]).round(1),
        "swing": pa.array((swing := np.asarray(rows["swing"])).clip(max=0.5).round(2), mask=swing == 0),
        "stored": np.asarray(rows["length"]) > 0,
        "alphabet": _in_first_row(alphabet, len(rows)),
        "sums": _in_first_row(pa.array(list(_sums(rows)), _SUM), len(rows)),
    }
    for function in FUNCTIONS:
        columns |= function.make_keys(rows)
    columns["markup"], columns["notations"] = _notations(rows, good, settings)
    decoded = good & (seconds > 0)
    lengths = np.where(seconds < 2, seconds.round(2), seconds.round(1))
    columns["durations"] = _tallied({"seconds": lengths}, decoded, _DURATION)
    columns["paces"] = _tallied(
        {key: columns[key] for key in ("corpus", "width", "rate")}, decoded & (characters > 0), _PACE
    )
    return pa.table({key: columns[key] if key in columns else rows[key] for key in KEYS.names}).cast(KEYS)


def _file_keys(rows: pa.Table, chosen: np.ndarray) -> np.ndarray:
    """Hash what a copy of a file in another folder has in common with it."""
    keys, files = np.zeros(len(rows), np.uint64), rows.select(["audio", "size"]).filter(chosen)
    keys[chosen] = hash_cells(join(pc.replace_substring_regex(files["audio"], "^.*/", ""), "/", files["size"]))
    return keys


def _notations(rows: pa.Table, good: np.ndarray, settings: TextSettings) -> tuple[np.ndarray, pa.ListArray]:
    markup, words = np.zeros(len(rows), np.int32), Counter[tuple[int, str]]()
    rows = with_columns(rows, raw_text=typed_text(rows))
    signs = MAY_HAVE_NOTATION + r"|\pN" * spells_numbers(settings)
    suspects = (good & flags(pc.match_substring_regex(rows["raw_text"], signs))).nonzero()[0]
    finder = cache(partial(notation_finder, settings))
    for row, typed, language in zip(
        suspects, *(values_of(rows[name].take(suspects)) for name in ("raw_text", "language")), strict=True
    ):
        words.update(found := finder(language)(typed))
        markup[row] = len(found)
    kept, named = Counter[tuple[int, str]](), Counter[int]()
    for (kind, word), times in words.most_common():
        named[kind] += 1
        kept[kind, word if named[kind] <= _WORDS_A_NOTATION else ""] += times
    return markup, _in_first_row(pa.array([(*key, times) for key, times in kept.items()], _NOTATION), len(rows))


def _in_first_row(values: pa.Array, rows: int) -> pa.ListArray:
    return pa.ListArray.from_arrays(np.minimum(np.arange(rows + 1), 1) * len(values), values)


def _tallied(columns: dict[str, np.ndarray], chosen: np.ndarray, kind: pa.StructType) -> pa.ListArray:
    groups = pa.table(columns).filter(chosen).group_by(list(columns), use_threads=False).aggregate([([], "count_all")])
    values = groups.rename_columns(kind.names).cast(pa.schema(kind))
    return _in_first_row(
        pa.StructArray.from_arrays([column.combine_chunks() for column in values], fields=kind), len(chosen)
    )


def _sums(rows: pa.Table) -> Iterator[tuple[str, str | None, int, float]]:
    good = equals(rows["reason"], "")
    for name in filled_in(rows):
        given = rows.select([name, "seconds"]).filter(good & ~equals(rows[name], ""))
        values = pc.unique(given[name])
        if len(values) > FEW_VALUES or flags(pc.greater(pc.utf8_length(values), _VALUE_CHARACTERS)).any():
            yield name, None, 0, 0
        else:
            code, names = codes(given[name])
            sums = zip(names, np.bincount(code), np.bincount(code, np.asarray(given["seconds"])), strict=True)
            yield from ((name, *summed) for summed in sums)


def encode_keys(keys: pa.Table) -> memoryview:
    """Encode keys as Parquet with statistics, by which a query skips a file that has no reject or no clipping."""
    sink, repeating = pa.BufferOutputStream(), [name for name in KEYS.names if name not in (*_DISTINCT, "row")]
    options = {"use_dictionary": repeating, "column_encoding": {"row": "DELTA_BINARY_PACKED"}, "store_schema": False}
    pq.write_table(keys, sink, compression="zstd", **options)
    return memoryview(sink.getvalue()).cast("B")


def code_point_counts(texts: pa.ChunkedArray) -> np.ndarray:
    totals = np.zeros(0, np.int64)
    for chunk in texts.chunks:
        for start in range(0, len(chunk), _ROWS_AT_ONCE):
            counts = np.bincount(_code_points(chunk.slice(start, _ROWS_AT_ONCE)), minlength=len(totals))
            counts[: len(totals)] += totals
            totals = counts
    return totals


def _code_points(texts: pa.LargeStringArray) -> np.ndarray:
    _, offsets, content = texts.buffers()
    start, end = np.frombuffer(offsets, np.int64)[[texts.offset, texts.offset + len(texts)]]
    return np.frombuffer(str(content[start:end] if end > start else b"", "utf-8").encode("utf-32-le"), "<u4")
