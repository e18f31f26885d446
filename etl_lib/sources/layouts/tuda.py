"""Tuda-De: an XML file for each sentence, beside a recording of it from each microphone."""

import re
from collections.abc import Iterator, Sequence
from itertools import chain, groupby

import pyarrow as pa

from etl_lib.arrow import texts, with_columns
from etl_lib.schema.rejects import Reason
from etl_lib.sources import kept
from etl_lib.sources.listed import MAX_TRANSCRIPT, Entry, Listed, collect, malformed
from etl_lib.sources.locating.names import AUDIO_EXTENSION
from etl_lib.sources.tabular.lines import SURE_CANDIDATES, first_bytes, head
from etl_lib.sources.tree import Tree
from etl_lib.sources.xml_files import BadXml, xml_root

SIGN = ".xml files with a cleaned_sentence, beside recordings whose names start as theirs"
USUAL = r"(^|/)SentencesAndIDs\."
_MICROPHONE = re.compile(rf"(?:[_-][A-Za-z][A-Za-z-]*)?{AUDIO_EXTENSION}$")
_MAX_BYTES = 4 * MAX_TRANSCRIPT


def find(tree: Tree) -> list[str]:
    return []


def guess(tree: Tree) -> list[str]:
    paths = [] if tree.list_file else tree.lists(r"\.xml$")
    return paths if any("<cleaned_sentence>" in "".join(head(tree, path)) for path in paths[:SURE_CANDIDATES]) else []


def read(tree: Tree, found: Sequence[str]) -> Iterator[Listed]:
    tree.account.lists["*.xml"] = {"text": "cleaned_sentence", "speaker": "speaker_id"}
    yield Listed(_pieces(tree, set(found)))


def _pieces(tree: Tree, documents: set[str]) -> Iterator[pa.Table]:
    recordings = tree.files["path"].take(tree.places()).to_pylist()
    sentences = [(path, list(same)) for path, same in groupby(recordings, lambda audio: _MICROPHONE.sub(".xml", audio))]

    def entries(number: int) -> list[Entry]:
        path, audios = sentences[number]
        detail = "No .xml file of its name lies beside it. Add one, or remove the audio."
        entry = _entry(tree, path) if path in documents else Entry(1, reason=Reason.MISSING_TRANSCRIPT, detail=detail)
        return [entry._replace(line=number, audio=audio) for audio in audios]

    origins = texts([path for path, _ in sentences])
    for piece in collect(chain.from_iterable(tree.map(entries, range(len(sentences))))):
        yield with_columns(piece, origin=origins.take(piece["line"]))
    if spare := documents.difference(path for path, _ in sentences):
        message = (
            f"No audio was found for {len(spare):,} of the .xml files, such as {min(spare)}. Add it, or move them."
        )
        tree.account.pass_over("texts", message)


def _entry(tree: Tree, path: str) -> Entry:
    if len(content := first_bytes(tree, path, _MAX_BYTES + 1)) > _MAX_BYTES:
        return malformed(1, f"It is over {_MAX_BYTES:,} bytes, which is the limit. Correct the file.")
    try:
        cells = {field.tag: (field.text or "").strip() for field in xml_root(content) if not len(field)}
    except BadXml as fault:
        return malformed(1, f"It cannot be read: {fault}. Correct the file.")
    text, speaker, names = cells.pop("cleaned_sentence", ""), cells.pop("speaker_id", ""), list(cells)
    others = {key: cells[names[place]] for key, place in kept.choose(tree, path, names).items()}
    return Entry(1, text=text, speaker=speaker, language="de", kept=others)
