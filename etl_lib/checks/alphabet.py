"""The characters of the transcripts, and warnings about those that are rare or new."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping
from operator import itemgetter

import pyarrow.compute as pc

from etl_lib.catalog.index import accepted, read_part
from etl_lib.catalog.version import Finding
from etl_lib.checks.review import WORST, Review, new_in, warning
from etl_lib.wording import code_point, glyph, plural, some

RARE_COUNT = 10  # a character that occurs this often is never rare
RARE_SHARE = 1e-4  # below the rarest letters of real alphabets
STRAY_SHARE, STRAY_COUNT = 0.01, 200  # under both, a whole script is a stranger in the text

# Scripts of hundreds or thousands of signs, of which any healthy corpus uses many only once.
_LARGE_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "ETHIOPIC", "YI", "CANADIAN", "VAI", "CHEROKEE"}


def count_characters(review: Review, alphabets: str = "alphabets") -> dict[str, int]:
    """How often each character occurs in the accepted text, in the order of their code points."""
    query = f"select point, sum(times) from {alphabets} group by point order by point"
    return {chr(point): times for point, times in review.sql(query)}


def script(character: str) -> str:
    """LATIN, CJK, DIGIT and so on, from the character's name. Marks and punctuation have none."""
    if unicodedata.category(character) == "Lm" or not character.isalnum():
        return ""
    return unicodedata.name(character, "").partition(" ")[0]


def rare_characters(counts: Mapping[str, int]) -> list[str]:
    """Those that a model has too few examples of and that the language does not explain, the rarest first."""
    total, scripts = sum(counts.values()), Counter[str]()
    for character, count in counts.items():
        scripts[script(character)] += count

    def is_rare(character: str) -> bool:
        if script(character) and scripts[script(character)] < min(STRAY_SHARE * total, STRAY_COUNT):
            return True
        return counts[character] < RARE_SHARE * total and not _comes_with_its_script(character)

    return sorted(
        (each for each, count in counts.items() if count < RARE_COUNT and is_rare(each)), key=counts.__getitem__
    )


def _comes_with_its_script(character: str) -> bool:
    return character in f"{string.ascii_lowercase} '" or script(character) in _LARGE_SCRIPTS


def unusual_characters(review: Review) -> Iterator[Finding]:
    counts = count_characters(review)
    if new := _new_characters(review, counts):
        message = (
            f"The transcripts have {plural(len(new), 'character')} {new_in(review.draft)}: "
            f"{some([spell(each) for each in new], 10)}. Models trained so far cannot write them. If they are "
            "mistakes, correct the text, or use text.replace or text.alphabet."
        )
        yield warning("new_characters", message, _examples(review, new, counts))
    if rare := rare_characters(counts):
        message = (
            f"The transcripts have {plural(len(rare), 'character')} too rare to be learnt: "
            f"{some([spell(each) for each in rare], 10)}. Correct the text, spell numbers out, or map them to usual "
            "characters with text.replace."
        )
        yield warning("rare_characters", message, _examples(review, rare, counts))


def _new_characters(review: Review, counts: Mapping[str, int]) -> list[str]:
    old = "select unnest(alphabet, recursive := true) from replaced where row = 0"
    if not (
        known := count_characters(review, f"(select point, times from alphabets where not opened union all {old})")
    ):
        return []
    scripts = {"", *map(script, known)}
    new = (each for each in counts if each not in known)
    return sorted(
        (each for each in new if not (_comes_with_its_script(each) and script(each) in scripts)),
        key=lambda each: -counts[each],
    )


def spell(character: str) -> str:
    """With its code point, since a Cyrillic о looks like a Latin o, and some characters look like nothing."""
    return f"{glyph(character)} ({code_point(character)})"


def _examples(review: Review, characters: list[str], counts: Mapping[str, int]) -> Iterator[str]:
    """An utterance for each of the first few characters, and the words around it. This run's parts are tried first."""
    for character in characters[:WORST]:
        ((number,),) = review.sql(
            f"select part from alphabets where point = {ord(character)} order by not opened, part limit 1"
        )
        part = next(part for part in review.draft.parts if part.id == number)
        rows = accepted(read_part(review.store, part, ["id", "partition", "text", "reason"]))
        (row,) = rows.filter(pc.match_substring(rows["text"], character))[:1].to_pylist()
        around = row["text"][max(0, (at := row["text"].index(character)) - 25) : at + 25]
        name = unicodedata.name(character, "unnamed").lower()
        yield from review.name(
            [row | {"found": f"{spell(character)}, {name}, {plural(counts[character], 'time')} in all: “{around}”"}],
            itemgetter("found"),
        )
