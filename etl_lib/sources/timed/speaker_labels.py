"""Telling a speaker's name before a subtitle's text from a colon in a sentence, by what the whole file shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from etl_lib.sources.timed.cues import Cue

_LABEL = re.compile(r"^([^\s:：][^:：\n]{0,39}?) ?[:：](?![\d/])\s*", re.MULTILINE)
_NUMBERED = re.compile(r"(?i)(speaker|spk)[ _]?\w{1,2}")
_PARTICLES = {"de", "del", "da", "di", "du", "la", "le", "van", "von", "der", "den", "bin", "al", "dos"}
# These often begin a sentence with a colon, and look like a name there.
_OPENINGS = re.compile(
    r"(?i)(note|warning|caution|attention|remember|reminder|look|listen|question|answer|example|first|second|third|next"
    r"|finally|also|again|now|so|yes|no|okay|ok|problem|result|update|important|tip|hint|quote|ps|fact|summary"
    r"|(step|rule|part|chapter|number|lesson|option|question)( \w+)?|.*\b(said|says|asked)|.*[说說道问問])"
)
_MANY_CUES = 20


def with_speakers(said: Sequence[tuple[Cue, list[str]]], removed: Counter[str]) -> Iterator[Cue]:
    """Yield each cue on one line and without names, given the voices that its tags name.

    A cue in which several speak has no speaker.
    """
    voices = {voice for _, tagged in said for voice in tagged}
    names = voices or _names([cue.text for cue, _ in said if cue.text])
    for cue, tagged in said:
        labels = [name for name in _LABEL.findall(cue.text) if name in names]
        starts_with_one = bool(tagged) or ((first := _LABEL.match(cue.text)) is not None and first[1] in names)
        text = _LABEL.sub(lambda label: "" if label[1] in names else label[0], cue.text)
        removed["speakers' names"] += len(labels)
        speakers = {*tagged, *labels}
        speaker = min(speakers) if len(speakers) == 1 and starts_with_one else ""
        yield cue._replace(text=" ".join(text.split()), speaker=speaker)


def _names(texts: Sequence[str]) -> set[str]:
    labels = Counter(name for text in texts for name in _LABEL.findall(text) if not _OPENINGS.fullmatch(name))
    words = set(re.findall(r"\w+", " ".join(texts))) if labels else set()
    names = {
        name: count
        for name, count in labels.items()
        if _looks_like_a_name(name) and (count > 1 or not name.istitle() or name.lower() not in words)
    }
    recurring = [name for name, count in names.items() if count > 1]
    share = sum(names.values()) / max(len(texts), 1)
    if labels.total() >= 0.9 * len(texts) and (recurring or len(texts) >= _MANY_CUES):
        # A meeting's transcript labels every cue, with whatever people call themselves.
        return {*names, *(name for name, count in labels.items() if count > 1)}
    are_sure = recurring or all(" " in name for name in names) or (share >= 1 and len(texts) > 1)
    if (share >= 0.5 and are_sure) or sum(name != name.lower() for name in recurring) > 1:
        return set(names)
    has_lower_case = any(word != word.upper() for word in words)
    return {name for name in names if _NUMBERED.fullmatch(name) or (has_lower_case and name.isupper())}


def _looks_like_a_name(label: str) -> bool:
    words = label.split()
    if len(words) > 4 or re.search(r'[!?,;"。，！？]', label) or not any(map(str.isalpha, label)):
        return False
    is_capitalised = all(not word[0].islower() or word in _PARTICLES for word in words) and not label[0].islower()
    return is_capitalised or _NUMBERED.fullmatch(label) is not None
