"""What every check across parts looks at: the keys of a draft, beside those of the version before, in DuckDB.

| Table | Its rows |
|---|---|
| `listed` | all of the draft's, with the flags `opened`, `new_audio`, `new` (audio or text), `added` and `changed` |
| `rows` | those of them that are accepted |
| `whole` | the same as `listed`, even in a query that is given only some parts |
| `opened` | those of the parts that the run has planned |
| `replaced` | those of the base's parts that the draft no longer has |
| `speakers`, `voices` | how many utterances each speaker has in each part and split; how many accepted ones |
| `firsts`, `alphabets` | each part's first, which holds its sums; how often each character is in each part |

Names and transcripts are not among the keys. `fetch` reads them from the parts, for the few rows that a message names.
A query on `listed` reads the whole dataset. One that every build makes goes through `by_part`, which keeps its result.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from etl_lib.arrow import among, counts, equals
from etl_lib.catalog.files import DataFile, check_file, read_file, unique_name
from etl_lib.catalog.version import Draft, Part, Snapshot
from etl_lib.checks.counts import Counted, read_counts, write_counts
from etl_lib.columns import flac_files
from etl_lib.columns.index import INDEX, read_part
from etl_lib.columns.keys import KEYS, encode_keys
from etl_lib.errors import DataError
from etl_lib.spill import database, temporary_faults
from etl_lib.storage import Bytes, Store
from etl_lib.threads import ordered_map

Row = dict[str, Any]

_FILES_AT_ONCE = 8
_LOADED_ROWS = 20_000  # so few are quicker to count again than their counts are to keep
_MOST_KEPT_ROWS = 500_000  # of one query's result, since it is held in memory
_CLOSED = "false as opened, false as new_audio, false as new, false as added, false as changed"
_BATCH_ROWS = 2**15
_VIEWS = """
create or replace table opened as
select now.*, true as opened,
    now.samples is distinct from was.samples as new_audio,
    new_audio or now.sentence <> was.sentence as new,
    was.reason is distinct from '' as added,
    not added and (new or now.speaker <> was.speaker or now.split <> was.split) as changed
from planned as now left join (from replaced where reason in ('', 'mismatch')) as was using (partition, id_hash);
create or replace {kind} whole as from opened union all select *, {closed} from kept;
create or replace view listed as from whole;
create or replace view rows as from whole where reason = '';
create or replace table opened_parts as select part from opened where row = 0;
"""
_SPEAKERS = """select part, partition, speaker, split, own_split, placed_by, reason, count(*) as utterances
from listed group by all"""
_FIRSTS = "select part, partition, alphabet, notations, sums, durations, paces from listed where row = 0"
_SUMS = """
create or replace view voices as select *, part in (from opened_parts) as opened from speakers where reason = '';
create or replace view alphabets as
select part, part in (from opened_parts) as opened, unnest(alphabet, recursive := true) from firsts;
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
        self.is_small = max(draft.listed, base.listed) <= _LOADED_ROWS
        self.sql("set threads = 1" if self.is_small else "set parquet_metadata_cache = true")
        self._counts: dict[str, Counted] = {}
        if base.counts and not self.is_small:
            with suppress(DataError):
                self._counts = read_counts(store, base.counts)
        self._parts_on_file = {part for counted in self._counts.values() for part in counted.stamps}
        self._has_counted_much = False
        self.set_draft(draft)

    def set_draft(self, draft: Snapshot) -> None:
        """Go on with another draft of the same base. No file is fetched twice."""
        now, was = ({part.id: part for part in version.parts} for version in (draft, self.base))
        self.draft, self._parts = Draft.of(draft), was | now
        self.replaces = bool(was.keys() - now.keys())
        kind, files = "table" if self.is_small else "view", {}
        for name, ids in (("kept", now.keys() & was), ("planned", now.keys() - was), ("replaced", was.keys() - now)):
            files[name] = self._local_files([self._parts[part] for part in sorted(ids)])
            self.sql(f"create or replace {kind} {name} as {self._keys_in(files[name].values())}")
        self._ids, self._closed = set(now), files["kept"]
        self.sql(_VIEWS.format(kind=kind, closed=_CLOSED))
        self.by_part("speakers", _SPEAKERS)
        self.by_part("firsts", _FIRSTS)
        self.sql(_SUMS)

    def _keys_in(self, files: Collection[str]) -> str:
        # The empty file has every column, so that one that an earlier release did not write reads as null.
        paths = dict.fromkeys([self._nothing, *files])
        quoted = ", ".join("'" + path.replace("'", "''") + "'" for path in paths)  # a view takes no parameters
        return f"select {', '.join(KEYS.names)} from read_parquet([{quoted}], hive_partitioning = 0, union_by_name = 1)"

    def of_parts(self, ids: Collection[int]) -> str:
        """Return SQL for the listed rows of some parts. It opens no file but theirs."""
        if len(ids) == len(self._ids):
            return "whole"
        chosen = f"part in ({', '.join(map(str, ids))})" if ids else "false"
        if self.is_small:
            return f"(from whole where {chosen})"
        if not (files := [self._closed[part] for part in ids if part in self._closed]):
            return f"(from opened where {chosen})"
        return f"(from (from opened union all select *, {_CLOSED} from ({self._keys_in(files)})) where {chosen})"

    def by_part(
        self,
        name: str,
        query: str,
        facts: str | None = None,
        source: Callable[[Collection[int]], str] | None = None,
        reaches_others: bool = False,
    ) -> int:
        """Make the table `name` from a query on `listed` or `rows`, and return its length.

        Each row of the result has a `part`, and follows from that part's keys, without `block` and `stored`. The query
        is given only the parts that it has not seen in an earlier run, or what `source` makes of them. If it reads
        other tables, `facts` selects from those all that a `part` depends on. With `reaches_others`, it may add rows
        for the parts that it has seen.
        """
        if self.is_small:
            query = narrowed(query, source(self._ids)) if source else query
            return int(self.sql(f'create or replace table "{name}" as {query}')[0][0])
        stamps, digest = dict.fromkeys(self._ids, 0), xxhash.xxh3_64_intdigest(query.encode())
        if facts:
            stamps |= self.sql(f"select part, (sum(hash(fact)) % {2**63})::bigint from ({facts}) as fact group by part")
        known = self._counts.get(name)
        if known := known if known and known.query == digest else None:
            known = known.of({part for part, stamp in stamps.items() if known.stamps.get(part) == stamp})
            self.register(known=known.rows)
        due, selects = self._ids - set(known.stamps if known else ()), ["from known"] if known else []
        if due or not known:
            found = f"from ({narrowed(query, (source or self.of_parts)(due))})"
            is_partial = source and due and not reaches_others  # it has been given only some rows of the other parts
            selects.insert(0, f"{found} where part in ({', '.join(map(str, due))})" if is_partial else found)
        union = " union " if reaches_others else " union all "
        ((length,),) = self.sql(f'create or replace table "{name}" as {union.join(selects)}')
        if length <= _MOST_KEPT_ROWS:
            rows = known.rows if known and not due else self.table(f'from "{name}"')
            self._counts[name] = Counted(digest, stamps, rows)
            self._has_counted_much |= sum(self._parts[part].listed for part in due) > _LOADED_ROWS
        return int(length)

    def keep_counts(self) -> None:
        """Give the draft its file of counts. The base's serves while it lacks few rows and has no part that is gone."""
        if self.is_small:
            file = None
        elif self._has_counted_much or not self._parts_on_file or self._parts_on_file - self._ids:
            file = write_counts(self.store, {name: counted.of(self._ids) for name, counted in self._counts.items()})
        else:
            file = self.base.counts
        self.draft = self.draft.but(counts=file)

    def _local_files(self, parts: list[Part]) -> dict[int, str]:
        """Return the path of each part's keys, in a file that has those of no part but these."""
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

        paths = ordered_map(local, by_file, min(self.store.parallel_requests, _FILES_AT_ONCE))
        return {part.id: path for own, path in zip(by_file.values(), paths, strict=True) for part in own}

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


def narrowed(query: str, source: str) -> str:
    """Return the query with the rows of `source` in the place of `listed`, and so of `rows`."""
    tables = f"listed as not materialized (from {source}), rows as not materialized (from listed where reason = '')"
    return f"with {tables} from ({query})"


@contextmanager
def open_review(store: Store, draft: Snapshot, base: Snapshot) -> Iterator[Review]:
    with database() as (connection, folder):
        yield Review(store, connection, folder, draft, base)
