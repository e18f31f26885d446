"""Which timed transcripts belong to which recording: by their names, or by the recordings that they name."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import NamedTuple

from etl_lib.sources.locating.names import AUDIO_EXTENSION, PICTURE_SIZE, TIMED_EXTENSION
from etl_lib.sources.tabular.lines import SURE_CANDIDATES, head
from etl_lib.sources.timed.cues import Transcript, Unreadable
from etl_lib.sources.timed.reading import kind_of, linked_recordings, read_words
from etl_lib.sources.timed.recognisers import TIMES_SIGN
from etl_lib.sources.tree import Tree
from etl_lib.text.languages import is_language
from etl_lib.unicode_forms import normalized

# The folders in which a transcript's path may differ from its audio's; group 1 stays. One that ignores less comes
# first, since each speaker may have a file named 001.
OTHER_FOLDERS = ("^()", "^()[^/]+/", "^([^/]+/)[^/]+/", "[^/]+/([^/]+)$", "^.*/([^/]+/[^/]+)$", "^().*/")
MICROPHONE = r"(?i)[_.-]((mic|ch|chan|channel)_?\d+|headset|lapel|close|near|far)$"
# Any word after a dot, as in talk.transcript.vtt, or else what may be a language: talk_en.srt, talk (English).srt.
_TAG = re.compile(
    r"\.([A-Za-z]{2,20}(?:[-_]\w{1,12}){0,4}|mp[34]|m4a)$"
    r"|(?:[_-]| [(\[])([a-z]{2}(?:-[A-Z]{2})?|eng|[A-Z][a-z]{3,20})[)\]]?$"
)
_LOCALE = re.compile(r"[A-Za-z]+(?:[-_](?:[A-Z][a-z]{3}|[A-Za-z]{2}|\d{3})(?![^\W_]))*")  # YouTube adds a track's name
_NO_LANGUAGE = ("sdh", "wav", "new")  # though each is a language's code


class TimedFile(NamedTuple):
    path: str
    language: str = ""  # that its name states
    transcript: Transcript | None = None  # if it had to be read to find its recording


def timed_pairs(tree: Tree) -> dict[str, list[TimedFile]]:
    """Return the timed transcripts of each recording that has any."""
    if not (paths := _timed_paths(tree)):
        return {}
    recordings = defaultdict[str, list[str]](list)  # by their names
    for audio in tree.files["path"].take(tree.places()).to_pylist():
        whole = posixpath.basename(_stem(audio))
        for name in {whole, re.sub(f"{MICROPHONE}|{PICTURE_SIZE}", "", whole)}:
            recordings[name].append(audio)
    pairs = _by_name(paths, recordings)
    paired = {file.path for files in pairs.values() for file in files}
    for path in paths:
        if kind_of(path) == "ctm":
            _pair_words(tree, path, pairs, recordings)
        elif path not in paired and (audio := _linked(tree, path, recordings)):
            pairs[audio].append(TimedFile(path))
    return {audio: files for audio, files in pairs.items() if files}


def _timed_paths(tree: Tree) -> list[str]:
    def may_be_timed(path: str) -> bool:
        return re.search(TIMES_SIGN, "".join(head(tree, path))) is not None

    documents = [path for path in tree.lists(r"(?i)\.json$") if not path.endswith(".info.json")]  # yt-dlp's
    are_timed = any(tree.map(may_be_timed, documents[:: len(documents) // SURE_CANDIDATES + 1]))
    return sorted(tree.lists(TIMED_EXTENSION) + (documents if are_timed else []))


def _stem(audio: str) -> str:
    return normalized("NFC", re.sub(f"{AUDIO_EXTENSION}$", "", audio))


def _stems(path: str) -> Iterator[tuple[str, str]]:
    """Yield each path that the recording may have, less its extension, and the language: talk.en.vtt is for talk."""
    stem, language = _stem(path.rpartition(".")[0]), ""
    yield stem, language
    for _ in range(3):
        if not (tag := _TAG.search(stem)):
            return
        if is_language(name := tag[1] or tag[2]) and name.lower() not in _NO_LANGUAGE:
            language = _LOCALE.findall(name)[0]
        elif tag[2]:
            return
        yield (stem := stem[: tag.start()]), language


def _by_name(paths: Iterable[str], recordings: dict[str, list[str]]) -> defaultdict[str, list[TimedFile]]:
    pairs, left = defaultdict[str, list[TimedFile]](list), {path: list(_stems(path)) for path in paths}
    for ignored in map(re.compile, OTHER_FOLDERS):
        places = defaultdict[str, list[str]](list)
        for name in {posixpath.basename(stem) for stems in left.values() for stem, _ in stems}:
            for audio in (audio for audio in recordings.get(name, ()) if audio not in pairs):
                places[ignored.sub(r"\1", normalized("NFC", posixpath.join(posixpath.dirname(audio), name)), 1)].append(
                    audio
                )
        for path, stems in list(left.items()):
            found = ((places.get(ignored.sub(r"\1", stem, 1)), language) for stem, language in stems)
            audios, language = next(((audios, language) for audios, language in found if audios), ([], ""))
            if len(set(map(posixpath.dirname, audios))) == 1:
                del left[path]
                for audio in {_stem(audio): audio for audio in reversed(audios)}.values():  # a.flac, or else a.wav
                    pairs[audio].append(TimedFile(path, language))
    return pairs


def _named(name: str, path: str, recordings: dict[str, list[str]]) -> str | None:
    """Return the recording that a transcript names: the one beside it, or else the only one of that name."""
    found = recordings.get(_stem(posixpath.basename(name)), [])
    found = [audio for audio in found if posixpath.dirname(audio) == posixpath.dirname(path)] or found
    return found[0] if len(set(map(_stem, found))) == 1 else None


def _linked(tree: Tree, path: str, recordings: dict[str, list[str]]) -> str | None:
    """Return the recording of a file that is not named for one. Amazon calls every download asrOutput.json."""
    names: Iterable[str] = ()
    if kind_of(path) == "eaf":
        with suppress(Unreadable):
            names = linked_recordings(tree, path)
    elif kind_of(path) == "json" and (job := re.search(r'"jobName"\s*:\s*"([^"]*)"', "".join(head(tree, path)))):
        names = [job[1], *(recordings if tree.audio_count == 1 else ())]
    return next(filter(None, (_named(name, path, recordings) for name in names)), None)


def _pair_words(tree: Tree, path: str, pairs: dict[str, list[TimedFile]], recordings: dict[str, list[str]]) -> None:
    """Give each recording that a CTM file names its words. A file of one recording goes by its own name, if it can."""
    try:
        transcripts = read_words(tree, path)
    except Unreadable:
        return
    own = [audio for audio in filter(None, [_named(path.rpartition(".")[0], path, recordings)]) if audio in pairs]
    if len(transcripts) == 1 and own:
        return
    for audio in own:
        pairs[audio] = [file for file in pairs[audio] if file.path != path]
    for name, transcript in transcripts.items():
        if recording := _named(name, path, recordings):
            pairs[recording].append(TimedFile(path, transcript=transcript))
        else:
            message = f"{path} has words for {name:.80}, but the source has no one recording of that name. Add it."
            tree.account.pass_over("recordings", message)
