"""What a model, or a CSV of any model's output, says of each utterance of one split."""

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
from etl_lib.errors import DataError, SpeechEtlError, UsageError
from etl_lib.loader.dataset import Dataset
from etl_lib.loader.holds import Origin
from etl_lib.loader.table import Rows, check_split
from etl_lib.sources.tabular.sheets import MAX_BYTES, read_sheet
from etl_lib.storage import Store, absolute, locate, open_store
from etl_lib.text.normalize import normalizer
from etl_lib.training.model import models
from etl_lib.training.model.recognizer import Heard, Key, Recognizer, open_recognizer
from etl_lib.wording import plural, shorten


class Exam:
    """One split of one version: the utterances that every model is scored on."""

    def __init__(self, store: Store, version: Version, split: str) -> None:
        check_split(store, version, split)
        self.store, self.version, self.split, self.rows = store, version, split, Rows(store, version, split)
        table = self.rows.read(["partition", "id", "text", "speaker", "language", "samples_hash"])
        if not len(table):
            raise UsageError(f"The split {split} of version {version.number} is empty. Name another with --split.")
        self.keys: list[Key] = list(zip(table["partition"].to_pylist(), table["id"].to_pylist(), strict=True))
        self.references: list[str] = table["text"].to_pylist()
        self.speakers: list[str] = table["speaker"].to_pylist()
        self.samples = table["samples_hash"]
        self._languages = dict(zip(self.keys, table["language"].to_pylist(), strict=True))
        self._normalizer = cache(lambda language: normalizer(version.settings.text, language or None))

    def normalize(self, key: Key, text: str) -> str:
        """As the utterance's own transcript was: by the rules of its language."""
        return " ".join(self._normalizer(self._languages[key])(text).split())

    def answered(self, *answers: "Answers") -> np.ndarray:
        """Whether all of these have a hypothesis for each utterance."""
        return np.array([all(key in answer.texts for answer in answers) for key in self.keys])

    def unlearnt(self, *answers: "Answers") -> np.ndarray:
        """Whether none of these is known to have been trained on each utterance."""
        learnt = [row for answer in answers for row in answer.learnt]
        return ~np.isin(np.arange(len(self.keys)), learnt)

    def sides(self, texts: dict[Key, str], rows: np.ndarray) -> tuple[list[str], list[str]]:
        """The references of these rows, and their hypotheses. A missing one is empty."""
        return [self.references[row] for row in rows], [texts.get(self.keys[row], "") for row in rows]


@dataclass
class Answers:
    name: str
    texts: dict[Key, str]  # under the dataset's text rules. An utterance may be missing
    greedy: dict[Key, str] | None = None
    unknown: list[str] = field(default_factory=list)  # ids that the split does not have
    learnt: set[int] = field(default_factory=set)  # the places of the utterances that the model was trained on
    trained_on: int | None = None  # how many those are; None if that is not known
    is_model: bool = False


def answers_of(exam: Exam, name: str, transcribe: bool = True) -> Answers:
    """`name` is that of one of the dataset's models, a model's URI, or a CSV's. Without `transcribe`, and for the
    user's own trainer, a model's answers are those that its job stored."""
    known = {key: model for model in models.list_models(exam.store) for key in (model.name, model.uri)}
    uri = absolute(name.removesuffix(f"/{models.CARD}")).rstrip("/")
    model = known.get(name) or known.get(uri)
    store, file = locate(uri)
    if not model and store.size(file) is not None:
        return _from_sheet(exam, name, store, file)
    folder, stored = open_store(model.uri if model else uri), f"hypotheses/{exam.split}.csv"
    if transcribe and (model.run if model else folder.size(models.CARD) is not None):
        answers = _transcribed(exam, name, open_recognizer(folder))
    elif folder.size(stored) is not None:
        answers = _from_sheet(exam, folder.uri(stored), folder, stored)
        for key in _replaced_since(exam, model.version) if model else ():
            answers.texts.pop(key, None)
    elif model:
        summary = f"The model {model.name} has no {stored}."
        raise UsageError(f"{summary} Have its trainer write one, of id and hypothesis.", summary=summary)
    else:
        raise UsageError(f"{name} is neither a model nor a CSV file. `speech-etl models` lists the dataset's models.")
    answers.name, answers.is_model = name, True
    try:
        answers.learnt.update(_learnt(exam, folder.root, known))
        answers.trained_on = len(answers.learnt)
    except SpeechEtlError:  # a version has expired, or a dataset is out of reach
        answers.trained_on = len(answers.learnt) or None
    return answers


def _replaced_since(exam: Exam, number: int) -> list[Key]:
    """The utterances whose ids stood for other audio in that version. What a model heard then is no answer now."""
    with suppress(DataError, UsageError):  # it has expired, which `cautions` says
        then = Rows(exam.store, open_version(exam.store, number), exam.split).read(["id", "samples_hash"])
        heard = set(zip(then["id"].to_pylist(), then["samples_hash"].to_pylist(), strict=True))
        ids, now = {name for name, _ in heard}, zip(exam.keys, exam.samples.to_pylist(), strict=True)
        return [key for key, samples in now if key[1] in ids and (key[1], samples) not in heard]
    return []


def _from_sheet(exam: Exam, name: str, store: Store, path: str) -> Answers:
    with store.open(path) as file, store.faults("read", path):
        content = file.read(MAX_BYTES + 1)
    wanted = "columns named id and hypothesis. Give it the first line: id,hypothesis"
    columns = ("id", "partition", "hypothesis")
    lines, cells = read_sheet(name, content, columns, {"id", "hypothesis"}.issubset, wanted, prose="hypothesis")
    keys, answers, first_lines = defaultdict(list), Answers(name, {}), dict[Key, int]()
    for key in exam.keys:
        keys[key[1]].append(key)
    for line, own, partition, text in zip(lines, *cells.values(), strict=True):
        # A spreadsheet rewrites a partition that looks like a date, so only one that the dataset has is believed.
        found = [key for key in keys.get(own, ()) if partition == key[0] or partition not in exam.version.partitions]
        if len(found) > 1:
            raise UsageError(
                f"{name} line {line}: the id {shorten(own)!r} is in the partitions {found[0][0]} and {found[1][0]}. "
                "Add a column named partition that says which."
            )
        if not found:
            answers.unknown.append(own)
            continue
        key, text = found[0], exam.normalize(found[0], text)
        first_lines.setdefault(key, line)
        if answers.texts.setdefault(key, text) != text:
            raise UsageError(
                f"{name} lines {first_lines[key]} and {line} give {shorten(own)!r} different hypotheses. Remove one."
            )
    if not answers.texts:
        raise UsageError(
            f"{name} has no id of the split {exam.split} of version {exam.version.number}. Those look like "
            f"{shorten(exam.keys[0][1])!r}. Check --split, and that a spreadsheet has not rewritten the ids."
        )
    return answers


def _transcribed(exam: Exam, name: str, recognizer: Recognizer) -> Answers:
    settings, design = exam.version.settings.explicit(), recognizer.design
    if design.features == settings.features:
        heard = recognizer.split(Dataset(Origin(exam.store, exam.version)), exam.split)
    else:
        heard = _from_source(exam, recognizer)
    if not heard:
        raise UsageError(f"{name} was trained on other features.*, and the source's audio is out of reach. Restore it.")
    if design.text != settings.text:  # otherwise it is under these rules already, and some must not apply twice
        heard = {key: Heard(*(exam.normalize(key, text) for text in each)) for key, each in heard.items()}
    return Answers(name, *({key: each[side] for key, each in heard.items()} for side in (0, 1)))  # type: ignore[arg-type]


def _from_source(exam: Exam, recognizer: Recognizer) -> dict[Key, Heard]:
    """For a model that the version's records do not suit."""
    from etl_lib.audio.decode import Clip
    from etl_lib.audio.framing import long_enough
    from etl_lib.columns.clips import read_clips
    from etl_lib.storage.archives import Archives

    features, rows = recognizer.design.features, exam.rows.read(["audio", "size", "stamp", "start", "end", "channel"])
    settings, heard = exam.version.settings.model_copy(update={"features": features}), dict[Key, Heard]()
    for row, clip in read_clips(rows, settings, Archives(exam.store)):
        heard.pop(exam.keys[row], None)
        if isinstance(clip := long_enough(clip, features.analysis), Clip):
            heard[exam.keys[row]] = recognizer.utterance(recognizer.features(clip.samples))
    return heard


def _learnt(exam: Exam, uri: str, known: dict[str, models.Model]) -> Iterator[int]:
    """The places of the utterances whose samples were in the training data of the model, or of one that it began as."""
    seen = set[str]()
    while uri not in seen:
        seen.add(uri)
        if model := known.get(uri):
            store, number, run = exam.store, model.version, model.run
        else:
            card = models.read_card(open_store(uri))
            store, number, run = open_store(card.dataset), card.version, card.run
        for rows in scan_index(store, open_version(store, number), ["samples_hash", "reason"], split="train"):
            yield from among(exam.samples, accepted(rows)["samples_hash"]).nonzero()[0].tolist()
        uri = (run and run.started_from) or uri


def cautions(exam: Exam, answers: Answers, scored: np.ndarray) -> list[str]:
    """What its training means for its rates on the `scored` rows. These name no utterance, so they may be sent."""
    found, name = [], posixpath.basename(answers.name.rstrip("/"))
    if answers.trained_on:
        learnt = f"{name} was trained on {answers.trained_on:,} of the {plural(len(exam.keys), 'utterance')}"
        if answers.learnt.isdisjoint(scored.tolist()):
            found.append(f"{learnt}, so those are left out.")
        else:
            found.append(f"{learnt} that it is scored on, so its rates are too low.")
    elif answers.is_model and answers.trained_on is None:
        found.append(f"{name} may have been trained on these utterances: a version that it learnt from cannot be read.")
    return found
