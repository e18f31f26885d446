"""Taking out of a run the rows whose audio, once it was decoded, turned out to be forgotten."""

from collections.abc import Sequence
from functools import partial

import pyarrow as pa
from pydantic import BaseModel

from etl_lib.arrow import counts, equals
from etl_lib.building.runtime.run import Run
from etl_lib.building.runtime.scratch import Scratch
from etl_lib.building.steps.manifest import Listed, discard_manifests
from etl_lib.catalog.forgotten import Forgotten, nameless
from etl_lib.catalog.manifest import write_manifest
from etl_lib.catalog.version import Draft, Version
from etl_lib.columns.index import read_partitions
from etl_lib.schema.rejects import Reason
from etl_lib.storage.archives import Archives


class Recognised(BaseModel):
    """What one task of the judge step has taken out."""

    marks: dict[str, set[str]] = {}  # by partition, the hashes by which a listing will know those rows
    archives: set[str] = set()  # the URIs of those that hold them

    def take_out(self, rows: pa.Table, forgotten: Forgotten, scratch: Scratch) -> pa.Table:
        """Blank the rows whose audio was forgotten, just as the next listing will."""
        if (gone := equals(rows["audio_reason"], Reason.FORGOTTEN)).any():
            self.marks.setdefault(rows["partition"][0].as_py(), set()).update(forgotten.row_marks(rows.filter(gone)))
            holders = map(scratch.archives.find, counts(rows["audio"].filter(gone)))
            self.archives.update(found[0].uri for found in holders if found)
        return nameless(rows, gone)


def without_recognised(
    scratch: Scratch, run: Run, listed: Listed, draft: Draft, base: Version, tasks: Sequence[Recognised]
) -> Draft:
    """Write those partitions' manifests and notices again. The first ones were made before any decoding."""
    store, partitions = scratch.store, dict(draft.partitions)
    for name in {name for task in tasks for name in task.marks}:
        old = partitions[name]
        marks = frozenset(old.recognised or ()).union(*(task.marks.get(name, ()) for task in tasks))
        read = partial(read_partitions, store, draft, [(name, part) for part in old.parts])
        notices = listed.forgotten.adding(("clips", name, mark) for mark in marks).redacted(old.notices)
        new = {"recognised": marks, "notices": notices, "manifest": write_manifest(store, old.columns, read)}
        partitions[name] = old.model_copy(update=new)
        discard_manifests(store, [old], base)
    holders = {uri for task in tasks for uri in task.archives}
    Archives(store, run.id, before_writing=lambda: None).leave_no_contents(holders)  # the step holds its lease already
    return draft.but(partitions=partitions)
