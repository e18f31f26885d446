"""The characters of the transcripts, and warnings about those that are rare or new."""

import string
import unicodedata
from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from etl_lib.arrow import equals, flags
from etl_lib.checks.findings import WORST, Marks
from etl_lib.checks.review import Review, Row
from etl_lib.columns.index import read_part
from etl_lib.wording import code_point, glyph, plural, some

RARE_COUNT = 10  # a character that occurs this often is never rare
RARE_SHARE = 1e-4  # below the rarest letters of real alphabets
STRAY_SHARE, STRAY_COUNT = 0.01, 200  # under both, all of a script's characters count as stray
_FOREIGN_LETTERS, _FOREIGN_SHARE = 3, 0.03  # this many new letters, with this share of a run's text, are a language
_YOUNG_SCRIPT = 20_000  # characters; until a script has this many, its rarer letters are still turning up

# Scripts of hundreds or thousands of signs, of which any healthy corpus uses many only once.
_LARGE_SCRIPTS = {"CJK", "HIRAGANA", "KATAKANA", "HANGUL", "ETHIOPIC", "YI", "CANADIAN", "VAI", "CHEROKEE"}


def count_characters(review: Review, alphabets: str = "alphabets") -> dict[str, int]:
    """Return how often each character occurs in the accepted text, in the order of their code points."""
    query = f"select point, sum(times) from {alphabets} group by point order by point"
    return {chr(point): times for point, times in review.sql(query)}


def script(character: str) -> str | None:
    """Return LATIN, CJK, DIGIT and so on, from the character's name, or None for marks and punctuation."""
    if unicodedata.category(character) == "Lm" or not character.isalnum():
        return None
    return unicodedata.name(character, "").partition(" ")[0] or None


def rare_characters(counts: Mapping[str, int]) -> list[str]:
    """Return those that a model has too few examples of and that the language does not explain, the rarest first."""
    total, scripts = sum(counts.values()), Counter[str | None]()
    for character, count in counts.items():
        scripts[script(character)] += count

    def is_rare(character: str) -> bool:
        if script(character) and scripts[script(character)] < min(STRAY_SHARE * total, STRAY_COUNT):
            return True
        peers = scripts[script(character)] if character.isalpha() else total
        return counts[character] < RARE_SHARE * peers and not _comes_with_its_script(character)

    return sorted(
        (character for character, count in counts.items() if count < RARE_COUNT and is_rare(character)),
        key=counts.__getitem__,
    )


def _comes_with_its_script(character: str) -> bool:
    return character in f"{string.ascii_lowercase} '" or script(character) in _LARGE_SCRIPTS


def unusual_characters(review: Review) -> Iterator[Marks]:
    counts = count_characters(review)
    earlier, foreign = (
        [chr(point) for point in review.base.memory.get(key, ()) if chr(point) in counts]
        for key in ("new_characters", "foreign_letters")
    )
    arrived = _new_characters(review, counts)
    if foreign := foreign + _of_another_language(review, arrived, counts):
        review.memory["foreign_letters"] = list(map(ord, foreign))
    if new := [character for character in dict.fromkeys(arrived + earlier) if character not in foreign]:
        review.memory["new_characters"] = list(map(ord, new))
        remedy = (
            "Models trained before cannot write them. If they are mistakes, correct the text, or use text.replace "
            "or text.alphabet."
        )
        yield _rows_with(review, "new_characters", new, counts, "that the first ones lacked", remedy)
    if rare := [character for character in rare_characters(counts) if character not in foreign]:
        remedy = "Correct the text, spell numbers out, or map them to usual characters with text.replace."
        yield _rows_with(review, "rare_characters", rare, counts, "too rare to be learnt", remedy)


def _new_characters(review: Review, counts: Mapping[str, int]) -> list[str]:
    old = "select unnest(alphabet, recursive := true) from replaced where row = 0"
    if not (
        known := count_characters(review, f"(select point, times from alphabets where not opened union all {old})")
    ):
        return []
    scripts = {None, *map(script, known)}
    new = (character for character in counts if character not in known)
    return sorted(
        (character for character in new if not (_comes_with_its_script(character) and script(character) in scripts)),
        key=lambda character: -counts[character],
    )


def _of_another_language(review: Review, new: list[str], counts: Mapping[str, int]) -> list[str]:
    """Return the new characters that are no mistake, but letters of a language that the dataset is taking in."""
    if not (letters := [character for character in new if unicodedata.category(character)[0] in "LM"]):
        return []
    stated = [
        {partition.language for partition in version.partitions.values()} for version in (review.draft, review.base)
    ]
    ((written,),) = review.sql("select coalesce(sum(characters), 0) from opened where new and reason = ''")
    many = len(letters) >= _FOREIGN_LETTERS and sum(map(counts.__getitem__, letters)) >= _FOREIGN_SHARE * written
    if many or stated[0] - stated[1] - {None}:
        return letters
    scripts = Counter[str | None]()
    for character, count in counts.items():
        scripts[script(character)] += count
    young = {name for name, count in scripts.items() if STRAY_COUNT <= count < _YOUNG_SCRIPT} - {"LATIN", None}
    return [character for character in letters if script(character) in young]


def spell(character: str) -> str:
    """Show a character with its code point, since a Cyrillic о looks like a Latin o, and some look like nothing."""
    return f"{glyph(character)} ({code_point(character)})"


def _rows_with(
    review: Review, check: str, characters: list[str], counts: Mapping[str, int], kind: str, remedy: str
) -> Marks:
    """Return the utterances that have any of the characters, of which the first is the worst.

    Text is not among the keys, so a build searches the parts that it has opened and only a few of the others.
    """
    points = ", ".join(str(ord(character)) for character in characters)
    query = f"select distinct part, opened from alphabets where point in ({points}) order by opened desc, part"
    holders, parts = review.sql(query), {part.id: part for part in review.draft.parts}
    searched = holders if review.thorough else holders[: sum(opened for _, opened in holders) + WORST]
    pattern = "(?P<found>[" + "".join(f"\\x{{{ord(character):x}}}" for character in characters) + "])"
    found = []
    for part, _ in searched:
        rows = read_part(review.store, parts[part], ["text", "reason"])
        first = pc.struct_field(pc.extract_regex(rows["text"], pattern), "found")
        chosen = flags(pc.is_valid(first)) & equals(rows["reason"], "")
        place = pc.index_in(first.filter(chosen), pa.array(characters, first.type))
        found.append(pa.table({"part": np.full(len(place), part), "row": chosen.nonzero()[0], "place": place}))
    review.register(**{check: pa.concat_tables(found)})

    def message(how_many: str) -> str:
        spelled = some([spell(character) for character in characters], 10)
        return f"The transcripts have {plural(len(characters), 'character')} {kind}, in {how_many}: {spelled}. {remedy}"

    def describe(row: Row) -> str:
        character = characters[row["place"]]
        around = row["text"][max(0, (at := row["text"].index(character)) - 25) : at + 25]
        name = unicodedata.name(character, "unnamed").lower()
        return f"{spell(character)}, {name}, {plural(counts[character], 'time')} in all: “{around}”"

    ids = ", ".join(str(part) for part, _ in searched)
    source = f"rows join {check} using (part, row) where part in ({ids})"
    return Marks(check, source, message, describe, "-place", ["text"], "place", whole=searched == holders)
