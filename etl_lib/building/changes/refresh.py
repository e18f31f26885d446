"""Which parts a run has to open, and their rows as the source gives them now. The other parts are not read."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa

from etl_lib.arrow import among, equals, same, with_columns
from etl_lib.building.changes.annotated import newly_annotated
from etl_lib.building.changes.listing import Listing, list_files
from etl_lib.building.changes.moves import follow_move
from etl_lib.building.changes.redacting import redacted, redacted_listing
from etl_lib.building.changes.splits import Splitter
from etl_lib.building.changes.survey import Survey
from etl_lib.building.planning import carry
from etl_lib.catalog.cutting import Cursor
from etl_lib.catalog.version import Part, SplitRule
from etl_lib.checks.findings import WORST
from etl_lib.checks.removals import Losses, too_many_removed
from etl_lib.checks.review import open_review
from etl_lib.columns.features import FEATURES
from etl_lib.columns.index import INDEX, read_partitions
from etl_lib.columns.user import PREFIX
from etl_lib.schema.added import added_in
from etl_lib.schema.findings import Finding
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.kept import stored_name
from etl_lib.schema.rejects import UNDECODABLE, Reason
from etl_lib.sources.in_memory import is_table_of_paths
from etl_lib.storage import Store
from etl_lib.unicode_forms import all_forms

Cut = Callable[[Listing], None] | None  # gives a listing's recordings their pieces. A dry run has none


class Refresh:
    """One partition, brought up to date. Iterating gives each part that stays, and the rows of each that is opened."""

    def __init__(
        self, store: Store, found: Survey, name: str, outdated: Sequence[Part], rules: dict[str, SplitRule], cut: Cut
    ) -> None:
        self._store, self._found, self._outdated = store, found, {part.id for part in outdated}
        self.name, self.known = name, found.base.partitions.get(name)
        self._parts = self.known.parts if self.known else ()
        self.listing = found.listing if name == found.request.partition else None
        # Another partition is listed if it has audio to decode, or new audio could be paired with an old transcript.
        if self.known and not self.listing and (self._has_lost_parts() or self._needs_audio(outdated)):
            trees = [list_files(store, self.known.source, self.known.settings, found.archives)]
            source, dated, cuts = self.known.source, self.known.dated, partial(found.stored_cuts, name)
            self.listing = Listing(name, source, dated, trees.pop(), found.draft, found.forgotten, cuts)
        if cut and self.listing and self.listing.uncut:
            cut(self.listing)
        self.splitter = Splitter(
            store, found.base, rules, name, self.known.dated if self.known else found.request.dated
        )
        if self.listing:
            self.splitter.learn(self.listing.parts, self.listing.root, self.listing.settings.cuts)
        known_rules = found.base.settings.text.redact
        self.new_redactions = [rule for rule in found.draft.settings.text.redact if rule not in known_rules]
        self.changes = Counter[str]()  # in the listing; complete, like `losses`, once the parts have been iterated
        self._was_read_otherwise = bool(self.listing and self.known and self.known.reading < self.listing.reading)
        self._stored = pa.schema([*INDEX, *found.base.added_schema])
        self._gone, self._gone_ids = 0, list[str]()

    def __iter__(self) -> Iterator[Part | pa.Table]:
        pieces = self._as_listed(self.listing) if self.listing else self._as_stored()
        # A loop's variable would keep one part in memory while the next is made.
        return map(lambda piece: piece if isinstance(piece, Part) else self._less_outdated(piece), pieces)  # noqa: C417

    @property
    def losses(self) -> Losses | None:
        """Return what the partition has lost, or None if it is new or was not listed."""
        if not (self.known and self.listing):
            return None
        left = self.listing.listed
        lost = max(self._gone, self.known.listed - left) if self._has_lost_parts() else self._gone
        is_named = self.name == self._found.request.partition
        return Losses(
            name=self.name,
            lost=lost,
            left=left,
            forgotten=self.listing.forgotten,
            examples=self._gone_ids,
            source=self.listing.source,
            is_named=is_named,
            is_confirmed=is_named and self._found.request.confirm_removal,
        )

    def refusals(self) -> Iterable[Finding]:
        if not (self.known and self.losses):
            return ()
        return too_many_removed(self._found.draft.settings, self.known, self.losses)

    def read(self, parts: Iterable[Part], columns: Sequence[str] = INDEX.names) -> Iterator[pa.Table]:
        return read_partitions(self._store, self._found.base, ((self.name, part) for part in parts), columns)

    def _has_lost_parts(self) -> bool:
        return self.known is not None and sum(part.listed for part in self._parts) < self.known.listed

    def _needs_audio(self, parts: Sequence[Part]) -> bool:
        # A table cannot be listed again. Its stored rows serve, and a file that has changed since is a reject.
        if self.known and is_table_of_paths(self.known.source):
            return False
        draft = self._found.draft
        return any(carry.needs_decoding(self._less_outdated(rows), draft).any() for rows in self.read(parts))

    def _less_outdated(self, rows: pa.Table) -> pa.Table:
        if not self._found.request.source:  # it has changed no setting, and may not try missing audio again
            return rows
        return carry.without_outdated(rows, self._found.base, self._found.draft, self._found.damaged)

    def _as_stored(self) -> Iterator[Part | pa.Table]:
        columns = [*self._stored.names, *map(stored_name, self.known.columns if self.known else ())]
        for part in self._parts:
            if part.id not in self._outdated:
                yield part
                continue
            (stored,) = map(carry.reopen, self.read([part], columns))
            rows = redacted_listing(stored, self.name, self._found.draft.settings, self.new_redactions)
            rows = carry.without_relisted(rows, stored) if self.new_redactions else rows
            yield with_columns(rows, pa.table({"split": self.splitter.splits(rows)}))

    def _as_listed(self, listing: Listing) -> Iterator[Part | pa.Table]:
        retried = UNDECODABLE if self._was_read_otherwise else ()
        stay = {
            part.digest: part
            for part in self._parts
            if part.id not in self._outdated
            and part.digest in listing.digests
            and part.rejects.keys().isdisjoint(retried)
        }
        replaced = Cursor(
            self.read([part for part in self._parts if part.digest not in stay], self._stored.names), self._stored
        )
        old_root = self.known.root if self.known else listing.root

        def opened(rows: pa.Table) -> pa.Table:
            old = pa.concat_tables(
                self._still_listed(stored, rows) for stored in replaced.through(rows["id"][-1].as_py())
            )
            earlier = carry.match_listing(rows, old)
            earlier = with_columns(earlier, redacted(earlier.select(added_in(earlier)), self.new_redactions))
            if old_root != listing.root:
                earlier = follow_move(rows, earlier, listing.root, old_root, self._found)
            self._count(rows, old, earlier)
            rows = carry.carry_over(self.name, rows, earlier, self.splitter.splits(rows))
            return FEATURES.cleared(rows, among(rows["audio_reason"], retried))

        for number, digest in enumerate(listing.digests):
            yield stay[digest] if digest in stay else opened(listing.parts[number])
        for rest in replaced.through(None):
            self._still_listed(rest, rest[:0])

    def _still_listed(self, old: pa.Table, rows: pa.Table) -> pa.Table:
        """Return the old rows whose ids are among the listed ones. The others are counted as gone."""
        listed = among(old["id"], rows["id"])
        # This release may give a file's utterances other ids than an earlier one did, which is no loss.
        gone = ~listed & ~among(old["audio"], rows["audio"]) if self._was_read_otherwise else ~listed
        if gone.any() and "cut_from" in rows.column_names:  # nor is it one if a recording is cut, or its text edited
            is_recut = among(old["cut_audio"], rows["cut_audio"]) & ~equals(old["cut_audio"], "")
            gone &= ~is_recut & ~among(old["id"], rows["cut_from"]) & ~equals(old["source_reason"], Reason.LEFT_OUT)
        if gone.any():
            gone &= ~equals(old["source_reason"], Reason.FORGOTTEN) & ~self._found.forgotten.matches(old, self.name)
        self._gone += int(gone.sum())
        self._gone_ids += old["id"].filter(gone)[: WORST - len(self._gone_ids)].to_pylist()
        self.changes["removed"] += int((~listed & equals(old["source_reason"], "")).sum())
        return old if listed.all() else old.filter(listed)

    def _count(self, rows: pa.Table, old: pa.Table, earlier: pa.Table) -> None:
        known = same(rows, earlier, "id")
        self.changes.update(
            added=int((equals(rows["source_reason"], "") & ~known).sum()),
            changed_audio=int((known & ~same(rows, earlier, *FEATURES.inputs)).sum()),
            changed_text=int((known & ~same(rows, earlier, "raw_text", "language")).sum()),
            removed=int(equals(old["source_reason"], "").sum() - known.sum()),
        )


def refreshes(store: Store, found: Survey, rules: dict[str, SplitRule], cut: Cut = None) -> Iterator[Refresh]:
    """Yield the named partition, and each other that has a part to open. Each updates its entry in `rules`."""
    base, outdated = found.base, _outdated_parts(store, found)
    for name, partition in base.partitions.items():
        if name not in found.draft.partitions:  # it is being dropped
            continue
        parts = [part for part in partition.parts if part.id in outdated]
        if parts or found.damaged or name == found.request.partition:
            yield Refresh(store, found, name, parts, rules, cut)
    if found.listing and found.listing.name not in base.partitions:
        yield Refresh(store, found, found.listing.name, (), rules, cut)


def _outdated_parts(store: Store, found: Survey) -> set[int]:
    """Return the ids of the parts to open whether or not their listing has changed."""
    base, was, now = found.base, found.base.settings.exclude, found.draft.settings.exclude
    if found.damaged or carry.outdates_every_part(base, found.draft):
        return {part.id for part in base.parts}
    called = [PREFIX + name for name in found.given]
    waiting = {part.id for part in base.parts if not part.tallies.keys().isdisjoint(called)}
    if (was == now and base.annotations == found.draft.annotations) or not base.parts:
        return waiting
    names = {kind: all_forms(name for _, name in was.entries(kind) ^ now.entries(kind)) for kind in ("ids", "speakers")}
    names["ids"].update(newly_annotated(store, base, found.draft))
    ids, speakers = (pa.table({"hash": hash_names(values)}) for values in names.values())
    with open_review(store, base, base) as review:
        review.register(ids=ids, speakers=speakers)
        query = "select distinct part from listed where speaker in (from speakers)"
        query += " or id_hash in (from ids) or cut_from in (from ids)"
        return waiting | {part for (part,) in review.sql(query)}
