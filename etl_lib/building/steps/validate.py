"""The validate step: read the new shards back from storage, and hold them against the plan and the audio."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from etl_lib.arrow import equals, groups, with_columns
from etl_lib.audio import flac
from etl_lib.audio.decode import AudioFault
from etl_lib.audio.dynamics import finish
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch, working
from etl_lib.building.runtime.tasks import read_units, write_results
from etl_lib.building.steps.judge import extraction_receipts
from etl_lib.building.steps.plan import Planned
from etl_lib.building.steps.shard import shard_inputs, write_shard
from etl_lib.catalog.files import DataFile, read_pieces
from etl_lib.catalog.receipts import Finished, receipt_path
from etl_lib.catalog.version import Contents
from etl_lib.columns.clips import read_clips
from etl_lib.columns.statics import read_static
from etl_lib.errors import DataError
from etl_lib.progress import track
from etl_lib.records import framing, speech
from etl_lib.settings import DatasetSettings
from etl_lib.storage import Store
from etl_lib.threads import ordered_map

_PIECE_BYTES = 8 * 2**20  # the allocator reuses memory of this size; a whole shard's it would map afresh, page by page


class _Row(NamedTuple):
    """This is what the plan says of a record."""

    id: str
    frames: int
    tokens: int
    offset: int
    length: int
    spot: bool
    flac_crc32c: int
    flac_samples: int


class _Invalid(DataError):
    """A shard is not what the plan says."""


class _BadExtraction(_Invalid):
    """A record holds what was extracted, and that is wrong. This casts doubt on all that the run extracted."""


def validate(run: Run, task: int, workers: int) -> None:
    """Check the shards that the shard step's task has written."""
    with working(run) as scratch, track("Validating", run.tasks[task], "records") as advance:
        draft = scratch.read_json("planned", Planned).change
        written = Finished.from_bytes(scratch.read(f"shard-{task}-written.parquet"))
        rows = with_columns(scratch.read_table(f"shard-{task}"), written.rows)

        def check(file: DataFile) -> None:
            _check(scratch, file, unit := rows.filter(equals(rows["block"], file.path)), draft)
            advance(len(unit))

        with _voiding_receipts(scratch, task, draft):
            list(ordered_map(check, written.files, workers))
        write_results(scratch, "validate", task, written, "block")


def shard_and_validate(run: Run, task: int, workers: int) -> None:
    """Do both steps in one process, so that each shard is read back while the system still has it in memory."""
    with working(run) as scratch, track("Writing and validating shards", run.tasks[task], "records") as advance:
        draft = scratch.read_json("planned", Planned).change

        def write_and_check(unit: pa.Table) -> Finished:
            written = write_shard(scratch.store, unit, draft)
            _check(scratch, written.files[0], with_columns(unit, written.rows), draft)
            advance(len(unit))
            return written

        with _voiding_receipts(scratch, task, draft):
            # One thread more keeps the cores busy while a shard is synced or uploaded.
            results = list(ordered_map(write_and_check, read_units(scratch, "shard", task), workers + 1))
        write_results(scratch, "validate", task, Finished.join(results), "block")


@contextmanager
def _voiding_receipts(scratch: Scratch, task: int, draft: Contents) -> Iterator[None]:
    """On a failure, delete the receipts of all the task's shards: what spoilt one may have spoilt the others."""
    try:
        yield
    except _Invalid as error:
        receipts = [receipt_path(shard_inputs(unit, draft)) for unit in read_units(scratch, "shard", task)]
        for path in (*receipts, *(extraction_receipts(scratch) if isinstance(error, _BadExtraction) else ())):
            scratch.store.delete(path)
        raise DataError(
            f"Validation failed: {error} Nothing was published; the next run redoes it.",
            summary="A new shard failed validation. The next run writes it again.",
        ) from None


def _check(scratch: Scratch, file: DataFile, unit: pa.Table, draft: Contents) -> None:
    fault: type[_Invalid] = _Invalid
    try:
        spots = _check_shard(scratch.store, file, unit, draft)
        scratch.store.release(file.path)
        fault = _BadExtraction
        _recompute(scratch, unit.filter(unit["spot"]), spots, draft.settings)
    except _Invalid:
        raise
    except DataError as error:
        raise fault(error) from None


def _check_shard(store: Store, file: DataFile, unit: pa.Table, draft: Contents) -> list[speech.SpeechRecord]:
    """Check every record, and return those marked `spot`."""
    spots, size, settings = [], 0, draft.settings
    shape, vocabulary, has_audio = settings.stored_frame_shape, len(draft.vocabulary), settings.shards.has_audio
    offsets = np.asarray(unit["offset"])
    stretches = list(groups(offsets // _PIECE_BYTES))
    pieces = read_pieces(store, file, [0, *(int(offsets[stretch.start]) for stretch in stretches[1:])], remedy="")
    for piece, stretch in zip(pieces, stretches, strict=True):
        rows = list(map(_Row._make, zip(*(unit[name][stretch].to_pylist() for name in _Row._fields), strict=True)))
        content, start, payloads = memoryview(piece), size, []
        try:
            for row in rows:
                payloads.append(payload := framing.unframe(content[size - start :]))
                if (size, framing.framed_size(payload)) != (row.offset, row.length):
                    raise framing.DamagedRecord(f"the index would put {row.id} elsewhere")
                size += row.length
            records = speech.decode_all(payloads)
            for row in rows:
                _check_record(record := next(records), row, shape, vocabulary)
                if has_audio:
                    _samples(record, row.flac_samples, settings)
                if row.spot:
                    spots.append(record._replace(feat=record.feat.copy(), token=record.token.copy()))
        except framing.DamagedRecord as problem:
            number = stretch.start + rows.index(row) + 1
            raise framing.damage_at(store.uri(file.path), number, row.offset, problem) from None
    if size != file.size:
        raise DataError(f"{store.uri(file.path)} holds more than the manifest's {len(unit):,} records.")
    return spots


def _check_record(record: speech.SpeechRecord, row: _Row, frame: tuple[int, int], vocabulary: int) -> None:
    name, shape = row.id, (row.frames if all(frame) else 0, *frame)
    if record.id != name:
        raise framing.DamagedRecord(f"it holds {record.id}, where the manifest has {name}")
    if record.feat.shape != shape:
        raise framing.DamagedRecord(f"{name} has the shape {record.feat.shape}, not {shape}")
    if np.count_nonzero(np.isfinite(record.feat)) < record.feat.size:
        raise framing.DamagedRecord(f"{name} has a feature that is NaN or infinite")
    if len(record.token) != row.tokens:
        raise framing.DamagedRecord(f"{name} has {len(record.token)} tokens, not {row.tokens}")
    if np.count_nonzero(record.token < 1) or np.count_nonzero(record.token >= vocabulary):
        raise framing.DamagedRecord(f"{name} has a token outside 1 to {vocabulary - 1}")
    if framing.crc32c(record.audio) != row.flac_crc32c:
        raise framing.DamagedRecord(f"{name} does not hold the audio that was extracted for it")


def _samples(record: speech.SpeechRecord, count: int, settings: DatasetSettings) -> np.ndarray:
    content, samples, rate = bytes(record.audio), np.empty(count, np.int16), settings.features.sample_rate
    if flac.describe(content) != (rate, count) or not flac.decode_into(content, samples):
        raise _BadExtraction(f"the audio of {record.id} does not decode to {count:,} samples at {rate:,} Hz.")
    return samples


def _recompute(scratch: Scratch, rows: pa.Table, records: list[speech.SpeechRecord], settings: DatasetSettings) -> None:
    """Compare with python_speech_features: the pack from the audio, and the record from the pack.

    Where records hold no features, it is those that the loader will compute from their samples that are compared.
    """
    if not len(rows):
        return
    from etl_lib.audio import reference  # a refresh of transcripts never gets here

    features = settings.features
    statics = read_static(scratch.store, rows, features.analysis)
    for position, clip in read_clips(rows, settings, scratch.archives):
        record, static = records[position], statics[position]
        feat = record.feat if settings.shards.features else finish(static, features)
        errors = {"normalised features and deltas": reference.dynamics_error(feat, static, features)}
        # A file that has changed since it was decoded proves nothing; the next refresh decodes it again.
        if not isinstance(clip, AudioFault) and clip.samples_hash == rows["samples_hash"][position].as_py():
            samples = clip.samples
            if settings.shards.has_audio:
                stored = _samples(record, len(clip.samples), settings).astype(np.float32)
                # Another processor may resample with other rounding, which can move a sample by one step.
                if np.abs(stored - flac.to_16_bits(clip.samples)).max() > 1:
                    raise DataError(f"the stored samples of {record.id} are not those of its audio.")
                samples = samples if settings.shards.features else stored
            errors["static features"] = reference.static_error(static, samples, features.analysis)
        for what, error in errors.items():
            if error > reference.TOLERANCE:
                raise DataError(
                    f"the {what} of {rows['id'][position]} differ from the reference's by {error:.4f}, "
                    f"past the tolerance of {reference.TOLERANCE}."
                )
