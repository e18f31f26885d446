"""Telling a speaker's name before a subtitle's text from a colon in a sentence, by what the whole file shows."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from etl_lib.sources.timed.cues import Cue

_LABEL = re.compile(r"^([^\s:：][^:：\n]{0,63}?) ?[:：](?![\d/])\s*", re.MULTILINE)
_NUMBERED = re.compile(r"(?i)(speaker|spk)[ _]?\w{1,2}")
_PARTICLES = {"de", "del", "da", "di", "du", "la", "le", "van", "von", "der", "den", "bin", "al", "dos"}
# These often begin a sentence with a colon, and look like a name there.
_OPENINGS = re.compile(
    r"(?i)(note|warning|caution|attention|remember|reminder|look|listen|question|answer|example|first|second|third|next"
    r"|finally|also|again|now|so|yes|no|okay|ok|problem|result|update|important|tip|hint|quote|ps|fact|summary"
    r"|(step|rule|part|chapter|number|lesson|option|question)( \w+)?|.*\b(said|says|asked)"
    r"|achtung|hinweis|wichtig|frage|antwort|beispiel|nota|atención|atenção|attenzione|ojo|remarque|uwaga|dikkat"
    r"|внимание|итак|вопрос|ответ|注意|.*([说說道问問是]|告[诉訴].+|कहा)|قال.*)"
)
_MANY_CUES = 20
_LONGEST_HAN_NAME = 4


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


def _labels(text: str) -> Iterator[str]:
    """Yield what stands before a colon where a turn may begin, and so not in the middle of a wrapped sentence."""
    has_turns = _LABEL.match(text)
    for label in _LABEL.finditer(text):
        if (has_turns or text[label.start() - 2] in '.!?…。！？"”') and not _OPENINGS.fullmatch(label[1]):
            yield label[1]


def _names(texts: Sequence[str]) -> set[str]:
    firsts = [label[1] for label in map(_LABEL.match, texts) if label]
    if len(firsts) == len(texts) >= _MANY_CUES:  # a meeting's transcript, with whatever people call themselves
        return set(firsts)
    labels = Counter(name for text in texts for name in _labels(text))
    words = set(re.findall(r"\w+", " ".join(texts))) if labels else set()
    is_all_labelled = labels.total() >= 0.9 * len(texts)
    names = {
        name: count
        for name, count in labels.items()
        if _looks_like_a_name(name.replace(", ", " ", is_all_labelled))
        and (count > 1 or not name.istitle() or name.lower() not in words)
    }
    recurring, share = {name for name, count in names.items() if count > 1}, sum(names.values()) / max(len(texts), 1)
    if is_all_labelled and (recurring or len(texts) >= _MANY_CUES):
        return {*names, *(name for name, count in labels.items() if count > 1)}
    # In a script without capitals any few words look like a name, so one alone is no sign.
    has_capitals = all(name != name.lower() for name in names)
    are_full = has_capitals and all(" " in name for name in names) and (len(names) > 1 or share >= 1)
    if share >= 0.5 and (
        are_full or (recurring and (has_capitals or len(names) > 1)) or (share >= 1 and len(texts) > 1)
    ):
        return set(names)
    has_lower_case = any(word != word.upper() for word in words)
    marked = {name for name in names if _NUMBERED.fullmatch(name) or (has_lower_case and name.isupper())}
    recurring = {name for name in recurring if name != name.lower()}
    return marked | recurring if len(recurring) > 1 else marked


def _looks_like_a_name(label: str) -> bool:
    words = label.split()
    if len(words) > 4 or re.search(r'[!?,;"。，！？、]', label) or not any(map(str.isalpha, label)):
        return False
    if re.fullmatch(r"[一-鿿]+", label):
        return len(label) <= _LONGEST_HAN_NAME
    is_capitalised = all(not word[0].islower() or word in _PARTICLES for word in words) and not label[0].islower()
    return is_capitalised or _NUMBERED.fullmatch(label) is not None or re.fullmatch(r"\S+[@._]\w+", label) is not None
