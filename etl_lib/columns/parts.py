"""Writing a part: its index file, its keys, and the sums that the version keeps of it."""

import secrets
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from tempfile import TemporaryDirectory

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import TEXT, counts, digest, equals, with_columns
from etl_lib.catalog.files import DataFile, write_checked
from etl_lib.catalog.migrate.index import converted, needs_converting
from etl_lib.catalog.parquet import to_parquet
from etl_lib.catalog.version import Contents, Part, Whole
from etl_lib.columns.index import INDEX, completed, read_part
from etl_lib.columns.keys import encode_keys, make_keys
from etl_lib.columns.user import functions_of
from etl_lib.schema.added import RESULT, added_in, typed_text
from etl_lib.schema.kept import filled_in
from etl_lib.schema.rejects import Reason
from etl_lib.schema.rows import ROWS
from etl_lib.spill import temporary_faults
from etl_lib.storage import Store, open_store


def new_part_id() -> int:
    return secrets.randbits(53)  # any JSON reader holds it exactly


def listing_digest(rows: pa.Table) -> str:
    """Digest the rows without their origins, so that saving a table in another order is no change."""
    kept = filled_in(rows)
    cuts = ["cut_inputs"] * ("cut_inputs" in rows.column_names and not equals(rows["cut_inputs"], "").all())
    return digest(rows.select([*(name for name in ROWS.names if name != "origin"), *kept, *cuts]), *kept)


def write_part(
    store: Store,
    rows: pa.Table,
    version: Contents,
    held: tuple[DataFile, ...] | None = None,
    part_id: int | None = None,
) -> Part:
    """Store index rows as a part of `version`, and read it back."""
    rows = rows.select(
        [*INDEX.names, *filled_in(rows), *(name for name in added_in(rows) if name in version.added_schema.names)]
    )
    part = make_part(rows, version, lambda folder, content: _write(store, folder, content), part_id)
    return part.model_copy(update={"held": held or None})


def _write(store: Store, folder: str, content: memoryview) -> DataFile:
    return write_checked(store, folder, ".parquet", [content])


def make_part(
    rows: pa.Table, version: Contents, write: Callable[[str, memoryview], DataFile], part_id: int | None = None
) -> Part:
    """Make a part of the rows. `write` stores the content of a file that belongs in the named folder."""
    name, part, good = rows["partition"][0].as_py(), part_id or new_part_id(), equals(rows["reason"], "")
    kept = filled_in(rows)
    splits = {split: _count(rows, good & equals(rows["split"], split)) for split in counts(rows["split"])}
    # A file that vanished after the listing may come back as it was: its part must not pass for unchanged then.
    settled = not equals(rows["audio_reason"], Reason.MISSING_AUDIO).any()
    keys = make_keys(part, rows, version.partitions[name], version.split_rules[name], version.settings.text)
    tallies = {function.name: function.tally(rows, good) for function in functions_of(version)}
    texts = {name: _count(rows, good & equals(rows["given_by"], name)) for name in counts(rows["given_by"]) if name}
    # A function's results follow from its stamps.
    notes = {name: pc.fill_null(rows[name].cast(TEXT), "") for name in added_in(rows) if not name.startswith(RESULT)}
    labels = with_columns(rows.select(["raw_text", *kept]), raw_text=typed_text(rows), **notes)
    return Part(
        id=part,
        digest=listing_digest(rows) if settled else None,
        labels=digest(labels.filter(good), *kept)[:16],
        listed=len(rows),
        index=write("index", to_parquet(rows)),
        keys=write("keys", encode_keys(keys)),
        splits=splits,
        texts={name: counted for name, counted in texts.items() if counted[0]},
        rejects=counts(rows["reason"].filter(~good)),
        any_own_split=not equals(rows["own_split"], "").all(),
        tallies={name: tally for name, tally in tallies.items() if tally},
    )


def _count(rows: pa.Table, chosen: np.ndarray) -> tuple[int, float]:
    return int(chosen.sum()), pc.sum(rows["seconds"].filter(chosen)).as_py() or 0.0


def with_keys(store: Store, version: Whole, damaged: Collection[str] = ()) -> Whole:
    """Return the same version, with parts and keys that a run can plan on. No record or pack changes.

    It only adds files, which nothing names until a later version is committed. So it is safe to cut short.
    """
    if needs_converting(version):
        return _converted(store, version, store)
    lost = [part for part in version.parts if part.keys and part.keys.path in damaged]
    rewritten = {part.id: write_part(store, read_part(store, part), version, part.held) for part in lost}
    return version.with_parts(rewritten) if lost else version


@contextmanager
def reviewable(store: Store, version: Whole) -> Iterator[tuple[Store, Whole]]:
    """Give the version with keys, and the store that has its parts. Nothing is written to the dataset."""
    if not needs_converting(version):
        yield store, version
        return
    with temporary_faults():
        scratch = TemporaryDirectory(prefix="speech-etl-")
    with scratch as folder:
        yield (into := open_store(folder)), _converted(store, version, into)


def _converted(store: Store, version: Whole, into: Store) -> Whole:
    return converted(store, version, lambda rows: write_part(into, completed(rows), version), quiet=into is not store)
