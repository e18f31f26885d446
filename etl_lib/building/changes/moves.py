"""Telling a corpus that was moved from another one whose files have the same names, sizes and times."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import equals, flags, same, with_columns
from etl_lib.building.changes.survey import Survey
from etl_lib.schema.rows import FINGERPRINT

_SAMPLED = 16  # of each part


def follow_move(rows: pa.Table, earlier: pa.Table, root: str, old_root: str, found: Survey) -> pa.Table:
    """Give `earlier` the new path of each row whose file has only moved, so that it is not decoded again.

    A file counts as moved only if the corpus says the same of it, and if a sample of such files has the same audio.
    """
    moved = flags(pc.equal(_below(rows["audio"], root), _below(earlier["audio"], old_root)))
    moved &= same(rows, earlier, *FINGERPRINT[1:], "raw_text", "speaker") & ~equals(rows["audio"], earlier["audio"])
    decoded = (moved & flags(pc.greater(earlier["frames"], 0))).nonzero()[0]
    sample = decoded[np.argsort(np.asarray(rows["id_hash"])[decoded])[:_SAMPLED]]
    if not _has_samples(rows.take(sample), earlier["samples_hash"].take(sample).to_pylist(), found):
        return earlier
    return with_columns(earlier, pa.table({"audio": pc.if_else(moved, rows["audio"], earlier["audio"])}))


def _below(uris: pa.ChunkedArray, root: str) -> pa.ChunkedArray:
    return pc.if_else(pc.starts_with(uris, f"{root}/"), pc.utf8_slice_codeunits(uris, len(root) + 1), uris)


def _has_samples(rows: pa.Table, hashes: list[bytes], found: Survey) -> bool:
    from etl_lib.columns.clips import read_clips  # the decoders are slow to import

    # The stamp of an archive's member is its checksum, which is proof enough.
    loose = np.array([not found.archives.find(uri.rpartition("/")[0]) for uri in rows["audio"].to_pylist()], bool)
    clips = read_clips(rows.filter(loose), found.base.settings, found.archives)
    return all(getattr(clip, "samples_hash", None) == hashes[loose.nonzero()[0][at]] for at, clip in clips)
