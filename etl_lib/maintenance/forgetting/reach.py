"""How far a request to forget reaches beyond the rows that it names, and what goes on the list for them.

It takes in their earlier states, their copies, and other cuts of the same stretches. Audio that a row which stays also
has is left off the list, so that no later build takes that row for a forgotten one.
"""

from collections.abc import Hashable, Iterable, Iterator
from itertools import starmap
from operator import itemgetter

from etl_lib.arrow import among
from etl_lib.catalog.forgotten import Forgotten, Probe, Recording
from etl_lib.catalog.stretches import Stretch, without
from etl_lib.maintenance.forgetting.named import (
    Finder,
    Named,
    Row,
    grouped,
    have_other_speakers,
    is_decoded,
    is_position,
    is_within,
)

_key, _file = itemgetter("partition", "id"), itemgetter("audio", "size", "stamp")
_segment = itemgetter("start", "end", "channel")


def grow(finder: Finder, named: Named) -> tuple[Forgotten, list[Row]]:
    """Return the list with all that the request adds, and the rows that stay though they share some of the audio."""
    earlier = _earlier_states(finder, named.rows)
    twins = _sharing(finder, "samples_hash", [row for row in (*named.rows, *earlier) if is_decoded(row)])
    # Where ids have been dealt out anew, an earlier row under the same id lives on under another.
    renamed = {row["samples_hash"] for row in _besides(twins, named.rows) if _is_current(finder, row)}
    theirs = [*named.rows, *(row for row in earlier if row["samples_hash"] not in renamed)]
    theirs += _other_cuts(finder, named.rows)
    copies, others = _copies(finder, theirs, twins)
    samples = {row["samples_hash"] for row in theirs if is_decoded(row)} - {row["samples_hash"] for row in others}
    recordings, overlapping = _recordings(finder, [*theirs, *copies], samples)

    listed = _with_names(finder.stored, named, theirs, copies)
    audio = {"samples": listed.samples.union(map(listed.samples_hash, samples)), "recordings": recordings}
    pieces = map(itemgetter("partition", "cut_from", "speaker", "audio"), filter(itemgetter("cut_from"), theirs))
    uncut = listed.uncut.union(starmap(listed.uncut_mark, pieces))
    return listed.model_copy(update=audio | {"uncut": uncut}), [*others, *overlapping]


def _copies(finder: Finder, theirs: list[Row], twins: list[Row]) -> tuple[list[Row], list[Row]]:
    """Divide the other rows that have the same samples into those that go too and those that stay."""
    going, staying, by_samples = [], [], grouped(theirs, itemgetter("samples_hash"))
    for row in _besides(twins, theirs):
        originals = by_samples.get(row["samples_hash"], [])
        if claim := next((original for original in originals if not _is_anothers(finder, row, original)), None):
            going.append(row | {"within": claim["within"]})
        elif originals:
            staying.append(row)
    return going, staying


def _recordings(finder: Finder, going: list[Row], samples: set[bytes]) -> tuple[dict[str, Recording], list[Row]]:
    """Return the list's recordings with the files of the rows that go, and the rows that overlap those but stay."""
    listed, going = finder.stored, [row for row in going if row["size"] >= 0]
    recordings, overlapping = dict(listed.recordings), []
    in_files, identities = grouped(_sharing(finder, "audio", going), _file), set(map(_identity, going))
    for file, gone in grouped(going, _file).items():
        rows, key = in_files.get(file, []), listed.file_hash(gone[0])
        versions = {number for row in rows if _identity(row) in identities for number in row["versions"]}
        spared = [row for row in _besides(rows, gone) if _is_spared(finder, row, gone, versions)]
        if recording := _recording(listed, gone, spared, samples, recordings.get(key)):
            recordings[key] = recording
        stretches = set(map(Stretch.of, gone))
        overlapping += [row for row in spared if any(map(Stretch.of(row).reaches, stretches))]
    return recordings, overlapping


def _with_names(listed: Forgotten, named: Named, theirs: list[Row], copies: list[Row]) -> Forgotten:
    """Add the rows and names to the list. An id that is only a position counts only if no samples are known."""
    marks = [(row, listed.marks(row, by_id=not (is_position(row) and is_decoded(row)))) for row in theirs]
    marks += [(row, listed.marks(row, by_id=False)) for row in copies]
    marks += [(row, listed.marks(row, by_id=not is_position(row))) for row in _joined(named.rows)]
    listed = listed.adding(("clips", row["partition"], mark) for row, own in marks for mark in own)
    listed = listed.adding(
        ("clips", name.partition, mark)
        for name in named.names
        if name.speaker
        for mark in (listed.name_hash(name.value), listed.speaker_mark(name.value, name.speaker))
    )
    return listed.adding(
        (name.kind, name.partition, listed.name_hash(name.value)) for name in named.names if not name.speaker
    )


def _recording(
    listed: Forgotten, rows: list[Row], spared: list[Row], samples: set[bytes], known: Recording | None
) -> Recording | None:
    """Return what the list keeps of these rows' file, or None if the rows that stay cover all their stretches."""
    stretches = without(
        (Stretch() if row.get("whole_file") else Stretch.of(row) for row in rows), map(Stretch.of, spared)
    )
    if not stretches:
        return None
    probe = known.probe if known else None
    # The longest, since a short one may be a jingle that other recordings have too.
    longest = max((row for row in rows if row["samples_hash"] in samples), key=itemgetter("seconds"), default=None)
    if longest and not probe:
        probe = Probe.model_validate(longest | {"samples": listed.samples_hash(longest["samples_hash"])})
    stretches.update(known.stretches if known else ())
    name = listed.stem_hash(rows[0]["audio"])
    return Recording(size=rows[0]["size"], name=name, stretches=frozenset(stretches), probe=probe)


def _earlier_states(finder: Finder, named: list[Row]) -> list[Row]:
    """Return the rows that older versions have under the same ids, unless those are positions or another speaker's."""
    by_id, found = grouped((row for row in named if not is_position(row)), _key), []
    for row in _besides(_sharing(finder, "id", [rows[0] for rows in by_id.values()]), named):
        later = [
            other
            for other in by_id.get(_key(row), ())
            if max(other["versions"]) > max(row["versions"]) and not have_other_speakers(row, other)
        ]
        found += [row | {"within": other["within"]} for other in later[:1]]
    return found


def _other_cuts(finder: Finder, named: list[Row]) -> list[Row]:
    """Return the other pieces that any version has of the source's rows that are named whole."""
    wholes = {_cut(row): row for row in named if _is_of_a_whole(row)}
    return [
        row | {"within": whole["within"], "whole_file": whole.get("whole_file")}
        for row in _besides(_sharing(finder, "cut_from", list(wholes.values())), named)
        if (whole := wholes.get(_cut(row))) and not _is_anothers(finder, row, whole)
    ]


def _joined(named: list[Row]) -> Iterator[Row]:
    """Yield the source's rows that are named whole, each with the id and the words that it had before it was cut."""
    for pieces in grouped(filter(_is_of_a_whole, named), lambda row: (_cut(row), _file(row))).values():
        text = " ".join(row["raw_text"] for row in sorted(pieces, key=_segment))
        yield pieces[0] | {"id": pieces[0]["cut_from"], "raw_text": text}


def _is_of_a_whole(row: Row) -> bool:
    return bool(row["cut_from"] and (row.get("whole_file") or row.get("whole_row")))


def _cut(row: Row) -> Hashable:
    """Return what a piece is cut from: a source's row, and the samples of its file."""
    return row["partition"], row["cut_from"], row["cut_audio"].split()[0]


def _is_anothers(finder: Finder, row: Row, named: Row) -> bool:
    """Tell whether a row is outside the partitions asked for, or the source now gives it to someone else."""
    is_claimed = _is_current(finder, row) and have_other_speakers(row, named)
    return is_claimed or not is_within(row["partition"], named["within"])


def _is_spared(finder: Finder, row: Row, gone: list[Row], versions: set[int]) -> bool:
    """Tell whether a row keeps its stretch of a file in which the rows `gone`, of these versions, are forgotten.

    One that was listed beside them is another utterance. One that never was is another cut, and goes if it overlaps.
    """
    claims = [other for other in gone if not _is_anothers(finder, row, other)]
    if any(_segment(row) == _segment(other) for other in claims):
        return False
    return not claims or bool(row["versions"] & versions)


def _sharing(finder: Finder, column: str, rows: list[Row]) -> list[Row]:
    """Find all rows that have one of these rows' values in a column."""
    values = {row[column] for row in rows}
    return finder.find([column], lambda found: among(found[column], values)) if values else []


def _besides(rows: Iterable[Row], known: Iterable[Row]) -> Iterator[Row]:
    identities = set(map(_identity, known))
    return (row for row in rows if _identity(row) not in identities)


def _identity(row: Row) -> Hashable:
    return _key(row), row["speaker"], _file(row), _segment(row), row["samples_hash"]


def _is_current(finder: Finder, row: Row) -> bool:
    return finder.current.number in row["versions"]
