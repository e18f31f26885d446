"""Taking forgotten utterances out of a version's data files. It only adds files, so it is safe to cut short.

Versions share files, so each is read and rewritten once, however many name it.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from etl_lib.arrow import TEXT, among, codes, counts, equals, with_columns, with_rows
from etl_lib.catalog.files import DataFile, check_file, read_file, write_checked
from etl_lib.catalog.forgotten import Forgotten, nameless
from etl_lib.catalog.manifest import write_manifest
from etl_lib.catalog.parquet import read_table
from etl_lib.catalog.version import Annotations, Block, Part, Shard, Snapshot, Whole
from etl_lib.columns.annotations import read_annotations, write_annotations
from etl_lib.columns.flac_files import hold_rejects, in_records
from etl_lib.columns.index import INDEX, read_part, read_partitions
from etl_lib.columns.keys import encode_keys
from etl_lib.columns.packs import HEADER_BYTES, write_pack
from etl_lib.columns.parts import with_keys, write_part
from etl_lib.maintenance.forgetting.scanning import IDENTITY, index_files, is_forgotten
from etl_lib.schema.rejects import Reason
from etl_lib.storage import Store

Result = TypeVar("Result")
Cuts = Mapping[str, tuple[tuple[int, int], ...]]  # by block, the offset and length of each record that goes, in order

_RECORD = ["block", "offset", "length"]
_GONE = [*IDENTITY, "reason", "seconds", "text", "split", "arrival", *_RECORD]
_LEAKED = "its audio was also held out, in an utterance that has been forgotten."


@dataclass(frozen=True)
class _IndexSummary:
    """What one index file holds."""

    gone: pa.Table
    blocks: frozenset[str]
    packs: frozenset[str]  # of the rows that stay
    leaked: frozenset[bytes]  # the samples of the leaks that stay; the detail of each names its held-out twin


class Erasure:
    """`scan` every version that stays, and only then `erase` them: a pack keeps what any of them needs."""

    def __init__(self, store: Store, listed: Forgotten) -> None:
        self._store, self._listed = store, listed
        self._seen: dict[DataFile, _IndexSummary] = {}
        self._needed: dict[str, np.ndarray] = {}  # by pack: the offset, frames and dim of each row that stays
        self._clean = set[int]()  # the ids of the parts that have no forgotten row
        self._gone_samples = set[bytes]()
        self._made: dict[Hashable, Any] = {}

    def scan(self, version: Snapshot) -> None:
        for file, read in index_files(self._store, version):
            if file not in self._seen:
                self._seen[file] = self._summarize(read([*_GONE, "pack", "pack_offset", "frames"]), version)
        self._clean.update(part.id for part in version.parts if not len(self._seen[part.index].gone))

    def _summarize(self, rows: pa.Table, version: Snapshot) -> _IndexSummary:
        gone = is_forgotten(rows, self._listed)
        staying, dim = rows.filter(~gone), version.settings.features.analysis.dim
        which, packs = codes(staying["pack"])
        ranges = np.stack([staying["pack_offset"], staying["frames"], np.full(len(staying), dim)], axis=1)
        for number, pack in enumerate(packs):
            known = self._needed.get(pack, ranges[:0])
            self._needed[pack] = np.unique(np.concatenate([known, ranges[which == number]]), axis=0)
        self._gone_samples.update(counts(rows["samples_hash"].filter(gone)))
        leaked = frozenset(counts(staying["samples_hash"].filter(equals(staying["reason"], Reason.LEAKED))))
        return _IndexSummary(
            rows.select(_GONE).filter(gone), frozenset(counts(rows["block"])), frozenset(packs), leaked
        )

    def _changes(self, seen: _IndexSummary) -> bool:
        """Tell whether an index file has a forgotten row, or a leak whose detail names one."""
        return bool(len(seen.gone) or seen.leaked & self._gone_samples)

    @property
    def gone(self) -> pa.Table:
        """Return the forgotten rows of all that it has scanned, in that order."""
        return pa.concat_tables([INDEX.empty_table().select(_GONE), *(seen.gone for seen in self._seen.values())])

    def gone_from(self, version: Snapshot) -> pa.Table:
        return pa.concat_tables([self.gone[:0], *(self._seen[part.index].gone for part in version.parts)])

    def knows(self, version: Snapshot) -> bool:
        """Tell whether each of the version's rows has been seen, perhaps in another version."""
        return all(part.index in self._seen for part in version.parts)

    def alters(self, version: Snapshot) -> bool:
        return any(self._changes(self._seen[part.index]) for part in version.parts)

    def outdated_files(self, version: Snapshot) -> set[DataFile]:
        """Return those of its files that `erase` replaces."""
        cuts, files = self._cuts(version), set[DataFile](filter(self._has_unneeded, version.packs))
        packs = {pack.path for pack in files}
        files.update(shard for shard in version.shards if any(block.name in cuts for block in shard.blocks))
        for name, annotations in version.annotations.items():
            files.update(annotations.files if self._annotated(name, annotations)[1].any() else ())
        for partition in version.partitions.values():
            for part in partition.parts:
                seen = self._seen[part.index]
                if self._changes(seen) or seen.packs & packs or seen.blocks & cuts.keys():
                    files.add(part.index)
                if len(seen.gone):
                    files.add(partition.manifest)
                if part.keys and not self._parts_in(part.keys) <= self._clean:
                    files.add(part.keys)
        if version.counts and any(part.index in files for part in version.parts):
            files.add(version.counts)
        return files

    def erase(self, version: Whole) -> Whole:
        """Return the version with other files. Its counts, findings and report are still the old ones."""
        if not self.outdated_files(version):
            return version
        self.scan(version := with_keys(self._store, version))
        cuts, outdated = self._cuts(version), self.outdated_files(version)
        used = frozenset[str]().union(*(self._seen[part.index].packs for part in version.parts))
        packs = {pack.path: self._pack(pack) for pack in version.packs if pack in outdated and pack.path in used}
        parts = {}
        for part in version.parts:
            if part.index in outdated:
                parts[part.id] = self._part(part, version, cuts, packs)
            elif part.keys and part.keys in outdated:
                parts[part.id] = part.model_copy(update={"keys": self._keys(part.keys)})
        erased = version.with_parts(parts).but(counts=None if version.counts in outdated else version.counts)
        partitions = {
            name: partition.model_copy(update={"manifest": self._manifest(erased, name)})
            if partition.manifest in outdated
            else partition
            for name, partition in erased.partitions.items()
        }
        splits = {}
        for name, split in version.splits.items():
            shards = (self._shard(shard, cuts) if shard in outdated else shard for shard in split.shards)
            splits[name] = split.model_copy(update={"shards": tuple(filter(None, shards))})
        kept = (packs[pack.path][0] if pack.path in packs else pack for pack in version.packs if pack.path in used)
        return erased.but(
            partitions=partitions, splits=splits, packs=tuple(kept), annotations=self.annotations(version)
        )

    def annotations(self, version: Snapshot) -> dict[str, Annotations]:
        """Return the version's annotations, without those of forgotten utterances."""
        left = {name: self._annotations(name, said) for name, said in version.annotations.items()}
        return {name: said for name, said in left.items() if said}

    def _annotated(self, partition: str, annotations: Annotations) -> tuple[pa.Table, np.ndarray]:
        """Return a partition's annotations, and whether each is of a forgotten utterance."""

        def read() -> tuple[pa.Table, np.ndarray]:
            rows = read_annotations(self._store, annotations)
            return rows, self._listed.matches(rows, partition)

        return self._once(("annotated", annotations), read)

    def _annotations(self, partition: str, annotations: Annotations) -> Annotations | None:
        rows, gone = self._annotated(partition, annotations)
        if not gone.any():
            return annotations
        return self._once(annotations, lambda: write_annotations(self._store, rows.filter(~gone), annotations.columns))

    def _once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        if key not in self._made:
            self._made[key] = make()
        return self._made[key]

    def _cuts(self, version: Snapshot) -> Cuts:
        cuts = defaultdict(set)
        for file in {part.index for part in version.parts}:
            for block, offset, length in zip(*self._seen[file].gone.select(_RECORD).to_pydict().values(), strict=True):
                cuts[block].add((offset, length))
        return {block: tuple(sorted(records)) for block, records in cuts.items() if block}

    def _has_unneeded(self, pack: DataFile) -> bool:
        """Tell whether a pack holds features that no remaining row points to. They may be a forgotten row's."""
        _, frames, dim = self._needed.get(pack.path, np.zeros((0, 3), int)).T
        return pack.size != HEADER_BYTES + 4 * (frames * dim).sum()

    def _parts_in(self, keys: DataFile) -> set[int]:
        return self._once(("parts", keys), lambda: set(counts(read_table(self._store, keys, ["part"])["part"])))

    def _pack(self, pack: DataFile) -> tuple[DataFile, dict[int, int]]:
        """Return the new pack, and the offset there of what lay at each old one."""

        def rewrite() -> tuple[DataFile, dict[int, int]]:
            content, needed = read_file(self._store, pack), self._needed[pack.path].tolist()
            arrays = [
                np.frombuffer(content, "<f4", frames * dim, at).reshape(frames, dim) for at, frames, dim in needed
            ]
            file, locations = write_pack(self._store, arrays)
            check_file(self._store, file, "Run again.")
            return file, {old[0]: int(new["pack_offset"]) for old, new in zip(needed, locations, strict=True)}

        return self._once(pack, rewrite)

    def _keys(self, file: DataFile) -> DataFile:
        def rewrite() -> DataFile:
            keys = read_table(self._store, file)
            clean = keys.filter(among(keys["part"], self._clean))
            return write_checked(self._store, "keys", ".parquet", [encode_keys(clean)])

        return self._once(file, rewrite)

    def _manifest(self, erased: Snapshot, name: str) -> DataFile:
        partition = erased.partitions[name]
        read = partial(read_partitions, self._store, erased, [(name, part) for part in partition.parts])
        parts = tuple(part.digest or part.id for part in partition.parts)
        return self._once((partition.manifest, parts), lambda: write_manifest(self._store, partition.columns, read))

    def _shard(self, shard: Shard, cuts: Cuts) -> Shard | None:
        """Write the shard without the cuts. Blocks keep their names, so a row before every cut stays as it is."""

        def rewrite() -> Shard | None:
            content, pieces, blocks = memoryview(read_file(self._store, shard)), [], []
            for block, start in shard.starts():
                own, at = cuts.get(block.name, ()), 0
                for offset, length in (*own, (block.size, 0)):
                    pieces.append(content[start + at : start + offset])
                    at = offset + length
                if size := block.size - sum(length for _, length in own):
                    blocks.append(Block(name=block.name, size=size, records=block.records - len(own)))
            if not blocks:
                return None
            file = write_checked(self._store, "shards", ".tfrecord", [b"".join(pieces)])
            return Shard(**dict(file), records=sum(block.records for block in blocks), merged=tuple(blocks))

        return self._once((shard, *(cuts.get(block.name) for block in shard.blocks)), rewrite)

    def _part(
        self, part: Part, version: Snapshot, cuts: Cuts, packs: Mapping[str, tuple[DataFile, dict[int, int]]]
    ) -> Part:
        own = {block: cuts[block] for block in sorted(self._seen[part.index].blocks & cuts.keys())}

        def rewrite() -> Part:
            rows = read_part(self._store, part)
            rows, cut = _after_cuts(rows, own)
            rows = _after_repacking(nameless(rows, cut | is_forgotten(rows, self._listed)), packs)
            leaks = (equals(rows["reason"], Reason.LEAKED) & among(rows["samples_hash"], self._gone_samples)).nonzero()[
                0
            ]
            rows = with_rows(rows, leaks, pa.table({"detail": pa.array([_LEAKED] * len(leaks), TEXT)}))
            rows, held = hold_rejects(
                self._store, in_records(rows), version, {file.path: file for file in part.held or ()}
            )
            written = write_part(self._store, rows, version, held)
            # With no digest, the next build of its partition judges its leaks again.
            return written if part.digest and not len(leaks) else written.model_copy(update={"digest": None})

        return self._once((part.index, *own.items()), rewrite)


def has_forgotten_rows(version: Snapshot, partition: str) -> bool:
    return any(Reason.FORGOTTEN in part.rejects for part in version.partitions[partition].parts)


def _after_cuts(rows: pa.Table, cuts: Cuts) -> tuple[pa.Table, np.ndarray]:
    """Return the rows with their records' new offsets, and whether each one's record is cut out.

    Should two partitions of the same corpus share a record, it goes from both.
    """
    offsets, cut = np.asarray(rows["offset"]).copy(), np.zeros(len(rows), bool)
    for block, records in cuts.items():
        here, (starts, lengths) = equals(rows["block"], block), np.array(records).T
        cut[here] = np.isin(offsets[here], starts)
        offsets[here] -= np.append(0, lengths.cumsum())[starts.searchsorted(offsets[here])]
    return with_columns(rows, pa.table({"offset": offsets})), cut


def _after_repacking(rows: pa.Table, packs: Mapping[str, tuple[DataFile, dict[int, int]]]) -> pa.Table:
    moving = among(rows["pack"], packs).nonzero()[0]
    old = list(zip(*rows.select(["pack", "pack_offset"]).take(moving).to_pydict().values(), strict=True))
    paths, offsets = [packs[pack][0].path for pack, _ in old], [packs[pack][1][offset] for pack, offset in old]
    return with_rows(rows, moving, pa.table({"pack": pa.array(paths, TEXT), "pack_offset": offsets}))
