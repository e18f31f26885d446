"""Which column of a table means what."""

import difflib
import re
from collections.abc import Sequence
from typing import NamedTuple

from etl_lib.errors import DataError
from etl_lib.schema.rows import MANIFEST_COLUMNS, PUBLIC_COLUMNS
from etl_lib.settings import SourceSettings
from etl_lib.sources.locating.names import AUDIO_EXTENSION

# For each cell of an Entry, the usual names of its column. Where a table has several, the earliest is taken.
USUAL = {
    "id": "id utt_id utterance_id uttid audio_id segment_id clip_id key",
    "audio": "audio_filepath wav_filename audio_path audio_file audio_filename audio_file_name wav_path file_name path "
    "audio file_path filepath filename file wav",
    "text": "text transcript transcription sentence normalized_text normalised_text raw_text txt wrd words text_tn",
    "speaker": "speaker speaker_id spk_id spk client_id speaker_name",
    "split": "split set",
    "subset": "subset",
    "start": "start start_time start_seconds start_secs start_sec start_s segment_start begin begin_time onset offset "
    "begin_time_ss_msec begin_time_hh_mm_ss_ms",
    "end": "end end_time end_seconds end_secs end_sec end_s segment_end stop stop_time "
    "end_time_ss_msec end_time_hh_mm_ss_ms",
    "duration": "duration duration_seconds duration_sec duration_s dur",
    "channel": "channel channel_selector",
    "language": "locale language lang",
    "raw_text": "",  # only the product's own manifests have it beside the text
}
NO_COLUMN = "none"  # as a setting: the table has no such column, whatever its header seems to say
_FILE_NAME = re.compile(rf"\d{AUDIO_EXTENSION}$")
_EDGE_OF_SEGMENT = re.compile(
    "(seg|segment|utt|utterance|audio|clip|t|time|sample|frame)?(start|begin|onset|offset|end|stop)(time|ts)?(in)?"
    "(s|secs?|seconds|ms|msec|millis|milliseconds|samples?|frames?|index|idx|pos)?"
)


class Head(NamedTuple):
    """This is the start of a list, whatever its format."""

    names: list[str]
    rows: list[list[str]]  # the first few, with a cell for each name
    delimiter: str | None = None  # of a table with no header, whose names are made up
    notation: str | None = None  # of a list with no header that is not a table


def plain(name: str) -> str:
    """Remove the case, spaces and punctuation from a column's name."""
    return re.sub(r"[\W_]+", "", name.casefold())


def own_columns(names: Sequence[str]) -> tuple[str, ...]:
    """Return the product's columns, if these names are those of a manifest or an export that it wrote.

    Otherwise return none.
    """
    if {"partition", "subset", "raw_text"}.issubset(names):
        return (*PUBLIC_COLUMNS, *(("lang", "channel_selector") if "audio_filepath" in names else ()))
    return MANIFEST_COLUMNS if set(MANIFEST_COLUMNS).issubset(names) else ()


def match(names: Sequence[str], settings: SourceSettings) -> dict[str, int]:
    """Return the place among `names` of each cell that the table has."""
    places = {name: place for place, name in reversed(list(enumerate(map(plain, names))))}
    chosen = {cell: name for cell in USUAL if (name := getattr(settings, f"{cell}_column", None))}
    found = {cell: places[plain(name)] for cell, name in chosen.items() if plain(name) in places}
    own = {*own_columns(names)} - ({"raw_text"} if "text" in chosen else set())
    for cell, usual in USUAL.items():
        first = [plain(cell)] if cell in own else []  # or a kept column named `path` would be taken for the audio
        first += ["lang"] if cell == "language" and "audiofilepath" in places else []  # the only one that NeMo reads
        fitting = [places[name] for name in (*first, *usual.replace("_", "").split()) if name in places]
        if cell not in chosen and (free := [place for place in fitting if place not in found.values()]):
            found[cell] = free[0]
    return found


def _needed(settings: SourceSettings) -> tuple[str, ...]:
    return ("audio", "text") if settings.needs_text else ("audio",)


def is_header(names: Sequence[str], settings: SourceSettings) -> bool:
    """Tell whether the names are a header.

    With columns given by number, a row that holds those numbers is no header.
    """
    return match(names, settings).keys() >= set(_needed(settings)) and not any(map(_FILE_NAME.search, names))


def require(names: Sequence[str], settings: SourceSettings, where: str, once: bool = True) -> dict[str, int]:
    """Do as `match` does, but refuse a table in which a column that is needed or asked for is absent or repeated."""
    found = match(names, settings)
    has = f"Its columns are: {', '.join(f'{name:.40}' for name in names[:30])}."
    for cell in USUAL:
        chosen = getattr(settings, f"{cell}_column", None)
        if chosen and chosen != NO_COLUMN and cell not in found:
            nearest = "".join(difflib.get_close_matches(chosen, names, n=1, cutoff=0))
            raise DataError(
                f"{where}: source.{cell}_column is {chosen}, but there is no such column. {has} "
                f"Did you mean {nearest:.40}?",
                summary=f"source.{cell}_column is {chosen}, but a table of the source has no such column.",
            )
    if lacking := [cell for cell in _needed(settings) if cell not in found]:
        raise DataError(
            f"{where}: no column is known to hold the {' or the '.join(lacking)}. {has} "
            f"Set {' and '.join(f'source.{cell}_column' for cell in lacking)}, or add a header such as 'audio,text'."
            + " For recordings with no transcripts, set source.layout=audio."
            * (lacking == ["text"]),
            summary=f"In a table of the source, no column is known to hold the {' or the '.join(lacking)}.",
        )
    for place in found.values():
        if once and list(map(plain, names)).count(plain(names[place])) > 1:
            raise DataError(f"{where}: two columns are named {names[place]}. Rename or remove one.")
    _require_both_edges(names, found, settings, where)
    return found


def named(names: Sequence[str], cell: str) -> bool:
    """Tell whether one of the names is usual for that cell."""
    return not set(USUAL[cell].replace("_", "").split()).isdisjoint(map(plain, names))


def _require_both_edges(names: Sequence[str], found: dict[str, int], settings: SourceSettings, where: str) -> None:
    """Refuse a table with only one edge of its segments.

    Times that are passed over would pair each transcript with far more audio than its own.
    """
    edges = [names[found[cell]] for cell in ("start", "end") if cell in found]
    edges += [name for name in names if _EDGE_OF_SEGMENT.fullmatch(plain(name))]
    if "start" in found:
        is_nemo = {"audiofilepath", "offset"} <= set(map(plain, names))  # where no duration means the file's end
        lacking = None if found.keys() & {"end", "duration"} or settings.end_column or is_nemo else "end"
    else:
        lacking = None if settings.start_column and (settings.end_column or "end" not in found) else "start"
    if edges and lacking:
        raise DataError(
            f"{where}: the column {edges[0]:.40} seems to bound a segment, but none is known to hold its {lacking} in "
            "seconds. Name source.start_column and source.end_column (or source.duration_column), and set "
            "source.times_per_second for another unit. Or give none for both to use whole files, or for the end alone "
            "to read to each file's end."
        )
