"""Gathers what a model, or a CSV of any model's output, says of each utterance of one split."""

import posixpath
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from etl_lib.arrow import among
from etl_lib.catalog.history import open_version
from etl_lib.catalog.version import Version
from etl_lib.columns.index import accepted, scan_index
from etl_lib.errors import DataError, SpeechEtlError, StorageError, UsageError
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.holds import Origin
from etl_lib.loader.table import Rows, check_split
from etl_lib.schema.rows import UNLABELLED
from etl_lib.sources.tabular.sheets import MAX_BYTES, read_sheet
from etl_lib.storage import Store, absolute, locate, open_store
from etl_lib.text.normalize import normalizer
from etl_lib.training.model import models
from etl_lib.training.model.recognizer import Key, Recognizer, Transcription, open_recognizer
from etl_lib.wording import plural, shorten


class NoHypotheses(UsageError):
    """A model has stored no hypotheses, and cannot be run here."""


class References:
    """Holds the utterances of one split of one version, and the transcripts that every model is scored against."""

    def __init__(self, store: Store, version: Version, split: str, where: str | None = None) -> None:
        check_split(store, version, split)
        if split == UNLABELLED:
            raise UsageError(f"The split {split} has no transcripts to score against. Name another with --split.")
        self.store, self.version, self.split, self.rows = store, version, split, Rows(store, version, split)
        table = self.rows.read(["partition", "id", "text", "speaker", "language", "samples_hash"])
        if not len(table):
            raise UsageError(f"The split {split} of version {version.number} is empty. Name another with --split.")
        # The others stay known, so that a hypothesis for one of them is not taken for a wrong id.
        self.chosen = np.ones(len(table), bool) if where is None else self.rows.passing(where)
        if not self.chosen.any():
            raise UsageError(f"No utterance of {split} fits --where {where!r}. Widen the filter.")
        self.keys: list[Key] = list(zip(table["partition"].to_pylist(), table["id"].to_pylist(), strict=True))
        self.texts: list[str] = table["text"].to_pylist()
        self.speakers: list[str] = table["speaker"].to_pylist()
        self.samples = table["samples_hash"]
        self._languages = dict(zip(self.keys, table["language"].to_pylist(), strict=True))
        self._normalizer = cache(lambda language: normalizer(version.settings.text, language or None))

    def normalize(self, key: Key, text: str) -> str:
        """Normalise a hypothesis by the rules of its utterance's language, as the transcript was."""
        return " ".join(self._normalizer(self._languages[key])(text).split())

    def covered(self, *hypotheses: "Hypotheses") -> np.ndarray:
        """Tell whether all of these have a hypothesis for each utterance."""
        return np.array([all(key in own.texts for own in hypotheses) for key in self.keys])

    def unseen(self, *hypotheses: "Hypotheses") -> np.ndarray:
        """Tell whether none of these is known to have been trained on each utterance."""
        learnt = [row for own in hypotheses for row in own.learnt]
        return ~np.isin(np.arange(len(self.keys)), learnt)

    def sides(self, texts: dict[Key, str], rows: np.ndarray) -> tuple[list[str], list[str]]:
        """Return the references of these rows, and their hypotheses. A missing one is empty."""
        return [self.texts[row] for row in rows], [texts.get(self.keys[row], "") for row in rows]


@dataclass
class Hypotheses:
    name: str
    texts: dict[Key, str]  # under the dataset's text rules. An utterance may be missing
    greedy: dict[Key, str] | None = None
    unknown: list[str] = field(default_factory=list)  # ids that the split does not have
    learnt: set[int] = field(default_factory=set)  # the places of the utterances that the model was trained on
    trained_on: int | None = None  # how many those are; None if that is not known
    is_model: bool = False


def hypotheses_of(references: References, name: str, transcribe: bool = True) -> Hypotheses:
    """Return a model's hypotheses.

    `name` is that of one of the dataset's models, a model's URI, or a CSV's. Without `transcribe`, and for the user's
    own trainer, a model's hypotheses are those that its job stored.
    """
    known = {key: model for model in models.list_models(references.store) for key in (model.name, model.uri)}
    uri = absolute(name.removesuffix(f"/{models.CARD}")).rstrip("/")
    model = known.get(name) or known.get(uri)
    store, file = locate(uri)
    if not model and store.size(file) is not None:
        return _from_sheet(references, name, store, file)
    folder, stored = open_store(model.uri if model else uri), f"hypotheses/{references.split}.csv"
    if transcribe and (model.run if model else folder.size(models.CARD) is not None):
        hypotheses = _transcribed(references, name, open_recognizer(folder))
    elif folder.size(stored) is not None:
        hypotheses = _from_sheet(references, folder.uri(stored), folder, stored)
        for key in _replaced_since(references, model.version) if model else ():
            hypotheses.texts.pop(key, None)
    elif model:
        raise NoHypotheses(f"The model {model.name} has no {stored}. Have its trainer write one, of id and hypothesis.")
    else:
        raise UsageError(f"{name} is neither a model nor a CSV file. `speech-etl models` lists the dataset's models.")
    hypotheses.name, hypotheses.is_model = name, True
    try:
        hypotheses.learnt.update(_learnt(references, folder.root, known))
        hypotheses.trained_on = len(hypotheses.learnt)
    except SpeechEtlError:  # a version has expired, or a dataset is out of reach
        hypotheses.trained_on = len(hypotheses.learnt) or None
    return hypotheses


def _replaced_since(references: References, number: int) -> list[Key]:
    """Return the utterances whose ids stood for other audio in that version.

    What a model heard then is no answer now.
    """
    with suppress(DataError, UsageError):  # it has expired, which `training_warnings` says
        version = open_version(references.store, number)
        then = Rows(references.store, version, references.split).read(["id", "samples_hash"])
        heard = set(zip(then["id"].to_pylist(), then["samples_hash"].to_pylist(), strict=True))
        ids, now = {name for name, _ in heard}, zip(references.keys, references.samples.to_pylist(), strict=True)
        return [key for key, samples in now if key[1] in ids and (key[1], samples) not in heard]
    return []


def _from_sheet(references: References, name: str, store: Store, path: str) -> Hypotheses:
    with store.open(path) as file, store.faults("read", path):
        content = file.read(MAX_BYTES + 1)
    wanted = "columns named id and hypothesis. Give it the first line: id,hypothesis"
    columns = ("id", "partition", "hypothesis")
    lines, cells = read_sheet(name, content, columns, {"id", "hypothesis"}.issubset, wanted, prose="hypothesis")
    keys, hypotheses, first_lines = defaultdict(list), Hypotheses(name, {}), dict[Key, int]()
    for key in references.keys:
        keys[key[1]].append(key)
    for line, own, partition, text in zip(lines, *cells.values(), strict=True):
        # A spreadsheet rewrites a partition that looks like a date, so only one that the dataset has is believed.
        found = [
            key for key in keys.get(own, ()) if partition == key[0] or partition not in references.version.partitions
        ]
        if len(found) > 1:
            raise UsageError(
                f"{name} line {line}: the id {shorten(own)!r} is in the partitions {found[0][0]} and {found[1][0]}. "
                "Add a column named partition that says which."
            )
        if not found:
            hypotheses.unknown.append(own)
            continue
        key, text = found[0], references.normalize(found[0], text)
        first_lines.setdefault(key, line)
        if hypotheses.texts.setdefault(key, text) != text:
            raise UsageError(
                f"{name} lines {first_lines[key]} and {line} give {shorten(own)!r} different hypotheses. Remove one."
            )
    if not hypotheses.texts:
        raise UsageError(
            f"{name} has no id of the split {references.split} of version {references.version.number}. Those look like "
            f"{shorten(references.keys[0][1])!r}. Check --split, and that a spreadsheet has not rewritten the ids."
        )
    return hypotheses


def _transcribed(references: References, name: str, recognizer: Recognizer) -> Hypotheses:
    settings, design = references.version.settings.explicit(), recognizer.design
    heard, is_rounded = dict[Key, Transcription](), not settings.shards.features
    if design.features != settings.features:
        heard = _from_source(references, recognizer)
    else:
        if design.rounded != is_rounded:  # the records differ in nearly empty bands, so they only stand in
            with suppress(StorageError):
                heard = _from_source(references, recognizer)
        if len(heard) < len(references.keys):
            heard = recognizer.split(Dataset(Origin(references.store, references.version)), references.split) | heard
    if not heard:
        raise UsageError(f"{name} was trained on other features.*, and the source's audio is out of reach. Restore it.")
    if design.text != settings.text:  # otherwise it is under these rules already, and some must not apply twice
        heard = {key: Transcription(*(references.normalize(key, text) for text in both)) for key, both in heard.items()}
    texts, greedy = {key: both.text for key, both in heard.items()}, {key: both.greedy for key, both in heard.items()}
    return Hypotheses(name, texts, greedy)


def _from_source(references: References, recognizer: Recognizer) -> dict[Key, Transcription]:
    """Transcribe the source's audio, for a model that the version's records do not suit."""
    from etl_lib.audio.decode import Clip
    from etl_lib.audio.framing import long_enough
    from etl_lib.columns.clips import read_clips
    from etl_lib.storage.archives import Archives

    features = recognizer.design.features
    rows = references.rows.read(["audio", "size", "stamp", "start", "end", "channel"])
    settings, heard = references.version.settings.model_copy(update={"features": features}), dict[Key, Transcription]()
    for row, clip in read_clips(rows, settings, Archives(references.store)):
        heard.pop(references.keys[row], None)
        if isinstance(clip := long_enough(clip, features.analysis), Clip):
            heard[references.keys[row]] = recognizer.utterance(recognizer.features(clip.samples))
    return heard


def _learnt(references: References, uri: str, known: dict[str, models.Model]) -> Iterator[int]:
    """Yield the places of the utterances whose samples trained the model, or one that it was started from."""
    seen = set[str]()
    while uri not in seen:
        seen.add(uri)
        if model := known.get(uri):
            store, number, run = references.store, model.version, model.run
        else:
            card = models.read_card(open_store(uri))
            store, number, run = open_store(card.dataset), card.version, card.run
        for rows in scan_index(store, open_version(store, number), ["samples_hash", "reason"], split="train"):
            yield from among(references.samples, accepted(rows)["samples_hash"]).nonzero()[0].tolist()
        uri = (run and run.started_from) or uri


def training_warnings(references: References, hypotheses: Hypotheses, scored: np.ndarray) -> list[str]:
    """Say what its training means for its rates on the `scored` rows. These name no utterance, so they may be sent."""
    found, name = [], posixpath.basename(hypotheses.name.rstrip("/"))
    if hypotheses.trained_on:
        learnt = f"{name} was trained on {hypotheses.trained_on:,} of the {plural(len(references.keys), 'utterance')}"
        if hypotheses.learnt.isdisjoint(scored.tolist()):
            found.append(f"{learnt}, so those are left out.")
        else:
            found.append(f"{learnt} that it is scored on, so its rates are too low.")
    elif hypotheses.is_model and hypotheses.trained_on is None:
        found.append(f"{name} may have been trained on these utterances: a version that it learnt from cannot be read.")
    return found
