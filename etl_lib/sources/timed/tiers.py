"""Which tiers of a linguist's file hold the speech. The others repeat it as phones or words, or comment on it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto
from fnmatch import fnmatchcase
from functools import cached_property
from itertools import combinations

import numpy as np

from etl_lib.sources.timed.cues import Cue, Transcript, Unreadable, are_words, joined, without_silences
from etl_lib.wording import some

MAX_TIERS = 200  # with text. Each is compared with every other


class Role(Enum):
    OTHER = auto()
    WORDS = auto()
    UTTERANCES = auto()
    UNKNOWN = auto()  # such a tier is most often named for its speaker


# Each is sought among the words of a tier's name, in this order.
_ROLES = {
    Role.OTHER: r"phon(e|eme|emic|etic|o)?s?|syll(able)?s?|mas|kan|ipa|sampa|pron\w*|stress|tones?|vot|pitch"
    r"|translat\w*|tradu\w*|übersetzung|перевод|free|ft[a-z]?|gloss\w*|gls?|ge|morph\w*|mb|lemmas?|pos|ps|ref|segnum"
    r"|notes?|nt|comments?|misc|gestures?|gaze|noises?|events?|silences?|background|style|title",
    Role.WORDS: r"words?|wd|wrd|ort|tokens?|mots?|wörter|palabras?",
    Role.UTTERANCES: r"utt(erance)?s?|phrases?|sentences?|transcript(ion)?s?|te?xt|tx|orth\w*|speech|ipus?|turns?",
}
_NAME_WORD = re.compile(r"[A-Z]+(?![^\W\d_A-Z])|[^\W\d_][^\W\d_A-Z]*")
_NO_SPEAKER = re.compile(r"(?i)default|segments?|tier\W?\d*|labels?|annotations?|\d*")
_OF_FLEX = re.compile(r"(.+)_(?:phrase|word|morph)-[a-z]+-[\w-]+")  # Ana_phrase-txt-abz
_SAME_SECONDS = 0.02
_PHONE_SECONDS = 0.12  # most phones are shorter, and most words longer


class InDoubt(Exception):
    """The file does not show which tiers hold the speech. The message says why."""


@dataclass(frozen=True)
class Tier:
    name: str
    cues: list[Cue]  # in order of time
    participant: str = ""
    kind: str = ""  # ELAN's linguistic type
    parent: str | None = None

    @cached_property
    def _label(self) -> str:
        """Return the name, less a speaker that is marked off in it, as in tx@Ana or Ana - words."""
        return self.name.partition("@")[0].rpartition(" - ")[2]

    @cached_property
    def role(self) -> Role:
        if re.fullmatch(r"(?i)speakers?|ids?|mau", self._label):
            return Role.OTHER
        if re.fullmatch(r"(?i)segments?", self._label) and not any(" " in cue.text for cue in self.cues):
            return Role.OTHER  # a phonetician's
        for name in (self._label, self.kind):
            words = [word.lower() for word in _NAME_WORD.findall(name)]
            for role, pattern in _ROLES.items():
                # A short code beside another word may be a name, as in Li Ge.
                if any(re.fullmatch(pattern, word) and (len(word) > 3 or " " not in name) for word in words):
                    return role
        return Role.OTHER if are_words(self.cues) and np.median(self.lengths) < _PHONE_SECONDS else Role.UNKNOWN

    @cached_property
    def edges(self) -> np.ndarray:
        """Return the cues' starts, and their ends."""
        return np.array([cue[:2] for cue in self.cues]).T.copy()

    @cached_property
    def lengths(self) -> np.ndarray:
        return self.edges[1] - self.edges[0]

    @cached_property
    def stated_speaker(self) -> str:
        """Return the speaker, where the file gives one apart from what the tier holds."""
        marked = self.name.partition("@")[2] or self.name.rpartition(" - ")[0]
        marked = flex[1] if (flex := _OF_FLEX.fullmatch(self.name)) else marked
        if self.participant or marked or self.role is Role.UNKNOWN:
            return self.participant or marked.strip()
        roles = "|".join(_ROLES.values())
        rest = _NAME_WORD.sub(lambda word: "" if re.fullmatch(roles, word[0].lower()) else word[0], self.name)
        return "" if re.fullmatch(r"[\W_]*(MAU|[a-z]{2,3})?[\W_]*", rest) else rest.strip(" -_.:()[]")

    @property
    def speaker(self) -> str:
        is_named = self.role is Role.UNKNOWN and not _NO_SPEAKER.fullmatch(self.name)
        return self.stated_speaker or (self.name.strip() if is_named else "")


def transcript_of(tiers: Sequence[Tier], wanted: Sequence[str]) -> Transcript:
    """Read the tiers that fit a `wanted` pattern or, with none, those that hold the speech.

    Raises InDoubt, or Unreadable.
    """
    tiers = [replace(tier, cues=without_silences(tier.cues)) for tier in tiers]
    if not (tiers := [tier for tier in tiers if tier.cues]):
        return Transcript([])
    if len(tiers) > MAX_TIERS:
        raise Unreadable(f"it has over {MAX_TIERS} tiers, which is the limit")
    if not wanted:
        chosen = _speech(tiers)
    elif not (chosen := [tier for tier in tiers if _is_wanted(tier.name, wanted)]):
        raise Unreadable(f"source.tiers names none of its tiers, which are {some([tier.name for tier in tiers], 10)}")
    cues = []
    for tier in chosen:
        own = [cue._replace(speaker=tier.speaker) for cue in tier.cues]
        cues += joined(own) if tier.role is Role.WORDS or are_words(own) else own
    unread = {tier.name for tier in tiers} - {tier.name for tier in chosen}
    return Transcript(sorted(cues, key=lambda cue: cue.start), unread_tiers=sorted(unread))


def _is_wanted(name: str, patterns: Sequence[str]) -> bool:
    return any(name == pattern or fnmatchcase(name.casefold(), pattern.casefold()) for pattern in patterns)


def _speech(tiers: Sequence[Tier]) -> list[Tier]:
    likely = [tier for tier in tiers if tier.role is not Role.OTHER]
    chosen = [tier for tier in likely if not _gives_way(tier, [other for other in likely if other is not tier])]
    names = some([tier.name for tier in tiers], 12)
    if not chosen:
        raise InDoubt(f"none of its tiers ({names}) is known to hold the speech")
    for one, other in combinations(chosen, 2):
        is_related = one.name == other.parent or other.name == one.parent
        if _are_two_people(one, other):
            is_in_doubt = is_related or (Role.WORDS not in (one.role, other.role) and _share_edges(one, other))
        else:  # beside a tier that is named for what it holds, another may be named for anything
            is_in_doubt = (
                is_related or (one.role is Role.UNKNOWN) != (other.role is Role.UNKNOWN) or _coincide(one, other)
            )
        if is_in_doubt:
            raise InDoubt(f"either {one.name:.40} or {other.name:.40} may hold the speech. Its tiers are {names}")
    return chosen


def _are_two_people(one: Tier, other: Tier) -> bool:
    return len({one.stated_speaker, other.stated_speaker} - {""}) == 2


def _gives_way(tier: Tier, others: Sequence[Tier]) -> bool:
    """Tell whether other tiers are the better transcript of the same speech."""
    rivals = [other for other in others if other.name == tier.parent or not _are_two_people(tier, other)]
    named = [other for other in rivals if other.role is Role.UTTERANCES]
    if tier.role is Role.WORDS:
        coarser = named + [other for other in rivals if other.role is Role.UNKNOWN and len(other.cues) < len(tier.cues)]
        return sum(_covered(tier, other) for other in coarser) > 0.5
    if tier.role is Role.UNKNOWN:
        return any(tier.parent == other.name or tier.name == other.parent or _coincide(tier, other) for other in named)
    return False


def _by_count(*tiers: Tier) -> list[Tier]:
    return sorted(tiers, key=lambda tier: len(tier.cues))


def _covered(tier: Tier, other: Tier) -> float:
    """Return the share of the tier's cues whose middles lie in a cue of the other."""
    middles, (starts, ends) = tier.edges.mean(axis=0), other.edges
    places = np.searchsorted(starts, middles, "right") - 1
    return float(np.mean((places >= 0) & (middles < ends[places])))


def _share_edges(one: Tier, other: Tier) -> bool:
    """Tell whether most cues of one tier start and end with one of the other, as two people's do not."""
    (starts, ends), (other_starts, other_ends) = (tier.edges for tier in _by_count(one, other))
    places = np.searchsorted(other_starts, starts - _SAME_SECONDS).clip(max=len(other_starts) - 1)
    are_same = (abs(other_starts[places] - starts) <= _SAME_SECONDS) & (abs(other_ends[places] - ends) <= _SAME_SECONDS)
    return bool(are_same.mean() >= 0.5)


def _coincide(one: Tier, other: Tier) -> bool:
    """Tell whether two tiers mark the same stretches, though one may divide them."""
    fewer, more = _by_count(one, other)
    shorter, longer = sorted(tier.lengths.sum() for tier in (one, other))
    return _share_edges(one, other) or (_covered(more, fewer) > 0.8 and shorter > longer / 2)
