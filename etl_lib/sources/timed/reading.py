"""From a file with times to the entries of its recording, whatever its format."""

import posixpath
import re
from collections import Counter
from dataclasses import replace

from etl_lib.errors import DataError
from etl_lib.schema.rejects import Reason
from etl_lib.sources import kept
from etl_lib.sources.listed import Entry
from etl_lib.sources.tabular.lines import SAVE_AS_UTF8, first_bytes
from etl_lib.sources.timed.cues import NOTES, SONGS, Transcript, Unreadable
from etl_lib.sources.timed.linguists import elan_tiers, textgrid_tiers
from etl_lib.sources.timed.recognisers import read_ctm, read_json
from etl_lib.sources.timed.subtitles import read_subtitles
from etl_lib.sources.timed.tiers import InDoubt, transcript_of
from etl_lib.sources.tree import Tree
from etl_lib.text.decoding import Undecodable, decode_blocks, marked_encoding
from etl_lib.wording import some

MAX_BYTES = 32 * 2**20
MAX_SUBTITLE_BYTES = 8 * 2**20  # an hour of rolling captions takes half a megabyte
_NUMBERED_ANEW = re.compile(r"SPEAKER_\d+|spk_(\w{1,3}|\d+_\d+)")  # a recogniser counts each recording's speakers anew


def kind_of(path: str) -> str:
    return path.rpartition(".")[2].lower()


def read_timed(tree: Tree, path: str) -> Transcript | None:
    """Read one recording's transcript. Return None for JSON that is none. Raises Unreadable."""
    kind, removes_notes = kind_of(path), tree.text.remove_tags
    try:
        if kind == "eaf":
            tiers, recordings = elan_tiers(_content(tree, path))
            return replace(transcript_of(tiers, tree.settings.tiers), recordings=recordings)
        if kind == "textgrid":
            return transcript_of(textgrid_tiers(_text(tree, path)), tree.settings.tiers)
    except InDoubt as doubt:
        raise DataError(
            f"{tree.store.uri(path)}: {doubt}. Name the tiers to read in source.tiers, such as Ana,Ben or 'tx@*'.",
            summary="A file of the source does not show which tiers hold the speech. Name them in source.tiers.",
        ) from None
    if kind == "json":
        return read_json(_text(tree, path), removes_notes)
    return read_subtitles(_text(tree, path, MAX_SUBTITLE_BYTES), removes_notes)


def linked_recordings(tree: Tree, path: str) -> list[str]:
    """Return the names that an ELAN file gives its recordings, sound before video. Raises Unreadable."""
    return sorted(elan_tiers(_content(tree, path))[1], key=lambda name: kind_of(name) != "wav")


def read_words(tree: Tree, path: str) -> dict[str, Transcript]:
    """Read a CTM file, which may be of several recordings. Raises Unreadable."""
    return read_ctm(_text(tree, path))


def _content(tree: Tree, path: str, most: int = MAX_BYTES) -> bytes:
    if len(content := first_bytes(tree, path, most + 1)) > most:
        raise Unreadable(f"it is over {most // 2**20} MB, which is the limit")
    return content


def _text(tree: Tree, path: str, most: int = MAX_BYTES) -> str:
    content = _content(tree, path, most)
    if content.startswith(b"ooBinaryFile"):
        raise Unreadable("it is a binary TextGrid, and only those that Praat saves as text are read")
    if b'"systeminfo"' in content[:100]:  # whisper.cpp may end a token in the middle of a character
        content = content.decode(errors="replace").encode()
    encoding = marked_encoding(content, tree.settings.encoding)  # Praat turns to UTF-16 at the first accent
    try:
        return "".join(decode_blocks([content], encoding))
    except Undecodable as fault:
        raise Unreadable(f"line {fault.line} is not {encoding.upper()} text", SAVE_AS_UTF8) from None


def refused(fault: Unreadable) -> Entry:
    cause, remedy = (*fault.args, "Correct the file, or save it again.")[:2]
    return Entry(1, reason=Reason.MALFORMED_ROW, detail=f"Its transcript cannot be read: {cause}. {remedy}")


def timed_entries(tree: Tree, path: str, transcript: Transcript, audio: str) -> list[Entry]:
    """Return an entry for each cue, and note in the account what the transcript left out."""
    tree.account.removed.extend((+transcript.removed).items())
    tree.account.unread_tiers.update(transcript.unread_tiers)
    names = list(dict.fromkeys(name for cue in transcript.cues for name in cue.fields))
    columns = {key: names[place] for key, place in kept.choose(tree, path, names).items()}
    recording = posixpath.splitext(audio)[0]
    offset = transcript.recordings.get(posixpath.basename(audio), 0)
    is_numbered_anew = kind_of(path) not in ("eaf", "textgrid")
    entries = [
        Entry(
            1,
            text=" ".join(cue.text.split()),
            start=str(round(cue.start + offset, 3)),
            end=str(round(cue.end + offset, 3)),
            speaker=f"{recording}/{cue.speaker}"
            if is_numbered_anew and _NUMBERED_ANEW.fullmatch(cue.speaker)
            else cue.speaker,
            channel="" if cue.channel is None else str(cue.channel),
            language=transcript.language,
            kept={key: cue.fields[name] for key, name in columns.items() if name in cue.fields},
        )
        for cue in transcript.cues
        if cue.text.strip()
    ]
    return entries or [Entry(1)]


def account_for_removals(tree: Tree) -> None:
    """Say what the transcripts' readers left out. Call it once all are read."""
    account, counts = tree.account, Counter[str]()
    for kind, count in account.removed:
        counts[kind] += count
    if counts:
        kinds = ", ".join(f"{kind} ({count:,})" for kind, count in sorted(counts.items()))
        advice = " To keep notes and songs, set text.remove_tags=false." if counts[NOTES] or counts[SONGS] else ""
        account.pass_over("removed", f"Taken out of the transcripts, as no speech: {kinds}.{advice}")
    if account.unread_tiers:
        account.pass_over(
            "tiers",
            f"These tiers were not read: {some(sorted(account.unread_tiers), 10)}. To choose, set source.tiers.",
            usual=bool(tree.settings.tiers),
        )
