"""WebDataset: in tar files, the members that share a name up to a dot are one sample, as `a.flac` and `a.json` are.

A sample is read as a row of a table. Its columns are its JSON's fields, and its other members by their endings.
Shards that hold only audio and `.txt` files need none of this: they are the sidecar layout.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain, groupby, islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.sources.listed import Entry, Listed, collect
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.tabular import headers
from etl_lib.sources.tabular.csv_rows import HEAD_LINES
from etl_lib.sources.tabular.json_documents import Row
from etl_lib.sources.tabular.json_lines import head_of_rows, parse, read_rows, utterances
from etl_lib.sources.tabular.lines import MAX_LINE, NotText, head, small_text
from etl_lib.sources.tabular.time_units import in_seconds
from etl_lib.sources.tabular.unused_columns import account_for_columns
from etl_lib.sources.timed.cues import Unreadable
from etl_lib.sources.timed.reading import read_timed
from etl_lib.sources.timed.recognisers import RECOGNISERS_SIGN
from etl_lib.sources.tree import Tree
from etl_lib.wording import plural

SIGN = "a .json file with a transcript for each audio file, in tar files or not (source.text_column names its field)"
USUAL = "^$"
_AUDIO = "the sample's audio"  # as a column's name; a path in the JSON is that of the file before it was packed
_IS_AUDIO = re.compile(f"{AUDIO_EXTENSION}$")
_IN_TAR = re.compile(r"(?i)\.(tar(\.\w+)?|tgz)/")
_OF_TEXT = ("json", "txt", "cls")  # the endings that WebDataset itself reads as text
_BATCH = 2**12


class _Sample(NamedTuple):
    audio: str
    members: dict[str, str]  # paths, by the ending after the shared name


def find(tree: Tree) -> list[str]:
    if not _IN_TAR.search(tree.prefix) and not tree.archives.listed:
        return []
    first = list(islice(_samples(tree), HEAD_LINES))
    endings = {ending for sample in first if _IN_TAR.search(tree.prefix + sample.audio) for ending in sample.members}
    cells = headers.match(sorted(endings), tree.settings)
    return guess(tree) if any(ending.endswith("json") for ending in endings) or "speaker" in cells else []


def guess(tree: Tree) -> list[str]:
    """Return all of the samples' members, so that no other layout takes each for a list of one row."""
    if tree.list_file or tree.settings.lists or 2 * (len(tree.files) - tree.audio_count) < tree.audio_count:
        return []
    if tree.settings.layout == "auto" and _is_a_recognisers(tree):
        return []
    names = _head(tree).names
    if tree.settings.layout == "auto" and "text" not in headers.match(names, tree.settings):
        return []
    members = [list(sample.members.values()) for sample in _samples(tree) if sample.members]
    is_enough = 2 * len(members) >= tree.audio_count or tree.settings.layout != "auto"
    return sorted(chain.from_iterable(members)) if is_enough else []


def _is_a_recognisers(tree: Tree) -> bool:
    """Tell whether the first JSON is as a recogniser wrote it, for the layout `sidecar`."""
    members = (member for sample in islice(_samples(tree), HEAD_LINES) for member in sample.members.values())
    path = next((member for member in members if member.lower().endswith(".json")), None)
    if path is None or not re.search(RECOGNISERS_SIGN, "".join(head(tree, path))):
        return False
    try:
        return read_timed(tree, path) is not None  # a sample's own fields may have the same names
    except Unreadable:
        return True


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    first, chosen = _head(tree), {"audio_column": _AUDIO}
    # A sample's times and channel most often say where it was cut from. A list of segments is another matter.
    if all(len(_rows(tree, 0, sample)) == 1 for sample in islice(_samples(tree), HEAD_LINES)):
        keys = ["channel_column"] + ([] if tree.settings.start_column else ["start_column", "end_column"])
        chosen |= {key: getattr(tree.settings, key) or headers.NO_COLUMN for key in keys}
    own = replace(tree, settings=tree.settings.model_copy(update=chosen))
    places = headers.require(first.names, own.settings, tree.store.uri(found[0]), once=False)
    tree.account.lists["each sample"] = {cell: first.names[places[cell]] for cell in headers.USUAL if cell in places}
    account_for_columns(tree, found[0], first, places)
    yield Listed(in_seconds(tree, _pieces(own, found[0])))
    _account_for_members(tree, found)


def _samples(tree: Tree) -> Iterator[_Sample]:
    """Yield a sample for each audio file.

    Names may hold dots, so a member goes with the longest one that it starts with.
    """
    paths = chain.from_iterable(piece.to_pylist() for piece in tree.paths(tree.places("^")))
    for key, group in groupby(paths, lambda path: path[: f"{path}.".index(".", path.rfind("/") + 1)]):
        audio, others = list[str](), list[str]()
        for path in group:
            (audio if _IS_AUDIO.search(path) else others).append(path)
        stems, members = {path.rpartition(".")[0] for path in audio}, defaultdict[str, dict[str, str]](dict)
        for path in others:
            name = path
            while name != key and name not in stems:
                name = name.rpartition(".")[0]
            ending = path[len(name) + 1 :].lower()
            if ending and (name in stems or not re.search(r"\d", ending)):  # a.2.json is nothing to a.1.wav
                members[name][ending] = path
        yield from (_Sample(path, members[key] | members[path.rpartition(".")[0]]) for path in audio)


def _column(tree: Tree, ending: str) -> str | None:
    """Return the column that a member is: `transcript` for a.transcript.txt, `spk` for a.spk.

    Return None if it is not read.
    """
    *inner, last = ending.split(".")
    if last in _OF_TEXT:
        return "json" if last == "json" else ".".join(inner) if inner and not _IS_AUDIO.search(f".{inner[0]}") else last
    return ending if headers.match([ending], tree.settings) else None


def _rows(tree: Tree, number: int, sample: _Sample) -> list[tuple[int, Row | None]]:
    row: Row = {}
    for ending, path in sample.members.items():
        if column := _column(tree, ending):
            try:
                text = small_text(tree, path, MAX_LINE)
            except NotText:
                return [(number, None)]
            if text is None or (fields := parse(text) if column == "json" else {column: text}) is None:
                return [(number, None)]
            row |= fields
    return list(utterances(tree, [(number, row | {_AUDIO: sample.audio})]))


def _head(tree: Tree) -> headers.Head:
    first = islice((sample for sample in _samples(tree) if sample.members), HEAD_LINES)
    return head_of_rows(chain.from_iterable(tree.map(lambda sample: _rows(tree, 0, sample), first)))


def _pieces(tree: Tree, example: str) -> Iterator[pa.Table]:
    samples = _samples(tree)
    while batch := list(islice(samples, _BATCH)):
        rows = chain.from_iterable(tree.map(lambda pair: _rows(tree, *pair), enumerate(batch)))
        for piece in collect(map(partial(_explained, batch), read_rows(tree, example, rows))):
            yield with_columns(piece, origin=piece["audio"])


def _explained(batch: Sequence[_Sample], entry: Entry) -> Entry:
    if not entry.reason:
        return entry
    if entry.reason == Reason.MISSING_TRANSCRIPT:
        detail = "No file of its name beside it has a transcript. Add one, or remove the audio."
    else:
        detail = (
            "A file of its name is too large, is not in source.encoding, or is not one JSON object with text for a "
            "transcript. Correct that file."
        )
    return entry._replace(audio=batch[entry.line].audio, detail=detail)


def _account_for_members(tree: Tree, found: Sequence[str]) -> None:
    places = tree.places("^")
    is_member = pc.is_in(tree.files["path"].take(places), pa.array(found, tree.files["path"].type))
    tree.account.transcript_files = places[is_member.to_numpy(zero_copy_only=False)]
    endings = {ending: path for sample in islice(_samples(tree), _BATCH) for ending, path in sample.members.items()}
    for ending, path in endings.items():
        if not _column(tree, ending):
            message = f"Members such as {path} were not read. If they hold the text, set source.text_column={ending}."
            tree.account.pass_over(f"members {ending:.40}", message, usual=True)
    spare = tree.files["path"].take(places).filter(pc.invert(is_member))
    within = "(?i)" if _IN_TAR.search(tree.prefix) else _IN_TAR.pattern  # not a dataset_info.json beside the shards
    if len(spare := spare.filter(pc.match_substring_regex(spare, rf"{within}.*\.json$"))):
        tree.account.pass_over(
            "texts",
            f"No audio was found for {plural(len(spare), 'sample')}, such as {spare[0]}. Add it under the same name.",
        )
