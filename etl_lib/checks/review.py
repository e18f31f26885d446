"""What every check across parts looks at: the keys of a draft, beside those of the version before, in DuckDB.

| Table | Its rows |
|---|---|
| `listed` | all of the draft's, with the flags `opened`, `new_audio`, `new` (audio or text), `added` and `changed` |
| `rows` | those of them that are accepted |
| `opened` | those of the parts that the run has planned |
| `replaced` | those of the base's parts that the draft no longer has |
| `before` | the base's accepted rows |
| `voices` | how many utterances each speaker has in each split |
| `firsts`, `alphabets` | each part's first, which holds its sums; how often each character is in each part |

Names and transcripts are not among the keys. `fetch` reads them from the parts, for the few rows that a message names.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from etl_lib.arrow import among, counts, equals
from etl_lib.catalog.files import DataFile, check_file, read_file, unique_name
from etl_lib.catalog.version import Draft, Part, Snapshot
from etl_lib.columns import flac_files
from etl_lib.columns.index import INDEX, read_part
from etl_lib.columns.keys import KEYS, encode_keys
from etl_lib.spill import database, temporary_faults
from etl_lib.storage import Bytes, Store
from etl_lib.threads import ordered_map

Row = dict[str, Any]

_FILES_AT_ONCE = 8
_LOADED_ROWS = 20_000
_BATCH_ROWS = 2**15
_VIEWS = """
create or replace table opened as
select now.*, true as opened,
    now.samples is distinct from was.samples as new_audio,
    new_audio or now.sentence <> was.sentence as new,
    was.reason is distinct from '' as added,
    not added and (new or now.speaker <> was.speaker or now.split <> was.split) as changed
from planned as now left join (from replaced where reason in ('', 'mismatch')) as was using (partition, id_hash);
create or replace {kind} listed as from opened union all select *, false, false, false, false, false from kept;
create or replace view rows as from listed where reason = '';
create or replace view before as from (from kept union all from replaced) where reason = '';
create or replace table voices as
select speaker, split, own_split, placed_by, opened, count(*) as utterances, count_if(new) as news
from rows group by all;
create or replace table firsts as select part, partition, opened, alphabet, notations, sums, durations, paces
from listed where row = 0;
create or replace view alphabets as select part, opened, unnest(alphabet, recursive := true) from firsts;
"""


class Review:
    def __init__(self, store: Store, connection: Any, folder: Path, draft: Snapshot, base: Snapshot) -> None:
        self.store, self.base = store, base
        self._connection, self._folder = connection, folder
        self._copies: dict[str, tuple[str, int]] = {}  # for each keys file, its local copy and its number of rows
        # What checks/findings.py has made of the draft: see Version. `worst` has the part, row and line of each.
        self.expected: dict[str, int] = {}
        self.memory: dict[str, Any] = {}
        self.worst: dict[str, list[tuple[int, int, str]]] = {}
        self.by_split: dict[str, dict[str, int]] = {}  # how many accepted utterances each warning marks
        self.thorough = False  # whether a check may read any number of parts
        self._nothing = self._save(encode_keys(KEYS.empty_table()))
        # Opening files costs a query more than reading few rows does, so those are loaded once.
        self._kind = "table" if max(draft.listed, base.listed) <= _LOADED_ROWS else "view"
        self.sql("set threads = 1" if self._kind == "table" else "set parquet_metadata_cache = true")
        self.set_draft(draft)

    def set_draft(self, draft: Snapshot) -> None:
        """Go on with another draft of the same base. No file is fetched twice."""
        now, was = ({part.id: part for part in version.parts} for version in (draft, self.base))
        self.draft, self._parts = Draft.of(draft), was | now
        self.replaces = bool(was.keys() - now.keys())
        for name, ids in (("kept", now.keys() & was), ("planned", now.keys() - was), ("replaced", was.keys() - now)):
            # The empty file has every column, so that one that an earlier release did not write reads as null.
            files = [self._nothing, *self._local_files([self._parts[part] for part in sorted(ids)])]
            quoted = ", ".join("'" + file.replace("'", "''") + "'" for file in files)  # a view takes no parameters
            source = f"read_parquet([{quoted}], hive_partitioning = 0, union_by_name = 1)"
            self.sql(f"create or replace {self._kind} {name} as select {', '.join(KEYS.names)} from {source}")
        self.sql(_VIEWS.format(kind=self._kind))

    def _local_files(self, parts: list[Part]) -> list[str]:
        by_file: dict[DataFile, list[Part]] = defaultdict(list)
        for part in parts:
            assert part.keys, "only a version of the current format can be reviewed"
            by_file[part.keys].append(part)

        def local(file: DataFile) -> str:
            if file.path not in self._copies:
                path = self._fetch(file)
                self._copies[file.path] = path, pq.read_metadata(path).num_rows
            path, rows = self._copies[file.path]
            if rows == sum(part.listed for part in by_file[file]):
                return path
            keys = pq.ParquetFile(path).read()  # a merged file, with the keys of other parts too
            return self._save(encode_keys(keys.filter(among(keys["part"], [part.id for part in by_file[file]]))))

        return list(ordered_map(local, by_file, min(self.store.parallel_requests, _FILES_AT_ONCE)))

    def _fetch(self, file: DataFile) -> str:
        if "://" in self.store.root:
            return self._save(read_file(self.store, file))
        check_file(self.store, file)
        with temporary_faults():  # a link, since DuckDB would take a * in the dataset's path for a pattern
            (link := self._folder / f"{unique_name()}.parquet").symlink_to(self.store.uri(file.path))
        return str(link)

    def _save(self, content: Bytes) -> str:
        with temporary_faults():
            (path := self._folder / f"{unique_name()}.parquet").write_bytes(content)
        return str(path)

    def register(self, **tables: pa.Table) -> None:
        """Let queries read these tables by name."""
        for name, table in tables.items():
            self._connection.register(name, table)

    def sql(self, query: str, *parameters: Any) -> list[Any]:
        return self._connection.execute(query, parameters).fetchall()

    def table(self, query: str, *parameters: Any) -> pa.Table:
        return self._connection.sql(query, params=parameters).to_arrow_table()

    def batches(self, query: str) -> Iterator[pa.Table]:
        """Yield a result of any size. No other query may run until it has been read."""
        return (pa.table(batch) for batch in self._connection.sql(query).to_arrow_reader(_BATCH_ROWS) if len(batch))

    def fetch(self, found: pa.Table, columns: Sequence[str]) -> pa.Table:
        """Read columns of the index, for the rows that `found` gives by their `part` and `row`."""
        pieces, positions = [INDEX.empty_table().select(columns)], [np.zeros(0, np.int64)]
        for part in counts(found["part"]):
            positions.append(equals(found["part"], part).nonzero()[0])
            pieces.append(read_part(self.store, self._parts[part], columns).take(found["row"].take(positions[-1])))
        return pa.concat_tables(pieces).take(np.argsort(np.concatenate(positions)))

    def located(self, rows: pa.Table) -> pa.Table:
        """Make fetched rows ready for their FLACs to be read. A run's draft has no shards yet, but its base has."""
        return flac_files.located(rows, self.draft if self.draft.shards else self.base)

    def examples(self, query: str, *parameters: Any, columns: Sequence[str] = ()) -> list[Row]:
        return self.described(self.table(query, *parameters), columns)

    def described(self, found: pa.Table, columns: Sequence[str]) -> list[Row]:
        """Return the rows that a query found, each with its id, its partition and those `columns` of the index."""
        places = found.select(["part", "row"])
        if paired := "twin_part" in found.column_names:
            twins = found.select(["twin_part", "twin_row"]).rename_columns(places.column_names)
            places = pa.concat_tables([places, twins.cast(places.schema)])
        details = self.fetch(places, list(dict.fromkeys(["id", "partition", *columns]))).to_pylist()
        return [
            keys | details[at] | ({"twin": details[len(found) + at]} if paired else {})
            for at, keys in enumerate(found.to_pylist())
        ]


@contextmanager
def open_review(store: Store, draft: Snapshot, base: Snapshot) -> Iterator[Review]:
    with database() as (connection, folder):
        yield Review(store, connection, folder, draft, base)
