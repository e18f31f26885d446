"""The exclude command: a second list of names, beside the settings', that only `undo` shortens."""

import io
import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.csv

from etl_lib.arrow import among, counts
from etl_lib.building.runtime.run import Outcome
from etl_lib.building.steps.compute import Given
from etl_lib.catalog import history
from etl_lib.catalog.forgotten import EVERYWHERE
from etl_lib.catalog.version import Cause, Version
from etl_lib.checks.lists import read_list, stopped_path
from etl_lib.checks.review import open_review
from etl_lib.columns.index import scan_index
from etl_lib.columns.parts import reviewable
from etl_lib.errors import UsageError
from etl_lib.maintenance.names import Name, current_version, is_recording, place, spelled, unmatched
from etl_lib.maintenance.sourceless import publish_edit
from etl_lib.report.page import last_stop
from etl_lib.schema.hashes import hash_names
from etl_lib.schema.rows import listed_ids
from etl_lib.settings.exclude import Excluded
from etl_lib.storage import Store
from etl_lib.text.cells import restore
from etl_lib.unicode_forms import all_forms

log = logging.getLogger(__name__)

Places = dict[tuple[str, str], set[str]]  # for each kind and name, the partitions that have it


def exclude(store: Store, names: Sequence[Name], undo: bool = False, given: Given | None = None) -> Outcome:
    """Add names to the list, or take them off. If there is no version yet, the list waits for the first."""
    current = current_version(store)
    places: Places = defaultdict(set)
    known = entries(current.settings.exclude.by_command)
    everywhere = {entry[:2] for entry in known if not entry.partition}
    sought = [name for name in names if not undo or (name.partition and name[:2] in everywhere)]
    for entry in (*known, *_listed(store, current, sought), *(() if undo else _stopped(store))):
        places[entry.kind, entry.value].add(entry.partition)
    partitions = {*current.partitions, *current.dropped, *(name for holders in places.values() for name in holders)}
    placed = {name: place(name, places[name.kind, name.value], partitions) for name in names}
    if unknown := [name for name in names if not placed[name]]:
        # A stopped run's lists name only some of its rows, so any name may be among the others.
        if not undo and not any(name.line for name in unknown) and _is_held_up(store):
            log.warning("%s The stopped run's source may have them, so they stay on the list.", _missing(unknown, undo))
            placed |= {name: name for name in unknown}
        elif len(unknown) == len(names) or not all(name.line for name in unknown):
            raise UsageError(f"{_missing(unknown, undo)} Nothing was changed.")
        else:
            log.warning("%s Those rows were passed over.", _missing(unknown, undo))
    edit = partial(_without if undo else with_names, list(filter(None, placed.values())))

    def edited(base: Version) -> Version:
        return base.but(settings=base.settings.excluding(edit(base.settings.exclude.by_command)))

    if current.number:
        return publish_edit(store, Cause(command="exclude"), "exclude --undo" if undo else "exclude", edited, given)
    history.write_early_notes(store, edit(current.settings.exclude.by_command), current.annotations)
    return Outcome(version=0, published=False)


def recording_names(store: Store, patterns: Sequence[str]) -> list[Name]:
    """Return the ids that the sources give to the audio files that match. Raises UsageError for one that none does."""
    names, unused = set[Name](), set(patterns)
    for rows in scan_index(store, current_version(store), ["partition", "audio", "id", "cut_from"]) if patterns else ():
        for pattern in patterns:
            own = rows.filter(
                among(rows["audio"], [uri for uri in counts(rows["audio"]) if is_recording(uri, pattern)])
            )
            names.update(Name("ids", name, own["partition"][0].as_py()) for name in counts(listed_ids(own)))
            unused -= {pattern} if len(own) else set()
    if unused:
        raise UsageError(f"No utterance's audio matches {min(unused)!r}. Nothing was changed.")
    return sorted(names)


def listed_exclusions(store: Store) -> pa.Table:
    """Return the command's list. It has the column `except` only if a name was undone for some of the partitions."""
    excluded, undone = current_version(store).settings.exclude.by_command, defaultdict[tuple, list[str]](list)
    for kind, value, partition, *_ in entries(excluded, "undone_"):
        undone[kind, value, EVERYWHERE].append(partition)
    rows = [
        {name.kind[:-1]: name.value, "partition": name.partition or None, "except": " ".join(undone.get(name[:3], ()))}
        for name in entries(excluded)
    ]
    columns = ["id", "speaker", "partition", *["except"] * bool(undone)]
    return pa.Table.from_pylist(rows, pa.schema([(name, pa.string()) for name in columns]))


def entries(excluded: Excluded, prefix: str = "") -> list[Name]:
    """Return the listed names or, with the prefix `undone_`, the exceptions to those listed for every partition."""
    return [
        Name(kind, value, partition)
        for kind in ("ids", "speakers")
        for partition, values in getattr(excluded, prefix + kind).items()
        for value in values
    ]


def _as_excluded(listed: Iterable[Name], undone: Iterable[Name]) -> Excluded:
    lists: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for prefix, names in (("", listed), ("undone_", undone)):
        for kind, value, partition in sorted({name[:3] for name in names}):
            lists[prefix + kind][partition].append(value)
    return Excluded.model_validate(lists)


def _others(listed: Iterable[Name], names: Sequence[Name]) -> list[Name]:
    """Return the entries that none of the names covers. A name with no partition covers all."""
    given = {name[:3] for name in names}
    return [entry for entry in listed if entry[:3] not in given and (*entry[:2], EVERYWHERE) not in given]


def with_names(names: Sequence[Name], excluded: Excluded) -> Excluded:
    return _as_excluded((*entries(excluded), *names), _others(entries(excluded, "undone_"), names))


def _without(names: Sequence[Name], excluded: Excluded) -> Excluded:
    """Take names off the list. One that is listed for all partitions and undone for one stays out of the others."""
    left = _others(entries(excluded), names)
    everywhere = {entry[:2] for entry in left if not entry.partition}
    return _as_excluded(left, (name for name in (*entries(excluded, "undone_"), *names) if name[:2] in everywhere))


def _listed(store: Store, version: Version, names: Sequence[Name]) -> Iterator[Name]:
    """Yield those of the names that the version lists, once for each partition."""
    with reviewable(store, version) as (source, keyed), open_review(source, keyed, keyed) as review:
        for kind, key in (("ids", "id_hash"), ("ids", "cut_from"), ("speakers", "speaker")):
            if pairs := [(name.value, form) for name in names if name.kind == kind for form in all_forms([name.value])]:
                values, forms = zip(*pairs, strict=True)
                review.register(wanted=pa.table({key: hash_names(forms), "value": values}))
                query = f"select distinct value, partition from listed join wanted using ({key})"
                yield from (Name(kind, *row) for row in review.sql(query))  # type: ignore[arg-type]


def _stopped(store: Store) -> Iterator[Name]:
    """Yield the utterances in the last stopped run's lists."""
    columns = dict.fromkeys(["id", "partition"], pa.string())
    options = {
        "parse_options": pyarrow.csv.ParseOptions(newlines_in_values=True),
        "convert_options": pyarrow.csv.ConvertOptions(column_types=columns, include_columns=list(columns)),
    }
    for kind in ("findings", "rejects"):
        if store.size(stopped_path(kind)) is not None:
            rows = pyarrow.csv.read_csv(io.BytesIO(b"".join(read_list(store, kind))), **options)
            yield from (
                Name("ids", *row) for row in zip(*(restore(column).to_pylist() for column in rows), strict=True)
            )


def _is_held_up(store: Store) -> bool:
    """Tell whether the gate has stopped a run, and nothing but exclusions and annotations has been published since."""
    if not (stop := last_stop(store)):
        return False
    later = [number for number in history.version_numbers(store) if number >= stop[1]]
    return all(head.cause and head.cause.command in ("exclude", "annotate") for head in history.heads(store, later))


def _missing(names: Sequence[Name], undo: bool) -> str:
    if undo:
        return f"The command's list lacks {spelled(names)}. `exclude --list` prints it."
    return unmatched(names)
