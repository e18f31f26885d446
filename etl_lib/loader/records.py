"""Reads a split's records into the rows of a batch, and computes their features where it has to."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from etl_lib.audio import flac
from etl_lib.catalog.files import REPAIR
from etl_lib.catalog.history import reading
from etl_lib.errors import DataError
from etl_lib.loader.batches import Labels
from etl_lib.loader.reader import RecordReader
from etl_lib.loader.table import Rows
from etl_lib.records import example, speech
from etl_lib.records.framing import DamagedRecord
from etl_lib.records.in_place import Listed, read_in_place, unpack_tokens
from etl_lib.records.wire_arrays import BINARY, buffers_of
from etl_lib.settings import FeatureSettings

if TYPE_CHECKING:
    from etl_lib.loader.augmenting import Augmenter

COLUMNS, AUDIO_COLUMNS = ("id", "frames", "tokens"), ("flac_length", "flac_samples")


class SplitRecords:
    def __init__(self, rows: Rows, index: pa.Table, reader: RecordReader) -> None:
        self._rows, self._settings, self._reader = rows, rows.version.settings, reader
        # All ids in one string of bytes. Slicing that costs a batch far less than a call into Arrow does.
        ids, self._id_edges = buffers_of(index["id"].cast(BINARY).combine_chunks())
        self.ids = ids.tobytes()
        self.frames, self.tokens = index["frames"].to_numpy(), index["tokens"].to_numpy()
        has_audio = self._settings.shards.has_audio
        self._flac_bytes, self.samples = (
            index[name].to_numpy() if has_audio else np.zeros(0) for name in AUDIO_COLUMNS
        )

    def read(
        self,
        chosen: np.ndarray,
        items: np.ndarray,
        feat: np.ndarray,
        audio: np.ndarray | None = None,
        fetched: Sequence[bytes] = (),
    ) -> Labels:
        """Read the stored features. `items` are places in `chosen`, which are places in the split."""
        labels, flacs = self._read(items := chosen[items], feat, audio is not None, fetched)
        if audio is not None:
            for row, count in enumerate(self.samples[items].tolist()):
                _decode(flacs[row], audio[row, :count], labels[0][row])
        return labels

    def compute(
        self,
        chosen: np.ndarray,
        augmenter: "Augmenter | None",
        items: np.ndarray,
        feat: np.ndarray,
        audio: np.ndarray | None = None,
        fetched: Sequence[bytes] = (),
        draws: np.ndarray | None = None,
    ) -> Labels:
        """Do as `read` does, but compute the features from the samples, after the augmenter has changed those."""
        from etl_lib.audio.samples import as_stored, record_features

        # Any stored features are read too, since the record's checksum covers them.
        places = chosen[items]
        unused = np.empty((len(items), self.frames[places].max(), *self._settings.stored_frame_shape), np.float32)
        labels, flacs = self._read(places, unused, True, fetched)
        changes = augmenter and draws is not None and (augmenter.lengths(items, draws)[0].tolist(), draws.tolist())
        for row, (name, count) in enumerate(zip(labels[0], self.samples[places].tolist(), strict=True)):
            _decode(flacs[row], samples := np.empty(count, np.float32), name)
            if augmenter and changes:
                samples = augmenter.changed(samples, changes[0][row], changes[1][row], name)
            if audio is not None:
                audio[row, : len(samples)] = samples
            samples = samples * np.float32(2**15)
            if augmenter and not self._settings.shards.features:  # rounded, as the held-out splits are
                samples = as_stored(samples)
            frames = record_features(samples, self._settings.features)
            feat[row, : len(frames)] = frames
        return labels

    def _read(
        self, items: np.ndarray, feat: np.ndarray, keep_flacs: bool, fetched: Sequence[bytes]
    ) -> tuple[Labels, list[np.ndarray]]:
        listed, flacs = self._listed(items), self._room_for_flacs(items, keep_flacs)
        ids = list(map(bytes.decode, listed.ids))
        tokens: list = read_in_place(fetched or self._reader.local_files(items), listed, feat, flacs)
        if missed := _missed(tokens):
            records = dict(zip(missed, self._reader.read_each(items[missed]), strict=True))
            again = read_in_place([records.get(row, b"") for row in range(len(items))], listed, feat, flacs)
            tokens = [again[row] if token is None else token for row, token in enumerate(tokens)]
            missed = _missed(tokens)

        def decode(place: int, payload: memoryview) -> None:
            row, record = missed[place], speech.decode(payload)
            found = record.id, record.feat.shape, len(record.token)
            wanted = ids[row], (listed.frames[row] if feat.size else 0, *feat.shape[2:]), listed.token_counts[row]
            if found != wanted:
                raise DamagedRecord(f"its id, shape and token count are {found}, but the index has {wanted}")
            feat[row, : len(record.feat)], tokens[row] = record.feat, example.pack(record.token)[1]
            if keep_flacs:
                flacs[row] = np.frombuffer(record.audio, np.uint8)

        if missed:
            with reading(self._rows.store, self._rows.version):
                self._reader.read(items[missed], decode)
        return (ids, [unpack_tokens(b"".join(tokens))]), flacs

    def _listed(self, items: np.ndarray) -> Listed:
        edges = zip(self._id_edges[items].tolist(), self._id_edges[1:][items].tolist(), strict=True)
        columns = self.frames, self.tokens, self._reader.offset, self._reader.length
        return Listed([self.ids[start:end] for start, end in edges], *[column[items].tolist() for column in columns])

    def _room_for_flacs(self, items: np.ndarray, keep: bool) -> list[np.ndarray]:
        """Make a buffer for each item's FLAC. Without `keep` they overlap: only the record's checksum needs them."""
        if not len(self._flac_bytes):
            return []
        sizes = self._flac_bytes[items]
        starts = sizes.cumsum() - sizes if keep else np.zeros_like(sizes)
        room = np.empty((starts + sizes).max(), np.uint8)
        return [room[start : start + size] for start, size in zip(starts.tolist(), sizes.tolist(), strict=True)]


def load_kernel(settings: FeatureSettings) -> None:
    """Import and load it now. In a reading thread that could be under way, with locks held, when the program forks."""
    from etl_lib.audio.samples import record_features

    record_features(np.zeros(settings.sample_rate, np.float32), settings)


def _missed(tokens: list[bytes | None]) -> list[int]:
    return [row for row, token in enumerate(tokens) if token is None]


def _decode(content: np.ndarray, samples: np.ndarray, name: str) -> None:
    if not flac.decode_into(content, samples):
        raise DataError(f"The record of {name} does not hold its {len(samples):,} samples. {REPAIR}")
