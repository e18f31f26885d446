"""Sidecar: `a.wav` with `a.txt`, `a.lab` or a timed transcript, beside it or in a parallel folder."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, among, texts, with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import Entry, Listed, collect
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.locating.names import TIMED_EXTENSION, stems
from etl_lib.sources.splits.split_names import MAY_NAME_A_SUBSET
from etl_lib.sources.tabular.tables import lists_by_content
from etl_lib.sources.timed.choosing import chosen_entries
from etl_lib.sources.timed.pairing import MICROPHONE, OTHER_FOLDERS, TimedFile, timed_pairs
from etl_lib.sources.timed.reading import account_for_removals
from etl_lib.sources.transcripts import read_transcript
from etl_lib.sources.tree import Tree
from etl_lib.wording import plural

SIGN = (
    "a .txt or .lab file, subtitles, a recogniser's JSON or CTM, a TextGrid or an ELAN file, named as the audio is, "
    "for at least half of the audio files (for any, if source.layout is sidecar)"
)
USUAL = r"\.(trans|book)\.tsv$|\.original\.txt$"  # LibriTTS has each transcript four times
_EXAMPLES = 1000  # of the transcript files, which show the layout
_ENDINGS = (r"(?i)\.txt$", r"(?i)\.lab$", r"\.normalized\.txt$")  # the last is LibriTTS's
_MORE_ENDINGS = (*_ENDINGS, r"(?i)\.trn$", r"(?i)[_.-](trans\w*|text|label)\.txt$")
_NO_TRANSCRIPT = (
    r"(?i)(^|/)[^/]*(readme|licen[cs]e|copying|info|speakers|chapters|books|notes?|update)[^/]*$"
    r"|\.original\.txt$|(^|/)doc/"
)
_OF_A_SPLIT = rf"(^|/)[^/\d]*({MAY_NAME_A_SUBSET}|(?i:split))[^/\d]*$"


class _Pairing(NamedTuple):
    endings: Sequence[str]
    ignored: str | None = None  # the folders in which a transcript's path may differ from its audio's; group 1 stays


_BESIDE = _Pairing(_ENDINGS)
# The whole source is paired in one way. One that ignores less comes first: each speaker may have a 001.txt.
_ELSEWHERE = [_Pairing(_MORE_ENDINGS, ignored) for ignored in OTHER_FOLDERS]
_NO_PLAIN_TEXT = _Pairing(())

TimedPairs = Mapping[str, Sequence[TimedFile]]


def find(tree: Tree) -> list[str]:
    return _timed_examples(tree) if tree.list_file else _examples(tree, [_BESIDE])[1]


def guess(tree: Tree) -> list[str]:
    return _examples(tree, _ELSEWHERE)[1] or _timed_examples(tree)


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    pairing, examples = _examples(tree, [_BESIDE, *_ELSEWHERE])
    if not examples:
        pairing = _NO_PLAIN_TEXT if _is_narrowed(tree) else _ELSEWHERE[0]
    yield Listed(pieces(tree, pairing, timed_pairs(tree)))


def _is_narrowed(tree: Tree) -> bool:
    """Tell whether the user has named the transcripts, so that the other recordings are not meant."""
    return bool(tree.settings.needs_text and (tree.list_file or tree.settings.lists))


def _timed_examples(tree: Tree) -> list[str]:
    """Return some timed transcripts, if enough of the audio has a transcript of any kind, and no list gives them."""
    if not (timed := timed_pairs(tree)):
        return []
    if tree.settings.layout == "auto":
        plain = (audio.filter(places.is_valid()).to_pylist() for audio, places in _pairs(tree, _ELSEWHERE[0]))
        if (not _is_narrowed(tree) and 2 * len(set(timed).union(*plain)) < tree.audio_count) or lists_by_content(tree):
            return []
    return sorted(files[0].path for files in timed.values())[:_EXAMPLES]


def _examples(tree: Tree, pairings: Sequence[_Pairing]) -> tuple[_Pairing, list[str]]:
    """Return the first pairing that gives enough of the audio a transcript, and some of those transcripts."""
    needed = tree.audio_count / 2 if tree.settings.layout == "auto" else 1
    for pairing in () if tree.list_file or tree.settings.lists else pairings:
        # Counting first spares a large corpus of another layout the pairing. Up to 8 microphones share a transcript.
        most = len(tree.matching(r"(?i)\.(txt|lab)$" if pairing is _BESIDE else r"(?i)\.(txt|lab|trn)$"))
        examples, count = list[str](), 0
        for _, places in _pairs(tree, pairing) if most * (1 if pairing is _BESIDE else 8) >= needed else ():
            examples += tree.files["path"].take(places.drop_null()[: _EXAMPLES - len(examples)]).to_pylist()
            if (count := count + len(places) - places.null_count) >= needed:
                return pairing, examples
    return _BESIDE, []


def pieces(tree: Tree, pairing: _Pairing = _BESIDE, timed: TimedPairs | None = None) -> Iterator[pa.Table]:
    """Yield the entries of every audio file, with its transcript if it has one."""
    timed = timed or {}
    paired = texts([file.path for files in timed.values() for file in files])
    taken = [np.flatnonzero(among(tree.files["path"], paired)).astype(np.uint32)]
    for audio, places in _pairs(tree, pairing):
        plain = tree.files["path"].take(places).to_pylist()
        yield from _read(tree, list(zip(audio.to_pylist(), plain, strict=True)), timed)
        taken.append(np.array(places.drop_null()))
    tree.account.transcript_files = np.concatenate(taken)
    account_for_removals(tree)
    if not _is_narrowed(tree):
        _account_for_spare_texts(tree, tree.account.transcript_files)


def _read(tree: Tree, pairs: Sequence[tuple[str, str | None]], timed: TimedPairs) -> Iterator[pa.Table]:
    """Yield the entries of some recordings, each of which is given with its plain transcript."""
    origins: list[str] = []  # an entry's `line` is its place here

    def entries() -> Iterator[Entry]:
        found = tree.map(lambda pair: _entries(tree, *pair, timed.get(pair[0])), pairs)
        for number, (origin, own) in enumerate(found):
            origins.append(origin)
            yield from (entry._replace(line=number, audio=pairs[number][0]) for entry in own)

    for piece in collect(entries()):
        yield with_columns(piece, origin=texts([origins[number] for number in piece["line"].to_pylist()]))
    for ending in {
        origin.rpartition(".")[2] for origin, (audio, _) in zip(origins, pairs, strict=True) if origin != audio
    }:
        is_timed = re.search(rf"{TIMED_EXTENSION}|(?i:json)$", f".{ending}")
        tree.account.lists.setdefault(f"*.{ending}", {"text": "each segment" if is_timed else "all of the file"})


def _account_for_spare_texts(tree: Tree, taken: np.ndarray) -> None:
    """Report text files with no audio.

    Only the transcripts' kind counts, since a corpus may have phone labels in .lab beside words in .txt.
    """
    endings = "|".join(name[2:] for name in tree.account.lists if name.startswith("*."))
    spare = tree.files["path"].take(np.setdiff1d(tree.places(rf"\.({endings})$"), taken))
    spare = spare.filter(pc.invert(pc.match_substring_regex(spare, f"{_NO_TRANSCRIPT}|{_OF_A_SPLIT}")))
    if len(spare):
        tree.account.pass_over(
            "texts",
            f"No audio was found for {plural(len(spare), 'text file')}, such as {pc.min(spare)}. Add the audio under "
            "the same name, or move them out of the source.",
        )


def _entries(tree: Tree, audio: str, plain: str | None, timed: Sequence[TimedFile] | None) -> tuple[str, list[Entry]]:
    """Return the file that gives one recording's entries, and those."""
    if timed and (chosen := chosen_entries(tree, audio, plain, timed)):
        return chosen
    if plain:
        return plain, read_transcript(tree, plain)
    if not tree.settings.needs_text:
        return audio, [Entry(1)]
    if _is_narrowed(tree):
        if not tree.list_file:
            tree.account.pass_over("audio", f"source.lists names no transcript for recordings such as {audio}.")
        return audio, []
    detail = "No .txt, .lab or other transcript of its name lies beside it. Add one, or remove the audio."
    return audio, [Entry(1, reason=Reason.MISSING_TRANSCRIPT, detail=detail)]


def _keys(paths: Column, pairing: _Pairing) -> Column:
    return pc.replace_substring_regex(paths, pairing.ignored, r"\1", max_replacements=1) if pairing.ignored else paths


def _pairs(tree: Tree, pairing: _Pairing) -> Iterator[tuple[Column, Column]]:
    """Yield the sorted audio files, and the place in the tree of each one's transcript file or null, in pieces."""
    kinds = []
    for ending in pairing.endings:
        if len(places := tree.places(ending)):
            names = (pc.replace_substring_regex(paths, ending, "") for paths in tree.paths(places))
            kinds.append((pa.array(places), Lookup(_keys(piece, pairing) for piece in names)))
    for audio in tree.paths(tree.places()):
        if not kinds:
            yield audio, pa.nulls(len(audio), pa.uint32())
            continue
        whole = _keys(audio, pairing)
        keys = [stems(whole), whole]  # a.txt, or a.wav.txt
        if pairing.ignored:
            keys.append(pc.replace_substring_regex(keys[0], MICROPHONE, ""))
        only = bool(pairing.ignored)
        yield audio, pc.coalesce(*(files.take(names.places(key, only)) for files, names in kinds for key in keys))
