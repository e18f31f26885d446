"""Knowing forgotten audio under another name or in another cut, as it is decoded and before any of it is stored."""

from collections import defaultdict
from collections.abc import Iterator

import pyarrow as pa

from etl_lib.audio.decode import AudioFault, Clip, Segment
from etl_lib.catalog.forgotten import Forgotten, Row
from etl_lib.catalog.stretches import Stretch
from etl_lib.columns.clips import read_clips
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import FINGERPRINT
from etl_lib.settings import DatasetSettings
from etl_lib.storage.archives import Archives


class Recogniser:
    def __init__(self, forgotten: Forgotten) -> None:
        self._forgotten = forgotten
        self.dependencies = (forgotten.salt, forgotten.requests) if forgotten.samples else ()  # for a receipt's name
        self._segments = defaultdict[int | str, set[Segment]](set)  # to probe, by a file's size and by its name's hash
        self._stretches = defaultdict[str, set[Stretch]](set)  # by the hash of a probe's samples
        self._longest = 0.0
        for recording in forgotten.recordings.values():
            if probe := recording.probe:
                for sign in (recording.size, recording.name):
                    self._segments[sign].add(Segment(probe.start, probe.end, probe.channel))
                self._stretches[probe.samples] |= recording.stretches
                self._longest = max(self._longest, probe.seconds)

    def read_clips(
        self, rows: pa.Table, settings: DatasetSettings, archives: Archives
    ) -> Iterator[tuple[int, Clip | AudioFault]]:
        """Read as `clips.read_clips` does, but give forgotten audio the fault Reason.FORGOTTEN."""
        forgotten, recut = self._forgotten, set(self.recut(rows, settings, archives))
        for position, clip in read_clips(rows, settings, archives):
            is_known = forgotten.samples and isinstance(clip, Clip) and self._hash(clip) in forgotten.samples
            yield position, AudioFault(Reason.FORGOTTEN, "") if is_known or position in recut else clip

    def _hash(self, clip: Clip) -> str:
        return self._forgotten.samples_hash(clip.samples_hash)

    def recut(self, rows: pa.Table, settings: DatasetSettings, archives: Archives) -> list[int]:
        """Return the positions of the rows that overlap a forgotten stretch of a renamed or copied recording."""
        return list(self._recut(rows, settings, archives)) if self._segments else []

    def _recut(self, rows: pa.Table, settings: DatasetSettings, archives: Archives) -> Iterator[int]:
        files = defaultdict[str, dict[int, Row]](dict)
        for position, row in enumerate(rows.select(FINGERPRINT).to_pylist()):
            files[row["audio"]][position] = row
        probes = [probe for cuts in files.values() for probe in self._probes(list(cuts.values()))]
        if not probes:
            return
        # checks.max_seconds may have been lowered since the probe was decoded.
        lenient = settings.model_copy(
            update={"checks": settings.checks.model_copy(update={"max_seconds": self._longest + 1})}
        )
        for number, clip in read_clips(pa.Table.from_pylist(probes), lenient, archives):
            if isinstance(clip, Clip) and (stretches := self._stretches.get(self._hash(clip))):
                cuts = files[probes[number]["audio"]]
                yield from (at for at, row in cuts.items() if any(map(Stretch.of(row).reaches, stretches)))

    def _probes(self, cuts: list[Row]) -> Iterator[Row]:
        """Yield the segments to try in one file. A file's only cut needs no probe: its own samples will tell."""
        file, own = cuts[0], {Segment(row["start"], row["end"], row["channel"]) for row in cuts}
        if self._forgotten.file_hash(file) not in self._forgotten.recordings:  # else the listing has removed its rows
            signs = file["size"], self._forgotten.stem_hash(file["audio"])
            segments = {segment for sign in signs for segment in self._segments.get(sign, ())}
            yield from ({**file, **segment._asdict()} for segment in segments if {segment} != own)
