"""Writing a part: its index file, its keys, and the sums that the version keeps of it."""

import secrets
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import counts, digest, equals
from etl_lib.catalog.files import DataFile, write_checked
from etl_lib.catalog.parquet import to_parquet
from etl_lib.catalog.version import Part, Version
from etl_lib.columns.index import INDEX
from etl_lib.columns.keys import encode_keys, make_keys
from etl_lib.schema.kept import filled_in
from etl_lib.schema.rows import ROWS
from etl_lib.storage import Store


def new_part_id() -> int:
    return secrets.randbits(53)  # any JSON reader holds it exactly


def listing_digest(rows: pa.Table) -> str:
    """Without the origins, so that saving a table again with its rows in another order is no change."""
    kept = filled_in(rows)
    return digest(rows.select([*(name for name in ROWS.names if name != "origin"), *kept]), *kept)


def write_part(store: Store, rows: pa.Table, version: Version, held: tuple[DataFile, ...] | None = None) -> Part:
    """Store index rows as a part of `version`, and read it back."""
    rows = rows.select([*INDEX.names, *filled_in(rows)])
    part = make_part(rows, version, lambda folder, content: _write(store, folder, content))
    return part.model_copy(update={"held": held or None})


def _write(store: Store, folder: str, content: memoryview) -> DataFile:
    return write_checked(store, folder, ".parquet", [content])


def make_part(rows: pa.Table, version: Version, write: Callable[[str, memoryview], DataFile]) -> Part:
    """`write` stores the content of a file that belongs in the named folder."""
    name, part, good = rows["partition"][0].as_py(), new_part_id(), equals(rows["reason"], "")
    splits, kept = {}, filled_in(rows)
    for split in counts(rows["split"]):
        seconds = rows["seconds"].filter(good & equals(rows["split"], split))
        splits[split] = len(seconds), pc.sum(seconds).as_py() or 0.0
    # A file that vanished after the listing may come back as it was: its part must not pass for unchanged then.
    settled = not equals(rows["audio_reason"], "missing_audio").any()
    keys = make_keys(part, rows, version.partitions[name], version.split_rules[name], version.settings.text)
    return Part(
        id=part,
        digest=listing_digest(rows) if settled else "",
        labels=digest(rows.select(["raw_text", *kept]).filter(good), *kept)[:16],
        listed=len(rows),
        index=write("index", to_parquet(rows)),
        keys=write("keys", encode_keys(keys)),
        splits=splits,
        rejects=counts(rows["reason"].filter(~good)),
        any_own_split=not equals(rows["own_split"], "").all(),
        fits=counts(rows["fit"].filter(good & ~equals(rows["fit"], ""))) or None,
    )
