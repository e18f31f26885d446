"""From what layouts list to the rows of a corpus: ids, segments, splits, and the faults that need no audio."""

import posixpath
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain, islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, among, counts, either, equals, join, map_distinct, with_columns
from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ROWS, UNLABELLED
from etl_lib.settings.source import CHANNEL_NAMES, SourceSettings
from etl_lib.sources import unread
from etl_lib.sources.cells import numbers, seconds
from etl_lib.sources.listed import Listed, reject
from etl_lib.sources.located import LocatedLists, SpooledList
from etl_lib.sources.own_manifests import as_typed
from etl_lib.sources.paths import folders_of, without_extension
from etl_lib.sources.speakers import Speakers
from etl_lib.sources.splits.split_lists import SplitLists, repeat_remover
from etl_lib.sources.splits.split_names import (
    MAY_BE_SHORT,
    MAY_NAME_A_SUBSET,
    plain_subset,
    short_subset,
    split_name,
    subset_in_folders,
    usual_subset,
)
from etl_lib.sources.stated_lengths import StatedLengths
from etl_lib.sources.tabular.headers import NO_COLUMN
from etl_lib.sources.transcripts import ConflictingTranscripts, text_base, with_named_texts
from etl_lib.sources.tree import Tree
from etl_lib.spill import Spool, sort_tables

MAX_SPLITS = 200
_RANK = "rank among rows of one id"
_BY_PATH = "set source.id_column=none to name each for its audio."


def make_rows(
    tree: Tree, lists: Iterable[Listed], usual: str
) -> tuple[Iterator[pa.Table], str | None, tuple[str, ...]]:
    """Return a Corpus's `rows`, `language` and `columns`.

    `usual` matches the files that the layout leaves out by design.
    """
    columns: dict[str, str] = {}
    languages: Counter[str] = Counter()
    splits: set[str] = set()
    sizes: Counter[str] = Counter()  # of the lists

    def rows_of(piece: pa.Table) -> pa.Table:
        languages.update(counts(piece["language"]))
        sizes[_lists_of(piece[:1])[0]] += len(piece)
        piece = with_columns(piece, own_split=_own_splits(tree, piece["split"], splits), raw_text=piece["text"])
        piece = with_columns(piece, source_reason=piece["reason"], source_detail=piece["detail"])
        return with_columns(piece.select(ROWS.names).cast(ROWS), **{name: piece[name] for name in columns})

    pieces = (_ranked(rows_of(piece)) for piece in _judged(tree, lists, usual, columns))
    in_order = (piece.drop_columns(_RANK) for piece in sort_tables(pieces, ["id", _RANK]))
    rows = _without_duplicates(in_order, sizes)
    rows = chain(list(islice(rows, 1)), rows)  # asking for one piece makes the sort read all of the source
    return rows, min(languages, key=lambda name: (-languages[name], name), default="") or None, tuple(columns.values())


def _ranked(piece: pa.Table) -> pa.Table:
    """Order the rows of one id, of which only the first stays: held-out ones first, and excluded ones last."""
    may_train = among(piece["own_split"], ["", "train"])
    return piece.append_column(_RANK, pa.array(np.where(equals(piece["source_reason"], Reason.EXCLUDED), 2, may_train)))


def _judged(tree: Tree, lists: Iterable[Listed], usual: str, columns: dict[str, str]) -> Iterator[pa.Table]:
    """Yield every list's pieces. Before the first, `columns` gets the spellings of the kept ones."""
    with Spool() as entries, Spool() as uris:
        rows = LocatedLists(tree, lists, entries, uris)
        columns |= rows.columns
        uses, others = rows.uses(), unread.unread_files(tree, usual)
        given, without_repeats = (
            SplitLists(rows, others if tree.settings.needs_text else ()),
            repeat_remover(rows, uses),
        )
        conflicts = ConflictingTranscripts(tree, (without_repeats(spooled, piece) for spooled, piece in rows), uses)
        speakers, lengths, unsplit = Speakers(tree, len(rows)), StatedLengths(), set[str]()
        has_splits = False
        for spooled in rows.lists:
            base = text_base(rows, spooled)
            for piece in rows.pieces(spooled):
                piece = without_repeats(spooled, _with_splits(tree, spooled, given.subsets(spooled, len(piece)), piece))
                if not len(piece):
                    continue
                piece = conflicts.rejected(
                    as_typed(tree, piece) if base is None else with_named_texts(rows, base, piece)
                )
                if tree.settings.id_column == NO_COLUMN and not spooled.listed.is_a_locale:
                    piece = with_columns(piece, id="")
                unsplit |= (pooled := _unsplit(tree, spooled, piece))
                if spooled.path not in pooled and not has_splits:
                    has_splits = pc.any(pc.not_equal(piece["split"], "")).as_py()
                if spooled.listed.has_lengths and not tree.settings.cut_to_duration:
                    lengths.add(piece)
                piece = speakers.of(_with_ids(tree, _with_segments(piece, tree.settings)))
                yield _without_absent(piece, spooled.remedy)
        speakers.account()
        tree.account.stated_lengths += lengths.suspects()
        unread.account_for_lists(tree, others)
        unread.account_for_named_lists(
            tree, [spooled.path for spooled in rows.lists if spooled.path and spooled.places]
        )
        unread.account_for_audio(rows, uses, usual)
        unread.account_for_archives(tree)
        unread.account_for_pooling(tree, unsplit, has_splits)


def _own_splits(tree: Tree, stated: Column, seen: set[str]) -> Column | str:
    if tree.settings.splits == "ignore":
        return "" if tree.settings.needs_text else "train"
    seen.update(pc.unique(stated).to_pylist())
    if len(seen) > MAX_SPLITS:
        raise DataError(
            f"{tree.store.uri(tree.list_file or '')} names at least {len(seen):,} splits, and the limit is "
            f"{MAX_SPLITS}. Name the right column with source.split_column, or set source.splits to ignore."
        )
    return map_distinct(stated, split_name)


def _with_splits(tree: Tree, spooled: SpooledList, given: Column | str, table: pa.Table) -> pa.Table:
    """Give a piece the split that its surroundings name. `given` is what a list of a split says of its rows."""
    if not tree.settings.needs_text:
        # An export says `unlabelled` of a row with no text, which must not hold it there once it has one.
        stated = pc.if_else(pc.equal(table["split"], UNLABELLED), "", table["split"])
        return with_columns(table, split=either(stated, "train"), subset=either(table["subset"], stated))
    split = either(either(table["split"], map_distinct(table["subset"], usual_subset)), spooled.subset or given)
    if pc.any(pc.equal(split, "")).as_py():
        paths = pc.replace_substring(
            pc.replace_substring(table["audio"], tree.prefix, "", max_replacements=1), "\\", "/"
        )
        split = either(split, _subsets_of_audio(paths, f"({MAY_NAME_A_SUBSET}).*/", subset_in_folders))
        split = either(split, plain_subset(posixpath.basename(tree.store.root)))
        short = short_subset(f"{spooled.listed.name or ''}/{spooled.path}") or _subsets_of_audio(
            paths, MAY_BE_SHORT, short_subset
        )
        split = either(split, short)
    return with_columns(table, split=split, subset=either(table["subset"], split))


def _subsets_of_audio(paths: Column, sign: str, subset_of: Callable[[str], str]) -> Column | str:
    """Return the subset that each audio path's folders name.

    The folders above the source, such as /home/dev, say nothing of the corpus.
    """
    if not pc.any(likely := pc.match_substring_regex(paths, sign)).as_py():
        return ""
    likely = pc.and_not(likely, pc.match_substring_regex(paths, "^([/~]|[^/]*:/)"))
    return map_distinct(folders_of(pc.if_else(likely, paths, "")), subset_of)


def _unsplit(tree: Tree, spooled: SpooledList, piece: pa.Table) -> set[str]:
    """Return the list's path, if some of its rows have no split.

    Where a layout has only folders, return the top ones.
    """
    if spooled.listed.is_a_locale or not pc.any(blank := pc.equal(piece["split"], "")).as_py():
        return set()
    if spooled.path or tree.settings.speaker_pattern or pc.any(pc.not_equal(piece["speaker"], "")).as_py():
        return {spooled.path} - {""}
    tops = pc.extract_regex(piece["typed"].filter(blank), "^(?P<top>[^/]+/)")
    return set(pc.unique(pc.struct_field(tops, "top").drop_null()).to_pylist())


def _without_absent(table: pa.Table, remedy: str) -> pa.Table:
    return reject(
        table,
        pc.less(table["size"], 0),
        Reason.MISSING_AUDIO,
        lambda _: join("There is no file ", table["audio"], ". ", remedy),
    )


def _with_segments(table: pa.Table, settings: SourceSettings) -> pa.Table:
    start, end, duration = (seconds(table[name], -1) for name in ("start", "end", "duration"))
    if np.isnan(channel := numbers(table["channel"], -1)).any():
        channel = numbers(map_distinct(table["channel"], lambda name: CHANNEL_NAMES.get(name.lower(), name)), -1)
    has_start = ~equals(table["start"], "")
    has_end = ~equals(table["end"], "")
    start = np.where(has_start, start, 0)
    by_duration = has_start & ~has_end & (duration != -1)
    end = np.where(by_duration, np.round(start + duration, 9), end)
    is_segment = (start != 0) | (end != -1)
    if settings.cut_to_duration:  # the id stays that of the whole file
        end = np.where(~has_start & ~has_end & (duration > 0), duration, end)
    good = (start >= 0) & (((end == -1) & ~by_duration) | (end > start))
    good_channel = (channel >= -1) & (channel < 2**10) & (channel == np.round(channel))
    table = reject(table, pa.array(~good), Reason.BAD_SEGMENT, _bad_times)
    table = reject(
        table,
        pa.array(~good_channel),
        Reason.BAD_SEGMENT,
        "Its channel is not a number, A, B, left or right. Correct it, or set source.channel_column to none.",
    )
    channel = np.where(good_channel, channel, -1).astype(np.int32)
    is_channel = channel >= 0
    if settings.channel is not None:
        channel[channel == -1] = settings.channel
    good &= good_channel  # stored as 0 to 0, which is rejected again if the dataset's manifest becomes a source
    return with_columns(
        table,
        start=pa.array(np.where(good, start, 0)),
        end=pa.array(np.where(good, end, 0)),
        is_segment=pa.array(is_segment),
        is_channel=pa.array(is_channel),
        channel=pa.array(channel),
    )


def _bad_times(table: pa.Table) -> Column:
    start, end, duration = (pc.utf8_slice_codeunits(table[name], 0, 40) for name in ("start", "end", "duration"))
    rest = pc.if_else(pc.equal(end, ""), join("duration '", duration), join("end '", end))
    return join(
        "Start '",
        start,
        "' and ",
        rest,
        "' make no segment. Give seconds, such as 1.5 or 00:01.5, and end after the start.",
    )


def _with_ids(tree: Tree, table: pa.Table) -> pa.Table:
    """Name an utterance that has no id for its audio, and for its segment if it has one."""
    if not pc.any(pc.equal(table["id"], "")).as_py():
        return table
    inside = pc.starts_with(table["audio"], tree.prefix)
    names = pc.replace_substring(table["audio"], tree.prefix, "", max_replacements=1)
    if not pc.all(inside).as_py():
        names = pc.if_else(inside, names, pc.replace_substring_regex(table["typed"], r"^([a-z]+:/|\.*/)+", ""))
    names = without_extension(names)
    if pc.any(is_segment := table["is_segment"]).as_py():
        end = pc.if_else(pc.less(table["end"], 0), "", join(table["end"]))
        names = pc.if_else(is_segment, join(names, "@", table["start"], "-", end), names)
    if pc.any(table["is_channel"]).as_py():
        names = pc.if_else(table["is_channel"], join(names, "#", table["channel"]), names)
    nameless = pc.or_(pc.equal(table["audio"], ""), pc.equal(table["reason"], Reason.BAD_SEGMENT))
    return with_columns(table, id=either(table["id"], pc.if_else(nameless, table["origin"], names)))


def _without_duplicates(pieces: Iterable[pa.Table], sizes: Mapping[str, int]) -> Iterator[pa.Table]:
    """Reject every row but the first of each id, in pieces that are sorted by id."""
    names = ["id", "origin", "audio"]
    before, clashes = ROWS.empty_table().select(names), Counter[tuple[str, ...]]()  # the last id's first row so far
    for piece in pieces:
        keys = pa.concat_tables([before, piece.select(names)])
        is_first = np.append(True, np.array(pc.not_equal(keys["id"][1:], keys["id"][:-1]), bool))
        first = np.maximum.accumulate(np.arange(len(keys)) * is_first)[len(before) :]
        again, before = ~is_first[len(before) :], keys.take(first[-1:])
        if again.any():
            firsts = keys.take(first)
            is_other = pc.and_(pc.not_equal(firsts["audio"], piece["audio"]), pc.greater_equal(piece["size"], 0))
            clashes.update(zip(_lists_of(firsts.filter(is_other)), _lists_of(piece.filter(is_other)), strict=True))
            remedy = pc.if_else(is_other, f", or {_BY_PATH}", ".")
            detail = join("The id stands first at ", firsts["origin"], ". Give each utterance an id of its own", remedy)
            # This replaces any other reason, since later steps expect one row for each id that is not a duplicate.
            piece = with_columns(
                piece,
                source_reason=pc.if_else(again, Reason.DUPLICATE_ID, piece["source_reason"]),
                source_detail=pc.if_else(again, detail, piece["source_detail"]),
            )
        yield piece
    for (one, other), count in sorted(clashes.items()):
        if one != other and count > 1 and 2 * count >= min(sizes.get(one, np.inf), sizes.get(other, np.inf)):
            raise DataError(
                f"{one} and {other} give {count:,} of the same ids to different audio. Read only one of them, with "
                f"source.lists, or {_BY_PATH}"
            )


def _lists_of(rows: pa.Table) -> list[str]:
    return pc.replace_substring_regex(rows["origin"], r" (line|row) \d+$", "").to_pylist()
