"""An utterance's static coefficients: from its pack or, with shards.features=false, computed from its FLAC."""

import numpy as np
import pyarrow as pa

from etl_lib.arrow import equals
from etl_lib.columns import flac_files, packs
from etl_lib.settings import Analysis
from etl_lib.storage import Store

COLUMNS = tuple(dict.fromkeys((*packs.COLUMNS, *flac_files.COLUMNS)))


def read_static(store: Store, rows: pa.Table, analysis: Analysis) -> list[np.ndarray]:
    """Return float32 `[frames, dim]` for each row. The rows' FLACs must have been `located`.

    The rows say where to look, and not the settings: a run that changes those may read rows from before.
    """
    if not len(rows) or not equals(rows["pack"], "").any():
        return packs.read_packed(store, rows, analysis.dim)
    from etl_lib.audio.features import static_features

    return [static_features(samples, analysis) for samples in flac_files.read_samples(store, rows)]
