"""Sidecar: `a.wav` with `a.txt` or `a.lab`, beside it or in a parallel folder."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import Column, with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import Entry, Listed, collect
from etl_lib.sources.locating.lookup import Lookup
from etl_lib.sources.paths import without_extension
from etl_lib.sources.splits.split_names import MAY_NAME_A_SUBSET
from etl_lib.sources.transcripts import read_transcript
from etl_lib.sources.tree import Tree
from etl_lib.wording import plural

SIGN = "a .txt or .lab file for at least half of the audio files (for any, if source.layout is sidecar)"
USUAL = r"\.(trans|book)\.tsv$|\.original\.txt$"  # LibriTTS has each transcript four times
_EXAMPLES = 1000  # of the transcript files, which show the layout
_ENDINGS = (r"(?i)\.txt$", r"(?i)\.lab$", r"\.normalized\.txt$")  # the last is LibriTTS's
_MORE_ENDINGS = (*_ENDINGS, r"(?i)\.trn$", r"(?i)\.srt$", r"(?i)\.vtt$", r"(?i)[_.-](trans\w*|text|label)\.txt$")
_MICROPHONE = r"(?i)[_.-]((mic|ch|chan|channel)_?\d+|headset|lapel|close|near|far)$"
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
_ELSEWHERE = [
    _Pairing(_MORE_ENDINGS, ignored)
    for ignored in ("^()", "^()[^/]+/", "^([^/]+/)[^/]+/", "[^/]+/([^/]+)$", "^.*/([^/]+/[^/]+)$", "^().*/")
]


def find(tree: Tree) -> list[str]:
    return _examples(tree, [_BESIDE])[1]


def guess(tree: Tree) -> list[str]:
    return _examples(tree, _ELSEWHERE)[1]


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    yield Listed(pieces(tree, _examples(tree, [_BESIDE, *_ELSEWHERE])[0]))


def _examples(tree: Tree, pairings: Sequence[_Pairing]) -> tuple[_Pairing, list[str]]:
    """Return the first pairing that gives enough of the audio a transcript, and some of those transcripts."""
    needed = tree.audio_count / 2 if tree.settings.layout == "auto" else 1
    for pairing in () if tree.list_file or tree.settings.lists else pairings:
        # Counting first spares a large corpus of another layout the pairing. Up to 8 microphones share a transcript.
        most = len(tree.matching(r"(?i)\.(txt|lab)$" if pairing is _BESIDE else r"(?i)\.(txt|lab|trn|srt|vtt)$"))
        examples, count = list[str](), 0
        for _, places in _pairs(tree, pairing) if most * (1 if pairing is _BESIDE else 8) >= needed else ():
            examples += tree.files["path"].take(places.drop_null()[: _EXAMPLES - len(examples)]).to_pylist()
            if (count := count + len(places) - places.null_count) >= needed:
                return pairing, examples
    return _BESIDE, []


def pieces(tree: Tree, pairing: _Pairing = _BESIDE) -> Iterator[pa.Table]:
    """Yield the entries of every audio file, with its transcript if it has one."""
    taken = [np.zeros(0, np.uint32)]
    for audio, places in _pairs(tree, pairing):
        sidecars = tree.files["path"].take(places)
        pairs = zip(range(len(audio)), audio.to_pylist(), sidecars.to_pylist(), strict=True)
        for piece in collect(chain.from_iterable(tree.map(lambda pair: _entries(tree, *pair), pairs))):
            yield with_columns(piece, origin=pc.coalesce(sidecars, audio).take(piece["line"]))
        taken.append(np.array(places.drop_null()))
        if first := sidecars.drop_null()[:1].to_pylist():
            tree.account.lists.setdefault(f"*.{first[0].rpartition('.')[2]}", {"text": "all of the file"})
    tree.account.transcript_files = np.concatenate(taken)
    _account_for_spare_texts(tree, tree.account.transcript_files)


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


def _entries(tree: Tree, number: int, audio: str, sidecar: str | None) -> list[Entry]:
    """Read one audio file's entries. Their `line` is the number of the pair."""
    if sidecar is None and not tree.settings.needs_text:
        return [Entry(number, audio=audio)]
    if sidecar is None:
        detail = "No .txt or .lab file of its name lies beside it. Add one, or remove the audio."
        return [Entry(number, audio=audio, reason=Reason.MISSING_TRANSCRIPT, detail=detail)]
    return [entry._replace(line=number, audio=audio) for entry in read_transcript(tree, sidecar)]


def _keys(paths: Column, pairing: _Pairing) -> Column:
    return pc.replace_substring_regex(paths, pairing.ignored, r"\1", max_replacements=1) if pairing.ignored else paths


def _pairs(tree: Tree, pairing: _Pairing) -> Iterator[tuple[Column, Column]]:
    """Yield the sorted audio files, and the place in the tree of each one's transcript file or null, in pieces."""
    kinds = []
    for ending in pairing.endings:
        if len(places := tree.places(ending)):
            stems = (pc.replace_substring_regex(paths, ending, "") for paths in tree.paths(places))
            kinds.append((pa.array(places), Lookup(_keys(piece, pairing) for piece in stems)))
    for audio in tree.paths(tree.places()):
        if not kinds:
            yield audio, pa.nulls(len(audio), pa.uint32())
            continue
        whole = _keys(audio, pairing)
        keys = [without_extension(whole), whole]  # a.txt, or a.wav.txt
        if pairing.ignored:
            keys.append(pc.replace_substring_regex(keys[0], _MICROPHONE, ""))
        only = bool(pairing.ignored)
        yield audio, pc.coalesce(*(files.take(names.places(key, only)) for files, names in kinds for key in keys))
