"""Cutting one recording: from its listed rows, and what they were cut into before, to the rows that it has now."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import regex

from etl_lib.arrow import equals, with_columns
from etl_lib.audio.decode import AudioFault, Segment, outside
from etl_lib.building.cutting.editing import Span, still_cut
from etl_lib.building.cutting.hearing import Heard, hear
from etl_lib.building.cutting.recordings import CUT_ROWS, is_cue, is_to_cut, unheard
from etl_lib.listener.network import Network
from etl_lib.listener.recordings.alignment import Alignment
from etl_lib.listener.recordings.cutting import Piece, Word, cut_at_pauses, silent_seconds
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings, SourceSettings
from etl_lib.storage.archives import Archives
from etl_lib.text.normalize import normalizer

Row = dict[str, Any]

_TYPED_WORD = regex.compile(r"(?:\[[^\[\]]{1,40}\]|\S)+")  # a tag such as [loud music] stays whole
_OPENING = regex.compile(r"[\p{Ps}\p{Pi}¿¡]+")
_LEAST_FOUND = 0.2  # of the words, or else of the speech. Less may be a formula that other recordings have too
_LEAST_SPEECH = 0.3  # in seconds, to be worth a reject
_SHORTEST = 0.01  # text that is not spoken has a stretch all the same, by which `forget` knows it

_OTHER_TEXT = (
    "next to none of its text was found in its audio. If the text is another recording's, correct the source. If it "
    "is right, the listener cannot hear this speech: add more of it, and then touch the file."
)
_NO_LISTENER = (
    "no listener could be trained to find its text. Give some minutes more of such speech, check that the texts are "
    "those of their recordings and are written in an alphabet, or add clips with their transcripts."
)


def words_of(row: Row, settings: DatasetSettings) -> list[Word]:
    """Split a row's text. What is never spoken, such as a dash or a tag, goes with the word beside it."""
    normalize, words, waiting = cache(normalizer(settings.text, row["language"] or None)), list[Word](), ""
    for typed in _TYPED_WORD.findall(row["raw_text"]):
        if any(map(str.isalnum, spoken := normalize(typed))):
            words.append(Word(waiting + typed, spoken))
            waiting = ""
        elif words and not waiting and not _OPENING.fullmatch(typed):
            words[-1] = words[-1]._replace(typed=f"{words[-1].typed} {typed}")
        else:
            waiting += f"{typed} "
    return words


@dataclass
class Cutting:
    """This cuts a RECORDING. It decodes the file once, and not at all if only a few words have been corrected."""

    recording: pa.Table
    source: SourceSettings
    settings: DatasetSettings
    network: Network | None
    archives: Archives

    def __post_init__(self) -> None:
        listed = self.recording.filter(equals(self.recording["stored"], False))
        listed = with_columns(listed, is_cue=is_cue(listed, self.source), to_cut=is_to_cut(listed, self.source))
        self._uncut, self._listed = (listed.filter(equals(listed["to_cut"], cut)).to_pylist() for cut in (False, True))
        self._words = {row["id"]: words_of(row, self.settings) for row in self._listed}
        self._decoded: Heard | None = None
        self._cues: dict[str, tuple[Alignment, Piece]] | None = None
        self._stored = defaultdict[str, list[Row]](list)
        for row in self.recording.filter(equals(self.recording["stored"], True)).to_pylist():
            self._stored[row["cut_from"] or row["id"]].append(row)

    def rows(self) -> pa.Table:
        try:
            rows = self._cut() if self._listed else []
        except AudioFault as fault:
            rows = [_rejected(row, fault.reason, fault.detail) for row in self._listed]
        rows += self._uncut
        inputs = self.recording["cut_inputs"][0].as_py()
        if any(row["source_reason"] == Reason.MISSING_AUDIO for row in rows):  # it may come back as it was
            inputs = ""
        elif not self.network and any(row["source_reason"] == Reason.UNALIGNED for row in rows):
            inputs = unheard(inputs)
        return with_columns(pa.Table.from_pylist(rows, CUT_ROWS), cut_inputs=inputs)

    def _cut(self) -> list[Row]:
        rows = [cut for row in self._listed for cut in self._cut_row(row)]
        cues = [row for row in rows if row["is_cue"]]
        if sum(not row["source_reason"] for row in cues) < _LEAST_FOUND * len(cues):
            rows = [row for row in rows if not row["is_cue"]]
            rows += [self._unaligned(row) for row in self._listed if row["is_cue"]]
        if not self._decoded:
            known = self._same_file or {"cut_seconds": 0, "cut_silent": 0}
            return [row | {name: known[name] for name in ("cut_seconds", "cut_silent")} for row in rows]
        times = [
            np.array([self._frames(row) for row in (*rows, *self._uncut) if row["source_reason"] == reason], int)
            for reason in ("", Reason.LEFT_OUT)
        ]
        self._uncut = [row | {"cut_seconds": self._heard.seconds} for row in self._uncut]
        account = {"cut_seconds": self._heard.seconds, "cut_silent": silent_seconds(self._heard.sound, *times)}
        return [row | account for row in rows]

    @property
    def _heard(self) -> Heard:
        """Decode the file if that has not been done. In Python 3.11, `cached_property` would hold up other threads."""
        self._decoded = self._decoded or hear(self._listed[0], self.settings.features.analysis, self.archives)
        return self._decoded

    @cached_property
    def _same_file(self) -> Row | None:
        """Return a stored row of the file as it is now, if there is one."""
        file = [name for name in FINGERPRINT if name not in ("start", "end")]
        stored = (row for rows in self._stored.values() for row in rows)
        return next((row for row in stored if all(row[name] == self._listed[0][name] for name in file)), None)

    def _cut_row(self, row: Row) -> list[Row]:
        words = self._words[row["id"]]
        if words and not self.network and not self._stored[row["id"]]:
            return [self._unaligned(row)]
        if row["raw_text"] and not words:
            return [_rejected(row, Reason.EMPTY_TEXT, "nothing is left of its text. Transcribe it or remove the row.")]
        samples = self._same_file["cut_audio"].split()[0] if self._same_file else self._heard.samples_hash
        seconds = self._same_file["cut_seconds"] if self._same_file else self._heard.seconds
        times = "retimed" if row["is_cue"] else f"{row['start']} {row['end']}"
        row = row | {"cut_audio": f"{samples} {self.source.cut_seconds} {times}"}
        if not row["is_cue"] and (fault := outside(Segment(row["start"], row["end"]), seconds)):
            return [_rejected(row, fault.reason, fault.detail)]
        whole = Span(row["start"], row["end"] if row["is_cue"] else _end(row, seconds), 0, len(words))
        spans = self._still_cut(row, whole)
        if row["is_cue"]:
            spans = spans if sum(span.last - span.first for span in spans) == len(words) else self._moved(row, whole)
            if len(spans) == 1 and (spans[0].first, spans[0].last) == (0, len(words)):
                return [_as_row(row, spans[0], words) | {"id": row["id"], "cut_from": ""}]
            return [_as_row(row, span, words) for span in spans]
        found = [
            new for gap in _gaps(whole, spans) if gap.first < gap.last or not spans for new in self._found(gap, words)
        ]
        if not self._is_its_text(whole, [*spans, *found]):
            return [self._unaligned(row) if words else _rejected(row, Reason.SILENT, "it holds no sound. Remove it.")]
        return [_as_row(row, span, words) for span in sorted((*spans, *found))]

    def _still_cut(self, row: Row, whole: Span) -> list[Span]:
        stored = [old for old in self._stored[row["id"]] if old["cut_audio"] == row["cut_audio"]]
        stored.sort(key=lambda old: (old["start"], old["end"]))
        texts = [[word.spoken for word in words_of(old, self.settings)] for old in stored]
        edges = pairwise(accumulate(map(len, texts), initial=0))
        spans = [
            Span(old["start"], old["end"], *words, old["source_reason"] != Reason.LEFT_OUT)
            for old, words in zip(stored, edges, strict=True)
        ]
        before, now = [word for text in texts for word in text], [word.spoken for word in self._words[row["id"]]]
        return still_cut(whole, spans, before, now) if bool(before) == bool(now) else []

    def _found(self, gap: Span, words: Sequence[Word]) -> list[Span]:
        """Cut a stretch that has no spans yet, and account for what is left of it."""
        start, end = self._frames(gap._asdict())
        sound, most, pieces = self._heard.sound.between(start, end), self.source.cut_seconds, list[Piece]()
        assert most, "only a long row is cut"
        if not words:
            return [self._as_span(piece, start) for piece in cut_at_pauses(sound, most)]
        if self.network and start < end:
            pieces = Alignment(self.network, sound, words[gap.first : gap.last]).pieces(most)
        return self._with_left_out(gap, [self._as_span(piece, start, gap.first) for piece in pieces])

    def _with_left_out(self, whole: Span, pieces: list[Span]) -> list[Span]:
        spans, sound = list(pieces), self._heard.sound
        for gap in _gaps(whole, pieces):
            start, end = self._frames(gap._asdict())
            loud = start + np.flatnonzero(~sound.is_quiet[start:end])
            if len(loud) >= sound.frames(_LEAST_SPEECH):
                spans.append(self._as_span(Piece(loud[0], loud[-1] + 1, gap.first, gap.last))._replace(is_piece=False))
            elif gap.first < gap.last:
                spans.append(gap._replace(end=round(gap.start + _SHORTEST, 3), is_piece=False))
        return sorted(spans)

    def _is_its_text(self, whole: Span, found: Sequence[Span]) -> bool:
        words = sum(span.last - span.first for span in found if span.is_piece)
        seconds = sum(span.end - span.start for span in found if span.is_piece)
        speech = sum(span.end - span.start for span in found)
        return seconds > 0 and (words >= _LEAST_FOUND * whole.last or seconds >= _LEAST_FOUND * speech)

    def _find_cues(self) -> dict[str, tuple[Alignment, Piece]]:
        """Seek the words of all cues in the whole file. Return, by its id, where each cue is found."""
        if not self.network:
            return {}
        stated, words = {}, list[Word]()
        for row in (row for row in self._listed if row["is_cue"] and self._words[row["id"]]):
            stated[row["id"]] = Piece(*self._frames(row), len(words), len(words) + len(self._words[row["id"]]))
            words += self._words[row["id"]]
        alignment = Alignment(self.network, self._heard.sound, words)
        moved = zip(stated, alignment.moved(list(stated.values())), strict=True)
        return {name: (alignment, found) for name, found in moved if found}

    def _moved(self, row: Row, whole: Span) -> list[Span]:
        self._cues = self._find_cues() if self._cues is None else self._cues
        if row["id"] not in self._cues:
            return [whole._replace(is_piece=False)]
        alignment, found = self._cues[row["id"]]
        span = self._as_span(found, 0, -found.first)
        if not (most := self.source.cut_seconds) or span.end - span.start <= most:
            return [span]
        pieces = alignment.pieces(most, found.first, found.last)
        return self._with_left_out(span, [self._as_span(piece, 0, -found.first) for piece in pieces])

    def _unaligned(self, row: Row) -> Row:
        return _rejected(row, Reason.UNALIGNED, _OTHER_TEXT if self.network else _NO_LISTENER)

    def _frames(self, row: Row) -> tuple[int, int]:
        rate = self._heard.sound.rate
        return round(row["start"] * rate), round(row["end"] * rate) if row["end"] >= 0 else len(self._heard.sound)

    def _as_span(self, piece: Piece, frames: int = 0, words: int = 0) -> Span:
        """Convert a piece that was found in what begins after so many frames and words."""
        start, end = (round(float(frames + frame) / self._heard.sound.rate, 3) for frame in piece[:2])
        return Span(start, end, words + piece.first, words + piece.last)


def _end(row: Row, seconds: float) -> float:
    return min(row["end"], seconds) if row["end"] >= 0 else seconds


def _gaps(whole: Span, spans: Sequence[Span]) -> Iterator[Span]:
    """Yield what lies before each span, and after the last."""
    ends = [(whole.start, whole.first), *((span.end, span.last) for span in spans)]
    starts = [*((span.start, span.first) for span in spans), (whole.end, whole.last)]
    return (Span(start, max(start, end), first, last) for (start, first), (end, last) in zip(ends, starts, strict=True))


def _as_row(listed: Row, span: Span, words: Sequence[Word]) -> Row:
    return listed | {
        "id": f"{listed['id']}@{span.start:.10g}-{span.end:.10g}",
        "cut_from": listed["id"],
        "start": span.start,
        "end": span.end,
        "raw_text": " ".join(word.typed for word in words[span.first : span.last]),
        "source_reason": "" if span.is_piece else Reason.LEFT_OUT,
    }


def _rejected(row: Row, reason: str, detail: str) -> Row:
    return row | {"source_reason": reason, "source_detail": detail, "cut_audio": ""}
