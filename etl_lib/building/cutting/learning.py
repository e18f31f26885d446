"""The listener that cuts a listing's recordings: the dataset's own or, if that cannot hear them, one taught by them."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa

from etl_lib.arrow import digest, equals, with_columns
from etl_lib.audio.decode import AudioFault, Clip
from etl_lib.audio.features import static_features
from etl_lib.audio.framing import long_enough
from etl_lib.building.changes.survey import Survey
from etl_lib.building.cutting.hearing import hear
from etl_lib.building.cutting.pieces import words_of
from etl_lib.building.cutting.recordings import Recordings, is_cue, is_to_cut
from etl_lib.catalog.files import read_file
from etl_lib.catalog.version import Draft, Part
from etl_lib.checks.rejects import judge_audio
from etl_lib.checks.rules import Rules
from etl_lib.columns.function import JudgedDraft
from etl_lib.columns.index import addressed, completed, read_part
from etl_lib.columns.listening import stored
from etl_lib.columns.listening.choosing import known_speech, made_once
from etl_lib.columns.listening.stored import Listener
from etl_lib.columns.recognising import Recogniser
from etl_lib.listener.making import Made
from etl_lib.listener.network import Network, cepstra
from etl_lib.listener.recordings.alignment import Alignment
from etl_lib.listener.recordings.cutting import Word
from etl_lib.listener.recordings.making import listener_from_recordings
from etl_lib.listener.recordings.sound import Sound
from etl_lib.listener.scoring import Utterance
from etl_lib.schema.hashes import hash_cells
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.storage import Store

log = logging.getLogger(__name__)

_MOST_SECONDS, _CLIP_SECONDS = 3 * 3600, 3600  # of recordings, and of the clips beside them, to learn from
_LONGEST_CLIP, _UNMEASURED_CLIP = 60, 10  # in seconds
_PROBED, _PROBE_SECONDS = 5, 120  # recordings, and how much of each, to tell how well a listener hears them
_HEARS_WELL = 0.3  # a level


def choose_listener(store: Store, found: Survey, recordings: Recordings) -> Listener | None:
    """Return a listener that has a file, or None. A receipt makes sure that every task of a run gets the same."""
    listener = known if (known := stored.listener_of(found.draft)) and known.file else None
    teacher = _Teacher(store, found, recordings, listener)
    if not teacher.sample:
        return listener
    rows = pa.concat_tables(teacher.sample)
    inputs = digest(rows.select([*FINGERPRINT, "raw_text"]), listener, made_for := stored.made_for(found.draft))
    file, level = made_once(store, inputs, teacher.make)
    if not file:
        return listener
    seconds = np.sum(rows["seconds"]) + (listener.seconds if listener else np.sum(teacher.clips["seconds"]))
    return Listener(file=file, level=max(level, listener.level if listener else 0), seconds=seconds, made_for=made_for)


class _Teacher:
    def __init__(self, store: Store, found: Survey, recordings: Recordings, listener: Listener | None) -> None:
        self._store, self._found, self._recordings, self._listener = store, found, recordings, listener
        self._settings, self._recogniser = found.draft.settings, Recogniser(found.forgotten)
        self._rules = Rules(found.draft, (*found.draft.columns, *recordings.columns), found.lapsing)
        self.sample, seconds = list[pa.Table](), 0.0  # the rows of each recording to learn from
        for rows in recordings.uncut_rows(only_new=bool(listener)):
            if len(rows := self._usable(rows.filter(is_to_cut(rows, recordings.settings)))):
                self.sample.append(rows)
                if (seconds := seconds + np.sum(rows["seconds"])) >= _MOST_SECONDS:
                    break

    def _usable(self, rows: pa.Table) -> pa.Table:
        """Return the rows that have a text, and are neither excluded nor in any part forgotten."""
        name = self._recordings.name
        judged = judge_audio(completed(with_columns(rows.drop_columns("seconds"), partition=name)), self._settings)
        is_wanted = equals(self._rules.exclude(judged, self._recordings.columns)["reason"], "")
        return rows.filter(is_wanted & ~equals(rows["raw_text"], "") & ~self._found.forgotten.matches(rows, name))

    @property
    def clips(self) -> pa.Table:
        """Draw from the source's other rows."""
        drawn = self.sample[0][:0]
        for rows in self._recordings.clips:
            rows = pa.concat_tables([drawn, self._usable(rows.filter(np.asarray(rows["seconds"]) <= _LONGEST_CLIP))])
            rows = rows.take(np.argsort(hash_cells(rows["audio"]), kind="stable"))
            drawn = rows.filter(
                np.cumsum(np.where(rows["seconds"], rows["seconds"], _UNMEASURED_CLIP)) <= _CLIP_SECONDS
            )
        return drawn

    def make(self) -> Made:
        file, analysis = self._listener and self._listener.file, self._settings.features.analysis
        before = Network.from_bytes(read_file(self._store, file)) if file else None
        if before:
            probe = self._heard(self.sample[:: -(-len(self.sample) // _PROBED)], _PROBE_SECONDS)
            levels = sorted(Alignment(before, sound, words).level for sound, words in probe)
            if not levels or levels[(len(levels) - 1) // 2] < _HEARS_WELL:
                return None, 0
        log.info("Training a listener on the long recordings and their texts.")
        heard = [(sound, " ".join(word.spoken for word in words)) for sound, words in self._heard(self.sample)]
        return listener_from_recordings(before, heard, self._known() if before else self._listed_clips(), analysis)

    def _heard(self, sample: Sequence[pa.Table], enough_seconds: float = np.inf) -> Iterator[tuple[Sound, list[Word]]]:
        """Yield stretches of sound with their words. A file that cannot be decoded gets its reject when it is cut."""
        settings, archives = self._settings, self._found.archives
        for rows in sample:
            if self._recogniser.recut(rows, settings, archives):
                continue
            with suppress(AudioFault):
                sound = hear(rows[:1].to_pylist()[0], settings.features.analysis, archives, enough_seconds).sound
                are_cues = is_cue(rows, self._recordings.settings)
                if cues := rows.filter(are_cues).to_pylist():
                    yield sound, [word for row in cues for word in words_of(row, settings)]
                for row in rows.filter(~are_cues).to_pylist():
                    start, end = round(row["start"] * sound.rate), round((row["start"] + row["seconds"]) * sound.rate)
                    if start < len(sound):
                        yield sound.between(start, end), words_of(row, settings)

    def _listed_clips(self) -> list[Utterance]:
        rows, analysis = self.clips, self._settings.features.analysis
        texts = [" ".join(word.spoken for word in words_of(row, self._settings)) for row in rows.to_pylist()]
        return [
            Utterance(cepstra(static_features(clip.samples, analysis), analysis), texts[at])
            for at, found in self._recogniser.read_clips(rows, self._settings, self._found.archives)
            if texts[at] and isinstance(clip := long_enough(found, analysis), Clip)
        ]

    def _known(self) -> list[Utterance]:
        def read(part: Part, columns: Sequence[str]) -> pa.Table:
            return addressed(read_part(self._store, part, columns), part)

        base = self._found.base
        return known_speech(JudgedDraft(self._store, Draft.of(base), base, (), self._found.archives, read), None)
