"""A dry run: what a build would change, and how much audio it would decode."""

from collections import Counter
from contextlib import suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from etl_lib.audio.decode import probe_seconds
from etl_lib.catalog.columns import counts, values_of
from etl_lib.catalog.diff import changed_settings
from etl_lib.catalog.index import INDEX, rejected
from etl_lib.catalog.summary import summarize
from etl_lib.catalog.version import Part
from etl_lib.checks.gate import too_many_rejected
from etl_lib.checks.rejects import judge_audio
from etl_lib.derived.clips import open_audio
from etl_lib.planning.carry import needs_decoding
from etl_lib.runtime.request import Request
from etl_lib.runtime.run import Outcome
from etl_lib.storage import Store, open_store
from etl_lib.storage.archives import Archives
from etl_lib.survey.refresh import refreshes
from etl_lib.survey.survey import Survey, survey
from etl_lib.threads import ordered_map

_HEADERS_READ = 128
_MEASURED = ["audio", "size", "start", "end"]


def preview(request: Request) -> dict[str, Any]:
    """The current version's summary, with the forecast under `dry_run`."""
    store = open_store(request.dataset)
    return survey(store, request, partial(_forecast, store))


def _forecast(store: Store, found: Survey) -> dict[str, Any]:
    settings, refusals, pending = found.draft.settings, [], [INDEX.empty_table().select(_MEASURED)]
    changes = dict.fromkeys(("added", "changed_audio", "changed_text", "removed"), 0)
    for refresh in () if found.idle else refreshes(store, found):
        listed, rejects = 0, Counter[str]()
        for each in refresh:
            if isinstance(each, Part) and found.base.format == 1:  # it has no sums
                (each,) = refresh.read([each])
            if isinstance(each, Part):
                listed += each.listed
                rejects.update(each.rejects)
            else:
                listed += len(each)
                rejects.update(counts(rejected(judge_audio(each, settings))["reason"]))
                pending.append(each.select(_MEASURED).filter(needs_decoding(each, settings)))
        refusals += [*refresh.refusals(), *too_many_rejected(settings, refresh.name, listed, rejects)]
        if refresh.name == found.request.partition:
            changes |= refresh.changes
    to_decode = pa.concat_tables(pending)
    forecast = {
        "would_publish": not (found.idle or refusals),
        **changes,
        "to_decode": len(to_decode),
        "hours_to_decode": _estimate_seconds(to_decode, found.archives) / 3600,
        "settings": changed_settings(found.base.settings, settings) if found.base.number else {},
        "to_repair": sorted(found.damaged),
        "refusals": [finding.message for finding in refusals],
    }
    nothing_done = Outcome(version=0, published=False).model_dump(exclude={"version"})
    return summarize(store, found.base) | nothing_done | {"dry_run": forecast}


def _estimate_seconds(rows: pa.Table, archives: Archives) -> float:
    """Segments state their length. For whole files, the headers of a sample give the seconds in a byte."""
    start, end, size = (np.asarray(rows[name]) for name in ("start", "end", "size"))
    whole = (end < 0).nonzero()[0]
    near = whole[np.fromiter(map(archives.is_near, values_of(rows["audio"].take(whole))), bool)]
    sample = near[:: max(1, -(-len(near) // _HEADERS_READ))]
    lengths = np.array(list(ordered_map(partial(_probe, archives), rows["audio"].take(sample).to_pylist(), 8)))
    per_byte = (lengths - start[sample]).clip(0).sum() / max(size[sample].sum(), 1)
    return float((end - start)[end >= 0].sum() + per_byte * size[whole].sum())


def _probe(archives: Archives, uri: str) -> float:
    with suppress(FileNotFoundError), open_audio(uri, archives) as file:
        return probe_seconds(file) or 0
    return 0
