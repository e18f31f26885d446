"""A dry run: what a build would change, and how much audio it would decode. It writes nothing."""

from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.audio.decode import probe_seconds
from etl_lib.catalog.columns import among, equals, flags
from etl_lib.catalog.diff import changed_settings
from etl_lib.catalog.summary import summarize
from etl_lib.steps import gate
from etl_lib.steps.clips import open_audio
from etl_lib.steps.publish import Outcome
from etl_lib.steps.refresh import match_listing, needs_decoding
from etl_lib.steps.request import Request
from etl_lib.steps.survey import Survey, refreshed_index, survey
from etl_lib.steps.verdicts import judge_audio
from etl_lib.storage import open_store
from etl_lib.threads import ordered_map

_HEADERS_READ = 128


def preview(request: Request) -> dict[str, Any]:
    """The current version's summary, with the forecast under `dry_run`."""
    store = open_store(request.dataset)
    found = survey(store, request)
    forecast: dict[str, Any] = {
        "would_publish": False,
        **dict.fromkeys(("added", "changed_audio", "changed_text", "removed", "to_decode", "hours_to_decode"), 0),
        "settings": changed_settings(found.base.settings, found.settings) if found.base.number else {},
        "to_repair": sorted(found.damaged),
        "refusals": [],
    }
    if not found.idle:
        index = refreshed_index(found)
        pending = index.filter(needs_decoding(index, found.settings))
        failures = [*gate.removals(found), *gate.too_many_rejects(found.settings, judge_audio(index, found.settings))]
        refusals = [finding.message for finding in failures]
        forecast |= _listing_changes(found) | {"would_publish": not refusals, "refusals": refusals}
        forecast |= {"to_decode": len(pending), "hours_to_decode": _estimate_seconds(pending) / 3600}
    nothing_done = Outcome(version=0, published=False).model_dump(exclude={"version"})
    return summarize(store, found.base) | nothing_done | {"dry_run": forecast}


def _listing_changes(found: Survey) -> dict[str, int]:
    name = found.request.partition
    if name not in found.listings:
        return {}
    listing, known = found.listings[name], found.base.partitions.get(name)
    old = found.before.filter(equals(found.before["partition"], name))
    earlier, same_audio, same_text = match_listing(listing, old, known.root if known else listing.corpus.root)
    was_usable, is_usable = flags(pc.is_valid(earlier["id"])), equals(listing.rows["source_reason"], "")
    usable_before = old["id"].filter(equals(old["source_reason"], ""))
    return {
        "added": int((is_usable & ~was_usable).sum()),
        "changed_audio": int((is_usable & was_usable & ~same_audio).sum()),
        "changed_text": int((is_usable & was_usable & ~same_text).sum()),
        "removed": int((~among(usable_before, listing.rows["id"].filter(is_usable))).sum()),
    }


def _estimate_seconds(rows: pa.Table) -> float:
    """Segments state their length. For whole files, the headers of a sample give the seconds in a byte."""
    start, end, size = (np.asarray(rows[name]) for name in ("start", "end", "size"))
    whole = (end < 0).nonzero()[0]
    sample = whole[:: max(1, -(-len(whole) // _HEADERS_READ))]
    lengths = np.array(list(ordered_map(_probe, rows["audio"].take(sample).to_pylist(), 8)))
    per_byte = (lengths - start[sample]).clip(0).sum() / max(size[sample].sum(), 1)
    return float((end - start)[end >= 0].sum() + per_byte * size[whole].sum())


def _probe(uri: str) -> float:
    with suppress(FileNotFoundError), open_audio(uri) as file:
        return probe_seconds(file) or 0
    return 0
