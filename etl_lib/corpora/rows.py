"""From what layouts list to the rows of a corpus: ids, segments, splits, and the faults that need no audio."""

import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.corpora import kept
from etl_lib.corpora.columns import Column, either, folders_of, join, map_distinct, numbers, put, without_extension
from etl_lib.corpora.corpus import ROWS
from etl_lib.corpora.listed import CELLS, MAX_NAME, MAX_TRANSCRIPT, Listed, completed, reject
from etl_lib.corpora.locate import Finder, choose_bases, relative, resolve, sample
from etl_lib.corpora.splits import MAY_NAME_A_PART, part_in_folders, part_of_list, plain_part, split_name, usual_part
from etl_lib.corpora.tree import Tree
from etl_lib.errors import DataError
from etl_lib.spill import Spool, sort_tables

MAX_SPLITS = 200
_CELLS = ("origin", *CELLS)


def make_rows(tree: Tree, lists: Iterable[Listed]) -> tuple[Iterator[pa.Table], str | None, tuple[str, ...]]:
    """A Corpus's `rows`, `language` and `columns`."""
    columns: dict[str, str] = {}
    languages: Counter[str] = Counter()
    splits: set[str] = set()

    def rows_of(piece: pa.Table) -> pa.Table:
        piece = _with_ids(tree, _with_segments(piece, tree.settings.channel))
        piece = reject(piece, pc.less(piece["size"], 0), "missing_audio", _absent)
        languages.update({each["values"]: each["counts"] for each in pc.value_counts(piece["language"]).to_pylist()})
        piece = put(piece, own_split=_own_splits(tree, piece["split"], splits), raw_text=piece["text"])
        piece = put(piece, source_reason=piece["reason"], source_detail=piece["detail"])
        return put(piece.select(ROWS.names).cast(ROWS), **{name: piece[name] for name in columns})

    rows = _without_duplicates(sort_tables((rows_of(piece) for piece in _located(tree, lists, columns)), ["id"]))
    rows = chain(list(islice(rows, 1)), rows)  # asking for one piece makes the sort read all of the source
    return rows, min(languages, key=lambda name: (-languages[name], name), default="") or None, tuple(columns.values())


def _located(tree: Tree, lists: Iterable[Listed], columns: dict[str, str]) -> Iterator[pa.Table]:
    """Every list's pieces, with their audio files. Before the first, `columns` gets the spellings of the kept ones.

    The pieces wait in a spool, because a list's base is chosen from paths all over it, and because the folders
    outside the tree are listed all at once.
    """
    with Spool() as entries, Spool() as uris:
        finder = Finder(tree)
        spooled = list(tree.each(lambda part: _spooled(tree, part, entries), lists))
        if len(entries):
            kept.account_for(tree, (key for each in spooled for key in each.names))
        columns |= kept.spellings(name for each in spooled for name in each.names.values())
        bases = choose_bases(tree, finder, [each.part for each in spooled], [each.sample for each in spooled])
        for (part, places, *_), base in zip(spooled, bases, strict=True):
            for paths in (entries[place]["audio"] for place in places):
                uris.append(pa.table({"uri": resolve(paths, base) if part.list_file else join(base, paths)}))
        in_order = [(part, place, names) for part, places, _, names in spooled for place in places]
        for (part, place, names), files in zip(in_order, finder.find(uris), strict=True):
            piece = entries[place]
            piece = piece.rename_columns({key: kept.stored_name(names[key]) for key in kept.kept_in(piece)})
            piece = _with_splits(tree, part, completed(piece, (*_CELLS, *columns)))
            yield put(piece, typed=piece["audio"], audio=files["path"], size=files["size"], stamp=files["stamp"])


class _Spooled(NamedTuple):
    part: Listed
    places: list[int]  # of its pieces, in the spool
    sample: Column  # of its relative paths
    names: dict[str, str]  # of its kept columns, by their keys


def _spooled(tree: Tree, part: Listed, spool: Spool) -> _Spooled:
    places, counts, keys = [], [], set[str]()
    for piece in filter(len, part.pieces):
        keys.update(others := kept.kept_in(piece))
        piece = _within_limits(completed(piece, (*_CELLS, *others)))
        kept.check_values(tree, piece)
        used = [name for name in _CELLS if name == "audio" or _longest(piece[name])]  # most columns are blank
        places.append(spool.append(piece.select([*used, *kept.filled_in(piece)])))
        counts.append(len(relative(piece["audio"])) if part.list_file else 0)
    return _Spooled(part, places, sample(counts, lambda number: spool[places[number]]["audio"]), kept.final_names(keys))


def _own_splits(tree: Tree, stated: Column, seen: set[str]) -> Column | str:
    if tree.settings.splits == "ignore":
        return ""
    seen.update(pc.unique(stated).to_pylist())
    if len(seen) > MAX_SPLITS:
        raise DataError(
            f"{tree.store.uri(tree.list_file or '')} names at least {len(seen):,} splits, and the limit is "
            f"{MAX_SPLITS}. Name the right column with source.split_column, or set source.splits to ignore."
        )
    return map_distinct(stated, split_name)


def _within_limits(table: pa.Table) -> pa.Table:
    long = _longer(table["text"], MAX_TRANSCRIPT)
    if pc.any(long).as_py():
        detail = f"A transcript may hold at most {MAX_TRANSCRIPT:,} characters. Cut the recording into segments."
        table = put(reject(table, long, "text_too_long", detail), text=pc.if_else(long, "", table["text"]))
    for name in ("id", "audio", "speaker", "split", "subset", "language"):
        bad = _longer(table[name], MAX_NAME)
        if name == "audio":  # no file system takes these
            bad = pc.or_(bad, pc.match_substring(table[name], "\0"))
        if pc.any(bad).as_py():
            detail = f"Its {name} is over {MAX_NAME:,} characters long, or holds a NUL. Correct the row."
            table = put(reject(table, bad, "malformed_row", detail), **{name: pc.if_else(bad, "", table[name])})
    return reject(table, pc.equal(table["audio"], ""), "missing_audio", "The row names no audio file. Add its path.")


def _longer(cells: Column, characters: int) -> Column:
    """Counting characters is slow, and needless where no cell has that many bytes."""
    return pc.greater((pc.utf8_length if _longest(cells) > characters else pc.binary_length)(cells), characters)


def _longest(cells: Column) -> int:
    return pc.max(pc.binary_length(cells)).as_py()


def _with_splits(tree: Tree, part: Listed, table: pa.Table) -> pa.Table:
    """A piece of the list, with the split that its surroundings name."""
    list_file = part.list_file or ""
    named = part_of_list(part.name or posixpath.basename(list_file)) or part_in_folders(list_file)
    split = either(either(table["split"], map_distinct(table["subset"], usual_part)), named)
    if pc.any(pc.equal(split, "")).as_py():
        split = either(split, _parts_of_audio(tree, table["audio"]))
        split = either(split, plain_part(posixpath.basename(tree.store.root)))
    return put(table, split=split, subset=either(table["subset"], split))


def _parts_of_audio(tree: Tree, paths: Column) -> Column | str:
    """The folders above the source, such as /home/dev, say nothing of the corpus."""
    paths = pc.replace_substring(pc.replace_substring(paths, tree.prefix, "", max_replacements=1), "\\", "/")
    if not pc.any(likely := pc.match_substring_regex(paths, f"({MAY_NAME_A_PART}).*/")).as_py():
        return ""
    likely = pc.and_not(likely, pc.match_substring_regex(paths, "^([/~]|[^/]*:/)"))
    return map_distinct(folders_of(pc.if_else(likely, paths, "")), part_in_folders)


def _absent(table: pa.Table) -> Column:
    return join("There is no file ", table["audio"], ". Restore it, correct its path, or set source.audio_root.")


def _with_segments(table: pa.Table, chosen_channel: int | None) -> pa.Table:
    start, end, duration, channel = (numbers(table[name], -1) for name in ("start", "end", "duration", "channel"))
    has_start = np.array(pc.not_equal(table["start"], ""), bool)
    has_end = np.array(pc.not_equal(table["end"], ""), bool)
    start = np.where(has_start, start, 0)
    by_duration = has_start & ~has_end & (duration != -1)
    end = np.where(by_duration, np.round(start + duration, 9), end)
    good = (start >= 0) & (((end == -1) & ~by_duration) | (end > start))
    good_channel = (channel >= -1) & (channel < 2**10) & (channel == np.round(channel))
    table = reject(table, pa.array(~good), "bad_segment", _bad_times)
    table = reject(
        table,
        pa.array(~good_channel),
        "bad_segment",
        "Its channel is not a number. Correct it, or set source.channel_column to none.",
    )
    channel = np.where(good_channel, channel, -1).astype(np.int32)
    is_channel = channel >= 0
    if chosen_channel is not None:
        channel[channel == -1] = chosen_channel
    good &= good_channel  # an empty segment is bad again when these rows are read back from the dataset's manifest
    return put(
        table,
        start=pa.array(np.where(good, start, 0)),
        end=pa.array(np.where(good, end, 0)),
        is_channel=pa.array(is_channel),
        channel=pa.array(channel),
    )


def _bad_times(table: pa.Table) -> Column:
    start, end, duration = (pc.utf8_slice_codeunits(table[name], 0, 40) for name in ("start", "end", "duration"))
    rest = pc.if_else(pc.equal(end, ""), join("duration '", duration), join("end '", end))
    return join(
        "Start '", start, "' and ", rest, "' make no segment. Give seconds, such as 1.5, and end after the start."
    )


def _with_ids(tree: Tree, table: pa.Table) -> pa.Table:
    """An utterance with no id of the corpus's own is named for its audio, and for its segment if it has one."""
    if not pc.any(pc.equal(table["id"], "")).as_py():
        return table
    inside = pc.starts_with(table["audio"], tree.prefix)
    names = pc.replace_substring(table["audio"], tree.prefix, "", max_replacements=1)
    if not pc.all(inside).as_py():
        names = pc.if_else(inside, names, pc.replace_substring_regex(table["typed"], r"^([a-z]+:/|\.*/)+", ""))
    names = without_extension(names)
    if pc.any(is_part := pc.or_(pc.not_equal(table["start"], 0), pc.not_equal(table["end"], -1))).as_py():
        end = pc.if_else(pc.less(table["end"], 0), "", join(table["end"]))
        names = pc.if_else(is_part, join(names, "@", table["start"], "-", end), names)
    if pc.any(table["is_channel"]).as_py():
        names = pc.if_else(table["is_channel"], join(names, "#", table["channel"]), names)
    nameless = pc.or_(pc.equal(table["audio"], ""), pc.equal(table["reason"], "bad_segment"))
    return put(table, id=either(table["id"], pc.if_else(nameless, table["origin"], names)))


def _without_duplicates(pieces: Iterable[pa.Table]) -> Iterator[pa.Table]:
    """Reject every row but the first of each id, in pieces that are sorted by id."""
    before = ROWS.empty_table().select(["id", "origin"])  # the first row of the previous piece's last id
    for piece in pieces:
        keys = pa.concat_tables([before, piece.select(["id", "origin"])])
        is_first = np.append(True, np.array(pc.not_equal(keys["id"][1:], keys["id"][:-1]), bool))
        first = np.maximum.accumulate(np.arange(len(keys)) * is_first)[len(before) :]
        again, before = ~is_first[len(before) :], keys.take(first[-1:])
        if again.any():
            origins = keys["origin"].take(first)
            detail = join("The id stands first at ", origins, ". Give each utterance an id of its own.")
            # Whatever else is wrong with it: a key must lead to one row that is not a duplicate.
            piece = put(
                piece,
                source_reason=pc.if_else(again, "duplicate_id", piece["source_reason"]),
                source_detail=pc.if_else(again, detail, piece["source_detail"]),
            )
        yield piece
