"""Kaldi: a folder with `wav.scp` and `text`, and perhaps `segments`, `utt2spk` and other `utt2*` and `spk2*`."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import PurePosixPath

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, either, map_distinct, replaced, texts, with_columns
from etl_lib.errors import DataError
from etl_lib.schema.kept import ORIGINAL_RECORDING, ORIGINAL_UTTERANCE
from etl_lib.schema.rejects import Reason
from etl_lib.settings.source import CHANNEL_NAMES
from etl_lib.sources import kept
from etl_lib.sources.cells import first_word
from etl_lib.sources.layouts.kaldi_commands import understand
from etl_lib.sources.listed import MAX_NAME, Entry, Listed, completed, from_list, reject
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.locating.names import ends, stems
from etl_lib.sources.tabular.lines import lines
from etl_lib.sources.tree import Tree
from etl_lib.spill import pieces_of

SIGN = "wav.scp beside text"
USUAL = r"(^|/)(split\d+\w*/.*|(utt|spk|reco)2[^/]*|stm|glm|ctm|frame_shift|feats_type|audio_format|\w+_shape)$"
_RECORDING = ("origin", "id", "audio", "channel", "reason", "detail")
_SEGMENT = (*_RECORDING, "start", "end", "recording")
_PERTURBED = r"^((sp|vp|rev|reverb)[\d.]+-)+"  # what Kaldi's scripts put before the names of a copy
_COMMAND = (
    "a command that does more than read a file with sph2pipe, flac, sox or ffmpeg, and commands are never run. "
    "Run it yourself, and list the audio file that it writes"
)
_IN_AN_ARCHIVE = "a place in a Kaldi archive, which is not read. List the audio file itself"


def find(tree: Tree) -> list[str]:
    if tree.list_file:
        is_kaldi_file = tree.list_file in ("wav.scp", "text", "segments") and len(tree.matching(r"^wav\.scp$"))
        return [tree.list_file] if is_kaldi_file else []
    folders = {PurePosixPath(path).parent for path in tree.lists(r"(^|/)wav\.scp$")}
    complete = folders & {PurePosixPath(path).parent for path in tree.lists(r"(^|/)text$")} or folders
    # A data folder holds copies of its own pieces, such as split4/1.
    return sorted(str(folder / "wav.scp") for folder in complete if complete.isdisjoint(folder.parents))


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    present = set(tree.matching(r"(^|/)(text|segments|reco2file_and_channel|(utt|spk)2[\pL\pN_-]+)$").to_pylist())
    for path in found:
        folder = path[: path.rfind("/") + 1]
        if f"{folder}text" not in present:
            _recordings(tree, f"{folder}wav.scp")  # a command in it is the greater fault
            raise DataError(f"{tree.store.uri(path)}: no file named text lies beside it. Add the transcripts there.")
        yield Listed(_pieces(tree, folder, present), f"{folder}wav.scp", name=PurePosixPath(folder).name)


class _ById:
    """This is one of the files that `text` is joined with.

    These are held in memory, and only `text` is read in pieces.
    """

    def __init__(self, pieces: Iterable[pa.Table], names: Sequence[str]) -> None:
        tables = [completed(piece, names) for piece in chain([pa.table({})], pieces)]
        self.table = pa.concat_tables(tables)
        tables.clear()
        for name in names:  # one at a time, so that only one is held twice
            self.table = with_columns(self.table, **{name: self.table[name].combine_chunks()})
        self.places = Lookup(pieces_of(self.table["id"])).places

    def cells(self, name: str, ids: Column) -> Column:
        return self.table[name].take(self.places(ids))


def _pieces(tree: Tree, folder: str, present: set[str]) -> Iterator[pa.Table]:
    spans = _recordings(tree, f"{folder}wav.scp")
    names = ("wav.scp", "text", "segments", "utt2spk", "utt2uniq", "reco2file_and_channel")
    tree.account.lists |= {folder + name: {} for name in names if name == "wav.scp" or folder + name in present}
    if f"{folder}reco2file_and_channel" in present:
        _with_sides(tree, spans, f"{folder}reco2file_and_channel")
    if f"{folder}segments" in present:
        spans = _ById((_segments(piece, spans) for piece in _keyed(tree, f"{folder}segments")), _SEGMENT)
    speakers = _ById(_keyed(tree, f"{folder}utt2spk") if f"{folder}utt2spk" in present else (), ("id", "text"))
    # Kaldi's way to say that speakers are unknown is to make each utterance its own.
    are_known = pc.any(pc.not_equal(speakers.table["id"], speakers.table["text"])).as_py()
    others = _other_files(tree, folder, present)
    originals = _ById(_keyed(tree, f"{folder}utt2uniq"), ("id", "text")) if f"{folder}utt2uniq" in present else None
    for piece in _joined(_keyed(tree, f"{folder}text"), spans):
        speaker = pc.fill_null(speakers.cells("text", piece["id"]), "")
        ids = {"utt": piece["id"], "spk": either(speaker, piece["id"])}
        piece = with_columns(piece, **{key: file.cells("text", ids[by]) for key, (by, file) in others.items()})
        piece = with_columns(piece, speaker=speaker if are_known else "")
        yield _as_copies(piece, originals, speakers, spans) if originals else piece


def _as_copies(piece: pa.Table, originals: _ById, speakers: _ById, spans: _ById) -> pa.Table:
    """Give each utterance its original, and that one's speaker and recording, by which all copies get one split."""

    def of_original(file: _ById, name: str) -> Column:
        own = pc.replace_substring_regex(pc.fill_null(file.cells(name, piece["id"]), ""), _PERTURBED, "")
        return pc.coalesce(file.cells(name, original), own)

    original = pc.utf8_slice_codeunits(pc.coalesce(originals.cells("text", piece["id"]), piece["id"]), 0, MAX_NAME)
    columns = {ORIGINAL_UTTERANCE: original}
    if "recording" in spans.table.column_names:
        columns[ORIGINAL_RECORDING] = pc.utf8_slice_codeunits(of_original(spans, "recording"), 0, MAX_NAME)
    speaker = pc.if_else(pc.equal(piece["speaker"], ""), "", of_original(speakers, "text"))
    return with_columns(piece, speaker=speaker, **columns)


def _other_files(tree: Tree, folder: str, present: set[str]) -> dict[str, tuple[str, _ById]]:
    """Return each kept column's file, and what it goes by: `spk2gender` gives the column `gender`, by "spk"."""
    pattern = re.compile(rf"{re.escape(folder)}(?!utt2spk$|spk2utt$)(utt|spk)2([^/]+)")
    files = [match for path in sorted(present, reverse=True) if (match := pattern.fullmatch(path))]
    chosen = kept.choose(tree, folder, [match[2] for match in files])
    return {key: (files[at][1], _ById(_kept(tree, files[at][0], key), ("id", "text"))) for key, at in chosen.items()}


def _kept(tree: Tree, path: str, key: str) -> Iterator[pa.Table]:
    """Refuse a value that is too long as its file is read, before the join copies it to each of a speaker's rows."""
    for piece in _keyed(tree, path):
        kept.check_values(tree, pa.table({"origin": piece["origin"], key: piece["text"]}))
        yield piece


def _keyed(tree: Tree, path: str) -> Iterator[pa.Table]:
    """Read a Kaldi file as `origin`, `id` and the rest of each line as `text`."""
    pairs = ((number, line.split(None, 1)) for number, line in lines(tree, path))
    entries = (Entry(number, pair[0], "", "".join(pair[1:]).rstrip()) for number, pair in pairs if pair)
    return (completed(piece, ("origin", "id", "text", "reason", "detail")) for piece in from_list(path, entries))


def _recordings(tree: Tree, path: str) -> _ById:
    return _ById((_with_files(tree, piece) for piece in _keyed(tree, path)), _RECORDING)


def _with_files(tree: Tree, piece: pa.Table) -> pa.Table:
    is_command = pc.ends_with(piece["text"], "|")
    understood = list(map(understand, piece["text"].filter(is_command).to_pylist()))
    for bad, cause in (
        (piece.filter(is_command).filter(pa.array([command is None for command in understood], pa.bool_())), _COMMAND),
        (piece.filter(pc.match_substring_regex(piece["text"], r"\.ark:\d+")), _IN_AN_ARCHIVE),
    ):
        if len(bad):
            raise DataError(f"{tree.prefix}{bad['origin'][0]} ({bad['id'][0].as_py():.80}): the entry is {cause}.")
    piece = with_columns(piece, audio=piece["text"], channel="")
    if understood:
        cells = zip(("audio", "channel"), zip(*filter(None, understood), strict=True), strict=True)
        piece = with_columns(
            piece, **{name: replaced(piece[name], is_command, texts(values)) for name, values in cells}
        )
    # Each segment gets a copy of its recording's path. Cut an overlong one, but leave it long enough to be rejected.
    return with_columns(piece, audio=pc.utf8_slice_codeunits(piece["audio"], 0, MAX_NAME + 1))


def _with_sides(tree: Tree, recordings: _ById, path: str) -> None:
    """Give recordings the channel that `reco2file_and_channel` has for them.

    That file is written for scoring. It also lists mono files, all as A, and sides that have been saved apart. So it
    counts only if it has a second channel, and for a recording whose file is shared or is named for the whole call.
    """
    sides, table = _ById(_keyed(tree, path), ("id", "text")), recordings.table
    call, side = first_word(pc.fill_null(sides.cells("text", table["id"]), ""))
    names = set(pc.unique(side).to_pylist())
    if "0" not in names:  # NIST counts from 1
        side = map_distinct(side, lambda name: str(int(name) - 1) if name.isdecimal() and len(name) < 4 else name)
    side = map_distinct(side, lambda name: CHANNEL_NAMES.get(name.lower(), name if name.isdecimal() else ""))
    if set(pc.unique(side).to_pylist()) <= {"", "0"}:
        return
    is_shared = Lookup(pieces_of(table["audio"])).places(table["audio"], only=True).is_null()
    applies = pc.and_(pc.or_(is_shared, pc.equal(ends(stems(table["audio"])), call)), pc.equal(table["channel"], ""))
    if pc.any(applies).as_py():
        recordings.table = with_columns(table, channel=pc.if_else(applies, side, table["channel"]))


def _segments(table: pa.Table, recordings: _ById) -> pa.Table:
    cells: dict[str, Column] = {}
    rest = table["text"]
    for name in ("recording", "start", "end", "channel"):
        cells[name], rest = first_word(rest)
    recording = recordings.table.select(["audio", "channel"]).take(recordings.places(cells["recording"]))
    audio, cells["channel"] = recording["audio"], either(cells["channel"], pc.fill_null(recording["channel"], ""))
    table = with_columns(table, audio=audio, **cells)
    misshapen = pc.or_(pc.equal(table["end"], ""), pc.not_equal(rest, ""))
    table = reject(
        table, misshapen, Reason.BAD_SEGMENT, "Its line in segments is not 'id recording start end'. Correct it."
    )
    return reject(table, pc.is_null(audio), Reason.MISSING_AUDIO, "Its recording is not in wav.scp. Add it there.")


def _joined(transcripts: Iterable[pa.Table], spans: _ById) -> Iterator[pa.Table]:
    """Yield each transcript with its span, and then the spans that no transcript took."""
    spare = np.ones(len(spans.table), bool)
    for piece in transcripts:
        places = spans.places(piece["id"])
        spare[np.array(places.drop_null())] = False
        taken = spans.table.drop_columns(["id", "origin"]).take(places)
        piece = with_columns(piece, **{name: pc.fill_null(taken[name], "") for name in taken.column_names})
        yield reject(
            piece, pc.is_null(places), Reason.MISSING_AUDIO, "Its id is not in wav.scp or segments. Add it there."
        )
    for left in map(spans.table.take, pieces_of(np.flatnonzero(spare))):
        yield with_columns(left, reason=Reason.MISSING_TRANSCRIPT, detail="Its id is not in text. Add it there.")
