"""Sidecar: `a.wav` beside `a.txt` or `a.lab`."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.corpora.columns import Column, put, without_extension
from etl_lib.corpora.lines import small_text
from etl_lib.corpora.listed import MAX_TRANSCRIPT, Entry, Listed, collect
from etl_lib.corpora.lookup import Lookup
from etl_lib.corpora.tree import Tree

SIGN = "a .txt or .lab file beside at least half of the audio files (beside any, if source.layout is sidecar)"
_ENDINGS = (r"(?i)\.txt$", r"(?i)\.lab$", r"\.normalized\.txt$")  # the last is LibriTTS's
_EXAMPLES = 1000  # of the transcript files, which show the layout
_TIMED = re.compile(r"0 \d{4,} (?=[^\W\d])")  # TIMIT starts its transcripts with their first and last sample


def find(tree: Tree) -> list[str]:
    if tree.list_file:
        return []
    # Counting first spares a large corpus of another layout the pairing.
    most, needed = len(tree.matching(r"(?i)\.(txt|lab)$")), tree.audio_count / 2
    if tree.settings.layout != "auto":
        needed = 1
    examples: list[str] = []
    count = 0
    for _, sidecars in _pairs(tree) if most >= needed else ():
        examples += sidecars.drop_null()[: _EXAMPLES - len(examples)].to_pylist()
        count += len(sidecars) - sidecars.null_count
    return examples if count >= needed else []


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    yield Listed(_pieces(tree))


def _pieces(tree: Tree) -> Iterator[pa.Table]:
    for audio, sidecars in _pairs(tree):
        pairs = zip(audio.to_pylist(), sidecars.to_pylist(), strict=True)
        origins = pc.coalesce(sidecars, audio)
        for piece in collect(tree.each(lambda pair: _entry(tree, *pair), pairs)):
            yield put(piece, origin=origins[: len(piece)])
            origins = origins[len(piece) :]


def _entry(tree: Tree, audio: str, sidecar: str | None) -> Entry:
    if sidecar is None:
        detail = "No .txt or .lab file of its name lies beside it. Add one, or remove the audio."
        return Entry(1, audio=audio, reason="missing_transcript", detail=detail)
    if (text := small_text(tree, sidecar, 4 * MAX_TRANSCRIPT)) is None:
        return Entry(1, audio=audio, text=" " * (MAX_TRANSCRIPT + 1))  # refused as any transcript past the limit is
    text = " ".join(text.split())
    return Entry(1, audio=audio, text=text[timed.end() :] if (timed := _TIMED.match(text)) else text)


def _pairs(tree: Tree) -> Iterator[tuple[Column, Column]]:
    """The sorted audio files, and the transcript file of each or null, in pieces."""
    kinds = []
    for ending in _ENDINGS:
        if len(places := tree.places(ending)):
            names = Lookup(pc.replace_substring_regex(paths, ending, "") for paths in tree.paths(places))
            kinds.append((pa.array(places), names))
    for audio in tree.paths(tree.places()) if kinds else ():
        keys = (without_extension(audio), audio)  # a.txt, or a.wav.txt
        choices = [files.take(names.places(key)) for files, names in kinds for key in keys]
        yield audio, tree.files["path"].take(pc.coalesce(*choices))
